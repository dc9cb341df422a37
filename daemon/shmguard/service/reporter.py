"""Counts each incident, folds repeats, and hands the rest to the log and the history."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import count, islice

from shmguard import clock, text
from shmguard.act.audit import Trail
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind
from shmguard.model.records import NAMES_KEPT
from shmguard.policy.conditions import Problems
from shmguard.policy.rate_limit import BURST, RateLimiter
from shmguard.publish.logs import Log
from shmguard.service.recorder import Recorder
from shmguard.watch import users
from shmguard.watch.view import View

_MOST_RECENT = 500
_HISTORY_SECONDS, _LOG_SECONDS = 10.0, 1.0  # how long a change waits to be on record
_HURRIED_SECONDS = 0.02

log = logging.getLogger(__name__)


class Reporter:
    """Called from the event loop alone. Any thread may use `trail`, `record` and `recent`."""

    def __init__(self, view: View, output: Log, recorder: Recorder) -> None:
        self._view, self._output, self._recorder = view, output, recorder
        self._limiter = RateLimiter()
        self._lock = threading.Lock()
        self._numbers = count(1)
        self._notes_left = float(BURST)
        self._steps_told = 0
        self.recent: deque[tuple[int, Incident]] = deque(maxlen=_MOST_RECENT)
        # They hear of each incident before repeats are folded, and must not wait.
        self.listeners: list[Callable[[Incident], None]] = []
        self.on_resolved: Callable[[Incident], None] = lambda _: None

    def report(self, *incidents: Incident) -> None:
        for incident in incidents:
            self._take(incident)
            for passed in self._limiter.add(incident, clock.now()):
                self._recorder.add(self._announce(passed))

    def record(self, incident: Incident) -> bool:
        """For the audit trail: it is never folded, and this waits until it is stored."""
        self._take(incident)
        in_history = self._recorder.add_and_wait(self._announce(incident), _HISTORY_SECONDS)
        return self._output.drain(_LOG_SECONDS) or in_history

    def trail(self, requested_by: str) -> Trail:
        return Trail(self.record, requested_by)

    def hurried_trail(self, requested_by: str) -> Trail:
        """For a change that deletes nothing and that a job cannot wait for: no disk holds it up."""

        def record(incident: Incident) -> bool:
            self._take(incident)
            self._recorder.add(self._announce(incident))
            return self._output.drain(_HURRIED_SECONDS)

        return Trail(record, requested_by)

    def _take(self, incident: Incident) -> None:
        for listener in self.listeners:
            listener(incident)
        with self._lock:
            self._view.incidents[incident.kind, incident.severity] += 1
            self._view.jobs_saved.note(incident)
            self._view.parties.note(incident, clock.now())
            if incident.kind is Kind.REMEDIED:
                self._view.remedies[str(incident.cause)] += 1
            if (
                incident.kind in (Kind.REAPED, Kind.REMEDIED)
                and incident.cause in self._view.removed_bytes
            ):
                self._view.removed_bytes[str(incident.cause)] += incident.size or 0

    def set_problems(self, group: Hashable, found: Problems) -> None:
        begun, ended = self._view.conditions.update(group, found)
        self.report(*begun)
        for incident in ended:
            self.on_resolved(incident)
            if self._notes_left >= 1:
                self._notes_left -= 1
                where = f" on {incident.mount}" if incident.mount else ""
                whose = "" if incident.uid is None else f" for uid {incident.uid}"
                log.info("Resolved: %s%s%s.", incident.kind, where, whose)

    def tick(self, *, last: bool = False) -> float:
        for summary in self._limiter.due(clock.now(), everything=last):
            self._recorder.add(self._announce(summary))
        self._notes_left = min(BURST, self._notes_left + 0.1)
        self._view.parts_up["log"] = not self._output.failing
        if users.is_hung():
            self._view.blind_spots["users"] = "users' names (a lookup does not return)"
        else:
            self._view.blind_spots.pop("users", None)
        steps, told = clock.steps(), self._steps_told
        for _, by in steps[told:]:
            way = "ahead" if by > 0 else "back"
            log.warning("The clock was set %s by %s.", way, text.span(abs(by)))
        self._steps_told = len(steps)
        return 1.0

    def _announce(self, incident: Incident) -> Incident:
        if incident.uid is not None:
            incident = replace(incident, user=users.user_name(incident.uid))
        # A deletion can have any number of names. Only the history needs them all.
        brief = replace(incident, segments=dict(islice(incident.segments.items(), NAMES_KEPT)))
        with self._lock:
            self.recent.append((next(self._numbers), brief))
        self._output.incident(brief.to_json())
        return incident
