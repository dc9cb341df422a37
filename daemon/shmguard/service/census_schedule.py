"""When the next census is due, and for whom. It bounds the CPU that others can make it spend."""

import threading
from dataclasses import dataclass, field
from math import inf

from shmguard import clock

ROOT = 0

_PERIODIC_CPU_SECONDS = 0.05  # of one census.interval. A dearer census comes less often
_LONGEST_PAUSE_SECONDS = 600.0


@dataclass
class _Allowance:
    share: float  # of a core
    burst: float  # seconds of CPU, saved up while it is not used
    spent_until: float = -inf

    def charge(self, cost: float, now: float) -> None:
        until = max(self.spent_until, now - self.burst / self.share) + cost / self.share
        self.spent_until = min(until, now + _LONGEST_PAUSE_SECONDS)


@dataclass
class Turn:
    """What one census is for. All who ask before it begins share it."""

    uids: set[int] = field(default_factory=set)  # whose commands wait for it
    changed: bool = False  # usage has moved, or a mount or a workload is new
    periodic: bool = False
    done: threading.Event = field(default_factory=threading.Event)


class CensusSchedule:
    """Safe from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.first = self._next = Turn({ROOT})
        self._periodic_at, self._wanted_at = -inf, inf
        self._changes = _Allowance(share=0.01, burst=0.5)
        self._users: dict[int, _Allowance] = {}

    def note_change(self) -> bool:
        """Whether that is news."""
        with self._lock:
            known, self._next.changed = self._next.changed, True
            return not known

    def ask(self, uid: int) -> Turn:
        with self._lock:
            self._next.uids.add(uid)
            return self._next

    def seconds_left(self) -> float:
        with self._lock:
            due = [self._periodic_at, self._wanted_at]
            for uid in self._next.uids:
                due.append(self._users[uid].spent_until if uid in self._users else -inf)
            if self._next.changed:
                due.append(self._changes.spent_until)
            return max(0.0, min(due) - clock.now())

    def begin(self) -> Turn:
        with self._lock:
            turn, self._next = self._next, Turn()
            turn.periodic = clock.now() >= self._periodic_at
            return turn

    def end(self, turn: Turn, cost: float, interval: float, wanted_in: float) -> None:
        """`cost` is in seconds of CPU. `wanted_in` is when a rule needs the next census."""
        now = clock.now()
        with self._lock:
            self._wanted_at = now + wanted_in
            if turn is self.first:  # it read everything, which the next need not
                self._periodic_at = now + interval
            elif turn.periodic:
                stretched = min(interval * cost / _PERIODIC_CPU_SECONDS, _LONGEST_PAUSE_SECONDS)
                self._periodic_at = now + max(interval, stretched)
            elif not turn.uids:
                self._changes.charge(cost, now)
            for uid in turn.uids if ROOT not in turn.uids else ():
                self._users.setdefault(uid, _Allowance(share=0.05, burst=15.0)).charge(cost, now)

    def restart(self) -> None:
        """The interval may have changed."""
        with self._lock:
            self._periodic_at = -inf
