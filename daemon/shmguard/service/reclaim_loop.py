"""remedies.reclaim: while room is short, reaps what workloads leave as soon as they end."""

from itertools import islice
from math import inf

from shmguard import clock
from shmguard.model.order import Order
from shmguard.model.records import MountId, Process
from shmguard.policy import reap
from shmguard.policy import reclaim as rules
from shmguard.service.census_loop import CensusLoop, Scope
from shmguard.service.loop import Parts, Worker
from shmguard.service.node_lock import NodeLock
from shmguard.watch.holders import Suspects
from shmguard.watch.ledger import Ledger
from shmguard.watch.processes import Processes
from shmguard.watch.view import View

_ORDER = Order(apply=True, now=True, reclaim=True)
_LOOK_SECONDS = 1.0
# A mount can be short of room for days. With no sign of a change, counts take 1% of a core.
_RECOUNT_SECONDS, _RECOUNT_SHARE = 4.0, 0.01
_LONGEST_PAUSE_SECONDS = 60.0
_MOST_KEEPERS = 256


class ReclaimLoop:
    def __init__(
        self, parts: Parts, view: View, ledger: Ledger, census_loop: CensusLoop, node_lock: NodeLock
    ) -> None:
        self._view, self._ledger = view, ledger
        self._census_loop, self._node_lock = census_loop, node_lock
        self._counted: object = None  # the scope of the last count, and who used it then
        self._keepers: set[Process] = set()
        self._recount_at = -inf
        self._relieved_at: dict[MountId, float] = {}
        self.worker = Worker(parts, "reclaim", self._step, rest=lambda cost: min(10 * cost, 2.0))

    def _short_of_room(self) -> Scope:
        view, since = self._view, clock.now() - rules.LATELY_SECONDS
        self._relieved_at = {key: at for key, at in self._relieved_at.items() if at > since}
        active, relieved = view.conditions.active(), self._relieved_at
        mounts = rules.near_memory_limit(active) | {
            key
            for key, gauge in dict(view.gauges).items()
            if rules.is_short(gauge, view.config, lately=key not in relieved)
        }
        return Scope(frozenset(mounts), sysv=rules.near_sysv_limit(active))

    def _step(self) -> float:
        if not self._view.config.reclaim:
            return 3600
        scope = self._short_of_room()
        if not ((scope.mounts or scope.sysv) and self._node_lock.may_remedy()):
            self._counted = None
            return _LOOK_SECONDS
        indexes = filter(None, map(self._ledger.indexes.get, scope.mounts or ()))
        state = scope, {workload for index in indexes for workload in list(index.workloads)}
        if (
            state != self._counted
            or clock.now() >= self._recount_at
            or Processes.alive(self._keepers) != self._keepers
        ):
            self._reclaim(scope)
            self._counted = state
        return min(_LOOK_SECONDS, max(0.1, self._recount_at - clock.now()))

    def _reclaim(self, scope: Scope) -> None:
        began, config = clock.now(), self._view.config
        census = self._census_loop.count_in(scope, Suspects())
        watched_at = clock.now() + rules.seconds_until_watched(census)
        self._keepers = set(islice(dict.fromkeys(rules.keepers(census)), _MOST_KEEPERS))
        now = clock.now_for_ages(config.leak_min_age)
        # This count proves nothing. It only tells whether a proof is worth its cost.
        if census.complete and reap.plan(census, config, _ORDER, now).deletions:
            report = self._census_loop.reap_in(scope, _ORDER, "the daemon (remedies.reclaim)")
            if report.removed:
                self._relieved_at |= dict.fromkeys(census.mounts, clock.now())
        pause = max(_RECOUNT_SECONDS, (clock.now() - began) / _RECOUNT_SHARE)
        self._recount_at = min(watched_at, began + min(pause, _LONGEST_PAUSE_SECONDS))
