"""SysV objects and POSIX message queues, of our own IPC namespace alone."""

import contextlib
import ctypes
import glob
import os
import re
import sys
from collections.abc import Iterator
from functools import cache

from shmguard.linux import libc, procfs, tree
from shmguard.model.records import IpcObject
from shmguard.policy.ipc_limits import LIMITED

MQUEUE_DIR = "/dev/mqueue"
IPC_RMID = 0
GETPID = 11
GETNCNT = 14
GETZCNT = 15
MSG_INFO, SHM_INFO, SEM_INFO = 12, 14, 19

SEMAPHORES_ASKED = 256  # of one set, by what asks at every look

# After any other error, an empty list would pass for the removal of every object.
_NOT_THERE = FileNotFoundError, NotADirectoryError, PermissionError


def _sysv(kind: str) -> Iterator[IpcObject]:
    try:
        header, *lines = procfs.read(f"/proc/sysvipc/{kind}").splitlines()
    except _NOT_THERE:
        return  # a kernel built without SysV IPC
    columns = header.split()
    for line in lines:
        row = dict(zip(columns, map(int, line.split()), strict=False))
        yield IpcObject(
            kind=kind,
            id=row[columns[1]],
            key=f"{row['key'] & 0xFFFFFFFF:#010x}",
            uid=row["uid"],
            gid=row["gid"],
            size=row.get("rss", 0) + row.get("swap", 0) + row.get("cbytes", 0),
            times=tuple(value for column, value in row.items() if column.endswith("time")),
            attached=row.get("nattch", 0),
            pids=tuple(value for column, value in row.items() if column.endswith("pid")),
            semaphores=row.get("nsems", 0),
            reserved=row.get("size", 0),
        )


@cache
def _librt() -> ctypes.CDLL:
    return ctypes.CDLL("librt.so.1", use_errno=True)


def _queue_bytes(path: str) -> int:
    """Its capacity, which is what the kernel charges its owner for."""
    # Reading the file would give the bytes queued, but moves its times as if it had been used.
    attributes = (ctypes.c_long * 8)()
    with contextlib.suppress(OSError), tree.closing(os.open(path, os.O_RDONLY)) as fd:
        libc.call("mq_getattr", fd, attributes, library=_librt())
    return int(attributes[1] * attributes[2])


def _queues() -> Iterator[IpcObject]:
    try:
        names = os.listdir(MQUEUE_DIR)
    except _NOT_THERE:
        return
    for name in names if names and queue_device() else ():
        with contextlib.suppress(FileNotFoundError):
            path = f"{MQUEUE_DIR}/{name}"
            s = os.lstat(path)
            times = (s.st_atime, s.st_mtime, s.st_ctime)
            yield IpcObject("mqueue", s.st_ino, name, s.st_uid, s.st_gid, _queue_bytes(path), times)


def queue_device() -> int | None:
    return os.stat(MQUEUE_DIR).st_dev if os.path.ismount(MQUEUE_DIR) else None


def objects() -> list[IpcObject]:
    return [*_sysv("shm"), *_sysv("sem"), *_sysv("msg"), *_queues()]


def are_none() -> bool:
    """Whether there is no object at all. It lists none, so it takes microseconds."""
    shm, sem, msg = ((ctypes.c_int * 16)() for _ in range(3))
    with contextlib.suppress(OSError):
        libc.call("shmctl", 0, SHM_INFO, shm)
        libc.call("semctl", 0, 0, SEM_INFO, sem)
        libc.call("msgctl", 0, MSG_INFO, msg)
        in_use = shm[0] or sem[7] or msg[0]  # used_ids, semusz and msgpool
        return not (in_use or next(_queues(), None))
    return False


def limits() -> dict[str, int]:
    found = {}
    for name, resource in LIMITED.items():
        path = "/proc/sys/" + str(resource.sysctl).replace(".", "/")
        unit = os.sysconf("SC_PAGE_SIZE") if name == "shm_bytes" else 1
        with contextlib.suppress(OSError):
            found[name] = int(procfs.read(path).split()[resource.column]) * unit
    return found


def _ask(item: IpcObject, command: int, most: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for index in range(min(item.semaphores, most)):
            yield libc.call("semctl", item.id, index, command)


def last_users(item: IpcObject) -> set[int]:
    return {*item.pids, *_ask(item, GETPID, SEMAPHORES_ASKED)} - {0}


def has_waiters(item: IpcObject, most: int = sys.maxsize) -> bool:
    return any(any(_ask(item, count, most)) for count in (GETNCNT, GETZCNT))


def awaited(pid: int) -> set[str]:
    """The names of the SysV objects on which a process is blocked. None of them says who waits."""
    found = set()
    for thread in glob.glob(f"/proc/{pid}/task/*"):
        with contextlib.suppress(OSError, IndexError):  # it has gone, or runs again
            if call := re.search("msgrcv|msgsnd|semtimedop|semop", procfs.read(f"{thread}/wchan")):
                first_argument = procfs.read(f"{thread}/syscall").split()[1]
                found.add(f"sysv-{call[0][:3]}:{int(first_argument, 16) & 0xFFFFFFFF}")
    return found


def remove(item: IpcObject) -> None:
    if item.kind == "mqueue":
        os.unlink(f"{MQUEUE_DIR}/{item.key}")
    elif item.kind == "sem":
        libc.call("semctl", item.id, 0, IPC_RMID)
    else:
        libc.call(f"{item.kind}ctl", item.id, IPC_RMID, None)
