"""Asks Slurm's accounting where and when a job ran."""

import os
import subprocess
from typing import NamedTuple

_SECONDS = 5.0


class Accounted(NamedTuple):
    # What its cgroup may be named after: an id that for a task of an array is not the one that
    # users see, or its SLUID.
    names: list[str]
    ended: float | None
    nodes: str  # in Slurm's short form
    node_names: list[str]


def _lines(*command: str) -> list[str]:
    environment = os.environ | {"SLURM_TIME_FORMAT": "%s"}
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=_SECONDS, env=environment, check=True
    )
    return done.stdout.splitlines()


def _sluids(job: str) -> list[str]:
    try:
        return _lines("sacct", "-nXP", "-j", job, "-o", "OriginalSLUID")
    except subprocess.CalledProcessError:
        return []  # an older Slurm


def look_up(job: str) -> Accounted | None:
    """None if there is no Slurm, no accounting, or no such job that has had a node."""
    try:
        (row,) = _lines("sacct", "-nXP", "-j", job, "-o", "JobIDRaw,End,NodeList")
        raw, end, nodes = row.split("|")
        if nodes == "None assigned":
            return None
        names = _lines("scontrol", "show", "hostnames", nodes)
        return Accounted([raw, *_sluids(job)], float(end) if end.isdigit() else None, nodes, names)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
