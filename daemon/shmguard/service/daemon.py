"""Lists the duties, starts them, and stops them."""

import contextlib
import gc
import logging
import os
import signal
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import trio

from shmguard import __version__, clock, paths, text
from shmguard.errors import ShmguardError
from shmguard.linux.helper import HELPER
from shmguard.linux.libsystemd import notify
from shmguard.linux.taskstats import Exit
from shmguard.model.records import HOST
from shmguard.publish.logs import Log
from shmguard.service import remedies, sources
from shmguard.service.account import Account
from shmguard.service.census import Censuses
from shmguard.service.creator_store import CreatorStore
from shmguard.service.duties import Clock, Duty, Supervisor, in_thread, until_tick
from shmguard.service.events import Events
from shmguard.service.grow import Grow
from shmguard.service.guard import GuardKeeper
from shmguard.service.ipc import Ipc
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
from shmguard.service.spared import Spared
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


class Daemon:
    def __init__(self, options: Options) -> None:
        """Raises ShmguardError for whatever keeps it from starting. It changes nothing yet."""
        self._options, self._log = options, Log(options.log_format)
        logging.getLogger("shmguard").addHandler(self._log)
        logging.getLogger("shmguard").setLevel(logging.INFO)
        self._is_service = options.socket == paths.SERVICE_SOCKET
        finder, state_dir = MountFinder(options.paths), options.state_dir or paths.user_state_dir()
        file = ConfigFile(options.config_file, state_dir, options.listen)
        settings, rejection = file.at_start()
        file.accept(settings)
        view = self._view = View(file.in_force, finder.find(), start_time=clock.wall())
        view.finds_private = finder.finds_private
        if rejection:
            self._warn("config", f"Started on the last accepted configuration: {rejection}")
        self._web = self._open_port()

        on_host = [mount for mount in view.found.mounts.values() if mount.scope == HOST]
        source = sources.open_events(options.backend, on_host, view.blind_spots)
        processes = Processes(sources.open_exits(view.blind_spots))
        oom_log = sources.open_oom_log(view.blind_spots) if processes.hears_exits else None
        sources.probe_leases(view.blind_spots)
        ledger = Ledger(source, processes, view.config.families)
        view.backend, view.ledger = source.name, ledger
        recorder, lock = Recorder(view, state_dir), NodeLock(view, is_service=self._is_service)
        reporter, ipc = Reporter(view, self._log, recorder), IpcWatch()
        node = self._node = Node(
            view, ledger, processes, ipc, lock, reporter, recorder, is_whole=not options.paths
        )

        self._supervisor = Supervisor(view.parts_up)
        self._settings = Settings(node, file, partial(self._warn, "config"), self._reloaded)
        self._creators = CreatorStore(ledger, ipc, paths.RUN_DIR if self._is_service else state_dir)
        censuses = self._censuses = Censuses(node)
        self._removals, self._space = Removals(node), Space(node, censuses)
        self._unlinks = Unlinks(node, self._removals)
        events = self._events = Events(node, source, self._unlinks, self._space, censuses)
        account = self._account = Account(node, finder.started, censuses.note_change)
        self._mounts = Mounts(finder, events.adopt, account.alarm)
        self._ipc, self._spared = Ipc(node, censuses.note_change), Spared(node, account)
        self._oom_kills = OomKills(node, censuses, oom_log) if oom_log else None
        self._guard, self._sweeps = (
            GuardKeeper(node, censuses.note_change),
            Sweeps(node, censuses, self._spared),
        )
        self._logouts = Logouts(node, events.purged, self._sweeps.user_removed)
        self._reaping, self._repair = Reaping(node, censuses), Repair(node, finder.look_again)
        self._pod_events = PodEvents(node, partial(self._warn, "pod_events"))
        notices = self._notices = JobNotices(node, self._is_judging)

        processes.on_death, processes.on_end = self._note_death, account.alarm.ring
        censuses.listeners += [
            self._space.counted,
            lambda _: events.judge_mounts(),
            account.counted,
        ]
        reporter.listeners += [notices.take, self._pod_events.take, account.note]
        reporter.on_resolved += [notices.resolved, account.resolved]
        queries = Queries(node, self._settings, censuses, self._reaping, notices, self._catch_up)
        self._queries = self._open_socket(queries)

    def _duties(self) -> Iterator[tuple[str, Duty]]:
        """Each with the part that `shmguard_part_up` counts it in."""
        events, unlinks = self._events, self._unlinks
        yield "loop", _collect_garbage
        yield "mounts", self._mounts.follow
        yield "events", events.follow
        yield "exits", events.follow_exits
        yield "scans", events.scan
        yield "lives", events.lives.begin_when_old
        yield "lives", events.lives.hear_opens
        yield "trackers", unlinks.trackers.search
        yield "trackers", unlinks.trackers.hear_opens
        yield "probe", unlinks.probe
        yield "verdicts", self._removals.report_when_over
        yield "verdicts", self._removals.at_risk.watch
        yield "ipc", self._ipc.follow
        yield "census", self._take_censuses
        yield from self._space.duties()
        if self._oom_kills:
            yield "oom", self._oom_kills.judge
        yield "sweep", self._sweeps.sweep
        yield "account", self._account.keep
        yield "account", self._spared.watch
        for rule in (
            Grow(node := self._node),
            self._repair,
            Reclaim(node, self._censuses, self._reaping),
            sysctls := Sysctls(node, self._account),
            Sharers(node, self._account, sysctls),
        ):
            yield rule.remedy, partial(remedies.run, rule)
        yield "repair", self._repair.hear_changes
        yield "slurm_notify", self._notices.tell_running_jobs
        yield "pod_events", self._pod_events.send

    def run(self) -> None:
        HELPER.be_impatient(_LOOP_PATIENCE_SECONDS)
        trio.run(self._run, clock=Clock())
        log.info("shmguard has stopped.")
        self._log.drain(_STOP_LOG_SECONDS)

    async def _run(self) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as stores:
                # They outlast the other duties, to keep what those have found.
                stores.start_soon(self._supervisor.keep, "history", self._node.recorder.keep)
                stores.start_soon(self._supervisor.keep, "creators", self._creators.keep)
                async with trio.open_nursery() as duties:
                    duties.start_soon(self._start, duties)
                    while await anext(signals) == signal.SIGHUP:
                        self._settings.reload_soon()
                    await self._finish_changes()
                    duties.cancel_scope.cancel()
                await self._save()
                stores.cancel_scope.cancel()

    async def _start(self, duties: trio.Nursery) -> None:
        def start(part: str, duty: Duty) -> None:
            duties.start_soon(self._supervisor.keep, part, duty)

        start("config", self._settings.keep)
        self._events.adopt(self._view.found)
        scanning_until = clock.now() + _FIRST_SCAN_SECONDS  # a duty does any rest
        while self._node.ledger.directories.step() and clock.now() < scanning_until:
            pass
        start("loop", self._tick)
        start("logind", self._logouts.listen)
        start("guard", self._guard.keep)
        await self._guard.tried.wait()  # so that jobs are safe once the unit has started
        for part, duty in self._duties():
            start(part, duty)
        with trio.move_on_after(_FIRST_LOOKS_SECONDS):
            await self._censuses.first.done.wait()
        await self._node.recorder.flush(_FIRST_LOOKS_SECONDS)
        if self._queries:
            start("queries", self._queries.serve)
        self._introduce()
        notify("READY=1")  # the port is bound already, if it could be
        start("web", self._serve_web)

    async def _take_censuses(self) -> None:
        if not self._reaping.restored.is_set():
            await self._reaping.restore()
        await self._censuses.take()

    async def _serve_web(self) -> None:
        while not self._web:
            await trio.sleep(until_tick(_PORT_RETRY_SECONDS))
            self._web = await in_thread(self._open_port)
        log.info("Metrics: %s/metrics", self._web.url)
        await self._web.serve()

    async def _tick(self) -> None:
        ticks_a_feed = max(1, int(os.environ.get("WATCHDOG_USEC", "60000000")) // 6_000_000)
        for tick in count():
            if tick % ticks_a_feed == 0:
                notify("WATCHDOG=1")
            self._supervisor.check()
            self._node.reporter.tick()
            if tick % _TICKS_A_PRUNE == 0:
                self._events.prune()
            await trio.sleep(until_tick())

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
        kills = self._oom_kills is not None and self._oom_kills.is_judging
        is_behind = self._ipc.is_behind(since) or self._mounts.host_seen_at < since
        return self._space.catch_up() or self._removals.is_judging or kills or is_behind

    def _warn(self, subject: str, warning: str | None) -> None:
        """Shows it in the log, `shmguard status` and `systemctl status`. None takes it back."""
        warnings = self._view.warnings
        if warning == warnings.get(subject):
            return
        if warning is None:
            del warnings[subject]
        else:
            warnings[subject] = warning
            log.error("%s", warning)
        notify(f"STATUS={text.printable(' '.join(warnings.values()))}")

    def _open_port(self) -> WebServer | None:
        """The service goes on without it, because jobs need the guard more than metrics."""
        try:
            web = WebServer(self._view)
        except ShmguardError as error:
            if not self._is_service:
                raise
            self._warn("port", f"No metrics are served until this is fixed: {error}")
            return None
        self._warn("port", None)
        return web

    def _open_socket(self, queries: Queries) -> QueryServer | None:
        try:
            return QueryServer(self._options.socket or paths.user_socket(), queries.answer)
        except ShmguardError as error:
            if self._options.socket:
                raise
            log.warning("Commands cannot reach this daemon: %s", error)
            return None

    def _reloaded(self, tls: ssl.SSLContext | None) -> None:
        if web := self._web:
            web.tls = tls
            stale = f"The new web.listen_address needs a restart. {web.url} stays open."
            self._warn("address", stale if self._view.config.listen != web.address else None)

    def _introduce(self) -> None:
        view = self._view
        log.info("shmguard %s is watching, with %s.", __version__, view.backend)
        for mount in list(view.found.mounts.values())[:10]:
            if gauge := view.gauges.get(mount.id):
                size = text.size(gauge.space.size) if gauge.space.size else "no limit"
                log.info("%s: %s used of %s.", mount, text.size(gauge.space.used), size)
        if not self._options.paths:
            log.info("The /dev/shm of each container, pod and job is watched as it appears.")
        log.info(
            "Guard: %s (mode %s); %s", view.guard.state, view.config.guard_mode, view.guard.reason
        )
        for blind_spot in view.all_blind_spots:
            log.warning("Cannot see %s.", blind_spot)
        if self._queries:
            log.info("Commands: %s", self._queries.path)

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

    async def _save(self) -> None:
        self._events.drain()
        self._removals.close_due(everything=True)
        self._node.reporter.tick(last=True)
        self._account.settle()
        self._creators.stop()
        with trio.move_on_after(_STOP_SAVES_SECONDS):  # a disk can hang
            await self._node.recorder.close()
            await self._creators.stopped.wait()
