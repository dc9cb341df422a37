"""The one table of processes: who a pid is, who lives, how each ended, and who holds what."""

import contextlib
import os
import signal
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

from shmguard import clock
from shmguard.linux import cgroups, procfs
from shmguard.linux.holdings import FileFinder
from shmguard.linux.pidfds import Pidfds
from shmguard.linux.taskstats import Exit, Taskstats
from shmguard.model import workloads
from shmguard.model.holders import Holders, ProcessTable
from shmguard.model.records import Ending, Process, Workload
from shmguard.watch import labels, timed_reads
from shmguard.watch.holders import EVERYONE, Read, Scan, Suspects, without_oldest

T = TypeVar("T")

# A fixed order, so that all processes of a job take their life from the same hierarchy.
_HIERARCHIES = ("", "name=systemd", "freezer", "memory", "devices", "cpuset", "pids")
_RUNTIMES = ("containerd-shim", "conmon", "runc", "crun")  # their children are in containers
_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_TABLE_SECONDS = 20.0
_LOOP_SECONDS = 1.5  # for what the event loop waits on
# A process that blocks is passed over much sooner, so this only bounds a pass of a huge node.
_PASS_SECONDS = 90.0
_FRESH_SECONDS = 1.0  # a process can change its name, user and cgroup
_KEPT_SECONDS = 20.0
_USERS_KEPT_SECONDS = 3600.0  # far longer than a sweep takes to ask
_MOST_EXITS, _MOST_STARTS, _MOST_ANCESTORS = 16384, 2048, 8

_place = lru_cache(maxsize=256)(workloads.place)
_starts: dict[tuple[int, int | None], float] = {}  # by pid and mark, so they never go stale


class _Seen(NamedTuple):
    at: float
    mark: int | None
    process: Process


@lru_cache(maxsize=512)
def _shared(value: T, *_uncompared: object) -> T:
    """One copy of what a job's processes have in common, as thousands may be remembered."""
    return value


def _workload(pid: int, stat: procfs.Stat) -> Workload:
    # cgroup v1 shows a main thread that has exited in the root, and so outside its job.
    survivors = procfs.threads(pid)[1:] if stat.state == "Z" and stat.threads > 1 else []
    groups = cgroups.memberships(survivors[0] if survivors else pid)
    placed = [(c, p) for c in _HIERARCHIES if c in groups and (p := _place(groups[c]))]
    if not placed:
        return Workload(f"sid:{stat.session}", owner=0)
    # With cgroup v1, systemd's own hierarchy shows the runtime's unit and not the job.
    jobs = (item for item in placed if Workload(item[1].name).is_job)
    controller, found = next(jobs, placed[0])
    cgroup = cgroups.status(directory := cgroups.directory_of(controller, found.cgroup))
    life, owner = (cgroup.st_ino, found.owner or cgroup.st_uid) if cgroup else (None, None)
    if found.container and (above := cgroups.status(os.path.dirname(directory))):
        # Whoever was given the cgroup above chose this id, so only their files may name it.
        found = found._replace(owner=found.owner or above.st_uid)
    label = labels.of(found, life, pid, stat.parent)
    pods = directory if found.runtime == "kubernetes" else None
    workload = Workload(found.name, life, found.runtime, label, owner, found.container, pods)
    return cast("Workload", _shared(workload, found, owner, id(label)))


def describe(pid: int, stat: procfs.Stat) -> Process:
    comm, uid, gid, parent = _shared((stat.comm, *procfs.owner(pid), stat.parent))
    return Process(pid, stat.start_time, comm, uid, _workload(pid, stat), gid, parent)


def _stat(pid: int) -> procfs.Stat:
    mark, stat = procfs.mark(pid), procfs.stat(pid)
    if len(_starts) >= _MOST_STARTS:
        _starts.clear()
    _starts[pid, mark] = stat.start_time
    return stat


def _look_up(pid: int) -> tuple[Process, bool]:
    """The process, and whether it runs."""
    stat = _stat(pid)
    return describe(pid, stat), stat.running


def _member(pid: int) -> Process | None:
    stat = procfs.stat(pid)
    # One that is exiting but not yet a zombie may hang there, and still pin memory.
    counts = not stat.flags & procfs.PF_KTHREAD and (stat.state != "Z" or stat.threads > 1)
    return describe(pid, stat) if counts else None


def _inherited(parent: Process, uid: int | None) -> Workload | None:
    """An exit record has no cgroup. The parent's counts, unless it may be a mere launcher."""
    workload, is_launcher = parent.workload, parent.uid != uid or parent.comm in _RUNTIMES
    return workload if workload and (workload.is_job or not is_launcher) else None


class Processes:
    """`of`, `with_ancestors`, `ending_of` and `read_exits` are for the event loop alone.

    `running`, `table` and `holders` block, and any threads may be in them at once. A new
    `Processes` has read nothing yet, so it takes no process for unchanged.
    """

    def __init__(self, taskstats: Taskstats | None = None) -> None:
        self._taskstats = taskstats
        self._seen: dict[int, _Seen] = {}
        self._reads: dict[int, Read] = {}
        # Zombies and kernel threads, by their CPU time. A large node has thousands, mostly asleep.
        self._left_out: dict[int, int] = {}
        self._exits: OrderedDict[int, tuple[float, Exit]] = OrderedDict()
        self._endings = WeakValueDictionary[int, Ending]()
        self._last_starts: dict[int, float] = {}  # by uid, of those that have exited
        self._pruned_at = clock.now()
        self.last_exit: dict[int, float] = {}  # by uid, on the monotonic clock
        # Told of each death by SIGBUS or SIGKILL, perhaps in the middle of a call of `of`.
        self.on_death: Callable[[Exit], None] = lambda _: None
        self.on_end: Callable[[], None] = lambda: None  # an `Ending` has been filled in

    @staticmethod
    def alive(processes: Collection[Process]) -> set[Process]:
        """Those that have not begun to exit. Only one that is new to us, or in doubt, is read."""
        starts, doubted = {}, []
        for pid in {one.pid for one in processes}:
            mark = procfs.mark(pid)
            if (start := _starts.get((pid, mark))) and procfs.address_bytes(pid):
                starts[pid] = start
            elif mark:
                doubted.append(pid)
        stats = timed_reads.STATUS.each(_stat, doubted, _LOOP_SECONDS).results
        starts |= {pid: stat.start_time for pid, stat in stats.items() if stat.running}
        known = (one for one in processes if one.pid in starts and one.start_time is not None)
        return {one for one in known if one.is_same(Process(one.pid, starts[one.pid]))}

    @staticmethod
    def running(pids: Iterable[int]) -> dict[int, Process]:
        """Who has these pids now. Not one that is exiting, which cgroup v1 shows in the root."""
        found = timed_reads.STATUS.each(_look_up, dict.fromkeys(pids), _LOOP_SECONDS).results
        return {pid: process for pid, (process, runs) in found.items() if runs}

    @staticmethod
    def table(pids: Iterable[int] | None = None, known: Collection[Process] = ()) -> ProcessTable:
        """All but this process, zombies and kernel threads. The `known` are not read again."""
        unknown = set(procfs.pids() if pids is None else pids) - {os.getpid()}
        unknown -= {one.pid for one in known}
        reading = timed_reads.STATUS.each(_member, unknown, _TABLE_SECONDS)
        found = [*known, *filter(None, reading.results.values())]
        return ProcessTable(sorted(found, key=lambda p: (p.start_time, p.pid)), reading.missed)

    def holders(
        self,
        devices: Collection[int],
        suspects: Suspects = EVERYONE,
        finder: FileFinder | None = None,
        seconds: float = _PASS_SECONDS,
    ) -> Holders:
        """Who has files of these devices open or mapped. It reads again only what it must."""
        scan = Scan(self._reads, devices, suspects, finder)
        times = scan.cpu_times
        pids = (pid for pid, time in times.items() if self._left_out.get(pid, -1) != time)
        table = self.table(pids, [read.process for read in scan.asleep.values()])
        left_out = times.keys() - {*table.by_pid, *table.silent}
        self._left_out = {pid: time for pid in left_out if (time := times[pid])}
        self._reads, found = scan.read(table, seconds)
        return found

    def forget_oldest(self) -> None:
        """A few, so that in time every process is read again, suspect or not."""
        self._reads = without_oldest(self._reads)

    def of(self, pid: int, depth: int = 0) -> Process:
        """From the pid in an event to a process, also when it has already exited."""
        now, mark, seen = clock.now(), procfs.mark(pid), self._seen.get(pid)
        if seen and now - seen.at < _FRESH_SECONDS and mark in (None, seen.mark):
            return seen.process
        self._prune(now)
        earlier = seen.process if seen and now - seen.at < _KEPT_SECONDS else None
        process = (mark and self._living(pid, earlier, depth)) or self._exited(pid, earlier, depth)
        if earlier and process == earlier:
            process = earlier  # each of its segments keeps one, so they had better share it
        self._seen[pid] = _Seen(now, mark, process)
        return process

    def _living(self, pid: int, earlier: Process | None, depth: int) -> Process | None:
        process, runs = timed_reads.STATUS.one(_look_up, pid) or (None, False)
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
        comm, uid, gid, parent = _shared((record.comm, record.uid, record.gid, record.parent))
        found = Process(pid, record.start_time, comm, uid, None, gid, parent, exited=True)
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

    @property
    def hears_exits(self) -> bool:
        return self._taskstats is not None

    def last_start(self, uid: int) -> float | None:
        """No process of this user that has exited began later. None with no exit records."""
        if self._taskstats is None:
            return None
        return max(self._taskstats.complete_since, self._last_starts.get(uid, 0.0))

    @cached_property
    def _pidfds(self) -> Pidfds | None:
        """They tell of the endings where there are no exit records."""
        with contextlib.suppress(OSError):
            return None if self._taskstats else Pidfds()
        return None

    def fileno(self) -> int | None:
        """Call `read_exits` when it is readable. None if the kernel tells of no process's end."""
        source = self._taskstats or self._pidfds
        return source.fileno() if source else None

    def read_exits(self) -> None:
        now = clock.now()
        for process, status in self._pidfds.read() if self._pidfds else ():
            self._note_end(process, status)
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
            if record.signal in (signal.SIGBUS, signal.SIGKILL):
                self.on_death(record)
        self._prune(now)

    def ending_of(self, process: Process, *, if_spare: bool = False) -> Ending:
        """It is filled in when the process ends, if anybody still has it then."""
        ending = self._endings.get(process.pid)
        if not (ending and ending.process and ending.process.is_same(process)):
            ending = self._endings[process.pid] = Ending(process)
        if process.pid in self._exits:
            self._note_exit(self._exits[process.pid][1])
        elif self._pidfds and ending.normal is None and self.alive([process]):
            self._pidfds.follow(process, if_spare=if_spare)
        return ending

    def ending_of_maker(self, maker: Process) -> Ending:
        ending, parent = self.ending_of(maker), self.of(maker.parent) if maker.parent else None
        if parent and (parent.comm, parent.workload) == (maker.comm, maker.workload):
            ending.parent = self.ending_of(parent)
        return ending

    def _note_exit(self, record: Exit) -> None:
        self._note_end(Process(record.pid, record.start_time, exited=True), record.status)

    def _note_end(self, process: Process, status: int) -> None:
        ending = self._endings.get(process.pid)
        if ending and ending.normal is None and ending.process and ending.process.is_same(process):
            ending.normal, ending.at = status == 0, clock.steady()
            # A shell passes its child's signal on as 128 more.
            ending.stopped = (status & 0x7F or (status >> 8) - 128) in _STOP_SIGNALS
            self.on_end()

    def _prune(self, now: float) -> None:
        if now - self._pruned_at < _KEPT_SECONDS / 4:
            return
        self._pruned_at, oldest = now, now - _KEPT_SECONDS
        self._seen = {pid: seen for pid, seen in self._seen.items() if seen.at > oldest}
        while self._exits and next(iter(self._exits.values()))[0] < oldest:
            self._exits.popitem(last=False)
        for uid in [uid for uid, at in self.last_exit.items() if now - at > _USERS_KEPT_SECONDS]:
            del self.last_exit[uid]
            self._last_starts.pop(uid, None)
