"""Whether all who could use a mount are among the processes that we see."""

import os
from functools import lru_cache

from shmguard.linux import libc, procfs, tree
from shmguard.model.records import Mount

_TMPFS_ROOT_INODE = 1
_SET_UP_SECONDS = 60.0  # a container manager mounts /dev/shm just before it starts the init


def _mounted_at(top: int) -> float | None:
    """When the tmpfs was made. Linux tells from 5.18."""
    device = os.fstat(top).st_dev
    for path in ("/".join([".", *[".."] * levels]) for levels in range(tree.MAX_DEPTH)):
        status = os.stat(path, dir_fd=top)
        if (status.st_dev, status.st_ino) == (device, _TMPFS_ROOT_INODE):
            return libc.birth_time(path, top)
    return None


@lru_cache(maxsize=1024)
def _is_of_our_namespace(mount: Mount) -> bool:
    if procfs.is_in_first_namespace("ipc"):
        return False  # --ipc=host
    init = procfs.stat(1)
    with tree.reach(mount) as top:
        mounted_at = _mounted_at(top)
    if init.comm == "systemd":  # a whole system in a container
        return mounted_at is None or mounted_at >= init.start_time - _SET_UP_SECONDS
    return mounted_at is not None and mounted_at >= init.start_time


def sees_all_users(mount: Mount) -> bool:
    """Inside a pid namespace, that takes a mount that was made for this very namespace."""
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return False  # /proc is another namespace's
        return procfs.is_in_first_namespace("pid") or _is_of_our_namespace(mount)
    except OSError:
        return False
