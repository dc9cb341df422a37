"""What follows from how full a mount is: who fills it, and whether it is too small."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import trio

from shmguard import clock
from shmguard.linux import tree
from shmguard.model import records
from shmguard.model.census import Census
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Problems
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import HOST, NAMES_SHOWN, Mount, MountId, Segment
from shmguard.policy import grow, leftovers
from shmguard.policy import space as rules
from shmguard.policy.limits import MANY_TENSORS
from shmguard.service.census import WALK_SECONDS, Censuses
from shmguard.service.duties import Alarm, in_thread, stopwatch
from shmguard.service.node import Node
from shmguard.service.refusals import Refusals, Watched
from shmguard.service.sampler import Sampler
from shmguard.watch.holders import EVERYONE, Suspects
from shmguard.watch.inventory import Inventory

_USERS_WAIT_SECONDS, _RISING_READ_SECONDS = 0.6, 0.1
# An allocation that does not fit fills the mount before it is rolled back.
_AT_REST_SECONDS, _LASTS_SECONDS, _FLAPS_SECONDS = 0.25, 2.0, 10.0
_ROUNDING_BYTES = 2**16
_BLIND_AFTER_SECONDS = 2.0


class _Level(NamedTuple):
    space: records.Space
    bytes: Severity | None = None
    inodes: Severity | None = None

    def is_above(self, other: "_Level") -> bool:
        pairs = zip(other[1:], (self.bytes, self.inodes), strict=True)
        return any(new and (not old or new.rank > old.rank) for old, new in pairs)


class _Count(NamedTuple):
    began: float
    segments: Sequence[Segment]
    has_holders: bool = True  # False for a walk alone, which sees no unlinked segment


@dataclass(eq=False, kw_only=True)
class _Watch(Watched):
    level: _Level
    counted: int = 0  # the usage at which a census was last asked for
    # Its incident waits a moment for a count that can name the users.
    risen: _Level | None = None
    risen_at: float = -inf
    segments_at: float = -inf  # no count that began earlier is quoted
    is_counted: bool = False  # with holders, since it rose
    was_allocating: bool = False  # a segment of that count was not whole
    incomplete: bool = False  # its last incident said "not yet known"
    left_behind: bool = False  # its last incident said that ended jobs have left much of it
    undersized: bool = False


def _blames_leftovers(found: Problems) -> bool:
    return "bytes" in found and leftovers.are_notable_in(found["bytes"])


def _is_partial(one: Segment) -> bool:
    return bool(one.holders) and one.count == 1 and abs(one.size - one.allocated) > _ROUNDING_BYTES


def _is_known(watch: _Watch) -> bool:
    """Whether a count with holders accounts for its rise."""
    risen = watch.risen
    return not risen or (watch.is_counted and not rules.unknown_bytes(risen.space, watch.segments))


def _is_settled(watch: _Watch) -> bool:
    """Whether a rise is more than a moment's, as far as that matters to its incident."""
    gauge, now = watch.gauge, clock.now()
    if not watch.risen or now - watch.risen_at > _LASTS_SECONDS:
        return True
    if now - watch.flapped_at < _FLAPS_SECONDS:
        return False
    is_over = _is_known(watch) and not watch.was_allocating
    is_at_rest = gauge.read_at - gauge.changed_at > _AT_REST_SECONDS
    return watch.level.bytes is not Severity.CRITICAL or is_over or is_at_rest


class Space:
    def __init__(self, node: Node, censuses: Censuses) -> None:
        self._node, self._view, self._reporter = node, node.view, node.reporter
        self._censuses = censuses
        self.sampler = Sampler(lambda mount_id: self._read(self._watches[mount_id]))
        self._watches: dict[MountId, _Watch] = {}
        self.refusals = Refusals(node, self._watches, self._read_now)
        self._uncounted: dict[_Watch, None] = {}  # those that have risen or refused, in order
        self._count_alarm, self._risen_alarm = Alarm(), Alarm()
        self._gpu_workloads: set[str] = set()
        censuses.listeners.append(self._counted)

    def add(self, mount: Mount) -> None:
        """Also takes a known mount's new routes or name. Raises OSError if it is gone."""
        if known := self._watches.get(mount.id):
            known.mount = mount
            return
        with tree.reach(mount) as fd:
            gauge = self._view.gauges[mount.id] = Gauge(tree.space(fd), clock.now())
        self._watches[mount.id] = _Watch(mount, gauge, mount.routes, level=_Level(gauge.space))
        self.sampler.add(mount.id, gauge, is_hosts=mount.scope == HOST)
        if not gauge.space.is_empty:  # or its first file will send an event
            self.sampler.touch(mount.id)
        self.refusals.mount_added()

    def drop(self, mount_id: MountId) -> None:
        if watch := self._watches.get(mount_id):
            self.refusals.mount_ends(watch)
            del self._watches[mount_id]
            if watch.risen:
                self._announce(watch)
            self._node.recorder.add_peak(watch.mount, self._view.gauges.pop(mount_id))
            self.sampler.drop(mount_id)
            self._view.set_blind_spot(f"space {mount_id}", None)
            for group in (Kind.SPACE_LOW, Kind.UNDERSIZED, rules.SPARSE):
                self._reporter.set_problems((group, mount_id), {})

    def catch_up(self) -> bool:
        """Reads the host's mounts now. Returns whether an incident is on its way."""
        self.refusals.hear()
        for watch in self._watches.values():
            if watch.mount.scope == HOST:
                self._read(watch)
        return self.refusals.is_judging or any(watch.risen for watch in self._watches.values())

    def _read_now(self, mount_id: MountId, is_to_count: bool) -> None:
        self._read(watch := self._watches[mount_id])
        if is_to_count:
            self._count_soon(watch)

    def _count_soon(self, watch: _Watch) -> None:
        self._uncounted[watch] = None
        self._count_alarm.ring()

    def _read(self, watch: _Watch) -> None:
        mount, gauge, view = watch.mount, watch.gauge, self._view
        try:
            with tree.reach(mount) as fd:
                now, space = clock.now(), tree.space(fd)  # the way there can take time
        except FileNotFoundError:
            return  # it has ended, or its processes have changed: the mount finder will tell
        except OSError as error:
            if clock.now() - gauge.read_at > _BLIND_AFTER_SECONDS:
                view.set_blind_spot(f"space {mount.id}", f"how full {mount} is ({error.strerror})")
            return
        view.set_blind_spot(f"space {mount.id}", None)
        if not space.size:  # with no limit df shows no usage, and only a census can tell it
            if counted := view.census and view.census.mounts.get(mount.id):
                space = replace(space, used=counted.space.used)
            if self.sampler.is_active(mount.id):
                self._censuses.note_change()
        more_files = space.inodes_used // MANY_TENSORS > gauge.space.inodes_used // MANY_TENSORS
        gauge.add(space, now)
        if more_files or space.used > gauge.mark:
            gauge.mark = inf
            self._node.in_demand.tell()
        if space.used != watch.level.space.used:
            self.sampler.touch(mount.id)
        if abs(space.used - watch.counted) > min(space.size // 20 or 2**28, 2**28):
            watch.counted = space.used
            self._censuses.note_change()
        self._judge_level(watch, space, now)
        self._judge_size(watch)
        self.refusals.look_at_files(watch)

    def _judge_level(self, watch: _Watch, space: records.Space, now: float) -> None:
        before, config = watch.level, self._view.config
        level = watch.level = _Level(
            space,
            rules.bytes_level(space, before.bytes, config),
            rules.inodes_level(space, before.inodes, config),
        )
        if level.is_above(before):
            if not watch.risen:
                watch.segments, watch.segments_at, watch.risen_at = (), now, now
                watch.is_counted = watch.was_allocating = False
                self._risen_alarm.ring(_RISING_READ_SECONDS)
            watch.risen = level
            self._censuses.note_change()
        elif watch.risen and space.used > watch.risen.space.used:
            watch.risen = watch.risen._replace(space=space)
        else:
            if before.is_above(level) and now - watch.flapped_at < _FLAPS_SECONDS:
                watch.risen = level if watch.risen and any(level[1:]) else None
            if not watch.risen and before[1:] != level[1:]:
                self._announce(watch)
            return
        self._count_soon(watch)

    async def announce_in_time(self) -> None:
        """An incident waits only so long for the names of those who fill its mount."""
        while True:
            for watch in [one for one in self._watches.values() if one.risen]:
                self._read(watch)
                waited = clock.now() - watch.risen_at
                if (_is_known(watch) or waited > _USERS_WAIT_SECONDS) and _is_settled(watch):
                    self._announce(watch)
                else:
                    self._risen_alarm.ring(_RISING_READ_SECONDS)
            await self._risen_alarm.wait()

    async def find_users(self) -> None:
        """Of each mount whose level has risen. It waits for no census of the whole node."""
        while True:
            while self._uncounted:
                del self._uncounted[watch := next(iter(self._uncounted))]
                cost, counts = stopwatch(), self._ever_better_counts(watch.mount)
                with contextlib.suppress(OSError):  # it has ended, or the census will say why
                    while count := await in_thread(next, counts, None):
                        self._take_count(watch, count)
                await trio.sleep(cost())
            await self._count_alarm.wait()

    def _ever_better_counts(self, mount: Mount) -> Iterator[_Count]:
        began, index = clock.now(), self._node.ledger.indexes.get(mount.id)
        # The walk needs no process, so this much is there in time however slow they are.
        inventory = Inventory(self._view.config.families, began + WALK_SECONDS)
        walked = inventory.count(mount, index.entries if index else {})
        walked.add_up(NAMES_SHOWN)
        yield _Count(began, walked.summary, has_holders=False)

        # Then those who have made names lately, the processes of their users, and all others.
        users = list(index.users.values()) if index else []
        creators, uids = {user.pid: at for at, user in users}, {user.uid for _, user in users}
        # A DataLoader keeps what its workers make, and no bytes go missing if it is passed over.
        creators |= {user.parent: began for _, user in users if user.parent}
        for suspects in (Suspects(creators), Suspects(creators, uids), EVERYONE):
            census = self._censuses.count([mount.id], suspects)
            if (counted := census.mounts.get(mount.id)) is None:
                return
            yield _Count(census.started, counted.summary)
            if not rules.unknown_bytes(counted.space, counted.summary):
                return

    def _take_count(self, watch: _Watch, count: _Count) -> None:
        if self._watches.get(watch.mount.id) is not watch or count.began < watch.segments_at:
            return
        self.refusals.counted(watch.mount.id, count.segments)
        if not count.has_holders:  # it is quoted only if nothing better comes in time
            if watch.risen and not watch.segments:
                watch.segments = count.segments
            return
        # A tensor has holes only while it is being allocated.
        steady = [
            replace(one, size=one.allocated) if one.family == rules.TENSORS else one
            for one in count.segments
        ]
        watch.gauge.count(steady, count.began)
        found = rules.sparse_filling(watch.mount, watch.gauge, steady, clock.now())
        self._set_problems(rules.SPARSE, watch, found)
        if watch.risen or watch.level.bytes or watch.level.inodes:
            watch.segments, watch.segments_at, watch.is_counted = count.segments, count.began, True
            if watch.risen:
                watch.was_allocating = any(map(_is_partial, count.segments))
                self._read(watch)
            if _is_known(watch) and _is_settled(watch):
                self._announce(watch)

    def _announce(self, watch: _Watch) -> None:
        # What rose is announced even if it has fallen since, and then what holds now.
        risen, watch.risen, segments = watch.risen, None, watch.segments
        is_brief = watch.was_allocating and clock.now() - watch.risen_at < _LASTS_SECONDS
        if not watch.level.bytes and (is_brief or (risen and risen.bytes)):
            watch.flapped_at = clock.now()
        if risen and risen.bytes and watch.level.bytes is not Severity.CRITICAL:
            risen = risen._replace(bytes=Severity.WARNING)  # a moment's fill pages nobody
        if risen:
            watch.left_behind = _blames_leftovers(self._set_level(watch, risen))
            watch.incomplete = bool(risen.bytes and rules.unknown_bytes(risen.space, segments))
        found = self._set_level(watch, watch.level)
        now_known = watch.incomplete and not rules.unknown_bytes(watch.level.space, segments)
        job_ended = _blames_leftovers(found) and not watch.left_behind
        watch.left_behind = _blames_leftovers(found)
        if watch.level.bytes and (now_known or job_ended):  # the same level, with a new culprit
            watch.incomplete &= not now_known
            self._reporter.report(found["bytes"])
        if not found:
            watch.segments = ()

    def _set_level(self, watch: _Watch, level: _Level) -> Problems:
        config = self._view.config
        found = rules.running_out(watch.mount, watch.gauge, *level, watch.segments, config)
        return self._set_problems(Kind.SPACE_LOW, watch, found)

    def _set_problems(self, group: str, watch: _Watch, found: Problems) -> Problems:
        found = grow.with_offers(found, self._view.config)
        self._reporter.set_problems((group, watch.mount.id), found)
        return found

    def _judge_size(self, watch: _Watch) -> None:
        mount, index = watch.mount, self._node.ledger.indexes.get(watch.mount.id)
        has_gpu, families = str(mount.workload) in self._gpu_workloads, index and index.families
        signs = rules.undersized_signs(mount, watch.gauge.space, families or set(), has_gpu)
        if bool(signs) != watch.undersized:
            watch.undersized, users = bool(signs), list(self.refusals.users(mount).values())
            incident = rules.undersized(mount, watch.gauge, signs, users) if signs else None
            self._set_problems(Kind.UNDERSIZED, watch, {0: incident} if incident else {})

    def _counted(self, census: Census) -> None:
        self._gpu_workloads = census.gpu_workloads
        for mount_id, counted in census.mounts.items():
            if index := self._node.ledger.indexes.get(mount_id):
                index.families |= counted.families
            if watch := self._watches.get(mount_id):
                self.sampler.set_sparse(mount_id, bool(counted.promised))
                if counted.space == watch.gauge.space:
                    self._judge_size(watch)
                else:  # the usage shown beside the states must be as new as they are
                    self._read(watch)
                self._take_count(watch, _Count(census.started, counted.summary))
