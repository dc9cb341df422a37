"""Decides when to look for what a workload has left. What goes is decided in policy/reap.py."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from shmguard.model.census import Census, MountCensus
from shmguard.model.records import Left, Process
from shmguard.policy import leftovers
from shmguard.policy.reap import WATCH_SECONDS, Page

_MEMBERS_FOLLOWED = 16  # of a pod


def unit_of(process: Process) -> object:
    """What ends as one. A pod outlives its containers."""
    return process.workload, process.workload and process.workload.container


def has_leftovers(census: Census) -> bool:
    return bool(census.reapable_ipc) or any(one.left is Left.REAPABLE for one in census.summary)


def among(pages: Sequence[Page]) -> list[leftovers.Leftover]:
    files = (page.segments[row] for page in pages if page.segments for row in page.rows)
    objects = (item for page in pages for item in page.ipc)
    return [*leftovers.among(files), *leftovers.in_sysv(objects)]


def seconds_until_watched(counted: MountCensus) -> float:
    """When the next leftover will have been watched for long enough."""
    waits = (WATCH_SECONDS - quiet.watched for quiet in counted.quiet.values() if not quiet.opened)
    return min((wait for wait in waits if wait > 0), default=inf)


def last_users(
    census: Census, counted: MountCensus | None, before: Iterable[Process]
) -> Iterator[Process]:
    """Processes whose end can make leftovers on that mount, or with none among SysV segments.

    One of each workload that was followed `before`, so that its short processes cost no counts.
    """
    table = census.holders.table
    makers: set[tuple[Process | None, int | None]] = {(one, None) for one in before}
    if counted:
        makers |= {(s.creator, s.uid) for s in counted.summary if not s.ended}
    else:
        makers |= {(one.creator, one.object.uid) for one in census.leftover_ipc if not one.ended}
        sysv_makers = (item.pids[0] for item in census.ipc if item.kind == "shm")
        yield from filter(None, map(table.by_pid.get, sysv_makers))
    for creator, uid in makers:
        known = (creator and creator.workload) or (counted and counted.mount.workload)
        members = table.members(known) if known else table.by_uid.get(uid or None, [])
        yield from members[: _MEMBERS_FOLLOWED if known and known.is_pod else 1]
