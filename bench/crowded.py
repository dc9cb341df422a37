"""What another user's many files cost an epilog, and the memory that they take."""

import itertools
import json
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

from measure import chosen, mebibytes, show, sized, spread, turn
from support.cache import SYSTEM_PYTHON
from support.daemon import Daemon
from support.host import BOB
from support.process import Process
from support.puppet import Puppet, slurm
from support.sandbox import Sandbox
from support.waiting import wait_for

LEFTOVERS, DATA_FILES = sized(200_000, 10_000), sized(2_000_000, 30_000)
ROUNDS, BATCH = 5, 5000
EPILOG_SECONDS = 20  # as the shipped epilog allows
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w"), check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

_numbers = itertools.count(1)


@contextmanager
def _daemon() -> Iterator[tuple[Sandbox, Daemon]]:
    with Sandbox(size="1g", inodes=DATA_FILES + 2 * LEFTOVERS, pid_namespace=True) as box:
        daemon = Daemon(box)
        box.before_close.clear()
        yield box, daemon


def _make(box: Sandbox, daemon: Daemon, name: str, count: int) -> None:
    """Bob's job makes them, slowly enough for the daemon to see each, and ends."""
    job, before = Puppet(box, uid=BOB, cgroup=slurm(next(_numbers))), _created(daemon)
    for start in range(0, count, BATCH):
        job.do(f"for n in range({start}, {start + BATCH}): leave(f'{name}', 0)")
        wait_for(lambda start=start: _created(daemon) >= before + start, 120)
    job.kill()


def _created(daemon: Daemon) -> float:
    return daemon.metric("shmguard_segments_created_total") or 0


def _leave(box: Sandbox, daemon: Daemon) -> None:
    _make(box, daemon, "torch_4242_{10**9 + n}_0", LEFTOVERS)
    _wait_for_census(daemon)


def _wait_for_census(daemon: Daemon) -> None:
    asked_at = time.time()
    daemon.cli("status", check=True)
    wait_for(lambda: (daemon.metric("shmguard_census_timestamp_seconds") or 0) > asked_at, 300)


def _ended_jobs(box: Sandbox, count: int) -> list[int]:
    """Each has left one file."""
    jobs = [next(_numbers) for _ in range(count)]
    makers = [Puppet(box, f"leave('torch_{job}_70001')", cgroup=slurm(job)) for job in jobs]
    time.sleep(1.5)  # for the daemon to see each while it lives
    for maker in makers:
        maker.kill()
    return jobs


def _epilog(box: Sandbox, daemon: Daemon, job: int) -> float:
    """Its seconds. One that fails counts as a time-out."""
    reap = f"shmguard reap --socket {daemon.socket} --force --apply --workload slurm:{job}"
    script = f"TIMEFORMAT=%R; time timeout {EPILOG_SECONDS} {reap} >/dev/null 2>&1"
    seconds = float(box.run("bash", "-c", script, check=False).stderr)
    return EPILOG_SECONDS if (box.shm / f"torch_{job}_70001").exists() else seconds


def _epilogs(box: Sandbox, daemon: Daemon) -> list[float]:
    return [_epilog(box, daemon, job) for job in _ended_jobs(box, ROUNDS)]


def _reap_bobs(box: Sandbox, daemon: Daemon) -> Process:
    reap = "shmguard", "reap", "--socket", daemon.socket, "--user", BOB, "--now", "--apply"
    return box.spawn("sh", "-c", 'exec "$@" >/dev/null', "sh", *reap)


def _beside_reap(box: Sandbox, daemon: Daemon) -> list[float]:
    """One a second, from the reap's listing to its last file."""
    jobs, seconds = _ended_jobs(box, sized(40, 5)), []
    reap = _reap_bobs(box, daemon)
    while jobs and reap.running:
        time.sleep(sized(1, 0.2))
        seconds.append(_epilog(box, daemon, jobs.pop()))
    assert reap.wait(600) == 0, reap.output
    return seconds


def lone_epilog(parts: str = "") -> None:
    """a one-file epilog, alone and beside another user's many files

    The epilog reaps the one file that its job left, in 5 rounds: alone, beside 200,000 leftovers,
    during the reap of those, and beside a data set of 2 million files.
    """

    def compare(what: str, seconds: list[float]) -> None:
        ratio = statistics.median(seconds) / statistics.median(alone)
        show(what, f"{spread(seconds)} s, {ratio:.1f} times", "at most 2", ratio <= 2)

    for part in chosen(parts, ("leftovers", "data")):
        with _daemon() as (box, daemon):
            show(f"alone, before the {part}", f"{spread(alone := _epilogs(box, daemon))} s")
            if part == "leftovers":
                _leave(box, daemon)
                compare(f"beside {LEFTOVERS:,} leftovers", _epilogs(box, daemon))
                compare("while those are reaped", _beside_reap(box, daemon))
            else:
                _make(box, daemon, "data/{n // 1000}/{n}.jpg", DATA_FILES)
                compare(f"beside a data set of {DATA_FILES:,} files", _epilogs(box, daemon))
        turn()


def memory() -> None:
    """the peak memory of the daemon and of `ls --json`, with 200,000 leftovers

    The daemon's peak is read before the leftovers are reaped, and again at the reap's end.
    """

    def compare(what: str, peak: float) -> None:
        show(what, f"{peak:.0f} MiB", "at most 150", peak <= 150)

    with _daemon() as (box, daemon):
        pid, listing = daemon.process.host_pid, box.scratch / "ls.json"
        _leave(box, daemon)
        ls = "shmguard", "ls", "--json", "--socket", daemon.socket
        peak = box.run(SYSTEM_PYTHON, "-c", PEAK, listing, *ls, timeout=300).stdout
        assert len(json.loads(listing.read_bytes())) == LEFTOVERS
        compare("ls --json", int(peak) / 1024)
        show("the daemon, before the reap", f"{mebibytes(pid, 'VmHWM'):.0f} MiB")
        reap, began = _reap_bobs(box, daemon), time.monotonic()
        assert reap.wait(600) == 0, reap.output
        assert not os.listdir(box.shm)
        compare("the daemon, by the reap's end", mebibytes(pid, "VmHWM"))
        show("the reap takes", f"{time.monotonic() - began:.0f} s")
