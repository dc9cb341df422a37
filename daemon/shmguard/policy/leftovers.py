"""Says which bytes ended workloads have left, however lately, and how to free them now."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from shmguard import text
from shmguard.config import Config
from shmguard.model import wording
from shmguard.model.census import Census, LeftoverIpc
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.model.records import (
    NAMES_KEPT,
    Json,
    Left,
    Mount,
    Process,
    Segment,
    State,
    Workload,
    workload_json,
)
from shmguard.policy import advice, remedies

NOTABLE_BYTES = 2**20  # nearly every crash leaves a few semaphores
_NOTABLE_COUNT = 100  # each takes an inode, or one of kernel.shmmni
_NOTABLE_SHARE = 0.1  # of a mount's usage
_SYSV = "SysV shared memory"

_Orphan = tuple[str, Process | None, int, int]  # its name, creator and bytes, and how many alike


@dataclass
class Leftover:
    """What one workload has left in one place. With no mount, that is SysV shared memory."""

    mount: Mount | None
    workload: Workload | None  # None if the creator was not seen
    uid: int
    reapable: bool
    size: int = 0
    count: int = 0
    orphaned: int = 0  # the bytes that are past leaks.min_age
    own: bool = False  # it is data that `reap --own-files` takes

    @property
    def maker(self) -> str:
        if self.workload is None:
            return f"user {self.uid}, who has no process left"
        if self.mount and self.workload.is_pod and _pod(self.mount):
            return f"a container of {self.workload.in_words} that has ended"
        return f"{self.workload.in_words}, which has ended"

    @property
    def own_command(self) -> str:
        name = advice.word(str(self.workload))
        return f"sudo shmguard reap --workload {name} --own-files --apply"

    def to_json(self) -> Json:
        told = f"{text.size(self.size)} in {self.mount or _SYSV} was left by {self.maker}."
        kept = f"It is {wording.OWN_DATA} {self.own_command}" if self.own else wording.BY_HAND
        return {
            "mount": self.mount and text.unicode(self.mount.path),
            "scope": self.mount and text.unicode(self.mount.scope),
            "uid": self.uid,
            **workload_json(self.workload),
            "bytes": self.size,
            "count": self.count,
            "reapable": self.reapable,
            "message": text.printable(told),
            "advice": f"Free it now: {command([self])}" if self.reapable else kept,
        }


def _pod(mount: Mount) -> Workload | None:
    return mount.workload if mount.workload and mount.workload.is_pod else None


def _summed(parts: Iterable[Leftover]) -> list[Leftover]:
    """Largest first. The lives of a workload count as one."""
    sums: dict[object, Leftover] = {}
    for part in parts:
        key = part.mount and part.mount.id, str(part.workload), part.uid, part.reapable, part.own
        if (total := sums.setdefault(key, part)) is not part:
            total.size, total.count = total.size + part.size, total.count + part.count
            total.orphaned += part.orphaned
    return sorted(sums.values(), key=lambda one: -one.size)


def _of_segment(segment: Segment) -> Leftover:
    mount, size, own = segment.mount, segment.allocated, segment.freeable
    maker = None if segment.inferred and not own else segment.workload
    maker = maker or (None if mount.shared else _pod(mount))
    orphaned = size if segment.state is State.ORPHANED else 0
    reapable = segment.left is Left.REAPABLE
    return Leftover(mount, maker, segment.uid, reapable, size, segment.count, orphaned, own)


def _goes_with_its_mount(left: Leftover) -> bool:
    """Only a pod's mount outlives the container that used it."""
    owner = left.mount.workload if left.mount else None
    return owner is not None and not owner.is_pod and owner.is_same(left.workload)


def among(segments: Iterable[Segment]) -> list[Leftover]:
    found = (_of_segment(segment) for segment in segments if segment.left)
    return _summed(one for one in found if not _goes_with_its_mount(one))


def in_sysv(items: Iterable[LeftoverIpc]) -> list[Leftover]:
    """`items` must be reapable."""
    return _summed(
        Leftover(None, one.workload, one.object.uid, True, one.object.size, 1) for one in items
    )


def notable(found: Sequence[Leftover], used: int = 0) -> list[Leftover]:
    """What may not be reaped is often there on purpose, so it counts only as a share of `used`."""
    least_kept = max(NOTABLE_BYTES, _NOTABLE_SHARE * used)
    own = sum(one.size for one in found if one.own) >= least_kept  # many jobs may fill a mount
    large = (one for one in found if one.size >= NOTABLE_BYTES)
    return [one for one in large if one.reapable or (one.own and own) or one.size >= least_kept]


def command(found: Sequence[Leftover]) -> str:
    """For reapable leftovers of one place."""
    if all(one.orphaned and one.orphaned == one.size for one in found):
        return advice.reap(found[0].mount, {one.uid for one in found})
    if found[0].workload and len({str(one.workload) for one in found}) == 1:
        return f"sudo shmguard reap --workload {advice.word(found[0].workload.name)} --now --apply"
    return advice.reap(found[0].mount, {one.uid for one in found}, now=True)


def are_notable_in(incident: Incident) -> bool:
    left = incident.figures.get("ended_bytes") or 0
    return float(left) >= max(NOTABLE_BYTES, _NOTABLE_SHARE * (incident.size or 0))


def add_to(incident: Incident, found: Sequence[Leftover], config: Config) -> Incident:
    """Adds the leftovers to an incident of too little room. Freeing them becomes its first fix."""
    if not found:
        return incident
    size, reapable = sum(one.size for one in found), [one for one in found if one.reapable]
    orphaned, freed = sum(one.orphaned for one in found), sum(one.size for one in reapable)
    amount, count = text.size(size), sum(one.count for one in found)
    if not found[0].mount:  # the limit may be on their number
        amount += f" in {text.plural(count, 'segment')}"
    makers = (wording.named(one.maker, one.uid, one.workload) for one in found)
    told = [amount, " was left by ", *wording.listing(makers, "; "), "."]
    if orphaned:
        told.append(f" {text.size(orphaned)} is orphaned.")
    figures: Json = {
        **incident.figures,
        "ended_bytes": size,
        "ended_workload": found[0].workload and text.unicode(found[0].workload.name),
        "reapable_bytes": freed,
        "reap_command": command(reapable) if reapable else None,
    }
    if own := next((one for one in found if one.own), None):
        figures |= {"own_files_bytes": own.size, "own_files_command": own.own_command}
    incident = replace(incident, leftovers=told, figures=figures)
    if not reapable:
        return incident
    gone = f"{text.size(freed)} of leftovers" if found[0].mount else text.plural(count, "segment")
    return remedies.offer(incident, Remedy.RECLAIM, config, f"removed {gone} by itself")


def leaks(census: Census) -> Problems:
    """What has been left for longer than leaks.min_age, by mount and owner."""
    groups: defaultdict[tuple[Mount | None, int], list[_Orphan]] = defaultdict(list)
    for one in census.summary:
        if one.state is State.ORPHANED:
            groups[one.mount, one.uid].append((one.name, one.creator, one.allocated, one.count))
    for item in census.orphaned_ipc:
        groups[None, item.object.uid].append((item.object.name, item.creator, item.object.size, 1))
    found: Problems = {}
    for (mount, uid), orphans in groups.items():
        names, creators, sizes, counts = zip(*orphans, strict=True)
        size, count = sum(sizes), sum(counts)
        if size < NOTABLE_BYTES and count < _NOTABLE_COUNT:
            continue
        what = f"{text.plural(count, 'orphaned segment')} ({text.size(size)})"
        where = mount or _SYSV
        makers = text.listing(one.workload.in_words for one in creators if one and one.workload)
        why = f"left by {makers}, now ended" if makers else "and no process left"
        found[mount and mount.id, uid] = Incident(
            Kind.LEAK,
            Severity.WARNING,
            f"uid {uid} has {what} in {where}, {why}.",
            f"{advice.reap(mount, [uid])}   (without --apply it only lists them)",
            uid=uid,
            mount=mount,
            count=count,
            segments=dict(zip(names[:NAMES_KEPT], creators, strict=False)),
            summary=f"Another user has {what} in {where}.",
            size=size,
            cause="workload_ended" if makers else "owner_gone",
        )
    return found
