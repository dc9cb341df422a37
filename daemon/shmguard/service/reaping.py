"""The daemon's reaps: those that a command asks for, `leaks.reap` and `remedies.reclaim`."""

import contextlib
import os
from collections.abc import Collection
from itertools import islice
from math import inf

import trio

from shmguard import clock
from shmguard.act import aside, sweep
from shmguard.commands import reap
from shmguard.model.kinds import Kind
from shmguard.model.order import Order
from shmguard.model.records import MountId, Process
from shmguard.policy import reclaim as rules
from shmguard.policy.exposure import is_purgeable
from shmguard.policy.reap import plan
from shmguard.service.census import Censuses
from shmguard.service.duties import Alarm, in_thread, stopwatch, until_tick
from shmguard.service.node import Node
from shmguard.watch.holders import Suspects

_RECLAIM = Order(apply=True, now=True, reclaim=True)
# A mount can be short of room for days. With no sign of a change, counts take 1% of a core.
_RECOUNT_SECONDS, _RECOUNT_SHARE, _LONGEST_RECOUNT_SECONDS = 4.0, 0.01, 60.0
_MOST_FOLLOWED = 256
_LEAKS_SHARE = 0.05  # of a core


class Reaping:
    def __init__(self, node: Node, censuses: Censuses) -> None:
        self._node, self._view, self._censuses = node, node.view, censuses
        self._whole_mounts = trio.Lock()  # one such reap at a time, for their memory's sake
        self._relieved_at: dict[MountId, float] = {}
        self.restored = trio.Event()

    async def restore(self) -> None:
        """The last run may have been killed in the middle of a deletion."""
        trail = self._node.reporter.trail("the daemon, as it started")
        for mount in self._censuses.mounts(None) if os.geteuid() == 0 else ():
            if (names := await in_thread(aside.restore, mount, trail)) and is_purgeable(mount):
                await in_thread(sweep.note_put_back, mount, names)
        self.restored.set()

    async def reap(
        self, order: Order, only: Collection[MountId] | None, requested_by: str, *, sysv: bool
    ) -> reap.Report:
        node, censuses = self._node, self._censuses
        await self.restored.wait()
        async with contextlib.nullcontext() if order.workload else self._whole_mounts:
            report = await in_thread(
                lambda: reap.in_daemon(
                    order,
                    node.reporter.trail(requested_by),
                    censuses.mounts(only),
                    node.view.config,
                    ledger=node.ledger,
                    ipc_watch=node.ipc,
                    opens=censuses.opens,
                    processes=node.processes,
                    sysv=node.is_whole and sysv,
                    stopping=lambda: node.is_stopping,
                )
            )
        if report.overstaying:
            censuses.stuck.note_ended(report.overstaying)  # the next census starts their clock
        if report.overstaying or report.removed:
            censuses.note_change()
        return report

    async def reap_leaks(self) -> None:
        view, counted = self._view, Alarm(self._node.counted)
        while True:
            leaks = any(one.kind is Kind.LEAK for one in view.conditions.active())
            is_wanted = leaks and view.config.leak_reap and view.census and view.census.complete
            if is_wanted and await in_thread(self._node.lock.holds):
                cost = stopwatch()
                await self.reap(Order(apply=True), None, "the daemon (leaks.reap)", sysv=True)
                await trio.sleep(cost() / _LEAKS_SHARE)  # any user can have a census taken
            await counted.wait()

    async def reclaim(self) -> None:
        """While room is short, reaps what workloads leave as soon as they end."""
        node, reloaded = self._node, Alarm(self._node.reloaded)
        counted: object = None  # what was short at the last count, and who used it then
        last_users, recount_at = set[Process](), -inf
        while True:
            while not self._view.config.reclaim:
                await reloaded.wait()
            mounts, sysv = self._short_of_room()
            indexes = filter(None, map(node.ledger.indexes.get, mounts))
            state = mounts, sysv, {workload for index in indexes for workload in index.workloads}
            if not ((mounts or sysv) and await in_thread(node.lock.may_remedy)):
                counted, recount_at = None, inf
            elif (
                state != counted
                or clock.now() >= recount_at
                or node.processes.alive(last_users) != last_users
            ):
                cost, counted = stopwatch(), state
                last_users, recount_at = await self._reclaim(mounts, sysv=sysv)
                await trio.sleep(min(10 * cost(), 2.0))
            await reloaded.wait(min(until_tick(), max(0.1, recount_at - clock.now())))

    def _short_of_room(self) -> tuple[set[MountId], bool]:
        """The mounts that are, and whether SysV is."""
        view, since = self._view, clock.now() - rules.LATELY_SECONDS
        self._relieved_at = {key: at for key, at in self._relieved_at.items() if at > since}
        active = view.conditions.active()
        short = (
            key
            for key, gauge in view.gauges.items()
            if rules.is_short(gauge, view.config, lately=key not in self._relieved_at)
        )
        return {*rules.near_memory_limit(active), *short}, rules.near_sysv_limit(active)

    async def _reclaim(self, mounts: set[MountId], *, sysv: bool) -> tuple[set[Process], float]:
        """Returns the processes whose end may free more, and when to count again anyway."""
        began, config = clock.now(), self._view.config
        census = await in_thread(lambda: self._censuses.count(mounts, Suspects(), sysv=sysv))
        watched_at = clock.now() + rules.seconds_until_watched(census)
        last_users = set(islice(dict.fromkeys(rules.last_users(census)), _MOST_FOLLOWED))
        # This count proves nothing. It only tells whether a proof is worth its cost.
        now = clock.now_for_ages(config.leak_min_age)
        if census.complete and (await in_thread(plan, census, config, _RECLAIM, now)).deletions:
            report = await self.reap(_RECLAIM, mounts, "the daemon (remedies.reclaim)", sysv=sysv)
            if report.removed:
                self._relieved_at |= dict.fromkeys(census.mounts, clock.now())
        pause = max(_RECOUNT_SECONDS, (clock.now() - began) / _RECOUNT_SHARE)
        return last_users, min(watched_at, began + min(pause, _LONGEST_RECOUNT_SECONDS))
