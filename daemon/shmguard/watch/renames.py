"""Pairs the two events of a rename."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from shmguard import clock
from shmguard.model.records import Entry
from shmguard.watch.names import Directory

_PATIENCE_SECONDS = 1.0
_MOST_WAITING = 16384

Pairing = bytes | int  # the events' token, or without one their pid


class Leaving(NamedTuple):
    name: str = ""
    entry: Entry | None = None
    directory: Directory | None = None


class Renames:
    def __init__(self, on_moved_out: Callable[[Directory], None]) -> None:
        """With no second event, a name was moved out of what is watched."""
        self._on_moved_out = on_moved_out
        self._waiting: dict[Pairing, deque[tuple[float, Leaving]]] = {}

    def leave(self, pairing: Pairing, leaving: Leaving) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self.prune(patience=0)
        self._waiting.setdefault(pairing, deque()).append((clock.now(), leaving))

    def arrive(self, pairing: Pairing) -> Leaving:
        queue = self._waiting.get(pairing)
        leaving = queue.popleft()[1] if queue else Leaving()
        if not queue:
            self._waiting.pop(pairing, None)
        return leaving

    def prune(self, patience: float = _PATIENCE_SECONDS) -> None:
        before = clock.now() - patience
        for pairing, queue in list(self._waiting.items()):
            while queue and queue[0][0] <= before:
                if directory := queue.popleft()[1].directory:
                    self._on_moved_out(directory)
            if not queue:
                del self._waiting[pairing]
