"""Takes each unlink by someone other than the creator to its verdict."""

import os
from collections import Counter
from collections.abc import Callable
from functools import cache
from math import inf

import trio

from shmguard import clock
from shmguard.model.holders import Holders
from shmguard.model.records import Process, Verdict
from shmguard.policy.exposure import outliving_logins
from shmguard.policy.orphans import has_ended
from shmguard.policy.removals import Removal
from shmguard.policy.verdict import Role, Unlink, Usage, harmed_holders, judge
from shmguard.service.duties import Alarm, in_thread, stopwatch
from shmguard.service.node import Node
from shmguard.service.removals import Removals
from shmguard.service.trackers import TrackerSearch
from shmguard.watch.deleted import DeletedNames
from shmguard.watch.holders import Suspects

_UNJUDGED_SECONDS = 300.0  # for how long a search that was cut short stays a blind spot
_MOST_SUSPECTS_PER_USER = 50_000
_LOGIND_UNIT = "unit:systemd-logind.service"

# An unlink, whether its creator ran at that moment, and its removal if the verdict is known.
_Suspect = tuple[Unlink | None, bool, Removal | None]


def _usage(unlink: Unlink, creator_ran: bool, holders: Holders) -> Usage:
    held_by, entry = holders.of((unlink.mount.device, unlink.inode)), unlink.entry
    # The probe comes a moment late, and the unlink itself may have killed the creator by then.
    running = [entry.creator] if entry.creator and creator_ran else []
    if entry.creator and entry.creator.workload:
        running += holders.table.main_process(entry.creator.workload)
    creator = None if entry.inferred else entry.creator
    ended = has_ended(creator, entry.uid, holders.table, unlink.mount)
    return Usage(held_by, tuple(running), ended and not (running or holders.blind_spots))


def _is_settled(unlink: Unlink, holders: Holders) -> bool:
    """Whether no further holder could change the verdict."""
    held_by = holders.of((unlink.mount.device, unlink.inode))
    return unlink.by_cleaning_tool and bool(harmed_holders(unlink, held_by))


class Unlinks:
    def __init__(self, node: Node, removals: Removals) -> None:
        self._node, self._view, self._ledger = node, node.view, node.ledger
        self._processes, self._removals = node.processes, removals
        self.trackers = TrackerSearch(node.ledger)
        self._alarm, self._urgent = Alarm(), Alarm(node.hurry)
        self._suspects: list[_Suspect] = []
        self._suspects_by_uid: Counter[int | None] = Counter()

    def _runs(self, process: Process | None) -> bool:
        return bool(process and self._processes.alive([process]))

    def _role(self, unlink: Unlink, actor: Process, creator_ran: bool) -> Role | None:
        if actor.pid == os.getpid():
            return Role.SHMGUARD
        if actor.pid == 1 and actor.comm == "systemd":
            return Role.INIT
        # A logind that has just restarted can purge before it has taken its bus name. Its
        # cgroup is as good a proof, because only root can put a process there.
        in_unit = actor.workload and actor.workload.runtime and actor.workload.name == _LOGIND_UNIT
        if actor.uid == 0 and (in_unit or actor.pid == self._view.logind.pid):
            return Role.LOGIND
        tracker, creator = self.trackers.find(actor), unlink.entry.creator
        # A creator's own tracker may run while the creator waits for it to finish.
        if tracker and creator and creator_ran and tracker.parent != creator.pid:
            return Role.TRACKER
        return None

    def take(self) -> None:
        """Judges what the ledger has gathered, and has it counted."""
        if unlinks := self._ledger.take_unlinks():
            runs = cache(self._runs)
            for unlink in unlinks:
                # A DataLoader's main process removes its workers' segments by the thousand.
                if self._judge(unlink, runs) is Verdict.PEER:
                    self._ledger.allow(unlink, Verdict.PEER)
        self._ledger.activity.publish()

    def _judge(self, unlink: Unlink, runs: Callable[[Process | None], bool]) -> Verdict | None:
        actor, creator = unlink.actor, unlink.entry.creator
        if actor is None:
            self._removals.note_unseen(unlink)
        else:
            tracker = self.trackers.find(actor)  # it has exited, and there may be no exit record
            unlink.actor = tracker or actor
            unlink.role = self._role(unlink, unlink.actor, tracker is not None and runs(creator))
        verdict = judge(unlink)
        if verdict is None:
            self._suspect(unlink, runs(creator), None)
            return None
        self._ledger.record(unlink, verdict)
        if verdict in (Verdict.PURGE, Verdict.FOREIGN):
            self._suspect(unlink, runs(creator), self._removals.add(unlink))
        return verdict

    def _suspect(self, unlink: Unlink | None, creator_ran: bool, removal: Removal | None) -> None:
        if unlink and unlink.actor and removal is None:
            if self._suspects_by_uid[unlink.actor.uid] >= _MOST_SUSPECTS_PER_USER:
                self._ledger.record(unlink, Verdict.UNKNOWN)
                return
            self._suspects_by_uid[unlink.actor.uid] += 1
            self._removals.suspected[unlink.actor.pid] += 1
            unlink.actor = self._processes.with_ancestors(unlink.actor)  # before they exit too
        if removal:
            removal.probes_awaited += 1
            if unlink and unlink.entry.creator and creator_ran:
                removal.hurt([unlink.entry.creator])
        self._suspects.append((unlink, creator_ran, removal))
        self._alarm.ring()
        if removal and removal.is_purge:
            self._node.hurry.tell()

    def _holders(self, unlinks: list[Unlink], *, everyone: bool) -> Holders:
        creators = {u.entry.creator.pid: clock.now() for u in unlinks if u.entry.creator}
        names = DeletedNames((u.mount.device, u.name) for u in unlinks if not u.inode)
        devices = {unlink.mount.device for unlink in unlinks}
        holders = self._processes.holders(devices, Suspects(creators, everyone=everyone), names)
        for unlink in unlinks:
            unlink.inode = unlink.inode or names.inode(unlink.mount.device, unlink.name)
        return holders

    def _find_holders(self, unlinks: list[Unlink]) -> Holders:
        holders = self._holders(unlinks, everyone=False)
        if holders.lag and not all(_is_settled(unlink, holders) for unlink in unlinks):
            holders = self._holders(unlinks, everyone=True)
        holders.index()  # here, so that the event loop need not make it
        return holders

    async def probe(self) -> None:
        """Finds who held the segments of the unlinks that are suspect."""
        while True:
            while self._suspects:
                suspects, self._suspects, watch = self._suspects, [], stopwatch()
                unlinks = [unlink for unlink, _, _ in suspects if unlink]
                try:
                    holders = await in_thread(self._find_holders, unlinks)
                finally:  # also if it fails, or every epilog would wait for their verdicts
                    waiting = [u.actor for u, _, known in self._suspects if u and not known]
                    self._suspects_by_uid = Counter(actor.uid for actor in waiting if actor)
                    self._removals.suspected = Counter(actor.pid for actor in waiting if actor)
                self._probed(suspects, holders)
                del suspects, unlinks, holders  # there may be very many
                await trio.sleep(min(cost := watch(), 1.0))  # any user can cause a probe
                await self._urgent.wait(4 * cost)
            was_blind = "probe" in self._view.blind_spots
            if not await self._alarm.wait(_UNJUDGED_SECONDS if was_blind else inf):
                self._view.set_blind_spot("probe", None)

    def _probed(self, suspects: list[_Suspect], holders: Holders) -> None:
        self._removals.table = holders.table
        for unlink, creator_ran, known in suspects:
            removal = known
            if removal:
                removal.probes_awaited -= 1
            if unlink is None:
                continue
            usage = _usage(unlink, creator_ran, holders)
            if removal is None:
                verdict = judge(unlink, usage) or Verdict.UNKNOWN
                if holders.blind_spots and not usage.holders and verdict is not Verdict.FOREIGN:
                    self._note_unjudged(holders)
                self._ledger.record(unlink, verdict)
                removal = self._removals.add(unlink) if verdict is Verdict.FOREIGN else None
            if removal:
                removal.hurt(harmed_holders(unlink, usage.holders) or usage.victims)
                if removal.is_purge and unlink.entry.creator is None and removal.uid is not None:
                    removal.maybe_hurt = removal.maybe_hurt or outliving_logins(
                        holders.table, removal.uid
                    )
                if removal.actor and self._removals.suspected[removal.actor.pid]:
                    self._urgent.ring()  # for the rest of the same sweep
        self._ledger.activity.publish()

    def _note_unjudged(self, holders: Holders) -> None:
        unseen = "; ".join(holders.blind_spots)
        what = f"whether a segment that was removed lately was in use. Not seen then: {unseen}"
        self._view.set_blind_spot("probe", what)

    def user_removed(self, uid: int, not_before: float) -> None:
        """logind has just purged this user. Call it with no file event left unread."""
        logind = self._processes.of(self._view.logind.pid) if self._view.logind.pid else None
        removal = self._removals.after_logout(logind, uid, not_before)
        seen = removal.segments > 0
        for unlink in self._removals.vanished_together(uid, not_before):
            removal.inferred, unlink.role = not seen, Role.LOGIND
            self._suspect(unlink, self._runs(unlink.entry.creator), self._removals.add(unlink))
        self._suspect(None, False, removal)  # for the processes that may have lost SysV objects
