"""Looks at the SysV objects and POSIX queues, and holds them against the kernel's limits."""

from collections.abc import Callable
from functools import partial

from shmguard import clock
from shmguard.linux import ipc
from shmguard.model.kinds import Kind
from shmguard.policy import ipc_limits
from shmguard.service.loop import Loop, Worker
from shmguard.service.reporter import Reporter
from shmguard.watch.sysv import IpcWatch
from shmguard.watch.view import View

_HURRIED_SECONDS = 0.2


class IpcLoop:
    def __init__(
        self,
        loop: Loop,
        view: View,
        watch: IpcWatch,
        reporter: Reporter,
        ask_census: Callable[[], None],
        sees_starts: Callable[[], bool],
    ) -> None:
        self._loop, self._view, self._watch = loop, view, watch
        self._reporter, self._ask_census, self._sees_starts = reporter, ask_census, sees_starts
        self._figures: list[object] = []  # of the last look's problems
        self._seen_at = 0.0  # on the monotonic clock
        self._was_hurried = False
        self._worker = Worker(loop.parts, "ipc", self._step, rest=lambda cost: 10 * cost)

    def look_now(self) -> None:
        self._worker.wake(urgent=True)

    def catch_up(self, since: float) -> bool:
        """Whether no look has begun since then. If so, one is on its way."""
        if is_behind := self._seen_at < since:
            self.look_now()
        return is_behind

    def session_ended(self) -> None:
        """The closer the last look is to a purge, the less a job's own removal can pass for it."""
        self._watch.search.expire()
        self._worker.wake()

    def _step(self) -> float:
        began = clock.now()
        self._watch.look()
        self._judge()
        self._seen_at = began
        usual = 2.0 if self._watch.is_empty and not self._sees_starts() else 1.0
        pause = self._view.countdown.pause(_HURRIED_SECONDS, usual)
        if pause == _HURRIED_SECONDS and not self._was_hurried:  # the logout may be long past
            self._watch.search.expire()
        self._was_hurried = pause == _HURRIED_SECONDS
        return pause

    def _judge(self) -> None:
        view, objects = self._view, self._watch.objects
        found = ipc_limits.running_out(
            objects,
            ipc.limits() if objects else {},
            view.config,
            creators=self._watch.creators,
            reapable=view.census.reapable_ipc if view.census else (),
            active=view.conditions.active(),
        )
        figures: list[object] = [(one.severity, one.figures) for one in found.values()]
        if figures != self._figures:
            self._figures = figures
            self._loop.post("ipc", partial(self._reporter.set_problems, Kind.IPC_LIMIT, found))
            self._ask_census()  # which tells what is left over, and brings the metrics up to date
