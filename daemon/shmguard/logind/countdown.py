"""When logind may be about to purge, for all that must look often then."""

import math
from bisect import bisect

from shmguard import clock

_BEFORE_SECONDS = 5.0
_AFTER_SECONDS = 15.0  # logind first waits for the user's units to stop
_MOST_TIMES = 4096  # an infinite delay never runs out


class Countdown:
    def __init__(self) -> None:
        self._times: list[int] = []  # in order

    def start(self, stop_delay: float) -> None:
        """The purge comes after UserStopDelaySec, or at once with `loginctl terminate-user`."""
        now = clock.now()
        times = {*self._times, math.floor(now), math.ceil(now + stop_delay)}
        self._times = sorted(at for at in times if at > now - _AFTER_SECONDS)[:_MOST_TIMES]

    @property
    def seconds_until_near(self) -> float:
        now, times = clock.now(), self._times
        index = bisect(times, now - _AFTER_SECONDS)
        return max(0.0, times[index] - _BEFORE_SECONDS - now) if index < len(times) else math.inf

    @property
    def is_near(self) -> bool:
        return not self.seconds_until_near
