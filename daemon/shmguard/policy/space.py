"""Rules for a mount, a memory limit or a quota that is running out."""

from collections.abc import Iterable, Sequence

from shmguard import text
from shmguard.config import Config
from shmguard.model import wording
from shmguard.model.census import Census, Memory, MountCensus, UserQuota, bytes_in, total_by
from shmguard.model.gauge import Gauge, is_sparse
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import NAMES_SHOWN, Mount, Process, Segment, Space, State
from shmguard.policy import advice, fillers, leftovers

# Docker's and Kubernetes' 64 MiB, and Podman's 64000 KiB.
DEFAULT_SIZES = range(64_000 * 1024, 64 * 2**20 + 1)

SOON_SECONDS = 600  # a pace of the last few seconds says nothing of a later time
SPARSE, QUOTA = "sparse", "quota"

_SPARSE_SHARE = 0.1  # of the mount. MPI and UCX write a little of each large segment as they start
_SPARSE_RESTS_SECONDS = 60.0  # without growth, after which the warning ends
_STEADY_SECONDS = 1.5  # a shorter rise is one allocation, and no pace
_HYSTERESIS = 0.05
_UNKNOWN_SHARE = 0.1  # of the usage
TENSORS = "pytorch"
JOBLIB_LOADED = "loky"  # joblib makes such a semaphore as it is imported
GPU_FAMILIES = frozenset({TENSORS, "nccl", "cuda"})
NOTABLE_SHARE = 0.25  # of a memory limit; below it, shared memory is not what fills the cgroup


def level(
    used: int, total: int, before: Severity | None, warning: float, critical: float
) -> Severity | None:
    """A level that has been reached ends only well below its threshold."""
    for severity, threshold in ((Severity.CRITICAL, critical), (Severity.WARNING, warning)):
        margin = min(_HYSTERESIS, threshold / 2) if before and before.rank >= severity.rank else 0
        if total and used / total >= threshold - margin:
            return severity
    return None


def bytes_level(space: Space, before: Severity | None, config: Config) -> Severity | None:
    return level(space.used, space.size, before, config.space_warning, config.space_critical)


def inodes_level(space: Space, before: Severity | None, config: Config) -> Severity | None:
    return level(
        space.inodes_used, space.inodes, before, config.space_warning, config.space_critical
    )


def _owner(segment: Segment) -> wording.Named:
    return wording.user(segment.uid, segment.workload)


def _largest(segments: Iterable[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: -segment.allocated)


def _holders(segments: Iterable[Segment]) -> tuple[Process, ...]:
    return tuple(dict.fromkeys(holder for s in _largest(segments) for holder in s.holders[:1]))


def _sole_user(mount: Mount, uids: Iterable[int | None]) -> int | None:
    """A private mount that one user has to themselves is that user's to hear about."""
    distinct = set(uids)
    return distinct.pop() if mount.workload and len(distinct) == 1 else None


def unknown_bytes(space: Space, segments: Iterable[Segment]) -> int:
    """The usage that these segments do not cover, or 0 if that is too little to matter."""
    unknown = space.used - bytes_in(segments)
    return unknown if unknown > _UNKNOWN_SHARE * space.used else 0


def with_leftovers(
    incident: Incident, used: int, segments: Iterable[Segment], config: Config
) -> Incident:
    return leftovers.add_to(incident, leftovers.notable(leftovers.among(segments), used), config)


def _seconds_left(severity: Severity, space: Space, gauge: Gauge) -> float | None:
    """The time until full, where it says something true of this reading."""
    # So close to full, one allocation can fail at any moment, whatever the pace has been.
    if severity is Severity.CRITICAL or gauge.space.used < space.used:
        return None
    left = gauge.seconds_until_full
    return left if left and left < SOON_SECONDS and gauge.rising_for >= _STEADY_SECONDS else None


def _space_low(
    mount: Mount, severity: Severity, space: Space, gauge: Gauge, segments: Sequence[Segment]
) -> Incident:
    summary = (
        f"{mount} is {space.used / space.size:.0%} full, with {text.size(space.free)} "
        f"of {text.size(space.size)} free."
    )
    unknown = unknown_bytes(space, segments)
    # Until its users are known, the rise may be that of a sparse segment that fits.
    if left := None if unknown else _seconds_left(severity, space, gauge):
        summary += f" At this pace it is full in {text.span(max(1, left))}."
    by_owner = total_by(_owner, segments)
    orphaned = bytes_in(segment for segment in segments if segment.state is State.ORPHANED)
    # To name one who uses less than the unknown part could blame the wrong user.
    segments = [segment for segment in segments if by_owner[_owner(segment)] >= unknown]
    message = [summary, *wording.largest("Most is used by", total_by(_owner, segments), text.size)]
    if unknown:
        message.append(f" Who uses {text.size(unknown)} of it is not yet known.")
    incident = Incident(
        Kind.SPACE_LOW,
        severity,
        message,
        advice.enlarge(mount, gauge.highest, space.size),
        uid=_sole_user(mount, (segment.uid for segment in segments)),
        mount=mount,
        segments={s.name: s.creator for s in _largest(segments)[:NAMES_SHOWN]},
        victims=_holders(segments),
        summary=summary,
        size=space.used,
        cause="full",
        figures={
            "size_bytes": space.size,
            "used_bytes": space.used,
            "orphaned_bytes": orphaned,
            "unknown_bytes": unknown or None,
            "seconds_until_full": left,
        },
    )
    return fillers.add_to(incident, segments)


def _inodes_low(
    mount: Mount, severity: Severity, space: Space, segments: Sequence[Segment]
) -> Incident:
    summary = (
        f"{mount} has used {space.inodes_used} of its {space.inodes} inodes. With none left, "
        'creating a segment fails with "No space left on device" although df shows room.'
    )
    files = total_by(_owner, segments, files=True)
    incident = Incident(
        Kind.INODES_LOW,
        severity,
        [summary, *wording.largest("Most are used by", files, lambda n: text.plural(n, "file"))],
        "Find the small files with `shmguard ls`, or raise the limit: "
        f"{advice.more_inodes(mount, 2 * space.inodes)}",
        uid=_sole_user(mount, (segment.uid for segment in segments)),
        mount=mount,
        summary=summary,
        cause="inodes",
        figures={"inodes": space.inodes, "inodes_used": space.inodes_used},
    )
    return fillers.add_to(incident, segments, files=True)


def running_out(
    mount: Mount,
    gauge: Gauge,
    space: Space,
    by_bytes: Severity | None,
    by_inodes: Severity | None,
    segments: Sequence[Segment],
    config: Config,
) -> Problems:
    found: Problems = {}
    if by_bytes:
        low = _space_low(mount, by_bytes, space, gauge, segments)
        found["bytes"] = with_leftovers(low, space.used, segments, config)
    if by_inodes:
        found["inodes"] = _inodes_low(mount, by_inodes, space, segments)
    return found


def sparse_filling(mount: Mount, gauge: Gauge, segments: Sequence[Segment], now: float) -> Problems:
    """Sparse segments that are being filled, and do not fit. Most such promises are never used."""
    space, sparse = gauge.space, gauge.sparse
    holes = sparse.holes - max(0, space.used - sparse.total)  # it has gone on since the count
    if not (space.size and sparse.pace and holes > space.free > 0):
        return {}
    left = space.free / sparse.pace
    in_earnest = sparse.written >= _SPARSE_SHARE * space.size
    if not in_earnest or left > SOON_SECONDS or now - sparse.grew_at > _SPARSE_RESTS_SECONDS:
        return {}
    growing = _largest(filter(is_sparse, segments))
    summary = (
        f"Sparse segments in {mount} are being filled, and do not fit. They can grow by "
        f"{text.size(holes)} more, and {text.size(space.free)} of {text.size(space.size)} "
        f"is free. At this pace the mount is full in {text.span(max(1, left))}."
    )
    needed = space.used + holes
    incident = Incident(
        Kind.SPACE_LOW,
        Severity.WARNING,
        [f"{summary} They are held by ", *wording.listing(map(_owner, growing)), "."],
        f"Have the job ask for less (for Ray, object_store_memory), or make room for "
        f"{text.size(needed)}: {advice.resize(mount, advice.recommended_gib(needed // 2 + 1))}",
        uid=_sole_user(mount, (segment.uid for segment in growing)),
        mount=mount,
        segments={segment.name: segment.creator for segment in growing[:NAMES_SHOWN]},
        victims=_holders(growing),
        summary=summary,
        size=space.used,
        cause=SPARSE,
        figures={
            "size_bytes": space.size,
            "used_bytes": space.used,
            "overcommitted_bytes": holes - space.free,
            "seconds_until_full": left,
        },
        forecast='Expect "Bus error".',
    )
    return {SPARSE: incident}


def _near_memory_limit(mount: Mount, holder: Process, memory: Memory) -> Incident:
    outlook = (
        f" will reach its limit before {mount} is full. It has {text.size(memory.room)} of "
        f"{text.size(memory.limit)} left, and holds {text.size(memory.shared)} of shared memory. "
        "At the limit, the kernel's OOM killer ends a process of the job."
    )
    return Incident(
        Kind.SPACE_LOW,
        Severity.WARNING,
        ["The memory cgroup of ", wording.process(holder), outlook],
        advice.more_memory(holder.workload, memory.cgroup, memory.limit, memory.shared),
        uid=holder.uid,
        mount=mount,
        victims=(holder,),
        size=memory.shared,
        cause="memory_limit",
        figures={"limit_bytes": memory.limit, "room_bytes": memory.room},
    )


def memory_limits(census: Census, config: Config) -> Problems:
    """Workloads that their memory cgroup will kill while the mount still shows room."""
    found: Problems = {}
    for counted in census.mounts.values():
        for holder, memory in counted.memory.items():
            free = counted.space.free - counted.filled_since
            binds_first = not counted.space.size or memory.room < free
            near = memory.pinned >= config.space_warning * memory.limit
            if binds_first and near and memory.shared >= NOTABLE_SHARE * memory.limit:
                low = _near_memory_limit(counted.mount, holder, memory)
                # Only what was written in this cgroup counts against it.
                own = counted.summary if counted.mount.workload == holder.workload else []
                found[holder.workload] = with_leftovers(low, memory.shared, own, config)
    return found


def _near_quota(counted: MountCensus, quota: UserQuota) -> Incident:
    return Incident(
        Kind.SPACE_LOW,
        Severity.WARNING,  # never critical: a health check would drain the node for one user
        f"uid {quota.uid} has used {text.size(quota.used)} of a quota of "
        f"{text.size(quota.limit)} on {counted.mount}.",
        advice.more_quota(counted.mount, counted.space.size, 2 * quota.used),
        uid=quota.uid,
        mount=counted.mount,
        victims=_holders(segment for segment in counted.summary if segment.uid == quota.uid),
        size=quota.used,
        cause=QUOTA,
        figures={"limit_bytes": quota.limit, "room_bytes": quota.room},
        forecast='Expect "Disk quota exceeded" or "Bus error" while df shows room.',
    )


def quotas(census: Census, config: Config, active: Iterable[Incident] = ()) -> Problems:
    """Those that run out while the mount has room. `active` ones end only well below that."""
    warned = {(one.mount, one.uid) for one in active if one.cause == QUOTA}
    found: Problems = {}
    for counted in census.mounts.values():
        for quota in counted.quotas:
            before = Severity.WARNING if (counted.mount, quota.uid) in warned else None
            binds_first = not counted.space.size or quota.room < counted.space.free
            if binds_first and bytes_level(Space(quota.limit, quota.used, 0, 0), before, config):
                found[counted.mount.id, quota.uid] = _near_quota(counted, quota)
    return found


def undersized_signs(mount: Mount, space: Space, families: set[str], uses_gpu: bool) -> list[str]:
    """What shows that a container needs more than its runtime's default."""
    if space.size not in DEFAULT_SIZES or not mount.scope.startswith(("container:", "pod:")):
        return []
    signs = [f"makes {name} segments" for name in sorted(families & GPU_FAMILIES)]
    if mount.scope.startswith("pod:") and not families:  # many a GPU pod never uses its mount
        return []
    return [*signs, "uses a GPU"] if uses_gpu else signs


def undersized(mount: Mount, gauge: Gauge, signs: list[str], users: Sequence[Process]) -> Incident:
    summary = (
        f"{mount} has the container runtime's default size of {text.size(gauge.space.size)}. "
        f"That is probably too small for a workload that {' and '.join(signs)}."
    )
    return Incident(
        Kind.UNDERSIZED,
        Severity.WARNING,
        summary,
        advice.enlarge(mount, gauge.highest, gauge.space.size),
        uid=_sole_user(mount, (user.uid for user in users)),
        mount=mount,
        victims=tuple(users),
        summary=summary,
        cause="default_size",
        figures={"size_bytes": gauge.space.size},
        forecast='Expect "Bus error" or "No space left on device".',
    )


def sigbus(mount: Mount, gauge: Gauge, victim: Process, *, seen: bool = True) -> Incident:
    """`seen` is False if no reading showed the mount full, and only its pace tells.

    While the mount is full, a bus error with another cause looks the same.
    """
    state = "was full" if seen else "was filling fast, and probably full"
    death = (
        f" of uid {victim.uid} died of SIGBUS while {mount} {state} "
        f"(its size is {text.size(gauge.space.size)}). The mount had no room for a write."
    )
    return Incident(
        Kind.SIGBUS,
        Severity.CRITICAL,
        [wording.process(victim), death],
        advice.enlarge(mount, max(gauge.highest, gauge.space.size), gauge.space.size),
        uid=victim.uid,
        mount=mount,
        inferred=not seen,
        victims=(victim,),
        cause="full",
        figures={"size_bytes": gauge.space.size},
    )
