"""Leaves a segment for a later job, or takes one: `leave KIND` prints what `take KIND` needs."""

import ctypes
import signal
import sys
from multiprocessing import Pool, resource_tracker, shared_memory

SIZE, MESSAGE = 4096, b"for the next job"
NAMES = {"psm": None, "pool": None, "named": "checkpoint"}
KEYS = {"private": 0, "keyed": 0x5AFE}

libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_ssize_t


def leave(name):
    segment = shared_memory.SharedMemory(name, create=True, size=SIZE)
    resource_tracker.unregister(f"/{segment.name}", "shared_memory")  # track=False, from 3.13 on
    segment.buf[: len(MESSAGE)] = MESSAGE
    return segment.name


action, kind, *ticket = sys.argv[1:]
if (action, kind) == ("leave", "pool"):
    with Pool(1) as pool:  # which ends its workers with SIGTERM
        print(pool.apply(leave, [None]))
        pool.apply_async(signal.pause)  # an idle worker mostly exits just before that
        sys.stdin.read()
elif action == "leave" and kind in NAMES:
    print(leave(NAMES[kind]))
    sys.stdin.read()
elif action == "leave":
    number = libc.shmget(KEYS[kind], SIZE, 0o1600)
    ctypes.memmove(libc.shmat(number, None, 0), MESSAGE, len(MESSAGE))
    print(number)
    sys.stdin.read()
elif kind in NAMES:
    segment = shared_memory.SharedMemory(ticket[0])
    assert segment.buf[: len(MESSAGE)] == MESSAGE
    segment.unlink()
    print("done")
else:
    if (address := libc.shmat(int(ticket[0]), None, 0)) == -1:
        raise FileNotFoundError(f"no SysV segment {ticket[0]}")
    assert ctypes.string_at(address) == MESSAGE
    print("done")
