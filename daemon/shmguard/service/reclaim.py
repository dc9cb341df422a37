"""Hears of the end of each workload that may leave something, and finds what it has left."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from math import inf

import trio

from shmguard import clock, text
from shmguard.act.audit import Intent, Trail
from shmguard.model.census import Census
from shmguard.model.kinds import Remedy
from shmguard.model.order import Order
from shmguard.model.records import MountId, Process
from shmguard.policy import leftovers
from shmguard.policy import reclaim as rules
from shmguard.policy.reap import Page, plan
from shmguard.service.census import Censuses
from shmguard.service.duties import until_tick
from shmguard.service.node import Node
from shmguard.service.reaping import Reaping
from shmguard.service.remedies import Change, Rule
from shmguard.watch.holders import Suspects

_ORDER = Order(apply=True, now=True, reclaim=True)
_MOST_FOLLOWED = 256  # on one mount
_SECOND_COUNT_SECONDS = 2.0  # a runtime records a container's end a moment after it

_Place = MountId | None  # None for SysV segments


class Reclaim(Rule):
    remedy = Remedy.RECLAIM

    def __init__(self, node: Node, censuses: Censuses, reaping: Reaping) -> None:
        super().__init__(node, node.counted)
        self._censuses, self._reaping = censuses, reaping
        self._followed: dict[_Place, set[Process]] = {}  # while they all run, nothing is left
        self._count_at: dict[_Place, float] = {}
        self._sysv: dict[int, Process] = {}  # the creators that have been taken up
        self._taken = 0.0  # when the last regular census began that has been

    def look(self) -> Iterator[Change]:
        census = self.view.census
        if not self.is_on:
            yield from self._would(census) if census else ()
            return
        if census and census.started != self._taken:
            self._taken = census.started
            yield from self._changes(census, {*census.mounts, None})
        if due := self._due():
            mounts = set(filter(None, due))
            yield from self._changes(self._censuses.count(mounts, Suspects(), sysv=True), due)
        self.look_again(min([clock.now() + until_tick(), *self._count_at.values()]) - clock.now())

    def _due(self) -> set[_Place]:
        """Where a workload may have ended."""
        indexes, now = dict(self.node.ledger.indexes), clock.now()
        known_ids, self._sysv = self._sysv, dict(self.node.ipc.creators)
        makers: dict[_Place, list[Process | None]] = {
            None: [one for key, one in self._sysv.items() if key not in known_ids]
        }
        for mount_id, index in indexes.items():
            makers[mount_id] = [index.makers.popitem()[1] for _ in range(len(index.makers))]
        self._followed = {key: self._followed.get(key, set()) for key in makers}
        due = {key for key, at in self._count_at.items() if at <= now}
        self._count_at = {key: at for key, at in self._count_at.items() if at > now}
        alive = self.node.processes.alive(set[Process]().union(*self._followed.values()))
        for key, followed in self._followed.items():
            if not followed <= alive or (None in makers[key] and not followed):
                due.add(key)
                self._count_at.setdefault(key, now + _SECOND_COUNT_SECONDS)
            known = set(map(rules.unit_of, followed))
            new = {rules.unit_of(one): one for one in makers[key] if one}
            followed.update(one for unit, one in new.items() if unit not in known)
        return due

    def _changes(self, census: Census, places: set[_Place]) -> Iterator[Change]:
        """The census proves nothing. It only tells whether a proof is worth its cost."""
        for key in places:
            counted, before = key and census.mounts.get(key), self._followed.get(key, ())
            users = rules.last_users(census, counted or None, before)
            self._followed[key] = set(islice(dict.fromkeys(users), _MOST_FOLLOWED))
            if counted and (wait := rules.seconds_until_watched(counted)) < inf:
                self._count_at[key] = clock.now() + wait
        if pages := self._deletions(census):
            mounts = {page.segments.mount.id for page in pages if page.segments}
            yield Change(Intent(self.remedy, "remove leftovers"), partial(self._reap, mounts))

    def _deletions(self, census: Census) -> Sequence[Page]:
        if not (census.complete and rules.has_leftovers(census)):
            return []
        config, order = self.view.config, _ORDER._replace(apply=self.is_on)
        return plan(census, config, order, clock.now_for_ages(config.leak_min_age)).deletions

    def _reap(self, mounts: set[MountId], _: Trail) -> None:
        by = "the daemon (remedies.reclaim)"
        trio.from_thread.run(partial(self._reaping.reap, _ORDER, mounts, by, sysv=True))

    def _would(self, census: Census) -> Iterator[Change]:
        for one in leftovers.notable(rules.among(self._deletions(census))):
            where = one.mount or "SysV shared memory"
            what = f"remove {text.size(one.size)} from {where}, left by {one.maker}"
            intent = Intent(self.remedy, what, one.mount, one.uid, size=one.size)
            fault = one.mount and one.mount.id, one.workload, one.uid
            yield Change(intent, partial(self._reap, set()), fault, one.workload)
