"""The node as `status` and `ls` show it, with or without a daemon.

What looks at the node is imported only if no daemon answers: that takes longer than the answer.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shmguard.commands.client import FRESH_SECONDS, find_daemon, load_settings
from shmguard.model.records import Json
from shmguard.model.spool import Spool
from shmguard.watch.named import checked_paths

if TYPE_CHECKING:
    from shmguard.watch.view import View


class Node:
    def __init__(
        self, config_file: Path | None, socket_path: Path | None, directories: Sequence[str]
    ) -> None:
        self.config = load_settings(config_file, socket_path)
        self.directories = checked_paths(directories)
        self.daemon = find_daemon(socket_path, self.directories)

    def _look(self) -> "View":
        from shmguard.commands import snapshot

        view = snapshot.look(self.config, self.directories)
        snapshot.survey(view, reap_ipc=not self.directories)
        return view

    def status(self, wait: float = FRESH_SECONDS) -> Json:
        if self.daemon:
            return dict(self.daemon.ask("status", wait=wait))
        from shmguard.publish import report

        return report.status(self._look(), os.geteuid())

    def segments(self, wait: float = FRESH_SECONDS) -> tuple[Spool, Json]:
        """With their age."""
        if not self.daemon:
            from shmguard.publish import report

            view = self._look()
            return Spool(report.segments(view, os.geteuid())), report.age(view)
        # All are read before any is printed, as the daemon would not wait for a pager.
        age = next(rows := self.daemon.stream("ls", wait=wait))
        return Spool(rows), age
