"""Users' quotas on the host's mounts. A tmpfs can have them from Linux 6.6."""

import ctypes
import os
import re
import struct
from collections.abc import Iterable
from functools import lru_cache

from shmguard.linux import libc, procfs, tree
from shmguard.model.census import UserQuota
from shmguard.model.records import HOST, Mount

SYS_QUOTACTL_FD = 443  # glibc has no wrapper
Q_GETFMT, Q_GETQUOTA = 0x800004, 0x800007
SUBCMDSHIFT, USRQUOTA = 8, 0
QIF_DQBLKSIZE = 1024

_IF_DQBLK = struct.Struct("=QQQ48x")  # the hard and soft limit in blocks, and the bytes in use


def _quotactl_fd(fd: int, command: int, uid: int) -> bytes:
    answer = ctypes.create_string_buffer(_IF_DQBLK.size)
    libc.syscall(SYS_QUOTACTL_FD, fd, command << SUBCMDSHIFT | USRQUOTA, uid, answer)
    return answer.raw


def _shows_option(device: int) -> bool:
    line = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - tmpfs .*,usrquota\b"
    return bool(re.search(line, procfs.read("/proc/self/mountinfo"), re.MULTILINE))


@lru_cache(maxsize=64)
def _has_quotas(mount: Mount) -> bool:
    """For a tmpfs, a remount cannot change that."""
    with tree.reach(mount) as fd:
        try:
            _quotactl_fd(fd, Q_GETFMT, 0)
        except PermissionError:  # a system call filter, which says nothing of the mount
            return _shows_option(mount.device)
        except OSError:
            return False
    return True


def parse(uid: int, answer: bytes) -> UserQuota | None:
    hard, _, used = _IF_DQBLK.unpack(answer)
    return UserQuota(uid, hard * QIF_DQBLKSIZE, used) if hard else None


def read(mount: Mount, uids: Iterable[int]) -> tuple[list[UserQuota], list[str]]:
    """Of those users who have a hard limit, and any blind spot. Others' need CAP_SYS_ADMIN."""
    found: list[UserQuota] = []
    try:
        if mount.scope == HOST and _has_quotas(mount):
            with tree.reach(mount) as fd:
                answers = (parse(uid, _quotactl_fd(fd, Q_GETQUOTA, uid)) for uid in set(uids))
                found += filter(None, answers)
    except FileNotFoundError:
        pass  # it ended meanwhile
    except OSError as error:
        return found, [f"users' quotas on {mount} ({error.strerror})"]
    return found, []
