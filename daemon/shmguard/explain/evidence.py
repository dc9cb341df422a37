"""What `explain` asks, what the node can answer, and the candidate causes found in that."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shmguard import text
from shmguard.explain.logscan import Sighting
from shmguard.explain.origin import Elsewhere
from shmguard.model import wording
from shmguard.model.gauge import STEP_SECONDS
from shmguard.model.kinds import Kind, cause_row
from shmguard.model.label import Label
from shmguard.model.records import DEV_SHM, HOST, Json, Workload
from shmguard.paths import read_data
from shmguard.policy.advice import ANY_USER

SYMPTOMS, CAUSES, UNLINKS = (read_data("causes.yaml")[k] for k in ("symptoms", "causes", "unlinks"))

NEAR_SECONDS = 300  # a log's last stamp before an error is this close to its cause
BEFORE_SECONDS = 86400  # a mount may have been full, or a name gone, long before it mattered
AFTER_SECONDS = 3600
RECENT_SECONDS = 3 * 86400  # for a log with no time: a weekend
STAMP_SECONDS = 3  # a log has whole seconds, and a busy daemon stamps an incident late

Place = tuple[str, str]  # a mount's path and its scope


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
    made_in: Place | None = None  # the mount of a name in the log, or of the cause
    over_by: float | None = None  # the job's end, or the log's last write if that is earlier
    is_unrecorded: bool = False  # the job is known by name, and nothing on record names it
    began: float | None = None  # of a job with no record of its start
    completed: bool = False  # Slurm says that it ended well, and no log says otherwise

    @property
    def is_lost(self) -> bool:
        """By the report's count. With a log, its error decides instead."""
        return bool(self.run and self.run.get("lost") and not self.has_log)

    @property
    def job_uid(self) -> int | None:
        return self.run["uid"] if self.run and self.uid is None else self.uid

    @property
    def job_in_words(self) -> str:
        run = self.run
        return Workload(run["workload"], label=Label(run["name"])).in_words if run else ""

    @property
    def place(self) -> Place | None:
        return self.made_in or (place_of(self.run) if self.run and self.run["scope"] else None)

    @property
    def earliest(self) -> float:
        """From when on the job is taken to have run."""
        at = self.sighting.time
        first_seen = (self.run and self.run["first_seen"]) or self.began
        return first_seen or (at - NEAR_SECONDS if at else self.now - RECENT_SECONDS)

    @property
    def latest(self) -> float:
        """What came after this did not cause the failure."""
        at, over_by = self.sighting.time or self.now, self.over_by
        return min(over_by + STAMP_SECONDS, at + AFTER_SECONDS) if over_by else at + NEAR_SECONDS

    def is_near(self, at: float) -> bool:
        return self.sighting.time is not None and abs(at - self.sighting.time) <= NEAR_SECONDS

    def could_have_used(self, record: Json) -> bool:
        """A job whose mount is not known may have run in any container."""
        return self.place in (None, place_of(record)) or record["scope"] is None

    def is_named_by(self, incident: Json) -> bool:
        return bool(self.run and any(one["id"] == incident["id"] for one in self.run["incidents"]))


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
    since: float | None = None  # when the daemon that answers started
    finds_private: bool = False  # it watches containers' mounts too
    remove_ipc: bool | None = None
    open_files: tuple[int, int] | None = None  # the asking process's soft and hard limit
    max_map_count: int | None = None
    owners: dict[str, int] = field(default_factory=dict)  # of the log's names, as `ls -l` shows

    def place(self, question: Question) -> Place:
        """The job's mount. Unless that is known, it had the one that we have."""
        return question.place or (DEV_SHM, self.scope)

    def highs(self, question: Question) -> list[tuple[Place, int, int]]:
        """The usage and size of the mounts that the job could have used, around its failure."""
        found = [(peak, peak["bytes"], peak["size"]) for peak in self.peaks]
        ago = question.now - (question.sighting.time or question.now)
        for mount in self.mounts:  # an empty mount has no peak
            if (recent := mount.get("recent")) and ago <= (len(recent) + 1) * STEP_SECONDS:
                found.append((mount, max(recent), mount["size_bytes"]))
        return [(place_of(m), used, size) for m, used, size in found if question.could_have_used(m)]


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
    is_for_user: bool = False  # that advice says what to do without root
    record: Json = field(default_factory=dict)

    @classmethod
    def of(cls, incident: Json, *, active: bool = False) -> "Candidate":
        message = wording.message(incident, forecast=False)
        return cls(
            cause_row(incident).get("explained_as", ""),
            f"Now: {message}" if active else f"At {incident['time']}: {message}",
            "node" if active else "history",
            time=None if active else text.epoch(incident["time"]),
            advice=None if incident["kind"] in (Kind.REAPED, Kind.REMEDIED) else incident["advice"],
            is_for_user=incident["cause"] == "logind" or bool(wording.own_part(incident)),
            record=incident,
        )

    def is_in_reach(self, question: Question) -> bool:
        """Whether its time lets it have caused the failure."""
        at = question.sighting.time
        since = at - BEFORE_SECONDS if at else question.now - RECENT_SECONDS
        return self.time is None or since <= self.time <= question.latest


def place_of(record: Json) -> Place:
    return record["mount"], record["scope"]
