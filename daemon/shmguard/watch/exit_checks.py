"""Chooses which holders to check for a stuck exit. A check reads the stack of every thread."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from shmguard import clock
from shmguard.linux import procfs
from shmguard.linux.exiting import exiting
from shmguard.model.census import Exiting
from shmguard.model.records import Process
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

    def is_suspect(self, now: float) -> bool:
        stopped = self.checked_at < self.main_ran_at <= now - _STILL_SECONDS
        return stopped or self.exiting is not None


class ExitChecks:
    def __init__(self) -> None:
        self._holders: dict[tuple[int, float | None], _Holder] = {}

    def look(
        self, processes: Iterable[Process], seconds: float, spare_cpu: float
    ) -> Reading[Exiting | None]:
        """Checks the suspects, and with `spare_cpu` seconds the others, longest unchecked first."""
        keys = ((process.pid, process.start_time) for process in processes)
        self._holders = {key: self._holders.get(key) or _Holder() for key in keys}
        holders = {pid: holder for (pid, _), holder in self._holders.items()}
        now = clock.now()
        cpu_left = {True: _SUSPECTS_CPU_SECONDS, False: spare_cpu}  # for suspects, and for others

        def check(pid: int) -> Exiting | None:
            holder, cpu_time = holders[pid], procfs.cpu_time(pid)
            if cpu_time is not None and cpu_time == holder.cpu_time:
                return holder.exiting  # it has not run since
            if (main_time := procfs.main_thread_time(pid)) != holder.main_time:
                holder.main_time, holder.main_ran_at = main_time, now
            if cpu_left[suspect := holder.is_suspect(now)] > 0:
                began = clock.thread_cpu()
                holder.exiting = exiting(pid)
                holder.cpu_time, holder.checked_at = cpu_time, now
                cpu_left[suspect] -= clock.thread_cpu() - began
            return holder.exiting

        pids = sorted(holders, key=lambda pid: holders[pid].checked_at)
        return timed_reads.MEMORY.each(check, pids, seconds)
