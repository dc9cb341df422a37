"""Wires the parts together, starts them, and stops them."""

import contextlib
import gc
import logging
import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shmguard import __version__, clock, paths, text
from shmguard.errors import ShmguardError
from shmguard.linux.helper import HELPER
from shmguard.linux.libsystemd import notify
from shmguard.model.records import HOST
from shmguard.publish.logs import Log
from shmguard.publish.query import QueryServer
from shmguard.publish.web import WebServer, tls_context
from shmguard.service import sources
from shmguard.service.census_loop import CensusLoop
from shmguard.service.config_file import ConfigFile
from shmguard.service.creator_store import CreatorStore
from shmguard.service.grow_loop import GrowLoop
from shmguard.service.guard_loop import GuardLoop
from shmguard.service.ipc_loop import IpcLoop
from shmguard.service.job_notices import JobNotices
from shmguard.service.logouts import LogoutListener
from shmguard.service.loop import Loop, Parts, Worker
from shmguard.service.mount_loop import MountLoop
from shmguard.service.node_lock import NodeLock
from shmguard.service.oom_kills import OomKills
from shmguard.service.pod_events import PodEvents
from shmguard.service.queries import Queries
from shmguard.service.reclaim_loop import ReclaimLoop
from shmguard.service.recorder import Recorder
from shmguard.service.removals import Removals
from shmguard.service.repair_loop import RepairLoop
from shmguard.service.reporter import Reporter
from shmguard.service.space import SpaceWatch
from shmguard.service.space_users import SpaceUsers
from shmguard.service.sweep_loop import SweepLoop
from shmguard.service.unlinks import Unlinks
from shmguard.service.watcher import Watcher
from shmguard.watch.ledger import Ledger
from shmguard.watch.mounts import MountFinder
from shmguard.watch.processes import Processes
from shmguard.watch.runs import Runs
from shmguard.watch.sysv import IpcWatch
from shmguard.watch.view import View

_STALLED_SECONDS = 15.0
_FIRST_SCAN_SECONDS = 10.0
_COLLECT_SECONDS, _COLLECT_SHARE = 30.0, 0.0005
_LOOP_PATIENCE_SECONDS = 0.1  # with a container's filesystem, and only once while it hangs
_STOP_SECONDS = 1.0
_PORT_RETRY_SECONDS = 2.0
_BAD_EDIT = "The configuration has been edited, and a reload would fail: "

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


def _feed_watchdog() -> float:
    notify("WATCHDOG=1")
    return int(os.environ.get("WATCHDOG_USEC", "60000000")) / 1e6 / 6


class Daemon:
    def __init__(self, options: Options) -> None:
        """Raises ShmguardError for whatever keeps it from starting. It changes nothing yet."""
        self._options, self._log = options, Log(options.log_format)
        logging.getLogger("shmguard").addHandler(self._log)
        logging.getLogger("shmguard").setLevel(logging.INFO)
        finder = MountFinder(options.paths)
        state_dir = options.state_dir or paths.user_state_dir()
        self._config_file = ConfigFile(options.config_file, state_dir, options.listen)
        self._reloading = threading.Lock()
        settings, rejection = self._config_file.at_start()
        self._config_file.accept(settings)
        view = self._view = View(self._config_file.in_force, finder.find())
        if rejection:
            self._warn("config", f"Started on the last accepted configuration: {rejection}")
        loop = self._loop = Loop(Parts(view.parts_up))
        self._web = self._open_port()
        self._reload_asked = self._config_saved = False
        self._config_worker = Worker(loop.parts, "config", self._tend_config)

        on_host = [mount for mount in view.found.mounts.values() if mount.scope == HOST]
        source = sources.open_events(options.backend, on_host, view.blind_spots)
        taskstats = sources.open_exits(view.blind_spots)
        sources.probe_leases(view.blind_spots)
        identity = Processes(taskstats)
        ledger = self._ledger = Ledger(source, identity, view.config.families)
        view.backend, view.ledger = source.name, ledger

        recorder = self._recorder = Recorder(view, loop.parts, state_dir)
        reporter = self._reporter = Reporter(view, self._log, recorder)
        node_lock = NodeLock(view, is_service=options.socket == paths.SERVICE_SOCKET)
        ipc = IpcWatch()
        creators_dir = paths.RUN_DIR if options.socket == paths.SERVICE_SOCKET else state_dir
        self._creators = CreatorStore(loop.parts, ledger, ipc, creators_dir)
        census_loop = self._census_loop = CensusLoop(
            loop, view, ledger, ipc, node_lock, reporter, recorder, whole_node=not options.paths
        )
        census_loop.scanner, ask_census = identity, census_loop.wake
        self._removals = Removals(loop, view, ledger, ipc, reporter)
        ipc_loop = self._ipc_loop = IpcLoop(
            loop, view, ipc, reporter, ask_census, lambda: finder.sees_starts
        )
        unlinks = self._unlinks = Unlinks(
            loop, view, ledger, identity, self._removals, ipc_loop.look_now
        )
        users = SpaceUsers(loop, view, ledger, census_loop)
        space = self._space = SpaceWatch(loop, view, ledger, reporter, recorder, ask_census, users)
        watcher = self._watcher = Watcher(
            loop, view, source, ledger, identity, unlinks, space, reporter, ask_census
        )
        mount_loop = self._mount_loop = MountLoop(loop, finder, watcher.adopt)
        self._mount_remedies = (
            GrowLoop(loop, view, node_lock, reporter),
            RepairLoop(loop, view, node_lock, identity, reporter, finder.look_again),
        )
        mount_loop.listeners += [remedy.take for remedy in self._mount_remedies]
        census_loop.listeners += [space.counted, lambda _: watcher.judge_mounts()]
        runs = Runs(view, ledger)
        census_loop.listeners.append(lambda census: recorder.add_runs(runs.update(census)))
        self._reclaim_loop = ReclaimLoop(loop.parts, view, ledger, census_loop, node_lock)
        self._guard_loop = GuardLoop(loop, view, node_lock, reporter, ask_census)
        self._sweep_loop = SweepLoop(loop, view, node_lock, identity, reporter, census_loop)
        self._logouts = LogoutListener(
            loop.parts,
            view,
            session_ended=self._session_ended,
            purged=lambda uid, when: loop.post("verdicts", partial(self._purged, uid, when)),
            not_purged=self._sweep_loop.user_removed,
            any_signal=self._guard_loop.wake,
        )
        if (exits := identity.fileno()) is not None:
            loop.on_readable("exits", exits, watcher.exits)
        self._oom_kills = None
        if taskstats and (oom_log := sources.open_oom_log(view.blind_spots)):
            self._oom_kills = OomKills(
                loop, view, oom_log, ledger, census_loop, reporter, whole_node=not options.paths
            )
            watcher.on_killed = self._oom_kills.killed
        loop.timer("loop", reporter.tick)
        loop.timer("loop", _feed_watchdog)
        loop.timer("loop", loop.parts.note_hangs)
        job_notices = JobNotices(loop, view, recorder, self._is_judging)
        self._pod_events = PodEvents(loop.parts, view, partial(self._warn, "pod_events"))
        reporter.listeners += [job_notices.take, self._pod_events.take]
        reporter.on_resolved = job_notices.resolved
        file = self._config_file
        queries = Queries(
            view, ledger, census_loop, reporter, recorder, file, self._reload, job_notices
        )
        self._queries = self._open_socket(queries)

    def _warn(self, subject: str, warning: str | None) -> None:
        """Shows it in the log, `shmguard status` and `systemctl status`. None takes it back."""
        warnings = self._view.warnings
        if warning is None:
            warnings.pop(subject, None)
        else:
            warnings[subject] = warning
            log.error("%s", warning)
        notify(f"STATUS={text.printable(' '.join(warnings.values()))}")

    def _open_port(self) -> WebServer | None:
        """The service goes on without it, because jobs need the guard more than metrics."""
        try:
            web = WebServer(self._view, self._problem)
        except ShmguardError as error:
            if self._options.socket != paths.SERVICE_SOCKET:
                raise
            warning = f"No metrics are served until this is fixed: {error}"
            if warning != self._view.warnings.get("port"):
                self._warn("port", warning)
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

    def run(self) -> None:
        loop = self._loop
        HELPER.be_impatient(_LOOP_PATIENCE_SECONDS)
        # Events make tuples by the thousand, none in a cycle, so the collector's own pace is waste.
        gc.set_threshold(20_000)
        gc.freeze()
        loop.timer("loop", self._collect_garbage)
        loop.on_signal(signal.SIGTERM, loop.stop)
        loop.on_signal(signal.SIGINT, loop.stop)
        loop.on_signal(signal.SIGHUP, self._reload_in_background)
        self._config_worker.start()
        self._watcher.adopt(self._view.found)
        scanning_until = clock.now() + _FIRST_SCAN_SECONDS  # the loop does any rest
        while self._ledger.directories.step() and clock.now() < scanning_until:
            pass
        self._recorder.worker.start()  # before the guard, whose changes wait to be on record
        self._logouts.worker.start()
        # Here and not in its thread, so that jobs are safe once the unit has started.
        loop.parts.run("guard", self._guard_loop.step)
        for worker in loop.parts.workers:
            worker.start()
        self._pod_events.configured()
        threading.Thread(target=self._open_doors, name="start", daemon=True).start()
        try:
            loop.run()
        finally:
            self._stop()

    def _open_doors(self) -> None:
        self._census_loop.wait_for_first(3)
        self._recorder.tried.wait(3)
        if self._queries:
            self._queries.start("queries")
        self._introduce()
        notify("READY=1")  # the port is bound already, if it could be
        while not self._web:
            clock.sleep(_PORT_RETRY_SECONDS)
            with self._reloading:
                self._web = self._open_port()
        log.info("Metrics: %s/metrics", self._web.url)
        self._web.start("web")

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

    def _session_ended(self) -> None:
        self._ipc_loop.session_ended()
        self._loop.post("verdicts", self._removals.at_risk.session_ended)

    def _purged(self, uid: int, not_before: float) -> None:
        self._watcher.catch_up(uid)
        self._unlinks.user_removed(uid, not_before)

    def _is_judging(self, since: float) -> bool:
        self._watcher.drain()
        self._watcher.exits()
        kills = self._oom_kills is not None and self._oom_kills.is_judging
        is_behind = self._ipc_loop.catch_up(since) or self._mount_loop.host_seen_at < since
        return self._space.catch_up() or self._removals.is_judging or kills or is_behind

    def _collect_garbage(self) -> float:
        """An ended mount's name index is a cycle. A costlier collection runs less often."""
        began = clock.thread_cpu()
        gc.collect()
        return max(_COLLECT_SECONDS, (clock.thread_cpu() - began) / _COLLECT_SHARE)

    def _problem(self) -> str | None:
        if clock.now() - self._loop.turned_at > _STALLED_SECONDS:
            return "the event loop has stalled"
        failing = [part for part, up in dict(self._view.parts_up).items() if not up]
        return f"failing: {', '.join(failing)}" if failing else None

    def _tend_config(self) -> float:
        """Not in the loop: a disk that hangs must not keep the guard down."""
        if self._reload_asked:
            self._reload_asked = False
            with contextlib.suppress(ShmguardError):  # it is in the log
                self._reload()
        with self._reloading:
            if not self._config_saved:
                self._config_file.save(self._config_file.last_accepted)
                self._config_saved = True
            # Commands read the files, so a bad edit does harm even if nobody reloads.
            shown, fault = self._view.warnings.get("config", _BAD_EDIT), self._config_file.fault()
            self._view.config = self._config_file.in_force
            warning = f"{_BAD_EDIT}{fault}" if fault else None
            if shown.startswith(_BAD_EDIT) and warning != self._view.warnings.get("config"):
                self._warn("config", warning)
        return self._view.config.census_interval

    def _reload_in_background(self) -> None:
        self._reload_asked = True
        self._config_worker.wake()

    def _reload(self) -> None:
        with self._reloading:
            try:
                loaded = self._config_file.load()
                tls = tls_context(loaded)
            except ShmguardError as error:
                warning = f"The configuration was not reloaded, and the old one stays: {error}"
                self._warn("config", warning)
                self._config_worker.wake()
                raise ShmguardError(warning) from None
            self._config_file.accept(loaded)
            settings = self._config_file.in_force
            if self._web:
                self._web.tls = tls
                stale = f"The new web.listen_address needs a restart. {self._web.url} stays open."
                self._warn("address", stale if settings.listen != self._web.listen else None)
            self._view.config, self._ledger.families = settings, settings.families
            for part in (self._guard_loop, self._sweep_loop.worker, self._reclaim_loop.worker):
                part.wake()
            for remedy in self._mount_remedies:
                remedy.worker.wake()
            self._census_loop.reconfigured()
            self._pod_events.configured()
            self._warn("config", None)
            self._config_file.save(loaded)
            log.info("The configuration was reloaded.")

    def _stop(self) -> None:
        """The guard's drop-in stays, so that jobs are safe while no daemon runs."""
        notify("STOPPING=1")
        if self._queries:
            with contextlib.suppress(OSError):
                self._queries.remove()
        self._watcher.drain()
        self._removals.close_due(everything=True)
        self._reporter.tick(last=True)
        self._space.record_peaks()
        # Each in a thread, as a disk can hang.
        saves = self._recorder.close, partial(self._creators.save, anyway=True)
        savers = [threading.Thread(target=save, daemon=True) for save in saves]
        for saver in savers:
            saver.start()
        log.info("shmguard has stopped.")
        self._log.drain(_STOP_SECONDS)
        for saver in savers:
            saver.join(2 * _STOP_SECONDS)
