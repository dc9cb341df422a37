"""Follows the processes that share tensors. Each tensor takes a mapping, and often a descriptor."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf

from shmguard.act import remedies as act
from shmguard.act.audit import Intent, Trail
from shmguard.linux import limits, procfs
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Remedy
from shmguard.model.records import Mount, Process
from shmguard.policy import limits as rules
from shmguard.policy.space import TENSORS
from shmguard.service.account import Account
from shmguard.service.node import Node
from shmguard.service.remedies import Change, Rule
from shmguard.service.sysctls import Sysctls
from shmguard.watch import timed_reads
from shmguard.watch.processes import Processes

_MOST_SHARERS, _MOST_SIBLINGS = 4096, 256
# A DataLoader can open its last 200 files in three times this. A faster job dies unwarned.
_RISING_SECONDS = 0.05
_FEW_FILES = 16
_COUNT_SECONDS = 3.0
_CAUSES = ("open_files", "map_count")


@dataclass
class _Sharer:
    mount: Mount
    limits: tuple[int, int]  # on open files, as last read
    used: int = 0  # files and mappings, at the last count
    files: int = 0  # on its mount then, or the fewest since
    was_raised: bool = False  # so a limit that it sets back stays
    # The limits that it would have had, by cause, until it has passed one.
    unraised: dict[str, int] = field(default_factory=dict)


def _with_kin(maker: Process) -> list[Process]:
    """A worker makes the tensors, and its parent keeps them, or a fork server's parent."""

    def program(one: Process) -> object:
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{one.pid}/exe"), one.uid, one.workload
        return one

    def alike(pids: list[int]) -> list[Process]:
        return [one for one in Processes.running(pids).values() if program(one) == program(maker)]

    kin = alike([maker.parent or 0])
    if kin:
        kin += alike([kin[0].parent or 0, *procfs.children(kin[0].pid)[:_MOST_SIBLINGS]])
    return [*kin, maker]


class Sharers(Rule):
    remedy = Remedy.RAISE_LIMITS

    def __init__(self, node: Node, account: Account, sysctls: Sysctls) -> None:
        super().__init__(node, node.in_demand, node.counted)
        self._account, self._sysctls = account, sysctls
        self._sharers: dict[Process, _Sharer] = {}
        self._near: Problems = {}

    def look(self) -> Iterator[Change]:
        self._find()
        before, self._near = self._near, dict(self._count())
        if before or self._near:
            self.on_loop(self.node.reporter.set_problems, Sharers, self._near)
            self.look_again()
        groups = defaultdict[object, list[Process]](list)
        for process, one in self._sharers.items():
            is_wanted = not one.was_raised if self.is_on else (process, "open_files") in self._near
            if is_wanted and rules.has_default_open_files(one.limits):
                groups[process.uid, process.gid, process.workload, one.limits].append(process)
        for first, *others in groups.values():
            one, group = self._sharers[first], [first, *others]
            what = rules.of_open_files(group, one.limits)
            intent = Intent(self.remedy, f"raise {what}", one.mount, first.uid)
            make = partial(self._raise, intent, rules.raised(what, one.mount, group))
            yield Change(intent, make, first.workload, first.workload, first.uid)

    def _raise(self, intent: Intent, done: Incident, trail: Trail) -> None:
        act.make(trail, intent, partial(act.raise_open_files, done))
        for process in done.victims:
            one = self._sharers[process]
            one.was_raised, one.unraised["open_files"] = True, one.limits[0]
            self._read_limits(process, one.mount)
        self.look_again(0)

    def _read_limits(self, process: Process, mount: Mount) -> None:
        with contextlib.suppress(OSError):
            found = limits.open_files(process.pid)
            new = _Sharer(mount, found)
            if self._sysctls.has_raised_mappings:
                new.unraised["map_count"] = rules.SYSCTLS[rules.MAPPINGS].default
            self._sharers.setdefault(process, new).limits = found

    def _find(self) -> None:
        indexes, census = list(self.node.ledger.indexes.values()), self.view.census
        seen = {one: index.mount for index in indexes for one in list(index.sharers.values())}
        for segment in census.summary if census else ():
            if segment.family == TENSORS:
                seen |= dict.fromkeys(segment.holders, segment.mount)
        self._sharers = {one: self._sharers[one] for one in Processes.alive(self._sharers)}
        pids = {one.pid for one in self._sharers}
        for maker in Processes.alive([one for one in seen if one.pid not in pids]):
            for one in () if maker.pid in pids else _with_kin(maker):
                if one.pid not in pids and len(pids) < _MOST_SHARERS:
                    pids.add(one.pid)
                    self._read_limits(one, seen[maker])

    def _count(self) -> Iterator[tuple[tuple[Process, str], Incident]]:
        """Only where a mount has enough files to matter: each tensor is one, named or not."""
        config, gauges, counted = self.view.config, self.view.gauges, {}
        near = {one.victims[0] for one in self._near.values()}
        for process, one in self._sharers.items():
            files = gauge.space.inodes_used if (gauge := gauges.get(one.mount.id)) else 0
            one.files = min(one.files, files)
            if files >= rules.MANY_TENSORS and (files > one.files + _FEW_FILES or process in near):
                one.files = files
                self._read_limits(process, one.mount)
                counted[process.pid] = process, one, files
        most = limits.read_sysctls([rules.MAPPINGS] if counted else ()).get(rules.MAPPINGS, 0)

        def count(pid: int) -> tuple[int, int]:
            _, one, files = counted[pid]
            opened = 4 * files >= one.limits[0] or files >= one.unraised.get("open_files", inf)
            mapped = 2 * files >= min(most, one.unraised.get("map_count", most))
            return opened and limits.count_open_files(pid), mapped and limits.count_mappings(pid)

        reading = timed_reads.MEMORY.each(count, counted, _COUNT_SECONDS)
        for pid, (opened, mapped) in reading.results.items():
            process, one, _ = counted[pid]
            if opened + mapped > one.used + _FEW_FILES // 4:
                one.files = 0  # the mount's own count may not have been read again by then
                self.look_again(_RISING_SECONDS)
            one.used = max(one.used, opened + mapped)
            for cause, used in zip(_CAUSES, (opened, mapped), strict=True):
                if used > one.unraised.get(cause, used):
                    one.unraised.clear()
                    self.on_loop(self._account.saved, process, self.remedy, cause)
            by_file, by_map = (process, "open_files"), (process, "mappings")
            if rules.is_near(opened, one.limits[0], self._near.get(by_file), config):
                yield by_file, rules.near_open_files(process, one.mount, opened, one.limits, config)
            if rules.is_near(mapped, most, self._near.get(by_map), config):
                yield by_map, rules.near_mappings(process, one.mount, mapped, most, config)
