"""Writes the history from a thread. A full disk or a bad file never stops the watching."""

import contextlib
import logging
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from shmguard import clock, text
from shmguard.act import files
from shmguard.model.incident import Incident
from shmguard.model.records import Json
from shmguard.model.run import Run
from shmguard.publish.history import FILE_NAME, NAMES_A_PAGE, History, Peak, TooNewError
from shmguard.service.loop import Parts, Worker
from shmguard.watch.view import View

_MOST_WAITING = 2000
_MOST_PEAKS = 20000
_TRIM_SECONDS = 30.0
_RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, view: View, parts: Parts, state_dir: Path) -> None:
        self._view, self._state_dir = view, state_dir
        self._waiting: deque[Incident] = deque()
        self._peaks: dict[tuple[int, str, str, str], Peak] = {}
        self._runs: deque[Run] = deque(maxlen=_MOST_WAITING)
        self._dropped = 0
        self._lock: int | None = None
        self._opened: os.stat_result | None = None
        self._writing = threading.Lock()
        self._flushed = threading.Condition()
        self.tried = threading.Event()  # until then the history seems empty
        self._trimmed_at = float("-inf")
        self.history = History(None)
        self.worker = Worker(parts, "history", self.flush)

    def add(self, incident: Incident) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(incident)
        else:
            self._dropped += 1
        self.worker.wake()

    def add_and_wait(self, incident: Incident, seconds: float) -> bool:
        """Whether it reached the disk in that time. A hung disk stops only the writing thread."""

        def is_written() -> bool:
            return not any(one is incident for one in list(self._waiting))

        if "history" in self._view.blind_spots:
            self.add(incident)
            return False
        with self._flushed:
            self._waiting.append(incident)
            self.worker.wake()
            self._flushed.wait_for(
                lambda: is_written() or "history" in self._view.blind_spots, seconds
            )
        return is_written()

    def add_peaks(self, peaks: Iterable[Peak]) -> None:
        for peak in peaks:
            key = peak.hour, peak.mount, peak.scope, peak.workload
            known = self._peaks.get(key)
            if peak.bytes > (known.bytes if known else 0) and len(self._peaks) < _MOST_PEAKS:
                self._peaks[key] = peak

    def add_runs(self, runs: Iterable[Run]) -> None:
        self._runs += runs

    def names(self, incident: Json) -> Iterator[list[str]]:
        """All the names of an incident, a page at a time, also if it is not on disk yet."""
        waiting = next((one for one in list(self._waiting) if one.id == incident["id"]), None)
        if waiting is None:
            yield from self.history.names(incident)
            return
        names = sorted(waiting.segments)
        for start in range(0, len(names), NAMES_A_PAGE):
            yield [text.unicode(name) for name in names[start : start + NAMES_A_PAGE]]

    def _is_lost(self, opened: os.stat_result) -> bool:
        """Whether someone has deleted the file, moved another in its place, or overwritten it."""
        try:
            same = os.path.samestat(opened, os.stat(self._state_dir / FILE_NAME))
        except FileNotFoundError:
            return True
        return not same or not self.history.has_current_format()

    def _open(self) -> None:
        path, damaged = self._state_dir / FILE_NAME, self._view.damaged_rows
        try:
            self._state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = self._lock or self._take_lock()
            self.history = History(path, damaged=damaged)
            self._opened = path.stat()
        except (OSError, sqlite3.Error):
            if self.history.path is None and path.exists():
                with contextlib.suppress(sqlite3.Error):  # the past can still be shown
                    self.history = History(path, read_only=True, damaged=damaged)
            raise

    def _take_lock(self) -> int:
        """The lock's file is not empty while a daemon runs, and its time is of the last write."""
        if (lock := files.try_lock(self._state_dir / "history.lock")) is None:
            raise BlockingIOError(0, "another shmguard is using it")
        if (status := os.fstat(lock)).st_size:
            log.warning(
                "The last run ended without a stop, within %s after %s. Nothing since was seen.",
                *(text.span(_TRIM_SECONDS), text.timestamp(status.st_mtime)),
            )
        with contextlib.suppress(OSError):
            os.ftruncate(lock, 1)  # a hole, which most full disks can still hold
        return lock

    def close(self) -> None:
        self._trimmed_at = float("-inf")
        self.flush()
        self._mark_stopped()

    def _mark_stopped(self) -> None:
        if self._lock:
            with contextlib.suppress(OSError):
                os.ftruncate(self._lock, 0)

    def flush(self) -> float:
        with self._writing:
            try:
                self._write()
            except (OSError, sqlite3.Error, TooNewError) as error:
                cause = getattr(error, "strerror", None) or error
                blind_spot = (
                    f"the past: the history in {self._state_dir} cannot be written ({cause})"
                )
                if "history" not in self._view.blind_spots:
                    log.warning(
                        "Cannot see %s. Incidents are still logged and counted.", blind_spot
                    )
                self._view.blind_spots["history"] = blind_spot
                return _RETRY_SECONDS
            finally:
                self.tried.set()
                with self._flushed:
                    self._flushed.notify_all()
        self._view.blind_spots.pop("history", None)
        return _TRIM_SECONDS

    def _write(self) -> None:
        if self._opened and self._is_lost(self._opened):
            log.warning("The history in %s was deleted or replaced.", self._state_dir)
            self._mark_stopped()
            if self._lock:
                os.close(self._lock)  # to be taken again, as its file may have gone too
            self._lock = self._opened = None
        if is_new := self._opened is None:
            self._open()
        incidents, peaks = list(self._waiting), dict(self._peaks)
        if incidents or peaks:
            self.history.add(incidents, list(peaks.values()))
        for _ in incidents:
            self._waiting.popleft()
        for key, peak in peaks.items():
            if self._peaks[key] is peak:
                del self._peaks[key]
        if runs := list(self._runs):
            self.history.add_runs(runs)
        for _ in runs:
            self._runs.popleft()
        if clock.now() - self._trimmed_at >= _TRIM_SECONDS - 1:
            config = self._view.config
            self.history.trim(config.history_max_age, config.history_max_size)
            self._trimmed_at = clock.now()
            if self._lock:
                os.utime(self._lock)
        if is_new:
            self.history.check()
        if self._dropped:
            log.warning(
                "%s could not wait for the history.", text.plural(self._dropped, "incident")
            )
            self._dropped = 0
