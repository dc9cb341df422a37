"""What `install` and `uninstall` do. Each yields its lines of output as it goes."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial

from shmguard import config, paths, text
from shmguard.act.guard import is_in_place
from shmguard.act.install import CONFIG, Step, installation, is_new_node, removal, runs_older_code
from shmguard.commands import guard, installed
from shmguard.commands.client import need_daemon
from shmguard.commands.trail import open_trail
from shmguard.errors import ShmguardError
from shmguard.publish.journal import Journal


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


def install(*, dry_run: bool, trust_owner: bool) -> Iterator[str]:
    greeting = installed.WELCOME if is_new_node() else installed.news() if runs_older_code() else ()
    yield from _carry_out("install", partial(installation, trust=trust_owner), dry_run)
    if not dry_run:
        yield from greeting
        yield from installed.state(need_daemon(paths.SERVICE_SOCKET))


def uninstall(*, dry_run: bool) -> Iterator[str]:
    was_on = is_in_place()
    yield from _carry_out("uninstall", partial(removal, open_trail(None)), dry_run)
    if was_on:
        yield from guard.warnings(config.Config(), None)
