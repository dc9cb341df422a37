"""Reads /proc. A reader raises OSError when its process is gone."""

import contextlib
import mmap
import os
import re
import select
import time
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from shmguard import clock

PF_EXITING = 0x4
PF_FORKNOEXEC = 0x40
PF_KTHREAD = 0x200000
FIRST_NAMESPACES = {"pid": 0xEFFFFFFC, "ipc": 0xEFFFFFFF}  # the kernel fixes their inodes
MAX_THREADS = 1024

_MOST_GUESSED_PIDS = 500  # past this, listing /proc is cheaper than trying each
_TICKS = os.sysconf("SC_CLK_TCK")


def read(path: str) -> str:
    fd = os.open(path, os.O_RDONLY)
    try:
        return _read_to_end(fd)
    finally:
        os.close(fd)


def read_or_empty(path: str) -> str:
    try:
        return read(path)
    except OSError:
        return ""


def _read_to_end(fd: int) -> str:
    # A file object would take three more system calls, and a census reads thousands of files.
    return b"".join(iter(partial(os.read, fd, 65536), b"")).decode("utf-8", "surrogateescape")


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def threads(pid: int) -> list[int]:
    """The main one first."""
    return [pid, *sorted({int(tid) for tid in os.listdir(f"/proc/{pid}/task")} - {pid})]


def children(pid: int) -> list[int]:
    """Of its main thread. Some kernels do not tell."""
    return list(map(int, read_or_empty(f"/proc/{pid}/task/{pid}/children").split()))


def last_pid() -> int:
    return int(read("/proc/loadavg").split()[-1])


def pids_between(before: int, last: int) -> Sequence[int]:
    """Those given out between two readings of `last_pid`. Some may be threads, or ended."""
    if 0 <= last - before <= _MOST_GUESSED_PIDS:
        return range(before + 1, last + 1)
    if last < before:  # the numbers have wrapped around
        return [pid for pid in pids() if not last < pid <= before]
    return [pid for pid in pids() if before < pid <= last]


def process_of(thread: int) -> int:
    """0 if it has gone."""
    _, _, rest = read_or_empty(f"/proc/{thread}/status").partition("\nTgid:\t")
    return int(rest.partition("\n")[0] or 0)


def is_process(pid: int) -> bool:
    """False for a thread, which /proc does not list but does answer for."""
    return process_of(pid) == pid


def mark(pid: int) -> int | None:
    """A number that differs for the next process with this pid. It is cheap, and cannot block."""
    try:
        return os.stat(f"/proc/{pid}").st_ino
    except OSError:
        return None


def address_bytes(pid: int) -> int:
    """Of all its mappings: 0 once its main thread has begun to exit. This waits for no exec."""
    return int(read_or_empty(f"/proc/{pid}/statm").partition(" ")[0] or 0) * mmap.PAGESIZE


def cpu_time(pid: int) -> int | None:
    """Nanoseconds, of all its threads. It costs a fifth of any read in /proc, and cannot block."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid makes
    except OSError:
        return None


def main_thread_time(pid: int) -> int:
    """Nanoseconds of CPU. 0 also on a kernel that does not keep them."""
    return int(read_or_empty(f"/proc/{pid}/schedstat").partition(" ")[0] or 0)


class Stat(NamedTuple):
    tid: int
    comm: str
    state: str
    parent: int
    session: int
    flags: int
    threads: int
    start_time: float
    stack_base: int  # of the main thread, whichever thread this is
    cpu_seconds: float  # with those of its threads and children that have ended

    @property
    def leaving(self) -> bool:
        return bool(self.flags & PF_EXITING)

    @property
    def running(self) -> bool:
        """False for a zombie, unless threads outlive it."""
        return not self.leaving or self.threads > 1


def stat(pid: int, thread: int | None = None) -> Stat:
    directory = f"/proc/{pid}/task/{thread}" if thread else f"/proc/{pid}"
    head, _, tail = read(f"{directory}/stat").rpartition(")")  # the name may hold anything
    fields = tail.split()
    if len(fields) < 26:
        raise ProcessLookupError(pid)
    parent, session, flags, threads, ticks, stack = (int(fields[i]) for i in (1, 3, 6, 17, 19, 25))
    comm, started = head.partition("(")[2], clock.BOOT_TIME + ticks / _TICKS
    cpu = sum(map(int, fields[11:15])) / _TICKS
    return Stat(
        thread or pid, comm, fields[0], parent, session, flags, threads, started, stack, cpu
    )


def thread_stats(pid: int) -> Iterator[Stat]:
    for thread in threads(pid)[:MAX_THREADS]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            yield stat(pid, thread)


def owner(pid: int) -> tuple[int, int]:
    """The effective uid and gid, which own what the process creates."""
    # Unlike the files in it, the directory stays theirs if the process may not be dumped.
    status = os.stat(f"/proc/{pid}")
    return status.st_uid, status.st_gid


def login_uid() -> int | None:
    """Who logged in to start this process. sudo and su do not change it."""
    uid = read_or_empty("/proc/self/loginuid")
    return None if uid in ("", str(2**32 - 1)) else int(uid)


def is_in_first_namespace(kind: str) -> bool:
    return os.stat(f"/proc/self/ns/{kind}").st_ino == FIRST_NAMESPACES[kind]


def has_own_user_namespace(pid: int) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/ns/user") != os.readlink("/proc/self/ns/user")
    except OSError:
        return False


def hides_processes() -> bool:
    """Whether hidepid= keeps other users' processes from us."""
    return not os.path.exists("/proc/1/stat")


class MountEntry(NamedTuple):
    device: int
    path: str
    read_only: bool
    filesystem: str
    whole: bool  # False for a bind mount of a directory within the filesystem
    read_only_filesystem: bool  # so every mount of it is
    source: str
    first_mode: int  # that a tmpfs was mounted with


def parse_mount(line: str) -> MountEntry:
    mount, _, superblock = line.partition(" - ")
    _, _, device, root, path, options = mount.split(" ")[:6]
    filesystem, source, super_options = superblock.split(" ")[:3]
    mode = re.search(r",mode=([0-7]+)", super_options)
    return MountEntry(
        os.makedev(*map(int, device.split(":"))),
        re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path),
        "ro" in (options[:2], super_options[:2]),
        filesystem,
        root == "/",
        super_options[:2] == "ro",
        source,
        int(mode[1], 8) if mode else 0o1777,
    )


def top_mount(pid: int, path: str) -> MountEntry | None:
    """What a process sees mounted on a path that has no blank in it."""
    table = read_or_empty(f"/proc/{pid}/mountinfo").split("\n")
    entries = (parse_mount(line) for line in reversed(table) if f" {path} " in line)
    return next((entry for entry in entries if entry.path == path), None)


class MountTable:
    """A process's mounts. The host can have thousands, so the kernel is left to say when to read.

    The descriptor keeps that mount namespace alive: never use this on a job's.
    """

    def __init__(self, pid: int | str) -> None:
        self.entries: tuple[MountEntry, ...] = ()  # of several on one path, the last is on top
        self._parsed: dict[str, MountEntry] = {}
        self._poller, self.fd = select.poll(), None
        with contextlib.suppress(OSError):
            self.fd = os.open(f"/proc/{pid}/mountinfo", os.O_RDONLY)
            weakref.finalize(self, os.close, self.fd)
            self._poller.register(self.fd, select.POLLPRI)

    def has_changed(self) -> bool:
        """Since this was last asked, or `fd` last polled."""
        return bool(self._poller.poll(0))

    def read(self) -> tuple[MountEntry, ...]:
        if self.fd is not None:
            os.lseek(self.fd, 0, os.SEEK_SET)
            lines, known = _read_to_end(self.fd).split("\n")[:-1], self._parsed
            self._parsed = {line: known.get(line) or parse_mount(line) for line in lines}
            self.entries = tuple(self._parsed.values())
        return self.entries
