"""Where shmguard keeps its own files."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import yaml

DATA_DIR = Path(__file__).parent / "data"
RUN_DIR = Path("/run/shmguard")
SERVICE_SOCKET = RUN_DIR / "query.sock"
# Each exists while the node is drained. shmguard.nhc makes its own.
DRAINED_BY_SLURM_HOOK, DRAINED_BY_NHC = RUN_DIR / "drained", RUN_DIR / "drained-by-nhc"
SERVICE_STATE_DIR = Path("/var/lib/shmguard")

# Ten times as fast, where it is built. Only for our own files: its errors are worded otherwise.
DATA_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@cache
def read_data(name: str) -> Any:
    """A table that ships in the package's data directory."""
    return yaml.load((DATA_DIR / name).read_bytes(), DATA_LOADER)


def user_state_dir() -> Path:
    """For a run in the foreground, which must never take the service's socket or history."""
    return Path(
        os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "shmguard"
    )


def user_socket() -> Path:
    return user_state_dir() / "query.sock"
