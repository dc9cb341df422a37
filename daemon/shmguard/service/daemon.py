"""Lists the duties, starts them, and stops them."""

import contextlib
import gc
import logging
import os
import signal
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import trio

from shmguard import __version__, clock, paths, text
from shmguard.errors import ShmguardError
from shmguard.linux.helper import HELPER
from shmguard.linux.libsystemd import notify
from shmguard.linux.oom_log import OomLog
from shmguard.linux.taskstats import Exit, Taskstats
from shmguard.publish.logs import Log
from shmguard.service import creator_store, remedies, sources
from shmguard.service.account import Account
from shmguard.service.census import Censuses
from shmguard.service.duties import Alarm, Clock, Duty, Supervisor, in_thread, until_tick
from shmguard.service.events import Events
from shmguard.service.grow import Grow
from shmguard.service.guard import GuardKeeper
from shmguard.service.ipc import follow_ipc
from shmguard.service.job_notices import JobNotices
from shmguard.service.logouts import Logouts
from shmguard.service.mounts import Mounts
from shmguard.service.node import Node
from shmguard.service.node_lock import NodeLock
from shmguard.service.oom_kills import OomKills
from shmguard.service.pod_events import PodEvents
from shmguard.service.queries import Queries
from shmguard.service.query_socket import QueryServer
from shmguard.service.reaping import Reaping
from shmguard.service.reclaim import Reclaim
from shmguard.service.recorder import Recorder
from shmguard.service.removals import Removals
from shmguard.service.repair import Repair
from shmguard.service.reporter import Reporter
from shmguard.service.settings import ConfigFile, Settings
from shmguard.service.sharers import Sharers
from shmguard.service.space import Space
from shmguard.service.spared import follow_spared
from shmguard.service.sweeps import Sweeps
from shmguard.service.sysctls import Sysctls
from shmguard.service.unlinks import Unlinks
from shmguard.service.web import WebServer
from shmguard.watch.ledger import Ledger
from shmguard.watch.mounts import MountFinder
from shmguard.watch.processes import Processes
from shmguard.watch.sysv import IpcWatch
from shmguard.watch.view import View

_FIRST_SCAN_SECONDS, _FIRST_LOOKS_SECONDS = 10.0, 3.0
_TICKS_A_PRUNE = 5
_COLLECT_SECONDS, _COLLECT_SHARE = 30.0, 0.0005
_LOOP_PATIENCE_SECONDS = 0.1  # with a container's filesystem, and only once while it hangs
_PORT_RETRY_SECONDS = 2.0
# Together well within the unit's TimeoutStopSec.
_STOP_CHANGES_SECONDS, _STOP_SAVES_SECONDS, _STOP_LOG_SECONDS = 4.0, 3.0, 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    config_file: Path | None
    paths: Sequence[str]
    listen: tuple[str, int] | None
    socket: Path | None
    state_dir: Path | None
    backend: str
    log_format: str


async def _collect_garbage() -> None:
    """An ended mount's name index is a cycle. A costlier collection runs less often."""
    # Events make tuples by the thousand, none in a cycle, so the collector's own pace is waste.
    gc.set_threshold(20_000)
    gc.freeze()
    while True:
        began = clock.thread_cpu()
        gc.collect()
        rest = (clock.thread_cpu() - began) // (_COLLECT_SHARE * _COLLECT_SECONDS)
        await trio.sleep(rest * _COLLECT_SECONDS + until_tick(_COLLECT_SECONDS))


async def _tick(node: Node, supervisor: Supervisor, events: Events) -> None:
    ticks_a_feed = max(1, int(os.environ.get("WATCHDOG_USEC", "60000000")) // 6_000_000)
    for tick in count():
        if tick % ticks_a_feed == 0:
            notify("WATCHDOG=1")
        supervisor.check()
        node.reporter.tick()
        if tick % _TICKS_A_PRUNE == 0:
            events.prune()
        await trio.sleep(until_tick())


class _Port:
    """The service goes on without it, because jobs need the guard more than metrics."""

    def __init__(self, node: Node, *, is_service: bool) -> None:
        self._view, self._warn = node.view, node.reporter.warn
        self._web = self._open() if is_service else WebServer(node.view)

    def _open(self) -> WebServer | None:
        try:
            return WebServer(self._view)
        except ShmguardError as error:
            self._warn("port", f"No metrics are served until this is fixed: {error}")
            return None

    async def serve(self) -> None:
        while not self._web:
            await trio.sleep(until_tick(_PORT_RETRY_SECONDS))
            self._web = await in_thread(self._open)
        self._warn("port", None)
        log.info("Metrics: %s/metrics", self._web.url)
        await self._web.serve()

    def reloaded(self, tls: ssl.SSLContext | None) -> None:
        if web := self._web:
            web.tls = tls
            stale = f"The new web.listen_address needs a restart. {web.url} stays open."
            self._warn("address", stale if self._view.config.listen != web.address else None)


def _open_socket(path: Path | None, queries: Queries) -> QueryServer | None:
    try:
        return QueryServer(path or paths.user_socket(), queries.answer)
    except ShmguardError as error:
        if path:
            raise
        log.warning("Commands cannot reach this daemon: %s", error)
        return None


def _introduce(view: View) -> None:
    log.info("shmguard %s is watching, with %s.", __version__, view.backend)
    for mount in list(view.found.mounts.values())[:10]:
        if gauge := view.gauges.get(mount.id):
            size = text.size(gauge.space.size) if gauge.space.size else "no limit"
            log.info("%s: %s used of %s.", mount, text.size(gauge.space.used), size)
    if view.finds_private:
        log.info("The /dev/shm of each container, pod and job is watched as it appears.")
    log.info("Guard: %s (mode %s); %s", view.guard.state, view.config.guard_mode, view.guard.reason)
    for blind_spot in view.all_blind_spots:
        log.warning("Cannot see %s.", blind_spot)


class Daemon:
    def __init__(self, options: Options) -> None:
        """Raises ShmguardError for whatever keeps it from starting. It changes nothing yet."""
        self._log = Log(options.log_format)
        logging.getLogger("shmguard").addHandler(self._log)
        logging.getLogger("shmguard").setLevel(logging.INFO)
        is_service = options.socket == paths.SERVICE_SOCKET
        finder, state_dir = MountFinder(options.paths), options.state_dir or paths.user_state_dir()
        file = ConfigFile(options.config_file, state_dir, options.listen)
        settings, rejection = file.at_start()
        file.accept(settings)
        view = View(file.in_force, finder.find(), start_time=clock.wall())
        source = sources.open_events(options.backend, view)
        processes = Processes(sources.optional("exits", Taskstats, view))
        oom_log = sources.optional("oom", OomLog, view) if processes.hears_exits else None
        sources.probe_leases(view)
        ledger = view.ledger = Ledger(source, processes, view.config.families)
        view.backend, view.finds_private = source.name, finder.finds_private
        recorder, lock = Recorder(view, state_dir), NodeLock(view, is_service=is_service)
        reporter, ipc = Reporter(view, self._log, recorder), IpcWatch()
        node = self._node = Node(
            view, ledger, processes, ipc, lock, reporter, recorder, is_whole=not options.paths
        )
        if rejection:
            reporter.warn("config", f"Started on the last accepted configuration: {rejection}")
        self._creators_dir = paths.RUN_DIR if is_service else state_dir
        creator_store.restore(node, self._creators_dir)

        self._supervisor, self._port = Supervisor(view.parts_up), _Port(node, is_service=is_service)
        self._settings = Settings(node, file, partial(reporter.warn, "config"), self._port.reloaded)
        censuses = self._censuses = Censuses(node)
        self._removals, self._space = Removals(node), Space(node, censuses)
        self._unlinks = Unlinks(node, self._removals)
        self._events = Events(node, source, self._unlinks, self._space, censuses)
        self._account = Account(node, finder.started, censuses)
        self._mounts = Mounts(finder, self._events.adopt, self._account.alarm)
        self._oom_kills = OomKills(node, censuses, oom_log) if oom_log else None
        self._reaping, self._repair = Reaping(node, censuses), Repair(node, finder.look_again)
        notices = self._notices = JobNotices(node, self._is_judging)
        processes.on_death = self._note_death
        queries = Queries(node, self._settings, censuses, self._reaping, notices, self._catch_up)
        self._queries = _open_socket(options.socket, queries)

    def run(self) -> None:
        HELPER.be_impatient(_LOOP_PATIENCE_SECONDS)
        trio.run(self._run, clock=Clock())
        log.info("shmguard has stopped.")
        self._log.drain(_STOP_LOG_SECONDS)

    async def _run(self) -> None:
        node, stop = self._node, Alarm()
        keep_creators = partial(creator_store.keep, node, self._creators_dir, stop)
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as stores:
                # They outlast the other duties, to keep what those have found.
                stores.start_soon(self._supervisor.keep, "history", node.recorder.keep)
                stores.start_soon(self._supervisor.keep, "creators", keep_creators)
                async with trio.open_nursery() as duties:
                    duties.start_soon(self._start, duties)
                    while await anext(signals) == signal.SIGHUP:
                        self._settings.reload_soon()
                    await self._finish_changes()
                    duties.cancel_scope.cancel()
                self._events.drain()
                self._removals.close_due(everything=True)
                node.reporter.tick(last=True)
                self._account.settle()
                node.recorder.stop()
                stop.ring()
                stores.cancel_scope.deadline = clock.now() + _STOP_SAVES_SECONDS  # a disk can hang

    async def _start(self, nursery: trio.Nursery) -> None:
        def start(part: str, *duties: Duty) -> None:
            """`shmguard_part_up` counts them in that part."""
            for duty in duties:
                nursery.start_soon(self._supervisor.keep, part, duty)

        node, events, unlinks, space = self._node, self._events, self._unlinks, self._space
        censuses, account, pod_events = self._censuses, self._account, PodEvents(node)
        guard = GuardKeeper(node, censuses.note_change)
        sweeps, sysctls = Sweeps(node, censuses, account), Sysctls(node, account)
        reclaim, sharers = Reclaim(node, censuses, self._reaping), Sharers(node, account, sysctls)
        start("config", self._settings.keep)
        events.adopt(node.view.found)
        scanning_until = clock.now() + _FIRST_SCAN_SECONDS  # a duty does any rest
        while node.ledger.directories.step() and clock.now() < scanning_until:
            pass
        start("loop", partial(_tick, node, self._supervisor, events))
        start("logind", Logouts(node, events.purged, sweeps.user_removed).listen)
        start("guard", guard.keep)
        await guard.tried.wait()  # so that jobs are safe once the unit has started

        start("loop", _collect_garbage)
        start("mounts", self._mounts.follow)
        start("events", events.follow)
        start("exits", events.follow_exits)
        start("scans", events.scan)
        start("lives", events.lives.begin_when_old, events.lives.hear_opens)
        start("trackers", unlinks.trackers.search)
        start("probe", unlinks.probe)
        start("verdicts", self._removals.report_when_over, self._removals.at_risk.watch)
        start("ipc", partial(follow_ipc, node, censuses.note_change))
        start("census", self._take_censuses)
        start("space", space.sampler.sample, space.find_users, space.announce_in_time)
        start("space", space.refusals.listen, space.refusals.report_in_time)
        if self._oom_kills:
            start("oom", self._oom_kills.judge)
        start("sweep", sweeps.sweep)
        start("account", account.keep, partial(follow_spared, node, account, sweeps.spared))
        for rule in (Grow(node), self._repair, reclaim, sysctls, sharers):
            start(rule.remedy, partial(remedies.run, rule))
        start("repair", self._repair.hear_changes)
        start("slurm_notify", self._notices.tell_running_jobs)
        start("pod_events", pod_events.send)

        with trio.move_on_after(_FIRST_LOOKS_SECONDS):
            await censuses.first.done.wait()
        await node.recorder.flush(_FIRST_LOOKS_SECONDS)
        _introduce(node.view)
        if self._queries:
            start("queries", self._queries.serve)
            log.info("Commands: %s", self._queries.path)
        notify("READY=1")  # the port is bound already, if it could be
        start("web", self._port.serve)

    async def _take_censuses(self) -> None:
        if not self._reaping.restored.is_set():
            await self._reaping.restore()
        await self._censuses.take()

    def _note_death(self, record: Exit) -> None:
        if record.signal == signal.SIGBUS:
            self._events.note_bus_error(record)
        elif self._oom_kills:
            self._oom_kills.killed(record)

    def _catch_up(self) -> None:
        self._events.catch_up()
        self._account.settle()

    def _is_judging(self, since: float) -> bool:
        """An incident can still arrive until everything that is polled has been polled again."""
        self._events.catch_up()
        if self._node.ipc_judged_at < since:
            self._node.hurry.tell()
        is_behind = min(self._node.ipc_judged_at, self._mounts.host_seen_at) < since
        kills = self._oom_kills is not None and self._oom_kills.is_judging
        return self._space.catch_up() or self._removals.is_judging or kills or is_behind

    async def _finish_changes(self) -> None:
        """The guard's drop-in stays, so that jobs are safe while no daemon runs."""
        notify("STOPPING=1")
        if self._queries:
            with contextlib.suppress(OSError):
                self._queries.path.unlink()
        self._node.is_stopping = True
        with trio.move_on_after(_STOP_CHANGES_SECONDS):
            while self._node.reporter.changes_under_way:
                await trio.sleep(0.02)
