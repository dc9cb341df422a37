"""Runs other programs."""

import os
import subprocess

from shmguard.errors import ShmguardError


def run(*command: str, seconds: int | None = 10, **variables: str) -> str:
    """Its output. `variables` are added to its environment."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | variables,
            timeout=seconds,
            check=False,
        )
    except OSError as error:
        raise ShmguardError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise ShmguardError(f"{command[0]} gave no answer in {seconds} s") from None
    if done.returncode:
        said = os.fsdecode(done.stderr or done.stdout)
        raise ShmguardError(f"{command[0]} failed: {' '.join(said.split())[:300]}")
    return os.fsdecode(done.stdout)
