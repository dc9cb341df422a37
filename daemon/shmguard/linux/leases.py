"""Whether the kernel grants write leases on tmpfs, which are the proof that a file is unused."""

import errno
import fcntl
import os
from functools import cache

from shmguard.linux.libc import memfd_create
from shmguard.linux.tree import closing


@cache
def refusal() -> int:
    """The error number for a lease on a file that nobody else can have open, or 0.

    Before Linux 5.3 it is EAGAIN, as if the file were in use: any other reference counts as an
    open, and tmpfs keeps one for each name. A memfd has no name, so an O_PATH handle stands in.
    """
    with closing(memfd_create(b"lease")) as made:
        handle = os.open(f"/proc/self/fd/{made}", os.O_PATH)
    with closing(handle), closing(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)) as fd:
        try:
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            return error.errno or errno.EIO
    return 0


def why_none() -> str | None:
    if not (number := refusal()):
        return None
    why = "that needs Linux 5.3" if number == errno.EAGAIN else os.strerror(number)
    return f"this kernel gives no lease to prove a file unused ({why})"
