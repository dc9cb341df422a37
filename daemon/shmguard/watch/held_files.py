"""Adds to a census the held files that its walk did not list: unlinked, new, or summed up."""

import marshal
import stat
from collections import deque
from collections.abc import Iterable
from functools import cache

from shmguard.linux import libc, tree
from shmguard.linux.holdings import Held
from shmguard.model.census import MountCensus
from shmguard.model.families import Families
from shmguard.model.records import FileId, Stamp, State
from shmguard.model.segments import InodeIndex, Traits
from shmguard.watch.deleted import name_in

MAX_HELD_FILES = 1_000_000  # the bytes of any more are unexplained


class HeldFiles:
    """A FileFinder. Readers only queue what they find, as one that was stuck may come late."""

    def __init__(self, mounts: Iterable[MountCensus], families: Families) -> None:
        self.of_unknown_size: set[FileId] = set()
        self._families = families
        self._traits = cache(lambda family, uid, gid, state: Traits(family, uid, gid, state=state))
        self._mounts: dict[int, list[MountCensus]] = {}  # by device, like the next two
        for counted in mounts:
            self._mounts.setdefault(counted.mount.device, []).append(counted)
        self._listed = {
            device: [InodeIndex(one.segments.inodes) for one in same]
            for device, same in self._mounts.items()
        }
        self._taken = {device: set[int]() for device in self._mounts}
        self._found: deque[bytes] = deque()  # packed, at a third of the size

    def wants(self, file: FileId) -> bool:
        device, inode = file
        if (taken := self._taken.get(device)) is None or inode in taken:
            return False
        is_new = all(index.row(inode) is None for index in self._listed[device])
        return is_new and len(self._found) < MAX_HELD_FILES

    def take(self, held: Held) -> None:
        if held.attributes is None:
            self.of_unknown_size.add(held.file)
        elif self.wants(held.file):
            self.of_unknown_size.discard(held.file)
            self._taken.get(held.file[0], set()).add(held.file[1])
            self._found.append(marshal.dumps((held.path, *held.attributes)))

    def add_to_census(self) -> None:
        mounts, self._mounts, self._taken = self._mounts, {}, {}
        while self._found:
            path, *values = marshal.loads(self._found.popleft())
            found = libc.Attributes(*values)
            for counted in mounts[found.device] if stat.S_ISREG(found.mode) else ():
                if counted.mount.whole or path.startswith(counted.mount.path + "/"):
                    self._add(counted, name_in(path, counted.mount.path), found)

    def _add(self, counted: MountCensus, name: str, found: libc.Attributes) -> None:
        allocated = found.blocks * tree.BLOCK_BYTES
        if found.links:
            counted.take_from_sum(name, found.uid, allocated)
        counted.promised += max(0, found.size - allocated)
        state = State.HELD if found.links else State.UNLINKED
        alike = self._traits(self._families.match(name).name, found.uid, found.gid, state)
        stamp = Stamp(found.inode, found.uid, found.mode, 0, 0, 0)
        counted.segments.add(name, alike, stamp, found.size, allocated)
