"""The remedies that delete nothing. An `fd` is a mount's top, so no path is followed again."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

from shmguard import clock
from shmguard.act.audit import Intent, Trail
from shmguard.errors import ShmguardError
from shmguard.linux import libc, limits, tree
from shmguard.linux.programs import run
from shmguard.model.incident import Incident
from shmguard.policy import grow
from shmguard.policy.limits import DEFAULT_OPEN_FILES, MOST_OPEN_FILES

# Extended attributes. They go with the mount, outlast the daemon, and only root can see them. So
# what an administrator sets back after shmguard has raised it is known to be a choice.
_SIZE, _LIMITS = "trusted.shmguard.size", "trusted.shmguard.limits"

# With the user's own rights, so it can raise no hard limit, and touch no other user's process.
_AS_USER = f"""
import os, resource, sys
sys.tracebacklimit = 0
uid, gid, *pids = map(int, sys.argv[1:])
os.setresgid(gid, gid, gid)
os.setresuid(uid, uid, 0)
for pid in pids:
    try:
        soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        if soft == {DEFAULT_OPEN_FILES}:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(hard, {MOST_OPEN_FILES}), hard))
    except ProcessLookupError:
        pass
"""


def make(trail: Trail, intent: Intent, apply: Callable[[], Incident]) -> bool:
    """The trail reports a failure, which must not keep the next change waiting."""
    with contextlib.suppress(OSError, ShmguardError), trail.change(intent) as finish:
        finish(replace(apply(), time=clock.wall()))
        return True
    return False


def _note(fd: int, name: str, number: int) -> None:
    with contextlib.suppress(OSError):  # a read-only way to it; then a restart forgets
        os.setxattr(f"/proc/self/fd/{fd}", name, b"%d" % number)


def _noted(fd: int, name: str) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(os.getxattr(f"/proc/self/fd/{fd}", name))
    return 0


def given_size(fd: int) -> int:
    """0 if shmguard has never resized it."""
    return _noted(fd, _SIZE)


def resize(growth: grow.Growth, fd: int) -> Incident:
    if (space := tree.space(fd)).size != growth.before:
        raise OSError("someone else has just set its size")
    if growth.after < growth.before:  # it may have filled further, and the kernel would refuse
        least = min(grow.least_size(growth.mount, space.used), growth.before)
        growth = replace(growth, after=max(growth.after, least))
    libc.resize_tmpfs(fd, f"size={growth.after}")
    _note(fd, _SIZE, growth.after)
    return grow.grown(growth)


def set_mode(fd: int, mode: int, done: Incident) -> Incident:
    tree.set_mode(fd, mode)
    return done


def has_raised_limits(fd: int) -> bool:
    return bool(_noted(fd, _LIMITS))


def set_sysctls(fd: int, namespace: int, values: Mapping[str, int], done: Incident) -> Incident:
    """`namespace` is the IPC namespace of that mount's users."""
    limits.in_namespace(namespace, lambda: limits.write_sysctls(values))
    _note(fd, _LIMITS, 1)
    return done


def raise_open_files(done: Incident) -> Incident:
    """Of its victims, who are one user's."""
    numbers = done.victims[0].uid, done.victims[0].gid, *(one.pid for one in done.victims)
    run(sys.executable, "-ISc", _AS_USER, *map(str, numbers), seconds=2)
    return done
