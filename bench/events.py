"""What an event costs, beside other watchers, and whether any is lost."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from measure import chosen, cpu_seconds, heading, show, sized, spread, turn
from support.churn import churn
from support.daemon import Daemon
from support.host import ALICE
from support.sandbox import Sandbox
from support.waiting import wait_for

RATE = 10_000
ROUNDS = sized(5, 1)  # of shmguard and inotifywait. The other watchers take part in the first
SECONDS = sized(2, 0.3)
FLAT_OUT_SECONDS = sized(30, 1)

LIFETIMES: dict[str, dict[str, Any]] = {
    "unlinked at once": {},
    "unlinked 200 ms later": {"lag": RATE // 5},
    "unlinked 200 ms later by a peer": {"lag": RATE // 5, "by": "peer"},
}
# inotifywait's worst case, in which it wakes for each event, and its best.
PACES = {"evenly spaced": 1, "in bursts of 16 events": 8}
LOADS = {
    f"{lifetime}, {pace}": {**options, "burst": names}
    for pace, names in PACES.items()
    for lifetime, options in LIFETIMES.items()
}
PYINOTIFY = """
import pyinotify
watches = pyinotify.WatchManager()
watches.add_watch("/dev/shm", pyinotify.IN_CREATE | pyinotify.IN_DELETE)
pyinotify.Notifier(watches, lambda event: None).loop()
"""
PEERS = {
    "inotifywait": ["inotifywait", "-qm", "-e", "create,delete", "/dev/shm"],
    "fatrace": ["fatrace", "--current-mount", "--filter=+D"],
    "pyinotify": [sys.executable, "-c", PYINOTIFY],
}
BACKENDS = {"shmguard": None, "shmguard --backend inotify": "inotify"}


@contextmanager
def watching(name: str) -> Iterator[tuple[Sandbox, int, Daemon | None]]:
    """One watcher at a time: side by side they would take CPU from each other, and so batch."""
    with Sandbox(size="8g") as box:
        if name in PEERS:
            peer = box.spawn("sh", "-c", 'cd /dev/shm; exec "$@" >/dev/null', "sh", *PEERS[name])
            time.sleep(0.5)
            yield box, peer.host_pid, None
            assert peer.running, peer.output
        else:
            daemon = Daemon(box, path=None, backend=BACKENDS[name])
            box.before_close.clear()
            yield box, daemon.process.host_pid, daemon


def counted(daemon: Daemon) -> float:
    names = ("shmguard_segments_created_total", "shmguard_segments_unlinked_total")
    return sum(daemon.metric(name) or 0 for name in names)


def microseconds_an_event(name: str) -> list[float]:
    """For each load. A create and its unlink are two events."""
    costs, events = [], 0
    with watching(name) as (box, pid, daemon):
        for options in LOADS.values():
            command = churn(box, SECONDS, rate=RATE, **options)
            before = cpu_seconds(pid)
            made = 2 * int(box.run(*command, uid=ALICE).stdout)
            costs.append((cpu_seconds(pid) - before) / made * 1e6)
            events += made
        if daemon:
            wait_for(lambda: counted(daemon) >= events, what="all events to be counted")
    return costs


def cpu(parts: str = "") -> None:
    """CPU at 10,000 creates and 10,000 unlinks a second

    A C program makes the names, and unlinks them at once (PyTorch's default strategy), 200 ms
    later, or 200 ms later from a peer (its `file_system`). Evenly spaced events are the worst case
    of `inotifywait`, which wakes for each, and bursts of 16 are its best. In 5 rounds, each watcher
    gets each load for 2 s. The output of `inotifywait` is discarded, and the daemon's counters must
    match the load. `cpu=others` adds `fatrace`, a bare pyinotify loop, and shmguard on inotify.
    """
    asked, pair = chosen(parts, ("shmguard", "others")), ["inotifywait", "shmguard"]
    names = [*PEERS, *BACKENDS] if "others" in asked else pair
    rounds = []
    for taking_part in (names, *[pair] * (ROUNDS - 1) * ("shmguard" in asked)):
        rounds.append({name: microseconds_an_event(name) for name in taking_part})
        turn()
    for number, load in enumerate(LOADS):
        heading(load)
        most = 0.6 if load.startswith("unlinked at once") else 1.0
        for name in names:
            own = [one for one in rounds if name in one]
            ratios = [one[name][number] / one["inotifywait"][number] for one in own]
            costs = spread([one[name][number] for one in own], 1)
            figure = f"{costs} us an event, {spread(ratios)} of inotifywait"
            target = f"at most {most}" if name == "shmguard" else ""
            show(name, figure, target, statistics.median(ratios) <= most)


def loss() -> None:
    """Events lost while one core creates and unlinks flat out

    The program of `cpu` runs for 30 s with each name unlinked at once, and for 30 s with each
    unlinked 2,000 names later. The daemon's counters are compared with its own.
    """
    for load, lag in (("unlinked at once", 0), ("unlinked 2,000 names later", 2000)):
        with watching("shmguard") as (box, pid, daemon):
            assert daemon
            before = cpu_seconds(pid)
            events = 2 * int(box.run(*churn(box, FLAT_OUT_SECONDS, lag=lag), uid=ALICE).stdout)
            busy = (cpu_seconds(pid) - before) / FLAT_OUT_SECONDS
            time.sleep(2)
            lost = events - counted(daemon)
            figure = f"{lost:,.0f} of {events:,} lost, at {busy:.0%} of a core"
            show(load, figure, "none", lost == 0)
