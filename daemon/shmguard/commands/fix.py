"""`fix`: plans the repairs that were asked for, and makes them on the record."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from shmguard.act import fix
from shmguard.commands.client import find_daemon
from shmguard.commands.trail import open_trail
from shmguard.errors import ShmguardError
from shmguard.logind.bus import ask_logind
from shmguard.model.records import DEV_SHM, Json
from shmguard.watch import named
from shmguard.watch.mounts import MountFinder, host_mount_behind

MODE, SIZE, REMOVE_IPC = REPAIRS = ("mode", "size", "removeipc")


def _mount_repairs(directory: str, mode: bool, size: int | None) -> list[fix.Repair]:
    facts = next(iter(MountFinder([directory]).find().facts), None)
    if facts is None:
        raise ShmguardError(f"{directory} is gone")
    if facts.mount and (shared := host_mount_behind(directory, facts.mount.device)):
        why = f"It is the host's {shared}. If you mean to change that, use --path {shared}."
        return [fix.Repair(f"Repair {directory}.", why)]
    return list(fix.mount_repairs(facts, mode, size))


def plan(
    paths: Sequence[str], only: Collection[str], size: int | None
) -> tuple[list[fix.Repair], str | None]:
    """The repairs, and why logind cannot be looked at, if it was to be. A size names its repair."""
    wanted = only or (REPAIRS if size is None else [SIZE])
    repairs, no_logind = list[fix.Repair](), None
    if REMOVE_IPC in wanted and not paths:
        logind = ask_logind()
        repairs += fix.logind_repairs(logind, named=bool(only))
        no_logind = logind.absent
    if MODE in wanted or size is not None:
        for directory in named.checked_paths(paths) or [os.path.realpath(DEV_SHM)]:
            repairs += _mount_repairs(directory, MODE in wanted, size)
    return repairs, no_logind


def carry_out(repair: fix.Repair, socket: Path | None, *, apply: bool) -> Json:
    result = {"what": repair.what, "note": repair.note, "fstab_line": repair.fstab_line or None}
    if repair.apply is None:
        return result | {"outcome": "refused"}
    if not apply:
        return result | {"outcome": "planned"}
    try:
        fix.make(repair, open_trail(find_daemon(socket)))
    except (ShmguardError, OSError) as error:
        hint = " It needs root." if isinstance(error, PermissionError) else ""
        return result | {"outcome": "failed", "note": f"{error}{hint}", "fstab_line": None}
    return result | {"outcome": "done"}
