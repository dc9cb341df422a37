"""One mount's segments at a census. As objects, 200,000 of them would take 100 MiB."""

import heapq
import struct
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

from shmguard.model.records import Left, Mount, Origin, Process, Segment, Stamp, State

_ROW = struct.Struct("=H3qQIH")  # the mode, the times, the size, and the name's start and length
_LONGEST_NS = 2**63 - 1  # an owner can set any time
_ROWS_A_BLOCK = 64  # neighbours' names and times are alike, so a block shrinks to a quarter
_ROWS_A_SORT = 8192

_unzipped = lru_cache(maxsize=8)(zlib.decompress)


@dataclass(frozen=True, eq=False, slots=True)
class Traits:
    """What many segments have in common. They share one, so each question is asked once."""

    family: str
    uid: int
    gid: int
    is_directory: bool = False
    creator: Process | None = None
    inferred: bool = False
    state: State = State.IDLE
    holders: tuple[Process, ...] = ()
    ended: bool = False
    left: Left | None = None
    origin: Origin = Origin.LIBRARY
    own: bool = False  # it is its creator's data, or lies in that
    freeable: bool = False  # by `reap --own-files`


def _sorted(rows: Iterator[int], by: "array[int]", *, reverse: bool = False) -> "array[int]":
    """In parts, as a list of all would take 80 bytes a row."""
    key, parts = by.__getitem__, []
    while part := array("I", sorted(islice(rows, _ROWS_A_SORT), key=key, reverse=reverse)):
        parts.append(part)
    return array("I", heapq.merge(*parts, key=key, reverse=reverse))


class InodeIndex:
    """Tells at which place in an array an inode came, in a tenth of a dict's memory."""

    def __init__(self, inodes: "array[int]") -> None:
        self.inodes, self._rows = inodes, _sorted(iter(range(len(inodes))), inodes)

    def row(self, inode: int) -> int | None:
        at = bisect_left(self._rows, inode, key=self.inodes.__getitem__)
        return next((row for row in self._rows[at : at + 1] if self.inodes[row] == inode), None)


class SegmentTable:
    def __init__(self, mount: Mount) -> None:
        self.mount = mount
        self.inodes, self.allocated = array("Q"), array("Q")
        self.traits: list[Traits] = []
        self.counts: dict[int, int] = {}  # of the rows that are sums
        self._blocks: list[bytes] = []  # each has its rows, and then their names
        self._rows, self._names = bytearray(), bytearray()  # of the block that is not yet full

    def __len__(self) -> int:
        return len(self.traits)

    def add(self, name: str, alike: Traits, stamp: Stamp, size: int, allocated: int) -> None:
        start = len(self._names)
        self._names += name.encode(errors="surrogateescape")
        rest = size, start, len(self._names) - start
        try:
            self._rows += _ROW.pack(*stamp[2:], *rest)
        except struct.error:  # it then differs from the file's, so the file is never removed
            times = (max(-_LONGEST_NS, min(one, _LONGEST_NS)) for one in stamp[3:])
            self._rows += _ROW.pack(stamp.mode, *times, *rest)
        self.inodes.append(stamp.inode)
        self.allocated.append(allocated)
        self.traits.append(alike)
        if len(self.traits) % _ROWS_A_BLOCK == 0:
            self._blocks.append(zlib.compress(self._rows + self._names, 1))
            self._rows, self._names = bytearray(), bytearray()

    def _block(self, number: int) -> tuple[bytes | bytearray, int]:
        """With the place where its names begin."""
        if number < len(self._blocks):
            return _unzipped(self._blocks[number]), _ROWS_A_BLOCK * _ROW.size
        return self._rows + self._names, len(self._rows)

    def __getitem__(self, row: int) -> Segment:
        block, names = self._block(row // _ROWS_A_BLOCK)
        *times, size, start, length = _ROW.unpack_from(block, row % _ROWS_A_BLOCK * _ROW.size)
        name = block[names + start : names + start + length].decode(errors="surrogateescape")
        alike = self.traits[row]
        stamp = Stamp(self.inodes[row], alike.uid, *times)
        return Segment(
            *(self.mount, name, alike.family, stamp, alike.gid, size, self.allocated[row]),
            *(alike.state, alike.holders, alike.creator, alike.inferred, alike.ended),
            *(self.counts.get(row, 1), alike.left, alike.freeable),
        )

    def rows(self, wanted: Callable[[Traits], bool]) -> Iterator[int]:
        traits = set(filter(wanted, set(self.traits)))
        return (row for row, alike in enumerate(self.traits if traits else ()) if alike in traits)

    def select(self, wanted: Callable[[Traits], bool]) -> Iterator[Segment]:
        return map(self.__getitem__, self.rows(wanted))

    def named(self, names: Collection[str]) -> Iterator[Segment]:
        """Files only."""
        wanted = {name.encode(errors="surrogateescape") for name in names}
        for first in range(0, len(self), _ROWS_A_BLOCK):
            block, _ = self._block(first // _ROWS_A_BLOCK)
            if any(name in block for name in wanted):
                for row in range(first, min(first + _ROWS_A_BLOCK, len(self))):
                    if not self.traits[row].is_directory and (segment := self[row]).name in names:
                        yield segment

    def mark(self, rows: Iterable[int], **changes: Any) -> None:
        twin = cache(partial(replace, **changes))
        for row in array("I", rows):  # whole first: they may be read from these very traits
            self.traits[row] = twin(self.traits[row])

    def largest_first(self, wanted: Callable[[Traits], bool]) -> "array[int]":
        return _sorted(self.rows(wanted), self.allocated, reverse=True)

    def summary(self, most_single: int) -> list[Segment]:
        """The largest files, and the largest of each sort. One more record sums up each sort."""
        single: list[Segment] = []
        seen: set[Traits] = set()
        rest: dict[Traits, Segment] = {}
        for row in self.largest_first(lambda alike: not alike.is_directory):
            alike = self.traits[row]
            if (together := rest.get(alike)) is not None:
                together.count += self.counts.get(row, 1)
                together.allocated += self.allocated[row]
            elif alike in seen and len(single) >= most_single:
                rest[alike] = self[row]
            else:
                seen.add(alike)
                single.append(self[row])
        return [*single, *rest.values()]
