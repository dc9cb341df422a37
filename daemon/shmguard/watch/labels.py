"""Has each container's and pod's label read in the background, as soon as it is first seen.

All records of a workload share its label, so they keep the name after the runtime has dropped it.
"""

import contextlib
import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from queue import Full, Queue

from shmguard import clock
from shmguard.model.label import Label
from shmguard.model.records import Mount
from shmguard.model.workloads import Placement
from shmguard.watch import runtimes, timed_reads

_MOST_KEPT = 4096
_MOST_WAITING = 1024
_RETRY_SECONDS = 2.0  # doubles with each try
_MOUNT_WAITS_SECONDS = 0.2
_COMMAND_WAITS_SECONDS = 1.0


@dataclass
class _Lookup:
    """Of one container's files."""

    label: Label
    placed: Placement
    tries: int = 0
    due: float = float("-inf")


@dataclass
class _Lane:
    """A queue of lookups, each with a pid and its parent, and the thread that works it off."""

    queue: Queue[tuple[_Lookup, int, int]] = field(default_factory=lambda: Queue(_MOST_WAITING))
    reader: timed_reads.Reader = field(default_factory=timed_reads.Reader)
    started: bool = False

    def run(self) -> None:
        while True:
            self._read(*self.queue.get())

    def _read(self, lookup: _Lookup, pid: int, parent: int) -> None:
        with contextlib.suppress(RuntimeError):  # no thread to be had; it is tried again later
            fill_in = partial(runtimes.fill_in, lookup.label, lookup.placed, parent=parent)
            self.reader.one(fill_in, pid)
        lookup.label.is_read = True
        with _changed:
            _pending.pop(id(lookup), None)
            _changed.notify_all()


# Users' own containers have a lane to themselves, so they cannot hold up the names of the others.
_ROOTS, _USERS = _Lane(), _Lane()
_changed = threading.Condition()  # guards all this module's state, and is never held for a read
_pending: dict[int, tuple[Label, float]] = {}  # by lookup: its label, and since when it waits


@lru_cache(maxsize=_MOST_KEPT)
def _pod_label(name: str) -> Label:
    return Label()


@lru_cache(maxsize=_MOST_KEPT)
def _lookup(placed: Placement, life: int | None) -> _Lookup:
    """A container's label goes with its cgroup, because a user can copy another's id."""
    return _Lookup(_pod_label(placed.name) if placed.runtime == "kubernetes" else Label(), placed)


def _begin(lookup: _Lookup, pid: int, parent: int) -> None:
    lane, now = _USERS if lookup.placed.owner else _ROOTS, clock.now()
    if not lane.started:
        threading.Thread(target=lane.run, name="labels", daemon=True).start()
        lane.started = True
    with contextlib.suppress(Full):
        lane.queue.put_nowait((lookup, pid, parent))
        _pending[id(lookup)] = lookup.label, now
        lookup.due, lookup.tries = now + _RETRY_SECONDS * 2**lookup.tries, lookup.tries + 1


def of(placed: Placement, life: int | None, pid: int, parent: int) -> Label | None:
    """It never waits, so the label may still be empty. `pid` is a process of the workload."""
    if placed.runtime not in runtimes.READERS:
        return None
    with _changed:
        lookup = _lookup(placed, life)
        if not (lookup.tries and lookup.label.name) and clock.now() >= lookup.due:
            _begin(lookup, pid, parent)
    return lookup.label


def _wait_for(label: Label) -> None:
    def waiting_since() -> list[float]:
        return [since for one, since in _pending.values() if one is label]

    with _changed:
        if since := waiting_since():
            left = min(since) + _MOUNT_WAITS_SECONDS - clock.now()
            _changed.wait_for(lambda: not waiting_since(), left)


def labelled(mount: Mount) -> Mount:
    """Gives a new mount's name a moment to come, so that its first incident has it."""
    workload = mount.workload
    if workload and workload.runtime == "kubernetes" and not workload.known_as:
        # A pod's volume is found also while no container runs.
        label = of(Placement(workload.name, "", workload.runtime), None, 0, 0)
        mount = replace(mount, workload=replace(workload, label=label))
    if mount.workload and mount.workload.label:
        _wait_for(mount.workload.label)
    return mount


def wait() -> None:
    """For a command that looks only once."""
    with _changed:
        _changed.wait_for(lambda: not _pending, _COMMAND_WAITS_SECONDS)
