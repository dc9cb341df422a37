"""Notices steps of the wall clock, so that they age nothing and confuse no two processes."""

import threading
import time

_STEP_SECONDS = 1.0  # NTP slews smaller errors, and that moves the boot clock alike

_lock = threading.Lock()
_steps: list[tuple[float, float]] = []  # when, on the monotonic clock, and by how much


def boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


BOOT_TIME = boot_time()  # as the wall clock had it at our start


def steady() -> float:
    """The present, had the wall clock never been stepped. Start times are kept on this clock."""
    return BOOT_TIME + time.clock_gettime(time.CLOCK_BOOTTIME)


def steps() -> list[tuple[float, float]]:
    with _lock:
        known = BOOT_TIME + sum(by for _, by in _steps)
        # Twice, because a pause between the readings of the two clocks looks like a step.
        step = min(boot_time() - known, boot_time() - known, key=abs)
        if abs(step) > _STEP_SECONDS:
            _steps.append((time.monotonic(), step))
        return list(_steps)


def to_wall(steady_time: float) -> float:
    return steady_time + sum(by for _, by in _steps)


def from_wall(moment: float) -> float:
    """On the steady clock, for a moment since the last step."""
    return steady() - (time.time() - moment)


def from_monotonic(moment: float) -> float:
    return time.time() - (time.monotonic() - moment)


def now_for_ages(up_to: float) -> float:
    """The wall clock, less its jumps ahead in the last `up_to` seconds."""
    ahead = sum(by for at, by in steps() if by > 0 and time.monotonic() - at < up_to)
    return time.time() - ahead
