"""From a symptom and the evidence to a cause and its fix. A guess is always called one."""

import re
from collections.abc import Iterator
from dataclasses import replace

from shmguard import text
from shmguard.explain import background, by_circumstance, by_name
from shmguard.explain.evidence import CAUSES, SYMPTOMS, Candidate, Evidence, Question, place_of
from shmguard.explain.origin import Elsewhere
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.model import own_cause, wording
from shmguard.model.kinds import Kind, cause_row
from shmguard.model.records import Json
from shmguard.policy.advice import word

_MOST_CANDIDATES = 5


def _without_symptom(question: Question, evidence: Evidence) -> tuple[str, list[Candidate]]:
    """For a bare name, a job with no log, or a wording that is not known."""
    if existing := list(by_name.existing(question, evidence)):
        return "name_exists", [replace(one, cause="exists", confirmed=True) for one in existing]
    if removal := by_name.removal(question, evidence):
        return "name_missing", [removal]
    if question.sighting.names and not question.run:
        return UNRECOGNISED, []
    found = by_circumstance.candidates(question, evidence)
    if found and found[0].confirmed:
        return cause_row(found[0].record)["explains"][0], found
    return UNRECOGNISED, found


def _investigate(question: Question, evidence: Evidence) -> tuple[str, list[Candidate]]:
    """The symptom, which evidence can correct where the log left it open, and its candidates."""
    sighting, symptom = question.sighting, question.sighting.symptom
    if symptom == UNRECOGNISED:
        return _without_symptom(question, evidence)
    if sighting.cause and CAUSES[sighting.cause].get("stated"):
        return symptom, [Candidate(sighting.cause, CAUSES[sighting.cause]["is"], "log", None, True)]
    removal = by_name.removal(question, evidence)
    existing = list(by_name.existing(question, evidence))
    if removal and symptom in ("name_missing", "nccl_system_error"):
        return symptom, [removal]
    # A library removes a segment that it failed to set up, so its own unlink corrects no guess.
    is_open = sighting.guessed or symptom == "leak_warning"
    if is_open and removal and removal.confirmed and removal.cause != "own":
        return "name_missing", [removal]
    if symptom == "name_exists":
        return symptom, existing
    found = by_circumstance.candidates(question, evidence)
    if symptom == "permission":
        found += by_name.forbidden(question, evidence)
    elif symptom == "name_missing":  # it is there, but perhaps not where the job looked
        found += (replace(one, cause="elsewhere", confirmed=False) for one in existing)
    elif symptom == "fd_limit" and not sighting.guessed:  # the error states its cause
        cause = "file_max" if "ENFILE" in sighting.errors else "open_files"
        found.append(Candidate(cause, CAUSES[cause]["is"], "log", confirmed=True))
    elif symptom == "fd_limit":
        for other in ("name_missing", "permission"):
            as_other = replace(question, sighting=replace(sighting, symptom=other))
            others = by_circumstance.candidates(as_other, evidence)
            found += (replace(one, confirmed=False) for one in others)
    return symptom, sorted(found, key=lambda one: (not one.confirmed, not one.tie))


def _advice(best: Candidate, question: Question, evidence: Evidence) -> str:
    cause, without_root = best.cause, CAUSES[best.cause].get("without_root")
    fix: str = best.advice or CAUSES[cause]["fix"]
    if without_root and not (question.as_root or best.is_for_user):
        fix = wording.beside(fix, f"Without root: {without_root.format(user=word(question.user))}")
    if cause == "logind" and evidence.remove_ipc is False:
        return f"RemoveIPC is off now, so a new run is safe. If it comes back on: {fix}"
    return fix


def _clues(symptom: str, question: Question) -> list[str]:
    """The causes that the text around the error points to, unless its signature names one."""
    clues = {} if question.sighting.cause else SYMPTOMS[symptom].get("clues", {})
    return [cause for cause, clue in clues.items() if re.search(clue, question.sighting.context)]


def _likely(symptom: str, question: Question, evidence: Evidence, weak: Json) -> list[Candidate]:
    """Those with a clue, then the most common, and last those that the node speaks against."""
    named = question.sighting.cause
    causes = [named] if named else [*_clues(symptom, question), *SYMPTOMS[symptom]["likely"]]
    if "full" in causes and "full" in weak and not question.run:
        causes.insert(causes.index("full") if symptom == "no_space" else len(causes), "other_mount")
    is_off = evidence.remove_ipc is False  # it may have been on at the time
    causes = sorted(dict.fromkeys(causes), key=lambda c: c in weak or (is_off and c == "logind"))
    return [Candidate(cause, CAUSES[cause]["is"], "log") for cause in causes]


def _without_cause(question: Question, evidence: Evidence) -> Candidate:
    key = "none_seen" if evidence.blind_spots else "no_incident"
    if question.has_log:
        key = "unknown_name" if question.sighting.names else "no_symptom"
    elif question.completed or not question.run:
        key = "completed" if question.completed else "no_record"
    return Candidate(key, CAUSES[key]["is"].format(workload=question.job_in_words), "log")


def _in_words(symptom: str, best: Candidate, question: Question, *, was_seen: bool) -> str:
    means, story = SYMPTOMS[symptom]["means"], best.story
    if question.sighting.guessed:
        means = f"The message leaves out why or where it failed, so {symptom} is only a guess."
    elif question.is_lost:
        means = "The job failed soon after a fault of its shared memory, and counts as lost."
    elif not question.has_log:
        means = "No incident is known to have ended the job."
    if question.completed and symptom == UNRECOGNISED and was_seen:
        return f"{CAUSES['completed']['is']} This happened while it ran. {story}"
    is_refused = best.record.get("kind") == Kind.REFUSED and own_cause.ANOTHER_HIT not in story
    if is_refused and symptom == UNRECOGNISED:
        story += " A program can also fall back, and go on."
    if best.confirmed or (symptom == UNRECOGNISED and not was_seen):
        return f"{means} {story}" if symptom == "not_shm" else story
    doubt = "Possible" if best.tie else "Possible, though nothing in the log ties it to this job"
    return f"{means} The cause is unconfirmed. {doubt if was_seen else 'Most likely'}: {story}"


def _elsewhere(question: Question, symptom: str, found: list[Candidate]) -> Elsewhere | None:
    """A record of the log's own names or pids outweighs any sign that the job ran elsewhere."""
    if question.elsewhere and question.elsewhere.workload:
        is_here = any(one.confirmed and one.tie in ("name", "pid") for one in found)
    else:  # a host's name is a weak sign, as a container has one of its own
        is_here = "needs_no_node" in SYMPTOMS[symptom] or any(c.tie or c.confirmed for c in found)
    return None if is_here else question.elsewhere


def _item(source: str, words: str, tie: str | None = None, incident: str | None = None) -> Json:
    """An entry of "evidence". `incident` is an id as in `shmguard events`."""
    return {"source": source, "message": text.printable(words), "match": tie, "incident": incident}


def _facts(found: list[Candidate], question: Question) -> Iterator[Json]:
    # What was merely recent, or has another cause, would only cloud the answer.
    alike = (one for one in found[1:] if one.confirmed or (one.tie and one.cause == found[0].cause))
    for one in [*found[:1], *alike][:_MOST_CANDIDATES]:
        stored_id = one.record["id"] if one.source == "history" else None
        yield _item(one.source, one.story, one.tie, stored_id)
    if run := question.run:
        during = (one for one in run["incidents"] if text.epoch(one["time"]) <= question.latest)
        for other in {(one["kind"], one["cause"]): one for one in during}.values():
            if "explains" not in cause_row(other):
                yield _item("history", Candidate.of(other).story, "workload", other["id"])
        yield from (_item("history", fact) for fact in background.of_the_job(run, question))


def _job(run: Json) -> Json:
    times = ("first_seen", "last_seen", "ended_by")
    same = ("workload", "uid", "mount", "scope", "peak_bytes", "size_bytes", "used_bytes")
    return {
        **{key: run[key] for key in same},
        "workload_name": run["name"],
        **{key: run[key] and text.timestamp(run[key]) for key in times},
    }


def _as_the_job_saw_it(question: Question, evidence: Evidence) -> Evidence:
    """Each incident with that job's own part in it, and with no advice about a pid that is dead."""
    stuck = [one["victims"] for one in evidence.conditions if one["kind"] == Kind.STUCK_EXIT]
    run, alive = question.run, {process["pid"] for victims in stuck for process in victims}

    def seen(one: Json) -> Json:
        # If a refusal is the cause of a log's error, the job is the one that it hit.
        jobs = [run] if run else one["victims"] if one["kind"] == Kind.REFUSED else []
        if names := [job["workload"] for job in jobs if job["workload"]]:
            one = wording.for_job(names, one)
        if one["kind"] == Kind.STUCK_EXIT and alive.isdisjoint(p["pid"] for p in one["victims"]):
            return one | {"advice": own_cause.in_a_stuck_exit(one, "", over=True).advice}
        return one

    own = [one | {"covered": {}, "whole": False} for one in run["incidents"]] if run else []
    past = {one["id"]: seen(one) for one in (*own, *evidence.incidents)}
    return replace(
        evidence,
        incidents=list(past.values()),
        conditions=list(map(seen, evidence.conditions)),
        blind_spots=list(background.unseen(question, evidence)),
    )


def diagnose(question: Question, evidence: Evidence) -> Json:
    sighting, evidence = question.sighting, _as_the_job_saw_it(question, evidence)
    symptom, found = _investigate(question, evidence)
    elsewhere = _elsewhere(question, symptom, found)
    if elsewhere:  # nothing of this machine has any bearing, but for why it may have missed the job
        evidence = Evidence(blind_spots=() if elsewhere.nodes else evidence.blind_spots)
        symptom, found = _investigate(question, evidence)
    against, clues = background.against(question, evidence), _clues(symptom, question)
    # What only happened at some time loses to a clue, and to what the node shows of the job's time.
    found = [c for c in found if c.tie or c.cause in set(clues or [c.cause]).difference(against)]
    confirmed = bool(found and found[0].confirmed)
    likely = [] if confirmed else _likely(symptom, question, evidence, against)
    weak = sorted(against.keys() & {c.cause for c in likely} - {c.cause for c in found})
    ruled_out = [] if evidence.blind_spots else weak
    likely = [one for one in likely if one.cause not in ruled_out]
    best = next(iter(found + likely), None) or _without_cause(question, evidence)
    cause = _in_words(symptom, best, question, was_seen=bool(found))
    advice = _advice(best, question, evidence)
    others = [{"cause": one.story, "advice": _advice(one, question, evidence)} for one in likely]
    items = list(_facts(found, question))
    items += (_item("history", against[one]) for one in weak if one not in ruled_out)
    if symptom != UNRECOGNISED or found:
        if best.tie and best.record.get("mount"):
            question = replace(question, made_in=place_of(best.record))
        items += (_item(*fact) for fact in background.of_the_node(symptom, question, evidence))
    if not elsewhere and question.elsewhere and question.elsewhere.workload:  # perhaps mistyped
        items.append(_item("history", question.elsewhere.no_record))
    if elsewhere:
        ask = "To ask the node that ran it:" if elsewhere.nodes else "If another node ran it, ask:"
        cause = f"{elsewhere.in_words} {cause}" if question.has_log else elsewhere.in_words
        advice = f"{advice} {ask}" if question.has_log else ask
    return {
        "symptom": symptom,
        "cause": text.printable(cause),
        "confirmed": confirmed,
        "advice": text.printable(f"{advice} {elsewhere.command}" if elsewhere else advice),
        "evidence": items,
        "likely_causes": others,
        "ruled_out": [f"{CAUSES[one]['is_not']} {against[one]}" for one in ruled_out],
        "job": question.run and _job(question.run),
        "ask_elsewhere": elsewhere and elsewhere.command,
        "library": sighting.library,
        "line": sighting.line,
        "line_number": sighting.line_number,
        "time": text.timestamp(sighting.time) if sighting.time else None,
        "names": list(sighting.names),
        "pids": list(sighting.pids),
        "blind_spots": [text.printable(one) for one in evidence.blind_spots],
        "terminal": {  # which says nothing twice, and has the command on a line of its own
            "fix": advice,
            "elsewhere": "ask another node" if elsewhere and elsewhere.nodes else "no record here",
            "evidence": items[1:] if found else items,
            "others": others if found else others[1:],
        },
    }
