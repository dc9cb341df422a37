"""Decides what a pod's crashed container has left. The pod itself lives on, and so does its mount.

What an init container made and finished with may be meant for the others, so an end is not enough:
the container must have failed, or have been started again.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from shmguard import clock
from shmguard.model.records import Process, Segment

_CLOCK_SLACK = 0.05  # a process's start and a file's times each move in ticks


class Container(NamedTuple):
    """One name in a pod's spec. Times are on the wall clock."""

    first_start: float
    over_at: float  # all of its runs that began before this have failed, or been replaced
    runs: frozenset[str] = frozenset()  # the ids of those that the kubelet still has
    done_at: float = inf  # when its last run ended, as an init container's does


def _may_have_made(container: Container, changed: float, maker: str | None) -> bool:
    if not container.first_start <= changed <= container.done_at + _CLOCK_SLACK:
        return False
    # The kubelet forgets only runs that were replaced. So one that was not is known by its id.
    return not (maker and container.runs and container.over_at < changed)


def is_of_past_run(
    segment: Segment, members: Sequence[Process], containers: Sequence[Container]
) -> bool:
    """`members` are the pod's processes. Every container that may have made it must be over."""
    changed = segment.stamp.ctime_ns / 1e9
    workload = segment.creator.workload if segment.creator and not segment.inferred else None
    if maker := workload.container if workload else None:
        alive = (one for one in members if one.workload and one.workload.container == maker)
    else:
        latest = changed + _CLOCK_SLACK
        older = (one for one in members if clock.to_wall(one.start_time or 0) <= latest)
        alive = (one for one in older if one.comm != "pause")
    makers = [one for one in containers if maker in one.runs]
    makers = makers or [one for one in containers if _may_have_made(one, changed, maker)]
    return bool(makers) and all(one.over_at >= changed for one in makers) and not any(alive)
