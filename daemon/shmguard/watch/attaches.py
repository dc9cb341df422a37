"""Hears when a program opens a segment that could be a Python SharedMemory."""

import contextlib
import os
import struct
from collections.abc import Iterable

from shmguard.linux import libc, tree
from shmguard.model.families import OTHER
from shmguard.model.records import Mount
from shmguard.watch.names import NameIndex
from shmguard.watch.opens import IN_OPEN, OPEN_ONCE
from shmguard.watch.processes import Processes

SHARED_MEMORY_FAMILIES = frozenset({"python_shared_memory", "mosaicml_streaming", OTHER.name})
MOST_WATCHED = 1024

_EVENT = struct.Struct("=4xI8x")  # the mask. A file's own events have no name.


def _exposed(indexes: Iterable[NameIndex]) -> list[tuple[Mount, str]]:
    """The segments that a resource tracker could remove while their creator lives."""
    made = [
        (index.mount, base, entry.creator)
        for index in indexes
        if not index.families.isdisjoint(SHARED_MEMORY_FAMILIES)
        for base, entry in index.top.entries.copy().items()
        if entry.family in SHARED_MEMORY_FAMILIES and entry.creator and not entry.is_directory
    ]
    running = Processes.alive({creator for _, _, creator in made})
    return [(mount, base) for mount, base, creator in made if creator in running]


class Attaches:
    def __init__(self) -> None:
        """Raises OSError if fs.inotify.max_user_instances is used up."""
        self._fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._watches: set[int] = set()

    def fileno(self) -> int:
        return self._fd

    def read(self) -> bool:
        """Whether a segment was opened. Each is heard of only once, until the next `watch`."""
        events = _EVENT.iter_unpack(os.read(self._fd, MOST_WATCHED * _EVENT.size))
        return any(mask & IN_OPEN for (mask,) in events)

    def watch(self, indexes: Iterable[NameIndex]) -> bool:
        """False if an open could go unheard. It can block, so not for the event loop."""
        segments, before = _exposed(indexes), self._watches
        if len(segments) > MOST_WATCHED:
            return False
        watches = [self._add(mount, base) for mount, base in segments]
        self._watches = set(filter(None, watches))
        for watch in before - self._watches:
            with contextlib.suppress(OSError):  # it has fired, or has gone with its file
                libc.call("inotify_rm_watch", self._fd, watch)
        return all(watches)

    def _add(self, mount: Mount, base: str) -> int | None:
        try:
            with tree.reach(mount) as top:
                path = os.fsencode(f"/proc/self/fd/{top}/{base}")
                return libc.call("inotify_add_watch", self._fd, path, OPEN_ONCE)
        except OSError:
            return None
