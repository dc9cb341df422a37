"""The daemon's log. It has its own thread, so a full pipe never holds up whoever writes."""

import json
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from functools import partial

from shmguard import clock, text
from shmguard.model.records import Json
from shmguard.publish.journal import Journal

_QUEUE_SIZE = 4096
_STALLED_SECONDS = 10.0


class _Stdout:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json

    def log(self, level: str, message: str) -> None:
        entry = {"time": text.timestamp(clock.wall()), "level": level, "message": message}
        self._print("log", entry, "{time} {level:8} {message}")

    def incident(self, incident: Json) -> None:
        layout = "{time} {severity:8} {kind}: {message}\n    Fix: {advice}"
        self._print("incident", incident, layout)

    def _print(self, event: str, entry: Json, layout: str) -> None:
        line = json.dumps({"event": event, **entry}) if self._as_json else layout.format_map(entry)
        # Not through sys.stdout: a thread that blocks in it keeps the interpreter from exiting.
        data = memoryview(f"{line}\n".encode())
        while data:
            data = data[os.write(sys.stdout.fileno(), data) :]


class Log(logging.Handler):
    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._writing_since: float | None = None
        self._sink = Journal() if log_format == "journal" else _Stdout(as_json=log_format == "json")
        self._queue: queue.Queue[Callable[[], None]] = queue.Queue(_QUEUE_SIZE)
        self._dropped = 0
        threading.Thread(target=self._write, name="log", daemon=True).start()

    @property
    def failing(self) -> bool:
        since = self._writing_since
        return self._dropped > 0 or (since is not None and clock.now() - since > _STALLED_SECONDS)

    def emit(self, record: logging.LogRecord) -> None:
        message = text.printable(self.format(record))
        self._put(partial(self._sink.log, record.levelname.lower(), message))

    def incident(self, incident: Json) -> None:
        self._put(partial(self._sink.incident, incident))

    def _put(self, write: Callable[[], None]) -> None:
        try:
            self._queue.put_nowait(write)
        except queue.Full:
            self._dropped += 1

    def _write(self) -> None:
        while True:
            write = self._queue.get()
            self._writing_since = clock.now()
            try:
                write()
                if self._dropped and self._queue.empty():
                    dropped = self._dropped
                    self._sink.log("warning", f"{dropped} log entries could not be written.")
                    self._dropped -= dropped
            except OSError:
                self._dropped += 1
            self._writing_since = None

    def drain(self, seconds: float) -> bool:
        """Whether all entries so far were written in that time."""
        done = threading.Event()
        self._put(done.set)
        return done.wait(seconds) and not self._dropped
