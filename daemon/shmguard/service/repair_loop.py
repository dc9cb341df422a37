"""Hears of each change to a mount's mode, and puts it back."""

import contextlib
import os
import stat
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shmguard import clock
from shmguard.act import remedies as act
from shmguard.linux import tree
from shmguard.linux.fanotify import Fanotify
from shmguard.model.records import HOST, Mount, MountFacts, MountId, Process
from shmguard.policy import remedies
from shmguard.policy import repair as rules
from shmguard.policy.mounts import is_right_mode
from shmguard.service.loop import Loop, Worker
from shmguard.service.node_lock import NodeLock
from shmguard.service.reporter import Reporter
from shmguard.watch.mounts import Found
from shmguard.watch.ownership import Ownership
from shmguard.watch.processes import Processes
from shmguard.watch.view import View

_IDLE_SECONDS, _POLL_SECONDS, _GATHER_SECONDS = 3600.0, 1.0, 0.05
_ANY_USER = -1
_MOST_ACTORS = 4  # of a mount, between two looks. Any user can `touch` it


class _Watch:
    def __init__(self) -> None:
        self.key: bytes | None = None  # that its events carry. With none, it is polled
        self.due = True
        self.actors: deque[Process] = deque(maxlen=_MOST_ACTORS)
        self.contest = rules.Contest()


class RepairLoop:
    def __init__(
        self,
        loop: Loop,
        view: View,
        lock: NodeLock,
        identity: Processes,
        reporter: Reporter,
        look_again: Callable[[MountId], None],
    ) -> None:
        self._loop, self._view, self._lock = loop, view, lock
        self._identity, self._reporter, self._look_again = identity, reporter, look_again
        self._found = view.found
        self._ownership, self._allowance = Ownership(), remedies.Allowance()
        self._watches: dict[MountId, _Watch] = {}
        self._events: Fanotify | None = None
        self.worker = Worker(loop.parts, "repair", self._step, rest=lambda cost: min(5 * cost, 0.5))

    def take(self, found: Found) -> None:
        self._found = found
        if self._view.config.repair:
            self.worker.wake()

    def _mark(self, fd: int) -> bytes | None:
        """A queue of its own, so that other attribute changes stay off the hot path."""
        with contextlib.suppress(OSError), tree.closing(tree.open_directory(fd)) as top:
            if self._events is None:
                self._events = Fanotify(target_fid=False)
                self._loop.post("repair", partial(self._listen, self._events))
            return self._events.watch_attributes(top)
        return None

    def _listen(self, events: Fanotify) -> None:
        self._loop.on_readable("repair", events.fileno(), partial(self._hear, events))

    def _hear(self, events: Fanotify) -> float:
        """On the loop, which alone can name a `chmod` that has exited."""
        pids: dict[bytes, list[int]] = {}
        for _, key, _, pid, _ in events.read():
            if pid != os.getpid():
                pids.setdefault(key, []).append(pid)
        for watch in self._watches.values() if pids else ():
            heard = pids.get(watch.key, []) if watch.key else []
            actors = map(self._identity.of, heard[-_MOST_ACTORS:])
            watch.actors.extend(list(map(self._identity.with_ancestors, actors)))
            if heard or b"" in pids:  # that key is an overflow's
                watch.due = True
                self.worker.wake()
        return _GATHER_SECONDS

    def _step(self) -> float:
        if not self._view.config.repair:
            return _IDLE_SECONDS
        if not self._lock.may_remedy():
            return _POLL_SECONDS
        facts = {one.mount.id: (one.mount, one) for one in self._found.facts if one.mount}
        self._watches = {key: self._watches.get(key) or _Watch() for key in facts}
        for key, watch in self._watches.items():
            if watch.due:
                watch.due, is_right = False, False  # first, or an event in between would be lost
                with contextlib.suppress(OSError):  # its processes have changed, or it has ended
                    is_right = self._check(*facts[key], watch)
                if not (is_right and watch.key):
                    watch.due = True
        return _POLL_SECONDS if any(one.due for one in self._watches.values()) else _IDLE_SECONDS

    def _check(self, mount: Mount, facts: MountFacts, watch: _Watch) -> bool:
        """Whether its mode is right now."""
        with tree.reach(mount) as fd:
            watch.key = watch.key or self._mark(fd)
            actors = [watch.actors.popleft() for _ in range(len(watch.actors))]
            status = os.fstat(fd)
            now = replace(facts, mode=stat.S_IMODE(status.st_mode))
            # The others can only have changed its times.
            able = [one for one in actors if one.uid in (0, status.st_uid)]
            repaired = self._repair(mount, now, fd, watch.contest, able[-1] if able else None)
        is_right = repaired or is_right_mode(mount, now.mode)
        if is_right != is_right_mode(mount, facts.mode):
            self._look_again(mount.id)  # for `bad_mount` to begin or end
        return is_right

    def _repair(
        self, mount: Mount, facts: MountFacts, fd: int, contest: rules.Contest, by: Process | None
    ) -> bool:
        config, now, workload = self._view.config, clock.now(), mount.workload
        if not rules.is_wanted(facts) or os.fstatvfs(fd).f_flag & os.ST_RDONLY:
            return False
        if remedies.is_name_awaited(workload, config) or remedies.is_excluded(workload, config):
            return False
        if mount.scope != HOST and not self._ownership.is_workloads_own(mount, fd, or_volume=True):
            return False
        had_given_up = contest.given_up
        # Users' own mounts outside any container count as one user's: they may have many uids.
        user = (workload.owner or (_ANY_USER if os.fstat(fd).st_uid else 0)) if workload else 0
        if not (had_given_up or self._allowance.take(user)):
            return False
        if contest.may_repair(now):
            return act.repair(facts, by, fd, self._reporter.hurried_trail("remedies.repair"))
        if not had_given_up:
            self._reporter.record(rules.given_up(facts, by))
        return False
