"""Raises each new container's mount, in a thread of its own: the job will not wait."""

import contextlib
import os
from collections import deque
from functools import partial

from shmguard.act import remedies as act
from shmguard.linux import tree
from shmguard.model.gauge import Gauge
from shmguard.model.records import Mount, MountId, Workload
from shmguard.policy import grow as rules
from shmguard.policy import remedies
from shmguard.service.loop import Loop, Worker
from shmguard.service.node_lock import NodeLock
from shmguard.service.reporter import Reporter
from shmguard.watch import runtimes
from shmguard.watch.mounts import Found
from shmguard.watch.ownership import Ownership
from shmguard.watch.view import View

_IDLE_SECONDS, _AGAIN_SECONDS = 3600.0, 1.0
_MOST_TOLD = 4096

_Life = tuple[MountId, Workload | None]  # before Linux 5.13, the next mount may get the same id


class GrowLoop:
    def __init__(self, loop: Loop, view: View, lock: NodeLock, reporter: Reporter) -> None:
        self._loop, self._view, self._lock, self._reporter = loop, view, lock, reporter
        self._found = view.found
        self._ownership, self._allowance = Ownership(), remedies.Allowance()
        # Each is judged once, so a size that someone sets later stays, even the default.
        self._judged: set[_Life] = set()
        self._grown: dict[MountId, tuple[rules.Growth, Gauge | None]] = {}  # the loop's
        self._told: deque[str] = deque(maxlen=_MOST_TOLD)  # the workloads that outgrew theirs
        self._usage_timer = loop.timer("grow", self._tell_outgrown)
        self.worker = Worker(loop.parts, "grow", self._step)

    def take(self, found: Found) -> None:
        """From the finder's thread, ahead of the loop, which may be busy."""
        self._found = found
        if self._view.config.grow:
            self.worker.wake()

    def _step(self) -> float:
        config = self._view.config
        if not config.grow:
            return _IDLE_SECONDS
        if not self._lock.may_remedy():
            return _AGAIN_SECONDS
        lives = {(one.id, one.workload): one for one in self._found.mounts.values()}
        self._judged &= lives.keys()
        pause = _IDLE_SECONDS
        for life, mount in lives.items():
            if life in self._judged or not rules.default_size(mount):
                continue
            if remedies.is_name_awaited(mount.workload, config):
                pause = _AGAIN_SECONDS
            elif not remedies.is_excluded(mount.workload, config):
                with contextlib.suppress(OSError):  # its processes have changed, or it has ended
                    if self._judge(mount):
                        self._judged.add(life)
                        continue
                pause = _AGAIN_SECONDS
        return pause

    def _judge(self, mount: Mount) -> bool:
        """False if it must wait."""
        ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        with tree.reach(mount) as fd:
            growth = rules.plan(mount, tree.space(fd).size, self._view.config, ram)
            if growth is None or runtimes.site_chose_the_size(mount.workload):
                return True
            if not self._ownership.is_workloads_own(mount, fd):
                return True
            owner = mount.workload.owner if mount.workload else None
            if not self._allowance.take(owner):
                return False
            if act.grow(growth, fd, self._reporter.hurried_trail("remedies.grow")):
                self._loop.post("grow", partial(self._follow, growth))
        return True

    def _follow(self, growth: rules.Growth) -> None:
        self._grown[growth.mount.id] = growth, None
        self._usage_timer.soon()

    def _tell_outgrown(self) -> float:
        """The gauge is kept, because a short job's goes before the next look."""
        for mount_id, (growth, kept) in list(self._grown.items()):
            gauge = kept or self._view.gauges.get(mount_id)
            self._grown[mount_id] = growth, gauge
            if gauge and gauge.highest > growth.before:
                del self._grown[mount_id]
                if (name := str(growth.mount.workload)) not in self._told:
                    self._told.append(name)
                    self._reporter.report(rules.outgrown(growth, gauge.highest))
            elif mount_id not in self._found.mounts:
                del self._grown[mount_id]
        return _AGAIN_SECONDS if self._grown else _IDLE_SECONDS
