"""Takes an unfit Slurm node out of service, and brings it back."""

import contextlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence

from shmguard.act import files
from shmguard.errors import ShmguardError
from shmguard.linux import slurm
from shmguard.linux.programs import run
from shmguard.paths import DRAINED_BY_SLURM_HOOK, RUN_DIR, SERVICE_STATE_DIR

_OUR_REASON = "shmguard: "
_HOOK = SERVICE_STATE_DIR / "slurm-hook.json"  # its options for `check`, and its environment
_REFUSED = RUN_DIR / "refused"  # a file for each job
_ENVIRONMENT = "PATH", "SLURM_CONF", "SLURMD_NODENAME"
_CHECK_SECONDS = 30


def _remember_hook(options: Sequence[str]) -> None:
    SERVICE_STATE_DIR.mkdir(mode=0o700, exist_ok=True)
    environment = {key: os.environ[key] for key in _ENVIRONMENT if key in os.environ}
    draft = _HOOK.with_suffix(f".{os.getpid()}")  # the prologs of many jobs run at once
    files.write(draft, json.dumps([options, environment]))
    draft.replace(_HOOK)


def _set_alert(*, drained: bool) -> None:
    if drained:
        DRAINED_BY_SLURM_HOOK.parent.mkdir(mode=0o755, exist_ok=True)
        DRAINED_BY_SLURM_HOOK.touch()
    else:
        DRAINED_BY_SLURM_HOOK.unlink(missing_ok=True)


def drain(finding: str, job: int | None, options: Sequence[str]) -> None:
    """Slurm keeps the reason of a node that is drained already when its prolog fails."""
    # Users choose the names in it, and other scripts read a node's reason. Keep it plain.
    reason = _OUR_REASON + re.sub(r"[^A-Za-z0-9 .,:/%=+_-]", "", finding)[:200]
    try:
        if job:
            files.write(_REFUSED / str(job), "")
        if (node := slurm.this_node()).reason == "none":
            run("scontrol", "update", f"NodeName={node.name}", "State=DRAIN", f"Reason={reason}")
            _set_alert(drained=True)
    except ShmguardError:
        if job:
            _set_alert(drained=True)  # Slurm will drain it, with a reason that is not ours
        raise
    finally:
        with contextlib.suppress(OSError):  # with a full disk, the default options must do
            _remember_hook(options)
        # A restart, because one that is running may just have found nothing left to do.
        run("systemctl", "restart", "--no-block", "shmguard-resume.service")


def _is_fit(options: Sequence[str]) -> bool:
    """In a process of its own, which can be given up if it hangs."""
    try:
        run("shmguard", "check", "--lasting", *options, seconds=_CHECK_SECONDS)
    except ShmguardError:
        return False
    return True


def resume(say: Callable[[str], None], *, say_why_not: bool) -> bool:
    """Returns whether nothing is left to wait for."""
    options, environment = json.loads(_HOOK.read_text()) if _HOOK.exists() else ([], {})
    os.environ.update(environment)
    if not (environment or shutil.which("sinfo")):
        return True  # no hook has left its PATH, and there is no Slurm to ask
    node = slurm.this_node()
    ours = node.reason.startswith(_OUR_REASON)
    # The site's own prolog gets that reason too, so such a node is never resumed.
    maybe_ours = node.reason == "Prolog error" and DRAINED_BY_SLURM_HOOK.exists()
    _set_alert(drained=ours or maybe_ours)
    for job in _REFUSED.glob("[0-9]*"):
        if (held := slurm.held_by_prolog(job.name)) is not None:
            if held:  # the job, an array's task, or the job's parts
                run("scontrol", "release", ",".join(held))
            job.unlink(missing_ok=True)
            for one in held:
                say(f"Released job {one}.")
    if ours and not node.reboots and _is_fit(options) and slurm.this_node() == node:
        run("scontrol", "update", f"NodeName={node.name}", "State=UNDRAIN")
        _set_alert(drained=False)
        say(f"Resumed {node.name}.")
    elif say_why_not and ours and node.reboots:
        say(f"{node.name} stays drained until it has rebooted.")
    elif say_why_not and ours:
        check = shlex.join(["sudo", "shmguard", "check", "--lasting", *options])
        fault = node.reason.removeprefix(_OUR_REASON)
        raise ShmguardError(f'{node.name} stays drained for "{fault}" until this passes: {check}')
    elif say_why_not and node.reason != "none":
        say(
            f'{node.name} stays drained, because "{node.reason}" is not a reason of shmguard\'s. '
            f"Once it is fit: sudo scontrol update NodeName={node.name} State=RESUME"
        )
    return not (DRAINED_BY_SLURM_HOOK.exists() or any(_REFUSED.glob("[0-9]*")))


def forget_hook() -> None:
    _HOOK.unlink(missing_ok=True)
