"""Whether shared memory brought an OOM kill about, and what is left of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from shmguard import text
from shmguard.model import wording
from shmguard.model.census import bytes_in
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import DEV_SHM, HOST, Mount, Process, Segment, State, Workload
from shmguard.policy import advice
from shmguard.policy.space import NOTABLE_SHARE

_UNSEEN_BYTES = 4 * 2**30  # what a mount could gain between two readings
_UNSEEN_SECONDS = 10.0  # a container can end before its mount is found, on a busy node


class OomReport(NamedTuple):
    """What the kernel logs as it kills a process at a cgroup's memory limit."""

    pid: int
    comm: str
    cgroup: str  # the victim's
    limited: str  # the cgroup that reached its limit: the victim's, or one above it
    limit: int
    shared: int


@dataclass(frozen=True)
class Kill:
    report: OomReport
    victim: Process
    began: float  # when the victim started, on the wall clock
    ended: float


@dataclass(frozen=True)
class MountUsage:
    """What is known of one watched mount around a kill."""

    mount: Mount
    size: int = 0  # 0 if it has no limit, or that is not known
    peak: int = 0
    creators: Sequence[Process] = ()  # of the last minute
    before: Sequence[Segment] = ()
    after: Sequence[Segment] | None = None  # None if it has ended, or no census came in time
    watched_since: float = inf  # on the wall clock


def is_notable(report: OomReport) -> bool:
    return report.shared >= NOTABLE_SHARE * report.limit > 0


def _is_victims(seen: Workload | None, victim: Process) -> bool:
    """The report has only a cgroup's name, and a user can give theirs any."""
    workload = victim.workload
    if workload is None or seen is None or not workload.is_same(seen):
        return False
    return not workload.owner or seen.owner in (workload.owner, None)


def _is_of_job(process: Process | None, victim: Process) -> bool:
    if process is None:
        return False
    # One that was gone before it could be read has no workload.
    if victim.pid in (process.pid, process.parent):
        return True
    return _is_victims(process.workload, victim)


def _segments_of_job(segments: Iterable[Segment] | None, kill: Kill) -> list[Segment]:
    def belongs(segment: Segment) -> bool:
        if segment.workload is None and segment.uid == kill.victim.uid:  # all there is on inotify
            return segment.stamp.last_used >= kill.began - 1
        return _is_of_job(segment.creator or next(iter(segment.holders), None), kill.victim)

    return list(filter(belongs, segments or ()))


def _is_own(usage: MountUsage, kill: Kill) -> bool:
    return _is_victims(usage.mount.workload, kill.victim)


def _seen_bytes(usage: MountUsage, kill: Kill) -> int:
    """The most that the job was seen to have on the mount."""
    if _is_own(usage, kill):
        return max(usage.peak, bytes_in(usage.after or ()))
    return max(bytes_in(_segments_of_job(each, kill)) for each in (usage.before, usage.after))


def _may_have_been_missed(kill: Kill) -> bool:
    """A unit or a Slurm job need not have a mount of its own, so no guess is made for those."""
    workload = kill.victim.workload
    has_own_mount = workload is not None and workload.name.startswith(("container:", "pod:"))
    return has_own_mount and kill.ended - kill.began < _UNSEEN_SECONDS


def _is_suspect(usage: MountUsage, kill: Kill) -> bool:
    notable = NOTABLE_SHARE * kill.report.limit
    if 0 < usage.size < notable or usage.peak + _UNSEEN_BYTES < notable:
        return False  # the shared memory was elsewhere
    if 0 < usage.size < kill.report.shared / 2:  # too small for a guess that most was there
        return _seen_bytes(usage, kill) >= notable
    if any(_is_of_job(creator, kill.victim) for creator in usage.creators):
        return True
    if _is_own(usage, kill):
        found_late = usage.watched_since > kill.began and _may_have_been_missed(kill)
        return _seen_bytes(usage, kill) > 0 or found_late
    if any(_is_of_job(s.creator, kill.victim) for s in usage.before):
        return True
    return _seen_bytes(usage, kill) >= kill.report.shared / 2


def _blamed(kill: Kill, usages: Sequence[MountUsage], finds_mounts: bool) -> MountUsage | None:
    if suspects := [usage for usage in usages if _is_suspect(usage, kill)]:
        return max(suspects, key=lambda usage: _seen_bytes(usage, kill))
    workload, was_found = kill.victim.workload, any(_is_own(usage, kill) for usage in usages)
    if workload and finds_mounts and not was_found and _may_have_been_missed(kill):
        return MountUsage(Mount((0, 0, 0), DEV_SHM, workload.name, (), workload))
    return None


def _as_seen(victim: Process, usage: MountUsage) -> Workload | None:
    """The kernel's report has only a cgroup's path. More was read while the workload ran."""
    seen = usage.mount.workload, *(creator.workload for creator in usage.creators)
    return next((one for one in seen if _is_victims(one, victim)), victim.workload)


def _what_is_left(usage: MountUsage, left: Sequence[Segment]) -> str:
    workload = usage.mount.workload
    if workload and workload.is_pod:
        return (
            "Files there outlive the kill and a restart of the container, and count against the "
            "pod's limit until they are removed or the pod ends."
        )
    if usage.mount.scope != HOST:
        return "That mount is private, so its files are freed when the workload ends."
    if usage.after is None:
        return "Files there outlive the kill, and use memory until they are removed."
    if not left:
        return "It has left no file there."
    size = text.size(bytes_in(left))
    return f"Its files there outlive the kill, and use {size} until they are removed."


def _advice(kill: Kill, usage: MountUsage) -> str:
    report, workload = kill.report, kill.victim.workload
    if usage.mount.scope != HOST and 0 < usage.size < 2 * report.shared:
        mount = replace(usage.mount, memory_limit=report.limit, limited=report.limited)
        how = advice.resize(mount, advice.recommended_gib(report.shared))
        return f"Use less shared memory, or allow more: {how}."
    return f"{advice.more_memory(workload, report.limited, report.limit, report.shared)}."


def oom_kill(
    kills: Sequence[Kill], usages: Sequence[MountUsage], *, finds_mounts: bool
) -> Incident | None:
    """For one workload's kills. `finds_mounts` is False if only named directories are watched."""
    kill, report = kills[0], kills[0].report
    usage = _blamed(kill, usages, finds_mounts) if is_notable(report) else None
    if usage is None:
        return None
    workload = _as_seen(kill.victim, usage)
    victims = tuple(replace(one.victim, workload=workload) for one in kills)
    how = (
        f" at a memory limit of {text.size(report.limit)}, of which {text.size(report.shared)} "
        f"({report.shared / report.limit:.0%}) was shared memory"
    )
    seen = _seen_bytes(usage, kill)
    inferred = seen < min(report.shared / 2, NOTABLE_SHARE * report.limit)
    if inferred:
        how += (
            f". That was probably in {usage.mount}, though it was not seen there: memfd, SysV "
            "segments and other tmpfs mounts count too."
        )
    elif seen < report.shared / 2:
        how += f", at least {text.size(seen)} of it in {usage.mount}."
    else:
        how += f", mostly in {usage.mount}."
    left = [s for s in _segments_of_job(usage.after, kill) if s.state is not State.UNLINKED]
    how += f" {_what_is_left(usage, left)}"
    fix = _advice(kill, usage)
    if left and usage.mount.scope == HOST:
        fix += " `shmguard ls` lists the files: remove those that no job needs."
    return Incident(
        Kind.OOM_KILL,
        Severity.CRITICAL,
        ["The OOM killer ended ", *wording.processes(victims), how],
        fix,
        uid=kill.victim.uid,
        mount=usage.mount,
        count=len(victims),
        inferred=inferred,
        segments={segment.name: segment.creator for segment in left if segment.count == 1},
        victims=victims,
        size=report.shared,
        cause="memory_limit",
        figures={
            "limit_bytes": report.limit,
            "shared_bytes": report.shared,
            "left_bytes": None if usage.after is None else bytes_in(left),
        },
        time=kill.ended,
    )
