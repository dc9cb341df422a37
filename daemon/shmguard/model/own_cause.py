"""A job's own part in an incident, and what its owner can do about that without root."""

from collections.abc import Collection
from typing import NamedTuple

from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import HOST, Json

ANOTHER_HIT = "Another job was hit, and not this one. "

_MOST, _NEARLY_ALL = 0.5, 0.9
_USE_LESS = "Have it use less: fewer DataLoader workers, smaller batches, or files on a disk."
_COPY = (
    "Keep copies, and not the DataLoader's own tensors: outputs.append(labels.clone()). "
    "A larger mount would only fill later."
)
_RUN_AGAIN = (
    "Nothing in this job needs to change. If it failed, run it again, on another node or with one "
    "to itself. If this recurs, tell the node's administrator."
)
_END_IT = {"slurm": "cancel the job (scancel)", "pod": "delete the pod"}
_NEXT_TIME = {  # by the cause of a stuck exit
    "python_exit": "Have the program stop its threads and children in a `finally:` block.",
    "orphaned_worker": "Have the job end all its processes when one of them is killed.",
    "outlives_job": "Have the job stop what it has started before it ends.",
    "kernel": "Tell the node's administrator, because a driver or a filesystem did not answer.",
}
_SHUT_DOWN = (
    "Have the program shut its libraries and threads down before it exits, as with "
    "destroy_process_group(), or end it with os._exit() once its results are saved."
)


class Fill(NamedTuple):
    """What is known of the largest user of a mount that runs out. In bytes, or else in files."""

    uid: int | None
    is_job: bool
    amount: int
    counted: int  # of all users
    kept_tensors: int = 0  # if it keeps its batches


class Part(NamedTuple):
    sentence: str
    advice: str


def fill(record: Json) -> Fill | None:
    words = record.get("words", {})
    return Fill(*words["fill"]) if words.get("filler") and words.get("fill") else None


def _capacity(record: Json) -> float:
    return float(record["figures"].get("inodes") or record["figures"].get("size_bytes") or "inf")


def is_to_blame(names: Collection[str], record: Json) -> bool:
    """Whether this job keeps its batches, or had most of a mount that did run out."""
    if not (found := fill(record)) or record["words"]["filler"] not in names:
        return False
    if record["figures"].get("requested_bytes", 0) > _capacity(record):
        return False  # that would not have fitted anyway
    ran_out = record["kind"] == Kind.REFUSED or record["severity"] == Severity.CRITICAL
    return bool(found.kept_tensors) or (ran_out and found.amount >= _MOST * _capacity(record))


def in_a_shortage(names: Collection[str], record: Json, enlarge: str) -> Part | None:
    """None if the facts do not tell, or if `enlarge` is all that the owner needs."""
    found, capacity = fill(record) or Fill(None, False, 0, 0), _capacity(record)
    is_filler = record["words"].get("filler") in names
    is_hit = any(one["workload"] in names for one in record["victims"])
    hit_another = record["kind"] in (Kind.REFUSED, Kind.SIGBUS) and not is_hit
    where = ANOTHER_HIT * hit_another
    if is_filler and found.kept_tensors:
        held = f"it holds {found.kept_tensors} tensors that its DataLoader's workers made"
        return Part(f"{where}This job keeps its batches: {held}.", _COPY)
    if record["scope"] != HOST and not (record["scope"] or "").startswith("slurm:"):
        return None
    asked = record["figures"].get("requested_bytes", 0) if is_hit else 0
    own = found.amount if is_filler else 0
    used = found.counted or record["figures"].get("used_bytes", 0)
    is_alone = not hit_another and own + asked >= _NEARLY_ALL * (used + asked)
    is_large = is_to_blame(names, record) or (asked and own + asked >= _MOST * capacity)
    if asked > capacity or (is_alone and is_large):
        fix = f"{_USE_LESS} Or pass this on to the administrator. {enlarge}"
        return Part("The mount is too small for this job alone.", fix)
    # A count can be older than the fill, and so name one who had little to do with it.
    if not found.amount or found.counted + asked < _MOST * capacity:
        return None
    if not is_filler and found.is_job and found.amount >= _MOST * capacity:
        share = f"{found.amount / capacity:.0%}"
        return Part(f"Another job was to blame: it had {share} of the mount.", _RUN_AGAIN)
    if is_filler or asked > found.amount:
        need = "had the largest share" if is_filler else "asked for more than any other had"
        return Part(f"{where}This job {need}.", f"{_USE_LESS} Or give it a node to itself.")
    return Part("Other work had the largest share.", _RUN_AGAIN)


def in_a_stuck_exit(record: Json, on_the_node: str, *, over: bool) -> Part:
    """Once it is `over`, its pid is dead, or has gone to another process."""
    next_time = _NEXT_TIME.get(record["cause"], _SHUT_DOWN)
    if over:
        return Part("", next_time)
    (process, *_), cause = record["victims"], record["cause"]
    end_it = _END_IT.get(process["workload"].partition(":")[0])
    if not end_it or cause in ("kernel", "outlives_job"):
        return Part("", on_the_node)
    return Part("", f"If its work is done, {end_it}. {next_time} On the node: {on_the_node}")
