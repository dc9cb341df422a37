"""Names the workload that a cgroup belongs to."""

import re
from itertools import accumulate
from typing import NamedTuple

_END = r"(?=/|$)"
_PBS_JOB = r"(\d[^/]*?)"  # 4211.server, or 4211[3].server in an array
# Each by its default layout. LSF's source is closed, so that one is unconfirmed.
_SCHEDULERS = (
    ("slurm", r"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)/(?:job_(\d+)|(s[0-9A-Z]{13}))"),
    # OpenPBS renames the cgroup of a job that it has lost.
    ("pbs", rf"/(?:pbs\w*\.service/jobid|pbspro|torque)/{_PBS_JOB}(?:\.orphan)?"),
    ("pbs", rf"/pbspro\.slice/pbspro-{_PBS_JOB}\.slice(?:\.orphan)?"),
    ("lsf", r"/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)\.[^/]+"),
    # HTCondor's cgroup tells only the slot. Each job there is a new life of it.
    ("condor", r"/htcondor/[^/]*_([A-Za-z][^_/@]*(?:_\d+)?)@[^/]*"),
)
_JOBS = [(scheduler, re.compile(pattern + _END)) for scheduler, pattern in _SCHEDULERS]
_POD = re.compile(r"[/-]kubepods.*?pod([0-9a-f][0-9a-f_-]{31,35})(?:\.slice)?(?=[/:]|$)")
_ID = r"([0-9a-f]{64})"
# Of two that fit one cgroup, the first counts. ECS runs Docker, and Quadlet runs Podman.
_RUNTIMES = (
    ("ecs", rf"/(?:ecs/[^/]+/|ecstasks-[^/]+\.slice/docker-){_ID}"),
    ("quadlet", rf"\.service/libpod-payload-{_ID}"),
    ("podman", rf"/libpod-(?:payload-)?{_ID}"),
    ("nerdctl", rf"/(?:nerdctl-|default/){_ID}"),
    ("nerdctl", r"^/default/(\w[\w.-]*)"),  # with ctr, the user picks the id
    ("docker", rf"/docker[-/]{_ID}"),
    ("docker", rf"^(?:(?!/user@).)*?/{_ID}"),  # under any --cgroup-parent; never a rootless one
)
_CONTAINERS = [(name, re.compile(rf"{pattern}(?:\.scope)?{_END}")) for name, pattern in _RUNTIMES]
_USER_MANAGER = re.compile(r"/user@(\d+)\.service(?=/)")
_UNIT = re.compile(rf"/([^/]+\.(?:service|scope)){_END}")
_SESSION = re.compile(r"session-(\w+)\.scope")
# These run the work of many users, so they say nothing of whose a process is.
_SHARED_UNIT = re.compile(
    r"init\.scope|[^/]*slurmstepd\.scope|(?:sshd?|crond?|cronie|anacron|atd|slurmd|pbs\w*|sgeexecd"
    r"|gridengine-exec|lsfd|condor|flux|jupyterhub|(?:serial-|console-)?getty|docker|containerd"
    r"|kubelet|user)(?:[@.][^/]*)?\.service"
)


class Placement(NamedTuple):
    name: str
    cgroup: str  # the cgroup that lasts for one life of the workload
    runtime: str | None = None
    container: str | None = None  # the full id; in a pod, of the container that has this cgroup
    owner: int = 0  # the uid that runs a container's runtime


def _unescaped(unit: str) -> str:
    return re.sub(r"\\x([2-7][0-9a-f])", lambda match: chr(int(match[1], 16)), unit)


def _batch_job(path: str) -> Placement | None:
    """The outermost one, because a job may be allowed to make cgroups below its own."""
    found = [(match, scheduler) for scheduler, pattern in _JOBS if (match := pattern.search(path))]
    if not found:
        return None
    match, scheduler = min(found, key=lambda pair: pair[0].start())
    job = _unescaped(next(filter(None, match.groups())))
    return Placement(f"{scheduler}:{job}", path[: match.end()], scheduler)


def _path_of_slice(name: str) -> str:
    """systemd puts a-b.slice in /a.slice."""
    levels = accumulate(name.removesuffix(".slice").split("-"), "{}-{}".format)
    return "".join(f"/{level}.slice" for level in levels)


def _pod(path: str) -> Placement | None:
    """A pod lives as long as its own cgroup, so what an init container made is the pod's."""
    if not (match := _POD.search(path)):
        return None
    cgroup, below = path[: match.end()], path[match.end() :]
    if below.startswith(":"):  # the runtime took SLICE:PREFIX:ID for a directory's name
        cgroup = _path_of_slice(cgroup.rpartition("/")[2])
    container = re.search(rf"(?<!conmon)[-/:]{_ID}", below)  # CRI-O's monitor is not part of it
    name = f"pod:{match[1].replace('_', '-')}"
    return Placement(name, cgroup, "kubernetes", container[1] if container else None)


def _container(path: str, owner: int) -> Placement | None:
    """The outermost one, because a container too may be allowed to make cgroups."""
    found = [(match, name) for name, pattern in _CONTAINERS if (match := pattern.search(path))]
    if not found:
        return None
    match, runtime = min(found, key=lambda pair: pair[0].end())
    short = match[1][:12] if re.fullmatch(_ID, match[1]) else match[1]
    return Placement(f"container:{short}", path[: match.end()], runtime, match[1], owner)


def place(path: str) -> Placement | None:
    # Below their own manager users name cgroups as they like, and must not pass for a job.
    manager = _USER_MANAGER.search(path)
    trusted, owner = (path[: manager.end()], int(manager[1])) if manager else (path, 0)
    if job := _batch_job(trusted) or _pod(trusted) or _container(path, owner):
        return job
    match = _UNIT.search(path, manager.end() if manager else 0)
    if not match or _SHARED_UNIT.fullmatch(match[1]):
        return None
    if not manager and (session := _SESSION.fullmatch(match[1])):
        return Placement(f"session:{session[1]}", path[: match.end()])
    return Placement(f"unit:{match[1]}", path[: match.end()], None if manager else "systemd")


def limited_by(path: str) -> str | None:
    """The runtime that sets a cgroup's limits. A container in a batch job has its own."""
    placed = place(path)
    if placed and not placed.container:
        placed = _container(path.removeprefix(placed.cgroup), placed.owner) or placed
    return placed.runtime if placed else None
