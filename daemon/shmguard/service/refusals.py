"""Who was denied shared memory: a refused allocation or SysV call, and SIGBUS on a full mount."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import TypeVar

import trio

from shmguard import clock
from shmguard.linux import holdings, kprobes, procfs
from shmguard.linux.taskstats import Exit
from shmguard.model.census import MountCensus
from shmguard.model.gauge import Gauge
from shmguard.model.records import DEV_SHM, NAMES_SHOWN, FileId, Mount, MountId, Process, Segment
from shmguard.policy import fillers, grow, space
from shmguard.policy import refusals as rules
from shmguard.policy.refusals import ALLOCATION, PAGE_FAULT, SYSV_LIMIT, Failure
from shmguard.service import sources
from shmguard.service.duties import Alarm, paced
from shmguard.service.node import Node
from shmguard.watch import timed_reads
from shmguard.watch.empty_files import EmptyFile, EmptyFiles

_GATHER_SECONDS = 0.5  # for the other workers, a count of the mount, and the news of a death
# A workload's refusals are one failure until they pause, or have gone on for long.
_PAUSE_SECONDS, _LONGEST_SECONDS = 10.0, 600.0
_FULL_BEFORE_SECONDS = 2.0
_FOUND_WITHIN_SECONDS = 1.0  # a new container's mount
_MAPS_SECONDS = 0.2  # for which the loop waits
_MOST_KEPT = 1024

T = TypeVar("T")


@dataclass(eq=False)
class Watched:
    mount: Mount
    gauge: Gauge
    found_by: tuple[tuple[str, str], ...]  # the routes that it had at first
    empty_files: EmptyFiles = field(default_factory=EmptyFiles)
    segments: Sequence[Segment] = ()  # of the latest count, while a level is raised
    flapped_at: float = -inf  # it refused someone, or filled only for a moment


def _mapped(pid: int) -> set[FileId]:
    return {one.file for one in holdings.parse_maps(procfs.read(f"/proc/{pid}/maps"))}


class Refusals:
    def __init__(
        self, node: Node, watches: Mapping[MountId, Watched], read: Callable[[MountId, bool], None]
    ) -> None:
        """`read` reads a mount's usage now. With True it also has its segments counted."""
        self._node, self._watches, self._read = node, watches, read
        self._probes: kprobes.Probes | None = None
        self._unplaced: deque[kprobes.Refusal] = deque(maxlen=_MOST_KEPT)
        self._gathering: dict[Hashable, Failure] = {}
        self._spans: dict[Hashable, tuple[float, float]] = {}  # each failure's first and last
        self._alarm, self._for_maps = Alarm(), clock.Budget(rate=0.02, burst=1.0)
        self.read_events: Callable[[], object] = lambda: None

    async def listen(self) -> None:
        if not (probes := sources.optional("refusals", kprobes.Probes, self._node.view)):
            return
        self._probes = probes
        budget = clock.Budget(rate=0.02, burst=0.5, longest_wait=1.0)  # of CPU: users make the work
        try:
            while True:
                await trio.lowlevel.wait_readable(probes.fileno())
                async with paced(budget):
                    self.hear()
        finally:
            self._probes = None
            probes.close()

    def hear(self) -> None:
        heard = self._probes.read() if self._probes else []
        if heard:
            self.read_events()  # a dead process's last create shows that it used a mount
        for refusal in heard:
            if refusal.call == kprobes.ALLOCATE:
                self._allocation(refusal)
            elif refusal.call != kprobes.FAULT:
                failure = Failure(SYSV_LIMIT, refusal.at, refusal.amount, call=refusal.call)
                self._note(failure, self._node.processes.of(kprobes.pid_of(refusal)))
        if faults := {one.thread: one for one in heard if one.call == kprobes.FAULT}:
            self._faults(faults)

    def mount_added(self) -> None:
        """A container can be refused before its mount is found."""
        for _ in range(len(self._unplaced)):
            if clock.now() - (refusal := self._unplaced.popleft()).at < _FOUND_WITHIN_SECONDS:
                self._allocation(refusal)

    def _on(self, device: int) -> Watched | None:
        return next((one for one in self._watches.values() if one.mount.device == device), None)

    def _allocation(self, refusal: kprobes.Refusal) -> None:
        if watch := self._on(refusal.device):
            victim = self._node.processes.of(kprobes.pid_of(refusal))
            self._note(Failure(ALLOCATION, refusal.at, refusal.amount), victim, watch)
        else:
            self._unplaced.append(refusal)

    def _ask_maps(self, read: Callable[[int], T], pids: Iterable[int]) -> dict[int, T]:
        """Of those that answer in time, while there is time to spare."""
        began, seconds = clock.now(), 0 if self._for_maps.seconds_until() else _MAPS_SECONDS
        results = timed_reads.MEMORY.each(read, pids, seconds).results
        self._for_maps.spend(clock.now() - began)
        return results

    def _faults(self, faults: dict[int, kprobes.Refusal]) -> None:
        """By thread. The address tells the file, unless its process has exited by now."""
        began = clock.now()
        devices = self._ask_maps(
            lambda one: kprobes.faulted_device(one, faults[one].amount), faults
        )
        for thread, device in devices.items():
            if watch := self._on(device):
                victim = self._node.processes.of(kprobes.pid_of(faults[thread]))
                counted = self._last_count(watch.mount)
                quotas, size = counted.quotas if counted else (), watch.gauge.space.size
                if not any(one.uid == victim.uid and one.limit < size for one in quotas):
                    self._note(Failure(PAGE_FAULT, began), victim, watch)
        gone = {kprobes.pid_of(faults[thread]): None for thread in faults.keys() - devices.keys()}
        for watch, victim, _ in self._full_mounts_of(gone) if gone else ():
            self._note(Failure(PAGE_FAULT, began, inferred=True), victim, watch)

    def look_at_files(self, watch: Watched) -> None:
        """Its gauge has just been read."""
        index = self._node.ledger.indexes.get(watch.mount.id)
        if index is None or space.TENSORS not in index.families:
            return
        self._note_files(watch, watch.empty_files.refused(index, watch.gauge))
        if watch.empty_files.suspects:
            watch.flapped_at = clock.now()

    def mount_ends(self, watch: Watched) -> None:
        """A container that dies of a refusal leaves no time for another look."""
        self._note_files(watch, watch.empty_files.suspects)

    def _note_files(self, watch: Watched, files: Sequence[EmptyFile]) -> None:
        mapped = self._ask_maps(_mapped, {file.maker.pid for file in files}) if files else {}
        for name, maker, file, size in files:
            if file not in mapped.get(maker.pid, ()):  # an older PyTorch maps it with no blocks
                failure = Failure(ALLOCATION, clock.now(), size, inferred=True, names={name: maker})
                self._note(failure, maker, watch)

    def _note(self, failure: Failure, victim: Process, watch: Watched | None = None) -> None:
        mount, now = watch.mount if watch else None, clock.now()
        if mount and not victim.workload:  # a container's first process, which has gone
            victim = replace(victim, workload=mount.workload)
        key = failure.cause, mount and mount.id, victim.uid, victim.workload
        first, last = self._spans.pop(key, (now, -inf))
        is_new = now - last > _PAUSE_SECONDS or now - first > _LONGEST_SECONDS
        self._spans[key] = now if is_new else first, now
        if len(self._spans) > _MOST_KEPT:
            del self._spans[next(iter(self._spans))]
        if is_new:
            self._gathering[key] = failure
            self._alarm.ring(_GATHER_SECONDS)
        if gathered := self._gathering.get(key):
            gathered.inferred &= failure.inferred
            if len(gathered.victims) < NAMES_SHOWN:
                gathered.victims.setdefault(victim.pid, victim)
                gathered.names |= failure.names
        if watch:
            watch.flapped_at = now
            if is_new:
                self._read(watch.mount.id, True)
                failure.mount, failure.space = watch.mount, watch.gauge.space
            if failure.requested and grow.default_size(watch.mount):
                self._node.wants.note(watch.mount, watch.gauge.space.used + failure.requested)
                self._node.in_demand.tell()

    def counted(self, mount_id: MountId, segments: Sequence[Segment]) -> None:
        for failure in self._gathering.values():
            if failure.mount and failure.mount.id == mount_id:
                failure.take_count(segments)

    async def report_in_time(self) -> None:
        try:
            while await self._alarm.wait():
                self._report(up_to=clock.now() - _GATHER_SECONDS)
        finally:  # the daemon stops
            self._report(up_to=inf)

    def _report(self, up_to: float) -> None:
        for key, failure in list(self._gathering.items()):
            if failure.at > up_to:
                self._alarm.ring(max(failure.at - up_to, 0.01))
                continue
            del self._gathering[key]
            if failure.mount and not failure.segments:
                failure.take_count(self._last_counted(failure.mount))
            if failure.victims:  # or all have died of it, which `sigbus` has told
                self._node.reporter.report(rules.refused(failure, self._node.view.config))

    @property
    def is_judging(self) -> bool:
        watches = self._watches.values()
        return bool(self._gathering) or any(one.empty_files.is_in_doubt for one in watches)

    def _last_count(self, mount: Mount) -> MountCensus | None:
        return census.mounts.get(mount.id) if (census := self._node.view.census) else None

    def _last_counted(self, mount: Mount) -> Sequence[Segment]:
        return counted.summary if (counted := self._last_count(mount)) else ()

    def users(self, mount: Mount) -> dict[int, Process]:
        """Who has lately made or held a segment here."""
        index = self._node.ledger.indexes.get(mount.id)
        users = {one.pid: one for segment in self._last_counted(mount) for one in segment.holders}
        return users | {pid: user for pid, (_, user) in (index.users if index else {}).items()}

    def _full_mounts_of(
        self, dead: Mapping[int, int | None]
    ) -> Iterator[tuple[Watched, Process, bool]]:
        """Also whether a reading showed it full. `dead` has the parent of each that only forked."""
        for watch in self._watches.values():
            self._read(watch.mount.id, False)
            lately = clock.now() - _FULL_BEFORE_SECONDS
            if not watch.gauge.may_have_filled(lately, clock.now()):
                continue
            users, seen = self.users(watch.mount), watch.gauge.full_at > lately
            for failure in self._gathering.values():  # it may only have attached to a segment
                users |= failure.victims if failure.mount == watch.mount else {}
            for pid, parent in dead.items():
                if pid in users or parent in users:
                    yield watch, users.get(pid) or self._node.processes.of(pid), seen
                # A container's first process may make its segment before the mount is watched.
                elif (f"/proc/{pid}/root", DEV_SHM) in watch.found_by:
                    first = replace(self._node.processes.of(pid), workload=watch.mount.workload)
                    yield watch, first, seen

    def bus_errors(self, exits: list[Exit]) -> None:
        """While a mount is full, any other bus error of one of its users passes for this one."""
        self.hear()
        config, records = self._node.view.config, {one.pid: one for one in exits}
        dead = {one.pid: one.parent if one.forked else None for one in exits}
        for watch, victim, seen in self._full_mounts_of(dead):
            for failure in self._gathering.values():
                if failure.cause == PAGE_FAULT:
                    failure.victims.pop(victim.pid, None)
            record, size = records[victim.pid], watch.gauge.space.size
            named = replace(victim, comm=record.comm, uid=record.uid)
            segments = watch.segments or self._last_counted(watch.mount)
            death = grow.offer(space.sigbus(watch.mount, watch.gauge, named, seen=seen), config)
            death = fillers.add_to(death, segments)
            self._node.reporter.report(space.with_leftovers(death, size, segments, config))
