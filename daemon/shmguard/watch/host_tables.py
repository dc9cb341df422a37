"""The host's mount table, and the mounts that runtimes keep there for their containers."""

import re
from math import inf
from typing import NamedTuple

from shmguard import clock
from shmguard.linux import procfs, tree
from shmguard.model.records import DEV_SHM

# A node with hundreds of containers has a long table that changes all the time. What cannot wait
# for it, such as a new pod, has it read at once.
_CPU_SHARE = 0.0015
_LONGEST_STALE_SECONDS = 5.0
EMPTY_DIR = re.compile(r".*/pods/([0-9a-f-]{32,36})/volumes/kubernetes\.io~empty-dir/([^/]+)")
# Where a runtime keeps a container's or a pod's /dev/shm on the host.
RUNTIMES_PATH = re.compile(r".*/[0-9a-f]{64}/(mounts/|userdata/)?shm")


class RuntimeMount(NamedTuple):
    """A kubelet's or runtime's own mount of a tmpfs. It lasts between a container's restarts."""

    route: tuple[str, str]
    entry: procfs.MountEntry


class Volume(NamedTuple):
    """A memory emptyDir."""

    pod: str  # as a workload's name
    name: str


class HostTables:
    def __init__(self) -> None:
        # The unit has a mount namespace of its own, and a DaemonSet sees no host mount in its own.
        self.own, self.init = procfs.MountTable("self"), procfs.MountTable(1)
        self.changed: set[int] = set()  # devices whose entries have. Who takes them clears it
        self.runtime_mounts: dict[int, list[RuntimeMount]] = {}  # by device
        self.volumes: dict[int, Volume] = {}  # by device
        self.due = -inf  # when they should be read again, on the monotonic clock
        self._rested_at = -inf

    def note_change(self) -> None:
        self.due = self._rested_at

    def is_due(self) -> bool:
        if self.own.has_changed() | self.init.has_changed():
            self.note_change()
        return self.due <= clock.now()

    def update(self, *, at_once: bool = False) -> None:
        if self.is_due() or (at_once and self.due < inf):
            self._read()

    def is_hosts_own(self, device: int) -> bool:
        """Whether the host has it mounted, and not for one pod. NVIDIA's MPS gives pods such."""
        paths = [one.entry.path for one in self.runtime_mounts.get(device, ())]
        return bool(paths) and not (
            device in self.volumes or any(map(RUNTIMES_PATH.fullmatch, paths))
        )

    def _read(self) -> None:
        """Few of its many entries change, so only their devices are indexed again."""
        began, changed = clock.thread_cpu(), set[int]()
        for table in (self.own, self.init):
            changed.update(entry.device for entry in set(table.entries) ^ set(table.read()))
        for device in changed:
            self.runtime_mounts.pop(device, None)
            self.volumes.pop(device, None)
        for root, table in (("/", self.own), (tree.INIT_ROOT, self.init)):
            for entry in (entry for entry in table.entries if entry.device in changed):
                if entry.filesystem == "tmpfs" and entry.path != DEV_SHM:
                    mounts = self.runtime_mounts.setdefault(entry.device, [])
                    mounts.append(RuntimeMount((root, entry.path), entry))
                    if match := EMPTY_DIR.fullmatch(entry.path):
                        self.volumes[entry.device] = Volume(f"pod:{match[1]}", match[2])
        rest = min((clock.thread_cpu() - began) / _CPU_SHARE, _LONGEST_STALE_SECONDS)
        self._rested_at, self.due = clock.now() + rest, inf
        self.changed |= changed
