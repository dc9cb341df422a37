"""Signs that a process which waits, or one of its descendants, still does something.

In a container with its own network, a slow upload by send() shows none.
"""

import os
import platform
import re
import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from shmguard import clock
from shmguard.linux import procfs
from shmguard.linux.sock_diag import tcp_bytes
from shmguard.linux.stack import PYTHON, AddressSpace, address_space
from shmguard.model.census import Work

_MOST_AWAITED = 1024
# The numbers of the system calls in which a server waits.
_ACCEPT, _POLL, _EPOLL, _SELECT = (
    ((202, 242), (73,), (22, 441), (72,))
    if platform.machine() == "aarch64"
    else ((43, 288), (7, 271), (232, 281, 441), (23, 270))
)
# A socket's state, its queues and its inode.
_TCP = re.compile(r"^ *\d+: \S+ \S+ (\w\w) (\S+)(?: +\S+){4} (\d+)", re.MULTILINE)
# One that listens, but not one of multiprocessing's, which serve only their own job.
_UNIX = re.compile(r"^\S+ \S+ \S+ 00010000 \S+ \S+ +(\d+) (?!.*/pymp-|@listener-)", re.MULTILINE)
_LISTENS = "0A"


def work(pids: Sequence[int]) -> Work:
    """Of these processes together. Raises OSError if one has gone."""
    sockets = {pid: dict(_sockets(pid)) for pid in pids}
    inodes = {inode for own in sockets.values() for inode in own.values()}
    listeners, queues = _network(pids[0], inodes) if inodes else ((), ())
    cpu, moved, engaged = 0.0, 0, False
    if inodes:  # /proc/PID/io leaves out send() and recv()
        with suppress(OSError):
            moved = sum(size for inode, size in tcp_bytes() if str(inode) in inodes)
    for pid in pids:
        cpu += procfs.stat(pid).cpu_seconds
        moved += sum(map(int, procfs.read_or_empty(f"/proc/{pid}/io").split()[1:4:2]))
        listening = {number for number, inode in sockets[pid].items() if inode in listeners}
        engaged = engaged or _is_held_up(pid) or (bool(listening) and _serves(pid, listening))
    return Work(clock.now(), tuple(pids), cpu, moved, queues, engaged)


def _sockets(pid: int) -> Iterator[tuple[int, str]]:
    for number in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):  # closed meanwhile
            if (target := os.readlink(f"/proc/{pid}/fd/{number}")).startswith("socket:["):
                yield int(number), target.removeprefix("socket:[")[:-1]


def _network(pid: int, inodes: set[str]) -> tuple[set[str], tuple[str, ...]]:
    """Of these sockets, those that listen, and what waits in the queues of the others."""
    tcp = "".join(procfs.read_or_empty(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6"))
    own = [row for row in _TCP.findall(tcp) if row[2] in inodes]
    listeners = {inode for state, _, inode in own if state == _LISTENS}
    queues = sorted(queued for _, queued, _ in own if queued.strip("0:"))
    listeners.update(_UNIX.findall(procfs.read_or_empty(f"/proc/{pid}/net/unix")))
    return listeners, tuple(queues)


def _is_held_up(pid: int) -> bool:
    """By a disk, as in the fsync of a checkpoint, or because its job is suspended."""
    return any(task.state in "DT" for task in procfs.thread_stats(pid))


def _serves(pid: int, listening: set[int]) -> bool:
    """Whether Python code waits for a client. CUDA's, NCCL's and gloo's own threads always do."""
    with address_space(pid) as space:
        for tid in procfs.threads(pid)[: procfs.MAX_THREADS]:
            call = procfs.read_or_empty(f"/proc/{pid}/task/{tid}/syscall").split()
            awaits = call[3:] and not listening.isdisjoint(_awaited(space, call, listening))
            if awaits and space.returns_into(PYTHON, space.stack_above(int(call[-2], 16))):
                return True
    return False


def _awaited(space: AddressSpace, call: list[str], among: Collection[int]) -> list[int]:
    """The descriptors for which this system call waits."""
    number, first, second = int(call[0]), int(call[1], 16), int(call[2], 16)
    if number in _POLL:
        polled = space.private(first, 8 * min(second, _MOST_AWAITED))
        return [one for (one,) in struct.iter_unpack("=i4x", polled[: len(polled) // 8 * 8])]
    if number in _SELECT:
        bits = int.from_bytes(space.private(second, _MOST_AWAITED // 8), "little")
        return [one for one in among if one < first and bits >> one & 1]
    if number in _EPOLL:
        about = procfs.read_or_empty(f"/proc/{space.tid}/fdinfo/{first}")
        return list(map(int, re.findall(r"tfd: *(\d+)", about)))
    return [first] if number in _ACCEPT else []
