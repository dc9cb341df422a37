"""Gathers unlinks into removals, ties them to logouts, and reports each once it is over."""

from collections import Counter, deque
from collections.abc import Hashable
from math import inf

from shmguard import clock
from shmguard.model.holders import ProcessTable
from shmguard.model.records import Process
from shmguard.policy import advice, removals
from shmguard.policy.exposure import is_purgeable, outliving_logins
from shmguard.policy.removals import Removal
from shmguard.policy.verdict import Role, Unlink
from shmguard.service.duties import Alarm
from shmguard.service.logouts import AtRisk
from shmguard.service.node import Node
from shmguard.watch.users import name_or_uid

_LONG_LIVED_SECONDS = 1.0
_UNSEEN_SECONDS = 5.0
_MOST_UNSEEN, _MOST_OWNERS = 16384, 32
_SWEEP_SECONDS = 0.5  # a purge's unlinks come this close before its UserRemoved


class Removals:
    def __init__(self, node: Node) -> None:
        self._view, self._ledger, self._ipc = node.view, node.ledger, node.ipc
        self._reporter, self._alarm, self.at_risk = node.reporter, Alarm(), AtRisk(node)
        self._open: dict[Hashable, Removal] = {}
        # The latest with no deleter, by owner, so that one user's storm does not hide a purge.
        self._unseen: dict[int | None, deque[tuple[float, Unlink]]] = {}
        self._told_until: dict[int | None, float] = {}  # by uid: the latest IPC loss reported
        self.suspected: Counter[int] = Counter()  # unlinks that await a verdict, by deleter
        self.table = ProcessTable(())  # from the last probe

    @property
    def is_judging(self) -> bool:
        return bool(self._open or self.suspected)

    def note_unseen(self, unlink: Unlink) -> None:
        uid = unlink.entry.uid
        if is_purgeable(unlink.mount) and (uid in self._unseen or len(self._unseen) < _MOST_OWNERS):
            self._unseen.setdefault(uid, deque(maxlen=_MOST_UNSEEN)).append((clock.now(), unlink))
            self._alarm.ring(_UNSEEN_SECONDS)

    def after_logout(self, logind: Process | None, uid: int, not_before: float) -> Removal:
        removal = self._removal(Role.LOGIND, logind, uid, (Role.LOGIND, uid))
        removal.last = clock.now()
        removal.logout = removal.logout or removal.last - (clock.wall() - not_before)
        return removal

    def _removal(
        self, role: Role | None, actor: Process | None, uid: int | None, key: Hashable
    ) -> Removal:
        if key not in self._open:
            now = clock.now()
            self._open[key] = Removal(actor, role, uid, now, now, clock.wall())
            self._alarm.ring()
        return self._open[key]

    def add(self, unlink: Unlink) -> Removal:
        actor, role, uid = unlink.actor, unlink.role, unlink.entry.uid
        key: Hashable = actor and actor.pid, uid, unlink.mount.id
        if role in (Role.LOGIND, Role.INIT):
            if uid is None:  # too young to have been looked at; systemd purges one id at a time
                uid = next((r.uid for r in reversed(self._open.values()) if r.role is role), None)
            key = role, uid
        removal = self._removal(role, actor, uid, key)
        if not removal.segments:
            gauge = self._view.gauges.get(unlink.mount.id)
            removal.space, removal.time = gauge.space if gauge else None, unlink.time
            removal.actor = actor or removal.actor
        removal.add(unlink, clock.now())
        if role is Role.LOGIND:
            removal.hurt(self.at_risk.users_of(unlink.name))
        return removal

    def vanished_together(self, uid: int, logout: float) -> list[Unlink]:
        """With no deleter seen: the user's names, if all that had lasted went just now."""
        since, old = logout - _SWEEP_SECONDS, clock.now() - _LONG_LIVED_SECONDS
        gone = [unlink for _, unlink in self._unseen.pop(uid, ()) if unlink.time >= since]
        index = self._ledger.indexes.get(gone[0].mount.id) if gone else None
        if not index or not any(unlink.entry.born < old for unlink in gone):
            return []
        entries = (entry for directory in index.top.tree() for entry in directory.entries.values())
        spared = any(e.uid == uid and e.born < old and not e.is_directory for e in entries)
        return [] if spared else gone

    def _add_ipc(self, removal: Removal) -> None:
        began = min(removal.opened, removal.logout or removal.opened)
        told_until = self._told_until.get(removal.uid, 0.0)
        for item, creator, last_seen, missed, lost_by in list(self._ipc.vanished):
            during = last_seen <= removal.last and missed >= began - _SWEEP_SECONDS
            if item.uid != removal.uid or item.attached or not during or missed <= told_until:
                continue
            self._told_until[removal.uid] = missed
            removal.add_ipc(item.name, creator)
            users = lost_by.known
            if not users and creator and creator.workload:
                users = self.table.main_process(creator.workload)
            removal.hurt(users)
            if not (users or item.pids or removal.maybe_hurt):  # the kernel names no user of it
                removal.maybe_hurt = lost_by.possible or outliving_logins(self.table, item.uid)
            removal.inferred |= not removal.segments  # no event shows who removed these

    async def report_when_over(self) -> None:
        while True:
            self.close_due()
            await self._alarm.wait(0.1 if self._open else _UNSEEN_SECONDS if self._unseen else inf)

    def close_due(self, *, everything: bool = False) -> None:
        now = clock.now()
        for key, removal in list(self._open.items()):
            more_coming = bool(removal.actor and self.suspected[removal.actor.pid])
            more_coming |= removal.is_purge and self._ipc.looked_at < removal.last
            if everything or removal.is_due(now, more_coming):
                del self._open[key]
                if removal.is_purge:
                    self._add_ipc(removal)
                if removal.names:
                    user = advice.ANY_USER if removal.uid is None else name_or_uid(removal.uid)
                    self._reporter.report(removals.describe(removal, self._view.logind, user))
        for uid, unseen in list(self._unseen.items()):
            while unseen and now - unseen[0][0] > _UNSEEN_SECONDS:
                unseen.popleft()
            if not unseen:
                del self._unseen[uid]
