"""The host's mount table, and the mounts that runtimes keep there for their containers."""

import re
from typing import NamedTuple

from shmguard import clock
from shmguard.linux import procfs, tree
from shmguard.model.records import DEV_SHM

_CPU_SHARE = 0.003  # a node with hundreds of containers has a long table that changes all the time
_LONGEST_STALE_SECONDS = 2.0
EMPTY_DIR = re.compile(r".*/pods/([0-9a-f-]{32,36})/volumes/kubernetes\.io~empty-dir/([^/]+)")
# Where a runtime keeps a container's or a pod's /dev/shm on the host.
RUNTIMES_PATH = re.compile(r".*/[0-9a-f]{64}/(mounts/|userdata/)?shm")


class RuntimeMount(NamedTuple):
    """A kubelet's or runtime's own mount of a tmpfs. It lasts between a container's restarts."""

    root: str
    entry: procfs.MountEntry

    @property
    def route(self) -> tuple[str, str]:
        return self.root, self.entry.path


class Volume(NamedTuple):
    """A memory emptyDir."""

    pod: str  # as a workload's name
    name: str


class HostTables:
    def __init__(self) -> None:
        # The unit has a mount namespace of its own, and a DaemonSet sees no host mount in its own.
        self.own, self.init = procfs.MountTable("self"), procfs.MountTable(1)
        self.version = 0  # rises with each reading
        self.runtime_mounts: dict[int, list[RuntimeMount]] = {}  # by device
        self.volumes: dict[int, Volume] = {}  # by device
        self.due = float("-inf")  # when they should be read again, on the monotonic clock
        self._rested_at = float("-inf")

    def note_change(self) -> None:
        self.due = self._rested_at

    def update(self, *, at_once: bool = False) -> None:
        if self.own.has_changed() | self.init.has_changed():
            self.note_change()
        if self.due <= clock.now() or (at_once and self.due != float("inf")):
            self._read()

    def is_hosts_own(self, device: int) -> bool:
        """Whether the host has it mounted, and not for one pod. NVIDIA's MPS gives pods such."""
        paths = [one.entry.path for one in self.runtime_mounts.get(device, ())]
        return bool(paths) and not (
            device in self.volumes or any(map(RUNTIMES_PATH.fullmatch, paths))
        )

    def _read(self) -> None:
        began = clock.thread_cpu()
        self.runtime_mounts, self.volumes = {}, {}
        for root, table in (("/", self.own), (tree.INIT_ROOT, self.init)):
            for entry in table.read():
                if entry.filesystem == "tmpfs" and entry.path != DEV_SHM:
                    self._add(RuntimeMount(root, entry))
        rest = min((clock.thread_cpu() - began) / _CPU_SHARE, _LONGEST_STALE_SECONDS)
        self._rested_at, self.due = clock.now() + rest, float("inf")
        self.version += 1

    def _add(self, mount: RuntimeMount) -> None:
        device, path = mount.entry.device, mount.entry.path
        self.runtime_mounts.setdefault(device, []).append(mount)
        if "~empty-dir/" in path and (match := EMPTY_DIR.fullmatch(path)):
            self.volumes[device] = Volume(f"pod:{match[1]}", match[2])
