"""The findings of `check` that are not incidents: they concern a job that has yet to start."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from shmguard import text
from shmguard.config import Config
from shmguard.model.census import Census, MountCensus, UserQuota, bytes_in
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import HOST, GuardState, IpcObject, Json, Mount, Segment, Space, State
from shmguard.policy import advice, ipc_limits
from shmguard.policy.space import bytes_level, inodes_level

SHORTAGES = frozenset({Kind.SPACE_LOW, Kind.INODES_LOW, Kind.IPC_LIMIT})

_BURST_SECONDS = 300.0  # what a running job has kept for longer is not about to go


def finding(kind: str, severity: Severity, message: str, fix: str) -> Json:
    return {
        "kind": kind,
        "severity": severity,
        "message": text.printable(message),
        "advice": text.printable(fix),
    }


def failed_trial(mount: Mount, error: OSError, *, out_of_room: bool) -> Json:
    message = f"A trial allocation in {mount} failed: {error.strerror}."
    if out_of_room:
        fix = "`shmguard status` shows what fills it. A quota can also refuse while df shows room."
        return finding(Kind.SPACE_LOW, Severity.CRITICAL, message, fix)
    fix = "It must be a writable tmpfs with mode 1777. Any other bad_mount finding has the command."
    return finding(Kind.BAD_MOUNT, Severity.CRITICAL, message, fix)


def need(mount: Mount, space: Space, needed: int, memory_room: int | None) -> Iterator[Json]:
    if space.size and space.free < needed:
        message = f"{mount} has {text.size(space.free)} free, and {text.size(needed)} is needed."
        gib = -(-(space.used + needed) // 2**30)
        fix = f"Free some (shmguard status), or give it {gib}G: {advice.resize(mount, gib)}"
        if mount.scope == HOST:  # which is also how a container's looks from inside
            fix += f"   (for a container, --shm-size={gib}g)"
        yield finding(Kind.SPACE_LOW, Severity.CRITICAL, message, fix)
    if memory_room is not None and memory_room < needed:
        message = (
            f"The memory cgroup has {text.size(memory_room)} left, and {text.size(needed)} of "
            "shared memory would count against it."
        )
        yield finding(Kind.SPACE_LOW, Severity.WARNING, message, "Raise the job's memory limit.")


def need_within_quota(mount: Mount, space: Space, needed: int, quota: UserQuota) -> Iterator[Json]:
    if quota.room < needed:
        message = (
            f"Your quota of {text.size(quota.limit)} on {mount} has {text.size(quota.room)} left, "
            f"and {text.size(needed)} is needed."
        )
        fix = advice.more_quota(mount, space.size, quota.used + needed)
        yield finding(Kind.SPACE_LOW, Severity.CRITICAL, message, fix)


def _is_burst(segment: Segment, now: float) -> bool:
    # Root always has a process, so only a holder shows that a file of root's is at work.
    at_work = bool(segment.holders) or not (segment.ended or segment.uid == 0)
    changed = segment.stamp.ctime_ns / 1e9 or now  # a census has no times of an unlinked one
    return at_work and now - changed < _BURST_SECONDS


def _is_ipc_burst(item: IpcObject, census: Census) -> bool:
    table = census.holders.table
    if item.kind == "shm":
        at_work = item.attached or item.pids[0] in table.by_pid
    else:
        at_work = item.uid in table.by_uid
    return bool(at_work) and census.time - max(item.times) < _BURST_SECONDS


def _known_to_stay(mount: Mount, daemon: Json) -> tuple[int, int]:
    """Bytes and files. Only a daemon can tell a user's ended job from their running one."""
    left = [one for one in daemon["leftovers"] if one["mount"] == mount.path]
    sizes = [sum(one["bytes"] for one in left)]
    for one in (one for one in daemon["mounts"] if one["mount"] == mount.path):
        if len(usage := one["recent_used_bytes"]) * one["recent_step_seconds"] >= _BURST_SECONDS:
            sizes.append(min(usage))
    return max(sizes), sum(one["count"] for one in left)


def _without_bursts(counted: MountCensus, daemon: Json | None, now: float) -> Space:
    space, bursts = counted.space, [one for one in counted.summary if _is_burst(one, now)]
    # Unless names were left unread, such bytes have none, and go with the process that has them.
    unexplained = 0 if counted.cut_short else counted.bytes[State.UNEXPLAINED]
    size, files = _known_to_stay(counted.mount, daemon) if daemon else (0, 0)
    return replace(
        space,
        used=max(size, space.used - unexplained - bytes_in(bursts)),
        inodes_used=max(files, space.inodes_used - sum(one.count for one in bursts)),
    )


def lasting_shortages(
    census: Census,
    daemon: Json | None,
    limits: Mapping[str, int],
    needed: int | None,
    config: Config,
) -> Iterator[Kind]:
    """Those that are critical even without running work's bursts. `daemon` is its status."""
    for counted in census.mounts.values():
        space = _without_bursts(counted, daemon, census.time)
        too_little = space.size and needed and space.free < needed
        if too_little or bytes_level(space, None, config) is Severity.CRITICAL:
            yield Kind.SPACE_LOW
        if inodes_level(space, None, config) is Severity.CRITICAL:
            yield Kind.INODES_LOW
    staying = [item for item in census.ipc if not _is_ipc_burst(item, census)]
    found = ipc_limits.running_out(staying, limits, config).values()
    yield from (one.kind for one in found if one.severity is Severity.CRITICAL)


def purging(guard: Json, user: str) -> Iterator[Json]:
    if guard["remove_ipc"]:
        message = "logind has RemoveIPC=yes: a logout removes the user's shared memory."
        fix = advice.GUARD_ON
        if guard["state"] == GuardState.FAILED:
            message += f" The guard cannot protect: {guard['reason']}"
            fix = "Remove that cause, and the guard turns itself on"
        yield finding(Kind.EXPOSED, Severity.WARNING, message, advice.against_logouts(user, fix))
    for note in guard["notes"]:
        fix = "Correct that line. `shmguard guard status` shows which line decides."
        yield finding(Kind.EXPOSED, Severity.INFO, note, fix)
