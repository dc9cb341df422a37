"""Rules for SysV objects and POSIX queues that near one of the kernel's limits."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from shmguard import text
from shmguard.config import Config
from shmguard.model import wording
from shmguard.model.census import LeftoverIpc
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import NAMES_SHOWN, IpcObject, Process
from shmguard.policy import leftovers, space


class Resource(NamedTuple):
    kind: str  # of the objects that use it
    words: str
    sysctl: str
    amount: Callable[[IpcObject], int] = lambda _: 1
    place: str = ""  # among that sysctl's numbers


RESOURCES = {
    "shm_segments": Resource("shm", "SysV segments", "kernel.shmmni"),
    "shm_bytes": Resource(
        "shm", "of SysV shared memory", "kernel.shmall", lambda one: one.reserved, " (in pages)"
    ),
    "semaphore_sets": Resource("sem", "semaphore sets", "kernel.sem", place=" (its 4th number)"),
    "semaphores": Resource(
        "sem", "semaphores", "kernel.sem", lambda one: one.semaphores, " (its 2nd number)"
    ),
    "sysv_queues": Resource("msg", "SysV queues", "kernel.msgmni"),
    "posix_queues": Resource("mqueue", "POSIX queues", "fs.mqueue.queues_max"),
}


def _near_limit(
    name: str,
    severity: Severity,
    limit: int,
    made: Sequence[tuple[IpcObject, Process | None]],
) -> Incident:
    resource, by_owner, by_uid = RESOURCES[name], Counter[wording.Named](), Counter[int]()
    for item, creator in made:
        by_owner[wording.user(item.uid, creator.workload if creator else None)] += resource.amount(
            item
        )
        by_uid[item.uid] += resource.amount(item)
    used, owner = by_uid.total(), by_uid.most_common(1)[0][0]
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
        f"Or raise the sysctl {resource.sysctl}{resource.place}.",
        count=len(made),
        segments={item.name: creator for item, creator in made[:NAMES_SHOWN]},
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
    before = {one.cause: one.severity for one in active if one.kind is Kind.IPC_LIMIT}
    found: Problems = {}
    for name, limit in limits.items():
        resource = RESOURCES[name]
        own = [item for item in objects if item.kind == resource.kind]
        used = sum(map(resource.amount, own))
        if own and (
            severity := space.level(used, limit, before.get(name), config.space_warning, 1)
        ):
            makers = (creators or {}) if resource.kind == "shm" else {}
            incident = _near_limit(name, severity, limit, [(i, makers.get(i.id)) for i in own])
            names = {item.name for item in own}
            left = leftovers.in_sysv(one for one in reapable if one.object.name in names)
            found[name] = leftovers.add_to(incident, left, config)
    return found
