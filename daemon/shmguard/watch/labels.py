"""Has each container's and pod's label read in the background, as soon as it is first seen.

All records of a workload share its label, so they keep the name after the runtime has dropped it.
A name is read only once, so a later rename does not show.
"""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import inf

from shmguard import clock
from shmguard.model.label import Label
from shmguard.model.records import Mount
from shmguard.model.workloads import Placement
from shmguard.watch import runtimes, timed_reads

_MOST_KEPT = 1024
_RETRY_SECONDS = 2.0  # doubles with each try
_MOUNT_WAITS_SECONDS = 0.2
_COMMAND_WAITS_SECONDS = 1.0
_READER = timed_reads.Reader()
# Apart, so that users' files that hang cannot cost the other containers their names.
_ROOTS_FILES, _USERS_FILES = timed_reads.Reader(), timed_reads.Reader()


@dataclass(slots=True, eq=False)
class _Lookup:
    """Of one container's files."""

    label: Label
    tries: int = 0
    due: float = -inf


@lru_cache(maxsize=_MOST_KEPT)
def _pod_label(name: str) -> Label:
    return Label()


@lru_cache(maxsize=_MOST_KEPT)
def _lookup(placed: Placement, life: int | None) -> _Lookup:
    """A container's label goes with its cgroup, because a user can copy another's id."""
    return _Lookup(_pod_label(placed.name) if placed.runtime == "kubernetes" else Label())


def _read(label: Label, placed: Placement, pid: int, parent: int) -> None:
    files = _USERS_FILES if placed.owner else _ROOTS_FILES
    files.one(partial(runtimes.fill_in, label, placed, parent=parent), pid)
    label.is_read = True


def of(placed: Placement, life: int | None, pid: int, parent: int) -> Label | None:
    """The label may still be empty. `pid` is a process of the workload."""
    if placed.runtime not in runtimes.READERS:
        return None
    lookup, now = _lookup(placed, life), clock.now()
    if not (lookup.tries and lookup.label.name) and now >= lookup.due:
        read = partial(_read, lookup.label, placed, pid, parent)
        if not _READER.has_room(placed.owner):  # as when a node's containers are all new to us
            _READER.wait(_MOUNT_WAITS_SECONDS)
        if _READER.begin(read, lookup, placed.owner):
            lookup.due, lookup.tries = now + _RETRY_SECONDS * 2**lookup.tries, lookup.tries + 1
    return lookup.label


def labelled(mount: Mount) -> Mount:
    """Gives a new mount's name a moment to come, so that its first incident has it."""
    workload = mount.workload
    if workload and workload.runtime == "kubernetes" and not workload.known_as:
        # A pod's volume is found also while no container runs.
        label = of(Placement(workload.name, "", workload.runtime), None, 0, 0)
        mount = replace(mount, workload=replace(workload, label=label))
    if mount.workload and mount.workload.label:
        _READER.wait(_MOUNT_WAITS_SECONDS)
    return mount


def wait() -> None:
    """For a command that looks only once."""
    _READER.wait(_COMMAND_WAITS_SECONDS)
