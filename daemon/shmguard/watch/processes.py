"""Living processes: who they are, and which workloads they keep alive."""

import os
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from shmguard.linux import cgroups, procfs
from shmguard.model import workloads
from shmguard.model.holders import ProcessTable
from shmguard.model.records import Process, Workload
from shmguard.watch import labels, timed_reads

# A fixed order, so that all processes of a job take their life from the same hierarchy.
_HIERARCHIES = ("", "name=systemd", "freezer", "memory", "devices", "cpuset", "pids")
_SECONDS = 20.0
_LOOP_SECONDS = 1.5  # for what the event loop waits on
_place = lru_cache(maxsize=256)(workloads.place)


def _living_thread(pid: int, stat: procfs.Stat) -> int:
    """cgroup v1 shows a main thread that has exited in the root, and so outside its job."""
    if stat.state != "Z" or stat.threads < 2:
        return pid
    return next((tid for tid in map(int, os.listdir(f"/proc/{pid}/task")) if tid != pid), pid)


def _workload(pid: int, stat: procfs.Stat) -> Workload:
    groups = cgroups.memberships(_living_thread(pid, stat))
    placed = [(c, p) for c in _HIERARCHIES if c in groups and (p := _place(groups[c]))]
    if not placed:
        return Workload(f"sid:{stat.session}", owner=0)
    # With cgroup v1, systemd's own hierarchy shows the runtime's unit and not the job.
    jobs = (item for item in placed if Workload(item[1].name).is_job)
    controller, found = next(jobs, placed[0])
    cgroup = cgroups.status(directory := cgroups.directory_of(controller, found.cgroup))
    life, owner = (cgroup.st_ino, found.owner or cgroup.st_uid) if cgroup else (None, None)
    if found.container and (above := cgroups.status(os.path.dirname(directory))):
        # Whoever was given the cgroup above chose this id, so only their files may name it.
        found = found._replace(owner=found.owner or above.st_uid)
    label = labels.of(found, life, pid, stat.parent)
    pods = directory if found.runtime == "kubernetes" else None
    return Workload(found.name, life, found.runtime, label, owner, found.container, pods)


def describe(pid: int, stat: procfs.Stat) -> Process:
    uid, gid = procfs.owner(pid)
    workload = _workload(pid, stat)
    return Process(pid, stat.start_time, stat.comm, uid, workload, gid, stat.parent)


def _read(pid: int) -> tuple[Process, bool]:
    stat = procfs.stat(pid)
    return describe(pid, stat), stat.running


def look_up(pid: int) -> tuple[Process | None, bool]:
    """The process, and whether it runs: cgroup v1 shows one that is exiting in the root."""
    return timed_reads.STATUS.one(_read, pid) or (None, False)


def running(pid: int) -> Process | None:
    process, runs = look_up(pid)
    return process if runs else None


def still_running(processes: Collection[Process]) -> set[Process]:
    stats = timed_reads.STATUS.each(
        procfs.stat, {one.pid for one in processes}, _LOOP_SECONDS
    ).results
    return {
        one
        for one in processes
        if (stat := stats.get(one.pid))
        and stat.running
        and one.start_time is not None
        and one.is_same(Process(one.pid, stat.start_time))
    }


def is_running(process: Process) -> bool:
    return bool(still_running([process]))


def _member(pid: int) -> Process | None:
    stat = procfs.stat(pid)
    # One that is exiting but not yet a zombie may hang there, and still pin memory.
    counts = not stat.flags & procfs.PF_KTHREAD and (stat.state != "Z" or stat.threads > 1)
    return describe(pid, stat) if counts else None


def read_table(
    pids: Iterable[int] | None = None, known: Mapping[int, Process] | None = None
) -> ProcessTable:
    """Every process but this one, zombies and kernel threads. The `known` are not read again."""
    known = known or {}
    unknown = set(procfs.pids() if pids is None else pids) - {os.getpid()} - known.keys()
    reading = timed_reads.STATUS.each(_member, unknown, _SECONDS)
    found = [*known.values(), *filter(None, reading.results.values())]
    return ProcessTable(sorted(found, key=lambda p: (p.start_time, p.pid)), reading.missed)
