"""Makes reads that can block in borrowed threads, and goes on without those that do.

A blocked read cannot be cancelled. Its subject is passed over until the read returns.
"""

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from shmguard import clock
from shmguard.linux import procfs

T = TypeVar("T")

MAX_STUCK, MAX_STUCK_PER_USER = 32, 8  # a user at the bound is passed over altogether


def _start(call: Callable[[], object]) -> threading.Event:
    """The event is set once the call has returned."""
    done = threading.Event()

    def run() -> None:
        call()
        done.set()

    if trio := sys.modules.get("trio"):
        trio.lowlevel.start_thread_soon(call, lambda _: done.set())
    else:  # a command, which makes too few threads to be worth the 60 ms of importing trio
        threading.Thread(target=run, daemon=True).start()
    return done


def _owner(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return procfs.owner(pid)[0]
    return None


@dataclass
class Reading(Generic[T]):
    results: dict[int, T] = field(default_factory=dict)
    denied: list[int] = field(default_factory=list)
    missed: list[int] = field(default_factory=list)  # blocked, or not reached in time

    def take(self, read: Callable[[int], T], queue: deque[int]) -> None:
        """The pid that is being read stays at the head of the queue."""
        with contextlib.suppress(IndexError):
            while True:
                pid = queue[0]
                try:
                    self.results[pid] = read(pid)
                except (FileNotFoundError, ProcessLookupError):
                    pass
                except PermissionError:
                    self.denied.append(pid)
                except Exception:  # one odd process must not pass for "holds nothing"
                    self.missed.append(pid)
                queue.popleft()


class _Left(NamedTuple):
    """A call that may not have returned yet."""

    done: threading.Event
    uid: int | None
    since: float


class Reader:
    """For one sort of read: a process that blocks one sort usually still answers another."""

    def __init__(self) -> None:
        self._left: dict[Hashable, _Left] = {}  # by subject, such as a pid

    def _running(self) -> list[_Left]:
        for subject, call in self._left.copy().items():
            if call.done.is_set():
                self._left.pop(subject, None)
        return list(self._left.values())

    def has_room(self, uid: int | None) -> bool:
        """Users cannot take root's share."""
        uids = [call.uid for call in self._running()]
        return uids.count(uid) < MAX_STUCK_PER_USER and (uid == 0 or len(uids) < MAX_STUCK)

    def _answering(self, pids: list[int], missed: list[int]) -> deque[int]:
        if not self._running():
            return deque(pids)
        queue = deque(pid for pid in pids if pid not in self._left and self.has_room(_owner(pid)))
        missed += sorted(set(pids).difference(queue))
        return queue

    def each(self, read: Callable[[int], T], pids: Iterable[int], seconds: float) -> Reading[T]:
        """Takes `seconds` at most, and gives one process a third of that: from 0.5 s to 2 s."""
        reading, pids, patience = Reading[T](), list(pids), min(2.0, max(0.5, seconds / 3))
        while seconds > 0 and (queue := self._answering(pids, reading.missed)):
            length = len(queue)
            done = _start(partial(reading.take, read, queue))
            while not done.wait(min(patience, seconds)):
                seconds -= patience
                if len(queue) == length or seconds <= 0:
                    break
                length = len(queue)
            if not (left := queue.copy()):
                return reading
            queue.clear()
            stuck, *pids = left
            self._left[stuck] = _Left(done, _owner(stuck), clock.now())
            # Copies, because the thread that is left behind may still write.
            reading = Reading(reading.results.copy(), reading.denied[:], [*reading.missed, stuck])
        reading.missed += pids if seconds <= 0 else ()
        return reading

    def one(self, read: Callable[[int], T], pid: int) -> T | None:
        """None if the process is gone or does not answer."""
        return self.each(read, [pid], 1.0).results.get(pid)

    def begin(self, call: Callable[[], object], subject: Hashable, uid: int) -> bool:
        """Does not wait. False if the last call for this subject still runs, or too many do."""
        if self.has_room(uid) and subject not in self._left:
            with contextlib.suppress(RuntimeError):  # no thread is to be had
                self._left[subject] = _Left(_start(call), uid, clock.now())
                return True
        return False

    def wait(self, seconds: float) -> None:
        """Until each call has returned, or has run for this long."""
        for call in self._running():
            call.done.wait(call.since + seconds - clock.now())

    def is_hung(self, seconds: float) -> bool:
        return any(clock.now() - call.since > seconds for call in self._running())


STATUS = Reader()  # stat waits while the process is in exec, which a hung filesystem can prolong
MEMORY = Reader()  # maps and cmdline wait for its memory, and fd for its filesystems
ROOTS = Reader()  # a path below its root waits for that filesystem
