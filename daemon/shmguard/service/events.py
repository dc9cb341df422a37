"""Feeds the ledger: which mounts there are, and what happens on them."""

from math import inf

import trio

from shmguard import clock
from shmguard.linux.events import FULL_READ, EventSource
from shmguard.linux.taskstats import Exit
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import HOST, Mount
from shmguard.policy.exposure import is_purgeable
from shmguard.policy.mounts import bad_mounts
from shmguard.service.census import Censuses
from shmguard.service.duties import Alarm
from shmguard.service.lives import Lives
from shmguard.service.node import Node
from shmguard.service.space import Space
from shmguard.service.unlinks import Unlinks
from shmguard.watch.mounts import Found
from shmguard.watch.rechecks import SETTLE_SECONDS

_EXITS_SECONDS = 0.05
_LONGEST_DRAIN_SECONDS = 0.1
_DRAINS_A_QUEUE = 5  # enough to read a full one
# The longer a stream of events has lasted, the more are left to gather: each wake-up costs as
# much as a hundred events. The kernel's queue lasts longer than this pause even in a storm.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _PAUSE_SHARE = 0.01, 0.05, 0.25
_STREAM_ENDS_SECONDS = 0.1  # with no event
_STORM_BATCH = 2000


class Events:
    def __init__(
        self, node: Node, source: EventSource, unlinks: Unlinks, space: Space, censuses: Censuses
    ) -> None:
        self._node, self._view, self._ledger = node, node.view, node.ledger
        self._source, self._unlinks, self._space, self._censuses = source, unlinks, space, censuses
        self._is_behind = False  # the last drain ran out of time
        self._scan_alarm = Alarm()
        self._bus_errors: list[Exit] = []  # not yet judged
        space.refusals.read_events = self.drain
        censuses.listeners.append(lambda _: self._judge_mounts())
        self.lives = Lives(node, self.drain, sees_pids=source.sees_pids)

    async def follow(self) -> None:
        stream_began = last_event_at = -inf
        while True:
            await trio.lowlevel.wait_readable(self._source.fileno())
            while count := self.drain():
                now = clock.now()
                if now - last_event_at > _STREAM_ENDS_SECONDS or count >= _STORM_BATCH:
                    stream_began = now
                last_event_at, pause = now, _PAUSE_SHARE * (now - stream_began)
                pause = min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
                await trio.sleep(0 if self._is_behind else pause)

    async def scan(self) -> None:
        """Reads from the mounts what events do not tell, a little at a time."""
        ledger = self._ledger
        while True:
            self.catch_up()
            scanning = ledger.tidy(caught_up=not self._is_behind)
            self._follow_up()
            self._unlinks.take()
            await self._scan_alarm.wait(
                0 if scanning else SETTLE_SECONDS if ledger.has_work else inf
            )

    def drain(self) -> int:
        """Returns how many events there were."""
        ledger, overflows = self._ledger, self._ledger.overflows
        until, more, count = clock.now() + _LONGEST_DRAIN_SECONDS, True, 0
        while more and clock.now() < until:
            events = self._source.read()
            try:
                ledger.apply(events)
            except Exception:  # the rest of the batch is lost
                ledger.directories.rescan(ledger.indexes.values())
                raise
            self._unlinks.take()
            more, count = len(events) >= FULL_READ, count + len(events)
        self._is_behind = more
        if ledger.touched:
            self._follow_up()
        if ledger.overflows > overflows:
            self._report_overflow()
        return count

    def _follow_up(self) -> None:
        ledger = self._ledger
        for index in ledger.touched:
            self._space.sampler.touch(index.mount.id)
        self.lives.take_new_names()
        if ledger.has_work:
            self._scan_alarm.ring(SETTLE_SECONDS)
        if ledger.new_workload and any(index.mount.scope == HOST for index in ledger.touched):
            self._censuses.note_change()  # it may be exposed: better to look now
        if ledger.new_shared_memory and self._source.sees_pids:
            self._unlinks.trackers.search_soon()
        if ledger.new_demand:
            self._node.in_demand.tell()
        ledger.touched.clear()
        ledger.new_workload = ledger.new_shared_memory = ledger.new_demand = False

    def _report_overflow(self) -> None:
        told = (
            "The kernel's event queue overflowed, so shmguard missed some file changes. "
            "The mounts are being scanned again."
        )
        fix = f"If it recurs, raise fs.{self._source.name}.max_queued_events and restart."
        lost = Incident(
            Kind.EVENTS_LOST, Severity.WARNING, told, fix, summary=told, cause="queue_overflow"
        )
        self._node.reporter.report(lost)
        self._scan_alarm.ring()

    async def follow_exits(self) -> None:
        while (fd := self._node.processes.fileno()) is not None:
            await trio.lowlevel.wait_readable(fd)
            self._read_exits()
            await trio.sleep(_EXITS_SECONDS)

    def note_bus_error(self, record: Exit) -> None:
        """A look-up of a process can come upon it, in the middle of a batch of events."""
        self._bus_errors.append(record)
        self._scan_alarm.ring()

    def catch_up(self) -> None:
        """With all that the kernel has told so far."""
        self.lives.drain()
        self._read_exits()

    def _read_exits(self) -> None:
        self._node.processes.read_exits()
        if self._bus_errors:
            self.drain()  # the dead process's last create shows that it used the mount
            died, self._bus_errors = self._bus_errors, []
            self._space.refusals.bus_errors(died)

    def purged(self, uid: int, not_before: float) -> None:
        """logind has just purged this user. Its events may have been lost."""
        ledger = self._ledger
        for _ in range(_DRAINS_A_QUEUE):
            self.drain()
            if not self._is_behind:
                break
        for index in ledger.indexes.values():
            if is_purgeable(index.mount) and ledger.directories.is_scanning(index):
                ledger.directories.forget_missing(index, uid)
        self._unlinks.take()
        self._unlinks.user_removed(uid, not_before)

    def prune(self) -> None:
        self._ledger.prune()
        if len(self._ledger.indexes) < len(self._view.found.mounts):
            self._watch_all()
        if self._ledger.has_work:
            self._scan_alarm.ring()

    def adopt(self, found: Found) -> None:
        view, ledger = self._view, self._ledger
        if gone := view.found.mounts.keys() - found.mounts.keys():
            self._space.refusals.hear()
            self.catch_up()  # a death is judged by the mounts that the process had
        for mount_id in gone:
            self._space.drop(mount_id)
            view.set_blind_spot(f"mount {mount_id}", None)
            if mount_id in ledger.indexes:
                ledger.drop(mount_id)
        view.found = found
        self._watch_all()
        self._node.mounts_changed.tell()
        self._judge_mounts()

    def _watch_all(self) -> None:
        view, indexes = self._view, self._ledger.indexes
        for mount in view.found.mounts.values():
            if mount.id in indexes and indexes[mount.id].mount is mount:
                continue
            try:
                self._watch(mount)
                view.set_blind_spot(f"mount {mount.id}", None)
            except FileNotFoundError:
                continue  # it has ended already
            except OSError as error:
                view.blind_spots[f"mount {mount.id}"] = f"the events in {mount} ({error.strerror})"

    def _watch(self, mount: Mount) -> None:
        self._space.add(mount)
        if mount.id in self._ledger.indexes:
            self._ledger.indexes[mount.id].mount = mount
            return
        self._ledger.add(mount)
        self._scan_alarm.ring()
        if mount.scope == HOST:  # a container's waits for the next one, or until it begins to fill
            self._censuses.note_change()

    def _judge_mounts(self) -> None:
        view = self._view
        hidden = view.census.hidden_devices if view.census else ()
        found = bad_mounts(view.found.facts, view.config, hidden)
        self._node.reporter.set_problems(Kind.BAD_MOUNT, found)
