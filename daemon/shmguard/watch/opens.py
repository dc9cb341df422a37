"""Watches files that may be deleted for opens. Under relatime, reading a file moves no time."""

import contextlib
import os
import struct
import threading
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from math import inf

from shmguard import clock
from shmguard.linux import libc, procfs, tree
from shmguard.linux.events import OVERFLOW
from shmguard.model.census import Quiet
from shmguard.model.records import Mount, Stamp

IN_OPEN = 0x20
IN_DONT_FOLLOW = 0x02000000
IN_ONESHOT = 0x80000000  # so that a file costs one event a look, however often it is opened

_EVENT = struct.Struct("=iI8x")  # the watch, and the mask. A file's own events have no name.
_LIMIT = "/proc/sys/fs/inotify/max_user_watches"


@dataclass(slots=True)
class _File:
    since: float  # on the monotonic clock: it has not been opened after this
    opened: bool = False
    watch: int = 0  # 0 while it has none
    watched_at: float = inf


class Opens:
    """Safe from any thread. Files come in groups, and each look replaces its group."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fd = -1
        self._groups: dict[Hashable, dict[int, _File]] = {}  # by inode
        self._watches: dict[int, _File] = {}
        self._unwatched: dict[Hashable, str] = {}

    @property
    def blind_spot(self) -> str | None:
        for why in list(self._unwatched.values()):
            return f"whether some leftovers are still opened, so they are not removed ({why})"
        return None

    def look(
        self, group: Hashable, mount: Mount, files: Iterable[tuple[str, Stamp]], slack: float = 0
    ) -> dict[int, Quiet]:
        """For how long each of these regular files has gone unopened, by inode.

        That counts from the start of its watch. But if its times are no older than `slack` then,
        they are taken to cover the past.
        """
        with self._lock:
            now, before = clock.now(), self._groups.get(group, {})
            self._read_events(now)
            self._unwatched.pop(group, None)
            known, unwatched = dict[int, _File](), dict[str, Stamp]()
            for name, stamp in files:
                if stamp.inode not in known:
                    is_new = stamp.inode not in before and clock.wall() - stamp.last_used < slack
                    known[stamp.inode] = before.pop(stamp.inode, _File(-inf if is_new else now))
                    if not known[stamp.inode].watch:
                        unwatched[name] = stamp
            self._release(before.values())
            self._groups[group] = known
            if unwatched:
                self._add(group, mount, unwatched)
            for file in known.values():
                if not file.watch:
                    file.since, file.watched_at = now, inf
            return {
                inode: Quiet(now - file.since, file.opened, now - file.watched_at)
                for inode, file in known.items()
            }

    def keep_only(self, groups: Collection[Hashable]) -> None:
        with self._lock:
            for group in self._groups.keys() - groups:
                self._release(self._groups.pop(group).values())
                self._unwatched.pop(group, None)

    def _add(self, group: Hashable, mount: Mount, files: dict[str, Stamp]) -> None:
        try:
            if self._fd < 0:
                self._fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            # systemd and the kubelet draw on the same limit, and reaps and sweeps each get a share.
            most = int(procfs.read(_LIMIT)) // 3
            with tree.reach(mount) as top:
                for name, stamp in files.items():
                    if len(self._watches) >= most:
                        raise OSError(0, "raise fs.inotify.max_user_watches")
                    self._watch(top, name, stamp.inode, self._groups[group])
        except OSError as error:
            self._unwatched[group] = f"inotify: {error.strerror}"

    def _watch(self, top: int, name: str, inode: int, group: dict[int, _File]) -> None:
        directory, _, base = name.rpartition("/")
        try:
            with tree.closing(tree.open_below(top, directory)) as parent:
                if os.lstat(base, dir_fd=parent).st_ino != inode:
                    raise FileNotFoundError
                # By path: before Linux 6.10 even an O_PATH open counts as one for other watches.
                path = os.fsencode(f"/proc/self/fd/{parent}/{base}")
                mask = libc.uint32(IN_OPEN | IN_ONESHOT | IN_DONT_FOLLOW)
                watch = libc.call("inotify_add_watch", self._fd, path, mask)
                # Two groups can have the same file. The second then waits for the first.
                if self._watches.setdefault(watch, group[inode]) is group[inode]:
                    group[inode].watch, group[inode].watched_at = watch, clock.now()
        except OSError as error:
            if error.errno not in (*tree.NOT_OURS, None):
                raise
            del group[inode]  # gone or replaced, which the remover sees for itself

    def _release(self, files: Iterable[_File]) -> None:
        for file in files:
            if self._watches.pop(file.watch, None):
                with contextlib.suppress(OSError):
                    libc.call("inotify_rm_watch", self._fd, file.watch)
            file.watch = 0
            # Each removal queues an event, and an overflow would restart every wait.
            if len(self._watches) % 1024 == 0:
                self._read_events(clock.now())

    def _read_events(self, now: float) -> None:
        with contextlib.suppress(BlockingIOError):
            while self._fd >= 0:
                for watch, mask in _EVENT.iter_unpack(os.read(self._fd, 4096 * _EVENT.size)):
                    if mask & OVERFLOW:
                        self._overflowed(now)
                    elif file := self._watches.pop(watch, None):
                        file.since, file.opened, file.watch = now, bool(mask & IN_OPEN), 0

    def _overflowed(self, now: float) -> None:
        """Any file may have been opened, and have lost its watch with that."""
        for file in self._watches.values():
            file.since, file.watch = now, 0
        self._watches.clear()
        os.close(self._fd)
        self._fd = -1
