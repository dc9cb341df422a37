"""Who asks for a change, as the audit trail names them."""

import contextlib
import os
import re

from shmguard import clock
from shmguard.linux import procfs
from shmguard.watch.users import user_name


def _user(uid: int) -> str:
    return user_name(uid) or f"uid {uid}"


def requester() -> str:
    """Who runs this command: for example, `root for alice (pid 812, started by sudo)`."""
    who, login = _user(os.geteuid()), procfs.login_uid()
    if login not in (None, os.geteuid()):
        who += f" for {_user(login)}"
    elif (sudo_user := os.environ.get("SUDO_USER")) and sudo_user != who:
        who += f" for {sudo_user}"
    parents, pid = list[str](), os.getppid()
    with contextlib.suppress(OSError):
        while pid > 1 and len(parents) < 3:
            stat = procfs.stat(pid)
            parents.append(stat.comm)
            pid = stat.parent
    started_by = f", started by {' < '.join(parents)}" if parents else ""
    return f"{who} (pid {os.getpid()}{started_by})"


def still_runs(requested_by: str, since: float) -> bool:
    """Whether that is a command which has run since then, and not a later one with its pid."""
    with contextlib.suppress(OSError):
        if pid := re.search(r" \(pid (\d+)", requested_by):
            stat = procfs.stat(int(pid[1]))
            return stat.state != "Z" and clock.to_wall(stat.start_time) <= since
    return False
