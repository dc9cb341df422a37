"""Tells which processes have just called exec, through the kernel's proc connector.

Needs the first pid and network namespaces, and before Linux 6.6 also CAP_NET_ADMIN.
"""

import ctypes
import errno
import socket
import struct
import sys

from shmguard.linux import procfs

NETLINK_CONNECTOR = 11
NLMSG_DONE = 3
CN_IDX_PROC = CN_VAL_PROC = 1
PROC_CN_MCAST_LISTEN = 1
PROC_EVENT_EXEC = 2
SO_ATTACH_FILTER = 26
BPF_LOAD_WORD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06

_KIND_AT, _PID_AT, _EVENT_BYTES = 36, 56, 60
_BATCH = 1024


def _keep_only_execs(listener: socket.socket) -> None:
    """Or every fork, exit and new thread on the node would wake us."""
    wanted = int.from_bytes(PROC_EVENT_EXEC.to_bytes(4, sys.byteorder), "big")  # as BPF loads it
    steps = (
        (BPF_LOAD_WORD, 0, 0, _KIND_AT),
        (BPF_JUMP_IF_EQUAL, 0, 1, wanted),
        (BPF_RETURN, 0, 0, _EVENT_BYTES),
        (BPF_RETURN, 0, 0, 0),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


class Execs:
    def __init__(self) -> None:
        """Raises OSError where the kernel would send nothing."""
        if not procfs.is_in_first_namespace("pid"):
            raise OSError(errno.EPERM, "the kernel ignores listeners in this pid namespace")
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_CONNECTOR)
        body = struct.pack("=II8xH2xI", CN_IDX_PROC, CN_VAL_PROC, 4, PROC_CN_MCAST_LISTEN)
        try:
            _keep_only_execs(self._socket)
            self._socket.bind((0, CN_IDX_PROC))
            self._socket.send(struct.pack("=IH10x", 16 + len(body), NLMSG_DONE) + body)
        except OSError:
            self._socket.close()
            raise
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self) -> list[int]:
        """Some are lost in a burst."""
        pids: list[int] = []
        for _ in range(_BATCH):
            try:
                pids += struct.unpack_from("=i", self._socket.recv(_EVENT_BYTES), _PID_AT)
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
        return pids
