"""When logind may be about to purge, for all that must look often then."""

import math
from bisect import bisect

from shmguard import clock

_BEFORE_SECONDS = 5.0
_AFTER_SECONDS = 15.0  # logind first waits for the user's units to stop
_MOST_TIMES = 4096  # an infinite delay never runs out


class Countdown:
    """One thread calls `start`. Any may call `pause`."""

    def __init__(self) -> None:
        self._times: list[int] = []  # in order, on the monotonic clock

    def start(self, stop_delay: float) -> None:
        """The purge comes after UserStopDelaySec, or at once with `loginctl terminate-user`."""
        now = clock.now()
        times = {*self._times, math.floor(now), math.ceil(now + stop_delay)}
        self._times = sorted(at for at in times if at > now - _AFTER_SECONDS)[:_MOST_TIMES]

    def pause(self, short: float, long: float) -> float:
        """`short` while a purge is near. Otherwise the seconds until one is, up to `long`."""
        now, times = clock.now(), self._times
        index = bisect(times, now - _AFTER_SECONDS)
        left = times[index] - _BEFORE_SECONDS - now if index < len(times) else long
        return max(short, min(left, long))
