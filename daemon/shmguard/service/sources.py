"""Opens the kernel's event sources. Each is probed, so a missing privilege shows at start-up."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from shmguard.errors import ShmguardError
from shmguard.linux import leases, tree
from shmguard.linux.events import EventSource
from shmguard.linux.fanotify import Fanotify
from shmguard.model.records import HOST, Mount
from shmguard.watch.view import View

T = TypeVar("T")

# What cannot be seen without each source.
_UNSEEN = {
    "exits": "short-lived processes such as rm, deaths by SIGBUS, and OOM kills "
    "(exit records need CAP_NET_ADMIN, outside any container)",
    "refusals": "refused allocations other than PyTorch's, refused SysV calls, and a SIGBUS that "
    "a process handles (they need kprobes: {})",
    "oom": "OOM kills (reading the kernel's log needs CAP_SYSLOG)",
}


def _fanotify(mounts: Iterable[Mount]) -> Fanotify:
    source = Fanotify()
    try:
        for mount in mounts:
            with tree.reach(mount) as top, tree.closing(tree.open_directory(top)) as fd:
                source.watch(fd, top=True)
    except OSError:
        source.close()
        raise
    return source


def open_events(backend: str, view: View) -> EventSource:
    why = "as asked"
    if backend != "inotify":
        try:
            return _fanotify(one for one in view.found.mounts.values() if one.scope == HOST)
        except OSError as error:
            why = f"fanotify needs CAP_SYS_ADMIN and Linux 5.13: {error.strerror}"
            if backend == "fanotify":
                raise ShmguardError(why) from None
    from shmguard.linux.inotify import Inotify  # pyinotify is slow to import, and seldom needed

    view.blind_spots["deleters"] = f"who removes a segment (on inotify; {why})"
    try:
        return Inotify()
    except OSError:
        raise ShmguardError(
            "cannot use inotify. Is fs.inotify.max_user_instances used up?"
        ) from None


def optional(subject: str, source: Callable[[], T], view: View) -> T | None:
    try:
        return source()
    except OSError as error:
        view.blind_spots[subject] = _UNSEEN[subject].format(error.strerror)
        return None


def probe_leases(view: View) -> None:
    if why := leases.why_none():
        view.blind_spots["leases"] = f"whether a file is safe to remove, so none is: {why}"
