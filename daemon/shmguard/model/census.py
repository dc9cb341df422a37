"""The result of a census: who holds which bytes of each mount."""

import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal, NamedTuple, TypeVar

from shmguard.model.families import OTHER
from shmguard.model.holders import Holders
from shmguard.model.records import (
    Entry,
    IpcObject,
    Mount,
    MountId,
    Origin,
    Process,
    Segment,
    Space,
    Stamp,
    State,
    Workload,
)
from shmguard.model.segments import SegmentTable, Traits

Owner = TypeVar("Owner")


def total_by(
    owner: Callable[[Segment], Owner], segments: Iterable[Segment], *, files: bool = False
) -> Counter[Owner]:
    """Each owner's bytes, or number of files."""
    totals: Counter[Owner] = Counter()
    for segment in segments:
        totals[owner(segment)] += segment.count if files else segment.allocated
    return totals


def bytes_in(segments: Iterable[Segment]) -> int:
    return sum(segment.allocated for segment in segments)


class Memory(NamedTuple):
    limit: int
    shared: int
    pinned: int  # what the kernel cannot drop to make room: anonymous and shared pages
    cgroup: str = ""

    @property
    def room(self) -> int:
        """Swap does not count."""
        return max(0, self.limit - self.pinned)


class UserQuota(NamedTuple):
    """A user's quota on one mount, in bytes."""

    uid: int
    limit: int
    used: int

    @property
    def room(self) -> int:
        return max(0, self.limit - self.used)


class Work(NamedTuple):
    """What a process and its descendants have done so far."""

    at: float  # on the monotonic clock
    pids: tuple[int, ...]
    cpu_seconds: float
    io_bytes: int
    queues: tuple[str, ...]  # of its TCP sockets, whose bytes are not counted in a container
    engaged: bool  # One waits for a client or a disk, or is suspended.


@dataclass(frozen=True)
class Exiting:
    form: Literal["exit_handlers", "python_exit", "orphaned_worker", "zombie_leader", "kernel"]
    library: str | None  # The file in which it waits, where the stack shows it.
    wchan: str | None
    awaits_ranks: bool = False  # It waits for other ranks, as MPI_Finalize does.
    remote_ranks: bool = False  # And its job has some on other nodes.
    work: Work | None = None

    @property
    def may_be_at_work(self) -> bool:
        return self.form in ("python_exit", "orphaned_worker")


@dataclass(frozen=True)
class LeftoverIpc:
    """An unattached SysV segment."""

    object: IpcObject
    creator: Process | None
    ended: bool
    unshared_for: float = inf  # seconds since another workload's use
    left_on_purpose: bool = False  # its creator ended normally, and may have passed its id on

    @property
    def workload(self) -> Workload | None:
        return self.creator.workload if self.creator else None


REST = "… (the rest)"


@dataclass
class Summed:
    """Files of one owner that are not listed."""

    gid: int
    count: int = 0
    allocated: int = 0
    shares: dict[Workload | None, tuple[Process, "Summed"]] = field(default_factory=dict)  # by job


class Quiet(NamedTuple):
    """For how long a file is known not to have been opened."""

    seconds: float
    opened: bool  # an open was seen, so that is not merely when the watch began
    watched: float = -inf  # for this long it has had a watch of its own


@dataclass
class MountCensus:
    mount: Mount
    space: Space
    segments: SegmentTable  # directories too
    unread: set[str] = field(default_factory=set)  # top-level names with parts that were not read
    cut_short: bool = False
    hidden_users: bool = False  # processes that we cannot see may use it
    summed: dict[tuple[str, int], Summed] = field(default_factory=dict)  # by top directory and uid
    promised: int = 0  # the holes in sparse segments, which a write would have to fill
    # Of jobs' own files: why one job's names, or with None any job's, must stay below a top-level
    # one; the top-level directories that jobs share; the directories with unrecorded names.
    spoilt: dict[tuple[str, Workload | None], str] = field(default_factory=dict)
    common: set[str] = field(default_factory=set)
    unrecorded: set[str] = field(default_factory=set)
    # These are filled in once the holders are known.
    summary: list[Segment] = field(default_factory=list)  # all bytes of all files, in few records
    memory: dict[Process, Memory] = field(default_factory=dict)  # one user per workload
    filled_since: int = 0  # bytes, between the readings of `space` and of `memory`
    quotas: list[UserQuota] = field(default_factory=list)  # of the segments' owners
    bytes: dict[State, int] = field(default_factory=dict)
    recorded: list[Entry | None] = field(default_factory=list)  # by row, until `shared` is known
    shared: dict[int, float] = field(default_factory=dict)  # seconds since another job's use
    quiet: Mapping[int, Quiet] = field(default_factory=dict)  # of possible orphans, by inode
    families: set[str] = field(default_factory=set)

    @property
    def partly_listed(self) -> set[str]:
        """Top-level directories. One is reaped whole, or not at all."""
        return self.unread | {directory[:-1] for directory, _ in self.summed}

    def take_from_sum(self, name: str, uid: int, allocated: int) -> None:
        """Takes a file that turns out to be held out of its directory's sum."""
        if files := self.summed.get((top_directory(name), uid)):
            files.count, files.allocated = files.count - 1, max(0, files.allocated - allocated)
            for job in files.shares:
                self.spoilt[name.partition("/")[0], job] = f"{name} is in use"

    def add_sums(self) -> None:
        """Gives each sum a row, and each job's share of it one. A second call adds none."""
        table = self.segments
        for (directory, uid), rest in self.summed.items():
            data = Traits(OTHER.name, uid, rest.gid, origin=Origin.DATA)
            for maker, files in (*rest.shares.values(), (None, rest)):
                count, size = min(files.count, rest.count), min(files.allocated, rest.allocated)
                if count > 0:
                    alike = replace(data, creator=maker, own=bool(maker))
                    table.counts[len(table)], stamp = count, Stamp(0, uid, stat.S_IFREG, 0, 0, 0)
                    table.add(directory + REST, alike, stamp, size, size)
                    rest.count, rest.allocated = rest.count - count, rest.allocated - size

    def add_up(self, most_single: int) -> None:
        self.add_sums()
        table = self.segments
        self.summary = table.summary(most_single)
        totals = total_by(lambda segment: segment.state, self.summary)
        if not self.space.size:  # the kernel keeps no total for a mount that has no limit
            self.space = replace(self.space, used=sum(totals.values()))
        totals[State.UNEXPLAINED] = max(0, self.space.used - sum(totals.values()))
        self.bytes = {state: totals[state] for state in State}
        self.families = {alike.family for alike in set(table.traits)}


def top_directory(name: str) -> str:
    """With its slash, or empty for a name at the top."""
    return name[: name.find("/") + 1]


@dataclass
class Census:
    started: float  # on the monotonic clock
    time: float
    mounts: dict[MountId, MountCensus]
    holders: Holders
    ipc: list[IpcObject]
    leftover_ipc: list[LeftoverIpc]
    exiting: dict[int, Exiting]
    blind_spots: list[str]  # what it could not see
    orphaned_ipc: list[LeftoverIpc] = field(default_factory=list)
    reapable_ipc: list[LeftoverIpc] = field(default_factory=list)  # at any age
    unanswered: set[int] = field(default_factory=set)  # pids that may or may not be exiting
    hidden_devices: set[int] = field(default_factory=set)  # mounted over, and still in use

    @property
    def complete(self) -> bool:
        """Whether "nobody holds it" can be believed."""
        partly_seen = any(one.cut_short or one.hidden_users for one in self.mounts.values())
        return not (self.holders.blind_spots or partly_seen)

    def workloads(self, uid: int | None = None) -> set[Workload]:
        """Those that run, and those that have left something. With a uid, only that user's."""
        sorts = {alike for counted in self.mounts.values() for alike in counted.segments.traits}
        makers = [*(one.creator for one in sorts), *(one.creator for one in self.leftover_ipc)]
        processes = filter(None, [*self.holders.table.by_pid.values(), *makers])
        found = [process.workload for process in processes if uid in (None, process.uid)]
        found += (counted.mount.workload for counted in self.mounts.values())
        return set(filter(None, found))

    @property
    def gpu_workloads(self) -> set[str]:
        users = (pid for pid, held in self.holders.by_pid.items() if held.gpus)
        return {str(self.holders.table.by_pid[pid].workload) for pid in users}

    @property
    def summary(self) -> Iterator[Segment]:
        return (segment for counted in self.mounts.values() for segment in counted.summary)
