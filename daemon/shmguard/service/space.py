"""Reads how full each mount is, the more often the closer it is to full."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shmguard import clock
from shmguard.linux import tree
from shmguard.linux.taskstats import Exit
from shmguard.model.census import Census
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import DEV_SHM, HOST, Mount, MountId, Process, Segment, Space
from shmguard.policy import grow, leftovers
from shmguard.policy import space as rules
from shmguard.policy.conditions import Problems
from shmguard.publish.history import Peak
from shmguard.service.loop import BATCH_SECONDS, Loop
from shmguard.service.recorder import Recorder
from shmguard.service.reporter import Reporter
from shmguard.service.space_users import Count, SpaceUsers
from shmguard.watch.ledger import Ledger
from shmguard.watch.processes import Processes
from shmguard.watch.view import View

_WARM_SECONDS, _QUIET_SECONDS = 0.25, 1.0  # between two turns of readings
_QUIET_AFTER_SECONDS = 10.0
_A_TURN = 16  # private mounts. An event makes any of them active at once
_ACTIVE_SECONDS = 2.0  # a mount counts as active for this long after an event or a change
_QUIET_SHARE = 0.25
_USERS_WAIT_SECONDS = 0.6
_FULL_BEFORE_SECONDS = 2.0
_BLIND_AFTER_SECONDS = 2.0
_PEAKS_SECONDS = 30.0
# From a container's start until its job has opened the GPU.
_GPU_SOONEST_SECONDS, _GPU_LATEST_SECONDS = 5.0, 60.0


@dataclass(eq=False)
class _Watch:
    mount: Mount
    gauge: Gauge
    found_by: tuple[tuple[str, str], ...]  # the routes that it had at first
    active_at: float = float("-inf")
    tried_at: float = float("-inf")  # the last reading, also one that failed
    bytes: Severity | None = None
    inodes: Severity | None = None
    counted: int = 0  # the usage at which a census was last asked for
    # A level has risen. Its incident waits a moment for a count that can name the users.
    rising: tuple[float, Space, Severity | None, Severity | None] | None = None
    segments: Sequence[Segment] = ()  # of the latest count, while a level is raised
    segments_at: float = float("-inf")  # no count that began earlier is quoted
    incomplete: bool = False  # its last incident said "not yet known"
    left_behind: bool = False  # its last incident said that ended jobs have left much of it
    undersized: bool = False
    sparse: bool = False  # such a segment can fill it in a moment, with no event to tell of it

    @property
    def subject(self) -> str:
        """Of its blind spot."""
        return f"space {self.mount.id}"

    def pause(self, now: float) -> float:
        """Between two readings while it is active. Writes follow a create at once, if at all."""
        return max(self.gauge.safe_seconds, _QUIET_SHARE * (now - self.active_at))


def _rose(before: Severity | None, after: Severity | None) -> bool:
    return after is not None and (before is None or after.rank > before.rank)


def _blames_leftovers(found: Problems) -> bool:
    return "bytes" in found and leftovers.matter_in(found["bytes"])


class SpaceWatch:
    def __init__(
        self,
        loop: Loop,
        view: View,
        ledger: Ledger,
        reporter: Reporter,
        recorder: Recorder,
        ask_census: Callable[[], None],
        users: SpaceUsers,
    ) -> None:
        self._view, self._ledger, self._reporter = view, ledger, reporter
        self._recorder, self._ask_census, self._space_users = recorder, ask_census, users
        self._watches: dict[MountId, _Watch] = {}
        self._hosts: list[_Watch] = []
        self._turns: deque[_Watch] = deque()  # the private ones
        self._active: set[MountId] = set()
        self._warm: set[_Watch] = set()  # lately active, or sparse
        self._gpu_workloads: set[str] = set()
        self._fast = loop.timer("space", self._read_active)
        self._warm_timer = loop.timer("space", self._read_warm)
        self._gpu_search = loop.timer("space", self._look_for_gpus)
        self._gpu_search.due, self._small_container_at = float("inf"), float("-inf")
        loop.timer("space", self._read_quiet)
        loop.timer("space", self.record_peaks)

    def add(self, mount: Mount) -> None:
        """Also takes a known mount's new routes or name. Raises OSError if it is gone."""
        known = self._watches.get(mount.id)
        watch = known or self._begin(mount)
        # A runtime may make the mount first, and only then put the container in its cgroup.
        is_newly_named = not known or known.mount.scope != mount.scope
        watch.mount = mount
        if is_newly_named and rules.is_small_for_a_gpu(mount, watch.gauge.space):
            now = self._small_container_at = clock.now()
            self._gpu_search.due = min(self._gpu_search.due, now + _GPU_SOONEST_SECONDS)

    def _begin(self, mount: Mount) -> _Watch:
        with tree.reach(mount) as fd:
            gauge = self._view.gauges[mount.id] = Gauge(tree.space(fd), clock.now())
        watch = self._watches[mount.id] = _Watch(mount, gauge, found_by=mount.routes)
        (self._hosts if mount.scope == HOST else self._turns).append(watch)
        if not gauge.space.is_empty:  # or its first file will send an event
            self.touch(mount.id)
        return watch

    def _look_for_gpus(self) -> float:
        """No event tells that a GPU was opened, and the next periodic census may be far off."""
        self._ask_census()
        age = clock.now() - self._small_container_at
        return max(age, _GPU_SOONEST_SECONDS) if age < _GPU_LATEST_SECONDS else 3600.0

    def drop(self, mount_id: MountId) -> None:
        if watch := self._watches.pop(mount_id, None):
            if watch.rising:
                self._announce(watch)
            self._recorder.add_peaks([_peak(watch)])
            self._active.discard(mount_id)
            self._warm.discard(watch)
            (self._hosts if watch in self._hosts else self._turns).remove(watch)
            del self._view.gauges[mount_id]
            self._view.set_blind_spot(watch.subject, None)
            for group in (Kind.SPACE_LOW, Kind.UNDERSIZED, rules.SPARSE):
                self._reporter.set_problems((group, mount_id), {})

    def touch(self, mount_id: MountId) -> None:
        if watch := self._watches.get(mount_id):
            now = watch.active_at = clock.now()
            if mount_id not in self._active:
                self._active.add(mount_id)
                self._fast.soon()
                self._keep_warm(watch)
            self._fast.due = min(self._fast.due, now + self._at_least(watch.pause(now)))

    def _keep_warm(self, watch: _Watch) -> None:
        self._warm.add(watch)
        self._warm_timer.due = min(self._warm_timer.due, clock.now() + _WARM_SECONDS)

    def _at_least(self, pause: float) -> float:
        return max(pause, BATCH_SECONDS, 0.002 * len(self._active))

    def catch_up(self) -> bool:
        """Reads the host's mounts now. Returns whether an incident waits for its users' names."""
        for watch in self._hosts:
            self._read(watch)
        return any(watch.rising for watch in self._watches.values())

    def _read_quiet(self) -> float:
        for _ in range(min(_A_TURN, len(self._turns))):
            self._turns.rotate(-1)
            self._read(self._turns[-1])
        for watch in self._hosts:
            self._read(watch)
        return _QUIET_SECONDS

    def _read_warm(self) -> float:
        lately = clock.now() - _QUIET_AFTER_SECONDS
        self._warm = {watch for watch in self._warm if watch.sparse or watch.active_at > lately}
        private = sorted(self._warm.difference(self._hosts), key=lambda watch: watch.tried_at)
        for watch in (*self._warm.intersection(self._hosts), *private[:_A_TURN]):
            self._read(watch)
        return _WARM_SECONDS if self._warm else 3600.0

    def _read_active(self) -> float:
        now, pause = clock.now(), _ACTIVE_SECONDS if self._active else 3600.0
        for watch in [self._watches[mount_id] for mount_id in self._active]:
            if watch.rising or now - watch.gauge.read_at >= watch.pause(watch.gauge.read_at):
                self._read(watch)
            if now - watch.active_at > _ACTIVE_SECONDS:
                self._active.discard(watch.mount.id)
            pause = min(pause, 0.1 if watch.rising else watch.pause(now))
        return self._at_least(pause)

    def _read(self, watch: _Watch) -> None:
        now, config = clock.now(), self._view.config
        watch.tried_at = now
        try:
            with tree.reach(watch.mount) as fd:
                now, space = clock.now(), tree.space(fd)  # the way there can take time
        except FileNotFoundError:
            return  # it has ended, or its processes have changed: the mount finder will tell
        except OSError as error:
            if now - watch.gauge.read_at > _BLIND_AFTER_SECONDS:
                blind_spot = f"how full {watch.mount} is ({error.strerror})"
                self._view.set_blind_spot(watch.subject, blind_spot)
            return
        self._view.set_blind_spot(watch.subject, None)
        if not space.size:  # with no limit df shows no usage, and only a census can tell it
            census = self._view.census
            if counted := census and census.mounts.get(watch.mount.id):
                space = replace(space, used=counted.space.used)
            if watch.mount.id in self._active:
                self._ask_census()
        if space.used != watch.gauge.space.used:
            self.touch(watch.mount.id)
        watch.gauge.add(space, now)
        if abs(space.used - watch.counted) > min(space.size // 20 or 2**28, 2**28):
            watch.counted = space.used
            self._ask_census()
        before = watch.bytes, watch.inodes
        watch.bytes = rules.bytes_level(space, watch.bytes, config)
        watch.inodes = rules.inodes_level(space, watch.inodes, config)
        if _rose(before[0], watch.bytes) or _rose(before[1], watch.inodes):
            if not watch.rising:
                watch.segments, watch.segments_at = (), now
            watch.rising = (
                watch.rising[0] if watch.rising else now,
                space,
                watch.bytes,
                watch.inodes,
            )
            self._space_users.find(watch.mount, self._take_count)
            self._ask_census()
        elif watch.rising and space.used > watch.rising[1].used:
            watch.rising = watch.rising[0], space, *watch.rising[2:]
            self._space_users.find(watch.mount, self._take_count)
        elif watch.rising is None and before != (watch.bytes, watch.inodes):
            self._announce(watch)
        if watch.rising and now - watch.rising[0] > _USERS_WAIT_SECONDS:
            self._announce(watch)
        self._check_size(watch)

    def _take_count(self, count: Count) -> None:
        watch = self._watches.get(count.mount)
        if not watch or count.began < watch.segments_at:
            return
        if count.has_holders:
            watch.gauge.count(count.segments, count.began)
            found = rules.outrun(watch.mount, watch.gauge, count.segments, clock.now())
            found = grow.with_offers(found, self._view.config)
            self._reporter.set_problems((rules.SPARSE, count.mount), found)
        if not count.has_holders:  # it is quoted only if nothing better comes in time
            if watch.rising and not watch.segments:
                watch.segments = count.segments
        elif watch.rising or watch.bytes or watch.inodes:
            watch.segments, watch.segments_at = count.segments, count.began
            if not (watch.rising and rules.unknown_bytes(watch.rising[1], count.segments)):
                self._announce(watch)

    def _announce(self, watch: _Watch) -> None:
        gauge, segments = watch.gauge, watch.segments
        # What rose is announced even if it has fallen since, and then what holds now.
        rising, watch.rising = watch.rising, None
        if rising:
            watch.left_behind = _blames_leftovers(self._set_problems(watch, *rising[1:]))
            watch.incomplete = bool(rising[2] and rules.unknown_bytes(rising[1], segments))
        found = self._set_problems(watch, gauge.space, watch.bytes, watch.inodes)
        now_known = watch.incomplete and not rules.unknown_bytes(gauge.space, segments)
        job_ended = _blames_leftovers(found) and not watch.left_behind
        watch.left_behind = _blames_leftovers(found)
        if watch.bytes and (now_known or job_ended):
            watch.incomplete &= not now_known
            self._reporter.report(found["bytes"])
        if not found:
            watch.segments = ()

    def _set_problems(
        self, watch: _Watch, space: Space, by_bytes: Severity | None, by_inodes: Severity | None
    ) -> Problems:
        mount, levels, config = watch.mount, (by_bytes, by_inodes), self._view.config
        found = rules.running_out(mount, watch.gauge, space, *levels, watch.segments, config)
        found = grow.with_offers(found, config)
        self._reporter.set_problems((Kind.SPACE_LOW, mount.id), found)
        return found

    def _users(self, mount: Mount) -> dict[int, Process]:
        """Who has lately made or held a segment here."""
        index, census = self._ledger.indexes.get(mount.id), self._view.census
        counted = census.mounts.get(mount.id) if census else None
        users = {h.pid: h for s in (counted.summary if counted else ()) for h in s.holders}
        return users | {pid: user for pid, (_, user) in (index.users if index else {}).items()}

    def _check_size(self, watch: _Watch) -> None:
        mount, index = watch.mount, self._ledger.indexes.get(watch.mount.id)
        families, gpu = (
            index.families if index else set(),
            str(mount.workload) in self._gpu_workloads,
        )
        signs = rules.undersized_signs(mount, watch.gauge.space, families, gpu)
        if bool(signs) != watch.undersized:
            watch.undersized = bool(signs)
            users = list(self._users(mount).values())
            found: Problems = (
                {0: rules.undersized(mount, watch.gauge, signs, users)} if signs else {}
            )
            found = grow.with_offers(found, self._view.config)
            self._reporter.set_problems((Kind.UNDERSIZED, mount.id), found)

    def counted(self, census: Census) -> None:
        self._gpu_workloads = census.gpu_workloads
        for mount_id, counted in census.mounts.items():
            if index := self._ledger.indexes.get(mount_id):
                index.families |= counted.families
            if watch := self._watches.get(mount_id):
                watch.sparse = bool(counted.promised)
                if watch.sparse:
                    self._keep_warm(watch)
                if counted.space == watch.gauge.space:
                    self._check_size(watch)
                else:  # the usage shown beside the states must be as new as they are
                    self._read(watch)
                self._take_count(Count(mount_id, census.started, counted.summary))

    def bus_errors(self, exits: list[Exit], identity: Processes) -> None:
        for watch in self._watches.values():
            self._read(watch)
            now = clock.now()
            lately = now - _FULL_BEFORE_SECONDS
            seen = watch.gauge.full_at > lately
            if not (seen or watch.gauge.may_have_filled(lately, now)):
                continue
            users = self._users(watch.mount)
            for record in exits:
                victim = users.get(record.pid)
                if victim is None and record.forked and record.parent in users:
                    victim = identity.of(record.pid)
                # A container's first process may make its segment before the mount is watched.
                if victim is None and (f"/proc/{record.pid}/root", DEV_SHM) in watch.found_by:
                    victim = replace(identity.of(record.pid), workload=watch.mount.workload)
                if victim:
                    victim = replace(victim, comm=record.comm, uid=record.uid)
                    death = rules.sigbus(watch.mount, watch.gauge, victim, seen=seen)
                    death = grow.offer(death, self._view.config)
                    self._reporter.report(self._with_leftovers(death, watch))

    def _with_leftovers(self, incident: Incident, watch: _Watch) -> Incident:
        census = self._view.census
        counted = census.mounts.get(watch.mount.id) if census else None
        segments = watch.segments or (counted.summary if counted else ())
        return rules.with_leftovers(incident, watch.gauge.space.size, segments, self._view.config)

    def record_peaks(self) -> float:
        self._recorder.add_peaks(map(_peak, self._watches.values()))
        return _PEAKS_SECONDS


def _peak(watch: _Watch) -> Peak:
    return Peak.now(watch.mount, None, None, watch.gauge.peak, watch.gauge.space.size)
