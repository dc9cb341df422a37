"""Keeps the daemon's latest answer. It asks in a thread, so that keys work while it hangs."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from shmguard import text
from shmguard.commands.client import FRESH_SECONDS, need_daemon
from shmguard.errors import ShmguardError
from shmguard.model.records import Json
from shmguard.publish.protocol import MismatchError

_INCIDENTS = 20
_TIMEOUT_SECONDS = FRESH_SECONDS + 5


class Feed:
    def __init__(self, socket: Path | None, *, once: bool) -> None:
        """`once` lists a change as one incident, as `events` does."""
        self._client, self._once = need_daemon(socket), once
        self._recount = threading.Event()
        self._incidents: list[Json] = []
        self._incidents_as_of: object = None
        self.problem: str | None = None
        self.snapshot = self._ask(census=True)

    def _ask(self, *, census: bool) -> Json:
        wait = FRESH_SECONDS if census else 0
        status: Json = self._client.ask("status", _TIMEOUT_SECONDS, wait=wait)
        # The history is on disk, so it is read only when it may have changed.
        as_of = status["incident_counts"], status["census_time"]
        if as_of != self._incidents_as_of:
            self._incidents = list(
                self._client.stream("events", _TIMEOUT_SECONDS, limit=_INCIDENTS, once=self._once)
            )
            self._incidents_as_of = as_of
        return {"time": text.timestamp(time.time()), **status, "incidents": self._incidents}

    def recount(self) -> None:
        self._recount.set()

    def follow(self, interval: float, changed: Callable[[], object]) -> None:
        def poll() -> None:
            while True:
                if census := self._recount.wait(interval):
                    self._recount.clear()
                try:
                    self.snapshot, self.problem = self._ask(census=census), None
                except (ShmguardError, MismatchError) as error:
                    self.problem = str(error)
                changed()

        threading.Thread(target=poll, daemon=True).start()
