"""Reads whether a pod lives, and when its containers were restarted or failed, from the files of
the kubelet and of containerd. Those outlast the daemon's own restarts.

/var/log must keep birth times. With CRI-O a failure shows only once the container is restarted."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from math import inf

from shmguard.linux import cgroups, libc, tree
from shmguard.model.records import Process, Workload
from shmguard.policy.pods import Container
from shmguard.watch import runtimes, timed_reads

_RUN_LOG = re.compile(r"[1-9]\d*\.log")  # named for the count of restarts
_LINK = re.compile(r".*-([0-9a-f]{64})\.log")
_READER = timed_reads.Reader()


def is_alive(pod: Workload | None) -> bool:
    """With CRI-O a pod has no process between two containers. Its cgroup lasts until its end."""
    cgroup = cgroups.status(pod.cgroup) if pod and pod.cgroup else None
    return bool(pod and cgroup and cgroup.st_ino == pod.life)


def _runs(root: str, pod: str) -> Iterator[tuple[str, str]]:
    """The container's name and the id of each run that the kubelet has not yet forgotten."""
    namespace, name, _ = pod.split("_")
    with contextlib.suppress(OSError):
        for entry in os.listdir(f"{root}/var/log/containers"):
            if entry.startswith(f"{name}_{namespace}_") and (link := _LINK.fullmatch(entry)):
                log = os.readlink(f"{root}/var/log/containers/{entry}")
                *_, its_pod, container, _ = log.split("/")
                if its_pod == pod:
                    yield container, link[1]


def _read(uid: str, members: Sequence[Process]) -> list[Container]:
    if not (found := runtimes.pod_directory(uid)):
        return []
    root, pod = found
    runs, containers = list(_runs(root, pod)), []
    with tree.closing(os.open(f"{root}/var/log/pods/{pod}", os.O_RDONLY | os.O_DIRECTORY)) as logs:
        for name in os.listdir(logs):
            if (first_start := libc.birth_time(name, logs)) is None:
                return []
            restarts = filter(_RUN_LOG.fullmatch, os.listdir(f"/proc/self/fd/{logs}/{name}"))
            over = [libc.birth_time(f"{name}/{log}", logs) or -inf for log in restarts]
            ids = frozenset(run for container, run in runs if container == name)
            ends = [runtimes.end_of(members[0], run) if members else None for run in ids]
            over_at = max([*over, *(end.at for end in ends if end and end.failed)], default=-inf)
            done_at = max((end.at if end else inf for end in ends), default=inf)
            containers.append(Container(first_start, over_at, ids, max(done_at, over_at)))
    return containers


def containers(pod: Workload, members: Sequence[Process]) -> list[Container]:
    """Empty if that cannot be told. `members` are the pod's processes, the oldest first."""
    uid, pid = pod.name.removeprefix("pod:"), members[0].pid if members else os.getpid()
    return _READER.one(lambda _: _read(uid, members), pid) or []
