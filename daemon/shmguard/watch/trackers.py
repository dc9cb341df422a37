"""Finds CPython's resource trackers while they live.

A tracker removes segments as its last act, and only its command line tells it from any other
Python. No exit record has that, so new processes are looked at as they appear.
"""

from typing import NamedTuple

from shmguard import clock
from shmguard.linux import procfs
from shmguard.model.records import Process
from shmguard.watch import timed_reads
from shmguard.watch.processes import Processes, describe

_COMMAND = "from multiprocessing.resource_tracker import main"
_LOOKS = 3  # a new process shows its parent's command line until it has called exec
_LOOK_SECONDS = 1.5
_EXEC_SECONDS = 2.0
_KEPT_SECONDS = 20.0
_MOST_GUESSED = 256


class _Look(NamedTuple):
    tracker: Process | None
    too_early: bool  # on a busy node, a new process can wait for a CPU through all its looks


def _is_new_and_runnable(stat: procfs.Stat) -> bool:
    is_new = clock.steady() - stat.start_time < _EXEC_SECONDS
    return is_new and stat.state in "RD" and stat.threads == 1


def _look(pid: int, *, is_last: bool) -> _Look:
    stat = procfs.stat(pid) if is_last else None  # first, or an exec could come between the two
    with open(f"/proc/{pid}/cmdline", errors="surrogateescape") as file:
        command = file.read(1024)  # empty in the middle of an exec
    if _COMMAND in command:
        return _Look(describe(pid, procfs.stat(pid)), too_early=False)
    before_exec = stat and (stat.flags & procfs.PF_FORKNOEXEC or not command)
    return _Look(None, too_early=bool(stat and before_exec and _is_new_and_runnable(stat)))


class Trackers:
    def __init__(self) -> None:
        self.known: dict[int, Process] = {}
        self._ended_at: dict[Process, float] = {}
        self._last_pid = 0
        self._looks_left: dict[int, int] = {}
        self._pruned_at = 0.0

    def search(self) -> None:
        """Looks at the processes that have started since the last search."""
        last_pid = procfs.last_pid()
        if not 0 <= last_pid - self._last_pid <= _MOST_GUESSED:
            self._looks_left |= dict.fromkeys(procfs.pids(), 1)
            self._last_pid = max(0, last_pid - _MOST_GUESSED)
        self._looks_left |= dict.fromkeys(range(self._last_pid + 1, last_pid + 1), _LOOKS)
        self._last_pid = last_pid
        if self._looks_left:
            self._look_at_all()
        if self.known and clock.now() - self._pruned_at > 1:
            self._prune()

    def _look_at_all(self) -> None:
        left, lowest_new = self._looks_left, self._last_pid - _MOST_GUESSED

        def look(pid: int) -> _Look:
            return _look(pid, is_last=left[pid] == 1 and pid > lowest_new)

        reading = timed_reads.MEMORY.each(look, left, _LOOK_SECONDS)
        # A busy node can leave no time for the newest, which come last.
        self._looks_left = {pid: left[pid] for pid in reading.missed if pid > lowest_new}
        for pid, seen in reading.results.items():
            if seen.tracker:
                self.known[pid] = seen.tracker
            elif seen.too_early or left[pid] > 1:
                self._looks_left[pid] = _LOOKS if seen.too_early else left[pid] - 1

    def _prune(self) -> None:
        self._pruned_at = now = clock.now()
        ended = set(self.known.values()) - Processes.alive(self.known.values())
        self._ended_at = {tracker: self._ended_at.get(tracker, now) for tracker in ended}
        for tracker, ended_at in self._ended_at.items():
            if now - ended_at > _KEPT_SECONDS:
                del self.known[tracker.pid]

    def find(self, process: Process) -> Process | None:
        """The tracker as first seen, when its parent was still the process that started it."""
        tracker = self.known.get(process.pid)
        return tracker if tracker and tracker.is_same(process) else None
