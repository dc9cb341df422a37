"""Holds single names against the mount, a moment after their events."""

import contextlib
import os
import stat
from collections import deque
from typing import NamedTuple

from shmguard import clock
from shmguard.model.records import Entry
from shmguard.watch.directories import STEP_SECONDS, Directories, opened, status_of
from shmguard.watch.names import Directory

SETTLE_SECONDS = 0.1  # most names are gone by then, and never cost a system call

_MOST_WAITING = 100_000


class _Recheck(NamedTuple):
    asked_at: float
    directory: Directory
    base: str
    entry: Entry | None  # what the ledger had for the name then
    second: bool = False  # it differed once already


class Rechecks:
    def __init__(self, directories: Directories) -> None:
        self._directories = directories
        self._waiting: deque[_Recheck] = deque(maxlen=_MOST_WAITING)

    @property
    def has_work(self) -> bool:
        return bool(self._waiting)

    def expect(self, directory: Directory, base: str, entry: Entry) -> None:
        """Has a new name's owner and inode read, if it lasts."""
        self._waiting.append(_Recheck(entry.seen, directory, base, entry))

    def verify(self, directory: Directory, base: str) -> None:
        """Has it found out whether a name exists. Merged events can leave that open."""
        self._waiting.append(_Recheck(clock.now(), directory, base, directory.entries.get(base)))

    def settle(self) -> None:
        """Takes the rechecks that are due. Call it with no event left unread."""
        waiting, now = self._waiting, clock.now()
        self._directories.retry(before=now - SETTLE_SECONDS)
        with contextlib.ExitStack() as stack:
            current, fd = None, -1
            while waiting and waiting[0].asked_at < now - SETTLE_SECONDS:
                if clock.now() > now + STEP_SECONDS:
                    break
                _, directory, base, entry, _ = recheck = waiting.popleft()
                if directory.key is None or directory.entries.get(base) is not entry:
                    continue  # a later event has told
                with self._directories.reading(directory):
                    if directory is not current:
                        stack.close()
                        current = None
                        fd, current = stack.enter_context(opened(directory)), directory
                    self._compare(recheck, status_of(fd, base))

    def _compare(self, recheck: _Recheck, status: os.stat_result | None) -> None:
        _, directory, base, entry, second = recheck
        is_directory = status is not None and stat.S_ISDIR(status.st_mode)
        if (
            entry
            and status
            and entry.inode in (0, status.st_ino)
            and entry.is_directory == is_directory
        ):
            if is_directory:
                self._directories.confirm(directory, base, same_inode=bool(entry.inode))
            if entry.inferred and entry.uid != status.st_uid:
                entry.creator, entry.inferred = None, False
            entry.uid, entry.inode, entry.counted_early = status.st_uid, status.st_ino, False
        elif (entry or status) and not second:  # an event that explains it may be on its way
            self._waiting.append(recheck._replace(asked_at=clock.now(), second=True))
        elif entry or status:
            self._directories.correct(directory, base, status)
