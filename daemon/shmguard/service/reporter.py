"""Counts each incident, folds repeats, and hands the rest to the log and the history."""

import logging
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import count, islice

import trio

from shmguard import clock, text
from shmguard.act.audit import Trail
from shmguard.linux.libsystemd import notify
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind
from shmguard.model.records import NAMES_KEPT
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
    def __init__(self, view: View, output: Log, recorder: Recorder) -> None:
        self._view, self._output, self._recorder = view, output, recorder
        self._limiter, self._numbers = RateLimiter(), count(1)
        self._notes = clock.Budget(rate=0.1, burst=BURST)
        self._steps_told = 0
        self.recent: deque[tuple[int, Incident]] = deque(maxlen=_MOST_RECENT)
        self.changes_under_way: set[str] = set()  # those that the daemon itself makes
        # They hear of each incident before repeats are folded, and must not wait.
        self.listeners: list[Callable[[Incident], None]] = []
        self.on_resolved: list[Callable[[Incident], None]] = [recorder.resolved]

    def report(self, *incidents: Incident) -> None:
        for incident in incidents:
            self._take(incident)
            for passed in self._limiter.add(incident):
                self._recorder.add(self._announce(passed))

    def record(self, incident: Incident, *, hurried: bool = False) -> bool:
        """From a borrowed thread, for the audit trail. Returns whether it is stored.

        A `hurried` change deletes nothing, and a job cannot wait for it: no disk holds it up.
        """

        async def store() -> bool:
            self._take(incident)
            if hurried:
                self._recorder.add(self._announce(incident))
                return False
            return await self._recorder.store(self._announce(incident), _HISTORY_SECONDS)

        in_history = trio.from_thread.run(store)
        return self._output.drain(_HURRIED_SECONDS if hurried else _LOG_SECONDS) or in_history

    def trail(self, requested_by: str, *, hurried: bool = False) -> Trail:
        def write(incident: Incident) -> bool:
            if incident.kind is Kind.CHANGE_STARTED:
                self.changes_under_way.add(incident.id)
            is_stored = self.record(incident, hurried=hurried)
            if incident.kind is not Kind.CHANGE_STARTED or (incident.segments and not is_stored):
                self.changes_under_way.discard(str(incident.change))
            return is_stored

        return Trail(write, requested_by)

    def _take(self, incident: Incident) -> None:
        for listener in self.listeners:
            listener(incident)
        view, cause = self._view, str(incident.cause)
        view.incidents[incident.kind, incident.severity] += 1
        view.parties.note(incident, clock.now())
        if incident.kind in (Kind.REMEDIED, Kind.WOULD_REMEDY):
            view.remedies[incident.kind, cause] += 1
        if incident.kind in (Kind.REAPED, Kind.REMEDIED) and cause in view.removed_bytes:
            view.removed_bytes[cause] += incident.size or 0

    def set_problems(self, group: Hashable, found: Problems) -> None:
        begun, ended = self._view.conditions.update(group, found)
        self.report(*begun)
        for incident in ended:
            for listener in self.on_resolved:
                listener(incident)
            if self._notes.take():
                where = f" on {incident.mount}" if incident.mount else ""
                whose = "" if incident.uid is None else f" for uid {incident.uid}"
                log.info("Resolved: %s%s%s.", incident.kind, where, whose)

    def warn(self, subject: str, warning: str | None) -> None:
        """Shows it in the log, `shmguard status` and `systemctl status`. None takes it back."""
        warnings = self._view.warnings
        if warning == warnings.get(subject):
            return
        if warning is None:
            del warnings[subject]
        else:
            warnings[subject] = warning
            log.error("%s", warning)
        notify(f"STATUS={text.printable(' '.join(warnings.values()))}")

    def tick(self, *, last: bool = False) -> None:
        for summary in self._limiter.due(everything=last):
            self._recorder.add(self._announce(summary))
        self._view.parts_up["log"] = not self._output.failing
        hung = "users' names (a lookup does not return)" if users.is_hung() else None
        self._view.set_blind_spot("users", hung)
        steps, told = clock.steps(), self._steps_told
        for _, by in steps[told:]:
            way = "ahead" if by > 0 else "back"
            log.warning("The clock was set %s by %s.", way, text.span(abs(by)))
        self._steps_told = len(steps)

    def _announce(self, incident: Incident) -> Incident:
        if incident.uid is not None:
            incident = replace(incident, user=users.user_name(incident.uid))
        # A deletion can have any number of names. Only the history needs them all.
        brief = replace(incident, segments=dict(islice(incident.segments.items(), NAMES_KEPT)))
        self.recent.append((next(self._numbers), brief))
        self._output.incident(brief.to_json())
        return incident
