"""Decides what a finished job has left behind. Age alone, or a pid in a name, never does."""

import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import inf

from shmguard.model.census import LeftoverIpc, MountCensus
from shmguard.model.deletion import keeps_file, keeps_ipc
from shmguard.model.families import Families
from shmguard.model.holders import ProcessTable
from shmguard.model.records import IpcObject, Mount, Origin, Process, Segment, State, Workload
from shmguard.model.segments import Traits

IPC_PRIVATE = "0x00000000"

_SERVICE_UIDS = range(61184, 65536)  # systemd's DynamicUser=, and nobody


def has_ended(
    creator: Process | None, owner: int | None, table: ProcessTable, mount: Mount | None = None
) -> bool:
    """Whether the workload behind a segment is gone. Pass no creator that was only guessed."""
    if creator and table.has(creator):
        return False
    made_in = creator.workload if creator else None
    if mount and mount.workload:
        # A job's process can pass for a session's: cgroup v1 shows an exiting one in the root.
        in_doubt = made_in is None or (mount.workload.is_job and not made_in.is_job)
        if in_doubt and table.members(mount.workload):  # the likeliest maker
            return False
    if made_in:
        return not table.members(made_in)
    # With no known maker, any process of the owner's may be the one, and root always has some.
    return owner is not None and owner != 0 and owner not in table.by_uid


def may_go_on(creator: Process | None, table: ProcessTable, mount: Mount | None) -> bool:
    """Whether work that seems to have ended may still be there. That must stop a deletion."""
    made_in = creator.workload if creator else None
    if mount and mount.workload and mount.workload.is_pod and not (made_in and made_in.is_job):
        return True  # a pod's mount is there only while some pod needs it
    if creator and made_in and made_in.is_posix_session:
        # setsid() leaves one at will, so any of the user's other sessions may be the same work.
        others = (one.workload for one in table.by_uid.get(creator.uid, ()))
        return any(other and other.is_posix_session for other in others)
    return False


def is_outsider(opener: Process, creator: Process | None, mount: Mount | None) -> bool:
    """Whether its open shows that more than the maker uses a segment. In doubt, it does."""
    made_in = creator.workload if creator else None
    if made_in is None or opener.workload is None:
        owner = mount.workload if mount and not mount.shared else None
        return not (owner and owner.is_same(opener.workload))
    return not made_in.is_same(opener.workload) or made_in.container != opener.workload.container


def is_used_by_outsider(
    before: IpcObject, now: IpcObject, maker: Process, last_user: Process | None
) -> bool:
    """Of two listings of a SysV segment. `last_user` is None if that process has ended."""
    if last_user:
        return is_outsider(last_user, maker, None)
    # A job's forks and exits move the times of what it has attached, so those tell nothing.
    visited = now.times != before.times and not (before.attached or now.attached)
    return visited and now.pids[-1] != maker.pid


def is_abandoned(item: IpcObject, table: ProcessTable, *, of_system_user: bool) -> bool:
    """Whether a SysV segment could be an orphan. One with a key is often data for later jobs."""
    if item.kind != "shm" or item.key != IPC_PRIVATE or item.attached:
        return False
    if of_system_user or item.uid in _SERVICE_UIDS:
        return False
    # The kernel shows 0 for a creator in a pid namespace that we cannot see.
    return item.pids[0] != 0 and not any(pid in table.by_pid for pid in item.pids)


@dataclass(frozen=True)
class OrphanRule:
    families: Families
    now: float
    min_age: float
    keep: Sequence[str] = ()
    lives: Collection[Workload] | None = None  # only what these left
    forced: bool = False  # they count as ended
    at_once: bool = False  # a proven leftover need not wait
    on_request: bool = False  # nor one whose maker's end is not known: an administrator said so
    watched: float = 0  # each file must have been watched for opens for this long
    spares: Callable[[Workload | None], bool] = lambda _: False

    def is_left(self, creator: Process | None, ended: bool) -> bool:
        if self.spares(creator.workload if creator else None):
            return False
        if self.lives is None:
            return ended
        return creator is not None and creator.workload in self.lives and (ended or self.forced)

    def _waits(self, origin: Origin) -> bool:
        if origin is Origin.PERHAPS_HANDED_OVER:
            return not (self.at_once and self.on_request)
        return origin is Origin.HANDED_OVER or not self.at_once

    def _is_old(self, last_used: float) -> bool:
        return self.min_age == 0 or self.now - last_used >= self.min_age

    def is_candidate(self, alike: Traits) -> bool:
        """Whether only age and leaks.keep could still save it."""
        family = self.families.by_name.get(alike.family)
        return (
            bool(family and family.reap)
            and alike.origin is not Origin.DATA
            and alike.state in (State.IDLE, State.ORPHANED)
            and self.is_left(None if alike.inferred else alike.creator, alike.ended)
        )

    def _fits(self, segment: Segment, origin: Origin, counted: MountCensus) -> bool:
        stamp, quiet = segment.stamp, counted.quiet.get(segment.stamp.inode)
        if counted.shared.get(stamp.inode, inf) < self.min_age:
            return False
        if quiet and quiet.seconds < self.min_age and (quiet.opened or self._waits(origin)):
            return False
        is_watched = not self.watched or (quiet and quiet.watched >= self.watched)
        if stat.S_ISREG(stamp.mode) and not is_watched:
            return False
        inner_fifo = stat.S_ISFIFO(stamp.mode) and "/" in segment.name  # Open MPI's session has one
        return (
            (stat.S_ISREG(stamp.mode) or stat.S_ISDIR(stamp.mode) or inner_fifo)
            and (not self._waits(origin) or self._is_old(stamp.last_used))
            and not keeps_file(self.keep, segment.mount, segment.name)
        )

    def _matters(self, alike: Traits) -> bool:
        """A candidate, or something that could save the directory that it is in."""
        family = self.families.by_name.get(alike.family)
        in_directory = bool(family and family.directory) and alike.state is not State.UNLINKED
        return in_directory or self.is_candidate(alike)

    def rows(self, counted: MountCensus) -> Iterator[int]:
        return chain.from_iterable(self.units(counted))

    def units(self, counted: MountCensus) -> Iterator[list[int]]:
        """The orphans of one mount. A directory goes whole, or not at all."""
        segments, partly_listed, spoilt = counted.segments, counted.partly_listed, set[str]()
        trees: dict[str, list[int]] = {}
        for row in segments.rows(self._matters):
            segment = segments[row]
            fits = (
                self.is_candidate(segments.traits[row])
                and segment.name.partition("/")[0] not in partly_listed
                and self._fits(segment, segments.traits[row].origin, counted)
            )
            if "/" not in segment.name and not stat.S_ISDIR(segment.stamp.mode):
                if fits:
                    yield [row]
                continue
            top = self.families.by_name[segment.family].top_of(segment.name)
            members = trees.setdefault(top, [])
            members.append(row)
            if not fits or segments.traits[members[0]].uid != segment.uid:
                spoilt.add(top)
        yield from (members for top, members in trees.items() if top not in spoilt)

    def ipc(self, leftovers: Iterable[LeftoverIpc]) -> list[LeftoverIpc]:
        is_asked = self.on_request or self.lives is not None
        return [
            item
            for item in leftovers
            if self.is_left(item.creator, item.ended)
            and item.unshared_for >= self.min_age
            and (
                (self.at_once and (is_asked or not item.left_on_purpose))
                or self._is_old(max(item.object.times))
            )
            and not keeps_ipc(self.keep, item.object)
        ]
