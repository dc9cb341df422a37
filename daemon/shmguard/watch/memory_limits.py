"""The memory limit that a workload was given, which advice on its /dev/shm has to respect."""

from dataclasses import replace

from shmguard.linux import cgroups
from shmguard.model import workloads
from shmguard.model.records import Mount


def with_limit(mount: Mount, pid: int) -> Mount:
    """Of each runtime the outermost counts: a pod's, not its containers'. Of those, the lowest."""
    # A limit on all pods, or on a slice, lies in no workload.
    limits = [one for one in cgroups.memory_limits(pid) if workloads.place(one.cgroup)]
    outermost = {workloads.limited_by(one.cgroup): one for one in reversed(limits)}
    lowest = min(outermost.values(), key=lambda one: one.limit, default=None)
    return replace(mount, memory_limit=lowest.limit, limited=lowest.cgroup) if lowest else mount
