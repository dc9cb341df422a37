"""The commands that rules recommend. Each changes no more than its fault needs."""

import math
import shlex
from collections.abc import Collection

from shmguard import text
from shmguard.model import workloads
from shmguard.model.records import HOST, Mount, Workload

GUARD_ON = "sudo shmguard guard on   (no restart needed; guard.mode: protect makes it last)"
UNIT_REMOVE_IPC = (
    "Give that unit a user and group of its own, or set RemoveIPC=no in it. "
    "logind.conf and the guard have no say over PID 1."
)

ANY_USER = "USER"  # in a command, where it is not known whose job it is
# Every runtime gives its own mount this source. Slurm's, systemd's and an emptyDir's is "tmpfs".
RUNTIMES_SOURCE = "shm"

_MIB, _GIB = 2**20, 2**30
_SYSTEMD_QUOTA_SHARE = 0.8
_BEFORE_FLAGS = {  # these share their flags
    **{runtime: f"{runtime} run " for runtime in ("docker", "podman", "nerdctl")},
    "quadlet": "in its .container file, add PodmanArgs=",
}
# By runtime.
_SET_MEMORY_LIMIT: dict[str | None, str] = {
    **{runtime: before + "--memory={mib}m" for runtime, before in _BEFORE_FLAGS.items()},
    "kubernetes": "raise the pod's resources.limits.memory to {mib}Mi",
    "slurm": "submit the job with --mem={mib}M",
    "systemd": "set MemoryMax={mib}M in the unit",
    "ecs": "set the container's memory to {mib} in the task definition",
}
_SET_SIZE: dict[str | None, str] = {
    **{runtime: before + "--shm-size={gib}g" for runtime, before in _BEFORE_FLAGS.items()},
    "kubernetes": "mount an emptyDir with medium: Memory and sizeLimit: {gib}Gi at /dev/shm",
    "slurm": "Slurm before 26.05 has no setting for it, but while the job runs root can use "
    "`shmguard fix --path /proc/PID/root/dev/shm --size {gib}G --only size --apply`, "
    "with the pid of one of its tasks. From 26.05, with namespace/linux, give /dev/shm "
    '`options: "size={gib}g"` under dir_confs in namespace.yaml',
    "systemd": "mount it with size={gib}G, "
    "as in TemporaryFileSystem=/dev/shm:mode=1777,size={gib}G",
    "ecs": "set linuxParameters.sharedMemorySize to {mib} in the task definition",
}


def word(name: str) -> str:
    """An absolute path or a user's name, as one word of a suggested command."""
    return shlex.quote(text.printable(name))


def recommended_gib(peak: int) -> int:
    """Twice the peak, because a mount that ran full has hidden how much was wanted."""
    return 1 << max(0, -(-2 * peak // _GIB) - 1).bit_length()


def linger_command(user: str) -> str:
    """Outside a login session, as in a Slurm job, loginctl fails unless it is told the user."""
    return f"loginctl enable-linger {word(user)}"


def against_logouts(user: str, as_root: str = GUARD_ON) -> str:
    linger = f"`{linger_command(user)}` on this node keeps your own jobs safe"
    return f"{as_root}. Without root, {linger}."


def _mib(size: int) -> int:
    return -(-size // _MIB)


def _limiter(workload: Workload | None, cgroup: str) -> str | None:
    """A limit may be that of a job or unit around a container, or of a container inside one."""
    if cgroup:
        return workloads.limited_by(cgroup)
    return workload.runtime if workload else None


def _set_memory_limit(workload: Workload | None, cgroup: str, limit: int) -> str:
    mib = _mib(limit)
    if how := _SET_MEMORY_LIMIT.get(_limiter(workload, cgroup)):
        return how.format(mib=mib)
    if cgroup and not workloads.place(cgroup):  # such as a slice, or all pods together
        return f"raise the limit of cgroup {word(cgroup)} to {mib} MiB"
    return f"raise its memory limit to {mib} MiB"


def recommended_limit(limit: int, shared: int) -> int:
    """Room for as much shared memory again, because the limit has hidden how much was wanted."""
    return limit + -(-shared // _GIB) * _GIB


def set_size(mount: Mount, gib: int) -> str:
    runtime = mount.workload.runtime if mount.workload else None
    if mount.scope == HOST:
        return f"sudo shmguard fix --path {word(mount.path)} --size {gib}G --only size --apply"
    if mount.source == RUNTIMES_SOURCE and runtime not in (*_BEFORE_FLAGS, "kubernetes", "ecs"):
        return f"start the container with --shm-size={gib}g"  # it runs in a job, unit or session
    return _SET_SIZE.get(runtime, "mount it with size={gib}G").format(gib=gib, mib=gib * 1024)


def resize(mount: Mount, gib: int) -> str:
    """Also raises a memory limit of which the full mount would take half or more."""
    how, limit, size = set_size(mount, gib), mount.memory_limit, gib * _GIB
    if limit is None or limit > 2 * size:
        return how
    why = f"shared memory counts against its memory limit of {text.size(limit)}"
    if _limiter(mount.workload, mount.limited) in _BEFORE_FLAGS and "--shm-size" in how:
        return f"{how} --memory={_mib(limit + size)}m   (because {why})"
    more = _set_memory_limit(mount.workload, mount.limited, limit + size)
    return f"{how}. Also {more}, because {why}"


def enlarge(mount: Mount, peak: int, size: int) -> str:
    how = resize(mount, max(recommended_gib(peak), size // _GIB + 1))
    return (
        f"The peak so far is {text.size(peak)}. To enlarge it: {how}   "
        "(the size is a ceiling, and costs no memory until it is used)."
    )


def more_memory(workload: Workload | None, cgroup: str, limit: int, shared: int) -> str:
    how = _set_memory_limit(workload, cgroup, recommended_limit(limit, shared))
    return (
        "Shared memory counts against the memory limit, so a larger mount will not help. "
        f"Use less of it, or allow more: {how}"
    )


def more_quota(mount: Mount, size: int, wanted: int) -> str:
    gib = max(math.ceil(wanted / _SYSTEMD_QUOTA_SHARE / _GIB), size // _GIB + 1)
    return (
        "Remove the user's files that no job needs (`shmguard ls` lists them). systemd sets the "
        "quota when a user who has no session logs in: to devShmLimit of their user record, or "
        f"else to 80% of the mount. To raise that from their next login on: {resize(mount, gib)}"
    )


def more_inodes(mount: Mount, inodes: int) -> str:
    if mount.scope == HOST:
        return f"sudo mount -o remount,nr_inodes={inodes} {word(mount.path)}"
    return f"mount the workload's /dev/shm with nr_inodes={inodes}"


def reap(mount: Mount | None, uids: Collection[int], *, now: bool = False) -> str:
    user = f" --user {min(uids)}" if len(uids) == 1 else ""
    # A private mount's path holds a pid, which may be another process's when this is read.
    path = f" --path {word(mount.path)}" if mount and mount.scope == HOST else ""
    return f"sudo shmguard reap{user}{path}{' --now' if now else ''} --apply"
