"""Carries out `grow` and `repair`. Each `fd` is the mount's top, so no path is followed again."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from shmguard import clock
from shmguard.act.audit import Intent, Trail
from shmguard.linux import libc, tree
from shmguard.model.incident import Incident
from shmguard.model.kinds import Remedy
from shmguard.model.records import MountFacts, Process
from shmguard.policy import grow as growing
from shmguard.policy import repair as repairing
from shmguard.policy.mounts import RIGHT_MODE


def _make(trail: Trail, intent: Intent, apply: Callable[[], None], result: Incident) -> bool:
    """The trail reports a failure, which must not keep the next mount waiting."""
    with contextlib.suppress(OSError), trail.change(intent) as finish:
        apply()
        finish(replace(result, time=clock.wall()))
        return True
    return False


def grow(growth: growing.Growth, fd: int, trail: Trail) -> bool:
    def resize() -> None:
        if tree.space(fd).size != growth.before:
            raise OSError("someone else has just set its size")
        libc.resize_tmpfs(fd, f"size={growth.after}")

    intent = Intent(Remedy.GROW, f"raise {growth.change}", growth.mount)
    return _make(trail, intent, resize, growing.grown(growth))


def repair(facts: MountFacts, actor: Process | None, fd: int, trail: Trail) -> bool:
    what = f"change the mode of {facts.mount} from {facts.mode:04o} to 1777"
    intent = Intent(Remedy.REPAIR, what, facts.mount)
    return _make(
        trail, intent, lambda: tree.set_mode(fd, RIGHT_MODE), repairing.repaired(facts, actor)
    )
