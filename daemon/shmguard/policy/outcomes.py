"""Decides whether a job was lost to shared memory, saved, or only exposed, and what that cost."""

import secrets
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import product
from typing import NamedTuple

from shmguard import clock, text
from shmguard.model.incident import Incident
from shmguard.model.kinds import REMOVALS, SUDDEN, Kind, Remedy, Severity, cause_row
from shmguard.model.outcome import GUARD, STUCK, Fate, Outcome
from shmguard.model.records import HOST, SCHEDULERS, Ending, Json, MountId, Process, Workload

HARM_SECONDS = 600.0  # NCCL's ranks wait this long for one that has failed
SHORTAGE_SECONDS = 30.0
# Until a counter takes a job that has not ended for saved. The fault may still kill it.
PROOF_SECONDS = 5.0
_LATE_SECONDS = 5.0  # an incident's time can be this long after the death that it caused
_MOST_COUNTED = 4096

_FATAL = (Kind.SIGBUS, Kind.OOM_KILL)
HITS = (*REMOVALS, *SUDDEN)
SHORTAGES = (Kind.SPACE_LOW, Kind.INODES_LOW, Kind.IPC_LIMIT, Kind.BAD_MOUNT)
_OF_A_PROCESS = ("open_files", "mappings")
_USED_OF = (("used_bytes", "size_bytes"), ("inodes_used", "inodes"), ("used", "limit"))
_LAST_SHARE = 0.01
# A metric has a series for each of these, and not for each cause.
_CAUSES = {
    "space": ("full", "inodes", "quota"),
    "memory_limit": ("memory_limit",),
    "purge": ("logind", "unit_purge"),
    "unlink": ("cleaner", "tracker"),
    "limit": ("open_files", "map_count", "sysv_limits", "queue_limits"),
}
FAULTS = {cause: fault for fault, causes in _CAUSES.items() for cause in causes}


class Force(IntEnum):
    """How much is known of what a fault did to a job."""

    NEAR = 0  # only that both were there
    SHORT = 1  # the job was taking more of what had run out
    HIT = 2  # it was refused, or lost a segment
    FATAL = 3  # one of its processes died of it


class Harm(NamedTuple):
    force: Force
    at: float  # on clock.steady, like all times here
    cause: str
    remedy: str | None  # one that is off, and would have kept this from happening

    def explains(self, ending: Ending, job_ended: float) -> bool:
        """A job that someone stops has not failed, unless it had lost a process."""
        if ending.normal is not False or (ending.stopped and self.force < Force.FATAL):
            return False
        within = HARM_SECONDS if self.force >= Force.HIT else SHORTAGE_SECONDS
        is_after = (ending.at or 0) >= self.at - _LATE_SECONDS
        return self.force > Force.NEAR and is_after and job_ended <= self.at + within


class Rescue(NamedTuple):
    at: float
    cause: str
    by: str


def cause_of(incident: Incident) -> str | None:
    """None for one that fails no job."""
    row = cause_row({"kind": incident.kind, "cause": incident.cause})
    return "logind" if incident.kind is Kind.PURGE_PREVENTED else row.get("explained_as")


def force_of(incident: Incident) -> Force:
    """On its victims."""
    if incident.kind is Kind.PURGE_PREVENTED:
        return Force.NEAR
    return Force.FATAL if incident.kind in _FATAL else Force.HIT


def has_run_out(incident: Incident, *, is_new: bool) -> bool:
    """A warning can stand for days beside jobs that fail for reasons of their own."""
    if incident.kind not in SHORTAGES or not cause_of(incident):
        return False
    if incident.kind is Kind.BAD_MOUNT:
        return incident.severity is Severity.CRITICAL
    if incident.cause in _OF_A_PROCESS and is_new:
        return True  # the rest can go between two counts
    figures: Json = dict(incident.figures)
    if incident.cause == "quota":
        return bool(figures["room_bytes"] <= _LAST_SHARE * figures["limit_bytes"])
    pairs = [(figures[a], figures[b]) for a, b in _USED_OF if a in figures and b in figures]
    return any(limit - used <= min(_LAST_SHARE * limit, 2**20) for used, limit in pairs)


def was_shut_out(repaired: Incident, maker: Process) -> bool:
    """By the mode that was repaired."""
    return bool(maker.uid) and int(str(repaired.figures["mode"]), 8) & 0o003 != 0o003


def remedy_for(incident: Incident, workload: Workload) -> str | None:
    if cause_of(incident) == "logind":
        return GUARD
    offers, figures = set(incident.offers), incident.figures
    freed, size, used, asked = (
        float(figures.get(key) or 0)
        for key in ("reapable_bytes", "size_bytes", "used_bytes", "requested_bytes")
    )
    # What a job leaves as it dies was in use until then. Only a pod has an earlier life's.
    is_own = figures.get("ended_workload") == workload.name and not workload.is_pod
    if is_own or (size and asked > size - used + freed):
        offers.discard(Remedy.RECLAIM)
    return min(offers, default=None)


@dataclass(eq=False)
class Job:
    """One try of a workload on this node."""

    workload: Workload
    first: Process
    began: float
    heads: list[Ending]  # of its first process, and of each task of srun that was hit
    account: str | None = None
    gpus: set[str] = field(default_factory=set)
    made_at: dict[MountId, float] = field(default_factory=dict)  # its latest name on each
    harms: dict[tuple[Force, str], Harm] = field(default_factory=dict)  # the latest of each sort
    rescue: Rescue | None = None
    stuck_gpu_seconds: float = 0.0
    stuck_before_end: float = 0.0  # of those
    stuck_until: dict[str, float] = field(default_factory=dict)  # by GPU: what is counted
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def ended(self) -> float | None:
        times = [one.at for one in self.heads if one.at is not None]
        return max(times) if len(times) == len(self.heads) else None

    @property
    def uid(self) -> int | None:
        return self.workload.owner or self.first.uid

    @property
    def life(self) -> int:
        """With its workload's name, the same for all tries of one job."""
        if self.workload.is_login:
            return self.first.pid
        return 0 if self.workload.name.startswith("container:") else self.workload.life or 0

    @property
    def went_well(self) -> bool:
        return not self.rescue and all(one.normal for one in self.heads)

    @property
    def has_failed(self) -> bool:
        return any(one.normal is False and not one.stopped for one in self.heads)

    def harm(self, new: Harm) -> None:
        old = self.harms.get((new.force, new.cause))
        if old and new.at - old.at < SHORTAGE_SECONDS:
            new = new._replace(remedy=new.remedy or old.remedy)
        self.harms[new.force, new.cause] = new

    def save(self, by: str, cause: str) -> None:
        self.rescue = self.rescue or Rescue(self.ended or clock.steady(), cause, by)

    def note_stuck(self, gpus: set[str], since: float, now: float) -> None:
        for gpu in gpus:  # several processes may hold one
            more = max(0, now - max(since, self.stuck_until.get(gpu, since)))
            self.stuck_gpu_seconds += more
            self.stuck_before_end += 0 if self.ended else more
            self.stuck_until[gpu] = now

    @property
    def is_unproven(self) -> bool:
        """Whether it has been rescued so lately that it may yet die of the same fault."""
        if not self.rescue or (self.ended and all(one.normal for one in self.heads)):
            return False
        return clock.steady() < self.rescue.at + PROOF_SECONDS

    def outcome(self) -> Outcome | None:
        """As it stands now. GPU time counts up to the moment at which it died, or would have."""
        fate, cause, remedy, until = None, None, None, self.began
        at, ended = max(self.stuck_until.values(), default=None), self.ended
        pairs = product(self.harms.values(), self.heads)
        fatal = [one for one, head in pairs if ended and one.explains(head, ended)]
        if ended and (loss := max(fatal, default=None)):
            fate, cause, until = Fate.LOST, loss.cause, ended
            near = (one for one in self.harms.values() if one.cause == cause and one.remedy)
            remedy = loss.remedy or next((o.remedy for o in near if o.force > Force.NEAR), None)
        elif self.rescue:
            fate, (until, cause, remedy) = Fate.SAVED, self.rescue
        elif harm := max(self.harms.values(), default=None):
            fate, cause, at = Fate.EXPOSED, harm.cause, max(harm.at, at or 0)
        elif at is None:
            return None
        held = len(self.gpus) * (until - self.began) - self.stuck_before_end * (fate is Fate.LOST)
        return Outcome(
            self.id,
            clock.to_wall(max(until, at or 0)),
            text.unicode(self.workload.name),
            self.life,
            self.workload.known_as,
            self.uid,
            self.account,
            *(fate, cause, remedy),
            bool(ended and self.has_failed),
            len(self.gpus),
            max(0.0, held),
            self.stuck_gpu_seconds,
        )


class Shortage(NamedTuple):
    """Something had run out, or the mount was broken. Nobody saw whom that refused."""

    incident: Incident
    until: float

    def force_on(self, job: Job, ended: float) -> Force | None:
        """Of a job that has failed. None if it cannot have met this."""
        incident, workload, mount = self.incident, job.workload, self.incident.mount
        began = min(self.until, clock.from_wall(incident.time))
        is_meanwhile = began - _LATE_SECONDS <= ended <= self.until + SHORTAGE_SECONDS
        is_anothers = incident.cause == "quota" and incident.uid != job.uid
        if job.began > self.until or not is_meanwhile or is_anothers:
            return None
        if incident.cause in _OF_A_PROCESS:
            return Force.SHORT if any(map(workload.is_same, incident.workloads)) else None
        is_its_own = mount is not None and workload.is_same(mount.workload)
        made_at = job.made_at.get(mount.id, 0) if mount else 0
        was_taking = (
            (is_its_own and incident.kind is Kind.IPC_LIMIT)
            or ended - SHORTAGE_SECONDS < made_at < self.until + _LATE_SECONDS
            or (incident.filler and workload.is_same(incident.filler.workload))
        )
        if was_taking and incident.kind is not Kind.BAD_MOUNT:
            return Force.SHORT
        is_on_host = workload.runtime in SCHEDULERS or (job.uid and not workload.is_job)
        is_hosts = not mount or mount.scope == HOST
        return Force.NEAR if is_its_own or (is_on_host and is_hosts) else None


class Totals:
    """Since the daemon's start, for the metrics."""

    def __init__(self) -> None:
        savers = GUARD, *Remedy
        # No job is ever known to have died of a wrong mode, so none is preventable by a repair.
        keys = {"lost": _CAUSES, "saved": savers, "preventable": set(savers) - {Remedy.REPAIR}}
        self.jobs = {name: Counter(dict.fromkeys(by, 0)) for name, by in keys.items()}
        self.gpu_seconds = dict.fromkeys((*keys, STUCK), 0.0)
        self._counted: dict[object, float] = {}  # the latest come last

    def note(self, one: Outcome) -> None:
        """Also an outcome that has changed. A counter cannot take back what it has counted."""
        self.gpu_seconds[STUCK] += self._more((STUCK, one.id), one.stuck_gpu_seconds)
        job = one.workload, one.life
        labels = {"lost": FAULTS.get(str(one.cause)), "preventable": one.remedy}
        if one.fate != Fate.LOST:
            labels = {"saved": one.remedy}
        for name, label in labels.items():
            if label:
                self.jobs[name][label] += int(self._more((name, job), 1))
                part = job if one.fate == Fate.SAVED else one.id  # each lost try has cost its own
                self.gpu_seconds[name] += self._more((name, "time", part), one.gpu_seconds)

    def _more(self, key: object, amount: float) -> float:
        before = self._counted.pop(key, 0.0)
        self._counted[key] = max(before, amount)
        if len(self._counted) > _MOST_COUNTED:
            del self._counted[next(iter(self._counted))]
        return max(0.0, amount - before)
