"""Folds repeats, so that one user can neither flood the logs nor crowd out another's incident."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import islice

from shmguard import clock
from shmguard.model.incident import Incident
from shmguard.model.records import HOST, NAMES_KEPT, NAMES_SHOWN

BURST = 10  # incidents of one source that pass at once
PERIOD_SECONDS = 10.0  # after that, a summary this often
_REFILL_SECONDS = 60.0
_MOST_SOURCES = 256
_MOST_ACTORS = 3  # a user picks process names freely, so they must not buy more entries


@dataclass
class _Source:
    budget: clock.Budget = field(default_factory=lambda: clock.Budget(1 / _REFILL_SECONDS, BURST))
    held: dict[str | None, Incident] = field(default_factory=dict)
    held_since: float = 0.0


def _merge(earlier: Incident, later: Incident) -> Incident:
    victims = dict.fromkeys((*later.victims, *earlier.victims))
    return replace(
        later,
        count=earlier.count + later.count,
        repeats=earlier.repeats + later.repeats,
        segments=dict(islice({**earlier.segments, **later.segments}.items(), NAMES_KEPT)),
        victims=tuple(islice(victims, NAMES_SHOWN)),
    )


def _place(incident: Incident) -> str:
    """Pods share uids, so each counts alone. Mounts that a user can make at will count as one."""
    workload = incident.mount.workload if incident.mount else None
    if workload is None:
        return HOST
    scheduled = workload.is_scheduled or incident.uid == 0
    return workload.name if scheduled else "private"


class RateLimiter:
    def __init__(self) -> None:
        self._sources: dict[Hashable, _Source] = {}

    def add(self, incident: Incident) -> list[Incident]:
        """The incident, if it is to be published now."""
        actor = incident.actor
        who = _place(incident), incident.uid, actor and actor.uid
        key: Hashable = incident.kind, incident.severity, *who
        if key not in self._sources and len(self._sources) >= _MOST_SOURCES:
            # Several users share this source, so it must show no user another's names.
            key, incident = (incident.kind, incident.severity), replace(incident, uid=None)
        source = self._sources.setdefault(key, _Source())
        if not source.held and source.budget.take():
            return [incident]
        if not source.held:
            source.held_since = clock.now()
        comm = actor.comm if actor else None
        if comm not in source.held and len(source.held) >= _MOST_ACTORS:
            comm = None
        source.held[comm] = _merge(source.held[comm], incident) if comm in source.held else incident
        return []

    def due(self, *, everything: bool = False) -> list[Incident]:
        summaries: list[Incident] = []
        for key, source in list(self._sources.items()):
            if source.held and (everything or clock.now() - source.held_since >= PERIOD_SECONDS):
                summaries += source.held.values()
                source.held.clear()
            elif not source.held and source.budget.is_full:
                del self._sources[key]
        return summaries
