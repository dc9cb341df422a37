"""What `install` and `uninstall` do. Each yields its lines of output as it goes."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial

from shmguard import config, paths, text
from shmguard.act.guard import is_in_place
from shmguard.act.install import CONFIG, Step, installation, removal
from shmguard.commands import guard
from shmguard.commands.client import need_daemon
from shmguard.commands.trail import open_trail
from shmguard.errors import ShmguardError
from shmguard.model.records import GuardState
from shmguard.publish.journal import Journal

_GUARD = {
    GuardState.PROTECTING: (
        "The guard is on: a logout no longer removes a running job's shared memory. To turn it "
        "off until reboot, run `shmguard guard off`. To keep it off, also set guard.mode: observe "
        f"in {CONFIG}, and in any file in config.d that sets it."
    ),
    GuardState.NOT_NEEDED: "The guard has nothing to do: {reason}",
    GuardState.OFF: "The guard is off: {reason} `shmguard guard on` turns it on.",
    GuardState.FAILED: "The guard cannot protect: {reason}",
    GuardState.UNKNOWN: "Cannot tell whether the guard protects: {reason}",
}


def _record(message: str) -> None:
    # Where there is no journal, the command's own output is the record.
    with contextlib.suppress(ShmguardError, OSError):
        Journal(patience=1).log("info", text.printable(message))


def _carry_out(name: str, plan: Callable[[], list[Step]], dry_run: bool) -> Iterator[str]:
    if os.geteuid() != 0 and not dry_run:
        raise ShmguardError(f"{name} needs root. --dry-run shows what it would do.")
    os.umask(0o022)  # every user's `shmguard status` reads the config
    try:
        steps = plan()
        for step in steps:
            if dry_run:
                yield f"Would do: {step.what}"
                continue
            _record(f"shmguard {name} is about to do this: {step.what}")
            done = f"{step.what} {step.apply() or ''}".strip()
            _record(f"shmguard {name}: {done}")
            yield f"Done: {done}"
    except OSError as error:
        raise ShmguardError(f"cannot {name}: {error}") from None
    if not steps:
        yield f"Nothing to {name}."
    elif name == "uninstall":
        yield f"Kept: {CONFIG} and the history in {paths.SERVICE_STATE_DIR}."


def remedies(*, running: bool) -> Iterator[str]:
    """The packages' scripts print this too."""
    if running:  # it may be on its saved settings, or on another file
        answer = need_daemon(paths.SERVICE_SOCKET).ask("config")
        settings = config.parse(answer["settings"].encode(), CONFIG)
    else:
        settings = config.load(None)
    for name, is_on, does in (
        ("grow", settings.grow, "raises a container's /dev/shm from its default 64 MiB"),
        ("repair", settings.repair, "puts back the mode that a mount was given"),
    ):
        yield f"remedies.{name}, which {does}, is {'on' if is_on else 'off'}."
    yield (
        f"To turn one off or on, set it to false or true in {CONFIG}, and in any file in "
        "config.d that sets it. Then run `systemctl reload shmguard`."
    )


def install(*, dry_run: bool, trust_owner: bool) -> Iterator[str]:
    yield from _carry_out("install", partial(installation, trust=trust_owner), dry_run)
    if not dry_run:
        status = need_daemon(paths.SERVICE_SOCKET).ask("status")
        yield _GUARD[GuardState(status["guard"]["state"])].format_map(status["guard"])
        yield from remedies(running=True)
        yield from status["warnings"]


def uninstall(*, dry_run: bool) -> Iterator[str]:
    was_on = is_in_place()
    yield from _carry_out("uninstall", partial(removal, open_trail(None)), dry_run)
    if was_on:
        yield from guard.warnings(config.Config(), None)
