"""Decides whether an unlink was healthy. The first rule that fits decides."""

from dataclasses import dataclass

from shmguard.model.families import OTHER, Family
from shmguard.model.records import Entry, Mount, Process, Verdict, Word

CLEANING_TOOLS = frozenset(
    name[:15]  # all that the kernel keeps of a command's name
    for name in (
        *("rm", "unlink", "find", "bfs", "fd", "shred", "busybox", "rsync"),
        *("tmpwatch", "tmpreaper", "systemd-tmpfiles"),
    )
)


class Role(Word):
    """What a deleter is known to be by more than the name that it gives itself."""

    LOGIND = "logind"
    INIT = "init"
    SHMGUARD = "shmguard"
    TRACKER = "tracker"  # CPython's resource tracker, while another program's creator lives


@dataclass(slots=True)
class Unlink:
    mount: Mount
    name: str
    family: Family
    actor: Process | None
    entry: Entry
    inode: int
    time: float
    role: Role | None = None

    @property
    def by_cleaning_tool(self) -> bool:
        return self.actor is not None and self.actor.comm in CLEANING_TOOLS


@dataclass(frozen=True, slots=True)
class Usage:
    """Who needed a segment when it was unlinked. This is costly to find out."""

    holders: tuple[Process, ...] = ()
    workload: tuple[Process, ...] = ()  # what still runs of the workload that made it
    ended: bool = False

    @property
    def victims(self) -> tuple[Process, ...]:
        return self.holders or self.workload[:1]


def _same_workload(one: Process, other: Process | None) -> bool:
    return bool(one.workload and other and one.workload.is_same(other.workload))


def _is_peer(unlink: Unlink, actor: Process) -> bool:
    """So also a user's second job that clears "stale" segments. It looks like a healthy cleanup."""
    same_user = actor.uid == unlink.entry.uid
    # Anyone can take a helper's name, so it must also be root's or the owner's.
    helper = actor.comm in [name[:15] for name in unlink.family.helpers]
    return (
        _same_workload(actor, unlink.entry.creator)
        or (helper and (same_user or actor.uid == 0))
        or (same_user and unlink.family.peers_remove and not unlink.by_cleaning_tool)
    )


def _is_kin(actor: Process, holder: Process, creator: Process | None) -> bool:
    if actor.workload:
        return _same_workload(actor, holder)
    # Its shell has exited too, as after a trap, so only their parentage ties it to a job.
    same_shell = (
        creator and actor.parent not in (None, 1) and actor.parent in (creator.pid, creator.parent)
    )
    return bool(same_shell and _same_workload(holder, creator))


def harmed_holders(unlink: Unlink, holders: tuple[Process, ...]) -> tuple[Process, ...]:
    """The holders that a cleaning tool had no right to disturb. A job may clear its own scratch."""
    actor, is_scratch = unlink.actor, unlink.family is OTHER or "/" in unlink.name
    if actor and is_scratch and actor.uid == unlink.entry.uid:
        return tuple(one for one in holders if not _is_kin(actor, one, unlink.entry.creator))
    return holders


def judge(unlink: Unlink, usage: Usage | None = None) -> Verdict | None:
    """None if the verdict depends on `usage` and none was given."""
    actor, creator = unlink.actor, unlink.entry.creator
    if actor is None or actor.comm is None:
        return Verdict.UNKNOWN
    if unlink.role in (Role.LOGIND, Role.INIT):
        return Verdict.PURGE
    if unlink.role is Role.SHMGUARD:
        return Verdict.CLEANUP
    if creator and creator.is_same(actor):
        return Verdict.OWN
    if unlink.role is Role.TRACKER:
        return Verdict.FOREIGN
    if unlink.by_cleaning_tool and usage is None:
        return None
    if unlink.by_cleaning_tool and usage and usage.holders:
        return Verdict.FOREIGN if harmed_holders(unlink, usage.holders) else Verdict.PEER
    if _is_peer(unlink, actor):
        return Verdict.PEER
    if usage is None:
        return None
    if creator is None and not unlink.by_cleaning_tool:
        # It is older than the watch, so the deleter may well be the creator.
        if any(_same_workload(actor, holder) for holder in usage.holders):
            return Verdict.PEER
        if any(actor.uid == holder.uid for holder in usage.holders):
            return Verdict.UNKNOWN
    own_data = unlink.family is OTHER and actor.uid == unlink.entry.uid
    if not usage.holders and (usage.ended or own_data):
        return Verdict.CLEANUP
    return Verdict.FOREIGN if usage.victims else Verdict.UNKNOWN
