"""What a duty is written with, and the supervisor that keeps each one running.

A duty is an `async def` that never returns. It works first and then sleeps, so a restart makes up
for a failure. All duties share one thread, and so need no locks among themselves.
"""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import inf
from typing import TypeVar
from weakref import WeakSet

import trio

from shmguard import clock

HUNG_SECONDS = 120.0

_DEAREST_SECONDS = 30.0  # work that cost more earns no longer rest
# The first restart is quick, or one bad batch would leave the kernel's queue to overflow.
_FIRST_RESTART_SECONDS, _RESTART_SECONDS = 0.01, 1.0
_RECOVERY_SECONDS = 3.0  # with no new failure
_NO_LIMIT = trio.CapacityLimiter(inf)  # or calls that hang would hold up all others

T = TypeVar("T")
Duty = Callable[[], Awaitable[None]]
log = logging.getLogger(__name__)


class Clock(trio.abc.Clock):
    """Makes trio's deadlines and `clock.now` the same clock."""

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return clock.now()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - clock.now()


def until_tick(every: float = 1.0) -> float:
    """All that polls wakes on the same tick: waking a CPU costs more than most polls do."""
    return every - clock.now() % every


def stopwatch() -> Callable[[], float]:
    """Gives the CPU spent since, by all threads. Time spent blocked costs nothing."""
    began, cpu = clock.now(), clock.cpu()
    return lambda: min(clock.now() - began, clock.cpu() - cpu, _DEAREST_SECONDS)


@asynccontextmanager
async def paced(budget: clock.Budget) -> AsyncIterator[None]:
    """For work that users can cause. It spends the block's CPU, and rests while it is overdrawn."""
    cost = stopwatch()
    yield
    budget.spend(cost())
    await trio.sleep(budget.seconds_until())


class Alarm:
    """Wakes one duty, by the earliest time that anyone has asked for."""

    def __init__(self, *rung_by: "News") -> None:
        self._due, self._sleep = inf, trio.CancelScope()
        for news in rung_by:
            news.alarms.add(self)

    def ring(self, within: float = 0.0) -> None:
        if (due := clock.now() + within) < self._due:
            self._due, self._sleep.deadline = due, min(due, self._sleep.deadline)

    async def wait(self, at_most: float = inf, *, fd: int | None = None) -> bool:
        """Whether it has rung, also if that was before this call. A readable `fd` ends it too."""
        with trio.move_on_at(min(self._due, clock.now() + at_most)) as self._sleep:
            await (trio.sleep_forever() if fd is None else trio.lowlevel.wait_readable(fd))
        if has_rung := self._due <= clock.now():
            self._due = inf
        return has_rung


class News:
    """Something that happens now and then, and that several duties wait for."""

    def __init__(self) -> None:
        self.alarms = WeakSet[Alarm]()

    def tell(self) -> None:
        for alarm in self.alarms:
            alarm.ring()


@dataclass
class _Health:
    """Of one duty."""

    part: str
    is_up: bool = True
    failed_at: float = -inf
    in_thread_since: float = inf


_health = ContextVar[_Health | None]("health", default=None)


async def in_thread(call: Callable[..., T], *arguments: object) -> T:
    """For a call that can block. If the duty is cancelled, the thread is left behind."""
    health = _health.get() or _Health("")
    health.in_thread_since = clock.now()
    try:
        return await trio.to_thread.run_sync(
            call, *arguments, abandon_on_cancel=True, limiter=_NO_LIMIT
        )
    finally:
        health.in_thread_since = inf


async def metered(budget: clock.Budget, call: Callable[..., T], *arguments: object) -> T:
    """Like `in_thread`. It spends that thread's CPU alone, and not that of a census beside it."""

    def timed() -> tuple[float, T, float]:
        return clock.thread_cpu(), call(*arguments), clock.thread_cpu()

    began, result, ended = await in_thread(timed)
    budget.spend(ended - began)
    return result


def unsupervised() -> None:
    """From now on this task may take as long as it likes, as one that serves a client may."""
    _health.set(None)


class Supervisor:
    """Lets each duty fail alone. A part is up while all its duties are."""

    def __init__(self, parts_up: dict[str, bool]) -> None:
        self._parts_up = parts_up
        self._duties: list[_Health] = []
        self._complaints = defaultdict[str, clock.Budget](lambda: clock.Budget(1 / 300, burst=1))

    async def keep(self, part: str, duty: Duty) -> None:
        self._duties.append(health := _Health(part))
        self._parts_up.setdefault(part, True)
        _health.set(health)
        while True:
            try:
                return await duty()
            except Exception:
                if self._complaints[part].take():
                    log.exception("The %s part failed, and will be tried again.", part)
            pause = _FIRST_RESTART_SECONDS if health.is_up else _RESTART_SECONDS
            health.failed_at = clock.now()
            self._mark(health, is_up=False)
            await trio.sleep(pause)

    def check(self) -> None:
        now = clock.now()
        for health in self._duties:
            if health.is_up and now - health.in_thread_since > HUNG_SECONDS:
                log.error("The %s part has not answered for %d s.", health.part, HUNG_SECONDS)
                self._mark(health, is_up=False)
            elif not health.is_up and health.in_thread_since == inf:
                self._mark(health, is_up=now - health.failed_at > _RECOVERY_SECONDS)

    def _mark(self, health: _Health, *, is_up: bool) -> None:
        health.is_up, part = is_up, health.part
        self._parts_up[part] = all(one.is_up for one in self._duties if one.part == part)
