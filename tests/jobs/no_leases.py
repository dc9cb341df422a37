"""Runs a command for which every lease fails with EAGAIN, as on a tmpfs before Linux 5.3."""

import ctypes
import errno
import fcntl
import os
import struct
import sys

FCNTL = {"x86_64": 72, "aarch64": 25}[os.uname().machine]
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
NUMBER, SECOND_ARGUMENT = 0, 24
FAIL, ALLOW = 0x0005_0000, 0x7FFF_0000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2

steps = [
    (LOAD, 0, 0, NUMBER),
    (IF_EQUAL, 0, 3, FCNTL),
    (LOAD, 0, 0, SECOND_ARGUMENT),
    (IF_EQUAL, 0, 1, fcntl.F_SETLEASE),
    (RETURN, 0, 0, FAIL | errno.EAGAIN),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0
os.execvp(sys.argv[1], sys.argv[1:])
