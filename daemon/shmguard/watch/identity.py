"""From the pid in an event to a process, also when it has already exited."""

import signal
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from shmguard import clock
from shmguard.linux import procfs
from shmguard.linux.pidfds import Pidfds
from shmguard.linux.taskstats import Exit, Taskstats
from shmguard.model.records import Ending, Process, Workload
from shmguard.watch import processes

_FRESH_SECONDS = 1.0  # a process can change its name, user and cgroup
_KEPT_SECONDS = 20.0
_STARTS_KEPT_SECONDS = 3600.0  # far longer than a sweep takes to ask
_MOST_EXITS = 16384
_MOST_ANCESTORS = 8
_RUNTIMES = ("containerd-shim", "conmon", "runc", "crun")  # their children are in containers


class _Seen(NamedTuple):
    at: float
    mark: int | None
    process: Process


def _inherited(parent: Process, uid: int | None) -> Workload | None:
    """An exit record has no cgroup. The parent's counts, unless it may be a mere launcher."""
    workload, is_launcher = parent.workload, parent.uid != uid or parent.comm in _RUNTIMES
    return workload if workload and (workload.is_job or not is_launcher) else None


class Identity:
    """Used by the event loop alone, except for `last_exit` and `last_start`."""

    def __init__(self, taskstats: Taskstats | None) -> None:
        self._taskstats = taskstats
        self._seen: dict[int, _Seen] = {}
        self._exits: OrderedDict[int, tuple[float, Exit]] = OrderedDict()
        self._endings = WeakValueDictionary[int, Ending]()
        self.pidfds: Pidfds | None = None  # for the endings, in place of exit records
        self.bus_errors: list[Exit] = []
        self.on_killed: Callable[[list[Exit]], None] | None = None  # told of deaths by SIGKILL
        self.last_exit: dict[int, float] = {}  # by uid, on the monotonic clock
        self._last_starts: dict[int, float] = {}  # by uid, of those that have exited

    @property
    def hears_exits(self) -> bool:
        return self._taskstats is not None

    def last_start(self, uid: int) -> float | None:
        """No process of this user that has exited began later. None with no exit records."""
        if self._taskstats is None:
            return None
        return max(self._taskstats.complete_since, self._last_starts.get(uid, 0.0))

    def read_exits(self) -> None:
        now, killed = clock.now(), []
        for record in self._taskstats.read() if self._taskstats else ():
            self._exits[record.pid] = now, record
            self._exits.move_to_end(record.pid)
            if len(self._exits) > _MOST_EXITS:
                self._exits.popitem(last=False)
            self.last_exit[record.uid] = now
            if record.start_time > self._last_starts.get(record.uid, 0.0):
                self._last_starts[record.uid] = record.start_time
            if seen := self._seen.get(record.pid):  # its pid is free for another
                self._seen[record.pid] = seen._replace(at=now - _FRESH_SECONDS)
            if record.pid in self._endings:
                self._note_exit(record)
            if record.signal == signal.SIGBUS:
                self.bus_errors.append(record)
            elif record.signal == signal.SIGKILL:
                killed.append(record)
        if killed and self.on_killed:
            self.on_killed(killed)

    def ending_of(self, process: Process) -> Ending:
        """It is filled in when the process ends, if anybody still has it then."""
        ending = self._endings.get(process.pid)
        if not (ending and ending.process and ending.process.is_same(process)):
            ending = self._endings[process.pid] = Ending(process)
        if process.pid in self._exits:
            self._note_exit(self._exits[process.pid][1])
        elif self.pidfds and ending.normal is None and processes.is_running(process):
            self.pidfds.follow(process)
        return ending

    def _note_exit(self, record: Exit) -> None:
        self.note_end(Process(record.pid, record.start_time, exited=True), failed=record.failed)

    def note_end(self, process: Process, *, failed: bool) -> None:
        ending = self._endings.get(process.pid)
        if ending and ending.normal is None and ending.process and ending.process.is_same(process):
            ending.normal = not failed

    def of(self, pid: int, depth: int = 0) -> Process:
        now, mark, seen = clock.now(), procfs.mark(pid), self._seen.get(pid)
        if seen and now - seen.at < _FRESH_SECONDS and mark in (None, seen.mark):
            return seen.process
        earlier = seen.process if seen else None
        process = (mark and self._living(pid, earlier, depth)) or self._exited(pid, earlier, depth)
        if earlier and process == earlier:
            process = earlier  # each of its segments keeps one, so they had better share it
        self._seen[pid] = _Seen(now, mark, process)
        return process

    def _living(self, pid: int, earlier: Process | None, depth: int) -> Process | None:
        process, runs = processes.look_up(pid)
        if process is None or runs:
            return process
        # cgroup v1 shows an exiting process in the root, which passes for a workload that ended.
        if earlier and earlier.workload and earlier.is_same(process):
            return replace(process, workload=earlier.workload)
        parent = self._parent(process, depth)
        inherited = _inherited(parent, process.uid)
        in_root = process.workload is None or process.workload.is_posix_session
        if inherited and (inherited.is_job or (in_root and not inherited.is_posix_session)):
            return replace(process, workload=inherited)
        return replace(process, workload=None) if in_root and parent.comm in _RUNTIMES else process

    def _exited(self, pid: int, earlier: Process | None, depth: int) -> Process:
        self.read_exits()  # also if the pid has a record: that may be an earlier process's
        if pid not in self._exits:
            return earlier or Process(pid)
        _, record = self._exits[pid]
        details = record.start_time, record.comm, record.uid, None, record.gid, record.parent
        found = Process(pid, *details, exited=True)
        if earlier and earlier.workload and earlier.is_same(found):
            return replace(earlier, comm=found.comm)
        return replace(found, workload=_inherited(self._parent(found, depth), found.uid))

    def _parent(self, child: Process, depth: int) -> Process:
        pid = child.parent or 0
        return self.of(pid, depth + 1) if pid > 1 and depth < _MOST_ANCESTORS else Process(pid)

    def with_ancestors(self, process: Process) -> Process:
        names: list[str] = []
        parent_pid = process.parent
        while parent_pid and len(names) < _MOST_ANCESTORS:
            parent = self.of(parent_pid)
            if parent.comm is None:
                break
            names.append(parent.comm)
            parent_pid = parent.parent
        return replace(process, ancestors=tuple(names))

    def prune(self) -> None:
        oldest = clock.now() - _KEPT_SECONDS
        self._seen = {pid: seen for pid, seen in self._seen.items() if seen.at > oldest}
        self.last_exit = {uid: at for uid, at in self.last_exit.items() if at > oldest}
        starts, stale = self._last_starts.items(), clock.steady() - _STARTS_KEPT_SECONDS
        self._last_starts = {uid: at for uid, at in starts if at > stale}
        while self._exits and next(iter(self._exits.values()))[0] < oldest:
            self._exits.popitem(last=False)
