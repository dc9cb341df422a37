"""Decides when to search for CPython's resource trackers.

A program starts its tracker, at the latest, just after it has made or opened a SharedMemory. So
the search runs only for a moment after such an event, and an idle segment costs nothing.
"""

import contextlib

from shmguard import clock
from shmguard.service.loop import BATCH_SECONDS, Loop, Worker
from shmguard.watch.attaches import Attaches
from shmguard.watch.ledger import Ledger
from shmguard.watch.trackers import Trackers

SEARCH_SECONDS = 3.0

_PERIOD_SECONDS = 0.015  # a tracker needs longer than this just to start


class TrackerLoop:
    def __init__(self, loop: Loop, ledger: Ledger) -> None:
        self.trackers = Trackers()
        self.worker = Worker(loop.parts, "trackers", self._step)
        self._ledger = ledger
        self._wanted, self._search_until = False, 0.0
        self._attaches: Attaches | None = None
        with contextlib.suppress(OSError):  # then a search, once begun, never ends
            self._attaches = Attaches()
            loop.on_readable("trackers", self._attaches.fileno(), self._read_attaches)

    def search(self) -> None:
        """For a whole SEARCH_SECONDS, after any search that is under way."""
        if not self._wanted:
            self._wanted = True
            self.worker.wake()

    def _read_attaches(self) -> float:
        if self._attaches and self._attaches.read():
            self.search()
        return BATCH_SECONDS

    def _step(self) -> float:
        if clock.now() >= self._search_until:
            if not self._wanted:
                return 3600.0
            self._wanted = False
            if not (self._attaches and self._attaches.watch(list(self._ledger.indexes.values()))):
                self._wanted = True
            self._search_until = clock.now() + SEARCH_SECONDS
        self.trackers.search()
        return _PERIOD_SECONDS
