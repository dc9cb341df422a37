"""Looks into each death by SIGKILL, and reports the OOM kills that shared memory brought about.

It misses one in a job whose own mount ends before it is found.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shmguard import clock
from shmguard.linux.oom_log import OomLog
from shmguard.linux.taskstats import Exit
from shmguard.model import workloads
from shmguard.model.census import Census
from shmguard.model.gauge import Gauge
from shmguard.model.records import MountId, Process, Segment, Workload
from shmguard.policy import oom as rules
from shmguard.service.census import ROOT, Censuses
from shmguard.service.duties import Alarm, in_thread, paced
from shmguard.service.node import Node
from shmguard.watch.names import NameIndex

_CENSUS_SECONDS = 3.0
_MOST_WAITING = 16384
# A kill frees no file, so the kernel often goes on to the workload's next process.
_SAME_CAUSE_SECONDS = 10.0


class _Scene(NamedTuple):
    """The mounts as they were at a death. A container's ends a moment later."""

    found: object
    indexes: Mapping[MountId, NameIndex]
    gauges: Mapping[MountId, Gauge]


def _kill(report: rules.OomReport, record: Exit, ended: float) -> rules.Kill:
    placed = workloads.place(report.cgroup)
    workload = Workload(placed.name, None, placed.runtime, owner=placed.owner) if placed else None
    details = record.start_time, record.comm, record.uid, workload, record.gid, record.parent
    victim = Process(record.pid, *details, exited=True)
    return rules.Kill(report, victim, clock.to_wall(record.start_time), ended)


def _segments(census: Census | None, mount_id: MountId) -> Sequence[Segment] | None:
    return census.mounts[mount_id].summary if census and mount_id in census.mounts else None


def _usages(
    scene: _Scene, before: Census | None, after: Census | None
) -> Iterator[rules.MountUsage]:
    for key, index in scene.indexes.items():
        if gauge := scene.gauges.get(key):
            yield rules.MountUsage(
                index.mount,
                gauge.space.size,
                gauge.peak,
                [creator for _, creator in index.users.values()],
                _segments(before, key) or (),
                _segments(after, key),
                clock.from_monotonic(gauge.began),
            )


class OomKills:
    def __init__(self, node: Node, censuses: Censuses, log: OomLog) -> None:
        self._node, self._censuses, self._log, self._alarm = node, censuses, log, Alarm()
        self._deaths: deque[tuple[Exit, float, _Scene]] = deque(maxlen=_MOST_WAITING)
        self._reported_at: dict[Workload | str, float] = {}
        self.is_judging = False

    def killed(self, record: Exit) -> None:
        view, scene = self._node.view, self._deaths[-1][2] if self._deaths else None
        if not scene or scene.found is not view.found:
            scene = _Scene(view.found, dict(self._node.ledger.indexes), dict(view.gauges))
        self._deaths.append((record, clock.wall(), scene))
        self.is_judging = True
        self._alarm.ring()

    async def judge(self) -> None:
        budget = clock.Budget(rate=0.1, longest_wait=2.0)  # or the kernel's log could move on
        while True:
            async with paced(budget):
                await self._judge_deaths()
                self.is_judging = bool(self._deaths)
            await self._alarm.wait()

    async def _judge_deaths(self) -> None:
        view, now, deaths = self._node.view, clock.now(), list(self._deaths)
        self._deaths.clear()
        if deaths:
            await in_thread(self._log.refresh)
        view.set_blind_spot("oom", self._log.blind_spot)
        reported = self._reported_at.items()
        self._reported_at = {key: at for key, at in reported if now - at < _SAME_CAUSE_SECONDS}
        found: dict[Workload | str, tuple[_Scene, list[rules.Kill]]] = {}
        for record, ended, scene in deaths:
            report = self._log.take(record.pid, record.comm)
            if report and rules.is_notable(report):
                kill = _kill(report, record, ended)
                if (key := kill.victim.workload or report.limited) not in self._reported_at:
                    found.setdefault(key, (scene, []))[1].append(kill)

        before = view.census
        for uid in {kill.victim.uid or ROOT for _, kills in found.values() for kill in kills}:
            # At the victim's expense, since any user can have a process killed this way.
            await self._censuses.refresh(max(0, now + _CENSUS_SECONDS - clock.now()), uid)
        after = view.census if view.census and view.census.started >= now else None
        for key, (scene, kills) in found.items():
            usages = list(_usages(scene, before, after))
            if incident := rules.oom_kill(kills, usages, finds_mounts=self._node.is_whole):
                self._reported_at[key] = now
                self._node.reporter.report(incident)
