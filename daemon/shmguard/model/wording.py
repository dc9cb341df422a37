"""Makes an incident's sentences for one reader: root, a user, a job or a pod.

It works on a record, which is an incident's JSON with its "words": the parts that a rule gave.
A record that release 0.2.0 or an earlier one stored has only the sentences that root read.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from shmguard import text
from shmguard.model import own_cause
from shmguard.model.kinds import Kind, Remedy, cause_row, row
from shmguard.model.records import HOST, NAMES_SHOWN, Json, Process, Workload

FOR_ADMINISTRATOR = "Commands with sudo are for the node's administrator."
# Short, because the rest of the fix must still fit in a job's AdminComment.
BY_HAND = (
    "Data, and what leaks.keep matches, is for its owner to delete: see `shmguard ls`. A file that "
    "jobs share can be reaped after leaks.min_age, or with `sudo shmguard reap --min-age 0`."
)
OWN_DATA = "the user's own data. If they can spare it:"

_ANOTHER = "another workload"
_ASK = "Tell the node's administrator."
_MOST_LISTED = 3
_SHORTAGES = ("full", "inodes", "allocation", "page_fault")  # causes: a mount had no room
_PUBLIC = (  # the fields that go with a summary
    *("id", "time", "kind", "severity", "mount", "scope", "cause", "figures", "forecast"),
    *("scope_name", "count", "bytes", "repeats", "inferred"),
)
_OF_WORKLOADS = ("workloads", "workload_names", "workload_images")
# Only root reads these: the command deletes the data of one user, who may not be the reader.
_OF_OWN_FILES = ("own_files_bytes", "own_files_command")
_OF_LEFTOVERS = ("ended_bytes", "ended_workload", "reapable_bytes", "reap_command", *_OF_OWN_FILES)


class Named(NamedTuple):
    """Words that only root, this user and this workload may read."""

    words: str
    uid: int | None
    workload: str | None


Parts = Sequence[str | Named]


class Reader(NamedTuple):
    uid: int | None  # None for a pod, because pods share uids
    workloads: Collection[str] = ()  # the names of the job or pod that reads

    def owns(self, uid: int | None, workload: str | None) -> bool:
        return (self.uid is not None and self.uid in (0, uid)) or workload in self.workloads

    def may_know_actor(self, actor: Json) -> bool:
        uid, workload = actor["uid"], actor["workload"]
        return _is_of_the_system(uid, workload) or self.owns(uid, workload)


def _is_of_the_system(uid: int | None, workload: str | None) -> bool:
    """Root in a container is a tenant like any other."""
    return not uid and not (workload or "").startswith(("container:", "pod:"))


def named(words: object, uid: int | None, workload: Workload | None) -> Named:
    return Named(str(words), uid, workload.name if workload else None)


def process(one: Process) -> Named:
    return named(one, one.uid, one.workload)


def actor(words: str, one: Process) -> str | Named:
    """Whoever was harmed may know which of the system's processes did it."""
    part = named(words, one.uid, one.workload)
    return words if _is_of_the_system(part.uid, part.workload) else part


def user(uid: int, workload: Workload | None) -> Named:
    return named(f"{workload.in_words} (user {uid})" if workload else f"user {uid}", uid, workload)


def listing(names: Iterable[Named], separator: str = ", ") -> Parts:
    distinct = list(dict.fromkeys(names))
    parts = [part for one in distinct[:_MOST_LISTED] for part in (separator, one)][1:]
    more = len(distinct) - _MOST_LISTED
    return [*parts, f" and {more} more"] if more > 0 else parts


def processes(found: Iterable[Process]) -> Parts:
    return listing(map(process, found))


def largest(lead: str, totals: Counter[Named], show: Callable[[int], str]) -> Parts:
    """A sentence that goes after another, or none if nobody has anything."""
    top = [
        who._replace(words=f"{who.words} with {show(amount)}")
        for who, amount in totals.most_common(_MOST_LISTED)
        if amount
    ]
    return [f" {lead} ", *listing(top), "."] if top else []


def joined(parts: Parts) -> str:
    return "".join(part if isinstance(part, str) else part[0] for part in parts)


def gist(record: Json) -> str:
    """What its kind and cause say, which names nobody."""
    subject = row(record["kind"]).get("subject", record["kind"])
    return f"{subject}. {cause_row(record).get('means', '')}".strip()


def until(record: Json) -> float:
    """When a stored shortage was over, if the daemon saw that."""
    return float(record.get("words", {}).get("until", "inf"))


def own_part(record: Json) -> str:
    """What `for_job` has said of that job's part in it."""
    return str(record.get("words", {}).get("own_cause", ""))


def message(record: Json, *, forecast: bool = True) -> str:
    """Leave the forecast out once the job has failed: in its log it would pass for an error."""
    words, expect, repeats = record.get("words"), record["forecast"], record["repeats"]
    if words is None:
        finished: str = record["message"]
        return finished if forecast or not expect else finished.replace(f" {expect}", "")
    workloads = zip(*(record[key] for key in _OF_WORKLOADS), strict=True)
    images = text.listing(f"{name or one} runs {image}" for one, name, image in workloads if image)
    sentences = (
        joined(words["message"]),
        own_part(record),
        forecast and expect,
        joined(words["leftovers"]),
        repeats > 1 and f"[The last of {repeats} like it, which cover {record['count']} in all.]",
        images and f"Image: {images}.",
        record["user"] and f"User: uid {record['uid']} ({record['user']}).",
    )
    return text.printable(" ".join(one for one in sentences if one))


def reap_fix(figures: Json) -> str:
    """To go before other advice. Empty if nothing may be reaped."""
    if not (reap := figures.get("reap_command")):
        return ""
    # A SysV segment that was never written to has no size, and still counts against a limit.
    freed = figures["reapable_bytes"]
    return f"{reap}   (frees {text.size(freed) if freed else 'them'}). "


def beside(fix: str, sentence: str) -> str:
    """A fix with no full stop ends in a command, and what followed it would be copied with it."""
    return f"{fix} {sentence}" if fix.endswith(".") else f"{sentence} {fix}"


def advice(record: Json) -> str:
    words, figures = record.get("words"), record["figures"]
    if words is None or words["advice"] is None:
        return _ASK if words else str(record["advice"])
    fix = reap_fix(figures)
    if own := figures.get("own_files_bytes", 0):
        fix += f"{text.size(own)} is {OWN_DATA} `{figures['own_files_command']}`. "
    if kept := figures.get("ended_bytes", 0) - figures.get("reapable_bytes", 0) - own:
        fix += f"{text.size(kept)} may still be wanted. {BY_HAND} "
    rest = words["advice"]
    for remedy, done in words["offers"].items():
        offer = f"With `remedies.{remedy}: true` in its configuration, shmguard would have {done}."
        rest = beside(rest, offer)
    return text.printable(fix + rest)


def worded(record: Json) -> Json:
    return record | {"message": message(record), "advice": advice(record)}


def shown(record: Json) -> Json:
    """The fields that programs get."""
    return {key: value for key, value in record.items() if key != "words"}


def _reworded(record: Json, without: Collection[str] = (), **words: object) -> Json:
    """With these words in place of its own, and `without` those figures."""
    figures = {key: one for key, one in record["figures"].items() if key not in without}
    return worded(record | {"figures": figures, "words": record["words"] | words})


def without_leftovers(record: Json) -> Json:
    if not (words := record.get("words")):
        return record
    offers = {one: done for one, done in words["offers"].items() if one != Remedy.RECLAIM}
    return _reworded(record, _OF_LEFTOVERS, leftovers=(), offers=offers)


def _filler_for(record: Json, reader: Reader) -> Json:
    """Of another's job, a reader learns only how much of the mount it had."""
    name, fill = record["words"].get("filler"), own_cause.fill(record)
    if reader.owns(fill.uid if fill else None, name):
        return {}
    return {"filler": name and _ANOTHER, "fill": fill and fill._replace(uid=None, kept_tensors=0)}


def for_job(names: Collection[str], record: Json, *, over: bool = False) -> Json:
    """With that job's own cause and fix. It takes what `for_owner` or `for_others` gave.

    `over` says that the job's processes have ended.
    """
    # A batch job runs once, so what it left is what it was using. No reap would have saved it.
    maker = record["figures"].get("ended_workload", "")
    if maker in names and maker.startswith("slurm:"):
        record = without_leftovers(record)
    if not (words := record.get("words")) or "own_cause" in words:
        return record
    part, fix = None, words["advice"] or _ASK
    if record["kind"] == Kind.STUCK_EXIT:
        if any(one["workload"] in names for one in record["victims"]):
            part = own_cause.in_a_stuck_exit(record, fix, over=over)
    elif record["cause"] in _SHORTAGES:
        part = own_cause.in_a_shortage(names, record, fix)
    if not part:
        return record
    # The command that frees another filler's leftovers has its name.
    without = _OF_LEFTOVERS if words.get("filler") == _ANOTHER else ()
    return _reworded(record, without, own_cause=part.sentence, advice=part.advice)


def _owners_workloads(record: Json) -> Collection[str]:
    if words := record.get("words"):
        return list(words["own"])
    victims = record["victims"]
    own = [one["workload"] for one in victims if one["uid"] == record["uid"]]
    # The others made the owner's segments, unless a victim is not listed or holds another's.
    all_known = len(own) == len(victims) < NAMES_SHOWN and record["kind"] != Kind.STUCK_EXIT
    return record["workloads"] if all_known else own


def _own_fields(record: Json, reader: Reader) -> Json:
    own = {record["scope"], *reader.workloads}
    own.update(_owners_workloads(record) if reader.owns(record["uid"], None) else ())
    places = [place for place, name in enumerate(record["workloads"]) if name in own]
    return {
        **{key: [record[key][place] for place in places] for key in _OF_WORKLOADS},
        "victims": [one for one in record["victims"] if reader.owns(one["uid"], one["workload"])],
        "actor": one if (one := record["actor"]) and reader.may_know_actor(one) else None,
    }


def for_owner(record: Json, reader: Reader) -> Json:
    """All of it but the names of others' processes and workloads."""

    def masked(parts: Parts) -> Parts:
        return [one if isinstance(one, str) or reader.owns(*one[1:]) else _ANOTHER for one in parts]

    if reader.uid == 0:
        return record
    cut = record | _own_fields(record, reader)
    if not (words := record.get("words")):  # no name can be cut out of a finished sentence
        has_leftovers = "ended_bytes" in record["figures"] and record["scope"] in (HOST, None)
        return cut | {"message": gist(record)} if cut != record or has_leftovers else record
    told = {part: masked(words[part]) for part in ("message", "leftovers")}
    told |= _filler_for(record, reader)
    return _reworded(cut, _OF_OWN_FILES, own=cut["workloads"], **told)


def for_others(record: Json, reader: Reader, summary: str) -> Json:
    """`summary` in place of its message, and no segment, process or workload."""
    hidden: Json = dict.fromkeys(shown(record))
    hidden |= {key: [] for key in ("segments", "victims", *_OF_WORKLOADS)}
    cut = hidden | {key: record[key] for key in _PUBLIC}
    concerns_it = record["uid"] is None or not set(reader.workloads).isdisjoint(record["workloads"])
    is_advised = concerns_it and record["kind"] != Kind.STUCK_EXIT  # that advice has a pid
    if not (words := record.get("words")):
        fix = record["advice"] if is_advised else _ASK
        return cut | {"message": text.printable(summary), "advice": fix}
    left = words["leftovers"] and ["Jobs that have ended left ", words["leftovers"][0], "."]
    fix = words["advice"] if is_advised else None
    words = words | _filler_for(record, reader) | {"message": [summary], "advice": fix}
    return _reworded(cut | {"words": words}, _OF_OWN_FILES, leftovers=left, own=[])
