"""Hears of each change to a mount's mode, and puts it back."""

import contextlib
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import trio

from shmguard import clock
from shmguard.act import remedies as act
from shmguard.act.audit import Intent, Trail
from shmguard.linux import tree
from shmguard.linux.fanotify import Fanotify
from shmguard.model.kinds import Remedy
from shmguard.model.records import HOST, Mount, MountFacts, MountId, Process
from shmguard.policy import repair as rules
from shmguard.policy.mounts import mode_to_restore
from shmguard.service.node import Node
from shmguard.service.remedies import Change, Rule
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

    def take_actors(self) -> list[Process]:
        return [self.actors.popleft() for _ in range(len(self.actors))]


class Repair(Rule):
    remedy = Remedy.REPAIR

    def __init__(self, node: Node, refresh: Callable[[MountId], None]) -> None:
        super().__init__(node, node.mounts_changed)
        self._refresh, self._ownership = refresh, Ownership()
        self._watches: dict[MountId, _Watch] = {}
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
        processes = self.node.processes
        for watch in self._watches.values() if pids else ():
            heard = pids.get(watch.key, []) if watch.key else []
            actors = map(processes.of, heard[-_MOST_ACTORS:])
            watch.actors.extend(list(map(processes.with_ancestors, actors)))
            if heard or b"" in pids:  # that key is an overflow's
                watch.due = True
                self.alarm.ring()

    def look(self) -> Iterator[Change]:
        facts = {one.mount.id: (one.mount, one) for one in self.view.found.facts if one.mount}
        self._watches = {key: self._watches.get(key) or _Watch() for key in facts}
        for key, watch in self._watches.items():
            mount, seen = facts[key]
            if (watch.due and self.is_on) or mode_to_restore(seen):
                watch.due = False  # first, or an event in between would be lost
                try:
                    yield from self._check(mount, seen, watch)
                except OSError:  # its processes have changed, or it has ended
                    watch.due = True
            if watch.due and self.is_on:
                self.look_again()

    def _mark(self, fd: int) -> bytes | None:
        with contextlib.suppress(OSError), tree.closing(tree.open_directory(fd)) as top:
            return self._events.watch_attributes(top) if self._events else None
        return None

    def _check(self, mount: Mount, seen: MountFacts, watch: _Watch) -> Iterator[Change]:
        with tree.reach(mount) as fd:
            watch.key = watch.key or self._mark(fd)
            actors = watch.take_actors()
            status = os.fstat(fd)
            facts = replace(seen, mode=stat.S_IMODE(status.st_mode))
            mode = mode_to_restore(facts, status.st_uid, status.st_gid)
            watch.due |= bool(mode or not watch.key)
            if mode and self._may_change(mount, fd):
                if self._events:  # a look can come before the event is read
                    self.on_loop(self._hear, self._events)
                actors += watch.take_actors()
                # The others can only have changed its times.
                by = next((one for one in reversed(actors) if one.uid in (0, status.st_uid)), None)
                what = f"change the mode of {mount} from {facts.mode:04o} to {mode:04o}"
                intent, workload = Intent(self.remedy, what, mount), mount.workload
                make = partial(self._repair, watch.recent, intent, fd, facts, mode, by)
                # Users' mounts outside any container count as one user's: they may have many uids.
                user = (workload.owner or (_ANY_USER if status.st_uid else 0)) if workload else 0
                yield Change(
                    intent, make, mount.id, workload, None if watch.recent.given_up else user
                )
            if stat.S_IMODE(os.fstat(fd).st_mode) != seen.mode:
                self._refresh(mount.id)  # for `bad_mount` to begin or end

    def _may_change(self, mount: Mount, fd: int) -> bool:
        if os.fstatvfs(fd).f_flag & os.ST_RDONLY:
            return False
        return mount.scope == HOST or self._ownership.is_workloads_own(mount, fd, or_volume=True)

    def _repair(
        self,
        recent: rules.RecentRepairs,
        intent: Intent,
        fd: int,
        facts: MountFacts,
        mode: int,
        by: Process | None,
        trail: Trail,
    ) -> None:
        had_given_up = recent.given_up
        if recent.may_repair(clock.now()):
            act.make(
                trail, intent, partial(act.set_mode, fd, mode, rules.repaired(facts, mode, by))
            )
        elif not had_given_up:
            self.node.reporter.record(rules.given_up(facts, mode, by))
