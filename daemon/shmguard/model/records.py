"""The records that all other packages share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shmguard import clock, text
from shmguard.model.label import Label
from shmguard.model.plain import HOST as HOST
from shmguard.model.plain import SCHEDULERS as SCHEDULERS
from shmguard.model.plain import Json as Json
from shmguard.model.plain import Word as Word

MountId = tuple[int, int, int]  # device, inode of the top directory, filesystem id
FileId = tuple[int, int]  # device, inode

DEV_SHM = "/dev/shm"
NAMES_SHOWN = 20
NAMES_KEPT = 1000

_JOB_PREFIXES = tuple(f"{kind}:" for kind in (*SCHEDULERS, "pod", "container"))


class Verdict(Word):
    UNKNOWN = "unknown"
    PURGE = "purge"
    CLEANUP = "cleanup"
    OWN = "own"
    FOREIGN = "foreign"
    PEER = "peer"


class State(Word):
    HELD = "held"
    UNLINKED = "unlinked"
    IDLE = "idle"
    ORPHANED = "orphaned"
    UNEXPLAINED = "unexplained"


class Left(Word):
    """What can be done with an unheld segment whose workload has ended, however lately."""

    REAPABLE = "reapable"
    KEPT = "kept"  # as data, by leaks.keep, or because another job may want it


class Origin(Word):
    """Why a file is there, as far as its record tells."""

    LIBRARY = "library"  # a library made it, and nobody meant it to outlast the job
    DATA = "data"
    HANDED_OVER = "handed_over"  # its maker ended normally, and left it for a later job
    PERHAPS_HANDED_OVER = "perhaps_handed_over"  # how its maker ended is not known


@dataclass(frozen=True, slots=True)
class Workload:
    """One life of a job, pod, container, unit or session."""

    name: str
    life: int | None = None  # the inode of its cgroup, which a restart makes anew
    runtime: str | None = field(default=None, compare=False)
    label: Label | None = field(default=None, compare=False)  # of a container or a pod
    # The uid that made its cgroup, if that is known. A user can give theirs any name.
    owner: int | None = field(default=None, compare=False)
    container: str | None = field(default=None, compare=False)  # which of a pod's, by its id
    cgroup: str | None = field(default=None, compare=False)  # a pod's directory in /sys/fs/cgroup

    def is_same(self, other: "Workload | None") -> bool:
        """Where a life is not known, the name decides. That errs towards "still running"."""
        if other is None or self.name != other.name:
            return False
        return self.life == other.life or None in (self.life, other.life)

    @property
    def is_job(self) -> bool:
        """Whether a scheduler or runtime confines it, so that no process can leave."""
        return self.name.startswith(_JOB_PREFIXES)

    @property
    def is_login(self) -> bool:
        """Whether it is a session of any sort, where each command is a job of its own."""
        return not (self.is_job or self.name.startswith("unit:"))

    @property
    def is_pod(self) -> bool:
        return self.runtime == "kubernetes"

    @property
    def is_scheduled(self) -> bool:
        """Whether it is a batch job or a pod, which a user cannot make at will."""
        return self.runtime in (*SCHEDULERS, "kubernetes")

    @property
    def known_as(self) -> str | None:
        return self.label.name if self.label else None

    @property
    def image(self) -> str | None:
        return self.label.image if self.label else None

    @property
    def is_posix_session(self) -> bool:
        """Whether it is only a POSIX session, because the cgroup says nothing."""
        return self.name.startswith("sid:")

    @property
    def in_words(self) -> str:
        """For a message. The other names explain themselves."""
        if self.is_posix_session:
            return self.name.replace("sid:", "POSIX session ")
        return f"{self.name} ({self.known_as})" if self.known_as else self.name

    def __str__(self) -> str:
        return self.name


def label_json(key: str, workload: Workload | None) -> Json:
    """The fields that go beside a "workload" or a "scope"."""
    return {
        f"{key}_name": workload and workload.known_as,
        f"{key}_image": workload and workload.image,
    }


def workload_json(workload: Workload | None) -> Json:
    name = workload and text.unicode(workload.name)
    return {"workload": name, **label_json("workload", workload)}


@dataclass(frozen=True, slots=True)
class Process:
    """A pid with its start time. All but the pid is None if it was gone before it was read."""

    pid: int
    start_time: float | None = None  # on clock.steady
    comm: str | None = None
    uid: int | None = None
    workload: Workload | None = None
    gid: int | None = None
    parent: int | None = None
    ancestors: tuple[str, ...] = ()  # nearest first; filled in for a deleter under suspicion
    exited: bool = False  # known only from its exit record

    def is_same(self, other: "Process") -> bool:
        if self.pid != other.pid or self.start_time is None or other.start_time is None:
            return self.pid == other.pid
        # An exit record gives the start time to within a second or so, /proc to a tick.
        slack = 2 if self.exited or other.exited else 0.001
        return abs(self.start_time - other.start_time) <= slack

    def to_json(self) -> Json:
        return {
            "pid": self.pid,
            "start_time": self.start_time and text.timestamp(clock.to_wall(self.start_time)),
            "comm": self.comm and text.unicode(self.comm),
            "uid": self.uid,
            **workload_json(self.workload),
            "ancestors": [text.unicode(name) for name in self.ancestors],
        }

    def __str__(self) -> str:
        who = f"{self.comm}, pid {self.pid}" if self.comm else f"pid {self.pid}"
        if self.workload and self.workload.known_as:
            return f"{self.workload} ({self.workload.known_as}: {who})"
        return f"{self.workload.in_words} ({who})" if self.workload else who


@dataclass(frozen=True, slots=True)
class Mount:
    """A watched directory. It holds no descriptor, which would pin a finished job's memory."""

    id: MountId
    path: str  # as its users see it
    scope: str
    routes: tuple[tuple[str, str], ...]  # ways to reach it: a root directory and a path below that
    workload: Workload | None = None
    whole: bool = True  # False for a directory that is only part of its filesystem
    memory_limit: int | None = None  # its workload's, in bytes
    limited: str = ""  # the cgroup that has that limit
    enclosed: str = ""  # the tightest cgroup that limits it with its neighbours, such as all pods
    # From the mount table. A chmod does not change the mode that it shows.
    source: str | None = None  # of a private one
    first_mode: int = 0o1777
    shared: bool = False  # a private one that is bound from the host, so others may have it too

    @property
    def device(self) -> int:
        return self.id[0]

    @property
    def label(self) -> str | None:
        """Its container's name, or its pod's NAMESPACE/NAME."""
        return self.workload.known_as if self.workload else None

    def __str__(self) -> str:
        if self.scope == HOST:
            return self.path
        label = f" ({self.label})" if self.label else ""
        return f"{self.path} of {Workload(self.scope).in_words}{label}"


@dataclass(frozen=True, slots=True)
class MountFacts:
    """How a path is mounted."""

    path: str
    mount: Mount | None  # None if the path is missing
    mode: int = 0o1777
    read_only: bool = False
    filesystem: str | None = None
    covered: frozenset[int] = frozenset()  # the devices that lie under it, on the same path
    newly_covered: bool = False  # one of them was on top while we watched


@dataclass(frozen=True, slots=True)
class Space:
    """One reading of `df`. A size of 0 means that the mount has no limit."""

    size: int
    used: int
    inodes: int
    inodes_used: int

    @property
    def is_empty(self) -> bool:
        """False also where the kernel counts no inodes."""
        return self.inodes_used == 1  # the top directory

    @property
    def free(self) -> int:
        return self.size - self.used


class Stamp(NamedTuple):
    """What must be unchanged for a listed file to be the same file, unused since."""

    inode: int
    uid: int
    mode: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int

    @property
    def last_used(self) -> float:
        """As far as its times tell."""
        return max(self.atime_ns, self.mtime_ns) / 1e9


@dataclass(eq=False)
class Ending:
    """How a process ended. All that it made share one."""

    process: Process | None = None
    normal: bool | None = None  # None while it runs, and where the kernel does not tell
    stopped: bool = False  # by a signal that asks a process to end, as scancel's does
    at: float | None = None  # on clock.steady
    parent: "Ending | None" = None  # of a worker, whose parent is the same program

    @property
    def as_meant(self) -> bool | None:
        """A Pool stops its workers with a signal, so theirs is the end of the program."""
        return self.parent.as_meant if self.stopped and self.parent else self.normal


@dataclass(slots=True)
class Life:
    """What has become of a segment. Only one that lasts, and may be reaped, has this."""

    shared_at: float | None = None  # when another workload last used it, on the monotonic clock
    mapped: bool = False  # at some census
    ending: Ending | None = None  # its maker's, where that decides
    watched: bool = False  # for opens


@dataclass(slots=True)
class Entry:
    """The record of one name, which every deletion reads."""

    creator: Process | None
    uid: int | None
    born: float  # on the monotonic clock; 0 for what is older than the watch
    seen: float  # when an event or a scan last showed it
    inode: int = 0
    family: str | None = None  # of its name, where that is at hand
    is_directory: bool = False
    inferred: bool = False
    counted_early: bool = False  # found by a scan, with its create event perhaps still to come
    charged: int | None = None  # the uid whose quota of names it counts against
    life: Life | None = None

    @property
    def maker(self) -> Process | None:
        """Its creator, unless that is only a guess."""
        return None if self.inferred else self.creator


@dataclass(slots=True)
class Segment:
    mount: Mount
    name: str
    family: str
    stamp: Stamp
    gid: int
    size: int
    allocated: int  # 0 for the further names of a hard-linked file
    state: State
    holders: tuple[Process, ...] = ()
    creator: Process | None = None
    inferred: bool = False  # the creator was guessed, not seen
    ended: bool = False  # its workload is gone
    count: int = 1  # in a summary: how many alike it stands for, with all their bytes
    left: Left | None = None  # only a complete census tells
    freeable: bool = False  # by `reap --own-files`

    @property
    def uid(self) -> int:
        return self.stamp.uid

    @property
    def workload(self) -> Workload | None:
        user = self.holders[0] if self.holders else self.creator
        return user.workload if user else None

    def to_json(self) -> Json:
        return {
            "name": text.unicode(self.name),
            "mount": text.unicode(self.mount.path),
            "scope": text.unicode(self.mount.scope),
            **label_json("scope", self.mount.workload),
            "family": self.family,
            "uid": self.uid,
            "state": self.state,
            "size_bytes": self.size,
            "allocated_bytes": self.allocated,
            "holders": [holder.pid for holder in self.holders],
            **workload_json(self.workload),
            "creator": self.creator and self.creator.to_json(),
            "inferred": self.inferred,
        }


@dataclass(frozen=True, slots=True)
class IpcObject:
    """A SysV object or a POSIX queue."""

    kind: str  # shm, sem, msg or mqueue
    id: int  # the inode, for a POSIX queue
    key: str  # the name, for a POSIX queue
    uid: int
    gid: int
    size: int  # bytes of memory
    times: tuple[float, ...]  # every time that use or change would move
    attached: int = 0
    pids: tuple[int, ...] = ()  # the creator first, where the kernel records one
    semaphores: int = 0
    reserved: int = 0  # bytes counted against the kernel's limit

    @property
    def name(self) -> str:
        return f"mqueue:{self.key}" if self.kind == "mqueue" else f"sysv-{self.kind}:{self.id}"


@dataclass(frozen=True)
class Logind:
    """The running logind, as D-Bus shows it."""

    absent: str | None = "not asked yet"  # why there is no answer; None if there is one
    pid: int | None = None
    version: int | None = None
    remove_ipc: bool | None = None
    logged_in: frozenset[int] = frozenset()  # uids with a session or with linger
    stop_delay: float = 0.0  # seconds from a user's last logout to their purge

    def __str__(self) -> str:
        if self.absent:
            return self.absent
        if self.remove_ipc is None:
            return "logind is too old to tell its RemoveIPC"
        return f"logind runs with RemoveIPC={'yes' if self.remove_ipc else 'no'}"


class GuardState(Word):
    OFF = "off"
    PROTECTING = "protecting"
    NOT_NEEDED = "not_needed"
    FAILED = "failed"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Guard:
    state: GuardState = GuardState.OFF
    reason: str = "not started yet"
    override: str | None = None  # "on" or "off", set by hand until reboot
    decided_by: str | None = None  # the file and line that set RemoveIPC
    notes: tuple[str, ...] = ()
    sees_files: bool = True  # logind's. If not, `decided_by` is unknown


@dataclass(frozen=True)
class Line:
    path: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"
