"""Hands a reap to the daemon, and keeps for the command only what no daemon watches."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from shmguard.commands.client import Client, LostError, find_daemon
from shmguard.commands.requester import requester
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.model.order import Order
from shmguard.model.plain import Json
from shmguard.model.spool import Spool

_TIMEOUT_SECONDS = 300.0


def is_own_epilog(workload: str | None) -> bool:
    """Slurm runs an epilog only once its job has ended, whatever processes are left."""
    if not workload or os.environ.get("SLURM_SCRIPT_CONTEXT") != "epilog_slurmd":
        return False
    return workload.removeprefix("slurm:") in map(os.getenv, ("SLURM_JOB_ID", "SLURM_JOB_SLUID"))


def ask(socket: Path | None, directories: Sequence[str], config: Config, order: Order) -> Json:
    """The report. Its "orphans" are a Spool."""
    if os.geteuid() != 0:
        raise ShmguardError("reap needs root, to see who holds what. `shmguard ls` shows your own.")
    if daemon := find_daemon(socket, directories):
        return _joined([_through(daemon, order)])
    from shmguard.commands.reap import by_itself  # it would double what an epilog costs

    # A daemon knows of opens that we cannot see, so it gets each directory that it watches.
    daemons = {one: find_daemon(socket, [one]) for one in directories}
    unwatched = [directory for directory, daemon in daemons.items() if not daemon]
    reports = [by_itself(unwatched, config, order).lines()] if unwatched or not daemons else []
    report = _joined(reports + [_through(daemon, order) for daemon in daemons.values() if daemon])
    del report["workload"]  # it may be known to one, and not to another
    return report


def _through(daemon: Client, order: Order) -> Iterator[Json]:
    try:
        yield from daemon.stream("reap", _TIMEOUT_SECONDS, order=order._asdict(), by=requester())
    except LostError as error:
        hint = " Some segments may be gone: see `shmguard events --kind reaped`."
        raise LostError(f"{error}.{hint if order.apply else ''}") from None


def _joined(reports: Sequence[Iterator[Json]]) -> Json:
    """Each is a head, and then its orphans."""
    heads, orphans = [], Spool()
    for lines in reports:
        heads.append(next(lines))
        orphans.extend(lines)
    return {
        "applied": heads[0]["applied"],
        "workload": heads[0]["workload"],
        "orphans": orphans,
        "freed_bytes": sum(head["freed_bytes"] for head in heads),
        "leftovers": [one for head in heads for one in head["leftovers"]],
        "notes": [note for head in heads for note in head["notes"]],
    }
