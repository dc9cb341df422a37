"""Rules for SysV objects and POSIX queues that near a limit of our own IPC namespace."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from shmguard import text
from shmguard.config import Config
from shmguard.model import wording
from shmguard.model.census import LeftoverIpc
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import NAMES_SHOWN, IpcObject, Process
from shmguard.policy import leftovers, space
from shmguard.policy.limits import offer


class Resource(NamedTuple):
    kind: str  # of the objects that use it
    words: str
    sysctl: str | None  # that limits it
    amount: Callable[[IpcObject], int] = lambda _: 1
    column: int = 0  # among that sysctl's numbers

    def used_by(self, objects: Iterable[IpcObject]) -> int:
        return sum(self.amount(item) for item in objects if item.kind == self.kind)


RESOURCES = {
    "shm_segments": Resource("shm", "SysV segments", "kernel.shmmni"),
    "shm_bytes": Resource("shm", "of SysV shared memory", "kernel.shmall", attrgetter("reserved")),
    "semaphore_sets": Resource("sem", "semaphore sets", "kernel.sem", column=3),
    "semaphores": Resource("sem", "semaphores", "kernel.sem", attrgetter("semaphores"), column=1),
    "sysv_queues": Resource("msg", "SysV queues", "kernel.msgmni"),
    "sysv_queue_bytes": Resource("msg", "in SysV queues", None, attrgetter("size")),
    "posix_queues": Resource("mqueue", "POSIX queues", "fs.mqueue.queues_max"),
    "posix_queue_bytes": Resource("mqueue", "in POSIX queues", None, attrgetter("size")),
}
LIMITED = {name: resource for name, resource in RESOURCES.items() if resource.sysctl}
_PLACES = {1: " (its 2nd number)", 3: " (its 4th number)"}


def _near_limit(
    name: str, severity: Severity, limit: int, made: Mapping[IpcObject, Process | None]
) -> Incident:
    resource, by_owner, by_uid = RESOURCES[name], Counter[wording.Named](), Counter[int]()
    for item, creator in made.items():
        amount = resource.amount(item)
        by_owner[wording.user(item.uid, creator.workload if creator else None)] += amount
        by_uid[item.uid] += amount
    used, owner = by_uid.total(), by_uid.most_common(1)[0][0]
    place = " (in pages)" if name == "shm_bytes" else _PLACES.get(resource.column, "")
    show: Callable[[int], str] = text.size if name.endswith("_bytes") else str
    summary = (
        f"{show(used)} of the kernel's {show(limit)} {resource.words} are in use "
        f"({resource.sysctl})."
    )
    is_queue = resource.kind == "mqueue"
    lists, removes = ("ls -l /dev/mqueue", "rm") if is_queue else ("ipcs", "ipcrm")
    return Incident(
        Kind.IPC_LIMIT,
        severity,
        [summary, *wording.largest("Most belong to", by_owner, show)],
        f"`{lists}` lists them, and {removes} removes those that their owner no longer needs. "
        f"Or raise the sysctl {resource.sysctl}{place}.",
        count=len(made),
        segments={item.name: creator for item, creator in islice(made.items(), NAMES_SHOWN)},
        summary=f"{summary} Most belong to user {owner}.",  # which ipcs shows to anyone
        cause=name,
        figures={"used": used, "limit": limit, "sysctl": resource.sysctl, "owner_uid": owner},
        forecast='Expect "No space left on device", although df shows room.',
    )


def running_out(
    objects: Sequence[IpcObject],
    limits: Mapping[str, int],
    config: Config,
    *,
    creators: Mapping[int, Process] | None = None,
    reapable: Iterable[LeftoverIpc] = (),
    active: Iterable[Incident] = (),
) -> Problems:
    """`creators` are those of SysV segments. `active` problems end only well below their level."""
    of_the_node = (one for one in active if one.kind is Kind.IPC_LIMIT and not one.mount)
    before = {one.cause: one.severity for one in of_the_node}
    found: Problems = {}
    warning = config.space_warning
    for name, limit in limits.items():
        resource = RESOURCES[name]
        used, makers = resource.used_by(objects), (resource.kind == "shm" and creators) or {}
        if used and (severity := space.level(used, limit, before.get(name), warning, 1)):
            made = {item: makers.get(item.id) for item in objects if item.kind == resource.kind}
            names = {item.name for item in made}
            left = leftovers.in_sysv(one for one in reapable if one.object.name in names)
            near = offer(_near_limit(name, severity, limit, made), config)
            found[name] = leftovers.add_to(near, left, config)
    return found
