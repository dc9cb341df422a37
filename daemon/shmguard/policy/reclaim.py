"""Decides when leftovers go without the wait: where room is short, and once they have been watched.

What goes is a reap's to decide, in policy/reap.py.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

from shmguard.config import Config
from shmguard.model.census import Census
from shmguard.model.gauge import STEP_SECONDS, Gauge
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind
from shmguard.model.records import MountId, Process
from shmguard.policy import space
from shmguard.policy.ipc_limits import RESOURCES
from shmguard.policy.reap import WATCH_SECONDS

# A job that dies of a full mount takes its own segments with it, and its next try will die too.
LATELY_SECONDS = 8

_MEMBERS_FOLLOWED = 16  # of the workload that has a mount to itself


def is_short(gauge: Gauge, config: Config, *, lately: bool) -> bool:
    now = gauge.space
    if lately:
        now = replace(now, used=max(gauge.history[-LATELY_SECONDS // STEP_SECONDS :]))
    return bool(space.bytes_level(now, None, config) or space.inodes_level(now, None, config))


def near_memory_limit(active: Iterable[Incident]) -> set[MountId]:
    return {one.mount.id for one in active if one.mount and one.cause == "memory_limit"}


def near_sysv_limit(active: Iterable[Incident]) -> bool:
    """Of all IPC objects, only segments can be proved to be left over."""
    causes = (str(one.cause) for one in active if one.kind is Kind.IPC_LIMIT)
    return any(RESOURCES[cause].kind == "shm" for cause in causes)


def seconds_until_watched(census: Census) -> float:
    """When the next leftover will have been watched for long enough."""
    every = (quiet for counted in census.mounts.values() for quiet in counted.quiet.values())
    waits = (WATCH_SECONDS - quiet.watched for quiet in every if not quiet.opened)
    return min((wait for wait in waits if wait > 0), default=inf)


def last_users(census: Census) -> Iterator[Process]:
    """Processes whose end can make leftovers. While they all run, a census would find no more."""
    table = census.holders.table
    makers = {(one.creator, one.object.uid) for one in census.leftover_ipc if not one.ended}
    for counted in census.mounts.values():
        makers |= {(s.creator, s.uid) for s in counted.summary if not s.ended}
        if counted.mount.workload:
            yield from table.members(counted.mount.workload)[:_MEMBERS_FOLLOWED]
    for creator, uid in makers:
        known = creator.workload if creator else None
        yield from (table.members(known) if known else table.by_uid.get(uid, []))[:1]
    sysv_makers = (item.pids[0] for item in census.ipc if item.kind == "shm")
    yield from filter(None, map(table.by_pid.get, sysv_makers))
