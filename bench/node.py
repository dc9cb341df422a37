"""The daemon on a GPU node: many processes, some of them very large."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from measure import chosen, core_share, cpu_seconds, show, sized, spread
from shmguard import text
from support import gpu_node
from support.cache import CHECKOUT, SYSTEM_PYTHON
from support.daemon import Daemon
from support.host import ALICE, BOB, CAROL, HARNESS, SOURCES
from support.puppet import Puppet, private_shm, slurm
from support.sandbox import Sandbox
from support.waiting import wait_for

ROUNDS, REMOVALS, EPILOGS, CALLS = sized(3, 1), 14, 8, sized(50, 5)
SETTLE_SECONDS, STEADY_SECONDS, STARTS = sized((30, 180, 60), (1, 3, 3))
SIZE = sized(
    {"processes": 2000, "large": 64, "threads": 20_000, "mounts": 300},
    {"processes": 40, "large": 2, "threads": 100, "mounts": 5},
)
FUSER = ("fuser", "-m", "/dev/shm")
LSOF = ("lsof", "-w", "-Ki", "/dev/shm")  # -Ki, or it reads each thread as well

_numbers = itertools.count(1)


def _timed(box: Sandbox, *command: str) -> tuple[float, float]:
    """Seconds of CPU, and on the clock."""
    script = 'TIMEFORMAT="%U %S %R"; time "$@" >/dev/null 2>&1'
    done = box.run("bash", "-c", script, "bash", *command, timeout=120)
    user, system, wall = map(float, done.stderr.split())
    return user + system, wall


@contextmanager
def _node(box: Sandbox, **size: int) -> Iterator[tuple[Daemon, int]]:
    gpu_node.stage(box, **size)
    daemon = Daemon(box, path=None)
    box.before_close.clear()
    wait_for(lambda: daemon.metric("shmguard_census_complete") == 1, 120, interval=1)
    yield daemon, daemon.process.host_pid


def _scan(daemon: Daemon, pid: int) -> float:
    """The daemon's CPU for the pass that a deletion needs."""
    before = cpu_seconds(pid)
    daemon.cli("reap", check=True, timeout=120)
    return cpu_seconds(pid) - before


def _full_scan(box: Sandbox, daemon: Daemon, pid: int) -> float:
    scans, fusers = [], []
    for _ in range(ROUNDS):
        scans.append(_scan(daemon, pid))
        fusers.append(_timed(box, *FUSER)[0])
    show("fuser -m, CPU", f"{spread(fusers)} s")
    show("lsof, CPU", f"{_timed(box, *LSOF)[0]:.2f} s")
    ratios = [scan / fuser for scan, fuser in zip(scans, fusers, strict=True)]
    figure = f"{spread(scans)} s, {spread(ratios)} times fuser's"
    show("a full scan, CPU", figure, "at most 1", statistics.median(ratios) <= 1)
    return statistics.median(scans)


def _mappings(box: Sandbox) -> None:
    program = box.scratch / "mappings.py"
    program.write_text((CHECKOUT / "bench/mappings.py").read_text())
    env = {"PYTHONPATH": f"{SOURCES}/daemon:{HARNESS}/venv"}
    show("all mappings, CPU", box.run(SYSTEM_PYTHON, program, env=env).stdout.strip())


def _space_low(box: Sandbox, daemon: Daemon, *, unlinked: bool) -> tuple[bool, float]:
    """Whether Bob is named first, and how long after the threshold was passed."""
    seen, number = len(daemon.incidents("space_low")), next(_numbers)
    name = f"torch_{number}_70001"
    filler = Puppet(box, f"fd = hold('{name}')", uid=BOB, cgroup=slurm(number))
    filler.do(f"unlink('{name}')" if unlinked else "pass")
    df = os.statvfs(box.shm)
    below = int((df.f_bfree - 0.2 * df.f_blocks) * df.f_frsize) - 2**20
    fill = f"os.posix_fallocate(fd, 0, {below}); print(f'at {{time.time()}} ', flush=True)"
    filler.do(f"{fill}; os.posix_fallocate(fd, {below}, 1945 * MIB - {below})")
    passed_at = float(filler.process.stdout.partition("at ")[2].split()[0])
    first = wait_for(lambda: daemon.incidents("space_low")[seen:])[0]
    filler.do("pass" if unlinked else f"unlink('{name}')")
    filler.kill()
    wait_for(lambda: not daemon.metric("shmguard_conditions", kind="space_low"), interval=0.5)
    right = f"Most is used by slurm:{number} (user {BOB})" in first["message"]
    return right, text.epoch(first["time"]) - passed_at


def _who_fills(box: Sandbox, daemon: Daemon) -> None:
    innocent = Puppet(box, "hold('weights', 100 * MIB)", cgroup=slurm(next(_numbers)))
    daemon.cli("status", check=True)
    for what, unlinked in (("named", False), ("unlinked", True)):
        rounds = [_space_low(box, daemon, unlinked=unlinked) for _ in range(ROUNDS)]
        right, delays = sum(right for right, _ in rounds), [delay for _, delay in rounds]
        figure = f"the right user {right} of {ROUNDS} times, after {spread(delays)} s"
        met = right == ROUNDS and max(delays) <= 1
        show(f"the first space_low, {what}", figure, "all, within 1 s", met)
    innocent.kill()


def _removals(box: Sandbox, daemon: Daemon, older: list[str]) -> None:
    ended = [f"nccl-Ended{n}" for n in range(REMOVALS - len(older))]
    maker = Puppet(box, *(f"leave('{name}')" for name in ended), cgroup=slurm(next(_numbers)))
    holder = Puppet(box, *(f"hold('{name}')" for name in ended), cgroup=slurm(next(_numbers)))
    maker.kill()
    # A deleter that stays, because a pid namespace gets no exit records to name an `rm` by.
    for name in (*older, *ended):
        Puppet(box, "libc.prctl(15, b'rm')", f"unlink('{name}')", uid=0)  # PR_SET_NAME
    names = {*older, *ended}

    def reported() -> set[str]:
        return {name for one in daemon.incidents("foreign_unlink") for name in one["segments"]}

    deadline = time.monotonic() + 20  # repeats are folded for 10 s
    while not names <= reported() and time.monotonic() < deadline:
        time.sleep(0.2)
    count = len(names & reported())
    show("removals of a held segment reported", f"{count} of {REMOVALS}", "all", count == REMOVALS)
    holder.kill()


def _seconds_until(is_current: Callable[[], bool]) -> float:
    began = time.monotonic()
    wait_for(is_current, 30)
    return time.monotonic() - began


def _commands(box: Sandbox, daemon: Daemon) -> None:
    """As Carol, who owns the large processes."""
    job = Puppet(box, uid=CAROL, cgroup=slurm(next(_numbers)))
    for command, rows in (
        ("ls", lambda listed: listed),
        ("status", lambda s: s["largest_segments"]),
    ):

        def shows_new(command: str = command, rows: Callable = rows) -> float:
            job.do(f"hold('{(name := f'new{next(_numbers)}')}', MIB)")
            return _seconds_until(
                lambda: any(s["name"] == name for s in rows(daemon.cli_json(command, uid=CAROL)))
            )

        delays = [shows_new() for _ in range(2)]
        show(f"a user's {command} is current after", f"{spread(delays)} s", "5 s", max(delays) <= 5)
    job.kill()


def _calls_at_once(box: Sandbox, daemon: Daemon) -> None:
    call = f"{{ shmguard status --socket {daemon.socket} >/dev/null && echo answered; }} & "
    done = box.run("sh", "-c", call * CALLS + "wait", timeout=120)
    count = done.stdout.count("answered")
    show("status calls at once, answered", f"{count} of {CALLS}", "all", count == CALLS)


def _epilogs_over_fuser(box: Sandbox, daemon: Daemon) -> tuple[float, float]:
    jobs = [next(_numbers) for _ in range(EPILOGS)]
    makers = [Puppet(box, f"leave('torch_{job}_70001')", cgroup=slurm(job)) for job in jobs]
    daemon.cli("status", check=True)
    for maker in makers:
        maker.kill()
    reap = f"shmguard reap --socket {daemon.socket} --force --apply --workload slurm:"
    _, seconds = _timed(box, "sh", "-c", "".join(f"{reap}{job} & " for job in jobs) + "wait")
    assert not any((box.shm / f"torch_{job}_70001").exists() for job in jobs)
    return seconds, seconds / _timed(box, *FUSER)[1]


def _epilogs(box: Sandbox, daemon: Daemon) -> None:
    seconds, ratios = zip(*(_epilogs_over_fuser(box, daemon) for _ in range(ROUNDS)), strict=True)
    figure = f"{spread(seconds)} s, {spread(ratios)} times one fuser"
    show(f"{EPILOGS} epilogs at once", figure, "at most 1.5", statistics.median(ratios) <= 1.5)


def _steady(pid: int) -> None:
    time.sleep(SETTLE_SECONDS)
    share = core_share(pid, STEADY_SECONDS)
    show("steady CPU", f"{share:.2f}% of a core", "0.25%", share <= 0.25)


def _starts(box: Sandbox, pid: int) -> None:
    before, began = cpu_seconds(pid), time.monotonic()
    for number in range(STARTS):
        work = ("sh", "-c", "echo > /dev/shm/data; exec sleep 5")
        box.spawn(
            *private_shm(uid=ALICE),
            *work,
            cgroup=f"system.slice/docker-{f'{number:02}' * 32}.scope",
        )
        time.sleep(max(0, began + number + 1 - time.monotonic()))
    share = 100 * (cpu_seconds(pid) - before) / (time.monotonic() - began)
    show("with a container starting each second", f"{share:.2f}% of a core", "1.5%", share <= 1.5)


def _ten_times(scan: float) -> None:
    """With no further threads, for which a default kernel.pid_max leaves no room."""
    more = {"processes": 10 * SIZE["processes"], "large": 10 * SIZE["large"], "threads": 0}
    with (
        Sandbox(pid_namespace=True) as box,
        _node(box, **SIZE | more) as (daemon, pid),
    ):
        large, fuser = _scan(daemon, pid), _timed(box, *FUSER)[0]
    figure = f"{large:.1f} s, {large / scan:.1f} times as much, {large / fuser:.2f} times fuser's"
    show("a full scan of ten times the processes", figure, "at most 10", large <= 10 * scan)


def node(parts: str = "") -> None:
    """2,000 processes, 64 of them large, 20,000 threads and 300 container mounts

    A large process has 5,000 mappings and 2,000 descriptors. The node is a pid namespace, so the
    daemon hears of no `exec` and polls for new containers. Timings are of 3 rounds. Scans and 8
    epilogs at once are set against one `fuser -m /dev/shm`. CPU is taken over 180 s at rest, and
    over 60 starts of a container, one a second.
    """
    older = [f"nccl-Older{n}" for n in range(REMOVALS // 2)]
    with Sandbox(size="2300m", pid_namespace=True) as box:
        Puppet(box, *(f"hold('{name}')" for name in older), cgroup=slurm(next(_numbers)))
        with _node(box, **SIZE) as (daemon, pid):
            scans: list[float] = []
            steps = {
                "scan": lambda: scans.append(_full_scan(box, daemon, pid)),
                "mappings": lambda: _mappings(box),
                "steady": lambda: _steady(pid),
                "starts": lambda: _starts(box, pid),
                "filling": lambda: _who_fills(box, daemon),
                "removals": lambda: _removals(box, daemon, older),
                "commands": lambda: _commands(box, daemon),
                "calls": lambda: _calls_at_once(box, daemon),
                "epilogs": lambda: _epilogs(box, daemon),
                "tenfold": lambda: scans.append(_scan(daemon, pid)),
            }
            for part in (asked := chosen(parts, steps)):
                steps[part]()
    if "tenfold" in asked:
        _ten_times(scans[0])
