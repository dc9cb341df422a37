"""Tells whether a private mount is its workload's own, before a remedy changes it.

Any user can make a mount namespace, bind one of root's filesystems on /dev/shm there, and name a
cgroup like a container's. A remedy must not do for them what they cannot do themselves.
"""

import os

from shmguard.linux import libc, tree
from shmguard.model.records import Mount
from shmguard.watch.host_tables import EMPTY_DIR, RUNTIMES_PATH, HostTables


def roots_process(mount: Mount) -> str | None:
    """Where in /proc a user of it is whose namespaces only root can have made."""
    for root, path in mount.routes:
        directory = root.removesuffix("/root")
        try:
            users = os.readlink(f"{directory}/ns/user")
        except OSError:
            continue
        if users == os.readlink("/proc/self/ns/user") and tree.identify_at(root, path) == mount.id:
            return directory
    return None


class Ownership:
    """For one thread. The finder's copy of the host's mount table may be seconds old."""

    def __init__(self) -> None:
        self._tables = HostTables()

    def is_workloads_own(self, mount: Mount, fd: int, *, or_volume: bool = False) -> bool:
        """With `or_volume`, a pod's memory emptyDir counts too."""
        by_root = mount.workload is not None and mount.workload.owner == 0
        self._tables.update(at_once=True)
        entries = *self._tables.own.entries, *self._tables.init.entries
        if paths := [one.path for one in entries if one.device == mount.device]:
            if any(map(EMPTY_DIR.fullmatch, paths)):
                return by_root and or_volume
            return by_root and any(map(RUNTIMES_PATH.fullmatch, paths))
        return bool(by_root and roots_process(mount)) or libc.is_a_users_tmpfs(fd)
