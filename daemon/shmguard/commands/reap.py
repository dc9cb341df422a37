"""`shmguard reap`: the same steps in the daemon, and in the command where no daemon runs."""

import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from shmguard import clock, text
from shmguard.act import aside, remover
from shmguard.act.audit import Trail
from shmguard.act.remove_files import STOPPED
from shmguard.commands.trail import open_trail
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.linux import leases
from shmguard.model.census import Census
from shmguard.model.deletion import Deletion, Outcome
from shmguard.model.order import Order
from shmguard.model.records import Json, Mount, label_json, workload_json
from shmguard.model.spool import Spool
from shmguard.policy import notices, reap
from shmguard.policy.notices import Notice
from shmguard.watch import labels
from shmguard.watch.census import take_census
from shmguard.watch.mounts import MountFinder

STAGE_SECONDS = 60.0
_TIMES_ONLY = (
    "No daemon watches these files, so only their times tell whether they are used. Reading a "
    "file may move none of them."
)


@dataclass
class Report:
    head: Json  # all of `reap --json` but the orphans
    orphans: Spool
    removed: int
    own: list[tuple[str, int, Notice]] = field(default_factory=list)  # for a workload and its user

    def lines(self) -> Iterator[Json]:
        yield self.head
        yield from self.orphans


def _row(deletion: Deletion, name: str, size: int, outcome: Outcome) -> Json:
    mount, creator = deletion.mount, deletion.creators[name]
    return {
        "name": text.unicode(name),
        "mount": mount and text.unicode(mount.path),
        "scope": mount and text.unicode(mount.scope),
        **label_json("scope", mount.workload if mount else None),
        "uid": deletion.uid,
        **workload_json(creator.workload if creator else None),
        "allocated_bytes": size,
        "removed": name in outcome.removed,
        "kept_because": text.unicode(outcome.kept.get(name, "")) or None,
    }


def run(
    census: Census, config: Config, order: Order, trail: Trail, stopping: Callable[[], bool]
) -> Report:
    """It blocks, and any number may run at once. Once `stopping` is true, no further file goes."""
    plan = reap.plan(census, config, order, clock.now_for_ages(reap.min_age(order, config)))
    rows, removed, freed = Spool(), 0, 0
    gone = defaultdict[Mount | None, set[str]](set)
    for page in plan.deletions:
        (deletion, sizes), outcome = page.unpack(), Outcome()
        if order.apply and stopping():
            outcome.kept = dict.fromkeys(sizes, STOPPED)
        elif order.apply:
            describe = partial(reap.reaped, deletion, sizes)
            outcome = remover.carry_out(deletion, census.holders, trail, describe, stopping)
        rows.extend(_row(deletion, name, size, outcome) for name, size in sizes.items())
        if order.workload:
            gone[deletion.mount].update(outcome.removed)
        removed, freed = removed + len(outcome.removed), freed + outcome.freed
    notes = list(map(text.printable, plan.notes))
    if rows and not order.apply and (why := leases.why_none()):
        notes.append(f"--apply would keep every file: {why}.")
    head = {
        "applied": order.apply,
        "workload": plan.workload and text.unicode(plan.workload.name),
        "freed_bytes": freed,
        "leftovers": [one.to_json() for one in plan.staying],
        "notes": notes,
    }
    report = Report(head, rows, removed)
    if order.workload and order.apply:
        lives = reap.lives_of(census, order.workload)
        for counted in census.mounts.values():
            report.own += notices.of_own_files(counted, lives, gone[counted.mount])
    return report


def by_itself(directories: list[str], config: Config, order: Order) -> Report:
    if order.workload and (order.own_files or not order.now):
        where = f" for {text.listing(directories)}" if directories else ""
        raise ShmguardError(f"--workload needs a daemon that watched the job. None answers{where}")
    mounts, trail = MountFinder(directories).find().mounts.values(), open_trail(None)
    if order.apply:
        # As an exception, so that no file is left under the name that it has just before its end.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        for mount in mounts:
            aside.restore(mount, trail)
    census = take_census(mounts, config, seconds=STAGE_SECONDS, reap_ipc=not directories)
    labels.wait()
    report = run(census, config, order, trail, lambda: False)
    report.head["notes"] = [_TIMES_ONLY, *report.head["notes"]] if report.orphans else []
    return report
