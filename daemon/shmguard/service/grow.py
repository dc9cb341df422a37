"""Raises each new container's mount at once: the job will not wait."""

import contextlib
import os
from collections import deque
from math import inf

from shmguard.act import remedies as act
from shmguard.linux import tree
from shmguard.model.gauge import Gauge
from shmguard.model.records import Mount, MountId, Workload
from shmguard.policy import grow as rules
from shmguard.policy import remedies
from shmguard.service.duties import Alarm, in_thread, until_tick
from shmguard.service.node import Node
from shmguard.watch import runtimes
from shmguard.watch.ownership import Ownership

_MOST_TOLD = 4096

_Life = tuple[MountId, Workload | None]  # before Linux 5.13, the next mount may get the same id


class Grow:
    def __init__(self, node: Node) -> None:
        self._node, self._view = node, node.view
        self._ownership, self._allowance = Ownership(), remedies.Allowance()
        # Each is judged once, so a size that someone sets later stays, even the default.
        self._judged: set[_Life] = set()
        # With its gauge, because a short job's is dropped before the next look.
        self._grown: dict[MountId, tuple[rules.Growth, Gauge]] = {}
        self._told: deque[str] = deque(maxlen=_MOST_TOLD)  # the workloads that outgrew theirs

    async def grow(self) -> None:
        alarm, must_look = Alarm(self._node.reloaded, self._node.mounts_changed), True
        while True:
            if must_look:
                gauges = dict(self._view.gauges)
                must_look = self._view.config.grow and await in_thread(self._judge_all, gauges)
            self._tell_outgrown()
            must_look |= await alarm.wait(until_tick() if must_look or self._grown else inf)

    def _judge_all(self, gauges: dict[MountId, Gauge]) -> bool:
        """Whether any must wait for another look."""
        if not self._node.lock.may_remedy():
            return True
        config, must_wait = self._view.config, False
        lives = {(one.id, one.workload): one for one in self._view.found.mounts.values()}
        self._judged &= lives.keys()
        for life, mount in lives.items():
            if life in self._judged or not rules.default_size(mount):
                continue
            if mount.id not in gauges or remedies.is_name_awaited(mount.workload, config):
                must_wait = True
            elif not remedies.is_excluded(mount.workload, config):
                with contextlib.suppress(OSError):  # its processes have changed, or it has ended
                    if self._judge(mount, gauges[mount.id]):
                        self._judged.add(life)
                must_wait |= life not in self._judged
        return must_wait

    def _judge(self, mount: Mount, gauge: Gauge) -> bool:
        """False if it must wait."""
        ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        with tree.reach(mount) as fd:
            growth = rules.plan(mount, tree.space(fd).size, self._view.config, ram)
            if growth is None or runtimes.site_chose_the_size(mount.workload):
                return True
            if not self._ownership.is_workloads_own(mount, fd):
                return True
            if not self._allowance.take(mount.workload.owner if mount.workload else None):
                return False
            if act.grow(growth, fd, self._node.reporter.trail("remedies.grow", hurried=True)):
                self._grown[mount.id] = growth, gauge
        return True

    def _tell_outgrown(self) -> None:
        for mount_id, (growth, gauge) in list(self._grown.items()):
            is_outgrown, name = gauge.highest > growth.before, str(growth.mount.workload)
            if is_outgrown and name not in self._told:
                self._told.append(name)
                self._node.reporter.report(rules.outgrown(growth, gauge.highest))
            if is_outgrown or mount_id not in self._view.found.mounts:
                del self._grown[mount_id]
