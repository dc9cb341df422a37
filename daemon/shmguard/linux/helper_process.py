"""The program that linux/helper.py starts. Any of its threads may hang for good, even past SIGKILL.

So it holds nothing of the daemon's. It runs with no site-packages, and imports nothing of shmguard.

A request comes on standard input, with a descriptor to work on and a socket for the answer. The
answer is an error number, and with 0 a descriptor.
"""

import contextlib
import ctypes
import errno
import os
import socket
import threading

IDLE_SECONDS = 30.0
WALK, COPY = b"w", b"c"


def walk(start: int, path: bytes) -> int:
    """The directory below `start`, once its filesystem has answered."""
    fd = os.dup(start)
    try:
        for part in filter(None, path.split(b"/")):
            parent, fd = fd, os.open(part, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            os.close(parent)
        os.fstat(fd)
        os.fstatvfs(fd)
        return os.dup(fd)
    finally:
        os.close(fd)


def _memfd() -> int:
    """conda's Python has no os.memfd_create."""
    if (fd := int(ctypes.CDLL(None, use_errno=True).memfd_create(b"copy", 0))) < 0:
        raise OSError(ctypes.get_errno(), "memfd_create")
    return fd


def copy(file: int, size: bytes) -> int:
    """That much of a regular file, in memory."""
    # With O_NONBLOCK, a lease on the file fails the open instead of delaying it.
    source = os.open(f"/proc/self/fd/{file}", os.O_RDONLY | os.O_NONBLOCK)
    with open(source, "rb") as stream, open(_memfd(), "wb") as target:
        target.write(stream.read(int(size)))
        target.seek(0)
        return os.dup(target.fileno())


def answer(request: bytes, subject: int, reply_to: int) -> None:
    number, results = 0, []
    try:
        results.append((walk if request[:1] == WALK else copy)(subject, request[1:]))
    except OSError as error:
        number = error.errno or errno.EIO
    os.close(subject)
    with socket.socket(fileno=reply_to) as reply, contextlib.suppress(OSError):  # nobody waits
        socket.send_fds(reply, [bytes([number])], results)
    for fd in results:
        os.close(fd)


def main() -> None:
    requests = socket.socket(fileno=0)
    requests.settimeout(IDLE_SECONDS)
    while True:
        try:
            request, fds, _, _ = socket.recv_fds(requests, 8192, 2)
        except TimeoutError:
            if threading.active_count() > 1:
                continue
            return
        if not request:
            return
        threading.Thread(target=answer, args=(request, *fds), daemon=True).start()


if __name__ == "__main__" and not os.fork():  # so that the daemon has no child to wait for
    main()
