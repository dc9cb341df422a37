"""File events with the pid behind them. Needs CAP_SYS_ADMIN and, on tmpfs, Linux 5.13."""

import ctypes
import errno
import mmap
import os
import re
import struct
from functools import lru_cache

from shmguard.linux import libc
from shmguard.linux.events import CHANGES, IS_DIR, MOVED_TO, READ_BYTES, Event

FAN_ATTRIB = 0x4
FAN_CLOEXEC = 0x1
FAN_NONBLOCK = 0x2
FAN_UNLIMITED_MARKS = 0x20
FAN_REPORT_FID = 0x200
FAN_REPORT_DIR_FID = 0x400
FAN_REPORT_DFID_NAME = 0xC00
FAN_REPORT_TARGET_FID = 0x1000
FAN_OPEN = 0x20
FAN_EVENT_ON_CHILD = 0x08000000
FAN_MARK_ADD = 0x1
FAN_MARK_DONT_FOLLOW = 0x4
FAN_MARK_FILESYSTEM = 0x100

FSID_BYTES = 8
# An event is 24 bytes of metadata, a record for the directory and name, and one for the file. A
# record is a 4-byte header, the filesystem's id, a `struct file_handle`, and any name.
_METADATA = struct.Struct("=I4xQ4xi")  # length, mask, pid
_FIRST_RECORD = struct.Struct("=2xH8xI")  # its length, and that of its handle
_KEY_HEAD_BYTES = FSID_BYTES + 8
_TMPFS_HANDLE = struct.Struct("=8xII4xQ")  # length, type, inode


def inode_in(token: bytes) -> int:
    """The inode number in a tmpfs file handle, or 0. It outlives the file's name."""
    if len(token) != _TMPFS_HANDLE.size:
        return 0
    length, kind, inode = _TMPFS_HANDLE.unpack(token)
    return inode if length == 12 and kind == 1 else 0


@lru_cache(maxsize=256)
def _layout(
    length: int, record_bytes: int, handle_bytes: int
) -> tuple[struct.Struct, re.Pattern[bytes]]:
    """For events with these three lengths: their fields, and a pattern for a run of them."""
    key_bytes = _KEY_HEAD_BYTES + handle_bytes
    name_bytes, rest = record_bytes - 4 - key_bytes, length - _METADATA.size - record_bytes
    token = f"4x{rest - 4}s" if rest else "0s"
    fields = struct.Struct(f"=8xQ4xi4x{key_bytes}s{name_bytes}s{token}")
    event = b"%b.{22}%b.{8}%b.{%d}" % (
        re.escape(struct.pack("=I", length)),
        re.escape(struct.pack("=H", record_bytes)),
        re.escape(struct.pack("=I", handle_bytes)),
        length - _METADATA.size - _FIRST_RECORD.size,
    )
    return fields, re.compile(b"(?:%b)+" % event, re.DOTALL)


def parse(data: bytes | memoryview) -> list[Event]:
    """Raises struct.error for what no kernel sends."""
    events: list[Event] = []
    start = 0
    while start < len(data):
        length, mask, _ = _METADATA.unpack_from(data, start)
        if length == _METADATA.size:  # an overflow has no records
            events.append((mask, b"", "", 0, b""))
            start += length
            continue
        # A program's names are alike, so one layout serves for many events in a row.
        fields, alike = _layout(length, *_FIRST_RECORD.unpack_from(data, start + _METADATA.size))
        if (run := alike.match(data, start)) is None:
            raise struct.error("an event is cut short")
        events += [
            (mask, key, name.rstrip(b"\0").decode("utf-8", "surrogateescape"), pid, token)
            for mask, pid, key, name, token in fields.iter_unpack(data[start : run.end()])
        ]
        start = run.end()
    return events


class Fanotify:
    name = "fanotify"
    sees_pids = True

    def __init__(self, *, target_fid: bool = True, names: bool = True) -> None:
        """Without `names` an event tells only the directory, so a process's events there merge."""
        # Unlimited marks take the same privilege as pids do. Without it, pids silently read 0.
        flags = FAN_CLOEXEC | FAN_NONBLOCK | FAN_UNLIMITED_MARKS
        flags |= FAN_REPORT_DFID_NAME if names else FAN_REPORT_DIR_FID
        wanted = FAN_REPORT_FID | FAN_REPORT_TARGET_FID if target_fid else 0
        self.tokens_are_keys = target_fid
        # A new buffer for each read would cost a page fault every few dozen events.
        self._buffer = memoryview(mmap.mmap(-1, READ_BYTES, mmap.MAP_PRIVATE))
        try:
            self._fd = libc.call("fanotify_init", flags | wanted, os.O_RDONLY)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # Before Linux 5.17 an event does not identify the file, so a reused name counts once.
            self._fd = libc.call("fanotify_init", flags, os.O_RDONLY)
            self.tokens_are_keys = False

    def fileno(self) -> int:
        return self._fd

    def _mark(self, flags: int, mask: int, fd: int, base: bytes | None = None) -> None:
        libc.call("fanotify_mark", self._fd, FAN_MARK_ADD | flags, ctypes.c_uint64(mask), fd, base)

    def watch(self, fd: int, *, top: bool) -> bytes:
        if top:
            self._mark(FAN_MARK_FILESYSTEM, CHANGES | IS_DIR, fd)
        fsid = os.fstatvfs(fd).f_fsid & (2**64 - 1)
        return struct.pack("=II", fsid & 0xFFFFFFFF, fsid >> 32) + libc.name_to_handle_at(fd)

    def watch_attributes(self, fd: int) -> bytes:
        """Of this directory alone. The mark does not keep its filesystem mounted."""
        self._mark(0, FAN_ATTRIB | IS_DIR, fd)
        return self.watch(fd, top=False)

    def watch_opens(self, directory: int, base: str, *, inside: bool = False) -> None:
        """Of this file, or of those `inside` it. The mark goes with it, and keeps no memory."""
        mask = FAN_OPEN | FAN_EVENT_ON_CHILD * inside
        self._mark(FAN_MARK_DONT_FOLLOW, mask, directory, os.fsencode(base))

    def watch_renames(self, fd: int) -> None:
        self._mark(FAN_MARK_FILESYSTEM, MOVED_TO | IS_DIR, fd)

    def forget(self, key: bytes) -> None:
        """A mark covers a whole filesystem, does not pin it, and goes with it."""

    def read(self) -> list[Event]:
        try:
            return parse(self._buffer[: os.readv(self._fd, [self._buffer])])
        except BlockingIOError:
            return []

    def close(self) -> None:
        os.close(self._fd)
