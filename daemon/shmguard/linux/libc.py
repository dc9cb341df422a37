"""The system calls that Python does not wrap, or not in conda's builds."""

import ctypes
import errno
import os
import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

AT_EMPTY_PATH = 0x1000
AT_STATX_DONT_SYNC = 0x4000
STATX_BASIC_STATS = 0x7FF
MAX_HANDLE_SZ = 128
MS_REMOUNT = 32
SYS_FSCONFIG, SYS_FSPICK = 431, 433  # glibc has wrappers only from 2.36
SYS_PIDFD_OPEN, SYS_OPENAT2 = 434, 437
MFD_CLOEXEC, MFD_ALLOW_SEALING = 0x1, 0x2
RESOLVE_NO_SYMLINKS, RESOLVE_CACHED = 0x4, 0x20
FSPICK_EMPTY_PATH = 8
FSCONFIG_SET_FLAG, FSCONFIG_SET_STRING, FSCONFIG_CMD_RECONFIGURE = 0, 1, 7
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
RENAME_NOREPLACE = 0x1
STATX_BTIME = 0x800

_libc = ctypes.CDLL(None, use_errno=True)
_libc_without_errno = ctypes.CDLL(None)
_StatxBuffer = ctypes.c_char * 256
_STATX = struct.Struct("=16xIIIH2xQQQ80xII")
_TMPFS_HANDLE_HEAD = struct.pack("=Ii", 12, 1)  # its length and type
_OPEN_CACHED = struct.pack(
    "=QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS | RESOLVE_CACHED
)
_STATX_DEVICES = struct.Struct("=128x4I")


def call(name: str, *args: object, library: ctypes.CDLL = _libc) -> int:
    result: int = getattr(library, name)(*args)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def syscall(*args: object) -> int:
    return call("syscall", *(ctypes.c_long(one) if isinstance(one, int) else one for one in args))


class Attributes(NamedTuple):
    links: int
    uid: int
    gid: int
    mode: int
    inode: int
    size: int
    blocks: int
    device: int


def cached_stat(path: str | bytes, directory: int) -> Attributes:
    """Like stat(), but never asks a file server: jobs keep files open on NFS that has hung."""
    buffer = _StatxBuffer()
    call("statx", directory, os.fsencode(path), AT_STATX_DONT_SYNC, STATX_BASIC_STATS, buffer)
    *values, major, minor = _STATX.unpack_from(buffer)
    return Attributes._make((*values, os.makedev(major, minor)))


def group_by_device(paths: Iterable[bytes], directory: int) -> dict[tuple[int, int], list[bytes]]:
    """By st_dev and st_rdev, as `cached_stat` would find them. What it cannot is left out.

    A node has a hundred thousand descriptors, so this does as little as it can for each.
    """
    statx, buffer, groups = _libc_without_errno.statx, _StatxBuffer(), defaultdict(list)
    numbers = _STATX_DEVICES.unpack_from
    for path in paths:
        if statx(directory, path, AT_STATX_DONT_SYNC, 0, buffer) == 0:
            groups[numbers(buffer)].append(path)
    return {(os.makedev(*key[2:]), os.makedev(*key[:2])): same for key, same in groups.items()}


def birth_time(path: str, directory: int) -> float | None:
    """None where the filesystem keeps none."""
    buffer = _StatxBuffer()
    call("statx", directory, os.fsencode(path), 0, STATX_BTIME, buffer)
    mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", buffer)
    return float(seconds + nanoseconds / 1e9) if mask & STATX_BTIME else None


def memfd_create(name: bytes) -> int:
    return call("memfd_create", name, MFD_CLOEXEC | MFD_ALLOW_SEALING)


def pidfd_open(pid: int) -> int:
    return syscall(SYS_PIDFD_OPEN, pid, 0)


def rename_without_replacing(directory: int, old: str, new: str) -> None:
    names = directory, os.fsencode(old), directory, os.fsencode(new)
    call("renameat2", *names, RENAME_NOREPLACE)


def use_one_heap() -> None:
    """glibc gives each thread a heap of its own, and what one has freed the next cannot use."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(M_ARENA_MAX, 1)
        # Left to itself glibc raises these, and the large arrays of a census then leave holes.
        _libc.mallopt(M_MMAP_THRESHOLD, 2**19)
        _libc.mallopt(M_TRIM_THRESHOLD, 2**20)


def name_to_handle_at(fd: int) -> bytes:
    """The `struct file_handle` of an open file."""
    handle = ctypes.create_string_buffer(struct.pack("I", MAX_HANDLE_SZ), 8 + MAX_HANDLE_SZ)
    call("name_to_handle_at", fd, b"", handle, ctypes.byref(ctypes.c_int()), AT_EMPTY_PATH)
    return handle.raw[: 8 + struct.unpack_from("I", handle)[0]]


def is_tmpfs(fd: int) -> bool:
    """By its file handle, because statfs would ask a FUSE or NFS server."""
    try:
        return name_to_handle_at(fd).startswith(_TMPFS_HANDLE_HEAD)
    except OSError:
        return False


def open_cached(directory: int, path: str) -> int:
    """An O_PATH descriptor. Fails if a filesystem must be asked, and before Linux 5.12."""
    return syscall(SYS_OPENAT2, directory, os.fsencode(path), _OPEN_CACHED, len(_OPEN_CACHED))


def _pick(fd: int) -> int:
    return syscall(SYS_FSPICK, fd, b"", FSPICK_EMPTY_PATH)


def _configure(picked: int, command: int, key: bytes | None, value: bytes | None) -> None:
    syscall(SYS_FSCONFIG, picked, command, key, value, 0)


def is_a_users_tmpfs(fd: int) -> bool:
    """Whether it was made in a user namespace that has no uid for the host's root.

    Only then does the kernel refuse uid=0 as its option. Nothing is applied. A kernel that lacks
    that check, which came with Linux 6.6, gives False.
    """
    try:
        picked = _pick(fd)
    except OSError:
        return False
    try:
        _configure(picked, FSCONFIG_SET_STRING, b"uid", b"0")
    except OSError as error:
        return error.errno == errno.EINVAL
    finally:
        os.close(picked)
    return False


def _reconfigure(fd: int, option: str, *, noswap: bool = False) -> None:
    picked = _pick(fd)
    try:
        _configure(picked, FSCONFIG_SET_STRING, *option.encode().split(b"="))
        if noswap:
            _configure(picked, FSCONFIG_SET_FLAG, b"noswap", None)
        _configure(picked, FSCONFIG_CMD_RECONFIGURE, None, None)
    finally:
        os.close(picked)


def resize_tmpfs(fd: int, option: str) -> None:
    """Changes nothing but the size. `fd` is the top of the mount, in any mount namespace."""
    try:
        _reconfigure(fd, option)
    except OSError as error:
        if error.errno == errno.ENOSYS:
            _remount(fd, option)
        elif error.errno == errno.EINVAL:
            # Linux 6.4 to 6.17 wants a mount's noswap repeated. No kernel lets this turn it on.
            _reconfigure(fd, option, noswap=True)
        else:
            raise


def _remount(fd: int, option: str) -> None:
    """Before Linux 5.2. The kernel refuses it for a mount in another namespace."""
    flags = os.fstatvfs(fd).f_flag
    if flags & os.ST_RDONLY:  # perhaps only this bind is, and a remount would make them all so
        raise OSError(errno.EROFS, "this kernel cannot resize a read-only mount safely")
    # A remount clears the flags that it is not given. These ST_* values equal their MS_* twins.
    flags &= os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_SYNCHRONOUS | os.ST_MANDLOCK
    target = f"/proc/self/fd/{fd}".encode()
    try:
        call("mount", None, target, None, ctypes.c_ulong(MS_REMOUNT | flags), option.encode())
    except OSError as error:
        hint = "before Linux 5.2, a container's mount cannot be resized from outside"
        raise OSError(error.errno, f"{error.strerror} ({hint})") from None
