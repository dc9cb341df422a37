"""The one clock. Call it as `clock.now()`, so that a test can move it.

It notices steps of the wall clock, so that they age nothing and confuse no two processes.
"""

import time
from dataclasses import dataclass
from math import inf

now = time.monotonic  # for every wait and every age within one run
wall = time.time  # for what people read, and what files hold
cpu = time.process_time  # of all threads
thread_cpu = time.thread_time
sleep = time.sleep  # in a command or a borrowed thread. A duty awaits trio's

_STEP_SECONDS = 1.0  # NTP slews smaller errors, and that moves the boot clock alike

# It is replaced whole, so two threads cannot count one step twice.
_stepped: tuple[tuple[float, float], ...] = ()


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def boot_time() -> float:
    return wall() - uptime()


BOOT_TIME = boot_time()  # as the wall clock had it at our start


def steady() -> float:
    """The present, had the wall clock never been stepped. Start times are kept on this clock."""
    return BOOT_TIME + uptime()


def steps() -> tuple[tuple[float, float], ...]:
    """When the wall clock was set, and by how much."""
    global _stepped  # noqa: PLW0603
    stepped = _stepped
    known = BOOT_TIME + sum(by for _, by in stepped)
    # Twice, because a pause between the readings of the two clocks looks like a step.
    step = min(boot_time() - known, boot_time() - known, key=abs)
    if abs(step) > _STEP_SECONDS:
        _stepped = (*stepped, (now(), step))
    return _stepped


def to_wall(steady_time: float) -> float:
    return steady_time + sum(by for _, by in _stepped)


def from_wall(moment: float) -> float:
    """On the steady clock, for a moment since the last step."""
    return steady() - (wall() - moment)


def from_monotonic(moment: float) -> float:
    return wall() - (now() - moment)


def now_for_ages(up_to: float) -> float:
    """The wall clock, less its jumps ahead in the last `up_to` seconds."""
    ahead = sum(by for at, by in steps() if by > 0 and now() - at < up_to)
    return wall() - ahead


@dataclass
class Budget:
    """Allows `rate` a second of something, such as CPU time or requests. `burst` is saved up."""

    rate: float
    burst: float = 0.0
    longest_wait: float = inf  # however much was spent at once
    _full_at: float = -inf

    def spend(self, amount: float) -> None:
        """Also if that overdraws it."""
        most = now() + self.burst / self.rate + self.longest_wait
        self._full_at = min(max(self._full_at, now()) + amount / self.rate, most)

    def seconds_until(self, amount: float = 0.0) -> float:
        """Until so much is left."""
        return max(0.0, self._full_at - now() - (self.burst - amount) / self.rate)

    def take(self) -> bool:
        """Spends one, if one is left."""
        if is_left := self.seconds_until(1) < 1e-6:  # the sums are not exact
            self.spend(1)
        return is_left

    @property
    def is_full(self) -> bool:
        return self._full_at <= now()
