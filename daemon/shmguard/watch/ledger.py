"""Tracks the names on all mounts from file events, and hands on the unlinks that need a verdict."""

import os
import stat
from collections import defaultdict
from collections.abc import Sequence

from shmguard import clock
from shmguard.linux.events import (
    CREATE,
    DELETE,
    IS_DIR,
    MOVED_FROM,
    MOVED_TO,
    OVERFLOW,
    Event,
    EventSource,
)
from shmguard.linux.fanotify import inode_in
from shmguard.model.deletion import original_name
from shmguard.model.families import OTHER, Families, Family
from shmguard.model.records import HOST, Entry, Life, Mount, MountId, Process, Verdict
from shmguard.policy.space import GPU_FAMILIES, TENSORS
from shmguard.policy.verdict import Unlink
from shmguard.watch.activity import CREATED, RENAMED, Action, Activity
from shmguard.watch.attaches import SHARED_MEMORY_FAMILIES
from shmguard.watch.directories import Directories
from shmguard.watch.names import Directory, NameIndex, Quotas
from shmguard.watch.processes import Processes
from shmguard.watch.rechecks import Rechecks
from shmguard.watch.renames import Leaving, Renames

_USER_KEPT_SECONDS = 60.0
_RESCAN_SECONDS = 600.0
_MOST_USERS = 4096  # of one mount
_MAKER_KEPT_SECONDS, _MOST_MAKERS = 5.0, 100_000
_BOTH = CREATE | DELETE
_STEPS = (CREATE, MOVED_TO, MOVED_FROM, DELETE)


# One process's unlinks on one mount that need no new verdict, by the id of the segment's creator,
# its family and its owner. The action keeps the creator alive, so no other can get that id.
_Allowed = dict[tuple[int, str | None, int | None], Action]


class _Visit:
    """One process in one directory, during one batch: what all those events have in common."""

    __slots__ = ("actor", "allowed", "directory", "made", "prefix")

    def __init__(self, directory: Directory, actor: Process | None, allowed: _Allowed) -> None:
        self.directory, self.prefix = directory, directory.path("")
        self.actor, self.allowed = actor, allowed
        self.made: dict[str, tuple[Action, Action]] = {}  # by family: a create, and its own unlink

    def begin_family(self, family: str) -> tuple[Action, Action]:
        actor = self.actor
        same = family, self.directory.index.mount, actor.uid if actor else None, actor, actor
        self.made[family] = Action(CREATED, *same), Action(Verdict.OWN, *same)
        return self.made[family]


def _action(unlink: Unlink, verdict: Verdict) -> Action:
    entry = unlink.entry
    return Action(verdict, unlink.family.name, unlink.mount, entry.uid, unlink.actor, entry.creator)


class Ledger:
    def __init__(self, source: EventSource, processes: Processes, families: Families) -> None:
        self.families = families
        self.indexes: dict[MountId, NameIndex] = {}
        self.directories = Directories(source, self._old_entry, self._vanished)
        self.rechecks = Rechecks(self.directories)
        self.activity = Activity()
        self.overflows = 0
        self.remembered: dict[tuple[MountId, str, int], Process] = {}  # creators, from the last run
        self.remembered_lives: dict[tuple[MountId, int], Life] = {}  # by inode
        self.last_shared = 0.0  # when a workload last opened another's segment
        # The caller resets these five.
        self.touched: set[NameIndex] = set()
        self.new_workload = False  # one has begun to use a mount
        self.new_families: set[str] = set()  # of the names that were made
        self.new_shared_memory = False  # a name was made that could be a Python SharedMemory
        self.new_demand = False  # a mount has its first GPU job's segment, or a new sharer
        self._source, self._processes, self._quotas = source, processes, Quotas()
        self.grown: list[Directory] = []  # those with names for `Directory.take_new`
        self._unlinks: list[Unlink] = []
        self._renames = Renames(self.directories.discard_soon)
        self._visits: dict[tuple[bytes, int], _Visit] = {}
        self._allowed: defaultdict[tuple[Process | None, Mount], _Allowed] = defaultdict(dict)
        self._doubted: set[bytes] = set()  # tokens of files whose events may be out of order
        # Where events have no file id, a create can hide in an earlier "created and removed".
        self._last_makers: dict[tuple[Directory, str], tuple[float, Process]] = {}

    def add(self, mount: Mount) -> None:
        """Raises OSError if the mount is gone or cannot be watched."""
        index = NameIndex(mount, self._quotas, self.directories.discard_soon, self.grown)
        self.directories.add(index)
        self.indexes[mount.id] = index

    def drop(self, mount_id: MountId) -> None:
        self.directories.drop(self.indexes.pop(mount_id))

    @property
    def has_work(self) -> bool:
        return self.directories.has_work or self.rechecks.has_work

    def tidy(self, *, caught_up: bool = True) -> bool:
        """Does a little of the work that reads the mounts. Returns whether a scan goes on."""
        scanning = self.directories.step(caught_up=caught_up)
        if caught_up:
            self.rechecks.settle()
        return scanning

    def take_unlinks(self) -> list[Unlink]:
        """Those by someone other than the creator. Each is to be passed to `record`."""
        unlinks, self._unlinks = self._unlinks, []
        return unlinks

    def record(self, unlink: Unlink, verdict: Verdict) -> None:
        self.activity.add(_action(unlink, verdict), unlink.name)

    def allow(self, unlink: Unlink, verdict: Verdict) -> None:
        """Until the next `prune`, unlinks like this one get its verdict and are not handed on."""
        case = id(unlink.entry.creator), unlink.family.name, unlink.entry.uid
        self._allowed[unlink.actor, unlink.mount][case] = _action(unlink, verdict)

    def apply(self, events: list[Event]) -> None:
        """The hot path. It serves plain creates and allowed unlinks itself."""
        now, match = clock.now(), self.families.match
        log_action, log_name = self.activity.actions.append, self.activity.names.append
        visit, last_key, last_pid = None, b"", 0
        for mask, key, base, pid, token in events:
            if visit is None or pid != last_pid or key != last_key:
                visit = self._visits.get((key, pid)) or self._visit(key, pid)
                if visit is None:
                    if mask & OVERFLOW:
                        self._overflowed()
                    continue
                directory, actor, last_key, last_pid = visit.directory, visit.actor, key, pid
            name, entry = visit.prefix + base, directory.entries.get(base)
            if mask == DELETE and entry and not entry.is_directory:
                if action := visit.allowed.get((id(entry.creator), entry.family, entry.uid)):
                    directory.pop(base)
                    log_action(action)
                    log_name(name)
                else:
                    self._unlink(directory, base, actor, token)
            elif (mask == CREATE or mask == _BOTH) and actor and not entry:  # noqa: SIM109
                family, inode = match(name), inode_in(token)
                created, unlinked = visit.made.get(family.name) or visit.begin_family(family.name)
                # tmpfs counts its inodes up, so an older one has had another name before.
                if inode > directory.index.newest_inode:
                    directory.index.newest_inode = inode
                elif inode:
                    self._doubt(directory.index, inode, token)
                elif not family.pattern.groupindex:  # a name with a pid in it is used only once
                    self._doubt(directory.index, inode, token)
                    self._note_maker(directory, base, actor)
                log_action(created)
                log_name(name)
                if mask == _BOTH:  # most of a DataLoader's events
                    log_action(unlinked)
                    log_name(name)
                    continue
                directory.add(base, entry := Entry(actor, actor.uid, now, now, inode, family.name))
                # Root may give a file away. Anyone else's is their own, and needs no stat.
                if not inode or actor.uid is None or (actor.uid == 0 and family is OTHER):
                    self.rechecks.expect(directory, base, entry)
            elif mask == DELETE:
                self._unlink(directory, base, actor, token)
            else:
                self._change(visit, base, mask, token)
                visit = None  # a directory may have moved
        self._end_batch(events, now)

    def _visit(self, key: bytes, pid: int) -> _Visit | None:
        directory = self.directories.by_key.get(key) or self.directories.catch_all_for(key)
        if directory is None:
            return None
        self.touched.add(directory.index)
        actor = self._processes.of(pid) if pid else None
        allowed = self._allowed[actor, directory.index.mount]
        visit = self._visits[key, pid] = _Visit(directory, actor, allowed)
        return visit

    def _doubt(self, index: NameIndex, inode: int, token: bytes) -> None:
        self._doubted.add(token)
        if index.newest_inode - inode > 2**31:  # the count has wrapped
            index.newest_inode = inode

    def _note_maker(self, directory: Directory, base: str, maker: Process) -> None:
        if len(self._last_makers) < _MOST_MAKERS or (directory, base) in self._last_makers:
            self._last_makers[directory, base] = clock.now(), maker

    def _last_maker(self, directory: Directory, base: str) -> Process | None:
        return self._last_makers.get((directory, base), (0, None))[1]

    def _end_visits(self, now: float) -> None:
        for visit in self._visits.values():
            if visit.actor and visit.made:
                self._note_creator(visit.directory, visit.actor, set(visit.made), now)
        self._visits.clear()

    def _end_batch(self, events: list[Event], now: float) -> None:
        self._end_visits(now)
        for _, key, base, _, token in events if self._doubted else ():
            if token in self._doubted and (directory := self.directories.by_key.get(key)):
                self.rechecks.verify(directory, base)
        self._doubted.clear()
        self.directories.end_batch()

    def _note_creator(
        self, directory: Directory, who: Process, families: set[str], now: float
    ) -> None:
        index = directory.index
        self._note_families(index, families)
        self.new_families |= families
        if TENSORS in families and who.pid not in index.sharers:
            index.sharers[who.pid], self.new_demand = who, True
        if who.workload not in index.workloads:
            index.workloads.add(who.workload)
            self.new_workload = True
        if len(index.users) < _MOST_USERS or who.pid in index.users:
            index.users[who.pid] = now, who
        if directory is index.top and not families.isdisjoint(SHARED_MEMORY_FAMILIES):
            self.new_shared_memory = True

    def _note_families(self, index: NameIndex, families: set[str]) -> None:
        self.new_demand |= not GPU_FAMILIES.isdisjoint(families - index.families)
        index.families |= families

    def _overflowed(self) -> None:
        self.overflows += 1
        self.directories.rescan(self.indexes.values())

    def _change(self, visit: _Visit, base: str, mask: int, token: bytes) -> None:
        directory, actor = visit.directory, visit.actor
        is_directory, inode = bool(mask & IS_DIR), inode_in(token)
        pairing = token or (actor.pid if actor else 0)
        old = directory.entries.get(base)
        if self._source.sees_pids:  # only fanotify merges events
            self._doubted.add(token)
        # A merged event has lost its order. If an older file had the name, that one went first.
        steps: Sequence[int] = _STEPS
        if old and inode and old.inode == inode:  # renamed away and back
            steps = CREATE, MOVED_FROM, MOVED_TO, DELETE
        elif old and not token and not old.counted_early:
            steps = _STEPS[::-1]
        for step in steps:
            if not mask & step:
                continue
            if step == CREATE:
                entry = self._create(directory, base, actor, inode, is_directory)
                if actor and not token:
                    self._note_maker(directory, base, actor)
                if directory.put(base, entry) and is_directory:
                    self.directories.attach(directory, base, self._new_entry, token=token)
            elif step == MOVED_FROM:
                moved = directory.directories.pop(base, None)
                leaving = Leaving(directory.path(base), directory.remove(base), moved)
                self._renames.leave(pairing, leaving)
            elif step == MOVED_TO:
                self._arrive(directory, base, actor, self._renames.arrive(pairing), is_directory)
            elif is_directory:
                directory.remove(base)
            else:
                self._unlink(directory, base, actor, token)
        if is_directory and mask & (MOVED_FROM | MOVED_TO):
            self._end_visits(clock.now())  # their paths may have changed

    def _unlink(self, directory: Directory, base: str, actor: Process | None, token: bytes) -> None:
        if (entry := directory.remove(base)) is None:
            maker = self._last_maker(directory, base)
            entry = Entry(maker, maker.uid if maker else None, 0.0, 0.0)
        name, inode = directory.path(base), entry.inode or inode_in(token)
        family = self.families.by_name.get(entry.family or "") or self.families.match(name)
        unlink = Unlink(directory.index.mount, name, family, actor, entry, inode, clock.wall())
        if actor and entry.creator and entry.creator.is_same(actor):
            self.record(unlink, Verdict.OWN)
            self.allow(unlink, Verdict.OWN)
        else:
            unlink.name = original_name(name)
            self._unlinks.append(unlink)

    def _vanished(self, directory: Directory, base: str, entry: Entry) -> None:
        """A name is gone, and its event was lost."""
        if not entry.is_directory:
            name = directory.path(base)
            what = directory.index.mount, name, self.families.match(name)
            self._unlinks.append(Unlink(*what, None, entry, entry.inode, clock.wall()))

    def _create(
        self, directory: Directory, base: str, actor: Process | None, inode: int, is_directory: bool
    ) -> Entry:
        mount, name, now = directory.index.mount, directory.path(base), clock.now()
        family = self.families.match(name, is_directory)
        creator = actor or self._guess_creator(mount, name, family)
        inferred, uid = actor is None and creator is not None, creator.uid if creator else None
        entry = Entry(creator, uid, now, now, inode, family.name, is_directory, inferred)
        self.rechecks.expect(directory, base, entry)
        directory.index.newest_inode = max(directory.index.newest_inode, inode)
        families = set() if is_directory else {family.name}
        self._note_families(directory.index, families)
        if creator:
            self._note_creator(directory, creator, families, now)
        old = directory.entries.get(base)
        if not is_directory and not (old and old.counted_early):
            note = "inferred" if inferred else None
            self.activity.add(
                Action(CREATED, family.name, mount, uid, creator, creator, note), name
            )
        return entry

    def _guess_creator(self, mount: Mount, name: str, family: Family) -> Process | None:
        pid = family.pid_in(name)
        process = self._processes.of(pid) if pid and pid < 2**31 else None
        if process is None or process.comm is None:
            return None
        # The number is from the creator's pid namespace, and may be a stranger's in ours.
        return process if mount.scope == HOST or process.workload == mount.workload else None

    def _old_entry(self, directory: Directory, base: str, status: os.stat_result) -> Entry:
        index, is_directory = directory.index, stat.S_ISDIR(status.st_mode)
        name = original_name(directory.path(base))
        self._note_families(index, {family := self.families.match(name, is_directory).name})
        index.newest_inode = max(index.newest_inode, status.st_ino)
        creator, now = self.remembered.get((index.mount.id, name, status.st_ino)), clock.now()
        creator = creator or self._last_maker(directory, base)
        entry = Entry(creator, status.st_uid, 0.0, now, status.st_ino, family, is_directory)
        entry.life = self.remembered_lives.get((index.mount.id, status.st_ino))
        return entry

    def _new_entry(self, directory: Directory, base: str, status: os.stat_result) -> Entry:
        """For what was made in a new directory before we could follow it."""
        entry = self._create(directory, base, None, status.st_ino, stat.S_ISDIR(status.st_mode))
        entry.counted_early = True
        return entry

    def _arrive(
        self,
        directory: Directory,
        base: str,
        actor: Process | None,
        left: Leaving,
        is_directory: bool,
    ) -> None:
        now, name = clock.now(), original_name(directory.path(base))
        entry = left.entry or Entry(None, None, now, now, is_directory=is_directory)
        entry.seen, entry.family = now, self.families.match(name, is_directory).name
        self.rechecks.expect(directory, base, entry)
        if name != original_name(left.name):  # or it is a step of shmguard's own deletion
            what = RENAMED, entry.family, directory.index.mount, entry.uid
            self.activity.add(Action(*what, actor, entry.creator, left.name), name)
        if directory.put(base, entry) and is_directory:
            self.directories.attach(directory, base, self._new_entry, moved=left.directory)
        elif left.directory:
            self.directories.discard_soon(left.directory)

    def prune(self) -> None:
        now = clock.now()
        self._renames.prune()
        self._allowed.clear()
        makers, oldest = self._last_makers.items(), now - _MAKER_KEPT_SECONDS
        self._last_makers = {name: made for name, made in makers if made[0] > oldest}
        self.directories.end_batch()
        for index in self.indexes.values():
            if index.blind_spot and now - index.scanned_at > _RESCAN_SECONDS:
                self.directories.rescan([index])  # its cause may have passed
            if index.elsewhere.entries:
                self.directories.discard(index.elsewhere)
            users, index.sharers = index.users.items(), {}
            index.users = {pid: seen for pid, seen in users if now - seen[0] < _USER_KEPT_SECONDS}
            index.workloads = {user.workload for _, user in index.users.values()}
