"""Hears of logouts from logind, and passes each to the part that deals with it."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Mapping
from math import inf

import trio

from shmguard import clock
from shmguard.logind.bus import BUS_ERRORS, Bus, ask_logind
from shmguard.logind.signals import Signals
from shmguard.model.records import Logind, Process
from shmguard.policy.exposure import jobs_by_name
from shmguard.service.duties import Alarm, in_thread, until_tick
from shmguard.service.node import Node
from shmguard.watch.users import is_system_user

_RETRY_SECONDS = 2.0
_LATENCY_SECONDS = 0.05  # the bus's delay, and the coarse clock that stamps files
_LOOK_SECONDS = 0.2
_STALE_SECONDS = 2.0  # after a longer stall, a job may have ended for a reason of its own

log = logging.getLogger(__name__)


class Logouts:
    def __init__(
        self,
        node: Node,
        purged: Callable[[int, float], None],
        not_purged: Callable[[int, float, Logind], None],
    ) -> None:
        """Each is called with the uid, and a time just before logind acted."""
        self._node, self._purged, self._not_purged = node, purged, not_purged

    async def listen(self) -> None:
        """A bus that is missing or restarts is tried again."""
        while True:
            began = clock.wall()
            with contextlib.suppress(*BUS_ERRORS), contextlib.closing(await in_thread(Bus)) as bus:
                signals = await in_thread(Signals, bus)
                log.info("Listening for logouts.")
                await self._pass_on("Connected", 0, began)
                with contextlib.suppress(*BUS_ERRORS):
                    await self._hear(signals, began)
                log.warning(
                    "The system bus has gone. Until it is back, no logout is heard or swept."
                )
                self._node.logind_spoke.tell()
            await trio.sleep(until_tick(_RETRY_SECONDS))

    async def _hear(self, signals: Signals, empty_at: float) -> None:
        """A signal carries no time, so this keeps note of when there was surely none yet."""
        while True:
            began = clock.wall()  # not later: this process may be stopped at any moment
            while heard := await in_thread(signals.next):
                try:
                    await self._pass_on(*heard, empty_at - _LATENCY_SECONDS)
                except Exception:  # other users' logouts may wait behind this one
                    log.exception("logind's %s could not be followed up.", heard[0])
            while True:
                empty_at, is_near = began, self._node.view.countdown.is_near
                with trio.move_on_after(_LATENCY_SECONDS if is_near else until_tick()):
                    await trio.lowlevel.wait_readable(signals.fileno())
                began = clock.wall()
                if signals.has_come():
                    break

    async def _pass_on(self, name: str, uid: int, not_before: float) -> None:
        node = self._node
        # A logout may have come just before the connection, and a short login ends at once.
        if name in ("SessionRemoved", "Connected", "SessionNew"):
            node.view.countdown.start(node.view.logind.stop_delay)
        if name == "SessionRemoved":
            node.ipc.search.expire()
            node.session_ended.tell()
        elif name == "UserRemoved" and not is_system_user(uid):
            logind = await in_thread(ask_logind)
            if logind.remove_ipc:
                self._purged(uid, not_before)
            elif logind.remove_ipc is False:
                self._not_purged(uid, not_before, logind)
        node.logind_spoke.tell()


class AtRisk:
    """Notes who still runs as a purge nears: it can kill a job before its events are read."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._jobs: Mapping[str, list[Process]] = {}
        # Two, because the last look may have come between a purge and its events.
        self._looks: deque[tuple[float, set[Process]]] = deque(maxlen=2)

    def users_of(self, name: str) -> list[Process]:
        """The jobs that needed this name of the host's mount, and ran a moment ago."""
        since = clock.now() - _STALE_SECONDS
        looks = [running for at, running in self._looks if at > since]
        return [job for job in self._jobs.get(name, ()) if any(job in look for look in looks)]

    async def watch(self) -> None:
        node, view, counted_at, everyone = self._node, self._node.view, -inf, set[Process]()
        alarm = Alarm(node.logind_spoke)
        while True:
            while view.countdown.is_near:
                if view.census and view.logind.remove_ipc:
                    if view.census.started != counted_at:
                        counted_at, self._jobs = view.census.started, jobs_by_name(view.census)
                        everyone = {job for jobs in self._jobs.values() for job in jobs}
                    self._looks.append((clock.now(), node.processes.alive(everyone)))
                await trio.sleep(_LOOK_SECONDS)
            await alarm.wait(view.countdown.seconds_until_near)
