"""From a symptom and the evidence to a cause and its fix. A guess is always called one."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from shmguard import text
from shmguard.explain import background, by_circumstance, by_name
from shmguard.explain.evidence import CAUSES, SYMPTOMS, Candidate, Evidence, Question
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.model import wording
from shmguard.model.kinds import cause_row
from shmguard.model.records import Json
from shmguard.policy.advice import word

ASK = "To ask the node that ran it:"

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


def _advice(cause: str, question: Question, evidence: Evidence, recorded: str | None = None) -> str:
    fix, without_root = recorded or CAUSES[cause]["fix"], CAUSES[cause].get("without_root")
    # The advice in logind's incident already says what a user can do.
    if without_root and not question.as_root and not (recorded and cause == "logind"):
        own_fix = without_root.format(user=word(question.user))
        fix = f"{fix.removesuffix('.')}. Without root: {own_fix}"
    if cause == "logind" and evidence.remove_ipc is False:
        return f"RemoveIPC is off now, so run the job again. If it comes back on: {fix}"
    return fix


def _likely(
    symptom: str, question: Question, evidence: Evidence, excluded: Collection[str]
) -> list[str]:
    named = question.sighting.cause
    usual = [named] if named else SYMPTOMS[symptom]["likely"]
    causes = [cause for cause in usual if cause not in excluded]
    if "full" in usual and "full" in excluded and not question.run:
        causes.insert(0 if symptom == "no_space" else len(causes), "other_mount")
    if evidence.remove_ipc is False:
        causes.sort(key=lambda cause: cause == "logind")  # it may have been on at the time
    return causes


def _nothing_found(question: Question, evidence: Evidence) -> tuple[str, str]:
    if question.has_log:
        key = "unknown_name" if question.sighting.names else "no_symptom"
    else:
        key = "no_incident" if question.run else "no_record"
    name = background.workload(question.run) if question.run else ""
    return CAUSES[key]["is"].format(workload=name), _advice(key, question, evidence)


def _answer(
    symptom: str, best: Candidate | None, likely: list[str], question: Question, evidence: Evidence
) -> tuple[str, str]:
    """The cause and its fix, in words."""
    means = SYMPTOMS[symptom]["means"]
    if question.sighting.guessed:
        means = f"The message does not say why it failed, so {symptom} is only a guess."
    elif not question.has_log:
        means = "No incident is known to have ended the job."
    unconfirmed = f"{means} The cause is unconfirmed."
    if best is None:
        if symptom == UNRECOGNISED:
            return _nothing_found(question, evidence)
        usual = CAUSES[likely[0]]["is"]
        return f"{unconfirmed} Most likely: {usual}", _advice(likely[0], question, evidence)
    advice = _advice(best.cause, question, evidence, best.advice)
    if best.confirmed:
        return f"{means} {best.story}" if symptom == "not_shm" else best.story, advice
    doubt = "" if best.tie else ", though nothing in the log ties it to this job"
    return f"{unconfirmed} Possible{doubt}: {best.story}", advice


def _needs_root(best: Candidate | None, likely: list[str]) -> bool:
    if best and best.advice:
        return best.needs_root
    return any("sudo" in CAUSES[one] for one in ([best.cause] if best else likely[:1]))


def _is_elsewhere(question: Question, symptom: str, found: list[Candidate]) -> bool:
    """A record of the log's own names or pids outweighs any sign that the job ran elsewhere."""
    if question.elsewhere is None:
        return False
    if question.elsewhere.workload:
        return not any(one.confirmed and one.tie in ("name", "pid") for one in found)
    # A host's name is a weak sign, as a container has one of its own.
    return not any(one.tie or one.confirmed for one in found) and not (
        SYMPTOMS[symptom].get("needs_no_node")
    )


def _item(source: str, words: str, tie: str | None = None, incident: str | None = None) -> Json:
    return {"source": source, "message": text.printable(words), "match": tie, "incident": incident}


def _items(
    symptom: str, found: list[Candidate], question: Question, evidence: Evidence
) -> list[Json]:
    # What was merely recent would only cloud a confirmed cause.
    shown = [one for one in found if one.tie or not found[0].confirmed][:_MOST_CANDIDATES]
    items = [_item(one.source, one.story, one.tie, one.stored_id) for one in shown]
    if run := question.run:
        told = {one.stored_id for one in shown}
        latest = {(one["kind"], one["cause"]): one for one in run["incidents"]}
        for one in (one for one in latest.values() if one["id"] not in told):
            items.append(_item("history", Candidate.of(one).story, "workload", one["id"]))
        items += (_item(*fact) for fact in background.of_the_job(run))
    if symptom != UNRECOGNISED or found:
        items += (_item(*fact) for fact in background.of_the_node(symptom, question, evidence))
    return items


def _job(run: Json) -> Json:
    times = ("first_seen", "last_seen", "ended_by")
    same = ("workload", "uid", "mount", "scope", "peak_bytes", "size_bytes", "used_bytes")
    return {
        **{key: run[key] for key in same},
        "workload_name": run["name"],
        **{key: run[key] and text.timestamp(run[key]) for key in times},
    }


def _as_the_job_saw_it(question: Question, evidence: Evidence) -> tuple[Question, Evidence]:
    if not (run := question.run):
        return question, evidence

    def seen(incidents: Sequence[Json]) -> list[Json]:
        return [wording.for_job([run["workload"]], one) for one in incidents]

    return (
        replace(question, run=run | {"incidents": seen(run["incidents"])}),
        replace(evidence, incidents=seen(evidence.incidents), conditions=seen(evidence.conditions)),
    )


def diagnose(question: Question, evidence: Evidence) -> Json:
    question, evidence = _as_the_job_saw_it(question, evidence)
    sighting = question.sighting
    symptom, found = _investigate(question, evidence)
    elsewhere = question.elsewhere if _is_elsewhere(question, symptom, found) else None
    if elsewhere:  # nothing of this machine has any bearing
        evidence = Evidence()
        symptom, found = _investigate(question, evidence)
    against = background.ruled_out(question, evidence)
    excluded = {key: why for key, why in against.items() if key in SYMPTOMS[symptom]["likely"]}
    found = [one for one in found if one.tie or one.cause not in against]
    confirmed = bool(found) and found[0].confirmed
    if confirmed or any(one.cause in excluded for one in found):
        excluded = {}
    likely = [] if confirmed else _likely(symptom, question, evidence, excluded)
    best = next(iter(found), None)
    cause, advice = _answer(symptom, best, likely, question, evidence)
    others = [{"cause": CAUSES[c]["is"], "advice": _advice(c, question, evidence)} for c in likely]
    items = _items(symptom, found, question, evidence)
    if not elsewhere and question.elsewhere and question.elsewhere.workload:  # perhaps mistyped
        items.append(_item("history", question.elsewhere.no_record))
    if elsewhere and question.has_log:
        cause, advice = f"{elsewhere.in_words} {cause}", f"{advice} {ASK}"
    elif elsewhere:
        cause, advice = elsewhere.in_words, ASK
    has_story = best and (best.tie or not confirmed)  # then it is the first of the items
    return {
        "symptom": symptom,
        "cause": text.printable(cause),
        "confirmed": confirmed,
        "advice": text.printable(f"{advice} {elsewhere.command}" if elsewhere else advice),
        "evidence": items,
        "likely_causes": others,
        "ruled_out": [text.printable(why) for why in excluded.values()],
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
            "needs_root": _needs_root(best, likely) and not elsewhere,
            "evidence": items[1:] if has_story else items,
            "others": others if best else others[1:],
        },
    }
