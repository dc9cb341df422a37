"""Candidates from incidents and active problems that fit the error's symptom, user and time.

One confirms the cause if it suffices for the error, and has a tie to the job ("match" in JSON):

name      it covers a segment that is named on any line of the log
pid       it hit a pid that is in the log, or in one of the log's names
workload  it hit that job, or that job caused it
time      it lies near the failure, and is that user's or concerns the whole mount or node
now       the log has no time, and a fault of the asker's /dev/shm would cause the same error now
"""

import re
from dataclasses import replace
from functools import partial

from shmguard import text
from shmguard.explain import timeline
from shmguard.explain.evidence import CAUSES, SYMPTOMS, Candidate, Evidence, Question, place_of
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.model import own_cause, wording
from shmguard.model.kinds import BLOWS, REMOVALS, SUDDEN, Kind, Severity, cause_row, row
from shmguard.model.records import HOST, NAMES_SHOWN, Json

_TIES = ("name", "pid", "workload", "time", "now", None)  # the firmest first
_SAME_SECONDS = 300  # of incidents this close together, the more direct cause comes first


def _by_its_names(question: Question, evidence: Evidence) -> Question:
    """The making of a name in the log tells whose job it was, and where."""
    for change in evidence.changes:
        if change["op"] == "create" and change["name"] in question.generated:
            sighting = question.sighting
            # An allocation fails as its segment is made, and our clock has no zone to mistake.
            if sighting.symptom == "no_space" and change["name"] in sighting.names:
                sighting = replace(sighting, time=text.epoch(change["time"]))
            made_in = place_of(change)
            question = replace(question, sighting=sighting, uid=change["uid"], made_in=made_in)
    return question


def _is_its_call(question: Question, cause: Json) -> bool:
    return "calls" in cause and bool(re.search(cause["calls"], question.sighting.line or ""))


def _was_not_seen_to_hit(incident: Json, question: Question) -> bool:
    """An incident also names the jobs that had only made its segments, and may be long gone."""
    own, victims = question.run and question.run["workload"], incident["victims"]
    if incident["kind"] not in BLOWS or (incident["kind"] in SUDDEN and incident["scope"] == own):
        return False
    is_whole = 0 < len(victims) < NAMES_SHOWN or incident["kind"] not in REMOVALS
    only_made = question.is_named_by(incident) and all(one["workload"] != own for one in victims)
    return bool(incident["severity"] == Severity.INFO or (is_whole and only_made))


def _could_cause(question: Question, incident: Json) -> bool:
    sighting, cause = question.sighting, cause_row(incident)
    if "explains" not in cause or sighting.symptom not in (UNRECOGNISED, *cause["explains"]):
        return False
    called = [c for c in row(incident["kind"])["causes"].values() if _is_its_call(question, c)]
    if called and cause not in called:  # the error points to another cause of that kind
        return False
    if named := sighting.cause:
        return cause["explained_as"] in (named, *CAUSES[named].get("borne_out_by", ()))
    if incident["kind"] not in REMOVALS:
        return True
    if _was_not_seen_to_hit(incident, question) and not timeline.ended_with(incident, question):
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
    is_guess = incident["inferred"] and kind != Kind.REFUSED  # that one the failure bears out
    if is_guess or SYMPTOMS[sighting.symptom].get("vague") or cause_row(incident).get("only_warns"):
        return False
    if _was_not_seen_to_hit(incident, question):
        return False
    if sighting.symptom == UNRECOGNISED:  # it takes a blow to the job itself
        return (
            kind in BLOWS and candidate.tie != "time" and (kind != Kind.REFUSED or question.is_lost)
        )
    if kind == Kind.IPC_LIMIT:
        is_reached = incident["figures"]["used"] >= incident["figures"]["limit"]
        if not (is_reached and _is_its_call(question, cause_row(incident))):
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


def _is_its_own(incident: Json, question: Question, here: str, has_pid: bool) -> bool | None:
    """Whether it befell the job's user or mount. None if that cannot be told."""
    uid, scope, own_uid = incident["uid"], incident["scope"], question.job_uid
    if question.is_named_by(incident):
        return True
    is_blow = incident["kind"] in BLOWS and not _was_not_seen_to_hit(incident, question)
    # A job with no record may have run under another name, so the log's own names and pids count.
    is_in_log = question.generated.intersection(incident["covered"]) or has_pid
    is_known = question.run or (question.is_unrecorded and not is_in_log)
    hit_another = is_known and is_blow and incident["workloads"]
    # A removal lists only the first of its victims, and a log may tell of one more.
    if hit_another and (incident["kind"] not in REMOVALS or not question.sighting.line):
        return False
    if (uid is not None and own_uid not in (None, uid)) or not question.could_have_used(incident):
        return False
    shared = uid is None and (scope or HOST) == here
    if question.place or shared or (uid is not None and uid == own_uid):
        return True
    return None if own_uid is None else False


def _weigh(candidate: Candidate, question: Question, evidence: Evidence) -> Candidate | None:
    """The candidate with its tie to the job, or None if it is about something else."""
    incident, sighting = candidate.record, question.sighting
    scope, kind = incident["scope"], incident["kind"]
    has_pid = any(victim["pid"] in question.pids for victim in incident["victims"])
    its_own = _is_its_own(incident, question, evidence.scope, has_pid)
    if its_own is False or timeline.missed_the_job(candidate, question, evidence):
        return None
    at, names_it = candidate.time or question.now, question.is_named_by(incident)
    timely, near = candidate.is_in_reach(question), question.is_near(at)
    # A container has pids of its own, so there a different pid rules nothing out.
    one_process = kind in (Kind.SIGBUS, Kind.OOM_KILL, Kind.STUCK_EXIT)
    other_pid = one_process and question.pids and not has_pid and scope in (HOST, None)
    is_over = kind in SUDDEN and ((sighting.time and not near) or at < question.earliest)
    repeatable = SYMPTOMS[sighting.symptom].get("repeatable") and not sighting.guessed
    any_time = sighting.time is None or question.loose_time
    hit_then = near or (kind in BLOWS and any_time) or (kind in REMOVALS and timely)
    its_doing = question.run and own_cause.is_to_blame([question.run["workload"]], incident)
    if question.completed and not (its_doing or (names_it and kind in BLOWS)):
        return None
    if question.generated.intersection(incident["covered"]) and (
        hit_then or question.generated.intersection(incident["covered"], sighting.names)
    ):
        tie = "name"
    elif has_pid and (near or any_time):
        tie = "pid"
    elif (names_it and hit_then and (timely or kind in BLOWS)) or (its_doing and timely):
        tie = "workload"
    elif other_pid or is_over or not timely:
        return None
    elif near and its_own:
        tie = "time"
    elif candidate.time is None and its_own and repeatable and sighting.time is None:
        tie = "now"
    elif sighting.symptom == UNRECOGNISED and not timeline.was_going_on(candidate, question):
        return None
    else:
        return candidate
    # Only its name shows that a removal took this segment, and pids come round again.
    unproven = kind in REMOVALS and sighting.names
    stale = tie == "pid" and not one_process and not timely
    tied = replace(candidate, tie=tie)
    return replace(tied, confirmed=_suffices(tied, question, evidence) and not (unproven or stale))


def _with_fillers(best: Candidate, found: list[Candidate], question: Question) -> Candidate:
    """Who had filled the mount decides the fix, whichever incident tells of the failure."""
    own, at = question.run and question.run["workload"], best.time or question.now
    found = [one for one in found if place_of(one.record) == place_of(best.record)]
    found = [one for one in found if at <= wording.until(one.record) or one is best]
    for one in (one for one in found if one.tie and wording.own_part(one.record)):
        story = best.story if one is best else f"{best.story} {wording.own_part(one.record)}"
        return replace(best, story=story, advice=one.advice, is_for_user=True)
    for one in found:
        figures, name = one.record["figures"], one.record["figures"].get("ended_workload")
        if not figures.get("ended_bytes") or (name and name == own):
            continue
        story = best.story
        # Of a whole mount's incident a user gets the figures, and a message that names no job.
        if one is not best or not one.record["workloads"]:
            maker = f", most of it {name}" if name else ""
            plain = wording.without_leftovers(best.record)
            story = Candidate.of(plain, active=best.source == "node").story
            story += f" Jobs that had ended left {text.size(figures['ended_bytes'])} there{maker}."
        if one is not best and (fix := wording.reap_fix(figures)):
            return replace(best, story=story, advice=f"{fix}{best.advice}")
        return replace(best, story=story)
    return best


def candidates(question: Question, evidence: Evidence) -> list[Candidate]:
    """The firmest first."""
    question = _by_its_names(question, evidence)
    sighting, could_cause = question.sighting, partial(_could_cause, question)
    found = [timeline.active(c, question, evidence) for c in evidence.conditions if could_cause(c)]
    found += map(Candidate.of, filter(could_cause, evidence.incidents))
    weighed = (_weigh(one, question, evidence) for one in found)

    def rank(one: Candidate) -> tuple[float, ...]:
        apart = abs((one.time or question.now) - (sighting.time or question.now))
        explains, is_mild = cause_row(one.record)["explains"], one.record["kind"] not in BLOWS
        directness = explains.index(sighting.symptom) if sighting.symptom in explains else is_mild
        return not one.confirmed, _TIES.index(one.tie), apart // _SAME_SECONDS, directness, apart

    ranked = sorted(filter(None, weighed), key=rank)
    if ranked and ranked[0].cause == "full":
        ranked[0] = _with_fillers(ranked[0], ranked, question)
    return ranked
