"""Notes who still runs as a purge nears, because it can kill a job before its events are read."""

from collections import deque
from collections.abc import Mapping

from shmguard import clock
from shmguard.model.records import Process
from shmguard.policy.exposure import jobs_by_name
from shmguard.service.loop import Loop
from shmguard.watch.processes import Processes
from shmguard.watch.view import View

_LOOK_SECONDS = 0.2
_STALE_SECONDS = 2.0  # after a longer stall, a job may have ended for a reason of its own


class AtRisk:
    """In the event loop."""

    def __init__(self, loop: Loop, view: View) -> None:
        self._view = view
        self._counted_at: float | None = None
        self._jobs: Mapping[str, list[Process]] = {}
        self._everyone: set[Process] = set()
        # Two, because the last look may have come between a purge and its events.
        self._looks: deque[tuple[float, set[Process]]] = deque(maxlen=2)
        self._timer = loop.timer("verdicts", self._look)

    def session_ended(self) -> None:
        if not self._looks:
            self._timer.soon()

    def users_of(self, name: str) -> list[Process]:
        """The jobs that needed this name of the host's mount, and ran a moment ago."""
        since = clock.now() - _STALE_SECONDS
        looks = [running for at, running in self._looks if at > since]
        return [job for job in self._jobs.get(name, ()) if any(job in look for look in looks)]

    def _look(self) -> float:
        census, now = self._view.census, clock.now()
        pause = self._view.countdown.pause(_LOOK_SECONDS, 3600.0)
        if not (census and self._view.logind.remove_ipc and pause == _LOOK_SECONDS):
            self._looks.clear()
            return pause
        if census.started != self._counted_at:
            self._counted_at, self._jobs = census.started, jobs_by_name(census)
            self._everyone = {job for jobs in self._jobs.values() for job in jobs}
        self._looks.append((now, Processes.alive(self._everyone)))
        return _LOOK_SECONDS
