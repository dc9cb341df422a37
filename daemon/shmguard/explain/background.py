"""What the node shows beside the candidates: facts that prove nothing alone, or rule one out."""

from collections.abc import Iterator

from shmguard import text
from shmguard.explain.evidence import NEAR_SECONDS, SYMPTOMS, Evidence, Question, place_of
from shmguard.model.gauge import STEP_SECONDS
from shmguard.model.kinds import Kind
from shmguard.model.label import Label
from shmguard.model.records import DEV_SHM, Json, Workload

_ROOMY = 0.5  # usage is sampled, so a mount that got fuller may have been full between two samples


def workload(run: Json) -> str:
    return Workload(run["workload"], label=Label(run["name"])).in_words


def _usage(used: int, size: int) -> str:
    share = f" of {text.size(size)} ({used / size:.0%})" if size else ", with no size limit"
    return text.size(used) + share


def of_the_job(run: Json) -> Iterator[tuple[str, str]]:
    name, ended_by = workload(run), run["ended_by"]
    if run["first_seen"]:
        end = "It has not been seen to end."
        if ended_by:
            last, missed = map(text.timestamp, (run["last_seen"], ended_by))
            end = f"It ended between {last} and {missed}."
        first = text.timestamp(run["first_seen"])
        yield "history", f"{name} was first seen here at {first}. {end}"
    if run["peak_bytes"]:
        yield "history", f"Its shared memory peaked at {text.size(run['peak_bytes'])} or more."
    else:
        yield "history", "It was not seen to use any bytes of shared memory."
    if run["used_bytes"] is not None:
        held = _usage(run["used_bytes"], run["size_bytes"])
        yield "history", f"As it ended, {run['mount']} held up to {held}."


def of_the_node(symptom: str, question: Question, evidence: Evidence) -> Iterator[tuple[str, str]]:
    here = path, _ = evidence.place(question)
    if SYMPTOMS[symptom].get("show_usage"):
        peaks = (peak for peak in evidence.peaks if place_of(peak) == here)
        if peak := max(peaks, key=lambda peak: peak["bytes"], default=None):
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


def _had_room(question: Question, evidence: Evidence) -> str | None:
    sighting, here = question.sighting, evidence.place(question)
    wanted = sighting.size_bytes or 0
    if sighting.symptom == "no_space" and not (wanted or sighting.guessed):
        return None  # a refused allocation leaves no trace, and this one may have been huge
    highs = [(place_of(peak), peak["bytes"], peak["size"]) for peak in evidence.peaks]
    ago = question.now - (sighting.time or question.now)
    for mount in evidence.mounts:  # the last minutes are not in the history yet
        if (recent := mount.get("recent")) and ago <= (len(recent) + 1) * STEP_SECONDS:
            highs.append((place_of(mount), max(recent), mount["size_bytes"]))
    own = [(used, size) for place, used, size in highs if place == here]
    # A job that is not known may have run in any container.
    every = own if question.run else [(used, size) for _, used, size in highs]
    if not own or any(size and used + wanted > _ROOMY * size for used, size in every):
        return None
    when = "around that time" if sighting.time else "of late"
    return f"{here[0]} was not full: {when} the daemon saw it hold at most {_usage(*max(own))}."


def _was_open(question: Question, evidence: Evidence) -> str | None:
    here, failed_at = evidence.place(question), question.sighting.time
    if not evidence.watched or here != (DEV_SHM, evidence.scope):
        return None
    if "EROFS" in question.sighting.errors:  # it was read-only as the job saw it
        return None
    if failed_at and failed_at < question.now - NEAR_SECONDS and not evidence.peaks:
        return None  # the daemon may not have run then
    reports = (*evidence.incidents, *evidence.conditions)
    if any(one["kind"] == Kind.BAD_MOUNT and one["scope"] in (here[1], None) for one in reports):
        return None
    return f"The mode of {DEV_SHM} is right, and the daemon has seen no fault of that mount."


def ruled_out(question: Question, evidence: Evidence) -> dict[str, str]:
    """Each cause that the node's own state speaks against, with the reason."""
    found = {"full": _had_room(question, evidence), "bad_mount": _was_open(question, evidence)}
    return {cause: why for cause, why in found.items() if why}
