"""Lists the names on each mount for a census, in bounded memory."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Mapping

from shmguard.linux import tree
from shmguard.model.census import MountCensus, Summed, top_directory
from shmguard.model.families import OTHER, Families
from shmguard.model.records import Entry, Mount, Origin, Process
from shmguard.model.segments import SegmentTable, Traits
from shmguard.policy import own_files
from shmguard.policy.origin import origin

MAX_SEGMENTS = 1_000_000
# Past these, files are summed up. People unpack data sets of a million files here, and one user's
# flood must not cut the census short for all.
MAX_DATA_FILES = 20_000
MAX_SEGMENTS_PER_USER = 250_000


class Inventory:
    """The bounds hold for all mounts of one census together."""

    def __init__(self, families: Families, deadline: float, *, all_data: bool = False) -> None:
        self._families, self._deadline, self._all_data = families, deadline, all_data
        self._segments = self._data_files = 0
        self._by_uid: Counter[int] = Counter()

    def count(
        self, mount: Mount, entries: Mapping[str, Entry], only: Collection[str] | None = None
    ) -> MountCensus:
        traits: dict[object, Traits] = {}
        linked: set[int] = set()
        with tree.reach(mount) as top:
            counted = MountCensus(mount, tree.space(top), SegmentTable(mount))
            if counted.space.is_empty:  # as most containers' are
                return counted
            walk = tree.Walk(top, only, self._deadline, counted.unread)
            makers = own_files.Makers(counted) if own_files.outlasts_jobs(mount) else None
            for name, status, fd in walk:
                if self._segments >= MAX_SEGMENTS:
                    walk.cut_short = True
                    break
                is_directory, size = fd is not None, status.st_size
                allocated = 0 if is_directory else status.st_blocks * tree.BLOCK_BYTES
                if status.st_ino in linked:
                    allocated = 0
                elif not is_directory:
                    counted.promised += max(0, size - allocated)
                    if status.st_nlink > 1:
                        linked.add(status.st_ino)
                family = self._families.match(name, is_directory)
                entry, stamp = _record(entries, name, status), tree.stamp_of(status)
                why = origin(family, self._families.signs.get(family.name), name, stamp, entry)
                maker = (
                    makers.of(name, stamp, entry, is_data=why is Origin.DATA) if makers else None
                )
                if self._is_listed(name, family.name, status.st_uid):
                    counted.recorded.append(entry)
                    alike = _traits(traits, family.name, status, entry, why, maker)
                    counted.segments.add(name, alike, stamp, size, allocated)
                else:
                    self._add_to_sum(counted, name, status, allocated, maker)
            counted.space, counted.cut_short = tree.space(top), walk.cut_short
        return counted

    def _is_listed(self, name: str, family: str, uid: int) -> bool:
        if family == OTHER.name and "/" in name and not self._all_data:
            self._data_files += 1
            if self._data_files > MAX_DATA_FILES:
                return False
        if self._by_uid[uid] >= MAX_SEGMENTS_PER_USER:
            return False
        self._by_uid[uid] += 1
        self._segments += 1
        return True

    def _add_to_sum(
        self,
        counted: MountCensus,
        name: str,
        status: os.stat_result,
        allocated: int,
        maker: Process | None,
    ) -> None:
        directory, uid = top_directory(name), status.st_uid
        if (files := counted.summed.get((directory, uid))) is None:
            files = counted.summed[directory, uid] = Summed(status.st_gid)
            self._segments += 1
        files.count += 1
        files.allocated += allocated
        if maker:
            _, share = files.shares.setdefault(maker.workload, (maker, Summed(files.gid)))
            share.count, share.allocated = share.count + 1, share.allocated + allocated


def _record(entries: Mapping[str, Entry], name: str, status: os.stat_result) -> Entry | None:
    entry = entries.get(name)
    if entry is None or entry.inode not in (0, status.st_ino):
        return None
    entry.uid = status.st_uid  # no event tells of a chown
    return entry


def _traits(
    traits: dict[object, Traits],
    family: str,
    status: os.stat_result,
    entry: Entry | None,
    why: Origin,
    maker: Process | None,
) -> Traits:
    creator, inferred = (entry.creator, entry.inferred) if entry else (None, False)
    if maker and maker is not creator:
        creator, inferred = maker, True
    kind = family, status.st_uid, status.st_gid, stat.S_ISDIR(status.st_mode)
    key = kind, id(creator), inferred, why, bool(maker)
    return traits.get(key) or traits.setdefault(
        key, Traits(*kind, creator, inferred, origin=why, own=bool(maker))
    )
