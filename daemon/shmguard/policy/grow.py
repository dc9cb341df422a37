"""Rules for raising a container's /dev/shm from the size that nobody chose.

Programs choose by the room that they see, so a mount gets its full size only once it shows a need.
What is written cannot be taken back, and a writer is faster than any lowering. So the mounts share
the node's spare memory: all that are in use, and a few idle ones, can fill at once with no kill.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shmguard import text
from shmguard.config import Config
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.model.records import Mount, Workload
from shmguard.policy import advice, remedies
from shmguard.policy.space import GPU_FAMILIES, JOBLIB_LOADED

_MIB, _GIB = 2**20, 2**30
# Podman reads its default, "65536k", in thousands. So its `--shm-size 64m` is another size.
_DEFAULTS = {
    **dict.fromkeys(("docker", "ecs", "kubernetes", "nerdctl"), 64 * _MIB),
    **dict.fromkeys(("podman", "quadlet"), 65_536_000),
}
_PREVENTED = (Kind.UNDERSIZED, Kind.SPACE_LOW, Kind.REFUSED, Kind.SIGBUS)

_UNDER_JOBLIB = 1800 * _MIB  # it moves its arrays here once 2,000,000,000 bytes are free
_UNDER_RAY = 0.2  # of the workload's memory. Ray moves its store here if 30% fits
# Of the node's free memory. A mount's pages count toward no process, so at the end of memory the
# kernel would kill a neighbour.
_MOST_GIVEN, _MOST_KEPT = 0.6, 0.7
_MOST_OF_LIMIT = 0.9  # a mount that is larger than its workload's memory turns ENOSPC into a kill
# Each change is on record. What is too little to cut must fit in the memory that is never spared.
_SMALLEST_STEP, _SMALLEST_CUT, _SMALLEST_IDLE_STEP = 1.1, 1.04, 2
_IDLE_COUNTED = 4  # if all were, a node's hundreds of idle pods would leave nothing for its jobs

# multiprocessing.Array goes here while it fits, and to /tmp after that. So its use shows no need.
_ARRAYS, _SEMAPHORES = "python_heap", {"python_semaphore", "glibc_semaphore", JOBLIB_LOADED}

_GENERATED = re.compile(
    r"-[bcdfghjklmnpqrstvwxz2456789]{5}$"
)  # the end of a controller's pod's name
_MOST_WANTS = 256

SHORT, SHARED = "the node is short of memory", "other containers share the node's spare memory"


class Use(NamedTuple):
    """What a workload has done with its mount."""

    mount: Mount
    size: int
    used: int = 0
    peak: int = 0
    families: Collection[str] = ()
    holes: int = 0  # in sparse segments that are being filled
    was_lowered: bool = False  # for lack of memory
    wanted: int = 0  # the usage that a refused allocation would have brought

    @property
    def owner(self) -> int:
        return (self.mount.workload and self.mount.workload.owner) or 0

    @property
    def is_used(self) -> bool:
        return self.peak > needed_above(self.mount, self.size)

    @property
    def is_needed(self) -> bool:
        return self.is_used or bool(self.wanted) or not GPU_FAMILIES.isdisjoint(self.families)


class Room(NamedTuple):
    spare: int  # the memory that the node can give, beside what the mounts hold
    share: int  # the most of it that one mount may have free


def _names(workload: Workload) -> set[object]:
    """Those of which its next start will have one. Pods that differ often share an image."""
    name = workload.known_as
    others = [name and _GENERATED.sub("", name)] if workload.is_pod else [name, workload.image]
    return {(workload.owner, one) for one in (workload.name, *others) if one}


class Wants:
    """What workloads were last refused. The loop notes it, and any thread may ask."""

    def __init__(self) -> None:
        self._wanted: dict[Workload, int] = {}

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def note(self, mount: Mount, wanted: int) -> None:
        if mount.workload:
            others = [item for item in self._wanted.items() if item[0] != mount.workload]
            self._wanted = dict([*others[-_MOST_WANTS:], (mount.workload, wanted)])

    def of(self, workload: Workload | None) -> int:
        """Also if it was refused at an earlier start."""
        names = _names(workload) if workload else set()
        same = (size for one, size in reversed(self._wanted.items()) if names & _names(one))
        return next(same, 0)


@dataclass(frozen=True)
class Growth:
    mount: Mount
    before: int
    after: int
    why: str = ""  # it is lowered

    @property
    def frees_memory(self) -> bool:
        return self.why in (SHORT, SHARED)

    def in_words(self, raised: str, lowered: str) -> str:
        verb = raised if self.after > self.before else lowered
        whence = "its default of " * (self.before == default_size(self.mount))
        sizes = f"{text.size(self.before)} to {text.size(self.after)}"
        return f"{verb} {self.mount} from {whence}{sizes}"


def default_size(mount: Mount) -> int:
    """The size that it has unless someone chose one. 0 if it is not a runtime's own mount."""
    if mount.workload is None or mount.source != advice.RUNTIMES_SOURCE:
        return 0
    return _DEFAULTS.get(mount.workload.runtime or "", 0)


def needed_above(mount: Mount, size: int) -> int:
    """The usage past which its workload is taken to need the mount."""
    return min(default_size(mount), size * 3 // 4)


def _amount(setting: float, memory: int) -> float:
    return setting * memory if setting <= 1 else setting


def _limit(mount: Mount, memory: int, config: Config) -> float:
    if config.grow_limit > 1 and mount.memory_limit:
        return min(config.grow_limit, _MOST_OF_LIMIT * mount.memory_limit)
    return _amount(config.grow_limit, memory)


def _first_step(memory: int, config: Config) -> float:
    return _amount(config.grow_start, memory) or min(_UNDER_JOBLIB, _UNDER_RAY * memory)


def _equal_part(claims: Iterable[float], spare: int) -> int:
    """What one does not claim of its part goes to the others."""
    left = sorted(claims, reverse=True)
    while len(left) > 1 and left[-1] * len(left) < spare:
        spare -= int(left.pop())
    return spare // max(1, len(left))


def _shares(uses: Iterable[Use], spare: int, config: Config) -> Mapping[int, int]:
    """Each mount's part, by its owner. A user's mounts claim as one, or many would starve a job."""
    needed, idle = list[tuple[float, int]](), list[tuple[float, int]]()
    for use in uses:
        memory = use.mount.memory_limit or spare + use.used
        most = _limit(use.mount, memory, config)
        most = most if use.is_needed else min(most, _first_step(memory, config))
        (needed if use.is_needed else idle).append((max(use.size, most) - use.used, use.owner))
    claims = defaultdict[int, list[float]](list)
    for claim, owner in needed + heapq.nlargest(_IDLE_COUNTED, idle):
        claims[owner].append(claim)
    part = _equal_part([*claims.pop(0, ()), *map(sum, claims.values())], spare)
    return defaultdict(lambda: part, {uid: _equal_part(own, part) for uid, own in claims.items()})


def rooms(uses: Sequence[Use], spare: Mapping[str, int], config: Config) -> Iterator[Room]:
    """One for each. `spare` is by `Mount.enclosed`, and under "" is the node, on which all draw."""
    counted = [use for use in uses if not remedies.is_excluded(use.mount.workload, config)]
    shares = {
        cgroup: _shares((u for u in counted if cgroup in ("", u.mount.enclosed)), size, config)
        for cgroup, size in spare.items()
    }
    for use in uses:
        cgroup = use.mount.enclosed
        yield Room(spare[cgroup], min(shares[cgroup][use.owner], shares[""][use.owner]))


def least_size(mount: Mount, used: int) -> int:
    """Whatever lived with the default must go on living."""
    return -(-(used + default_size(mount)) // _MIB) * _MIB


def plan(use: Use, room: Room, config: Config) -> Growth | None:
    """A lower `grow_limit` shrinks no mount, since its job may rely on the room it has seen."""
    mount, size, free = use.mount, use.size, room.spare + use.used
    memory, step = mount.memory_limit or free, _SMALLEST_STEP
    can_spare = min(_MOST_GIVEN * free, use.used + _MOST_GIVEN * room.share)
    wanted = ceiling = min(_limit(mount, memory, config), can_spare)
    if size < use.wanted <= (most := int(ceiling) // _MIB * _MIB):
        return Growth(mount, size, most)
    is_unused = not use.is_used and not 0 < use.wanted <= ceiling
    if is_unused or set(use.families) - _SEMAPHORES == {_ARRAYS}:
        start = _first_step(memory, config)
        if GPU_FAMILIES.isdisjoint(use.families):
            wanted = min(ceiling, start)
            step = step if size == default_size(mount) else _SMALLEST_IDLE_STEP
        elif JOBLIB_LOADED in use.families and start <= _UNDER_JOBLIB:
            if size > _UNDER_JOBLIB:
                return Growth(mount, size, _UNDER_JOBLIB, "joblib would take it for large")
            wanted = min(ceiling, _UNDER_JOBLIB)
    after = int(wanted) // _MIB * _MIB
    # Or each mount with room to spare would go up and down with a neighbour's heap.
    if after > size * step and not (use.was_lowered and use.used < size / 4):
        return Growth(mount, size, after)
    after = max(after, least_size(mount, use.used + (use.holes if use.holes <= room.share else 0)))
    why = SHORT if size > _MOST_KEPT * free else SHARED if size > use.used + room.share else ""
    return Growth(mount, size, after, why) if why and size > after * _SMALLEST_CUT else None


def _figures(mount: Mount, size: int) -> dict[str, int]:
    return {"default_bytes": default_size(mount), "size_bytes": size}


def grown(growth: Growth) -> Incident:
    fix = "Nothing to do. The size is a ceiling, and costs no memory until it is used."
    if growth.frees_memory:
        fix = "If the workload needs more, give it a memory limit and a size of its own."
    why = growth.why and f", because {growth.why}"
    return Incident(
        Kind.REMEDIED,
        Severity.INFO,
        f"shmguard {growth.in_words('raised', 'lowered')}{why}.",
        fix,
        mount=growth.mount,
        cause=Remedy.GROW,
        figures=_figures(growth.mount, growth.after),
    )


def outgrown(mount: Mount, size: int, peak: int) -> Incident:
    gib, default = -(-size // _GIB), text.size(default_size(mount))
    leaves_room = mount.memory_limit is None or gib * _GIB < mount.memory_limit
    how = advice.set_size(mount, gib) if leaves_room else advice.resize(mount, gib)
    message = (
        f"{mount} has held {text.size(peak)}, more than its default of {default}. "
        f"That fitted only because shmguard had raised it. To make that permanent: {how}"
        "   (for its next start)."
    )
    return Incident(
        Kind.OUTGROWN,
        Severity.INFO,
        message,
        how,
        uid=mount.workload.owner or None if mount.workload else None,
        mount=mount,
        cause="default_size",
        figures={**_figures(mount, size), "peak_bytes": peak},
    )


def offer(incident: Incident, config: Config) -> Incident:
    mount, size = incident.mount, incident.figures.get("size_bytes")
    if not (mount and size and incident.kind in _PREVENTED and size == default_size(mount)):
        return incident
    if mount.memory_limit is None and config.grow_limit <= 1:
        limit = f"{min(config.grow_limit, _MOST_GIVEN):.0%} of the node's free memory"
    elif (after := _limit(mount, mount.memory_limit or 0, config)) > max(
        size * _SMALLEST_STEP, float(incident.figures.get("requested_bytes") or 0)
    ):
        limit = text.size(int(after))
    else:
        return incident
    return remedies.offer(incident, Remedy.GROW, config, f"raised it to {limit}")


def with_offers(found: Problems, config: Config) -> Problems:
    return {key: offer(incident, config) for key, incident in found.items()}
