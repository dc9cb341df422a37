"""What `explain` asks, what the node can answer, and the candidate causes found in that."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shmguard import text
from shmguard.explain.logscan import Sighting
from shmguard.explain.origin import Elsewhere
from shmguard.model import wording
from shmguard.model.kinds import Kind, cause_row
from shmguard.model.records import DEV_SHM, HOST, Json
from shmguard.paths import read_data
from shmguard.policy.advice import ANY_USER

SYMPTOMS, CAUSES, UNLINKS = (read_data("causes.yaml")[k] for k in ("symptoms", "causes", "unlinks"))
REMOVALS = (Kind.IPC_PURGE, Kind.FOREIGN_UNLINK)  # the wrongful ones

NEAR_SECONDS = 300  # a log's last stamp before an error is this close to its cause
BEFORE_SECONDS = 86400  # a mount may have been full, or a name gone, long before it mattered
AFTER_SECONDS = 3600
RECENT_SECONDS = 3 * 86400  # for a log with no time: a weekend


@dataclass(frozen=True)
class Question:
    sighting: Sighting
    now: float
    uid: int | None  # whose job it was; None if root asks and does not say
    as_root: bool = False
    user: str = ANY_USER  # the name of `uid`
    pids: tuple[int, ...] = ()  # those in the log, and those that are part of its names
    generated: frozenset[str] = frozenset()  # names that a library made up, and that do not recur
    # The time is not the error's own, but the file's or the job's end, which may be much later.
    loose_time: bool = False
    run: Json | None = None  # the job's record, from `lookup.find_run`
    elsewhere: Elsewhere | None = None
    has_log: bool = True

    @property
    def job_uid(self) -> int | None:
        return self.run["uid"] if self.run and self.uid is None else self.uid


@dataclass(frozen=True)
class Evidence:
    """Only what the asking user may see. Records have the form that `--json` gives them."""

    # Each incident also has "covered", the log's names that it covered with their creators, and
    # "whole", which is true if all its names are known.
    incidents: Sequence[Json] = ()
    conditions: Sequence[Json] = ()
    changes: Sequence[Json] = ()  # the latest create and unlink of the log's names
    segments: Sequence[Json] = ()  # those of the log's names that exist
    mounts: Sequence[Json] = ()
    peaks: Sequence[Json] = ()  # of whole mounts, around the log's time
    blind_spots: Sequence[str] = ()
    scope: str = HOST  # of the /dev/shm that the asking process has
    watched: bool = False  # a daemon watches that one
    remove_ipc: bool | None = None
    open_files: tuple[int, int] | None = None  # the asking process's soft and hard limit
    max_map_count: int | None = None
    owners: dict[str, int] = field(default_factory=dict)  # of the log's names, as `ls -l` shows

    def place(self, question: Question) -> tuple[str, str]:
        """The job's mount and its scope. Unless the job is known, it had the one that we have."""
        run = question.run
        return (run["mount"], run["scope"]) if run and run["scope"] else (DEV_SHM, self.scope)


@dataclass(frozen=True)
class Candidate:
    """One thing that could have caused the job's error."""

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

    @classmethod
    def of(cls, incident: Json, *, active: bool = False) -> "Candidate":
        message = wording.message(incident, forecast=False)
        return cls(
            cause_row(incident).get("explained_as", ""),
            f"Now: {message}" if active else f"At {incident['time']}: {message}",
            "node" if active else "history",
            time=None if active else text.epoch(incident["time"]),
            advice=None if incident["kind"] in (Kind.REAPED, Kind.REMEDIED) else incident["advice"],
            needs_root=wording.needs_root(incident),
            record=incident,
            stored_id=None if active else incident["id"],
        )

    def is_in_reach(self, failed_at: float | None, now: float) -> bool:
        """Whether its time lets it have caused the failure."""
        if self.time is None:
            return True
        if failed_at is None:
            return self.time >= now - RECENT_SECONDS
        return failed_at - BEFORE_SECONDS <= self.time <= failed_at + AFTER_SECONDS


def place_of(record: Json) -> tuple[str, str]:
    return record["mount"], record["scope"]
