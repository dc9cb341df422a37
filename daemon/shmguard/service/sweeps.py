"""Notes each purge that the guard has prevented, and sweeps once the user is really gone."""

import stat
from collections import deque
from itertools import chain
from math import inf

import trio

from shmguard import clock
from shmguard.act import guard, sweep
from shmguard.commands import sweeps
from shmguard.model.deletion import Sweep
from shmguard.model.holders import ProcessTable
from shmguard.model.incident import Incident
from shmguard.model.outcome import GUARD
from shmguard.model.records import GuardState, Logind, Mount, Process
from shmguard.policy import sweep as rules
from shmguard.policy.exposure import is_purgeable, outliving_logins, users_of_files
from shmguard.service.account import Account
from shmguard.service.census import Censuses
from shmguard.service.duties import Alarm, in_thread, stopwatch
from shmguard.service.node import Node
from shmguard.watch import ipc_users
from shmguard.watch.holders import Suspects
from shmguard.watch.opens import Opens
from shmguard.watch.visibility import sees_all_users

# Between looks for new work, where the kernel sends no exit records. A shorter process is missed.
_NO_RECORDS_SECONDS = 0.1


class Sweeps:
    def __init__(self, node: Node, censuses: Censuses, account: Account) -> None:
        self._view, self._node_lock, self._processes = node.view, node.lock, node.processes
        self._node, self._reporter, self._censuses = node, node.reporter, censuses
        self._alarm = Alarm(node.reloaded, node.guard_looked)
        self._logouts: deque[tuple[int, float, Logind]] = deque()
        self._waiting: dict[int, tuple[Sweep, float]] = {}  # of users with no process, since when
        # Of the lists, on clock.steady as a process's start is. inf once new work is on record.
        self._logout_times: dict[int, float] = {}
        self._opens, self._account = Opens(), account
        self._spare, self.spared = trio.open_memory_channel[int](inf)  # each such user's uid

    def user_removed(self, uid: int, not_before: float, logind: Logind) -> None:
        """logind has let a user go, and has not purged."""
        self._logouts.append((uid, not_before, logind))
        self._alarm.ring()

    async def sweep(self) -> None:
        while True:
            cost = stopwatch()
            while self._logouts:
                if prevented := await in_thread(self._note, *self._logouts.popleft()):
                    self._reporter.report(prevented)
            await in_thread(self._look_at_those_owed)
            pause = min(max(0.25, self._view.config.sweep_after / 10), 10.0)
            if not self._logout_times:
                pause = inf
            elif not self._processes.hears_exits and min(self._logout_times.values()) < inf:
                pause = _NO_RECORDS_SECONDS
            rest = min(20 * cost(), 1.0) if self._logout_times else 0.0
            await trio.sleep(rest)
            await self._alarm.wait(pause - rest)

    @property
    def _mount(self) -> Mount | None:
        return next(filter(is_purgeable, self._view.found.mounts.values()), None)

    def _note(self, uid: int, logout: float, logind: Logind) -> Incident | None:
        """Lists what a purge would have taken. Returns the incident, if that spared a job."""
        if not guard.logind_would_purge(logind):
            return None
        trio.from_thread.run_sync(self._spare.send_nowait, uid)
        listed = sweep.list_for(uid, logout, self._mount)
        if self._node_lock.guards():
            self._waiting.pop(uid, None)
            self._logout_times[uid] = clock.from_wall(logout)
            sweep.save(listed)
        if running := outliving_logins(self._processes.table(), uid):
            return rules.prevented(listed, running, self._users(uid), self._mount)
        return None

    def _users(self, uid: int) -> list[Process]:
        """Those seen to use something that the purge would have taken."""
        mounts = [self._mount.id] if self._mount else []
        census = self._censuses.count(mounts, Suspects(uids={uid}))
        objects = [item for item in census.ipc if item.uid == uid and not item.attached]
        waiting = ipc_users.waiters(objects, census.holders.table)
        for one in chain(*waiting.values()):  # the removal would have woken it with an error
            if one.uid == uid and one.workload and not one.workload.is_login:
                trio.from_thread.run_sync(self._account.saved, one, GUARD, "logind")
        return users_of_files(census, uid) + ipc_users.known(objects, census.holders.table, waiting)

    def _look_at_those_owed(self) -> None:
        view = self._view
        if view.guard.state is GuardState.NOT_NEEDED and self._node_lock.guards():
            sweep.cancel_all()
        owed = sweep.owed() if self._node_lock.guards() else []
        view.sweeps_owed = len(owed)
        self._logout_times = {uid: self._logout_time(uid) for uid in owed}
        table = self._processes.table() if owed else ProcessTable(())
        for uid in owed:
            self._note_new_work(uid, table)
        # The first census comes after what an interrupted sweep had moved aside is put back.
        gone = set(owed) - table.by_uid.keys() if view.census else set()
        self._waiting = {uid: waiting for uid, waiting in self._waiting.items() if uid in gone}
        self._opens.keep_only(gone)
        for uid in gone:
            self._consider(uid)
        wait = view.config.sweep_after
        view.sweeps_due = {uid: since + wait for uid, (_, since) in self._waiting.items()}
        view.set_blind_spot("sweep", self._opens.blind_spot)

    def _logout_time(self, uid: int) -> float:
        if uid in self._logout_times:
            return self._logout_times[uid]
        listed = sweep.load(uid)
        return clock.from_wall(listed.logout) if listed and listed.wanted is None else inf

    def _note_new_work(self, uid: int, table: ProcessTable) -> bool:
        """Whether the user has now been found to have started a process since the logout."""
        starts = [one.start_time for one in table.by_uid.get(uid, ())]
        latest = max(filter(None, [*starts, self._processes.last_start(uid)]), default=-inf)
        if latest < self._logout_times[uid]:
            return False
        if listed := sweep.load(uid):
            ledger, mount = self._view.ledger, self._mount
            index = ledger.indexes.get(mount.id) if ledger and mount else None
            families, entries = self._view.config.families, index.entries if index else {}
            sweep.update(rules.after_new_work(listed, families, entries))
        self._logout_times[uid] = inf
        self._waiting.pop(uid, None)
        return True

    def _consider(self, uid: int) -> None:
        listed, since = self._waiting.get(uid) or (sweep.load(uid), None)
        if not listed:
            sweep.cancel(uid)
            return
        config, mount, now = self._view.config, self._mount, clock.now()
        files = (item for item in listed.files.items() if stat.S_ISREG(item[1].mode))
        quiet = self._opens.look(uid, mount, files) if mount else {}
        # Exit records show a process that came and went between two looks.
        since = max(since or clock.now(), self._processes.last_exit.get(uid, 0.0))
        self._waiting[uid] = listed, since
        if now - since >= config.sweep_after:
            opened = {inode for inode, one in quiet.items() if one.seconds < config.sweep_after}
            plan = rules.plan(listed, mount, config.leak_keep, opened)
            if len(plan.later) < len(listed):
                self._sweep(plan)

    def _sweep(self, plan: rules.Plan) -> None:
        uid, mount = plan.now.uid, plan.now.mount
        del self._waiting[uid]  # whatever happens now, the wait begins again
        holders = sweeps.find_holders(mount)
        blind = holders.blind_spots or (mount and not sees_all_users(mount))
        back = uid in holders.table.by_uid or uid in self._view.logind.logged_in
        back |= self._note_new_work(uid, holders.table)
        # `guard off` or a stop may have come during the scan.
        if not (blind or back or self._node.is_stopping) and self._node_lock.guards():
            sweeps.carry_out(plan, holders, self._reporter.trail("the guard (guard.sweep_after)"))
