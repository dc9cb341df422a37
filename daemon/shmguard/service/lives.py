"""Keeps the record of each segment that may one day be reaped: who opens it, how its maker ends."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from itertools import groupby
from math import inf
from typing import NamedTuple

import trio

from shmguard import clock
from shmguard.linux.events import FULL_READ, OVERFLOW
from shmguard.linux.fanotify import Fanotify
from shmguard.model.families import Family
from shmguard.model.records import Entry, Life, Process
from shmguard.policy.orphans import is_outsider
from shmguard.policy.own_files import UNWATCHED, maker_of, outlasts_jobs
from shmguard.service.duties import Alarm
from shmguard.service.node import Node
from shmguard.watch.directories import STEP_SECONDS, opened
from shmguard.watch.names import Directory

# Nearly all names are gone by this age, and so never get a record.
_YOUNG_SECONDS = 1.0
# With so few new names they need not wait, and a hand-over in the first second is seen too.
_FEW = 8
_NEVER_EARLY = {"pytorch"}  # or a DataLoader would pay for each batch
_NAMES_A_TURN = 200
_MOST_MAKERS = 256
_GATHER_SECONDS = 0.05
_SEGMENTS, _FILES, _DIRECTORIES = _KINDS = "libraries' segments", "data files", "directories"


class _Name(NamedTuple):
    directory: Directory
    base: str
    entry: Entry


def _entry(directory: Directory) -> Entry | None:
    return directory.parent.entries.get(directory.name) if directory.parent else None


def _maker(directory: Directory) -> tuple[Process | None, int]:
    """With its inode."""
    if not (directory.parent and (entry := _entry(directory))):
        return None, 0
    return maker_of(entry, None, 0) or maker_of(entry, *_maker(directory.parent)), entry.inode


class Lives:
    """Each kind of name has its own queue of opens, so a storm of them loses no other event."""

    def __init__(self, node: Node, drain_changes: Callable[[], object], *, sees_pids: bool) -> None:
        self._ledger, self._processes = node.ledger, node.processes
        self._own_pid = os.getpid()
        self._drain_changes, self._alarm = drain_changes, Alarm()
        self._waiting: deque[_Name] = deque()
        # With no pids, an open could not be told from the maker's own.
        self._groups = {
            kind: Fanotify(target_fid=kind == _SEGMENTS, names=kind != _DIRECTORIES)
            for kind in (_KINDS if sees_pids else ())
        }

    def take_new_names(self) -> None:
        ledger = self._ledger
        if ledger.grown:
            self._alarm.ring(_YOUNG_SECONDS)
            if ledger.new_families - _NEVER_EARLY:
                early = [one for one in self._collect() if one.entry.family not in _NEVER_EARLY]
                directories = [one for one in early if one.entry.is_directory][:_NAMES_A_TURN]
                self._begin(early if len(early) <= _FEW else directories)
        ledger.new_families.clear()

    def _collect(self) -> list[_Name]:
        """Asked of the directories afterwards, so that a name that is gone has cost nothing."""
        grown = self._ledger.grown
        new = [_Name(one, *item) for one in grown for item in one.take_new()]
        grown.clear()
        self._waiting += new
        return new

    async def begin_when_old(self) -> None:
        waiting = self._waiting
        while True:
            self._collect()
            now, young = clock.now(), list[_Name]()
            while waiting and clock.now() < now + STEP_SECONDS:
                names = [waiting.popleft() for _ in range(min(len(waiting), _NAMES_A_TURN))]
                young += (one for one in names if one.entry.born > now - _YOUNG_SECONDS)
                self._begin(one for one in names if one.entry.born <= now - _YOUNG_SECONDS)
            pause = 0.0 if waiting else _YOUNG_SECONDS if young else inf
            waiting += young
            await self._alarm.wait(pause)

    def _family(self, name: _Name) -> Family:
        (directory, base, entry), families = name, self._ledger.families
        return families.by_name.get(entry.family or "") or families.match(directory.path(base))

    def _needs_life(self, name: _Name) -> bool:
        directory, base, entry = name
        if directory.entries.get(base) is not entry or (entry.life and entry.life.watched):
            return False
        if self._family(name).reap and not entry.is_directory:
            return True
        if not (self._groups and outlasts_jobs(directory.index.mount)):
            return False
        above, inode = _maker(directory)
        maker = maker_of(entry, above, inode)
        # A directory's mark covers the files that the same job has in it.
        return bool(maker and (entry.is_directory or not above or above.workload != maker.workload))

    def _begin(self, names: Iterable[_Name]) -> None:
        for directory, group in groupby(filter(self._needs_life, names), lambda one: one.directory):
            lives = []
            for name in group:
                life = name.entry.life = name.entry.life or Life()
                family, maker = self._family(name), name.entry.maker
                kind = _SEGMENTS if family.reap else _FILES
                kind = _DIRECTORIES if name.entry.is_directory else kind
                lives.append((name.base, life, kind))
                if kind != _SEGMENTS:
                    continue
                signs = self._ledger.families.signs.get(family.name)
                if len(directory.index.makers) < _MOST_MAKERS:
                    directory.index.makers[maker and maker.workload] = maker
                if maker and signs and signs.needs_ending(name.base) and not life.ending:
                    life.ending = self._processes.ending_of_maker(maker)
            if self._groups:
                self._mark(directory, lives)

    def _mark(self, directory: Directory, lives: list[tuple[str, Life, str]]) -> None:
        with self._ledger.directories.reading(directory), opened(directory) as fd:
            for base, life, kind in lives:
                with contextlib.suppress(FileNotFoundError):
                    self._groups[kind].watch_opens(fd, base, inside=kind == _DIRECTORIES)
                    life.watched = True
            if any(kind != _SEGMENTS for _, _, kind in lives):
                self._groups[_FILES].watch_renames(fd)  # a job can take data over with `mv`
        for _, life, kind in lives:
            if not life.watched:  # it may be opened, for all that we can tell
                life.shared_at = clock.now() if kind == _SEGMENTS else life.shared_at or UNWATCHED

    async def hear_opens(self) -> None:
        async with trio.open_nursery() as nursery:
            for kind in self._groups:
                nursery.start_soon(self._hear, kind)

    async def _hear(self, kind: str) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._groups[kind].fileno())
            await trio.sleep(0 if self.drain() >= FULL_READ else _GATHER_SECONDS)

    def drain(self) -> int:
        """Returns how many opens there were."""
        events = {kind: group.read() for kind, group in self._groups.items()}
        self._drain_changes()  # so that the ledger has each name as it is now
        opener = cache(self._processes.of)
        for kind, opens in events.items():
            for mask, key, base, pid, _ in opens:
                if mask & OVERFLOW:
                    self._note_overflow(kind)
                elif pid != self._own_pid and (place := self._ledger.directories.by_key.get(key)):
                    self._note(kind, place, base, pid, opener)
        return sum(map(len, events.values()))

    def _note_overflow(self, kind: str) -> None:
        """Any may have been opened."""
        every = (one for index in self._ledger.indexes.values() for one in index.top.tree())
        now = self._ledger.last_shared = clock.now()
        for life in filter(None, (entry.life for one in every for entry in one.entries.values())):
            life.shared_at = now if kind == _SEGMENTS else life.shared_at or UNWATCHED

    def _note(
        self, kind: str, place: Directory, base: str, pid: int, opener: Callable[[int], Process]
    ) -> None:
        entry = _entry(place) if kind == _DIRECTORIES else place.entries.get(base)
        if entry is None or (entry.creator and entry.creator.pid == pid):
            return
        maker = entry.maker
        if kind != _SEGMENTS:
            if entry.life and entry.life.shared_at:
                return  # for data, once is for ever
            if not (maker and maker.workload):
                above, inode = _maker(place)
                maker = above if kind == _DIRECTORIES else maker_of(entry, above, inode)
        if is_outsider(opener(pid), maker, place.index.mount):
            entry.life = entry.life or Life()
            entry.life.shared_at = self._ledger.last_shared = clock.now()
            for one in place.entries.values() if kind == _DIRECTORIES else ():
                if not (one.life or one.is_directory):
                    one.life = Life(UNWATCHED)  # it may be moved out of that directory
