"""Feeds the ledger: which mounts there are, and what happens on them."""

from collections.abc import Callable
from signal import SIGBUS

from shmguard import clock
from shmguard.linux.events import FULL_READ, EventSource
from shmguard.linux.taskstats import Exit
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import HOST, Mount
from shmguard.policy import mounts as mount_rules
from shmguard.policy import repair
from shmguard.policy.exposure import is_purgeable
from shmguard.service.lives import Lives
from shmguard.service.loop import BATCH_SECONDS, Loop
from shmguard.service.reporter import Reporter
from shmguard.service.space import SpaceWatch
from shmguard.service.unlinks import Unlinks
from shmguard.watch.ledger import Ledger
from shmguard.watch.mounts import Found
from shmguard.watch.processes import Processes
from shmguard.watch.rechecks import SETTLE_SECONDS
from shmguard.watch.view import View

_EXITS_SECONDS = 0.05
_PRUNE_SECONDS = 5.0
_LONGEST_DRAIN_SECONDS = 0.1
_DRAINS_A_QUEUE = 5  # enough to read a full one
# The longer a stream of events has lasted, the more are left to gather: each wake-up costs as
# much as a hundred events. The kernel's queue lasts longer than this pause even in a storm.
_LONGEST_PAUSE_SECONDS, _PAUSE_SHARE = 0.05, 0.25
_STREAM_ENDS_SECONDS = 0.1  # with no event
_STORM_BATCH = 2000


class Watcher:
    def __init__(
        self,
        loop: Loop,
        view: View,
        source: EventSource,
        ledger: Ledger,
        identity: Processes,
        unlinks: Unlinks,
        space: SpaceWatch,
        reporter: Reporter,
        ask_census: Callable[[], None],
    ) -> None:
        self._view, self._source = view, source
        self._ledger, self._identity, self._unlinks = ledger, identity, unlinks
        self._space, self._reporter, self._ask_census = space, reporter, ask_census
        self._stream_began = self._last_event_at = 0.0
        self._bus_errors: list[Exit] = []
        self.on_killed: Callable[[list[Exit]], None] = lambda _: None
        identity.on_death = self._died
        self._lives = Lives(loop, ledger, identity, self.drain, sees_pids=source.sees_pids)
        self._tidy_timer = loop.timer("scans", self._tidy)
        loop.timer("events", self._prune)
        loop.on_readable("events", source.fileno(), self.drain)

    def adopt(self, found: Found) -> None:
        view, ledger = self._view, self._ledger
        if gone := view.found.mounts.keys() - found.mounts.keys():
            self.drain()
            self.exits()  # a death is judged by the mounts that the process had
        for mount_id in gone:
            self._space.drop(mount_id)
            view.blind_spots.pop(f"mount {mount_id}", None)
            if mount_id in ledger.indexes:
                ledger.drop(mount_id)
        view.found = found
        self._watch_all()
        self.judge_mounts()

    def _watch_all(self) -> None:
        view, indexes = self._view, self._ledger.indexes
        for mount in view.found.mounts.values():
            if mount.id in indexes and indexes[mount.id].mount is mount:
                continue
            try:
                self._watch(mount)
                view.blind_spots.pop(f"mount {mount.id}", None)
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
        self._tidy_timer.soon()
        if mount.scope == HOST:  # a container's waits for the next one, or until it begins to fill
            self._ask_census()

    def judge_mounts(self) -> None:
        view, facts = self._view, self._view.found.facts
        found = mount_rules.bad_mounts(facts, view.census.hidden_devices if view.census else ())
        self._reporter.set_problems(Kind.BAD_MOUNT, repair.with_offers(facts, found, view.config))

    def drain(self) -> float:
        """The seconds until it is worth doing again: 0 if events are left."""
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
        if ledger.touched:
            self._follow_up()
        if ledger.overflows > overflows:
            self._report_overflow()
        pause = self._pause_after(count) if count else BATCH_SECONDS
        return 0.0 if more else pause

    def _pause_after(self, count: int) -> float:
        now = clock.now()
        if now - self._last_event_at > _STREAM_ENDS_SECONDS or count >= _STORM_BATCH:
            self._stream_began = now
        self._last_event_at = now
        pause = _PAUSE_SHARE * (now - self._stream_began)
        return min(max(pause, BATCH_SECONDS), _LONGEST_PAUSE_SECONDS)

    def _drain_all(self) -> bool:
        """False if time ran out first."""
        return self.drain() > 0

    def _follow_up(self) -> None:
        ledger = self._ledger
        for index in ledger.touched:
            self._space.touch(index.mount.id)
        on_host = any(index.mount.scope == HOST for index in ledger.touched)
        ledger.touched.clear()
        self._lives.take_new_names()
        if ledger.has_work:
            self._tidy_timer.due = min(self._tidy_timer.due, clock.now() + SETTLE_SECONDS)
        if ledger.new_workload and on_host:  # it may be exposed: better to look now
            self._ask_census()
        ledger.new_workload = False
        if ledger.new_shared_memory and self._source.sees_pids:
            ledger.new_shared_memory = False
            self._unlinks.tracker_loop.search()

    def _report_overflow(self) -> None:
        message = (
            "The kernel's event queue overflowed, so shmguard missed some file changes. "
            "The mounts are being scanned again."
        )
        fix = f"If it recurs, raise fs.{self._source.name}.max_queued_events and restart."
        self._reporter.report(
            Incident(
                Kind.EVENTS_LOST,
                Severity.WARNING,
                message,
                fix,
                summary=message,
                cause="queue_overflow",
            )
        )
        self._tidy_timer.soon()

    def catch_up(self, purged_uid: int) -> None:
        """Brings the ledger up to a purge that has just been, also if its events were lost."""
        for _ in range(_DRAINS_A_QUEUE):
            if self._drain_all():
                break
        for index in self._ledger.indexes.values():
            if is_purgeable(index.mount) and self._ledger.directories.is_scanning(index):
                self._ledger.directories.forget_missing(index, purged_uid)
        self._unlinks.take()

    def _tidy(self) -> float:
        scanning = self._ledger.tidy(caught_up=self._drain_all())
        self._lives.take_new_names()
        self._unlinks.take()
        return 0.0 if scanning else SETTLE_SECONDS if self._ledger.has_work else 3600.0

    def _prune(self) -> float:
        self._ledger.prune()
        if len(self._ledger.indexes) < len(self._view.found.mounts):
            self._watch_all()
        if self._ledger.has_work:
            self._tidy_timer.soon()
        return _PRUNE_SECONDS

    def _died(self, record: Exit) -> None:
        (self._bus_errors.extend if record.signal == SIGBUS else self.on_killed)([record])

    def exits(self) -> float:
        self._identity.read_exits()
        if self._bus_errors:
            self.drain()  # the dead process's last create shows that it used the mount
            died, self._bus_errors = self._bus_errors, []
            self._space.bus_errors(died, self._identity)
        return _EXITS_SECONDS
