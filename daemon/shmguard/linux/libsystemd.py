"""Writing to the journal, and notifying systemd.

systemd-python writes to the journal where this Python has it. It is compiled for one interpreter,
and RHEL has none for those that shmguard can run on. There, the same datagram is made here, as
systemd.io/JOURNAL_NATIVE_PROTOCOL describes it.
"""

import contextlib
import errno
import fcntl
import os
import socket
import struct
from importlib import import_module

from shmguard.linux.libc import memfd_create

JOURNAL_SOCKET = "/run/systemd/journal/socket"
F_ADD_SEALS, ALL_SEALS = 1033, 0xF  # conda's Python lacks them


def _field(name: str, value: str) -> bytes:
    data = value.encode()
    return b"%b\n%b%b\n" % (name.encode(), struct.pack("<Q", len(data)), data)


def _send_in_file(journal: socket.socket, entry: bytes) -> None:
    with open(memfd_create(b"journal"), "wb") as file:
        file.write(entry)
        file.flush()
        fcntl.fcntl(file, F_ADD_SEALS, ALL_SEALS)
        socket.send_fds(journal, [], [file.fileno()])


def journal_send(**fields: str) -> None:
    with contextlib.suppress(ImportError):
        import_module("systemd.journal").send(**fields)
        return
    entry = b"".join(_field(name, value) for name, value in fields.items())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.connect(JOURNAL_SOCKET)
        try:
            journal.send(entry)
        except OSError as error:
            if error.errno not in (errno.EMSGSIZE, errno.ENOBUFS):
                raise
            _send_in_file(journal, entry)


def notify(state: str) -> None:
    """As sd_notify(3). Does nothing outside a unit that asks for it."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
