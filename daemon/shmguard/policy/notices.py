"""Which incidents a job's or a pod's owner is told of, and in what words."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from shmguard import clock, text
from shmguard.model import own_cause, wording
from shmguard.model.census import MountCensus
from shmguard.model.incident import Incident
from shmguard.model.kinds import BLOWS, SUDDEN, Kind, Severity, row
from shmguard.model.records import HOST, Json, Origin, Workload
from shmguard.policy import own_files
from shmguard.policy.leftovers import NOTABLE_BYTES
from shmguard.policy.space import SPARSE

MARK = "shmguard:"
PERHAPS = "If the job failed, this may be why."

_MOST_NOTICES = 5
_COMMENT_CHARACTERS = 500
_CLEAN_UP = (
    "They take the node's memory until they are removed. Have the job remove them as it ends."
)
# These have done the workload no harm, and only the administrator can act on them.
_NOT_FOR_OWNERS = (Kind.EXPOSED, Kind.LEAK, Kind.CHANGE_FAILED, Kind.EVENTS_LOST)
_REMEDIES = (Kind.REMEDIED, Kind.OUTGROWN)
# These hit one process. The other workloads that they name had only made a segment.
_OF_A_PROCESS = (*SUDDEN, Kind.STUCK_EXIT)
# Slurm puts the comment into SQL as it is, and `sacct -P` separates fields with a bar.
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 .,:;/%=+_()-]")


@dataclass(frozen=True)
class Finding:
    """An incident's record, with what that leaves out."""

    incident: Json
    summary: str | None
    until: float  # when it last held, on the wall clock

    @classmethod
    def of(cls, incident: Incident, until: float | None = None) -> "Finding":
        return cls(incident.to_record(), incident.summary, until or incident.time)

    @property
    def is_for_owners(self) -> bool:
        kind, is_info = self.incident["kind"], self.incident["severity"] == Severity.INFO
        if self.incident["cause"] == "raise_limits":
            return False  # each job that shares tensors gets that, whether it needs it or not
        return kind in _REMEDIES or not (is_info or kind in _NOT_FOR_OWNERS)

    @property
    def is_purge_without_victim(self) -> bool:
        """Its victim may have died before the daemon could look, or opened a file only briefly."""
        return (self.incident["kind"], self.incident["severity"]) == (Kind.IPC_PURGE, Severity.INFO)

    @property
    def is_of_the_node(self) -> bool:
        """Such a fault can hit any job, and names only those that had segments at the time."""
        one = self.incident
        return one["uid"] is None and one["scope"] in (HOST, None) and "lasts" in row(one["kind"])

    def is_a_blow_to(self, names: Collection[str]) -> bool:
        victims = (one["workload"] for one in self.incident["victims"])
        return self.incident["kind"] in BLOWS and not set(names).isdisjoint(victims)

    def is_caused_by(self, names: Collection[str]) -> bool:
        return own_cause.is_to_blame(names, self.incident)

    def cannot_wait(self, names: Collection[str]) -> bool:
        """Whether to tell that job while it runs."""
        return self.is_for_owners and (self.is_a_blow_to(names) or self.is_caused_by(names))

    def mentions(self, names: Collection[str]) -> bool:
        one = self.incident
        if one["kind"] in _OF_A_PROCESS:
            return self.is_a_blow_to(names) or one["scope"] in names
        return not set(names).isdisjoint(one["workloads"])

    def surely_touches(self, names: Collection[str]) -> bool:
        is_its_own = self.mentions(names) and not self.is_of_the_node
        return self.is_for_owners and (is_its_own or self.is_caused_by(names))

    def may_have_failed(self, names: Collection[str], uid: int, *, made_segments: bool) -> bool:
        """Whether it can be why a job failed, though it was not seen to hit that job."""
        one = self.incident
        if self.is_purge_without_victim:
            return self.mentions(names) or one["uid"] == uid
        if not (self.is_for_owners and self.is_of_the_node):
            return False
        is_critical = bool(one["severity"] == Severity.CRITICAL)
        if one["kind"] != Kind.SPACE_LOW:  # a create that is denied leaves no trace
            return is_critical
        if one["cause"] == SPARSE:
            return self.mentions(names)
        return is_critical and (made_segments or self.mentions(names))


@dataclass(frozen=True)
class Notice:
    """An incident as one workload's owner may read it."""

    kind: str
    cause: str | None
    severity: str
    time: str
    until: float
    message: str
    advice: str
    comment: str  # it names nobody, because all users may read a job's accounting

    @property
    def needs_root(self) -> bool:
        return "sudo " in self.advice


def notice(
    finding: Finding,
    names: Collection[str],
    *,
    uid: int | None = None,
    whole: bool = False,
    ended: bool = False,
) -> Notice:
    """`names` all mean the one workload. `whole` says that the incident is of it alone."""
    one, reader, gist = finding.incident, wording.Reader(uid, names), wording.gist(finding.incident)
    if whole or reader.owns(one["uid"], one["scope"]):
        one = wording.for_owner(one, reader)
    else:
        one = wording.for_others(one, reader, finding.summary or gist)
    one = wording.for_job(names, one, over=ended)
    told = gist if finding.is_purge_without_victim else wording.message(one, forecast=not ended)
    return Notice(
        *(one["kind"], one["cause"], str(one["severity"]), one["time"], finding.until),
        message=f"{told} {PERHAPS}" if ended and not finding.surely_touches(names) else told,
        advice=one["advice"],
        comment=f"{gist} {wording.own_part(one)} Fix: {one['advice']}",
    )


def for_job(
    names: Collection[str],
    uid: int,
    findings: Iterable[Finding],
    failed_since: float | None,
    *,
    made_segments: bool = False,
) -> list[Notice]:
    """The gravest first. If it failed and nothing was seen to hit it, also what may have."""

    def weight(finding: Finding) -> tuple[float, ...]:
        one, fill = finding.incident, own_cause.fill(finding.incident)
        is_event = "lasts" not in row(one["kind"])  # a death says more than the shortage before it
        gravity = finding.is_a_blow_to(names), Severity(one["severity"]).rank, is_event
        is_hasty = one["cause"] == "full" and not fill  # it came before the mount was counted
        return *gravity, not is_hasty, bool(fill and fill.kept_tensors), finding.until

    findings, since = list(findings), inf if failed_since is None else failed_since
    was_hit = any(one.until >= since and one.is_a_blow_to(names) for one in findings)

    def concerns_it(one: Finding) -> bool:
        may_guess = one.until >= since and not was_hit
        return one.surely_touches(names) or (
            may_guess and one.may_have_failed(names, uid, made_segments=made_segments)
        )

    gravest_first = sorted(filter(concerns_it, findings), key=weight, reverse=True)
    return [notice(one, names, uid=uid, ended=True) for one in gravest_first]


def of_own_files(
    counted: MountCensus, lives: Collection[Workload], removed: Collection[str]
) -> Iterator[tuple[str, int, Notice]]:
    """What a job's epilog found of its data, for that workload and user."""
    sizes, now = defaultdict[tuple[str, int, bool], Counter[str]](Counter), clock.wall()
    for one in counted.segments.select(lambda alike: alike.own and alike.origin is Origin.DATA):
        if one.creator and one.creator.workload in lives:
            key = str(one.creator.workload), one.uid, one.name in removed
            sizes[key]["".join(one.name.partition("/")[:2])] += one.allocated
    for (job, uid, gone), tops in sizes.items():
        if tops.total() >= NOTABLE_BYTES:
            told = f"The job left {text.size(tops.total())} of its own files in {counted.mount}"
            told += ", and this node's epilog removed them" * gone
            names = text.listing(name for name, size in tops.most_common() if size)
            fix = "Copy what you need elsewhere before the job ends." if gone else _CLEAN_UP
            head = own_files.CAUSE, "removed" if gone else "left", Severity.INFO
            when = text.timestamp(now), now
            yield job, uid, Notice(*head, *when, f"{told}: {names}.", fix, f"{told}.")


def of_this_run(notices: Iterable[Notice], start: float) -> list[Notice]:
    """The first of each cause. A job's id comes again when it is requeued, or when ids wrap."""
    told: dict[object, Notice] = {}
    for one in notices:
        if one.until >= start:
            told.setdefault((one.kind, "full" if one.cause == SPARSE else one.cause), one)
    return list(told.values())[:_MOST_NOTICES]


def as_lines(notices: Sequence[Notice]) -> Iterator[str]:
    advised = set()
    for one in notices:
        yield f"{one.time[:19]}Z {one.severity} {one.kind}: {text.printable(one.message)}"
        if one.advice and one.advice not in advised:
            advised.add(one.advice)
            yield f"  Fix: {text.printable(one.advice)}"
    if any(one.needs_root for one in notices):
        yield wording.FOR_ADMINISTRATOR


def as_one_line(notice: Notice) -> str:
    """The fix comes last, because it can end in a command."""
    told, *rest = as_lines([notice])
    return " ".join([told, *reversed(rest)])


def as_output(notices: Sequence[Notice], job: str, node: str) -> str:
    """For the end of a job's error output."""
    head = text.printable(f"What happened to the shared memory of job {job} on {node}:")
    return "\n" + "".join(f"{MARK} {line}\n" for line in (head, *as_lines(notices)))


def as_comment(notices: Sequence[Notice], node: str, before: str) -> str | None:
    """A job's AdminComment with the gravest notice, or None if it is to stay as it was."""
    first = notices[0]
    kept, _, said = before.partition(MARK)
    if said and own_files.CAUSE not in said.split()[:1] and first.severity != Severity.CRITICAL:
        return None  # another node of the job has spoken, and may have had worse to tell
    # Older releases of sacctmgr change case and quotes, which would ruin a site's own data.
    if kept != kept.lower() or _NOT_PLAIN.search(kept):
        return None
    line = " ".join(_NOT_PLAIN.sub("", f"{MARK} {first.kind} on {node}: {first.comment}").split())
    if len(line) > _COMMENT_CHARACTERS:
        line = f"{line[: _COMMENT_CHARACTERS - 3].rpartition(' ')[0]}..."
    return f"{kept.strip()} {line}".strip()
