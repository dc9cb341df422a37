"""Reads control groups, of either version."""

import contextlib
import os
from functools import cache, lru_cache

from shmguard.linux import procfs
from shmguard.model.census import Memory

NODE_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

_NO_LIMIT = 2**60
_RESERVE = 0.05  # of all memory. The kubelet evicts, and the kernel thrashes, before the last page


def memberships(pid: int) -> dict[str, str]:
    """The process's cgroup by controller. The unified hierarchy is under ""."""
    return parse_memberships(procfs.read(f"/proc/{pid}/cgroup"))


@lru_cache(maxsize=64)  # a job's processes come one after the other
def parse_memberships(text: str) -> dict[str, str]:
    lines = (line.split(":", 2) for line in text.split("\n")[:-1])
    return {controllers: path.removesuffix(" (deleted)") for _, controllers, path in lines}


@cache
def _root(controller: str) -> str:
    if not controller and not os.path.isdir("/sys/fs/cgroup/unified"):
        return "/sys/fs/cgroup"
    return "/sys/fs/cgroup/" + (controller.removeprefix("name=") or "unified")


def directory_of(controller: str, path: str) -> str:
    return _root(controller) + path


def status(directory: str) -> os.stat_result | None:
    try:
        return os.stat(directory)
    except OSError:
        return None


def _stats(directory: str) -> dict[str, int]:
    lines = procfs.read(f"{directory}/memory.stat").splitlines()
    return {name: int(number) for name, number in map(str.split, lines)}


def _memory(controller: str, path: str) -> Memory | None:
    directory, unified = _root(controller) + path, not controller
    try:
        limit = procfs.read(directory + ("/memory.max" if unified else "/memory.limit_in_bytes"))
        if limit.startswith("max") or int(limit) >= _NO_LIMIT:
            return None
        stats = _stats(directory)
    except OSError:
        return None
    keys = ("anon", "shmem") if unified else ("total_rss", "total_shmem")
    anonymous, shared = (stats.get(key, 0) for key in keys)
    return Memory(int(limit), shared, anonymous + shared, path)


def _charged(controller: str, path: str) -> int:
    """All but its caches. memory.stat can be 2 s behind a growing heap, and this counter cannot."""
    directory = _root(controller) + path
    if controller:
        counter, caches = "usage_in_bytes", ["total_active_file", "total_inactive_file"]
    else:
        counter, caches = "current", ["active_file", "inactive_file", "slab_reclaimable"]
    stats = _stats(directory)
    return int(procfs.read(f"{directory}/memory.{counter}")) - sum(stats.get(k, 0) for k in caches)


def memory_limits(pid: int) -> list[Memory]:
    """Each cgroup above a process that has a memory limit, the outermost first."""
    try:
        groups = memberships(pid)
    except OSError:
        return []
    controller = "memory" if "memory" in groups else ""
    parts = groups.get(controller, "").rstrip("/").split("/")
    paths = ("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    return [limit for path in paths if (limit := _memory(controller, path))]


def memory(pid: int) -> Memory | None:
    """The tightest memory limit above a process."""
    return min(memory_limits(pid), key=lambda limit: limit.room, default=None)


def spare_memory(cgroup: str) -> int:
    """What the node can give without a kill, and also this cgroup if it is not ""."""
    kib = dict(line.split()[:2] for line in procfs.read("/proc/meminfo").splitlines())
    pools = [(1024 * int(kib["MemTotal:"]), 1024 * int(kib["MemAvailable:"]))]
    for controller in ("memory", "") if cgroup else ():
        if limited := _memory(controller, cgroup):
            with contextlib.suppress(FileNotFoundError):  # its last workload has just ended
                room = min(limited.room, limited.limit - _charged(controller, cgroup))
                pools.append((limited.limit, room))
    return max(0, min(room - int(total * _RESERVE) for total, room in pools))
