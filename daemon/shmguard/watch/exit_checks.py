"""Chooses which holders to check for a stuck exit. A check reads the stack of every thread.

Among 20,000 threads, an exit that spins or leaves the main thread busy can wait hours for its turn.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf

from shmguard import clock
from shmguard.linux import procfs
from shmguard.linux.exiting import exiting, is_orphaned_worker
from shmguard.linux.work import work
from shmguard.model.census import Exiting, Work
from shmguard.model.holders import Holders
from shmguard.watch import timed_reads
from shmguard.watch.timed_reads import Reading

_STILL_SECONDS = 5.0  # a main thread that has not run for this long may be waiting in exit
_SUSPECTS_CPU_SECONDS = 1.0  # of one census


@dataclass
class _Holder:
    main_time: int | None = None  # the CPU time of its main thread
    main_ran_at: float = -inf  # when that was last seen to have grown
    cpu_time: int | None = None  # of all its threads, at the last check
    checked_at: float = -inf
    exiting: Exiting | None = None
    work: Work | None = None

    def is_suspect(self, now: float) -> bool:
        stopped = self.checked_at < self.main_ran_at <= now - _STILL_SECONDS
        return stopped or self.exiting is not None


def _family(pid: int, children: dict[int | None, list[int]]) -> list[int]:
    family = [pid]
    for member in family:
        family += (child for child in children[member] if child != pid)
    return family


class ExitChecks:
    def __init__(self) -> None:
        self._holders: dict[tuple[int, float | None], _Holder] = {}

    def look(self, found: Holders, seconds: float, spare_cpu: float) -> Reading[Exiting | None]:
        """Checks the suspects, and with `spare_cpu` seconds the others, longest unchecked first."""
        table, children = found.table.by_pid, defaultdict[int | None, list[int]](list)
        for process in table.values():
            children[process.parent].append(process.pid)
        # A launcher that holds nothing itself can keep its children's GPUs by waiting for them.
        launchers = {table[pid].parent for pid, held in found.by_pid.items() if held.gpus}
        pids = [p for p, held in found.by_pid.items() if held.pins or held.bare or p in launchers]
        keys = ((pid, table[pid].start_time) for pid in pids)
        self._holders = {key: self._holders.get(key) or _Holder() for key in keys}
        holders = {pid: holder for (pid, _), holder in self._holders.items()}
        now = clock.now()
        cpu_left = {True: _SUSPECTS_CPU_SECONDS, False: spare_cpu}  # for suspects, and for others

        @contextmanager
        def charged(*, suspect: bool) -> Iterator[None]:
            began = clock.thread_cpu()
            try:
                yield
            finally:
                cpu_left[suspect] -= clock.thread_cpu() - began

        def read_stacks(pid: int) -> Exiting | None:
            holder, cpu_time = holders[pid], procfs.cpu_time(pid)
            if cpu_time is not None and cpu_time == holder.cpu_time:
                return holder.exiting  # it has not run since
            if (main_time := procfs.main_thread_time(pid)) != holder.main_time:
                holder.main_time, holder.main_ran_at = main_time, now
            if cpu_left[suspect := holder.is_suspect(now)] > 0:
                with charged(suspect=suspect):
                    holder.exiting = exiting(pid)
                holder.cpu_time, holder.checked_at = cpu_time, now
            return holder.exiting

        def check(pid: int) -> Exiting | None:
            holder, how = holders[pid], read_stacks(pid)
            # A parent dies, and a child works, while the process itself sleeps.
            if not how and found.by_pid[pid].gpus and is_orphaned_worker(pid):
                how = Exiting("orphaned_worker", None, None)
            if not (how and how.may_be_at_work):
                return how
            if cpu_left[True] > 0:
                with charged(suspect=True):
                    holder.work, holder.checked_at = work(_family(pid, children)), now
            return replace(how, work=holder.work) if holder.work else None

        pids.sort(key=lambda pid: holders[pid].checked_at)
        return timed_reads.MEMORY.each(check, pids, seconds)
