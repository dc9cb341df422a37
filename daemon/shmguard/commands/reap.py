"""`shmguard reap`: the same steps in the daemon, and in the command where no daemon runs."""

import signal
import sys
from functools import partial

from shmguard import clock, text
from shmguard.act import aside, remover
from shmguard.act.audit import Trail
from shmguard.commands.trail import open_trail
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.linux import leases
from shmguard.model.census import Census
from shmguard.model.deletion import Deletion, Outcome
from shmguard.model.records import Json, label_json, workload_json
from shmguard.policy import reap
from shmguard.policy.reap import Order
from shmguard.watch import labels
from shmguard.watch.census import take_census
from shmguard.watch.mounts import MountFinder

_TIMES_ONLY = (
    "No daemon watches these files, so only their times tell whether they are used. Reading a "
    "file may move none of them."
)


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


def run(census: Census, config: Config, order: Order, trail: Trail) -> Json:
    plan = reap.plan(census, config, order, clock.now_for_ages(order.age(config)))
    rows, freed = list[Json](), 0
    for deletion, sizes in zip(plan.deletions, plan.sizes, strict=True):
        outcome = Outcome()
        if order.apply:
            describe = partial(reap.reaped, deletion, sizes)
            outcome = remover.carry_out(deletion, census.holders, trail, describe)
        rows += (_row(deletion, name, size, outcome) for name, size in sizes.items())
        freed += outcome.freed
    notes = list(map(text.printable, plan.notes))
    if rows and not order.apply and (why := leases.why_none()):
        notes.append(f"--apply would keep every file: {why}.")
    return {
        "applied": order.apply,
        "workload": plan.workload and text.unicode(plan.workload.name),
        "orphans": rows,
        "freed_bytes": freed,
        "leftovers": [one.to_json() for one in plan.staying],
        "notes": notes,
    }


def by_itself(directories: list[str], config: Config, order: Order) -> Json:
    if order.workload and not order.now:
        raise ShmguardError("--workload needs a daemon that watched the job, and none answers")
    mounts, trail = MountFinder(directories).find().mounts.values(), open_trail(None)
    if order.apply:
        # As an exception, so that no file is left under the name that it has just before its end.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        for mount in mounts:
            aside.restore(mount, trail)
    census = take_census(mounts, config, seconds=60, reap_ipc=not directories)
    labels.wait()
    report = run(census, config, order, trail)
    return report | {"notes": [_TIMES_ONLY, *report["notes"]] if report["orphans"] else []}
