"""Keeps the record of each segment that may one day be reaped: who opens it, how its maker ends."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from shmguard import clock
from shmguard.linux.events import FULL_READ, OVERFLOW, Event
from shmguard.linux.fanotify import Fanotify
from shmguard.model.families import Family
from shmguard.model.records import Entry, Life
from shmguard.policy.orphans import is_outsider
from shmguard.service.loop import Loop
from shmguard.watch.directories import STEP_SECONDS, opened
from shmguard.watch.ledger import Ledger
from shmguard.watch.names import Directory
from shmguard.watch.processes import Processes

# Nearly all names are gone by this age, and so never get a record.
_YOUNG_SECONDS = 1.0
# With so few new names they need not wait, and a hand-over in the first second is seen too.
_FEW = 8
_NEVER_EARLY = {"pytorch"}  # or a DataLoader would pay for each batch
_NAMES_A_TURN = 200
_GATHER_SECONDS = 0.05
_OWN_PID = os.getpid()


class _Name(NamedTuple):
    directory: Directory
    base: str
    entry: Entry


class Lives:
    """In the event loop. Opens have their own queue, so a storm of them loses no other event."""

    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        identity: Processes,
        drain_changes: Callable[[], object],
        *,
        sees_pids: bool,
    ) -> None:
        self._loop, self._ledger, self._identity = loop, ledger, identity
        self._drain_changes, self._sees_pids = drain_changes, sees_pids
        self._waiting: deque[_Name] = deque()
        self._timer = loop.timer("lives", self._begin_due)

    @cached_property
    def _source(self) -> Fanotify:
        source = Fanotify()
        self._loop.on_readable("lives", source.fileno(), self._drain)
        return source

    def take_new_names(self) -> None:
        ledger = self._ledger
        if ledger.grown:
            self._timer.due = min(self._timer.due, clock.now() + _YOUNG_SECONDS)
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

    def _begin_due(self) -> float:
        self._collect()
        waiting, now, young = self._waiting, clock.now(), list[_Name]()
        while waiting and clock.now() < now + STEP_SECONDS:
            names = [waiting.popleft() for _ in range(min(len(waiting), _NAMES_A_TURN))]
            young += (one for one in names if one.entry.born > now - _YOUNG_SECONDS)
            self._begin(one for one in names if one.entry.born <= now - _YOUNG_SECONDS)
        pause = 0.0 if waiting else _YOUNG_SECONDS if young else 3600.0
        waiting += young
        return pause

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
                if maker and signs and signs.needs_ending(name.base) and not life.ending:
                    life.ending = self._identity.ending_of(maker)
            if self._sees_pids:  # or an open could not be told from the maker's own
                with self._ledger.directories.reading(directory), opened(directory) as fd:
                    for base, life in lives.items():
                        with contextlib.suppress(FileNotFoundError):
                            self._source.watch_opens(fd, base)
                            life.watched = True
                for life in (one for one in lives.values() if not one.watched):
                    life.shared_at = clock.now()  # for all that we can tell

    def _drain(self) -> float:
        events = self._source.read()
        self._drain_changes()  # so that the ledger has each name as it is now
        for event in events:
            self._note(event)
        return 0.0 if len(events) >= FULL_READ else _GATHER_SECONDS

    def _note(self, event: Event) -> None:
        (mask, key, base, pid, _), ledger = event, self._ledger
        if mask & OVERFLOW:  # any may have been opened
            every = (one for index in ledger.indexes.values() for one in index.top.tree())
            shared = [entry for directory in every for entry in directory.entries.values()]
        elif (directory := ledger.directories.by_key.get(key)) and base in directory.entries:
            entry = directory.entries[base]
            if pid == _OWN_PID or (entry.creator and entry.creator.pid == pid):
                return
            if not is_outsider(self._identity.of(pid), entry.maker, directory.index.mount):
                return
            shared = [entry]
        else:
            return
        ledger.last_shared = clock.now()
        for life in filter(None, (entry.life for entry in shared)):
            life.shared_at = ledger.last_shared
