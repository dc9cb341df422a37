"""Decides when to search for CPython's resource trackers.

A program starts its tracker, at the latest, just after it has made or opened a SharedMemory. So
the search runs only for a moment after such an event, and an idle segment costs nothing.
"""

import contextlib

from shmguard import clock
from shmguard.service.duties import Alarm, in_thread
from shmguard.watch.attaches import Attaches
from shmguard.watch.ledger import Ledger
from shmguard.watch.trackers import Trackers

SEARCH_SECONDS = 3.0

_PERIOD_SECONDS = 0.015  # a tracker needs longer than this just to start


class TrackerSearch:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._trackers, self._alarm = ledger, Trackers(), Alarm()
        self.find = self._trackers.find
        self._attaches: Attaches | None = None
        with contextlib.suppress(OSError):  # then a search, once begun, never ends
            self._attaches = Attaches()

    def search_soon(self) -> None:
        """For a whole SEARCH_SECONDS, after any search that is under way."""
        self._alarm.ring()

    async def search(self) -> None:
        attaches = self._attaches
        while True:
            is_wanted = await self._alarm.wait(fd=attaches.fileno() if attaches else None)
            if is_wanted or (attaches and attaches.read()):
                while not await in_thread(self._search):
                    pass

    def _search(self) -> bool:
        """Whether the next open will be heard."""
        hears = self._attaches and self._attaches.watch(list(self._ledger.indexes.values()))
        until = clock.now() + SEARCH_SECONDS
        while clock.now() < until:
            self._trackers.search()
            clock.sleep(_PERIOD_SECONDS)
        return bool(hears)
