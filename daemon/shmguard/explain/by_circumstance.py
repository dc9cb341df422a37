"""Candidates from incidents and active problems that fit the error's symptom, user and time."""

import re
from dataclasses import dataclass, replace
from functools import partial

from shmguard import text
from shmguard.explain import timeline
from shmguard.explain.evidence import (
    AFTER_SECONDS,
    CAUSES,
    NEAR_SECONDS,
    REMOVALS,
    SYMPTOMS,
    Candidate,
    Evidence,
    Question,
    place_of,
)
from shmguard.explain.logscan import Sighting
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.model import wording
from shmguard.model.incident import mount_fault
from shmguard.model.kinds import Kind, Severity, cause_row, row
from shmguard.model.records import HOST, NAMES_SHOWN, Json

_LAST_SECONDS = 60  # of a job, as in its epilog's notice
_STAMP_SECONDS = 3  # a log has whole seconds, and a busy daemon stamps an unlink late
_TIES = ("name", "pid", "workload", "time", "now", None)  # the firmest first
_DEATHS = (Kind.SIGBUS, Kind.OOM_KILL)
_BLOWS = (*REMOVALS, *_DEATHS, Kind.STUCK_EXIT)  # each has its victims


@dataclass(frozen=True)
class _Job:
    """Whose job it was, where and when, as far as that is known."""

    uid: int | None
    scope: str | None
    time: float | None
    incidents: frozenset[str]  # the ids of those that name its workload


def _job(question: Question, evidence: Evidence) -> _Job:
    sighting, run = question.sighting, question.run or {}
    incidents = frozenset(one["id"] for one in run.get("incidents", ()))
    job = _Job(question.job_uid, run.get("scope"), sighting.time, incidents)
    for change in evidence.changes:
        if change["op"] == "create" and change["name"] in question.generated:
            job = replace(job, uid=change["uid"], scope=change["scope"])
            # An allocation fails as its segment is made, and our clock has no zone to mistake.
            if sighting.symptom == "no_space" and change["name"] in sighting.names:
                job = replace(job, time=text.epoch(change["time"]))
    return job


def _is_its_call(sighting: Sighting, cause: Json) -> bool:
    return "calls" in cause and bool(re.search(cause["calls"], sighting.line or ""))


def _is_of_a_sibling(sighting: Sighting, incident: Json) -> bool:
    """Whether the error points to another cause of the incident's kind, and not to this one."""
    own, causes = cause_row(incident), row(incident["kind"])["causes"].values()
    return any(_is_its_call(sighting, one) for one in causes) and not _is_its_call(sighting, own)


def _was_not_seen_to_hit(incident: Json, question: Question) -> bool:
    """A removal also names the jobs that had only made what it took, and may be long gone."""
    if incident["kind"] not in REMOVALS:
        return False
    own, victims = question.run and question.run["workload"], incident["victims"]
    is_whole = 0 < len(victims) < NAMES_SHOWN
    only_made = own in incident["workloads"] and all(one["workload"] != own for one in victims)
    return bool(incident["severity"] == Severity.INFO or (is_whole and only_made))


def _ended_with(purge: Json, question: Question) -> bool:
    """A job can die before the daemon looks, or use a file without holding it, and so go unseen."""
    run, at = question.run, text.epoch(purge["time"])
    if not (run and run["ended_by"] and run["uid"] == purge["uid"]):
        return False
    had_failed = (question.sighting.time or at) < at - _STAMP_SECONDS
    since = max(run["first_seen"], run["last_seen"] - _LAST_SECONDS)
    return bool(since <= at <= run["ended_by"] and not had_failed)


def _could_cause(question: Question, incident: Json) -> bool:
    sighting, cause = question.sighting, cause_row(incident)
    if "explains" not in cause or sighting.symptom not in (UNRECOGNISED, *cause["explains"]):
        return False
    if _is_of_a_sibling(sighting, incident):
        return False
    if named := sighting.cause:
        return cause["explained_as"] in (named, *CAUSES[named].get("borne_out_by", ()))
    if incident["kind"] not in REMOVALS:
        return True
    if _was_not_seen_to_hit(incident, question) and not _ended_with(incident, question):
        return False  # the job was not running, or was not hurt
    if sighting.symptom == "sysv_removed":
        names = incident["segments"]
        return incident["count"] > len(names) or any(name.startswith("sysv-") for name in names)
    # One that is known to have taken only other names did not take this one.
    return not (sighting.symptom == "name_missing" and sighting.names and incident["whole"])


def _suffices(candidate: Candidate, question: Question, evidence: Evidence) -> bool:
    """Whether it brings this error about for certain, as a mount that is 80% full does not."""
    incident, sighting = candidate.record, question.sighting
    kind, critical = incident["kind"], incident["severity"] == Severity.CRITICAL
    if incident["inferred"] or SYMPTOMS[sighting.symptom].get("vague"):
        return False
    if cause_row(incident).get("only_warns") or _was_not_seen_to_hit(incident, question):
        return False
    if sighting.symptom == UNRECOGNISED:  # it takes a blow to the job itself
        return kind in _BLOWS and candidate.tie != "time"
    if kind == Kind.IPC_LIMIT:
        is_reached = incident["figures"]["used"] >= incident["figures"]["limit"]
        if not (is_reached and _is_its_call(sighting, cause_row(incident))):
            return False
    if error := cause_row(incident).get("error"):
        return error in sighting.errors
    if kind == Kind.INODES_LOW:
        return bool(critical)
    # A past incident marks a moment in a rise that went on. An active one shows all there is.
    if kind != Kind.SPACE_LOW or (critical and candidate.time):
        return True
    sizes_now = (m["size_bytes"] for m in evidence.mounts if place_of(m) == place_of(incident))
    size, used = incident["figures"].get("size_bytes") or next(sizes_now, 0), incident["bytes"]
    return bool(size and used and size - used < (sighting.size_bytes or min(size // 100, 2**20)))


def _is_its_own(incident: Json, job: _Job, question: Question, evidence: Evidence) -> bool | None:
    """Whether it befell the job's user or mount. None if that cannot be told."""
    uid, scope = incident["uid"], incident["scope"]
    if incident["id"] in job.incidents:
        return True
    is_blow = incident["kind"] in _BLOWS and not _was_not_seen_to_hit(incident, question)
    hit_another = question.run and is_blow and incident["workloads"]
    # A removal lists only the first of its victims, and a log may tell of one more.
    if hit_another and (incident["kind"] not in REMOVALS or not question.sighting.line):
        return False
    if uid is not None and job.uid not in (None, uid):
        return False
    if scope is not None and job.scope not in (None, scope):
        return False
    shared = uid is None and (scope or HOST) == evidence.scope
    if job.scope is not None or shared or (uid is not None and uid == job.uid):
        return True
    return None if job.uid is None else False


def _weigh(
    candidate: Candidate, job: _Job, question: Question, evidence: Evidence
) -> Candidate | None:
    """The candidate with its tie to the job, or None if it is about something else."""
    incident, sighting = candidate.record, question.sighting
    scope, kind = incident["scope"], incident["kind"]
    if (its_own := _is_its_own(incident, job, question, evidence)) is False:
        return None
    if timeline.missed_the_job(candidate, question, names_it=incident["id"] in job.incidents):
        return None
    at = candidate.time or question.now
    near = job.time is not None and abs(at - job.time) <= NEAR_SECONDS
    has_pid = any(victim["pid"] in question.pids for victim in incident["victims"])
    # A container has pids of its own, so there a different pid rules nothing out.
    one_process = kind in (*_DEATHS, Kind.STUCK_EXIT)
    other_pid = one_process and question.pids and not has_pid and scope in (HOST, None)
    timely = candidate.is_in_reach(job.time, question.now)
    repeatable = SYMPTOMS[sighting.symptom].get("repeatable") and not sighting.guessed
    any_time = job.time is None or question.loose_time
    hit_then = near or (kind in _BLOWS and any_time) or (kind in REMOVALS and timely)
    if question.generated.intersection(incident["covered"]) and (
        hit_then or question.generated.intersection(incident["covered"], sighting.names)
    ):
        tie = "name"
    elif has_pid and (near or any_time):
        tie = "pid"
    elif incident["id"] in job.incidents and hit_then:
        tie = "workload"
    elif other_pid or not timely or (kind in _DEATHS and job.time and not near):
        return None
    elif near and its_own:
        tie = "time"
    elif candidate.time is None and its_own and repeatable and job.time is None:
        tie = "now"
    elif sighting.symptom == UNRECOGNISED and not _was_going_on(candidate, job, question):
        return None
    else:
        return candidate
    # Only its name shows that a removal took this segment, and pids come round again.
    unproven = kind in REMOVALS and sighting.names
    stale = tie == "pid" and not one_process and not timely
    tied = replace(candidate, tie=tie)
    return replace(tied, confirmed=_suffices(tied, question, evidence) and not (unproven or stale))


def _was_going_on(candidate: Candidate, job: _Job, question: Question) -> bool:
    """With no symptom to go by, most of a day's incidents would only be noise."""
    if candidate.time is None:
        return job.time is None
    if job.time is None:
        return question.now - candidate.time <= AFTER_SECONDS
    # A mount stays full with no further incident. Its peak tells whether it did.
    is_earlier_fill = candidate.record["kind"] == Kind.SPACE_LOW and candidate.time < job.time
    if is_earlier_fill and (run := question.run) and run["used_bytes"] is not None:
        is_earlier_fill = run["used_bytes"] >= candidate.record["bytes"]
    return is_earlier_fill or abs(candidate.time - job.time) <= NEAR_SECONDS


def _active(problem: Json, job: _Job, evidence: Evidence) -> Candidate:
    """A mount that was reported broken before the job failed, and still is, was broken then."""
    candidate = Candidate.of(problem, active=True)
    if job.time and problem["kind"] == Kind.BAD_MOUNT:
        reports = (one for one in evidence.incidents if mount_fault(one) == mount_fault(problem))
        if any(text.epoch(one["time"]) < job.time for one in reports):
            return replace(candidate, time=job.time)
    return candidate


def _with_leftovers(best: Candidate, found: list[Candidate], question: Question) -> Candidate:
    """A mount that ended jobs had filled needs a reap, whichever incident tells of the failure."""
    own = question.run and question.run["workload"]
    for one in found:
        figures = one.record["figures"]
        name = figures.get("ended_workload")
        if place_of(one.record) != place_of(best.record) or not figures.get("ended_bytes"):
            continue
        if (name and name == own) or timeline.were_gone(one, best, found, question):
            continue
        story = best.story
        # Of a whole mount's incident a user gets the figures, and a message that names no job.
        if one is not best or not one.record["workloads"]:
            maker = f", most of it {name}" if name else ""
            plain = wording.without_leftovers(best.record)
            story = Candidate.of(plain, active=best.source == "node").story
            story += f" Jobs that had ended left {text.size(figures['ended_bytes'])} there{maker}."
        if one is not best and (fix := wording.reap_fix(figures)):
            return replace(best, story=story, advice=f"{fix}{best.advice}", needs_root=True)
        return replace(best, story=story)
    return best


def candidates(question: Question, evidence: Evidence) -> list[Candidate]:
    """The firmest first."""
    job, sighting = _job(question, evidence), question.sighting
    could_cause = partial(_could_cause, question)
    found = [_active(one, job, evidence) for one in filter(could_cause, evidence.conditions)]
    found += map(Candidate.of, filter(could_cause, evidence.incidents))
    weighed = (_weigh(one, job, question, evidence) for one in found)

    def rank(one: Candidate) -> tuple[float, ...]:
        apart = abs((one.time or question.now) - (job.time or question.now))
        explains = cause_row(one.record)["explains"]
        directness = explains.index(sighting.symptom) if sighting.symptom in explains else 0
        return not one.confirmed, _TIES.index(one.tie), apart // NEAR_SECONDS, directness, apart

    ranked = sorted(filter(None, weighed), key=rank)
    if ranked and ranked[0].cause == "full":
        ranked[0] = _with_leftovers(ranked[0], ranked, question)
    return ranked
