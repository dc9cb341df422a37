"""Takes the census in a thread, and draws what follows from it."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from functools import partial
from typing import NamedTuple

from shmguard import clock
from shmguard.act import aside, sweep
from shmguard.commands.reap import Report, in_daemon
from shmguard.commands.snapshot import Exposure
from shmguard.linux import ipc
from shmguard.logind.bus import ask_logind
from shmguard.model.census import Census
from shmguard.model.kinds import Kind
from shmguard.model.order import Order
from shmguard.model.records import MountId, State, Workload
from shmguard.policy import leaks, quotas, space
from shmguard.policy.conditions import Problems
from shmguard.policy.exposure import is_purgeable
from shmguard.policy.stuck import StuckExits
from shmguard.publish.history import Peak
from shmguard.service.census_schedule import ROOT, CensusSchedule, Turn
from shmguard.service.loop import Loop, Worker
from shmguard.service.node_lock import NodeLock
from shmguard.service.recorder import Recorder
from shmguard.service.reporter import Reporter
from shmguard.watch.census import add_exits, take_census
from shmguard.watch.exit_checks import ExitChecks
from shmguard.watch.holders import EVERYONE, Suspects
from shmguard.watch.ledger import Ledger
from shmguard.watch.opens import Opens
from shmguard.watch.processes import Processes
from shmguard.watch.sysv import IpcWatch
from shmguard.watch.view import View

WALK_SECONDS = 20.0

_SMALL_BYTES = 16 * 2**20
# For exit checks of processes that are not suspect.
_PERIODIC_EXITS_CPU_SECONDS, _ROOTS_EXITS_CPU_SECONDS = 0.02, 0.25


class Scope(NamedTuple):
    mounts: Collection[MountId] | None  # None for all
    sysv: bool  # whether SysV segments may be orphans


def _orphans(census: Census) -> set[tuple[MountId, int]]:
    return {(s.mount.id, s.stamp.inode) for s in census.summary if s.state is State.ORPHANED}


def _peaks(census: Census) -> Iterator[Peak]:
    for counted in census.mounts.values():
        sizes = Counter[str]()
        owners: dict[str, int | None] = {}
        workloads: dict[str, Workload] = {}
        for segment in counted.summary:
            if segment.workload:
                name = segment.workload.name
                workloads[name] = segment.workload
                sizes[name] += segment.allocated
                owners[name] = segment.uid if owners.get(name, segment.uid) == segment.uid else None
        for name, size in sizes.most_common(64):
            yield Peak.now(counted.mount, workloads[name], owners[name], size, counted.space.size)


class CensusLoop:
    def __init__(
        self,
        loop: Loop,
        view: View,
        ledger: Ledger,
        ipc_watch: IpcWatch,
        node_lock: NodeLock,
        reporter: Reporter,
        recorder: Recorder,
        *,
        whole_node: bool,
    ) -> None:
        self._loop, self._view, self._ledger, self._ipc = loop, view, ledger, ipc_watch
        self._node_lock, self._reporter, self._recorder = node_lock, reporter, recorder
        self._whole_node = whole_node
        self._stuck, self._exposure = StuckExits(), Exposure()
        self._opens, self._restored = Opens(), threading.Event()
        self.scanner, self._exit_checks, self._schedule = (
            Processes(),
            ExitChecks(),
            CensusSchedule(),
        )
        self._unexplained: dict[MountId, int] = {}  # the least since every process was up to date
        self._reaping = threading.Lock()
        self.listeners: list[Callable[[Census], None]] = []  # called in the event loop
        self.worker = Worker(loop.parts, "census", self._step, rest=lambda cost: min(cost, 0.5))

    def wake(self) -> None:
        """Something has changed that a census should look at, when there is CPU to spare."""
        if self._schedule.note_change():
            self.worker.wake()

    def reconfigured(self) -> None:
        self._schedule.restart()
        self.worker.wake()

    def refresh(self, seconds: float, uid: int) -> None:
        """Waits, but not for ever, until what this user may see is current. Not from the loop."""
        turn = self._schedule.ask(uid)
        self.worker.wake()
        turn.done.wait(seconds)

    def wait_for_first(self, seconds: float) -> None:
        self._schedule.first.done.wait(seconds)

    def count(self, only: Collection[MountId] | None, suspects: Suspects) -> Census:
        """Builds on earlier passes, so it proves nothing. Not from the loop."""
        return self.count_in(Scope(only, sysv=only is None), suspects)

    def count_in(self, scope: Scope, suspects: Suspects) -> Census:
        return self._take(scope, self.scanner, suspects)

    def _take(self, scope: Scope, scanner: Processes, suspects: Suspects) -> Census:
        found, only = self._view.found, scope.mounts
        return take_census(
            [mount for key, mount in found.mounts.items() if only is None or key in only],
            self._view.config,
            seconds=WALK_SECONDS,
            entries={key: index.entries for key, index in dict(self._ledger.indexes).items()},
            ipc_watch=self._ipc,
            opens=self._opens,
            reap_ipc=self._whole_node and scope.sysv,
            facts=found.facts,
            processes=scanner,
            suspects=suspects,
        )

    def _leaves_doubt(self, census: Census) -> bool:
        """Whether a process that was not read again may hold many bytes, or a new orphan."""
        last = self._view.census
        return bool(_orphans(census) - (_orphans(last) if last else set())) or any(
            counted.bytes[State.UNEXPLAINED] - self._unexplained.get(key, 0)
            > max(_SMALL_BYTES, counted.space.used // 20)
            for key, counted in census.mounts.items()
        )

    def _census_for(self, turn: Turn) -> Census:
        if turn.periodic:
            self.scanner.forget_oldest()
        indexes = list(self._ledger.indexes.values())
        users = sorted((at, user.pid) for one in indexes for at, user in list(one.users.values()))
        suspects = Suspects({pid: at for at, pid in users}, turn.uids, everyone=ROOT in turn.uids)
        census = self.count(None, suspects)
        if census.holders.lag and self._leaves_doubt(census):
            census = self.count(None, EVERYONE)
        now = {key: counted.bytes[State.UNEXPLAINED] for key, counted in census.mounts.items()}
        before = self._unexplained if census.holders.lag else now
        self._unexplained = {key: min(size, before.get(key, 0)) for key, size in now.items()}
        spare = _PERIODIC_EXITS_CPU_SECONDS if turn.periodic else 0
        spare = _ROOTS_EXITS_CPU_SECONDS if ROOT in turn.uids else spare
        add_exits(census, self._exit_checks, WALK_SECONDS, spare)
        return census

    def _restore(self) -> None:
        """The last run may have been killed in the middle of a deletion."""
        trail = self._reporter.trail("the daemon, as it started")
        for mount in self._view.found.mounts.values() if os.geteuid() == 0 else ():
            if (names := aside.restore(mount, trail)) and is_purgeable(mount):
                sweep.note_put_back(mount, names)
        self._restored.set()

    def _step(self) -> float:
        if not self._restored.is_set():
            self._restore()
        if left := self._schedule.seconds_left():
            return left
        turn, began, cpu = self._schedule.begin(), clock.now(), clock.cpu()
        self._serve(turn)
        # The CPU is that of all threads, as others read the processes.
        cost, config = min(clock.now() - began, clock.cpu() - cpu), self._view.config
        self._schedule.end(
            turn, cost, config.census_interval, self._stuck.next_due(config.stuck_after)
        )
        return self._schedule.seconds_left()

    def _serve(self, turn: Turn) -> None:
        census, config = self._census_for(turn), self._view.config
        self._opens.keep_only(self._view.found.mounts)
        self._view.set_blind_spot("opens", self._opens.blind_spot)
        self._view.ipc_limits = ipc.limits()
        groups: dict[Hashable, Problems] = {
            Kind.LEAK: leaks.leaks(census),
            Kind.STUCK_EXIT: self._stuck.update(census, config.stuck_after),
            # Asked anew: a user who has just logged in is not exposed.
            Kind.EXPOSED: self._exposure.find(census, ask_logind()),
            "memory": space.memory_limits(census, config),
            "quotas": quotas.running_out(census, config, self._view.conditions.active()),
        }
        if not census.complete:
            del groups[Kind.LEAK]  # what was a leak still is, for all we can tell
        self._loop.post("census", partial(self._publish, census, groups, list(_peaks(census))))
        self._loop.post("census", turn.done.set)
        if config.leak_reap and groups.get(Kind.LEAK) and self._node_lock.holds():
            self.reap(Order(apply=True), None, "the daemon (leaks.reap)")

    def _publish(self, census: Census, groups: dict[Hashable, Problems], peaks: list[Peak]) -> None:
        self._view.census = census
        for group, found in groups.items():
            self._reporter.set_problems(group, found)
        for listener in self.listeners:
            listener(census)
        self._recorder.add_peaks(peaks)

    def reap(self, order: Order, only: Collection[MountId] | None, requested_by: str) -> Report:
        """Not from the loop."""
        return self.reap_in(Scope(only, sysv=only is None), order, requested_by)

    def reap_in(self, scope: Scope, order: Order, requested_by: str) -> Report:
        self._restored.wait()
        with contextlib.nullcontext() if order.workload else self._reaping:
            only, found = scope.mounts, self._view.found
            report = in_daemon(
                order,
                self._reporter.trail(requested_by),
                [mount for key, mount in found.mounts.items() if only is None or key in only],
                self._view.config,
                ledger=self._ledger,
                ipc_watch=self._ipc,
                opens=self._opens,
                processes=self.scanner,
                sysv=self._whole_node and scope.sysv,
            )
        self._stuck.note_ended(report.overstaying)
        if report.removed or report.overstaying:
            self.wake()
        return report
