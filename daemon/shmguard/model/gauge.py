"""One mount's usage over time: its peak, its pace, and how soon to look again."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from operator import attrgetter

from shmguard.model.census import bytes_in
from shmguard.model.records import Segment, Space

PEAK_SECONDS = 300
STEP_SECONDS = 2

_STEPS_KEPT = PEAK_SECONDS // STEP_SECONDS
_PACE_SECONDS = 10.0
_PAUSE_SECONDS, _STALLED_SECONDS = 0.5, 3.0  # with no change, before a short or a long rise is over
_FILL_BYTES_PER_SECOND = 8e9  # more than a few processes can fault in
_UNSEEN_BYTES = 64 * 2**20  # what one writer can add between the closest two readings
_USED = attrgetter("used")


def is_sparse(segment: Segment) -> bool:
    """Whether someone who has it open can fill a hole in it."""
    return bool(segment.holders) and segment.count == 1 and segment.size > segment.allocated > 0


@dataclass(frozen=True)
class Sparse:
    """A mount's sparse segments, at the last count."""

    at: float
    total: int  # the bytes of all segments, sparse or not
    written: int = 0
    holes: int = 0
    pace: float = 0.0  # bytes a second, when they last grew
    grew_at: float = -inf
    ceiling: int = 0  # the usage at which the rise ends, if it is these that are being filled


class Gauge:
    """Times are on the monotonic clock. Other threads may read it."""

    def __init__(self, space: Space, now: float) -> None:
        self.space = space
        self.highest = space.used  # since the watch began
        self.mark = inf  # a usage that a remedy must hear of at once
        self.changed_at = self.full_at = self._nearly_full_at = -inf
        self._last_pace = 0.0  # bytes a second, between the last two readings that differed
        self.began = self.read_at = now
        self._steps = deque([space], maxlen=_STEPS_KEPT)
        self._recent: deque[tuple[float, int]] = deque([(now, space.used)])
        self.sparse = Sparse(now, space.used)
        self.add(space, now)

    def count(self, segments: Sequence[Segment], now: float) -> None:
        before, sparse = self.sparse, list(filter(is_sparse, segments))
        if now <= before.at:
            return
        total, written = bytes_in(segments), bytes_in(sparse)
        holes, grown = sum(one.size for one in sparse) - written, written - before.written
        pace, grew_at, ceiling = before.pace, before.grew_at, before.ceiling
        if grown > 0 and total > before.total:
            pace, grew_at = min(grown, total - before.total) / (now - before.at), now
        if total > before.total and 2 * grown >= total - before.total:
            ceiling = total + holes
        elif total > ceiling or total < before.total:
            ceiling = 0
        self.sparse = Sparse(now, total, written, holes, pace, grew_at, ceiling)

    def add(self, space: Space, now: float) -> None:
        growth = space.used - self.space.used
        step = 2 * growth if now - self.read_at < 0.1 else 0
        is_close = space.size and space.free <= max(step, min(space.size // 20, _UNSEEN_BYTES))
        if is_close or (growth < 0 and self._has_outrun_reading(now)):
            self._nearly_full_at = now
        if growth:
            self.changed_at, self._last_pace = now, growth / max(now - self.read_at, 0.01)
        if space.size and space.free <= min(space.size // 100, 2**20):
            self.full_at = now
        if (begun := int(now // STEP_SECONDS - self.read_at // STEP_SECONDS)) > 0:
            unread = [self._steps[-1]] * min(begun - 1, _STEPS_KEPT)
            self._steps += [*unread, space]
        self._steps[-1] = max(self._steps[-1], space, key=_USED)
        self.space, self.read_at, self.highest = space, now, max(self.highest, space.used)
        if now - self._recent[-1][0] >= 0.1:
            self._recent.append((now, space.used))
            while now - self._recent[0][0] > _PACE_SECONDS:
                self._recent.popleft()

    def may_have_filled(self, since: float, now: float) -> bool:
        """At a reading, between two, or after the last.

        A process that dies of it takes its unlinked segments along, and a container its mount.
        """
        return max(self.full_at, self._nearly_full_at) > since or self._has_outrun_reading(now)

    def _has_outrun_reading(self, now: float) -> bool:
        """Whether twice the pace at the last reading would have filled it by now."""
        is_rising = self._last_pace > 0 and self.read_at - self.changed_at < _PAUSE_SECONDS
        room = 2 * self._last_pace * min(now - self.read_at, _STALLED_SECONDS)
        return bool(self.space.size) and is_rising and self.space.free <= room

    @property
    def history(self) -> list[int]:
        """The highest usage in each step of the last minutes, oldest first."""
        return list(map(_USED, list(self._steps)))

    @property
    def at_peak(self) -> Space:
        """With the size that the mount had then."""
        return max(list(self._steps), key=_USED)

    @property
    def peak(self) -> int:
        return self.at_peak.used

    @property
    def _low(self) -> tuple[float, int]:
        """When usage last began to rise, and from where."""
        return min(reversed(list(self._recent)), key=lambda reading: reading[1])

    @property
    def rising_for(self) -> float:
        return self.changed_at - self._low[0]

    @property
    def seconds_until_full(self) -> float | None:
        """At the pace since usage last began to rise. None while it is not rising, once it is
        full, and while the rise is that of sparse segments that fit."""
        space, now, (since, lowest) = self.space, self.read_at, self._low
        # A burst is over sooner than a long rise is.
        pause = min(_STALLED_SECONDS, max(_PAUSE_SECONDS, self.rising_for))
        stalled = now - self.changed_at > pause
        fits = space.used - space.size // 100 <= self.sparse.ceiling <= space.size
        if space.used <= lowest or stalled or fits or space.free <= space.size // 200:
            return None
        return space.free * max(now - since, 0.01) / (space.used - lowest)

    @property
    def safe_seconds(self) -> float:
        """How long the fastest writers would take to fill the mount, or to reach its mark."""
        room = min(self.space.free, max(0, self.mark - self.space.used))
        return room / _FILL_BYTES_PER_SECOND if self.space.size else inf
