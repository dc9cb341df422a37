"""What the node shows beside the candidates: facts that prove nothing alone, or rule one out."""

from collections.abc import Iterator

from shmguard import text
from shmguard.explain.evidence import SYMPTOMS, Evidence, Question, place_of
from shmguard.model.kinds import Kind, cause_row
from shmguard.model.records import HOST, Json

_ROOMY = 0.5  # usage is sampled, so a mount that got fuller may have been full between two samples


def _usage(used: int, size: int) -> str:
    share = f" of {text.size(size)} ({used / size:.0%})" if size else ", with no size limit"
    return text.size(used) + share


def of_the_job(run: Json, question: Question) -> Iterator[str]:
    if run["first_seen"]:
        end = "It has not been seen to end."
        if run["ended_by"]:
            last, missed = map(text.timestamp, (run["last_seen"], run["ended_by"]))
            end = f"It ended {f'at {last}' if last == missed else f'between {last} and {missed}'}."
        first = text.timestamp(run["first_seen"])
        yield f"{question.job_in_words} was first seen here at {first}. {end}"
    if run["peak_bytes"]:  # seen only at a census, as is its end
        yield f"Its shared memory peaked at {text.size(run['peak_bytes'])} or more."
    else:
        yield "It was not seen to use any bytes of shared memory."
    if (used := run["used_bytes"]) is not None:
        yield f"As it ended, {run['mount']} held up to {_usage(used, run['size_bytes'])}."


def of_the_node(symptom: str, question: Question, evidence: Evidence) -> Iterator[tuple[str, str]]:
    here = path, scope = evidence.place(question)
    path = f"The node's {path}" if scope == HOST else f"{path} of {scope}"
    if SYMPTOMS[symptom].get("show_usage"):
        for peak in (peak for peak in evidence.peaks if place_of(peak) == here):
            held, hour = _usage(peak["bytes"], peak["size"]), text.timestamp(peak["hour"])
            yield "history", f"{path} peaked at {held} in the hour from {hour}."
        for mount in (mount for mount in evidence.mounts if place_of(mount) == here):
            yield "node", f"{path} now holds {_usage(mount['used_bytes'], mount['size_bytes'])}."
    if symptom == "fd_limit" and evidence.open_files:
        soft, hard = evidence.open_files
        yield "node", f"This shell may open {soft} files (at most {hard}). The job's may differ."
    if symptom == "map_limit" and evidence.max_map_count:
        yield "node", f"vm.max_map_count is {evidence.max_map_count}."
    if "logind" in SYMPTOMS[symptom]["likely"] and evidence.remove_ipc is not None:
        effect = "yes: a logout removes" if evidence.remove_ipc else "no: a logout now leaves"
        yield "node", f"logind runs with RemoveIPC={effect} the user's shared memory."


def unseen(question: Question, evidence: Evidence) -> Iterator[str]:
    """Whatever could hide what harmed the job. While there is any, nothing is ruled out."""
    yield from evidence.blind_spots
    if evidence.since and evidence.since > question.earliest:
        yield f"all that happened before the daemon's start at {text.timestamp(evidence.since)}"
    if evidence.since and not (evidence.finds_private or question.place):
        yield "the /dev/shm of a container: the daemon watches only the paths that it was given"
    if question.sighting.sampled:
        yield "every line of the log: of the many that are alike, only some were read"


def _reports(question: Question, evidence: Evidence) -> Iterator[Json]:
    """Of the job's time, and of every mount that it could have used."""
    begun, over = question.earliest, question.latest
    past = (one for one in evidence.incidents if begun <= text.epoch(one["time"]) <= over)
    return filter(question.could_have_used, (*past, *evidence.conditions))


def _had_room(question: Question, evidence: Evidence) -> str | None:
    wanted = question.sighting.size_bytes or 0
    if not wanted and question.sighting.symptom != "bus_error":
        return None  # a refused allocation leaves no peak, and this one may have been huge
    if any(cause_row(one).get("explained_as") == "full" for one in _reports(question, evidence)):
        return None
    highs = [(used, size) for _, used, size in evidence.highs(question)]
    if not highs or any(size and used + wanted > _ROOMY * size for used, size in highs):
        return None
    fullest = _usage(*max(highs, key=lambda high: high[1] and high[0] / high[1]))
    return f"The fullest mount that the job could have used was seen to hold {fullest}."


def _was_open(question: Question, evidence: Evidence) -> str | None:
    if "EROFS" in question.sighting.errors or not evidence.highs(question):
        return None  # it was read-only as the job saw it, or no daemon ran then
    reports = filter(question.could_have_used, (*evidence.incidents, *evidence.conditions))
    if any(one["kind"] == Kind.BAD_MOUNT for one in reports):
        return None
    return "No fault was seen on any mount that the job could have used."


def against(question: Question, evidence: Evidence) -> dict[str, str]:
    """Each cause that the node's own state speaks against, with the reason."""
    found = {"full": _had_room(question, evidence), "bad_mount": _was_open(question, evidence)}
    return {cause: why for cause, why in found.items() if why}
