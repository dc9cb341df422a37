"""What the remedies share: when one applies, and how one that is off is offered."""

from dataclasses import replace
from fnmatch import fnmatchcase

from shmguard.clock import Budget
from shmguard.config import Config
from shmguard.model import spelling
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.model.records import HOST, Mount, Workload

_BURST, _SECONDS_EACH = 32, 10.0


def is_excluded(workload: Workload | None, config: Config, *, on_host: bool = False) -> bool:
    """The last pattern that matches decides. One that begins with ! takes a workload back in."""
    names = [HOST] * on_host
    if workload:
        image = "" if workload.is_pod else workload.image or ""  # a pod's mount precedes any image
        names += filter(None, (workload.name, workload.known_as, image, image.rpartition(":")[0]))
    for pattern in reversed(config.remedies_exclude):
        typed = pattern.removeprefix("!")
        is_meant = workload and spelling.means(typed, workload.name, workload.known_as)
        if is_meant or any(fnmatchcase(name, typed) for name in names):
            return not pattern.startswith("!")
    return False


def is_name_awaited(workload: Workload | None, config: Config) -> bool:
    """Until a container's or pod's name has been read, it may be one to leave alone."""
    label = workload.label if workload and config.remedies_exclude else None
    return label is not None and not (label.name and label.is_read)


def spares_leftovers(maker: Workload | None, mount: Mount | None, config: Config) -> bool:
    """With no mount, they are SysV segments of the host."""
    owner = mount.workload if mount else None
    if not (concerned := list(filter(None, (maker, owner)))):
        return bool(config.remedies_exclude)  # it may be one of those to leave alone
    return any(
        is_excluded(one, config, on_host=owner is None) or is_name_awaited(one, config)
        for one in concerned
    )


class Allowance:
    """Bounds the changes made for one user, who can make mounts at will and so flood the trail."""

    def __init__(self) -> None:
        self._by_uid: dict[int, Budget] = {}

    def take(self, uid: int | None) -> bool:
        self._by_uid = {one: left for one, left in self._by_uid.items() if not left.is_full}
        return not uid or self._by_uid.setdefault(uid, Budget(1 / _SECONDS_EACH, _BURST)).take()


def offer(incident: Incident, remedy: Remedy, config: Config, would_have: str) -> Incident:
    """Notes what a remedy that is off `would_have` done, such as "removed them"."""
    is_on = getattr(config, remedy)
    on_host = incident.mount is None or incident.mount.scope == HOST
    workloads: list[Workload | None] = [*incident.workloads] or [None]
    if is_on or any(is_excluded(one, config, on_host=on_host) for one in workloads):
        return incident
    return replace(incident, offers={**incident.offers, remedy: would_have})


def would(
    remedy: Remedy, what: str, mount: Mount | None, uid: int | None, size: int | None
) -> Incident:
    return Incident(
        Kind.WOULD_REMEDY,
        Severity.INFO,
        f"shmguard would {what}, but remedies.{remedy} is off.",
        f"To turn it on, put `remedies.{remedy}: true` in shmguard's configuration.",
        uid=uid,
        mount=mount,
        size=size,
        cause=remedy,
    )
