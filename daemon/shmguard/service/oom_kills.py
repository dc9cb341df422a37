"""Looks into each death by SIGKILL, and reports the OOM kills that shared memory brought about."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from shmguard import clock
from shmguard.linux.oom_log import OomLog
from shmguard.linux.taskstats import Exit
from shmguard.model import workloads
from shmguard.model.census import Census
from shmguard.model.gauge import Gauge
from shmguard.model.limits import OomReport
from shmguard.model.records import MountId, Process, Segment, Workload
from shmguard.policy import oom as rules
from shmguard.service.census_loop import CensusLoop
from shmguard.service.census_schedule import ROOT
from shmguard.service.loop import Loop, Worker
from shmguard.service.reporter import Reporter
from shmguard.watch.ledger import Ledger
from shmguard.watch.names import NameIndex
from shmguard.watch.view import View

_CENSUS_SECONDS = 3.0
_LONGEST_REST_SECONDS = 2.0  # or the kernel's log could move on
_MOST_WAITING = 1024
# A kill frees no file, so the kernel often goes on to the workload's next process.
_SAME_CAUSE_SECONDS = 10.0


class _Deaths(NamedTuple):
    """Exits, with the mounts as they were then. A container's ends a moment later."""

    exits: Sequence[Exit]
    time: float
    indexes: Mapping[MountId, NameIndex]
    gauges: Mapping[MountId, Gauge]


def _kill(report: OomReport, record: Exit, ended: float) -> rules.Kill:
    placed = workloads.place(report.cgroup)
    workload = Workload(placed.name, None, placed.runtime, owner=placed.owner) if placed else None
    details = record.start_time, record.comm, record.uid, workload, record.gid, record.parent
    victim = Process(record.pid, *details, exited=True)
    return rules.Kill(report, victim, clock.to_wall(record.start_time), ended)


def _segments(census: Census | None, mount_id: MountId) -> Sequence[Segment] | None:
    return census.mounts[mount_id].summary if census and mount_id in census.mounts else None


def _usages(deaths: _Deaths, before: Census | None, after: Census | None) -> Iterator[rules.Usage]:
    for key, index in deaths.indexes.items():
        if gauge := deaths.gauges.get(key):
            yield rules.Usage(
                index.mount,
                gauge.space.size,
                gauge.peak,
                [creator for _, creator in dict(index.users).values()],
                _segments(before, key) or (),
                _segments(after, key),
                clock.from_monotonic(gauge.began),
            )


class OomKills:
    def __init__(
        self,
        loop: Loop,
        view: View,
        log: OomLog,
        ledger: Ledger,
        census_loop: CensusLoop,
        reporter: Reporter,
        *,
        whole_node: bool,
    ) -> None:
        self._loop, self._view, self._log, self._ledger = loop, view, log, ledger
        self._census_loop, self._reporter, self._whole_node = census_loop, reporter, whole_node
        self._waiting: deque[_Deaths] = deque(maxlen=_MOST_WAITING)
        self._reported_at: dict[object, float] = {}  # by workload
        self._in_step = False
        view.set_blind_spot("oom", log.blind_spot)
        self.worker = Worker(
            loop.parts, "oom", self._step, rest=lambda cost: min(10 * cost, _LONGEST_REST_SECONDS)
        )

    @property
    def is_judging(self) -> bool:
        return bool(self._waiting) or self._in_step

    def killed(self, exits: Sequence[Exit]) -> None:
        """In the event loop."""
        mounts = dict(self._ledger.indexes), dict(self._view.gauges)
        self._waiting.append(_Deaths(exits, clock.wall(), *mounts))
        self.worker.wake()

    def _new_kills(self) -> dict[object, tuple[_Deaths, list[rules.Kill]]]:
        """Those that shared memory had a part in, by workload."""
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._log.refresh()
        self._view.set_blind_spot("oom", self._log.blind_spot)
        found: dict[object, tuple[_Deaths, list[rules.Kill]]] = {}
        for deaths in waiting:
            for record in deaths.exits:
                report = self._log.take(record.pid, record.comm)
                if report and rules.is_notable(report):
                    kill = _kill(report, record, deaths.time)
                    key = kill.victim.workload or report.limited
                    if key not in self._reported_at:
                        found.setdefault(key, (deaths, []))[1].append(kill)
        return found

    def _step(self) -> float:
        self._in_step = True
        try:
            self._report_new_kills()
        finally:
            self._in_step = False
        return 3600.0

    def _report_new_kills(self) -> None:
        now = clock.now()
        self._reported_at = {
            key: at for key, at in self._reported_at.items() if now - at < _SAME_CAUSE_SECONDS
        }
        if found := self._new_kills():
            before = self._view.census
            for uid in {kill.victim.uid or ROOT for _, kills in found.values() for kill in kills}:
                # At the victim's expense, since any user can have a process killed this way.
                self._census_loop.refresh(max(0, now + _CENSUS_SECONDS - clock.now()), uid)
            census = self._view.census
            after = census if census and census.started >= now else None
            for key, (deaths, kills) in found.items():
                usages = list(_usages(deaths, before, after))
                if incident := rules.oom_kill(kills, usages, finds_mounts=self._whole_node):
                    self._reported_at[key] = now
                    self._loop.post("oom", partial(self._reporter.report, incident))
