"""Watches files that may be deleted for opens. Under relatime, reading a file moves no time.

No event is ever read. Each watch ends at the first open, and to add a watch that still exists gives
the same number again. So a new number tells of an open, to any thread that asks.
"""

import contextlib
import os
from array import array
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from math import inf

from shmguard import clock
from shmguard.linux import libc, procfs, tree
from shmguard.model.census import Quiet
from shmguard.model.records import Mount, Stamp
from shmguard.model.segments import InodeIndex

IN_OPEN = 0x20
IN_DONT_FOLLOW = 0x02000000
IN_MASK_ADD = 0x20000000  # or a watch would be deaf for a moment as it is added again
IN_ONESHOT = 0x80000000
OPEN_ONCE = IN_OPEN | IN_DONT_FOLLOW | IN_MASK_ADD | IN_ONESHOT

_LIMIT = "/proc/sys/fs/inotify/max_user_watches"


@dataclass(slots=True)
class _Wait:
    """Files whose wait began in the same look share one."""

    since: float  # on the monotonic clock: they have not been opened after this
    opened: bool = False
    watched_at: float = inf


class _Look(Mapping[int, Quiet]):
    """By inode. Once `Opens.look` has finished it, it never changes."""

    def __init__(self) -> None:
        self.at, self.index = clock.now(), InodeIndex(array("Q"))
        self.watches, self.waits = array("i"), list[_Wait]()  # a watch is 0 if there is none
        self.why_unwatched: str | None = None

    def __getitem__(self, inode: int) -> Quiet:
        if (row := self.index.row(inode)) is None:
            raise KeyError(inode)
        wait = self.waits[row]
        return Quiet(self.at - wait.since, wait.opened, self.at - wait.watched_at)

    def __iter__(self) -> Iterator[int]:
        return iter(self.index.inodes)

    def __len__(self) -> int:
        return len(self.waits)


class Opens:
    """Safe from any thread. Files come in groups, and the last look at each is kept."""

    def __init__(self) -> None:
        self._fds: list[int] = []  # two threads may each add one, and both then use the first
        self._looks: dict[Hashable, _Look] = {}

    @property
    def blind_spot(self) -> str | None:
        for why in filter(None, [look.why_unwatched for look in list(self._looks.values())]):
            return f"whether some leftovers are still opened, so they are not removed ({why})"
        return None

    def look(
        self,
        group: Hashable,
        mount: Mount,
        files: Iterable[tuple[str, Stamp]],
        slack: float = 0,
        *,
        whole: bool = True,
    ) -> Mapping[int, Quiet]:
        """For how long each of these regular files has gone unopened, by inode.

        That counts from the start of its watch. But if its times are no older than `slack` then,
        they are taken to cover the past. A look at less than the `whole` group is not kept.
        """
        before, look, inodes = self._looks.get(group) or _Look(), _Look(), array("Q")
        young, old, opened = _Wait(-inf), _Wait(look.at), _Wait(look.at, opened=True)
        unwatched = _Wait(look.at)
        for stamp, row, watch in self._watch_each(mount, files, before, look):
            wait = old if watch else unwatched
            if row is None:
                wait = young if watch and clock.wall() - stamp.last_used < slack else wait
            elif watch and watch == before.watches[row]:
                wait = before.waits[row]
            elif before.watches[row] or before.waits[row].opened:
                wait = opened  # for all that we can tell, if it has no watch now
            inodes.append(stamp.inode)
            look.watches.append(watch)
            look.waits.append(wait)
        young.watched_at = old.watched_at = opened.watched_at = clock.now()
        look.index = InodeIndex(inodes)
        if whole:
            self._looks[group] = look
            self._release(before, look)
        return look

    def keep_only(self, groups: Collection[Hashable]) -> None:
        for group in set(self._looks).difference(groups):
            self._release(self._looks.pop(group), _Look())

    def _watch_each(
        self, mount: Mount, files: Iterable[tuple[str, Stamp]], before: _Look, look: _Look
    ) -> Iterator[tuple[Stamp, int | None, int]]:
        """Those that are still there, each with its row in `before` and its watch."""
        room, added = cache(self._room), 0
        with contextlib.ExitStack() as stack:
            top = cache(lambda: stack.enter_context(tree.reach(mount)))
            for name, stamp in files:
                row, watch = before.index.row(stamp.inode), 0
                added += (is_new := row is None or not before.watches[row])
                try:
                    if is_new and added > room():
                        look.why_unwatched = "inotify: raise fs.inotify.max_user_watches"
                    elif not (watch := self._watch(top(), name, stamp.inode)):
                        continue  # gone or replaced, which the remover sees for itself
                except OSError as error:
                    look.why_unwatched = f"inotify: {error.strerror}"
                yield stamp, row, watch

    def _room(self) -> int:
        # systemd and the kubelet draw on the same limit, and reaps and sweeps each get a share.
        taken = sum(len(look) - look.watches.count(0) for look in list(self._looks.values()))
        return int(procfs.read(_LIMIT)) // 3 - taken

    def _watch(self, top: int, name: str, inode: int) -> int:
        if not self._fds:
            self._fds.append(libc.call("inotify_init1", os.O_CLOEXEC))
        directory, _, base = name.rpartition("/")
        try:
            with tree.closing(tree.open_below(top, directory)) as parent:
                if os.lstat(base, dir_fd=parent).st_ino == inode:
                    # By path: before Linux 6.10 even an O_PATH open counts as one for watches.
                    path = os.fsencode(f"/proc/self/fd/{parent}/{base}")
                    return libc.call("inotify_add_watch", self._fds[0], path, OPEN_ONCE)
        except OSError as error:
            if error.errno not in tree.NOT_OURS:
                raise
        return 0

    def _release(self, before: _Look, look: _Look) -> None:
        for inode, watch in zip(before.index.inodes, before.watches, strict=True):
            if watch and look.index.row(inode) is None:
                with contextlib.suppress(OSError):  # it has ended, by an open or with its file
                    libc.call("inotify_rm_watch", self._fds[0], watch)
