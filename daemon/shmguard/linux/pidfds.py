"""How chosen processes end, where there are no exit records. The kernel tells from Linux 6.15."""

import contextlib
import fcntl
import os
import select
import struct
from collections.abc import Iterator

from shmguard.linux import libc, tree
from shmguard.model.records import Process

PIDFD_GET_INFO = 0xC040FF0B
PIDFD_INFO_EXIT = 0x8

_INFO = struct.Struct("=Q52xi")  # what was asked for or given, and the status
_MOST = 256  # each takes a descriptor


class Pidfds:
    def __init__(self) -> None:
        """Raises OSError on an older kernel, which may never tell even of the end itself."""
        with tree.closing(libc.pidfd_open(os.getpid())) as fd:
            fcntl.ioctl(fd, PIDFD_GET_INFO, _INFO.pack(PIDFD_INFO_EXIT, 0))
        self._poller = select.epoll()
        self._followed: dict[int, Process] = {}  # by descriptor

    def fileno(self) -> int:
        return self._poller.fileno()

    def follow(self, process: Process, *, if_spare: bool) -> None:
        most = _MOST // 2 if if_spare else _MOST
        if len(self._followed) < most and process not in self._followed.values():
            with contextlib.suppress(OSError):  # its end then stays unknown
                fd = libc.pidfd_open(process.pid)
                self._followed[fd] = process
                self._poller.register(fd, 0)  # for the hang-up alone, when the status is final

    def read(self) -> Iterator[tuple[Process, int]]:
        """Those that have ended, each with its wait status."""
        for fd, _ in self._poller.poll(0):
            process = self._followed.pop(fd)
            with tree.closing(fd), contextlib.suppress(OSError):
                answer = fcntl.ioctl(fd, PIDFD_GET_INFO, _INFO.pack(PIDFD_INFO_EXIT, 0))
                given, status = _INFO.unpack(answer)
                if given & PIDFD_INFO_EXIT:
                    yield process, status
