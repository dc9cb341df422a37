"""Who holds which segment. A scanner remembers its last pass, and reads again only what it must."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shmguard import clock, text
from shmguard.linux import procfs
from shmguard.linux.holdings import FileFinder, holdings, still_holds
from shmguard.model.holders import Holders, Holdings
from shmguard.model.records import Process
from shmguard.watch import timed_reads
from shmguard.watch.processes import read_table

# A process that blocks is passed over much sooner, so this only bounds a pass of a huge node.
PASS_SECONDS = 90.0

# In descriptors and mappings. A small process is read whenever it has run, as that costs little.
_SMALL_SIZE = 400
_TURN_SIZE = 10_000


@dataclass(frozen=True)
class Suspects:
    """Of the large processes that have run since they were last read, those to read again.

    The others are only checked for the files that they had, so one opened since is missed.
    """

    creators: Mapping[int, float] = field(default_factory=dict)  # by pid: when it last made a name
    uids: Collection[int | None] = ()
    everyone: bool = False

    def include(self, process: Process, read_at: float) -> bool:
        made_at = self.creators.get(process.pid, float("-inf"))
        return self.everyone or process.uid in self.uids or made_at >= read_at


EVERYONE = Suspects(everyone=True)


class _Read(NamedTuple):
    process: Process
    held: Holdings
    cpu_time: int | None  # the process's own, just before it was read
    at: float  # on the monotonic clock


class Scanner:
    """Safe from any thread. Passes may overlap, as each read is stamped and never changed."""

    def __init__(self, seconds: float = PASS_SECONDS) -> None:
        self._seconds = seconds
        self._reads: dict[int, _Read] = {}

    def forget_oldest(self) -> None:
        """A few, so that in time every process is read again, suspect or not."""
        reads, left = dict(self._reads), _TURN_SIZE
        for pid in sorted(reads, key=lambda pid: reads[pid].at):
            if left <= 0:
                break
            left -= max(reads.pop(pid).held.size, _SMALL_SIZE // 4)
        self._reads = reads

    def read(
        self,
        devices: Collection[int],
        suspects: Suspects = EVERYONE,
        finder: FileFinder | None = None,
    ) -> Holders:
        began, last = clock.now(), self._reads
        cpu_times = {pid: procfs.cpu_time(pid) for pid in procfs.pids()}
        # A process that has not run cannot have opened, mapped or closed anything.
        asleep = {
            pid: read.process
            for pid, read in last.items()
            if read.cpu_time is not None and read.cpu_time == cpu_times.get(pid)
        }
        table = read_table(cpu_times, asleep)

        def is_good(read: _Read, process: Process) -> bool:
            has_run = process.pid not in asleep
            is_small, is_other = read.held.size < _SMALL_SIZE, process != read.process
            if has_run and (is_small or is_other or suspects.include(process, read.at)):
                return False
            return still_holds(read.held, devices, finder, has_run=has_run)

        def look(pid: int) -> _Read:
            process, read = table.by_pid[pid], last.get(pid)
            if read and is_good(read, process):
                return read
            # A pass for one mount must not lose what the process holds on others.
            wanted = {*devices, *read.held.inodes} if read and read.held.inodes else devices
            return _Read(process, holdings(pid, wanted, finder), cpu_times[pid], began)

        # Creators first, as they may be about to exit.
        pids = sorted(table.by_pid, key=lambda pid: pid not in suspects.creators)
        reading = timed_reads.MEMORY.each(look, pids, self._seconds)
        reads = self._reads = reading.results
        oldest = min((read.at for pid, read in reads.items() if pid not in asleep), default=began)
        return Holders(
            table,
            {pid: read.held for pid, read in reads.items()},
            _blind_spots(reading.denied, [*table.silent, *reading.missed]),
            lag=max(0.0, began - oldest),
        )


def _blind_spots(denied: Collection[int], missed: Collection[int]) -> list[str]:
    blind_spots = []
    # Some systems shut even root out of PID 1. It runs no job, and removal takes a lease.
    if closed := set(denied) - ({1} if os.geteuid() == 0 else set()):
        count = text.plural(len(closed), "process")
        blind_spots.append(f"the open files of {count} (needs root with CAP_SYS_PTRACE)")
    if missed:
        blind_spots.append(f"what pid {text.listing(missed)} holds (no answer in time)")
    if procfs.hides_processes():
        blind_spots.append("other users' processes (/proc is mounted with hidepid)")
    return blind_spots
