"""What the metrics count of incidents: who caused them, and who was hit."""

from collections import Counter
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from shmguard.model.incident import Incident, Party
from shmguard.model.kinds import SUDDEN, Kind, Severity, cause_row, row
from shmguard.model.records import HOST, NAMES_SHOWN
from shmguard.policy.outcomes import FAULTS, cause_of

MAX_PARTIES = 16  # few enough to be a metric's labels
JOB_LOST = "job_lost"
RECENT_SECONDS = 900.0  # as long as an alert about a past incident stands

_MOST_KEPT = 512
# One cleaner's removals, or the deaths that one fault brings, are told as one.
_BURST_SECONDS = 60.0
_UNKNOWN = Party(None, None)
_DEATHS = (JOB_LOST, Kind.SIGBUS, Kind.OOM_KILL)
# Not brought about by the workloads that they name.
_BLAMELESS = (Kind.IPC_PURGE, Kind.EXPOSED, Kind.BAD_MOUNT, Kind.CHANGE_FAILED, Kind.EVENTS_LOST)


class Part(NamedTuple):
    """One party's part in one sort of incident."""

    kind: str  # of the incident, or JOB_LOST
    severity: Severity
    cause: str
    meaning: str  # the cause in words
    fault: str  # what a job that dies of it is counted under
    scope: str
    role: str = "victim"  # or culprit, or both
    party: Party = _UNKNOWN

    @property
    def subject(self) -> tuple[str, ...]:
        """What one alert is about."""
        return (self.fault,) if self.kind in _DEATHS else (self.kind, self.cause, self.scope)


class _Tally(NamedTuple):
    times: int
    last: float
    culprit: Party


def _is_same(one: Party, other: Party) -> bool:
    return one.workload.is_same(other.workload) if one.workload else one == other


def _victims(incident: Incident) -> list[Party]:
    found = [Party(one.uid, one.workload) for one in incident.victims]
    if not found and incident.mount and incident.mount.workload:
        found.append(Party(incident.uid, incident.mount.workload))
    return list(dict.fromkeys(found))[:NAMES_SHOWN]


def _filler(incident: Incident) -> Party | None:
    filler, fill, mount = incident.filler, incident.fill, incident.mount
    if fill and incident.kind in SUDDEN:
        size, asked = (int(incident.figures.get(k) or 0) for k in ("size_bytes", "requested_bytes"))
        if asked > fill.amount or 2 * fill.counted < size:  # what filled it had gone by the count
            return None
    return filler and Party(filler.uid, filler.workload or (mount.workload if mount else None))


def _culprit(incident: Incident, victims: list[Party]) -> Party:
    if incident.actor:
        return Party(incident.actor.uid, incident.actor.workload)
    if filler := _filler(incident):
        return filler
    if (owner := incident.figures.get("owner_uid")) is not None:
        return Party(int(owner), None)
    # Anyone may have filled a mount that all share.
    is_shared = incident.mount and incident.mount.scope == HOST
    if incident.kind in _BLAMELESS or (is_shared and incident.cause in ("full", "inodes")):
        return _UNKNOWN
    makers = (Party(incident.uid, workload) for workload in incident.workloads)
    return next(iter([*victims, *makers]), Party(incident.uid, None))


def _cast(sort: Part, culprit: Party, victims: list[Party]) -> list[Part]:
    """The culprit comes first, also an unknown one, so that a page always has the cause."""
    others = [one for one in victims if not _is_same(one, culprit)]
    first = sort._replace(role="culprit" if others == victims else "both", party=culprit)
    return [first, *(sort._replace(role="victim", party=one) for one in others)]


class Parties:
    """One thread at a time calls `note`. Any may call `recent`."""

    def __init__(self) -> None:
        self._tallies: dict[Part, _Tally] = {}

    def _newest(self, now: float) -> list[tuple[Part, _Tally]]:
        recent = [
            item for item in list(self._tallies.items()) if now - item[1].last < RECENT_SECONDS
        ]
        return sorted(recent, key=lambda item: -item[1].last)

    def _blamed_for(self, fault: str, victim: Party, now: float) -> tuple[Party, str]:
        """Who caused what last hit it, and that cause in words."""
        for part, tally in self._newest(now):
            if part.fault == fault and _is_same(victim, part.party):
                return tally.culprit, part.meaning
        return _UNKNOWN, ""

    def parts(self, incident: Incident, now: float) -> list[Part]:
        if incident.severity is Severity.INFO:
            return []
        kind, cause, victims = incident.kind, str(incident.cause or ""), _victims(incident)
        meaning = cause_row({"kind": kind, "cause": cause}).get("means", "").replace("`", "")
        fault, culprit = FAULTS.get(str(cause_of(incident)), ""), _culprit(incident, victims)
        scope = incident.mount.scope if incident.mount else ""
        if culprit == _UNKNOWN and kind is Kind.SIGBUS:  # its files may have gone with it
            culprit, _ = self._blamed_for(fault, victims[0], now)
        elif kind is Kind.BAD_MOUNT and cause.startswith("mode_"):  # only a repair sees who set it
            given_up = Kind.CHANGE_FAILED, "repair", scope
            culprit = next(
                (t.culprit for p, t in self._newest(now) if p.subject == given_up), culprit
            )
        return _cast(Part(kind, incident.severity, cause, meaning, fault, scope), culprit, victims)

    def note(self, incident: Incident, now: float) -> None:
        self._add(self.parts(incident, now), now)

    def note_lost(self, job: Party, cause: str, now: float) -> None:
        """So that a page can name the job that died, and not all that were hit."""
        fault = FAULTS.get(cause, "")
        culprit, meaning = self._blamed_for(fault, job, now)
        sort = Part(JOB_LOST, Severity.CRITICAL, cause, meaning, fault, "")
        self._add(_cast(sort, culprit, [job]), now)

    def _times(self, part: Part, now: float) -> int:
        # A count outlasts its series, so that one which comes back soon is seen to have grown.
        tally = self._tallies.get(part)
        return tally.times if tally and now - tally.last < 2 * RECENT_SECONDS else 0

    def _add(self, found: list[Part], now: float) -> None:
        for part in found:
            self._tallies[part] = _Tally(self._times(part, now) + 1, now, found[0].party)
        if len(self._tallies) > _MOST_KEPT:
            live = [part for part in self._tallies if self._times(part, now)]
            live.sort(key=lambda part: -self._tallies[part].last)
            kept = _ranked(dict.fromkeys(live, "earlier"))[: _MOST_KEPT // 2]
            self._tallies = {part: self._tallies[part] for part in kept}

    def recent(self, active: Iterable[Incident], now: float) -> list[tuple[Part, str, int]]:
        """Each with its state and count. Only the last of a problem that has ended is `latest`."""
        states = {part: "active" for incident in active for part in self.parts(incident, now)}
        newest = {part.subject: inf for part in states}
        for part, tally in self._newest(now):
            age = newest.setdefault(part.subject, tally.last) - tally.last
            is_latest = age <= (0 if row(part.kind).get("lasts") else _BURST_SECONDS)
            states.setdefault(part, "latest" if is_latest else "earlier")
        return [(one, states[one], self._times(one, now)) for one in _ranked(states)[:MAX_PARTIES]]


def _ranked(states: dict[Part, str]) -> list[Part]:
    """Each user's newest of each kind comes first, so that no flood hides another's incident."""
    seen, ranks = Counter[object](), {}
    for part, state in states.items():
        group = part.kind, part.severity, part.party.uid
        seen[group] += 1
        is_victim = part.role == "victim"
        ranks[part] = state == "earlier", seen[group], is_victim, -part.severity.rank
    return sorted(ranks, key=ranks.__getitem__)
