"""Has another process wait for a container's filesystem, which may never answer.

A thread would not do. Once a FUSE server has taken a request, not even SIGKILL ends the wait, and
the daemon would live on with its port and its locks. It can still hang on a FUSE mount that --path
names on /dev/shm itself, and without CAP_SYS_ADMIN on the way to a process's libc.
"""

import errno
import os
import select
import socket
import subprocess
import sys
import threading

from shmguard.linux import helper_process, libc

MAX_HUNG = 256  # filesystems, each of which keeps a thread of the helper and a descriptor of ours

_PATIENCE_SECONDS = 1.5


def _no_answer() -> TimeoutError:
    return TimeoutError(errno.ETIMEDOUT, "its root filesystem does not answer")


def _is_ready(reply: socket.socket, events: int, seconds: float) -> bool:
    """Also true once the helper has closed its end."""
    poller = select.poll()
    poller.register(reply, events)
    return bool(poller.poll(1000 * seconds))


class Helper:
    """The process starts when it is needed, and ends when it has been idle for a while."""

    def __init__(self) -> None:
        self._requests: socket.socket | None = None
        self._unanswered: dict[int, socket.socket] = {}  # by device
        self._thread = threading.local()

    def be_impatient(self, seconds: float) -> None:
        """For the calling thread."""
        self._thread.patience = seconds

    def walk(self, start: int, path: str) -> int:
        """An O_PATH descriptor of a directory. Raises TimeoutError, or what opening it would."""
        return self._ask(helper_process.WALK + os.fsencode(path), start)

    def copy(self, file: int, size: int) -> int:
        """A descriptor of a copy in memory."""
        return self._ask(helper_process.COPY + b"%d" % size, file)

    def _ask(self, request: bytes, subject: int) -> int:
        device = libc.cached_stat(f"/proc/self/fd/{subject}", subject).device
        # A reply is closed with its last reference, so never under another thread's poll.
        for known, reply in self._unanswered.copy().items():
            if _is_ready(reply, select.POLLHUP, 0):
                self._unanswered.pop(known, None)
        if device in self._unanswered or len(self._unanswered) >= MAX_HUNG:
            raise _no_answer()
        # If two threads each start a helper, one of those ends when its request is answered.
        requests = self._requests
        if requests is None or _is_ready(requests, select.POLLHUP, 0):
            requests = self._requests = _start()
        reply = _send(requests, request, subject)
        patience = getattr(self._thread, "patience", _PATIENCE_SECONDS)
        if not _is_ready(reply, select.POLLIN, patience):
            reply.shutdown(socket.SHUT_RD)  # a late descriptor would pin the mount
        answer, fds, _, _ = socket.recv_fds(reply, 1, 1)
        if not answer:
            self._unanswered.setdefault(device, reply)
            raise _no_answer()
        reply.close()
        if not fds:
            number = answer[0] or errno.EMFILE
            raise OSError(number, os.strerror(number))
        return fds[0]


def _send(requests: socket.socket, request: bytes, subject: int) -> socket.socket:
    reply, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        try:
            socket.send_fds(requests, [request], [subject, theirs.fileno()])
        except (BlockingIOError, ConnectionError):  # it is stopped, or has just ended
            reply.close()
            raise _no_answer() from None
    return reply


def _start() -> socket.socket:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    command = sys.executable, "-IS", helper_process.__file__
    with theirs:
        # Nor may it keep our output open, or whoever reads that would wait for its end.
        quiet = subprocess.DEVNULL
        subprocess.call(command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, cwd="/")
    return ours


HELPER = Helper()
