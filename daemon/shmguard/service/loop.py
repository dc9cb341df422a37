"""The event loop, and the threads that take slow work off it."""

import logging
import os
import select
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from shmguard import clock

BATCH_SECONDS = 0.01

_BEAT_SECONDS = 0.5
_COMPLAINT_SECONDS = 300.0
_DEAREST_SECONDS = 30.0  # a step that cost more earns no longer rest
_FAILED_SECONDS = 0.25  # before a step that failed is run again, whoever asks
_HUNG_SECONDS = 120.0
_RETRY_SECONDS = 5.0

T = TypeVar("T")
log = logging.getLogger(__name__)


def _on_the_beat(now: float, pause: float) -> float:
    """Slow timers fall due together. Waking a sleeping CPU costs more than most steps do."""
    if pause < _BEAT_SECONDS:
        return now + pause
    return round((now + pause) / _BEAT_SECONDS) * _BEAT_SECONDS


class Parts:
    """Lets each part fail alone. A part is down until each step that failed has worked again."""

    def __init__(self, up: dict[str, bool]) -> None:
        self.up = up
        self.workers: list[Worker] = []  # that start with the daemon
        self._busy_since: dict[tuple[str, str], float] = {}  # by part and step
        self._failing: dict[str, set[str]] = defaultdict(set)  # the steps of each part
        self._complained_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def note_hangs(self) -> float:
        with self._lock:
            for (name, step), since in dict(self._busy_since).items():
                if clock.now() - since > _HUNG_SECONDS and step not in self._failing[name]:
                    self._failing[name].add(step)
                    self.up[name] = False
                    log.error("The %s part has not answered for %d s.", name, _HUNG_SECONDS)
        return 5.0

    def run(self, name: str, call: Callable[[], T]) -> T | None:
        """None if it failed."""
        step = getattr(call, "func", call).__qualname__  # a partial is new each time
        self._busy_since[name, step], result, failed = clock.now(), None, False
        try:
            result = call()
        except Exception:
            failed, now = True, clock.now()
            if now >= self._complained_at.get(name, float("-inf")) + _COMPLAINT_SECONDS:
                self._complained_at[name] = now
                log.exception("The %s part failed, and will be tried again.", name)
        with self._lock:
            self._busy_since.pop((name, step), None)
            if failed:
                self._failing[name].add(step)
            else:
                self._failing[name].discard(step)
            self.up[name] = not self._failing[name]
        return result


@dataclass
class Timer:
    part: str
    step: Callable[[], float]  # returns the seconds until it is due again
    due: float = 0.0

    def soon(self) -> None:
        self.due = 0.0


class _Bell:
    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._poller = select.poll()
        self._poller.register(self.fd, select.POLLIN)

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def wait(self, seconds: float) -> None:
        if self._poller.poll(1000 * min(seconds, 3600)):
            os.eventfd_read(self.fd)


class Loop:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.turned_at = clock.now()
        self._timers: list[Timer] = []
        self._readers: dict[int, tuple[str, Callable[[], float]]] = {}
        self._resting: dict[int, float] = {}  # descriptors that are left unread, and until when
        self._posted: deque[tuple[str, Callable[[], object]]] = deque()
        self._bell = _Bell()
        self._poller = select.poll()
        self._poller.register(self._bell.fd, select.POLLIN)
        self._running = True

    def post(self, part: str, call: Callable[[], object]) -> None:
        """From any thread, or a signal handler."""
        self._posted.append((part, call))
        self._bell.ring()

    def on_signal(self, number: int, call: Callable[[], object]) -> None:
        signal.signal(number, lambda *_: self.post("loop", call))

    def on_readable(self, part: str, fd: int, drain: Callable[[], float]) -> None:
        """`drain` returns how long to let more gather, because waking costs more than an event."""
        self._readers[fd] = part, drain
        self._poller.register(fd, select.POLLIN)

    def timer(self, part: str, step: Callable[[], float]) -> Timer:
        self._timers.append(Timer(part, step))
        return self._timers[-1]

    def stop(self) -> None:
        self._running = False

    def run(self) -> None:
        while self._running:
            for fd, _ in self._poller.poll(1000 * self._wait()):
                if fd == self._bell.fd:
                    self._bell.wait(0)
                else:
                    part, drain = self._readers[fd]
                    # One bad batch must not leave the kernel's queue to overflow.
                    retry = BATCH_SECONDS if self.parts.up.get(part, True) else _FAILED_SECONDS
                    pause = self.parts.run(part, drain)
                    self._poller.unregister(fd)
                    self._resting[fd] = clock.now() + (retry if pause is None else pause)
            for _ in range(len(self._posted)):
                self.parts.run(*self._posted.popleft())
            self.turned_at = now = clock.now()
            for timer in self._timers:
                if timer.due <= now:
                    pause = self.parts.run(timer.part, timer.step)
                    timer.due = _on_the_beat(now, 1.0 if pause is None else pause)

    def _wait(self) -> float:
        now = clock.now()
        for fd in [fd for fd, until in self._resting.items() if until <= now]:
            del self._resting[fd]
            self._poller.register(fd, select.POLLIN)
        return max(0.0, min([*self._resting.values(), *(t.due for t in self._timers)]) - now)


class Worker:
    """Repeats a step in a thread. The step returns the seconds until it is due again.

    After a step it rests, whoever wakes it, for as long as `rest` makes of the step's cost. That
    bounds the CPU that users can make it spend. An urgent wake-up waits a second at most.
    """

    def __init__(
        self,
        parts: Parts,
        name: str,
        step: Callable[[], float],
        rest: Callable[[float], float] = lambda _: 0.0,
        *,
        on_demand: bool = False,
        cpu_time: Callable[[], float] = clock.cpu,  # of all threads: it may have helpers
    ) -> None:
        self._parts, self._name, self._step, self._rest = parts, name, step, rest
        self._cpu_time = cpu_time
        # Not an Event: before Python 3.11 its timeout follows the wall clock when that is set back.
        self._bell = _Bell()
        self._woken = self._hurried = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        if not on_demand:
            parts.workers.append(self)

    def start(self) -> None:
        """Unless it runs already."""
        if self._thread.ident is None:
            self._thread.start()

    def wake(self, *, urgent: bool = False) -> None:
        if not self._woken or (urgent and not self._hurried):
            self._woken, self._hurried = True, self._hurried or urgent
            self._bell.ring()

    def _run(self) -> None:
        while True:
            self._woken = self._hurried = False
            began, cpu = clock.now(), self._cpu_time()
            pause = self._parts.run(self._name, self._step)
            ended = clock.now()
            if pause is None:
                clock.sleep(_FAILED_SECONDS)
            cost = min(ended - began, self._cpu_time() - cpu, _DEAREST_SECONDS)
            self._wait(ended, cost, _RETRY_SECONDS if pause is None else pause)

    def _wait(self, ended: float, cost: float, pause: float) -> None:
        rested = ended + self._rest(cost)
        while True:
            due = rested if self._woken else max(rested, ended + pause)
            if self._hurried:
                due = min(due, ended + min(cost, 1.0))
            if (left := due - clock.now()) <= 0:
                return
            self._bell.wait(left)
