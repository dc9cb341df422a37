"""Writes the history. A full disk or a bad file never stops the watching."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import trio

from shmguard import clock, text
from shmguard.act import files
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Incident, mount_fault
from shmguard.model.outcome import Outcome
from shmguard.model.records import Json, Mount
from shmguard.model.run import Run
from shmguard.policy.outcomes import SHORTAGES
from shmguard.publish.history import FILE_NAME, NAMES_A_PAGE, History, Peak
from shmguard.service.duties import Alarm, in_thread, until_tick
from shmguard.watch.view import View

_MOST_WAITING = 2000
_MOST_PEAKS = 20000
_TRIM_SECONDS = 30.0
_RETRY_SECONDS = 5.0

T = TypeVar("T")
log = logging.getLogger(__name__)


def _put(waiting: dict[Hashable, T], key: Hashable, row: T) -> None:
    if key in waiting or len(waiting) < _MOST_WAITING:
        waiting[key] = row


def _write_out(waiting: dict[Hashable, T], write: Callable[[list[T]], None]) -> None:
    """A row waits until it is written. So does one that the loop has put in its place meanwhile."""
    if taken := dict(waiting):
        write(list(taken.values()))
    for key, row in taken.items():
        if waiting[key] is row:
            del waiting[key]


class Recorder:
    def __init__(self, view: View, state_dir: Path) -> None:
        self._view, self._state_dir = view, state_dir
        self._incidents: dict[Hashable, Incident] = {}
        self._peaks: dict[Hashable, Peak] = {}
        self._runs: dict[Hashable, Run] = {}
        self._outcomes: dict[Hashable, Outcome] = {}
        self._ends: dict[Hashable, tuple[Any, float]] = {}  # of faults
        self._dropped, self._is_stopped = 0, False
        self._lock: int | None = None
        self._opened: os.stat_result | None = None
        self._alarm, self._next_write, self._trim_at = Alarm(), trio.Event(), -inf
        self._peaks_budget = clock.Budget(rate=1, burst=5)  # of writes that any user can cause
        self.history = History(None)  # it seems empty until the first `flush`

    def add(self, incident: Incident, *, always: bool = False) -> None:
        if always or len(self._incidents) < _MOST_WAITING:
            self._incidents[id(incident)] = incident
        else:
            self._dropped += 1
        self._alarm.ring()

    def resolved(self, incident: Incident) -> None:
        """Its end goes with the next write, unless the same fault still stands for another."""
        alike = (one for one in self._view.conditions.active() if one.mount == incident.mount)
        others = ((one.kind, one.cause) for one in alike)
        if incident.kind in SHORTAGES and (incident.kind, incident.cause) not in others:
            fault = mount_fault(incident.to_record())
            _put(self._ends, fault, (fault, clock.wall()))

    async def store(self, incident: Incident, seconds: float) -> bool:
        """Whether it reached the disk in that time."""
        is_failing = "history" in self._view.blind_spots
        self.add(incident, always=not is_failing)
        if not is_failing:
            await self._written(seconds)
        return not is_failing and id(incident) not in self._incidents

    async def flush(self, seconds: float) -> None:
        """Waits, but not for ever, until all that is known has been written, or that has failed."""
        if self._peaks_budget.take():
            self._add_mounts_peaks()
        await self._written(seconds)

    def stop(self) -> None:
        """`keep` ends after one more write."""
        self._is_stopped, self._trim_at = True, -inf
        self._alarm.ring()

    async def _written(self, seconds: float) -> None:
        self._alarm.ring()
        with trio.move_on_after(seconds):
            await self._next_write.wait()

    def _add_mounts_peaks(self) -> None:
        for key, gauge in self._view.gauges.items():
            self.add_peak(self._view.found.mounts[key], gauge)

    def add_peak(self, mount: Mount, gauge: Gauge) -> None:
        space = gauge.at_peak
        self.add_peaks([Peak.now(mount, None, None, space.used, space.size)])

    def add_peaks(self, peaks: Iterable[Peak]) -> None:
        for peak in peaks:
            key = peak.hour, peak.mount, peak.scope, peak.workload
            known = self._peaks.get(key)
            if peak.bytes > (known.bytes if known else 0) and len(self._peaks) < _MOST_PEAKS:
                self._peaks[key] = peak

    def add_runs(self, runs: Sequence[Run]) -> None:
        for run in runs:
            _put(self._runs, (run.workload, run.life), run)
        if any(run.ended_by for run in runs):
            self._add_mounts_peaks()  # or its mount's peak could be older than its end

    def add_outcome(self, outcome: Outcome) -> None:
        _put(self._outcomes, outcome.id, outcome)

    def names(self, incident: Json) -> Iterator[list[str]]:
        """All the names of an incident, a page at a time, also if it is not on disk yet."""
        unwritten = {one.id: one for one in list(self._incidents.values())}
        if not (waiting := unwritten.get(incident["id"])):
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

    def _mark_stopped(self) -> None:
        if self._lock:
            with contextlib.suppress(OSError):
                os.ftruncate(self._lock, 0)

    async def keep(self) -> None:
        view = self._view
        while True:
            is_last = self._is_stopped
            if must_trim := clock.now() >= self._trim_at:
                self._trim_at = clock.now() + until_tick(_TRIM_SECONDS)
                self._add_mounts_peaks()
            written, self._next_write = self._next_write, trio.Event()
            try:
                if await in_thread(self._write, must_trim):
                    self._trim_at = -inf  # more is left, once what waits has been written
            except (OSError, sqlite3.Error) as error:
                self._note_failure(error)
            else:
                view.set_blind_spot("history", None)
            written.set()
            if is_last:
                return await in_thread(self._mark_stopped)
            is_failing = "history" in view.blind_spots
            await self._alarm.wait(_RETRY_SECONDS if is_failing else self._trim_at - clock.now())

    def _note_failure(self, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error
        blind_spot = f"the past: the history in {self._state_dir} cannot be written ({cause})"
        if "history" not in self._view.blind_spots:
            log.warning("Cannot see %s. Incidents are still logged and counted.", blind_spot)
        self._view.set_blind_spot("history", blind_spot)

    def _write_ends(self, ends: list[tuple[Any, float]]) -> None:
        _write_out(self._incidents, self.history.add)  # theirs may have come a moment ago
        self.history.add_ends(dict(ends))

    def _write(self, must_trim: bool) -> bool:
        """In a thread. Returns whether more is left to trim."""
        if self._opened and self._is_lost(self._opened):
            log.warning("The history in %s was deleted or replaced.", self._state_dir)
            self._mark_stopped()
            if self._lock:
                os.close(self._lock)  # to be taken again, as its file may have gone too
            self._lock = self._opened = None
        if is_new := self._opened is None:
            self._open()
        _write_out(self._incidents, self.history.add)
        _write_out(self._peaks, lambda peaks: self.history.add([], peaks))
        _write_out(self._ends, self._write_ends)
        _write_out(self._runs, self.history.add_runs)
        _write_out(self._outcomes, self.history.add_outcomes)
        config, has_more = self._view.config, False
        if must_trim:
            has_more = self.history.trim(config.history_max_age, config.history_max_size)
            if self._lock:
                os.utime(self._lock)
        if is_new:
            self.history.check()
        if self._dropped:
            log.warning(
                "%s could not wait for the history.", text.plural(self._dropped, "incident")
            )
            self._dropped = 0
        return has_more
