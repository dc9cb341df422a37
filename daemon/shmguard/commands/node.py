"""The node as `status` and `ls` show it, with or without a daemon.

What looks at the node is imported only if no daemon answers: that takes longer than the answer.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shmguard.commands.client import FRESH_SECONDS, Client, find_daemon, load_settings
from shmguard.model.records import Json
from shmguard.model.spool import Spool
from shmguard.watch.named import checked_paths

if TYPE_CHECKING:
    from shmguard.watch.view import View


def _source(config_file: Path | None, socket: Path | None, paths: Sequence[str]) -> "Client | View":
    config, directories = load_settings(config_file, socket), checked_paths(paths)
    if daemon := find_daemon(socket, directories):
        return daemon
    from shmguard.commands import snapshot

    view = snapshot.look(config, directories)
    snapshot.survey(view, reap_ipc=not directories)
    return view


def status(config_file: Path | None, socket: Path | None, paths: Sequence[str]) -> Json:
    if isinstance(source := _source(config_file, socket, paths), Client):
        return dict(source.ask("status", wait=FRESH_SECONDS))
    from shmguard.publish import report

    return report.status(source, os.geteuid())


def ls(config_file: Path | None, socket: Path | None, paths: Sequence[str]) -> tuple[Spool, Json]:
    """The segments, and their age."""
    if isinstance(source := _source(config_file, socket, paths), Client):
        # All are read before any is printed, as the daemon would not wait for a pager.
        age = next(rows := source.stream("ls", wait=FRESH_SECONDS))
        return Spool(rows), age
    from shmguard.publish import report

    return Spool(report.segments(source, os.geteuid())), report.age(source)
