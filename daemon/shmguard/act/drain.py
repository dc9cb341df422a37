"""Drains and resumes this Slurm node, and keeps what it takes to undo a drain."""

import json
import os
import re
from collections.abc import Sequence

from shmguard.act import files
from shmguard.linux import slurm
from shmguard.paths import DRAINED_BY_SLURM_HOOK, RUN_DIR, SERVICE_STATE_DIR

OUR_REASON = "shmguard: "

_HOOK = SERVICE_STATE_DIR / "slurm-hook.json"
_REFUSED = RUN_DIR / "refused"
_ENVIRONMENT = "PATH", "SLURM_CONF", "SLURMD_NODENAME"


def remember_hook(options: Sequence[str]) -> None:
    SERVICE_STATE_DIR.mkdir(mode=0o700, exist_ok=True)
    environment = {key: os.environ[key] for key in _ENVIRONMENT if key in os.environ}
    draft = _HOOK.with_suffix(f".{os.getpid()}")  # the prologs of many jobs run at once
    files.write(draft, json.dumps([options, environment]))
    draft.replace(_HOOK)


def last_hook() -> tuple[list[str], dict[str, str]]:
    """Its options for `check`, and its environment."""
    options, environment = json.loads(_HOOK.read_text()) if _HOOK.exists() else ([], {})
    return options, environment


def forget_hook() -> None:
    _HOOK.unlink(missing_ok=True)


def remember_refused(job: int) -> None:
    files.write(_REFUSED / str(job), "")


def refused_jobs() -> list[str]:
    return [path.name for path in _REFUSED.glob("[0-9]*")]


def release(job: str, held: Sequence[str]) -> None:
    """`held` is what Slurm holds of that job: nothing, an array's task, or the job's parts."""
    if held:
        slurm.run("scontrol", "release", ",".join(held))
    (_REFUSED / job).unlink(missing_ok=True)


def set_alert(*, drained: bool) -> None:
    if drained:
        DRAINED_BY_SLURM_HOOK.parent.mkdir(mode=0o755, exist_ok=True)
        DRAINED_BY_SLURM_HOOK.touch()
    else:
        DRAINED_BY_SLURM_HOOK.unlink(missing_ok=True)


def drain(node: str, finding: str) -> None:
    # Users choose the names in it, and other scripts read a node's reason. Keep it plain.
    plain = re.sub(r"[^A-Za-z0-9 .,:/%=+_-]", "", finding)[:200]
    slurm.run(
        "scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={OUR_REASON}{plain}"
    )


def undrain(node: str) -> None:
    slurm.run("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")


def start_resumer() -> None:
    """A restart, because one that is running may just have found nothing left to do."""
    slurm.run("systemctl", "restart", "--no-block", "shmguard-resume.service")
