"""One thing that could have caused the job's error."""

from dataclasses import dataclass, field

from shmguard import text
from shmguard.model import wording
from shmguard.model.kinds import Kind, cause_row
from shmguard.model.records import Json


@dataclass(frozen=True)
class Candidate:
    cause: str  # a key of data/causes.yaml
    story: str
    source: str  # log, history, activity or node
    tie: str | None = None  # what connects it with the job: name, pid, workload, time or now
    confirmed: bool = False
    time: float | None = None  # None if it is so now
    advice: str | None = None  # where the record has a fix more exact than the cause's
    needs_root: bool = False  # that advice does
    record: Json = field(default_factory=dict)
    stored_id: str | None = None  # by which `shmguard events` knows the incident


def from_incident(incident: Json, *, active: bool = False) -> Candidate:
    message = wording.message(incident, forecast=False)
    return Candidate(
        cause_row(incident).get("explained_as", ""),
        f"Now: {message}" if active else f"At {incident['time']}: {message}",
        "node" if active else "history",
        time=None if active else text.epoch(incident["time"]),
        advice=None if incident["kind"] in (Kind.REAPED, Kind.REMEDIED) else incident["advice"],
        needs_root=wording.needs_root(incident),
        record=incident,
        stored_id=None if active else incident["id"],
    )
