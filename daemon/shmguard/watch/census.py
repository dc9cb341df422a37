"""Accounts for every used byte of each mount. It can block, so the event loop never runs it."""

import contextlib
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf

from shmguard import clock, text
from shmguard.config import Config
from shmguard.linux import cgroups, ipc, quotas, tree
from shmguard.model.census import Census, LeftoverIpc, MountCensus
from shmguard.model.families import Families
from shmguard.model.holders import Holders, ProcessTable
from shmguard.model.records import (
    NAMES_SHOWN,
    Ending,
    Entry,
    IpcObject,
    Left,
    Mount,
    MountFacts,
    MountId,
    Process,
    State,
    Workload,
)
from shmguard.model.segments import SegmentTable, Traits
from shmguard.policy import own_files, pods
from shmguard.policy.orphans import OrphanRule, has_ended, is_abandoned, is_outsider, may_go_on
from shmguard.watch import pod_runs
from shmguard.watch.exit_checks import ExitChecks
from shmguard.watch.held_files import HeldFiles
from shmguard.watch.holders import EVERYONE, Suspects
from shmguard.watch.inventory import Inventory
from shmguard.watch.opens import Opens
from shmguard.watch.processes import Processes
from shmguard.watch.sysv import IpcWatch
from shmguard.watch.users import is_system_user
from shmguard.watch.visibility import sees_all_users

_MOST_SINGLE = 5000  # segments that stand for themselves in the summaries of all mounts together
_LONGEST_UNWATCHED_SECONDS = 60.0  # between a file's last known use and the start of its watch


def _has_ended(
    creator: Process | None, owner: int, table: ProcessTable, mount: Mount | None = None
) -> bool:
    ended = has_ended(creator, owner, table, mount) and not may_go_on(creator, table, mount)
    return ended and not pod_runs.is_alive(creator.workload if creator else None)


def _with_holders(
    alike: Traits, holders: tuple[Process, ...], table: ProcessTable, mount: Mount
) -> Traits:
    if alike.state is not State.IDLE:
        return replace(alike, holders=holders)
    maker = None if alike.inferred and not alike.own else alike.creator
    ended = _has_ended(maker, alike.uid, table, mount)
    if not holders:
        return replace(alike, ended=ended)
    creator, inferred = (alike.creator, alike.inferred) if alike.creator else (holders[0], True)
    return replace(
        alike, state=State.HELD, holders=holders, ended=ended, creator=creator, inferred=inferred
    )


def _attribute(segments: SegmentTable, holders: Holders) -> None:
    by_inode, known = holders.index().get(segments.mount.device, {}), dict[object, Traits]()
    for row, (inode, alike) in enumerate(zip(segments.inodes, segments.traits, strict=True)):
        held_by = by_inode.get(inode, ())
        if (key := (alike, id(held_by))) not in known:
            known[key] = _with_holders(alike, held_by, holders.table, segments.mount)
        segments.traits[row] = known[key]


def _read_memory_limits(counted: MountCensus, table: ProcessTable) -> None:
    # Pages count against the cgroup that wrote them, whether or not it still holds the file.
    makers = {s.creator.workload for s in counted.summary if s.creator and not s.inferred}
    users = [user for maker in makers if maker for user in table.members(maker)[-1:]]
    users += (segment.holders[0] for segment in counted.summary if segment.holders)
    one_each = {user.workload: user for user in users}
    counted.memory = {user: one for user in one_each.values() if (one := cgroups.memory(user.pid))}
    if counted.memory:
        with contextlib.suppress(OSError), tree.reach(counted.mount) as fd:
            counted.filled_since = max(0, counted.space.free - tree.space(fd).free)


def _blind_spots(
    mounts: Iterable[MountCensus], holders: Holders, held_files: HeldFiles
) -> Iterator[str]:
    yield from holders.blind_spots
    if held_files.of_unknown_size:
        yield "the size of segments that are only mapped (needs CAP_SYS_ADMIN)"
    for counted in mounts:
        if counted.hidden_users:
            yield (
                f"who else uses {counted.mount}: it may be shared with processes outside this pid "
                "namespace. Run shmguard on the host, or with the host's (--pid=host, hostPID)"
            )
        if counted.cut_short:
            yield f"all of {counted.mount}: it has too many names to read in time"
        if counted.unread:
            directories = text.plural(len(counted.unread), "directory tree")
            yield f"all of {directories} in {counted.mount} (closed to us, or nested too deep)"


def _hidden_devices(all_facts: Iterable[MountFacts], holders: Holders) -> Iterator[int]:
    """Of mounts that lie under another, and that a process still uses."""
    for facts in (one for one in all_facts if one.covered):
        for pid, held in holders.by_pid.items():
            hidden = facts.covered.intersection(held.inodes)
            # In another mount namespace the lower one may still be on top.
            if (
                hidden
                and facts.mount
                and tree.identify_at(f"/proc/{pid}/root", facts.path) == facts.mount.id
            ):
                yield from hidden


def _leftover(item: IpcObject, watch: IpcWatch, table: ProcessTable) -> LeftoverIpc:
    creator, shared_at = watch.creators.get(item.id), watch.shared_at.get(item.id, -inf)
    ended, ending = _has_ended(creator, item.uid, table), watch.endings.get(item.id, Ending())
    return LeftoverIpc(item, creator, ended, clock.now() - shared_at, bool(ending.as_meant))


def _watch_opens(counted: MountCensus, rule: OrphanRule, opens: Opens, *, whole: bool) -> None:
    candidates = counted.segments.select(rule.is_candidate)
    files = ((s.name, s.stamp) for s in candidates if stat.S_ISREG(s.stamp.mode))
    slack = min(_LONGEST_UNWATCHED_SECONDS, rule.min_age / 10)
    counted.quiet = opens.look(counted.mount.id, counted.mount, files, slack, whole=whole)


def _note_holders(counted: MountCensus, holders: Holders) -> None:
    """Adds to the segments' records what no event tells: a mapping, and a hold that lasts."""
    mount, now = counted.mount, clock.now()
    by_inode, recorded = holders.index().get(mount.device, {}), dict[int, Entry]()
    # Held files that the walk did not list come last, and have no record.
    for inode, one in zip(counted.segments.inodes, counted.recorded, strict=False):
        if one and one.life and inode in by_inode:
            recorded[inode] = one
        if one and one.life and one.life.shared_at:
            counted.shared[inode] = now - one.life.shared_at
    counted.recorded = []
    for pid in {holder.pid for inode in recorded for holder in by_inode[inode]}:
        holder, held = holders.table.by_pid[pid], holders.by_pid[pid]
        mapped = set(held.mapped.get(mount.device, ()))
        for inode in held.inodes[mount.device]:
            if (entry := recorded.get(inode)) and entry.life:
                entry.life.mapped |= inode in mapped
                maker = entry.maker
                if maker and maker.pid != pid and is_outsider(holder, maker, mount):
                    entry.life.shared_at, counted.shared[inode] = now, 0


def _is_unheld(alike: Traits) -> bool:
    return alike.state is State.IDLE


def _end_past_runs(segments: SegmentTable, table: ProcessTable) -> None:
    """A pod outlives its containers, so its own end is not the only one."""
    mount, by_pod = segments.mount, dict[Workload, list[int]]()
    if not (mount.workload and mount.workload.is_pod):
        return
    for row in segments.rows(lambda alike: _is_unheld(alike) and not alike.ended):
        alike = segments.traits[row]
        maker = alike.creator.workload if alike.creator and not alike.inferred else None
        if (pod := maker or (None if mount.shared else mount.workload)) and pod.is_pod:
            by_pod.setdefault(pod, []).append(row)
    for pod, rows in by_pod.items():
        if containers := pod_runs.containers(pod, members := table.members(pod)):
            past = (row for row in rows if pods.is_of_past_run(segments[row], members, containers))
            segments.mark(past, ended=True)


def _mark_leftovers(counted: MountCensus, rule: OrphanRule) -> None:
    segments = counted.segments
    segments.mark(segments.rows(lambda alike: alike.ended and _is_unheld(alike)), left=Left.KEPT)
    segments.mark(replace(rule, at_once=True, on_request=True).rows(counted), left=Left.REAPABLE)
    segments.mark(rule.rows(counted), state=State.ORPHANED)
    trees = own_files.trees(counted, lambda alike: alike.ended, rule.keep)
    rows = (row for _, rows, why in trees if not why for row in rows)
    segments.mark((row for row in rows if segments.traits[row].left is Left.KEPT), freeable=True)


def _possible_users(mounts: Iterable[MountCensus], families: Families) -> Suspects:
    """Who could have come to use one of these libraries' files since they were last read.

    Others can at most have been handed a descriptor, and the remover's lease finds that.
    """
    uids = set[int]()
    for counted in mounts:
        for segment in counted.segments.select(lambda alike: families.by_name[alike.family].reap):
            if not stat.S_ISREG(segment.stamp.mode) or segment.stamp.mode & 0o077:
                return EVERYONE
            uids |= {0, segment.uid}
    return Suspects(uids=uids)


def take_census(
    mounts: Iterable[Mount],
    config: Config,
    *,
    seconds: float,
    entries: Mapping[MountId, Mapping[str, Entry]] | None = None,
    ipc_watch: IpcWatch | None = None,
    opens: Opens | None = None,
    reap_ipc: bool = True,
    facts: Sequence[MountFacts] = (),
    processes: Processes | None = None,
    suspects: Suspects = EVERYONE,
    only: Mapping[MountId, Collection[str]] | None = None,
    all_data: bool = False,
) -> Census:
    """`entries`, `ipc_watch` and `opens` are a daemon's. `seconds` bounds each stage.

    With no `processes` every process is read anew. On the mounts in `only`, it lists just
    those names, and suspects whoever could use them. With `all_data`, data sets are not summed up.
    """
    started, families = clock.now(), config.families
    counted: dict[MountId, MountCensus] = {}
    inventory, blind_spots = Inventory(families, started + seconds, all_data=all_data), []
    for mount in mounts:
        try:
            known = (entries or {}).get(mount.id, {})
            counted[mount.id] = inventory.count(mount, known, (only or {}).get(mount.id))
            counted[mount.id].hidden_users = not sees_all_users(mount)
        except FileNotFoundError:
            continue  # it ended meanwhile
        except OSError as error:
            blind_spots.append(f"the segments in {mount} ({error.strerror})")
    objects, ipc_watch = ipc.objects(), ipc_watch or IpcWatch()
    # Processes are read last, so that whoever made something listed above is among them.
    covered = {device for one in facts for device in one.covered}
    walked = {key: one for key, one in counted.items() if key not in (only or ())}
    if only is not None and not walked and not (all_data and any(only.values())):
        suspects = _possible_users(counted.values(), families)
    held_files, devices = HeldFiles(walked.values(), families), {key[0] for key in counted}
    holders = (processes or Processes()).holders(devices | covered, suspects, held_files, seconds)
    held_files.add_to_census()
    leftovers = [
        _leftover(item, ipc_watch, holders.table)
        for item in (objects if reap_ipc else ())
        if is_abandoned(item, holders.table, of_system_user=is_system_user(item.uid))
    ]
    blind_spots += _blind_spots(counted.values(), holders, held_files)
    census = Census(started, clock.wall(), counted, holders, objects, leftovers, {}, blind_spots)
    rule = OrphanRule(
        families, clock.now_for_ages(config.leak_min_age), config.leak_min_age, config.leak_keep
    )
    for one in counted.values():
        one.add_sums()
        _attribute(one.segments, holders)
        _note_holders(one, holders)
    holders.drop_index()
    complete = census.complete
    for one in counted.values():
        if complete:
            _end_past_runs(one.segments, holders.table)
            if opens:
                _watch_opens(one, rule, opens, whole=one.mount.id in walked)
            _mark_leftovers(one, rule)
        one.add_up(max(NAMES_SHOWN, _MOST_SINGLE // len(counted)))
        _read_memory_limits(one, holders.table)
        one.quotas, unread = quotas.read(one.mount, (segment.uid for segment in one.summary))
        census.blind_spots += unread
    if complete:
        census.orphaned_ipc = rule.ipc(leftovers)
        census.reapable_ipc = replace(rule, at_once=True, on_request=True).ipc(leftovers)
    census.hidden_devices.update(_hidden_devices(facts, holders))
    return census


def add_exits(census: Census, checks: ExitChecks, seconds: float, spare_cpu: float = inf) -> None:
    """Finds the holders that are exiting."""
    holders = census.holders
    exits = checks.look(holders, seconds, spare_cpu)
    if exits.missed:
        census.blind_spots.append(
            f"whether pid {text.listing(exits.missed)} is stuck in exit (no time left)"
        )
    census.exiting = {pid: how for pid, how in exits.results.items() if how}
    census.unanswered = {*exits.missed, *(holders.table.by_pid.keys() - holders.by_pid.keys())}
