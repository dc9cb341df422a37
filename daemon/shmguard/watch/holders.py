"""One pass over what all processes hold. It builds on the last, and reads only what it must."""

import os
import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shmguard import clock, text
from shmguard.linux import procfs
from shmguard.linux.holdings import FileFinder, holdings, still_holds
from shmguard.model.holders import Holders, Holdings, ProcessTable
from shmguard.model.records import Process
from shmguard.watch import timed_reads

# In descriptors and mappings. A small process is read whenever it has run, as that costs little.
_SMALL_SIZE = 400
_TURN_SIZE = 10_000
_SMALL_TURNS = 30  # all that can change in a small one that sleeps is its cgroup
_GPU_GROWTH_BYTES = 128 * 2**20  # CUDA and ROCm take addresses for all that they put on a GPU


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


class Read(NamedTuple):
    process: Process
    held: Holdings
    cpu_time: int | None  # the process's own, just before it was read
    address_bytes: int  # likewise
    at: float  # on the monotonic clock


def without_oldest(reads: Mapping[int, Read]) -> dict[int, Read]:
    kept, left, small_left = dict(reads), _TURN_SIZE, 1 + len(reads) // _SMALL_TURNS
    for pid in sorted(kept, key=lambda pid: reads[pid].at):
        size, workload = reads[pid].held.size, reads[pid].process.workload
        lacks_name = workload and workload.label and not workload.known_as  # so it is sought again
        small_left -= size < _SMALL_SIZE
        if left > 0 and (size >= _SMALL_SIZE or small_left >= 0 or lacks_name):
            left -= max(size, _SMALL_SIZE // 4)
            del kept[pid]
    return kept


class Scan:
    """Scans may overlap. Each read is stamped and never changed, so they share theirs in `last`."""

    def __init__(
        self,
        last: dict[int, Read],
        devices: Collection[int],
        suspects: Suspects,
        finder: FileFinder | None,
    ) -> None:
        self._last, self._devices, self._suspects, self._finder = last, devices, suspects, finder
        self._began = clock.now()
        self.cpu_times = {pid: procfs.cpu_time(pid) for pid in procfs.pids()}
        # A process that has not run cannot have opened, mapped or closed anything.
        self.asleep = {
            pid: read
            for pid, read in last.copy().items()
            if read.cpu_time is not None and read.cpu_time == self.cpu_times.get(pid)
        }

    def _is_good(self, read: Read, process: Process) -> bool:
        if has_run := process.pid not in self.asleep:
            is_due = read.held.size < _SMALL_SIZE or self._suspects.include(process, read.at)
            if process != read.process or (is_due and read.at <= self._began):
                return False
            if procfs.address_bytes(process.pid) > read.address_bytes + _GPU_GROWTH_BYTES:
                return False
        return still_holds(read.held, self._devices, self._finder, has_run=has_run)

    def _look(self, process: Process) -> Read:
        pid, read = process.pid, self._last.get(process.pid)
        if read and self._is_good(read, process):
            return read
        # A pass for one mount must not lose what the process holds on others.
        wanted = {*self._devices, *read.held.inodes} if read and read.held.inodes else self._devices
        at, addresses = clock.now(), procfs.address_bytes(pid)
        held = holdings(pid, wanted, self._finder)
        read = self._last[pid] = Read(process, held, self.cpu_times[pid], addresses, at)
        return read

    def read(self, table: ProcessTable, seconds: float) -> tuple[dict[int, Read], Holders]:
        devices, creators = set(self._devices), self._suspects.creators
        reads = {
            pid: read
            for pid, read in self.asleep.items()
            if devices.isdisjoint(read.held.inodes) and devices.isdisjoint(read.held.other_devices)
        }
        # Creators first, as they may be about to exit. Scans in step would have nothing to share.
        pids = sorted(
            table.by_pid.keys() - reads, key=lambda p: (p not in creators, random.random())
        )
        reading = timed_reads.MEMORY.each(lambda pid: self._look(table.by_pid[pid]), pids, seconds)
        reads |= reading.results
        times = (read.at for pid, read in reading.results.items() if pid not in self.asleep)
        lag = max(0.0, self._began - min(times, default=self._began))
        blind_spots = _blind_spots(reading.denied, [*table.silent, *reading.missed])
        held = {pid: read.held for pid, read in reads.items()}
        return reads, Holders(table, held, blind_spots, lag)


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
