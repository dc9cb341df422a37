"""Reads processes in other threads, and goes on without those on which a read blocks.

A blocked read of /proc cannot be cancelled. Its process is passed over until the read returns.
"""

import contextlib
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from shmguard import clock

T = TypeVar("T")

MAX_STUCK, MAX_STUCK_PER_USER = 32, 8  # a user at the bound is passed over altogether

_SINGLE_READ_SECONDS = 1.0


@dataclass
class Reading(Generic[T]):
    results: dict[int, T] = field(default_factory=dict)
    denied: list[int] = field(default_factory=list)
    missed: list[int] = field(default_factory=list)  # blocked, or not reached in time


class _Helper(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="proc-reader", daemon=True)
        self.jobs: SimpleQueue[tuple[Callable[[int], Any], deque[int], Reading[Any]] | None]
        self.jobs, self.done = SimpleQueue(), SimpleQueue[None]()
        self.current, self.abandoned = 0, False
        self.start()

    def run(self) -> None:
        while job := self.jobs.get():
            self._work(*job)
            del job  # or it would keep a whole census alive
            self.done.put(None)

    def _work(self, read: Callable[[int], T], queue: deque[int], into: Reading[T]) -> None:
        with contextlib.suppress(IndexError):
            while not self.abandoned:
                self.current = pid = queue.popleft()
                try:
                    into.results[pid] = read(pid)
                except (FileNotFoundError, ProcessLookupError):
                    continue
                except PermissionError:
                    into.denied.append(pid)
                except Exception:  # one odd process must not pass for "holds nothing"
                    into.missed.append(pid)

    def finishes(self, patience: float, deadline: float) -> bool:
        """False if time runs out, or if one process takes longer than `patience`."""
        waiting_for = None  # it is stuck if it is still at this pid after a whole wait
        while self.current != waiting_for and (left := deadline - clock.now()) > 0:
            waiting_for = self.current
            with contextlib.suppress(Empty):
                self.done.get(timeout=min(patience, left))
                return True
        return False


def _uid_of(pid: int) -> int | None:
    try:
        return os.stat(f"/proc/{pid}").st_uid
    except OSError:
        return None


class Reader:
    """For one sort of read: a process that blocks one sort usually still answers another."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[_Helper] = SimpleQueue()
        self._stuck: dict[_Helper, tuple[int, int | None]] = {}  # on which pid, of which uid

    def _still_stuck(self) -> list[tuple[int, int | None]]:
        for helper in [helper for helper in list(self._stuck) if not helper.is_alive()]:
            self._stuck.pop(helper, None)
        return list(self._stuck.values())

    def _pass_over(self, pids: Iterable[int], missed: list[int]) -> deque[int]:
        if not self._stuck:
            return deque(pids)
        stuck, left = self._still_stuck(), deque[int]()
        by_user, known = Counter(uid for _, uid in stuck), {pid for pid, _ in stuck}
        for pid in pids:
            hopeless = pid in known or len(stuck) >= MAX_STUCK
            if hopeless or by_user[_uid_of(pid)] >= MAX_STUCK_PER_USER:
                missed.append(pid)
            else:
                left.append(pid)
        return left

    def each(self, read: Callable[[int], T], pids: Iterable[int], seconds: float) -> Reading[T]:
        """Takes `seconds` at most, and gives one process a third of that: from 0.5 s to 2 s."""
        deadline, patience = clock.now() + seconds, min(2.0, max(0.5, seconds / 3))
        reading: Reading[T] = Reading()
        queue = self._pass_over(pids, reading.missed)
        while queue and clock.now() < deadline:
            try:
                helper = self._idle.get_nowait()
            except Empty:
                helper = _Helper()
            helper.current = queue[0]
            helper.jobs.put((read, queue, reading))
            if helper.finishes(patience, deadline):
                self._idle.put(helper)
                continue
            helper.abandoned = True
            helper.jobs.put(None)
            self._stuck[helper] = helper.current, _uid_of(helper.current)
            # Copies, because the abandoned thread may still write.
            missed = [*reading.missed, helper.current]
            reading = Reading(dict(reading.results), list(reading.denied), missed)
            queue = self._pass_over(queue.copy(), missed)
        reading.missed += queue
        return reading

    def one(self, read: Callable[[int], T], pid: int) -> T | None:
        """None if the process is gone or does not answer."""
        return self.each(read, [pid], _SINGLE_READ_SECONDS).results.get(pid)


STATUS = Reader()  # stat waits while the process is in exec, which a hung filesystem can prolong
MEMORY = Reader()  # maps and cmdline wait for its memory, and fd for its filesystems
ROOTS = Reader()  # a path below its root waits for that filesystem
