"""Plans a reap: which orphans go, or why none may."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from shmguard import text
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.model import spelling
from shmguard.model.census import Census, LeftoverIpc, MountCensus
from shmguard.model.deletion import Deletion, Outcome, keeps_ipc, trees
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.model.order import Order
from shmguard.model.records import NAMES_KEPT, NAMES_SHOWN, Left, Mount, Workload
from shmguard.model.segments import SegmentTable, Traits
from shmguard.policy import leftovers, own_files, remedies
from shmguard.policy.leftovers import Leftover
from shmguard.policy.orphans import OrphanRule

WATCH_SECONDS = 3.0  # before a reclaim: a job that was waiting for the ended one gets to open it
NAMES_A_PAGE = 5000  # a larger reap is checked, recorded and carried out in parts


@dataclass(frozen=True)
class Page:
    """Some of one user's orphans in one place. They stay packed until their turn."""

    cause: str
    uid: int
    segments: SegmentTable | None = None
    rows: Sequence[int] = ()
    ipc: Sequence[LeftoverIpc] = ()

    def unpack(self) -> tuple[Deletion, dict[str, int]]:
        """With the orphans to list, and their bytes."""
        if self.segments is None:
            objects = [item.object for item in self.ipc]
            creators = {item.object.name: item.creator for item in self.ipc}
            sizes = {item.name: item.size for item in objects}
            return Deletion(self.cause, self.uid, None, {}, objects, creators), sizes
        own = [self.segments[row] for row in self.rows]
        files, creators = {s.name: s.stamp for s in own}, {s.name: s.creator for s in own}
        filled = {top for top, *below in trees(files) if below}
        sizes = {s.name: s.allocated for s in own if s.name not in filled}
        if self.cause == own_files.CAUSE:  # a data set is listed as one
            every = {s.name: s.allocated for s in own}
            sizes = {names[0]: sum(map(every.__getitem__, names)) for names in trees(files)}
        return Deletion(self.cause, self.uid, self.segments.mount, files, (), creators), sizes


@dataclass(frozen=True)
class Plan:
    workload: Workload | None  # the one that the order means, if it is known
    deletions: list[Page] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    staying: list[Leftover] = field(default_factory=list)  # of ended workloads, and not taken


def min_age(order: Order, config: Config) -> float:
    return config.leak_min_age if order.min_age is None else order.min_age


def _cause(order: Order) -> str:
    return Remedy.RECLAIM if order.reclaim else "reap"


def lives_of(census: Census, typed: str) -> set[Workload]:
    """Each known life of the workload that was typed. Raises ShmguardError if it could be two.

    A name selects only the lives that bear it. A user's cgroup can copy the id of another's
    container, but that does not give the other container the user's name for it.
    """
    known = census.workloads()
    lives = {one for one in known if one.name == typed}
    lives = lives or {one for one in known if spelling.means(typed, one.name, one.known_as)}
    if len(names := sorted({one.name for one in lives})) > 1:
        raise ShmguardError(
            f"{typed!r} could mean {text.listing(names, 10)}. Nothing was removed. "
            "Give one of those to --workload."
        )
    return lives


def _still_running(census: Census, workload: Workload) -> str | None:
    running = census.holders.table.by_workload.get(workload.name)
    if not running:
        return None
    return (
        f"{workload.in_words} is still running (pid {text.listing(one.pid for one in running)}), "
        "and removing its segments could kill it. If the job has ended and these processes are "
        "only left over, add --force."
    )


def _for_reclaim(rule: OrphanRule, config: Config, mount: Mount | None, order: Order) -> OrphanRule:
    return replace(
        rule,
        watched=WATCH_SECONDS if order.apply else 0,
        spares=lambda maker: remedies.spares_leftovers(maker, mount, config),
    )


def plan(census: Census, config: Config, order: Order, now: float) -> Plan:
    """Raises ShmguardError if nothing may be removed."""
    if not census.complete:
        unseen = "; ".join(census.blind_spots)
        raise ShmguardError(f"nothing is reaped after an incomplete scan. Not seen: {unseen}")
    lives = lives_of(census, order.workload) if order.workload else None
    found = Plan(next(iter(lives or ()), None))
    running = found.workload and _still_running(census, found.workload)
    # --now takes only what has ended, which is none of a running job's own files.
    if running and not order.force and (order.own_files or not order.now):
        if order.apply:
            raise ShmguardError(running)
        found.notes.append(f"--apply would refuse: {running}")
    # The census has marked its leftovers by the configured patterns, so only others need a pass.
    order = order._replace(keep=tuple(one for one in order.keep if one not in config.leak_keep))
    keep = (*config.leak_keep, *order.keep)
    rule = OrphanRule(
        *(config.families, now, min_age(order, config), keep, lives),
        forced=order.force,
        at_once=order.now or lives is not None,
        on_request=order.now and not order.reclaim,
    )
    for counted in census.mounts.values():
        here, owner = rule, counted.mount.workload
        if order.reclaim:
            here = _for_reclaim(rule, config, counted.mount, order)
        elif order.now and not order.force and owner in (lives or ()) and not counted.mount.shared:
            here = replace(rule, lives=None)  # its own mount, so no creator need be known
        _add_files(found, counted, here, order)
    rule = _for_reclaim(rule, config, None, order) if order.reclaim else rule
    _add_ipc(found, census, rule, order)
    users = (one for one in found.staying if order.uid in (None, one.uid))
    return replace(found, staying=[one for one in users if lives is None or one.workload in lives])


def _own_trees(found: Plan, counted: MountCensus, rule: OrphanRule) -> Iterator[list[int]]:
    def is_left(alike: Traits) -> bool:
        return rule.lives is not None and rule.is_left(alike.creator, alike.ended)

    reasons = []
    for top, rows, why in own_files.trees(counted, is_left, rule.keep):
        if why := why or (top in counted.partly_listed and "it has too many names") or None:
            reasons.append(f"The job's files at {counted.mount.path}/{top} stay: {why}.")
        else:
            yield rows
    found.notes.extend(reasons[:NAMES_SHOWN])
    if more := len(reasons[NAMES_SHOWN:]):
        found.notes.append(f"So do those at {text.plural(more, 'more name')}.")


def _add_files(found: Plan, counted: MountCensus, rule: OrphanRule, order: Order) -> None:
    segments, taken = counted.segments, bytearray(len(counted.segments))
    pages: defaultdict[tuple[int, str], list[array[int]]] = defaultdict(lambda: [array("I")])
    data = _own_trees(found, counted, rule) if order.own_files else ()
    for cause, units in ((own_files.CAUSE, data), (_cause(order), rule.units(counted))):
        for unit in (one for one in units if not taken[one[0]]):
            own = pages[segments.traits[unit[0]].uid, cause]
            if len(own[-1]) >= NAMES_A_PAGE:
                own.append(array("I"))
            own[-1].extend(unit)
            for row in unit:
                taken[row] = True
    for uid, cause in sorted(key for key in pages if order.uid in (None, key[0])):
        found.deletions.extend(Page(cause, uid, segments, rows) for rows in pages[uid, cause])
    left = segments.rows(lambda alike: bool(alike.left) and not alike.is_directory)
    staying, kept = array("I", (row for row in left if not taken[row])), set[int]()
    if staying and order.keep:
        new_rule = OrphanRule(rule.families, rule.now, 0, order.keep)
        kept = set(staying).difference(new_rule.rows(counted))
    told = (replace(segments[r], left=Left.KEPT) if r in kept else segments[r] for r in staying)
    found.staying.extend(leftovers.notable(leftovers.among(told), counted.space.used))


def _add_ipc(found: Plan, census: Census, rule: OrphanRule, order: Order) -> None:
    taken = rule.ipc(census.leftover_ipc)
    for uid in sorted({i.object.uid for i in taken if order.uid in (None, i.object.uid)}):
        items = [item for item in taken if item.object.uid == uid]
        found.deletions.append(Page(_cause(order), uid, ipc=items))
    reapable = {item for item in census.reapable_ipc if not keeps_ipc(order.keep, item.object)}
    found.staying.extend(leftovers.in_sysv(reapable - set(taken)))


def reaped(deletion: Deletion, listed: Collection[str], outcome: Outcome) -> Incident:
    removed = [name for name in outcome.removed if name in listed]
    creators = {name: deletion.creators[name] for name in removed[:NAMES_KEPT]}
    what = f"({text.size(outcome.freed)}) of uid {deletion.uid}"
    what += f" from {deletion.mount or 'SysV shared memory'}"
    kind, done = Kind.REAPED, f"shmguard reaped {text.plural(len(removed), 'orphan')} {what}"
    jobs = (one.workload.in_words for one in deletion.creators.values() if one and one.workload)
    if deletion.cause == own_files.CAUSE:
        files = text.plural(len(outcome.removed), "file")
        done = f"shmguard removed {files} {what}, the own data of {text.listing(jobs)}"
    elif deletion.cause == Remedy.RECLAIM:
        jobs = (one.workload.in_words for one in creators.values() if one and one.workload)
        kind = Kind.REMEDIED
        makers = text.listing(jobs) or "work that has ended"
        done = f"shmguard removed {text.plural(len(removed), 'segment')} {what}, left by {makers}"
    return Incident(
        kind,
        Severity.INFO,
        f"{done}: {text.listing(removed)}.",
        "Nothing to do. leaks.keep exempts names that should stay.",
        uid=deletion.uid,
        mount=deletion.mount,
        count=len(removed),
        segments=dict.fromkeys(removed) | creators,
        size=outcome.freed,
    )
