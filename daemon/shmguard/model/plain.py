"""The part of `records` that an epilog needs. To import the rest would slow it by a tenth."""

from enum import Enum
from typing import Any

Json = dict[str, Any]

HOST = "host"
SCHEDULERS = ("slurm", "pbs", "lsf", "condor")


class Word(str, Enum):
    """An enum that prints and serialises as its value."""

    def __str__(self) -> str:
        return str(self.value)
