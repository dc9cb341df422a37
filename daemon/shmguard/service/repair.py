"""Hears of each change to a mount's mode, and puts it back."""

import contextlib
import os
import stat
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from math import inf

import trio

from shmguard import clock
from shmguard.act import remedies as act
from shmguard.linux import tree
from shmguard.linux.fanotify import Fanotify
from shmguard.model.records import HOST, Mount, MountFacts, MountId, Process
from shmguard.policy import remedies
from shmguard.policy import repair as rules
from shmguard.policy.mounts import is_repairable, is_right_mode
from shmguard.service.duties import Alarm, in_thread, stopwatch, until_tick
from shmguard.service.node import Node
from shmguard.watch.ownership import Ownership

_GATHER_SECONDS = 0.05
_ANY_USER = -1
_MOST_ACTORS = 4  # of a mount, between two looks. Any user can `touch` it


class _Watch:
    def __init__(self) -> None:
        self.key: bytes | None = None  # that its events carry. With none, it is polled
        self.due = True
        self.actors: deque[Process] = deque(maxlen=_MOST_ACTORS)
        self.recent = rules.RecentRepairs()


class Repair:
    def __init__(self, node: Node, look_again: Callable[[MountId], None]) -> None:
        self._node, self._view, self._look_again = node, node.view, look_again
        self._ownership, self._allowance = Ownership(), remedies.Allowance()
        self._watches: dict[MountId, _Watch] = {}
        self._alarm = Alarm(node.reloaded, node.mounts_changed)
        # A queue of its own, so that other attribute changes stay off the hot path.
        self._events: Fanotify | None = None
        with contextlib.suppress(OSError):
            self._events = Fanotify(target_fid=False)

    async def hear_changes(self) -> None:
        while self._events:
            await trio.lowlevel.wait_readable(self._events.fileno())
            self._hear(self._events)
            await trio.sleep(_GATHER_SECONDS)

    def _hear(self, events: Fanotify) -> None:
        pids: dict[bytes, list[int]] = {}
        for _, key, _, pid, _ in events.read():
            if pid != os.getpid():
                pids.setdefault(key, []).append(pid)
        processes = self._node.processes
        for watch in self._watches.values() if pids else ():
            heard = pids.get(watch.key, []) if watch.key else []
            actors = map(processes.of, heard[-_MOST_ACTORS:])
            watch.actors.extend(list(map(processes.with_ancestors, actors)))
            if heard or b"" in pids:  # that key is an overflow's
                watch.due = True
                self._alarm.ring()

    async def repair(self) -> None:
        while True:
            cost = stopwatch()
            must_poll = self._view.config.repair and await in_thread(self._check_those_due)
            await trio.sleep(min(5 * cost(), 0.5))
            await self._alarm.wait(until_tick() if must_poll else inf)

    def _check_those_due(self) -> bool:
        """Whether any is still due."""
        if not self._node.lock.may_remedy():
            return True
        facts = {one.mount.id: (one.mount, one) for one in self._view.found.facts if one.mount}
        self._watches = {key: self._watches.get(key) or _Watch() for key in facts}
        for key, watch in self._watches.items():
            if watch.due:
                watch.due, is_right = False, False  # first, or an event in between would be lost
                with contextlib.suppress(OSError):  # its processes have changed, or it has ended
                    is_right = self._check(*facts[key], watch)
                if not (is_right and watch.key):
                    watch.due = True
        return any(one.due for one in self._watches.values())

    def _mark(self, fd: int) -> bytes | None:
        with contextlib.suppress(OSError), tree.closing(tree.open_directory(fd)) as top:
            return self._events.watch_attributes(top) if self._events else None
        return None

    def _check(self, mount: Mount, facts: MountFacts, watch: _Watch) -> bool:
        """Whether its mode is right now."""
        with tree.reach(mount) as fd:
            watch.key = watch.key or self._mark(fd)
            actors = [watch.actors.popleft() for _ in range(len(watch.actors))]
            status = os.fstat(fd)
            now = replace(facts, mode=stat.S_IMODE(status.st_mode))
            # The others can only have changed its times.
            able = [one for one in actors if one.uid in (0, status.st_uid)]
            repaired = self._repair(mount, now, fd, watch.recent, able[-1] if able else None)
        is_right = repaired or is_right_mode(mount, now.mode)
        if is_right != is_right_mode(mount, facts.mode):
            self._look_again(mount.id)  # for `bad_mount` to begin or end
        return is_right

    def _repair(
        self,
        mount: Mount,
        facts: MountFacts,
        fd: int,
        recent: rules.RecentRepairs,
        by: Process | None,
    ) -> bool:
        config, now, workload = self._view.config, clock.now(), mount.workload
        if not is_repairable(facts) or os.fstatvfs(fd).f_flag & os.ST_RDONLY:
            return False
        if remedies.is_name_awaited(workload, config) or remedies.is_excluded(workload, config):
            return False
        if mount.scope != HOST and not self._ownership.is_workloads_own(mount, fd, or_volume=True):
            return False
        had_given_up = recent.given_up
        # Users' own mounts outside any container count as one user's: they may have many uids.
        user = (workload.owner or (_ANY_USER if os.fstat(fd).st_uid else 0)) if workload else 0
        if not (had_given_up or self._allowance.take(user)):
            return False
        if recent.may_repair(now):
            trail = self._node.reporter.trail("remedies.repair", hurried=True)
            return act.repair(facts, by, fd, trail)
        if not had_given_up:
            self._node.reporter.record(rules.given_up(facts, by))
        return False
