"""How soon a container's mount is watched and grown, and what hundreds of them cost."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from all_remedies import ALL_ON
from measure import chosen, cpu_seconds, fanotify_info, show, sized, spread
from support.daemon import Daemon
from support.host import job
from support.podman import Podman
from support.process import Process
from support.puppet import private_shm
from support.sandbox import Sandbox
from support.waiting import wait_for

STARTS, GROWN_STARTS = sized((10, 100), (2, 2))
LOADER_STARTS, IN_FLIGHT_MIB = sized((100, 8192), (3, 2560))  # both are past grow's first step
CONTAINERS = sized(300, 5)
SETTLE_SECONDS = sized(90, 1)  # until the daemon has stopped looking for GPUs in the containers
MEASURED_SECONDS = sized(60, 6)

BUSY = "import os\nwhile True: os.system('true')"
SAYS_WHEN = "cut -d' ' -f22 /proc/$$/stat; stat -c %Ld /dev/shm; sleep 0.6"
SAYS_WHEN_AND_SIZE = "cut -d' ' -f22 /proc/$$/stat; sleep 0.5; stat -fc %b /dev/shm"
# The daemon sees all this machine's containers, and must touch only the benchmark's.
ONLY_OURS = {"remedies": {**ALL_ON, "exclude": ["*", "!shmguard-bench-*"]}}
DIES_AT_ONCE = """
import mmap, os
fd = os.open("/dev/shm/data", os.O_CREAT | os.O_RDWR)
os.ftruncate(fd, 2**27)
memory = mmap.mmap(fd, 0)
for at in range(0, 2**27, 4096):
    memory[at] = 1
"""


def _milliseconds_to_watch(box: Sandbox, podman: Podman, marks: Path) -> float:
    """From the birth of the container's PID 1, which runc has yet to set up, to our mark."""
    container = box.spawn(*podman.prefix(), "sh", "-c", SAYS_WHEN)
    marked_at: dict[int, float] = {}
    while container.running:
        for minor in re.findall(r"sdev:(\w+)", marks.read_text()):
            marked_at.setdefault(int(minor, 16), time.clock_gettime(time.CLOCK_BOOTTIME))
        time.sleep(0.005)
    ticks, minor = map(int, container.stdout.split())
    return 1000 * (marked_at.get(minor, float("inf")) - ticks / os.sysconf("SC_CLK_TCK"))


def _start_containers(host: str, box: Sandbox, podman: Podman, daemon: Daemon) -> None:
    marks = fanotify_info(daemon.process.pid)
    delays = [_milliseconds_to_watch(box, podman, marks) for _ in range(STARTS)]
    show(f"watched after, on {host}", f"{spread(delays, 0)} ms", "250 ms", max(delays) <= 250)
    scopes = set()
    for _ in range(STARTS):
        box.run(*podman.prefix(), "python3", "-ISc", DIES_AT_ONCE, check=False)
        scopes.add(podman.scope())
    time.sleep(1)
    named = len(scopes & {incident["scope"] for incident in daemon.incidents("sigbus")})
    show("named, of those that die at once of SIGBUS", f"{named} of {STARTS}")


def discovery() -> None:
    """Real Podman containers, one after another

    Podman starts 10 in turn. The time runs from the birth of a container's PID 1, before runc has
    set it up, to the daemon's fanotify mark on its mount. Ten more map 128 MiB and write to it as
    their first act, and must be named in a `sigbus`. A busy host has two loops a core that run one
    program after another.
    """
    with Sandbox() as box:
        podman, daemon = Podman(box), Daemon(box, path=None)
        box.before_close.pop()
        _start_containers("an idle host", box, podman, daemon)
        for _ in range(2 * len(os.sched_getaffinity(0))):
            box.spawn("python3", "-ISc", BUSY, stdin=subprocess.DEVNULL)
        _start_containers("a busy host", box, podman, daemon)


def _start(box: Sandbox, number: int, seconds: float) -> Process:
    """In Docker's steps: a root that is mounted on the host, a cgroup, a /dev/shm of its own."""
    root = f"/run/roots/{number}"
    script = f'mount --mkdir -t tmpfs root {root}; "$@"; umount {root}'
    cgroup = f"system.slice/docker-{number:012x}{'0' * 52}.scope"
    return box.spawn("sh", "-ec", script, "sh", *private_shm(), "sleep", seconds, cgroup=cgroup)


@contextmanager
def _crowded_node() -> Iterator[Sandbox]:
    # With a pid namespace the daemon would get no exec events.
    with Sandbox() as box:
        # The kubelet keeps each pod's token mounted on the host too.
        box.sh(f"for n in $(seq {CONTAINERS}); do mount --mkdir -t tmpfs token /run/pods/$n; done")
        for number in range(CONTAINERS):
            _start(box, number, 3600).close_stdin()
        yield box


def _show_cpu(box: Sandbox, *, starting: bool, in_all: float, for_mounts: float) -> None:
    """The mounts' part is what a second daemon saves by watching only the host's."""
    daemons = Daemon(box, path=None), Daemon(box)
    box.before_close.clear()
    wait_for(lambda: daemons[0].metric("shmguard_mounts_watched") > CONTAINERS)
    time.sleep(SETTLE_SECONDS)
    before = [cpu_seconds(daemon.process.host_pid) for daemon in daemons]
    began = time.monotonic()
    for second in range(1, MEASURED_SECONDS + 1):
        if starting:
            _start(box, CONTAINERS + second, 5)
        time.sleep(max(0, began + second - time.monotonic()))
    whole, host_only = (
        100 * (cpu_seconds(daemon.process.host_pid) - used) / MEASURED_SECONDS
        for daemon, used in zip(daemons, before, strict=True)
    )
    assert daemons[0].metric("shmguard_mounts_watched") > CONTAINERS + 3 * starting
    for what, share, target in (
        ("the whole daemon", whole, in_all),
        ("of that, for the containers' mounts", whole - host_only, for_mounts),
    ):
        show(what, f"{share:.2f}% of a core", f"at most {target}%", share <= target)


def containers() -> None:
    """With 300 containers that do nothing

    They run in the host's pid namespace, so the daemon hears of each `exec`. CPU is taken over 60
    s, once the daemon has settled. The mounts' part is what a second daemon saves by watching only
    the host's mount.
    """
    with _crowded_node() as box:
        _show_cpu(box, starting=False, in_all=0.5, for_mounts=0.25)


def starts() -> None:
    """With 300 containers, and one more starting and one ending each second

    The method is that of `containers`, with 60 starts.
    """
    with _crowded_node() as box:
        _show_cpu(box, starting=True, in_all=3, for_mounts=2.5)


def _milliseconds_to_grow(box: Sandbox, podman: Podman, daemon: Daemon, number: int) -> float:
    prefix = podman.prefix(f"--name=shmguard-bench-{number}")
    ticks, pages = map(int, box.run(*prefix, "sh", "-c", SAYS_WHEN_AND_SIZE).stdout.split())
    if pages * os.sysconf("SC_PAGE_SIZE") <= 2**26:
        return float("inf")
    ours = "grow", podman.scope()
    grown = daemon.wait_for_incident("remedied", lambda one: (one["cause"], one["scope"]) == ours)
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    at = datetime.fromisoformat(grown["time"].replace("Z", "+00:00")).timestamp()
    return 1000 * (at - booted - ticks / os.sysconf("SC_CLK_TCK"))


def _first_step(others: int) -> None:
    with _crowded_node() if others else Sandbox() as box:
        podman, daemon = Podman(box), Daemon(box, path=None, config=ONLY_OURS)
        box.before_close.pop()
        wait_for(lambda: daemon.metric("shmguard_mounts_watched") > others)
        delays = [_milliseconds_to_grow(box, podman, daemon, n) for n in range(GROWN_STARTS)]
    in_time = sum(delay <= 250 for delay in delays)
    figure = f"{spread(delays, 0)} ms; {in_time} of {GROWN_STARTS} in time"
    show(f"grown after, beside {others} others", figure, "250 ms", in_time == GROWN_STARTS)


def _loader_survives(box: Sandbox, podman: Podman, number: int) -> bool:
    prefix = podman.prefix(f"--name=shmguard-bench-{number}")
    ended = box.run(*prefix, *job("in_flight", IN_FLIGHT_MIB), check=False, timeout=600)
    assert not ended.returncode or re.search("Bus error|No space", ended.stderr), ended.stderr
    return not ended.returncode


def _second_step() -> None:
    """The workers' first segments are its sign, and they are already filling the first step."""
    with Sandbox() as box:
        podman = Podman(box)
        lives = _loader_survives(box, podman, 0)
        what = f"DataLoader with {IN_FLIGHT_MIB / 1024:g} GiB in flight"
        show(f"{what}, no shmguard", "survives" if lives else "dies", "dies", not lives)
        Daemon(box, path=None, config=ONLY_OURS)
        box.before_close.pop()
        lived = sum(_loader_survives(box, podman, n + 1) for n in range(LOADER_STARTS))
    figure = f"survives {lived} of {LOADER_STARTS} starts"
    show(f"{what}, remedies", figure, "all", lived == LOADER_STARTS)


def growth(parts: str = "") -> None:
    """Whether a Podman container gets its larger /dev/shm in time

    For the first step, Podman starts 100 containers in turn, alone and then beside 300 others. The
    time runs from the birth of a container's PID 1 to the end of the resize, and each confirms its
    new size. For the second, a DataLoader with 8 GiB in flight starts 100 times in a default
    container with no memory limit.
    """
    every = {
        "alone": lambda: _first_step(0),
        "crowded": lambda: _first_step(CONTAINERS),
        "dataloader": _second_step,
    }
    for part in chosen(parts, every):
        every[part]()
