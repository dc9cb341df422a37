"""`shmguard drain` and `resume`: take an unfit Slurm node out of service, and bring it back."""

import contextlib
import os
import shutil
from collections.abc import Callable, Sequence

from shmguard import clock
from shmguard.act import drain as act
from shmguard.errors import ShmguardError
from shmguard.linux import slurm
from shmguard.paths import DRAINED_BY_SLURM_HOOK

_PAUSE_SECONDS = 10.0
_CHECK_SECONDS = 30


def drain(finding: str, job: int | None, options: Sequence[str]) -> None:
    """Slurm keeps the reason of a node that is drained already when its prolog fails."""
    try:
        if job:
            act.remember_refused(job)
        if (node := slurm.this_node()).reason == "none":
            act.drain(node.name, finding)
            act.set_alert(drained=True)
    except ShmguardError:
        if job:
            act.set_alert(drained=True)  # Slurm will drain it, with a reason that is not ours
        raise
    finally:
        with contextlib.suppress(OSError):  # with a full disk, the default options must do
            act.remember_hook(options)
        act.start_resumer()


def _is_fit(options: Sequence[str]) -> bool:
    """In a process of its own, which can be given up if it hangs."""
    try:
        slurm.run("shmguard", "check", "--lasting", *options, seconds=_CHECK_SECONDS)
    except ShmguardError:
        return False
    return True


def resume(say: Callable[[str], None]) -> bool:
    """Returns whether nothing is left to wait for."""
    options, environment = act.last_hook()
    os.environ.update(environment)
    if not (environment or shutil.which("sinfo")):
        return True  # no hook has left its PATH, and there is no Slurm to ask
    node = slurm.this_node()
    ours = node.reason.startswith(act.OUR_REASON)
    # The site's own prolog gets that reason too, so such a node is never resumed.
    maybe_ours = node.reason == "Prolog error" and DRAINED_BY_SLURM_HOOK.exists()
    act.set_alert(drained=ours or maybe_ours)
    for job in act.refused_jobs():
        if (held := slurm.held_by_prolog(job)) is not None:
            act.release(job, held)
            for one in held:
                say(f"Released job {one}.")
    if ours and not node.reboots and _is_fit(options) and slurm.this_node() == node:
        act.undrain(node.name)
        act.set_alert(drained=False)
        say(f"Resumed {node.name}.")
    return not (DRAINED_BY_SLURM_HOOK.exists() or act.refused_jobs())


def wait_to_resume(say: Callable[[str], None]) -> None:
    while not resume(say):
        clock.sleep(_PAUSE_SECONDS)
    act.forget_hook()  # its PATH may be out of date by the next boot
