"""Hands a reap to the daemon, and keeps for the command only what no daemon watches."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from shmguard.commands.client import Client, find_daemon
from shmguard.commands.requester import requester
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.model.records import Json
from shmguard.policy.reap import Order

_TIMEOUT_SECONDS = 300.0


def is_own_epilog(workload: str | None) -> bool:
    """Slurm runs an epilog only once its job has ended, whatever processes are left."""
    if not workload or os.environ.get("SLURM_SCRIPT_CONTEXT") != "epilog_slurmd":
        return False
    return workload.removeprefix("slurm:") in map(os.getenv, ("SLURM_JOB_ID", "SLURM_JOB_SLUID"))


def ask(socket: Path | None, directories: Sequence[str], config: Config, order: Order) -> Json:
    if os.geteuid() != 0:
        raise ShmguardError("reap needs root, to see who holds what. `shmguard ls` shows your own.")
    if daemon := find_daemon(socket, directories):
        return _through(daemon, order)
    from shmguard.commands.reap import by_itself  # it would double what an epilog costs

    # A daemon knows of opens that we cannot see, so it gets each directory that it watches.
    daemons = {one: find_daemon(socket, [one]) for one in directories}
    unwatched = [directory for directory, daemon in daemons.items() if not daemon]
    reports = [by_itself(unwatched, config, order)] if unwatched or not daemons else []
    reports += (_through(daemon, order) for daemon in daemons.values() if daemon)
    return {
        "applied": order.apply,
        "orphans": [orphan for report in reports for orphan in report["orphans"]],
        "freed_bytes": sum(report["freed_bytes"] for report in reports),
        "leftovers": [one for report in reports for one in report["leftovers"]],
        "notes": [note for report in reports for note in report["notes"]],
    }


def _through(daemon: Client, order: Order) -> Json:
    return dict(daemon.ask("reap", _TIMEOUT_SECONDS, order=asdict(order), by=requester()))
