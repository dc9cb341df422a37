"""Tells whether a mount's trouble was over before the job, or began only after it."""

from shmguard.explain.evidence import Candidate, Question, place_of
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.model.kinds import Kind

_BRIEF_SECONDS = 5  # of a life this short, the usage at its end tells all


def missed_the_job(candidate: Candidate, question: Question, *, names_it: bool) -> bool:
    """`names_it`: the incident has the job among its workloads, so it did not come before it."""
    run, incident, at = question.run, candidate.record, candidate.time
    if not (run and at):
        return False
    came_before = not names_it and at < (run["first_seen"] or 0)
    has_no_symptom = question.sighting.symptom == UNRECOGNISED
    if incident["kind"] == Kind.BAD_MOUNT:  # it was repaired, if the job made segments in it
        return bool(came_before and run["peak_bytes"] and has_no_symptom)
    is_fill = incident["kind"] == Kind.SPACE_LOW and incident["cause"] in ("full", "sparse")
    if not is_fill or run["used_bytes"] is None:
        return False
    # Sparse segments were about to fill all of it.
    height = incident["bytes"] if incident["cause"] == "full" else run["size_bytes"]
    # It had room again when the job failed. But a known error may date from the job's start.
    is_brief = run["last_seen"] - run["first_seen"] <= _BRIEF_SECONDS
    if came_before and (is_brief or has_no_symptom) and 2 * run["used_bytes"] < height:
        return True
    # Others filled it after the job's end. The incident names the job only for what it left.
    most = max(run["used_bytes"], run["peak_bytes"] or 0)
    return bool(at > run["ended_by"] and 2 * most < height)


def were_gone(told: Candidate, best: Candidate, found: list[Candidate], question: Question) -> bool:
    """Whether the leftovers in an earlier incident cannot have lasted until the failure."""
    figures, run, until = told.record["figures"], question.run, best.time or question.now
    left, since = figures["ended_bytes"], told.time or question.now
    if run and run["peak_bytes"] and since < (run["first_seen"] or 0):
        size = figures.get("size_bytes")
        if size and left + run["peak_bytes"] > size:
            return True
    between = (one.record for one in found if since < (one.time or question.now) <= until)
    return any(
        one["cause"] == "full" and one["figures"].get("used_bytes", left) < left
        for one in between
        if place_of(one) == place_of(told.record)
    )
