"""Answers a Slurm epilog that asks what its job's owner should be told."""

import contextlib
import queue
import sqlite3
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from shmguard import clock, text
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind
from shmguard.policy import notices
from shmguard.policy.notices import Finding, Notice
from shmguard.service.loop import Loop
from shmguard.service.recorder import Recorder
from shmguard.watch.view import View

_MOST_KEPT = 500
_FAULT_SECONDS = 60.0  # a fault of the node can end with the job, or before its epilog asks
_LONGEST_WAIT_SECONDS, _POLL_SECONDS = 5.0, 0.1


class JobNotices:
    def __init__(
        self, loop: Loop, view: View, recorder: Recorder, is_judging: Callable[[float], bool]
    ) -> None:
        """`is_judging` runs in the loop, and tells whether an incident may be on its way.

        One may be until all that sends no event has been looked at since the time that it is given.
        """
        self._loop, self._view, self._recorder = loop, view, recorder
        self._is_judging = is_judging
        # The history has repeats only folded, and the latest not yet.
        self._lately: deque[Finding] = deque(maxlen=_MOST_KEPT)

    def take(self, incident: Incident, until: float | None = None) -> None:
        """From any thread."""
        is_of_any_job = incident.uid is None or incident.kind is Kind.IPC_PURGE
        if is_of_any_job or any(one.runtime == "slurm" for one in incident.workloads):
            finding = Finding.of(incident, until)
            if finding.is_for_owners or finding.is_purge_without_victim:
                self._lately.append(finding)

    def resolved(self, incident: Incident) -> None:
        self.take(incident, clock.wall())

    def _wait_for_verdicts(self, since: float) -> None:
        """What killed the job a moment ago may not have been reported yet."""
        deadline, answers = clock.now() + _LONGEST_WAIT_SECONDS, queue.SimpleQueue[bool]()

        def in_loop(call: Callable[[], bool]) -> bool:
            self._loop.post("verdicts", lambda: answers.put(call()))
            return answers.get(timeout=max(0, deadline - clock.now()))

        with contextlib.suppress(queue.Empty):
            while in_loop(partial(self._is_judging, since)) and clock.now() < deadline:
                clock.sleep(_POLL_SECONDS)
            in_loop(bool)  # a thread that has just finished has posted its incident by now

    def ask(self, names: Collection[str], uid: int, *, failed: bool) -> list[Notice]:
        """Not from the loop."""
        # Only a job that failed is told of the node's faults, so no other waits for a new look.
        self._wait_for_verdicts(clock.now() if failed else float("-inf"))
        now = clock.wall()
        findings = [Finding.of(one, now) for one in self._view.conditions.active()]
        findings += list(self._lately)
        with contextlib.suppress(sqlite3.Error):
            for name in names:
                findings += (
                    Finding(one.incident, one.summary, text.epoch(one.incident["time"]))
                    for one in self._recorder.history.mentioning(name, _MOST_KEPT)
                )
        return notices.for_job(names, uid, findings, now - _FAULT_SECONDS if failed else None)
