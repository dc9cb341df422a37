"""What `shmguard reap` was asked for. It stands alone, so that an epilog imports little."""

from typing import NamedTuple


class Order(NamedTuple):
    apply: bool = False
    uid: int | None = None
    workload: str | None = None  # as it was typed
    min_age: float | None = None  # in place of leaks.min_age
    keep: tuple[str, ...] = ()  # beside the configured ones
    force: bool = False
    now: bool = False  # no wait for what no other job has used or was meant to
    reclaim: bool = False  # the remedy's own reap, which nobody asked for
    own_files: bool = False  # also the data that `workload` made
