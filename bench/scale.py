"""The daemon on a crowded node, and over a long time."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from events import counted
from measure import cpu_seconds, descriptors, mebibytes, show, sized
from support import crowd
from support.churn import churn
from support.daemon import Daemon
from support.host import ALICE, BOB
from support.puppet import private_shm, slurm
from support.sandbox import Sandbox
from support.waiting import wait_for

MOUNTS, PROCESSES_A_MOUNT, SEGMENTS_A_PROCESS = sized((250, 8, 100), (10, 2, 10))
SCRAPE_SECONDS = 15
SOAK_EVENTS, WARM_UP_EVENTS = sized((10_000_000, 2_000_000), (500_000, 0))


class Cost(NamedTuple):
    peak: float  # MiB
    share: float  # percent of a core
    census: float  # seconds of CPU


@contextmanager
def _daemon() -> Iterator[tuple[Sandbox, Daemon, int]]:
    with Sandbox(size="8g") as box:
        daemon = Daemon(box, path=None)
        box.before_close.clear()
        yield box, daemon, daemon.process.pid


def _census_time(daemon: Daemon) -> float:
    return daemon.metric("shmguard_census_timestamp_seconds")


def _census_seconds(daemon: Daemon, pid: int) -> float:
    """Of one that reads every process, as a deletion needs."""
    before = cpu_seconds(pid)
    daemon.cli("reap", check=True, timeout=120)
    return cpu_seconds(pid) - before


@contextmanager
def _crowded(mounts: int, *, unlinked: bool) -> Iterator[tuple[Daemon, int]]:
    segments = mounts * PROCESSES_A_MOUNT * SEGMENTS_A_PROCESS
    with _daemon() as (box, daemon, pid):
        gate = box.scratch / "gate"
        holding = {"gate": str(gate), "unlinked": unlinked}
        holding |= {"processes": PROCESSES_A_MOUNT, "segments": SEGMENTS_A_PROCESS}
        crowd.stage(box, [crowd.pod(n) | {"holding": holding} for n in range(mounts)])
        wait_for(lambda: daemon.metric("shmguard_mounts_watched") > mounts, interval=1)
        gate.touch()

        def is_counted() -> bool:
            daemon.cli("status", check=True)
            return daemon.metric("shmguard_family_bytes", family="pytorch") == 4096 * segments

        wait_for(is_counted, 300, interval=5)
        yield daemon, pid


def _cost(mounts: int) -> Cost:
    with _crowded(mounts, unlinked=False) as (daemon, pid):
        time.sleep(SCRAPE_SECONDS)
        census = _census_seconds(daemon, pid)
        # From the end of one census to the end of the next: at most a cycle, so never too low.
        asked_at = time.time()
        daemon.cli("status", check=True)
        wait_for(lambda: _census_time(daemon) > asked_at, 120, interval=1)
        before, began, last = cpu_seconds(pid), time.monotonic(), _census_time(daemon)
        while _census_time(daemon) == last:
            time.sleep(SCRAPE_SECONDS)
        share = 100 * (cpu_seconds(pid) - before) / (time.monotonic() - began)
        assert daemon.metric("shmguard_census_complete") == 1
        return Cost(mebibytes(pid, "VmHWM"), share, census)


def scale() -> None:
    """200,000 segments, held by 2,000 processes, in 250 mounts

    250 pods have a mount and 8 processes each, and each process has 100 segments both open and
    mapped. A tenth of that shows whether growth is linear. Memory is the peak by the first full
    census. CPU is taken from the end of one census to the end of the next, with a scrape every 15
    s. A costly census is put off, so each size can take ten minutes.
    """
    tenth, whole = _cost(MOUNTS // 10), _cost(MOUNTS)
    figure = "{:.0f} MiB at the peak, {:.2f}% of a core, {:.1f} s a census"
    show("a tenth of that", figure.format(*tenth))
    met = whole.peak <= 200 and whole.share <= 3
    show("all", figure.format(*whole), "at most 200 MiB and 3%", met)
    growth = [large / small for large, small in zip(whole, tenth, strict=True)]
    figure = "memory {:.1f}, CPU {:.1f}, a census {:.1f} times".format(*growth)
    show("all over a tenth", figure, "at most 10", max(growth) <= 10)
    with _crowded(MOUNTS, unlinked=True) as (daemon, pid):
        census, peak = _census_seconds(daemon, pid), mebibytes(pid, "VmHWM")
    figure = f"{peak:.0f} MiB at the peak, {census:.1f} s a census"
    show("all, with the segments unlinked", figure, "at most 200 MiB", peak <= 200)


def _round(box: Sandbox, number: int) -> None:
    """Two new jobs. One has its own mount, and the other runs hundreds of short-lived commands."""
    work = churn(box, 1, rate=20_000, lag=500, by="peer")
    late = ("sh", "-c", 'sleep 0.6; exec "$@"', "sh", *work)  # once its mount has been found
    commands = "cd /dev/shm; for n in $(seq 100); do touch psm_$$$n; rm psm_$$$n; done"
    jobs = {
        slurm(2 * number): (private_shm("-t tmpfs shm", ALICE) + late, 0),
        slurm(2 * number + 1): (("sh", "-c", f'{commands}; exec "$@"', "sh", *work), BOB),
    }
    started = [box.spawn(*line, uid=uid, cgroup=cgroup) for cgroup, (line, uid) in jobs.items()]
    for process, cgroup in zip(started, jobs, strict=True):
        assert process.wait() == 0, process.output
        process.close_stdin()
        box.kill_cgroup(cgroup)


def soak() -> None:
    """10 million events, with pids, workloads and mounts coming and going

    About 250 jobs start and end. Half have a mount of their own, and half run 200 short-lived
    commands. After 2 million events, the lowest sample of each quarter is taken, of memory and of
    descriptors.
    """
    with _daemon() as (box, daemon, pid):
        samples = []
        for number in itertools.count(1):
            _round(box, number)
            if (events := counted(daemon)) >= WARM_UP_EVENTS:
                samples.append((mebibytes(pid), descriptors(pid)))
            if events >= SOAK_EVENTS:
                break
        quarter = len(samples) // 4
        for column, what, slack in ((0, "MiB", 1), (1, "descriptors", 0)):
            # The lowest, because a census or a scrape may be under way at any one sample.
            starts = 0, quarter, 2 * quarter, len(samples) - quarter
            lows = [min(s[column] for s in samples[at : at + quarter]) for at in starts]
            figure = f"{', '.join(f'{low:.1f}' for low in lows)} by quarter, {2 * number} jobs"
            show(what, figure, f"flat, within {slack}", lows[-1] - lows[0] <= slack)
