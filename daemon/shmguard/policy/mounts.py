"""Rules for how /dev/shm must be mounted."""

import re
import stat
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Severity, row
from shmguard.model.records import HOST, Mount, MountFacts
from shmguard.policy import advice

RIGHT_MODE = 0o1777

Fault = tuple[str, Severity, str, str]  # its cause, how bad, what is wrong, the fix

_word = lru_cache(maxsize=16)(advice.word)  # hundreds of mounts are judged as each container starts


def is_right_mode(mount: Mount, mode: int) -> bool:
    # Kubernetes sets the setgid bit on the volumes of a pod that has an fsGroup.
    return mode == RIGHT_MODE or (mount.scope != HOST and mode == RIGHT_MODE | stat.S_ISGID)


def is_system_mount(path: str) -> bool:
    return bool(re.fullmatch(r"/|/dev|/sys/.*|/run(/user/.*|/credentials.*|/secrets.*)?", path))


def _faults(facts: MountFacts, held_devices: Collection[int]) -> Iterator[Fault]:
    path = _word(facts.path)
    mount_it = f"sudo mount -t tmpfs -o mode=1777,nosuid,nodev,strictatime tmpfs {path}"
    if facts.mount is None:
        problem = "is missing, so no job can use shared memory"
        yield "missing", Severity.CRITICAL, problem, f"sudo mkdir -p {path} && {mount_it}"
        return
    on_host = facts.mount.scope == HOST
    # A sandbox may have a private mount of any shape, and that is no fault of the node.
    worst = Severity.CRITICAL if on_host else Severity.WARNING
    # There, the same path in a command would mean the host's.
    inside = "Mount a writable tmpfs with mode=1777 on the workload's /dev/shm."
    mount_it = mount_it if on_host else inside
    if facts.filesystem not in ("tmpfs", None):
        problem = f"is not a tmpfs but {facts.filesystem}, so shared memory may go to disk"
        yield "not_tmpfs", Severity.WARNING, problem, mount_it
    if facts.read_only:
        problem = "is read-only, so no job can create a segment"
        yield "read_only", worst, problem, f"sudo mount -o remount,rw {path}" if on_host else inside
    if not is_right_mode(facts.mount, facts.mode):
        problem = f"has mode {facts.mode:04o}, not 1777"
        fix = f"sudo shmguard fix --path {path} --only mode --apply" if on_host else inside
        if not facts.mount.whole:  # `fix` refuses to open a mere directory to everyone
            problem, fix = f"is not a mount, and {problem}", mount_it
        if facts.mode & 0o777 != 0o777:
            yield "mode_denies", worst, f"{problem}, so some users cannot use it", fix
        elif facts.mode & 0o1000:
            yield "mode_unusual", Severity.WARNING, problem, fix
        else:
            problem += ". Without the sticky bit, any user can remove another's segments"
            yield "mode_unusual", Severity.WARNING, problem, fix
    # Some systems boot with two stacked mounts. That harms nobody while the lower one is unused.
    if facts.newly_covered or not facts.covered.isdisjoint(held_devices):
        problem = "is mounted over by another filesystem, which hides running jobs' segments"
        fix = f"Find what mounted it (findmnt {path}). sudo umount {path} uncovers the old one."
        yield "mounted_over", worst, problem, fix


def bad_mounts(all_facts: Iterable[MountFacts], held_devices: Collection[int] = ()) -> Problems:
    """`held_devices` are covered filesystems on which some process still has a file."""
    found: Problems = {}
    for facts in all_facts:
        for cause, severity, problem, fix in _faults(facts, held_devices):
            message = f"{facts.mount or facts.path} {problem}."
            found[facts.path, facts.mount and facts.mount.scope, cause] = Incident(
                Kind.BAD_MOUNT,
                severity,
                message,
                fix,
                mount=facts.mount,
                summary=message,
                cause=cause,
                figures={"mode": f"{facts.mode:04o}" if facts.mount else None},
                forecast=row(Kind.BAD_MOUNT)["causes"][cause].get("forecast"),
            )
    return found
