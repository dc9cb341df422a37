"""The containers of one pod, and when each was started again."""

from math import inf
from typing import NamedTuple


class Container(NamedTuple):
    """One name in a pod's spec. Times are on the wall clock."""

    first_start: float
    over_at: float  # all of its runs that began before this have failed, or been replaced
    runs: frozenset[str] = frozenset()  # the ids of those that the kubelet still has
    done_at: float = inf  # when its last run ended, as an init container's does
