"""Walks directories that any user can write to: by descriptor, never through a link or a mount."""

import contextlib
import errno
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from shmguard import clock
from shmguard.linux import libc, procfs
from shmguard.linux.helper import HELPER
from shmguard.model.records import Mount, MountId, Space, Stamp

INIT_ROOT = "/proc/1/root"
BLOCK_BYTES = 512
MAX_DEPTH = 64
MAX_PATH = 1024  # of a directory; every name below it repeats that in memory

# A mount or unmount anywhere on the node spoils a try, and a new namespace makes dozens in a row.
_CACHED_TRIES = 16
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
NOT_OURS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EXDEV)  # gone, swapped, or a mount
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
FOR_NOW = (errno.ETIMEDOUT, *SHORTAGES)  # these pass, and do not show that anything is gone


class closing:  # noqa: N801 (as in contextlib, whose generators cost several times as much)
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def is_too_deep(directory: str) -> bool:
    return directory.count("/") >= MAX_DEPTH or len(directory) > MAX_PATH


def stamp_of(status: os.stat_result) -> Stamp:
    # Anyone's `du` or `find` moves a directory's access time, and that is no use of it.
    read_at = 0 if stat.S_ISDIR(status.st_mode) else status.st_atime_ns
    times = (read_at, status.st_mtime_ns, status.st_ctime_ns)
    return Stamp(status.st_ino, status.st_uid, status.st_mode, *times)


def identify(fd: int) -> MountId:
    # Device numbers are reused at once, so they alone would confuse one container with the next.
    status = os.fstat(fd)
    return status.st_dev, status.st_ino, os.fstatvfs(fd).f_fsid


def look(fd: int) -> tuple[MountId, int, bool]:
    """Which mount it is, its mode, and whether it is read-only by this way."""
    status, df = os.fstat(fd), os.fstatvfs(fd)
    read_only = bool(df.f_flag & os.ST_RDONLY)
    return (status.st_dev, status.st_ino, df.f_fsid), stat.S_IMODE(status.st_mode), read_only


def space(fd: int) -> Space:
    df = os.fstatvfs(fd)
    # Python reads these unsigned counts as signed, and the mount's owner chooses them.
    counts = df.f_blocks, df.f_blocks - df.f_bfree, df.f_files, df.f_files - df.f_ffree
    blocks, used, inodes, inodes_used = (count % 2**64 for count in counts)
    return Space(blocks * df.f_frsize, used * df.f_frsize, inodes, inodes_used)


def set_mode(fd: int, mode: int) -> None:
    os.chmod(f"/proc/self/fd/{fd}", mode)  # fchmod refuses an O_PATH descriptor


def cached_tmpfs(root: int, path: str) -> int | None:
    """An O_PATH descriptor, if the kernel can tell with no wait that the path leads to a tmpfs."""
    for _ in range(_CACHED_TRIES):
        try:
            fd = libc.open_cached(root, path.lstrip("/") or ".")
        except BlockingIOError:
            continue
        except OSError:
            break
        if libc.is_tmpfs(fd):
            return fd
        os.close(fd)
        break
    return None


def open_path(root: str, path: str) -> int:
    """An O_PATH descriptor. No link is followed: below /proc/PID/root it could lead anywhere.

    Raises TimeoutError if that root's filesystem does not answer.
    """
    fd = os.open(root, os.O_PATH | os.O_DIRECTORY)
    if root not in ("/", INIT_ROOT):
        with closing(fd):
            found = cached_tmpfs(fd, path)
            return HELPER.walk(fd, path) if found is None else found
    for part in filter(None, path.split("/")):
        with closing(fd):
            fd = os.open(part, os.O_PATH | _DIRECTORY, dir_fd=fd)
    return fd


def identify_at(root: str, path: str) -> MountId | None:
    try:
        with closing(open_path(root, path)) as fd:
            return identify(fd)
    except OSError:
        return None


def reach(mount: Mount) -> closing:
    """An O_PATH descriptor of the mount, for a moment. It never waits long, so the loop may ask."""
    failure: OSError = FileNotFoundError(errno.ENOENT, "the mount is gone")
    for root, path in mount.routes:
        try:
            fd = open_path(root, path)
        except OSError as error:
            if error.errno in FOR_NOW:
                failure = OSError(*error.args)
            continue
        with contextlib.suppress(OSError):
            if identify(fd) == mount.id:
                return closing(fd)
        os.close(fd)
    raise failure


def mount_number(fd: int) -> str:
    # A bind mount can have the device number of the directory around it.
    return procfs.read(f"/proc/self/fdinfo/{fd}").partition("mnt_id:")[2].partition("\n")[0]


def open_directory(parent: int, name: str = ".") -> int:
    try:
        # With O_NOATIME, or a scan would look like use.
        fd = os.open(name, _DIRECTORY | os.O_NOATIME, dir_fd=parent)
    except PermissionError:
        fd = os.open(name, _DIRECTORY, dir_fd=parent)  # only the owner and root may ask for that
    if name != "." and mount_number(fd) != mount_number(parent):
        os.close(fd)
        raise OSError(errno.EXDEV, "another mount")
    return fd


def open_below(top: int, path: str) -> int:
    fd = open_directory(top)
    for part in filter(None, path.split("/")):
        with closing(fd):
            fd = open_directory(fd, part)
    return fd


_Found = tuple[str, os.stat_result, int | None]  # the descriptor is a directory's


@dataclass
class Walk:
    """Iterates over each path with its status, parents first."""

    top: int
    only: Collection[str] | None = None  # these paths, and all below them
    deadline: float = float("inf")  # on the monotonic clock
    unread: set[str] = field(default_factory=set)  # top-level names with parts that were not read
    cut_short: bool = False

    def __iter__(self) -> Iterator[_Found]:
        with closing(open_directory(self.top)) as fd:
            device = os.fstat(fd).st_dev
            if self.only is None:
                yield from self._below(fd, "", device)
            for path in sorted(self.only or ()):
                directory, _, base = path.rpartition("/")
                try:
                    with closing(open_below(fd, directory)) as parent:
                        yield from self._at(parent, base, path, device)
                except OSError as error:
                    self._failed(path, error)

    def _failed(self, path: str, error: OSError) -> None:
        if error.errno not in NOT_OURS:
            self.unread.add(path.partition("/")[0])

    def _below(self, fd: int, prefix: str, device: int) -> Iterator[_Found]:
        with os.scandir(fd) as entries:
            for entry in entries:
                if clock.now() > self.deadline:
                    self.cut_short = True
                    return
                try:
                    yield from self._at(fd, entry.name, prefix + entry.name, device)
                except OSError as error:
                    self._failed(prefix + entry.name, error)

    def _at(self, parent: int, base: str, path: str, device: int) -> Iterator[_Found]:
        status = os.lstat(base, dir_fd=parent)
        if not stat.S_ISDIR(status.st_mode):
            if status.st_dev == device:
                yield path, status, None
        elif is_too_deep(path):
            self.unread.add(path.partition("/")[0])
        else:
            with closing(open_directory(parent, base)) as directory:
                yield path, os.fstat(directory), directory
                yield from self._below(directory, path + "/", device)
