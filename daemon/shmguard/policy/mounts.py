"""Rules for how /dev/shm must be mounted."""

import re
import stat
from collections.abc import Collection, Iterable, Iterator

from shmguard.config import Config
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Remedy, Severity, row
from shmguard.model.records import DEV_SHM, HOST, Mount, MountFacts
from shmguard.policy import advice, remedies

RIGHT_MODE = 0o1777
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH

Fault = tuple[str, Severity, str, str]  # its cause, how bad, what is wrong, the fix


def is_right_mode(mount: Mount, mode: int) -> bool:
    # Kubernetes sets the setgid bit on the volumes of a pod that has an fsGroup.
    return mode == RIGHT_MODE or (mount.scope != HOST and mode == RIGHT_MODE | stat.S_ISGID)


def is_system_mount(path: str) -> bool:
    return bool(re.fullmatch(r"/|/dev|/sys/.*|/run(/user/.*|/credentials.*|/secrets.*)?", path))


def _is_given_away(mode: int, uid: int, gid: int, *, on_host: bool) -> bool:
    """A chown and a chmod that fit each other are no accident."""
    to_group = gid != 0 and mode & 0o1777 == 0o1770
    return to_group or (uid != 0 and not on_host and mode in (0o700, 0o750))  # as PGDATA must be


def mode_to_restore(facts: MountFacts, uid: int = 0, gid: int = 0) -> int | None:
    """The mode that it was given, if someone is now shut out. The ids are the directory's."""
    mount = facts.mount
    if mount is None or facts.read_only or facts.filesystem != "tmpfs":
        return None
    if not mount.whole or is_system_mount(mount.path):
        return None  # opening some other directory to everyone is no repair
    given, on_host = mount.first_mode, mount.scope == HOST
    if on_host and mount.path == DEV_SHM and not given & stat.S_ISVTX:
        # Not even its mount options can be meant: 770 becomes 1770, and 755 becomes 1777.
        given = given | stat.S_ISVTX if given & _OTHERS_WRITE else RIGHT_MODE
    # A container may drop the sticky bit so that its users can remove each other's segments.
    lost = given & ~facts.mode & (0o1333 if on_host else 0o333)
    if not lost or _is_given_away(facts.mode, uid, gid, on_host=on_host):
        return None
    opened = facts.mode & _OTHERS_WRITE & ~given  # nobody is to lose the right to write
    return given | (facts.mode if opened else facts.mode & stat.S_ISGID)


def _faults(facts: MountFacts, held_devices: Collection[int]) -> Iterator[Fault]:
    path = advice.word(facts.path)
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
        if facts.mode & 0o333 != 0o333:  # no segment needs the right to list it
            yield "mode_denies", worst, f"{problem}, so some users cannot use it", fix
        else:
            if not facts.mode & stat.S_ISVTX:
                problem += ". Without the sticky bit, any user can remove another's segments"
            yield "mode_unusual", Severity.WARNING, problem, fix
    # Some systems boot with two stacked mounts. That harms nobody while the lower one is unused.
    if facts.newly_covered or not facts.covered.isdisjoint(held_devices):
        problem = "is mounted over by another filesystem, which hides running jobs' segments"
        fix = f"Find what mounted it (findmnt {path}). sudo umount {path} uncovers the old one."
        yield "mounted_over", worst, problem, fix


def bad_mounts(
    all_facts: Iterable[MountFacts], config: Config, held_devices: Collection[int] = ()
) -> Problems:
    """`held_devices` are covered filesystems on which some process still has a file."""
    found: Problems = {}
    for facts in all_facts:
        for cause, severity, problem, fix in _faults(facts, held_devices):
            message = f"{facts.mount or facts.path} {problem}."
            bad = Incident(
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
            if cause in ("mode_denies", "mode_unusual") and mode_to_restore(facts):
                bad = remedies.offer(bad, Remedy.REPAIR, config, "put the mode back within 2 s")
            found[facts.path, facts.mount and facts.mount.scope, cause] = bad
    return found
