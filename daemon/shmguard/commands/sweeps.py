"""The guard's sweeps: the daemon carries them out, and `shmguard sweeps` previews them."""

import logging
import os
from collections.abc import Iterator, Mapping
from functools import partial

from shmguard import text
from shmguard.act import remover, sweep
from shmguard.act.audit import Trail
from shmguard.commands.client import Client
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.linux import ipc
from shmguard.model.deletion import Outcome
from shmguard.model.holders import Holders
from shmguard.model.records import DEV_SHM, Json, Mount
from shmguard.policy import sweep as rules
from shmguard.watch.mounts import MountFinder
from shmguard.watch.processes import Processes
from shmguard.watch.users import name_or_uid, user_name

_DAEMON_SECONDS = 3.0

log = logging.getLogger(__name__)


def find_holders(mount: Mount | None) -> Holders:
    devices = {device for device in (mount and mount.device, ipc.queue_device()) if device}
    return Processes().holders(devices)


def _remove(plan: rules.Plan, holders: Holders, trail: Trail | None) -> Outcome:
    describe = partial(rules.swept, plan.now, plan.later.logout, user=name_or_uid(plan.later.uid))
    return remover.carry_out(plan.now, holders, trail, describe)


def carry_out(plan: rules.Plan, holders: Holders, trail: Trail) -> None:
    """Sweeps, and saves what is still owed."""
    outcome = _remove(plan, holders, trail)
    if (kept := outcome.kept | plan.exempt) and not outcome.removed:  # or `reaped` counts them
        count, first = text.plural(len(kept), "object"), next(iter(kept.items()))
        log.info("The sweep of uid %d kept %s. The first is %s: %s.", plan.now.uid, count, *first)
    sweep.update(rules.still_owed(plan.later, outcome))


def ask_when(daemon: Client | None) -> dict[int, float]:
    """The earliest time of each sweep whose wait has begun. Raises ShmguardError."""
    if daemon is None:
        raise ShmguardError("no daemon runs, so nothing is swept")
    return dict(daemon.stream("sweeps_due", _DAEMON_SECONDS))


def preview(config: Config, only_uid: int | None, due: Mapping[int, float]) -> Iterator[Json]:
    if os.geteuid() != 0:
        raise ShmguardError("sweeps needs root. `shmguard guard status` counts them.")
    owed = filter(
        None, (sweep.load(uid) for uid in sorted(sweep.owed()) if only_uid in (None, uid))
    )
    mount = next(iter(MountFinder([DEV_SHM]).find().mounts.values()), None)
    holders = find_holders(mount)
    for listed in owed:
        plan = rules.plan(listed, mount, config.leak_keep, opened=())
        # The sweep waits for the user's processes to end, so what they hold now is not safe.
        outcome = _remove(plan, holders.without(listed.uid), None)
        kept = outcome.kept | plan.exempt
        processes = len(holders.table.by_uid.get(listed.uid, ()))
        not_before = None if processes else due.get(listed.uid)
        yield {
            "uid": listed.uid,
            "user": user_name(listed.uid),
            "logout": text.timestamp(listed.logout),
            "not_before": not_before and text.timestamp(not_before),
            "processes": processes,
            "bytes": outcome.freed,
            "takes": [{"name": text.unicode(n), "bytes": b} for n, b in outcome.removed.items()],
            "keeps": [
                {"name": text.unicode(n), "because": text.unicode(w)} for n, w in kept.items()
            ],
        }
