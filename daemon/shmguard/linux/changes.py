"""Tells whether some files may have changed, so that they need not be read again and again."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from shmguard.linux import libc

# IN_MODIFY, IN_ATTRIB, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE and IN_DELETE.
_MASK = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200


class Changes:
    def __init__(self) -> None:
        self._fd, self._hears_all = -1, False
        with contextlib.suppress(OSError):  # then anything may have changed, at any time
            self._fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, paths: Iterable[str]) -> None:
        """Call it before each reading, since a path may have come to exist. It can block."""
        self._hears_all = True
        for path in map(Path, paths):
            parent = next(filter(Path.exists, path.parents))
            for one in (parent, path):
                try:
                    libc.call("inotify_add_watch", self._fd, bytes(one), _MASK)
                except OSError as error:
                    self._hears_all &= one is path and isinstance(error, FileNotFoundError)

    def has_news(self) -> bool:
        """Since the last call. It never blocks."""
        with contextlib.suppress(BlockingIOError):
            return not self._hears_all or bool(os.read(self._fd, 65536))
        return False
