"""Keeps the record of each segment that may one day be reaped: who opens it, how its maker ends."""

import contextlib
import os
import time
from collections.abc import Callable
from functools import cached_property
from itertools import groupby

from shmguard.linux.events import FULL_READ, OVERFLOW, Event
from shmguard.linux.fanotify import Fanotify
from shmguard.model.records import Life
from shmguard.policy.orphans import is_outsider
from shmguard.service.loop import Loop
from shmguard.watch.directories import STEP_SECONDS, opened
from shmguard.watch.identity import Identity
from shmguard.watch.ledger import Ledger, NewName

# Nearly all names are gone by this age, and so never get a record.
_YOUNG_SECONDS = 1.0
# With so few new names they need not wait, and a hand-over in the first second is seen too.
_FEW = 8
_NEVER_EARLY = "pytorch"  # even a slow DataLoader would pay for each batch
_NAMES_A_TURN = 200
_GATHER_SECONDS = 0.05
_OWN_PID = os.getpid()


class Lives:
    """In the event loop. Opens have their own queue, so a storm of them loses no other event."""

    def __init__(
        self,
        loop: Loop,
        ledger: Ledger,
        identity: Identity,
        drain_changes: Callable[[], object],
        *,
        sees_pids: bool,
    ) -> None:
        self._loop, self._ledger, self._identity = loop, ledger, identity
        self._drain_changes, self._sees_pids = drain_changes, sees_pids
        self._timer = loop.timer("lives", self._begin_due)

    @cached_property
    def _source(self) -> Fanotify:
        source = Fanotify()
        self._loop.on_readable("lives", source.fileno(), self._drain)
        return source

    def take_new_names(self) -> None:
        if new := self._ledger.new_names:
            self._timer.due = min(self._timer.due, time.monotonic() + _YOUNG_SECONDS)
            if len(new) <= _FEW:
                self._begin([name for name in new if name[2].family != _NEVER_EARLY])

    def _begin_due(self) -> float:
        new, now = self._ledger.new_names, time.monotonic()
        while new and new[0][2].born <= now - _YOUNG_SECONDS:
            if time.monotonic() > now + STEP_SECONDS:
                return 0.0
            due: list[NewName] = []
            while new and new[0][2].born <= now - _YOUNG_SECONDS and len(due) < _NAMES_A_TURN:
                directory, base, entry = name = new.popleft()
                if directory.entries.get(base) is entry:
                    due.append(name)
            self._begin(due)
        return _YOUNG_SECONDS if new else 3600.0

    def _begin(self, names: list[NewName]) -> None:
        present = (one for one in names if one[0].entries.get(one[1]) is one[2])
        waiting = (one for one in present if not (one[2].life and one[2].life.watched))
        for directory, group in groupby(waiting, key=lambda name: name[0]):
            lives = {}
            for _, base, entry in group:
                life = lives[base] = entry.life = entry.life or Life()
                if entry.creator and (life.ending is None or life.ending.normal is None):
                    life.ending = self._identity.ending_of(entry.creator)
            if self._sees_pids:  # or an open could not be told from the maker's own
                with self._ledger.directories.reading(directory), opened(directory) as fd:
                    for base, life in lives.items():
                        with contextlib.suppress(FileNotFoundError):
                            self._source.watch_opens(fd, base)
                            life.watched = True
                for life in (one for one in lives.values() if not one.watched):
                    life.shared_at = time.monotonic()  # for all that we can tell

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
        ledger.last_shared = time.monotonic()
        for life in filter(None, (entry.life for entry in shared)):
            life.shared_at = ledger.last_shared
