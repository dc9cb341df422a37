"""Keeps the record of each segment that may one day be reaped: who opens it, how its maker ends."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable
from itertools import groupby
from math import inf
from typing import NamedTuple

import trio

from shmguard import clock
from shmguard.linux.events import FULL_READ, OVERFLOW, Event
from shmguard.linux.fanotify import Fanotify
from shmguard.model.families import Family
from shmguard.model.records import Entry, Life
from shmguard.policy.orphans import is_outsider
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


class _Name(NamedTuple):
    directory: Directory
    base: str
    entry: Entry


class Lives:
    """Opens have their own queue, so a storm of them loses no other event."""

    def __init__(self, node: Node, drain_changes: Callable[[], object], *, sees_pids: bool) -> None:
        self._ledger, self._processes = node.ledger, node.processes
        self._own_pid = os.getpid()
        self._drain_changes, self._alarm = drain_changes, Alarm()
        self._waiting: deque[_Name] = deque()
        # With no pids, an open could not be told from the maker's own.
        self._opens = Fanotify() if sees_pids else None

    def take_new_names(self) -> None:
        ledger = self._ledger
        if ledger.grown:
            self._alarm.ring(_YOUNG_SECONDS)
            if ledger.new_families - _NEVER_EARLY:
                early = [one for one in self._collect() if one.entry.family not in _NEVER_EARLY]
                self._begin(early if len(early) <= _FEW else [])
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
        return self._family(name).reap and not entry.is_directory

    def _begin(self, names: Iterable[_Name]) -> None:
        for directory, group in groupby(filter(self._needs_life, names), lambda one: one.directory):
            lives = {}
            for name in group:
                life = lives[name.base] = name.entry.life = name.entry.life or Life()
                signs = self._ledger.families.signs.get(self._family(name).name)
                maker = name.entry.maker
                if len(directory.index.makers) < _MOST_MAKERS:
                    directory.index.makers[maker and maker.workload] = maker
                if maker and signs and signs.needs_ending(name.base) and not life.ending:
                    life.ending = self._processes.ending_of(maker)
            if self._opens:
                with self._ledger.directories.reading(directory), opened(directory) as fd:
                    for base, life in lives.items():
                        with contextlib.suppress(FileNotFoundError):
                            self._opens.watch_opens(fd, base)
                            life.watched = True
                for life in (one for one in lives.values() if not one.watched):
                    life.shared_at = clock.now()  # for all that we can tell

    async def hear_opens(self) -> None:
        while self._opens:
            await trio.lowlevel.wait_readable(self._opens.fileno())
            await trio.sleep(0 if self.drain() >= FULL_READ else _GATHER_SECONDS)

    def drain(self) -> int:
        """Returns how many opens there were."""
        events = self._opens.read() if self._opens else []
        self._drain_changes()  # so that the ledger has each name as it is now
        for event in events:
            self._note(event)
        return len(events)

    def _note(self, event: Event) -> None:
        (mask, key, base, pid, _), ledger = event, self._ledger
        if mask & OVERFLOW:  # any may have been opened
            every = (one for index in ledger.indexes.values() for one in index.top.tree())
            shared = [entry for directory in every for entry in directory.entries.values()]
        elif (directory := ledger.directories.by_key.get(key)) and base in directory.entries:
            entry = directory.entries[base]
            if pid == self._own_pid or (entry.creator and entry.creator.pid == pid):
                return
            if not is_outsider(self._processes.of(pid), entry.maker, directory.index.mount):
                return
            shared = [entry]
        else:
            return
        ledger.last_shared = clock.now()
        for life in filter(None, (entry.life for entry in shared)):
            life.shared_at = ledger.last_shared
