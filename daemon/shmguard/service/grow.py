"""Follows each container's default mount: what it needs, and what the node can spare."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

from shmguard.act import remedies as act
from shmguard.act.audit import Intent, Trail
from shmguard.linux import cgroups, tree
from shmguard.model import workloads
from shmguard.model.gauge import Gauge
from shmguard.model.kinds import Remedy
from shmguard.model.records import DEV_SHM, Mount, MountId, Process, Workload
from shmguard.policy import grow as rules
from shmguard.service.node import Node
from shmguard.service.remedies import Change, Rule
from shmguard.watch import runtimes
from shmguard.watch.ownership import Ownership
from shmguard.watch.processes import Processes

_MOST_TOLD = 4096
_LOOKS_A_FILL = 8  # while a mount fills, or takes all that the node can spare
_HEAP_BYTES_PER_SECOND = 8e9  # how fast the neighbours of an idle mount may take its share

_Life = tuple[MountId, Workload | None]  # before Linux 5.13, the next mount may get the same id


@dataclass(eq=False)
class _Followed:
    mount: Mount
    gauge: Gauge  # kept here, because a short job's is dropped before the next look
    size: int | None = None  # the default, or what shmguard gave it. 0 once someone has chosen one
    was_lowered: bool = False
    limits: dict[str | None, float] = field(default_factory=dict)  # of its makers, by container

    def as_limited(self, makers: Iterable[Process]) -> Mount:
        """Pages count against the container that writes them, also in a pod that has no limit."""
        for maker in makers:
            container = maker.workload.container if maker.workload else None
            if container not in self.limits and Processes.alive([maker]):
                found = cgroups.memory_limits(maker.pid)
                own = (one.limit for one in found if workloads.place(one.cgroup))
                self.limits[container] = min(own, default=inf)
        limit = max(self.limits.values(), default=self.mount.memory_limit or inf)
        return replace(self.mount, memory_limit=None if limit == inf else int(limit))


def _has_users(mount: Mount) -> bool:
    """If not, its runtime is about to unmount it, and Podman fails while it is held open."""
    return any(
        tree.identify_at(root, path) == mount.id for root, path in mount.routes if path == DEV_SHM
    )


class Grow(Rule):
    remedy = Remedy.GROW

    def __init__(self, node: Node) -> None:
        super().__init__(node, node.mounts_changed, node.in_demand)
        self._ownership = Ownership()
        self._followed: dict[_Life, _Followed] = {}
        self._told: deque[str] = deque(maxlen=_MOST_TOLD)  # the workloads that outgrew theirs

    def look(self) -> Iterator[Change]:
        before, self._followed = self._followed, {}
        uses: dict[_Followed, rules.Use] = {}
        for mount in filter(rules.default_size, self.view.found.mounts.values()):
            life, gauge = (mount.id, mount.workload), self.view.gauges.get(mount.id)
            if gauge is None:
                self.look_again()
                continue
            one = self._followed[life] = before.get(life) or _Followed(mount, gauge)
            one.mount = mount
            try:
                if use := self._use(one):
                    uses[one] = use
            except OSError:  # its processes have changed, or it has ended
                self.look_again()
        if uses:
            yield from self._changes(uses)
        for one in (before | self._followed).values():
            self._tell_if_outgrown(one)

    def _use(self, one: _Followed) -> rules.Use | None:
        """None if the mount is to be left alone."""
        mount, gauge, index = one.mount, one.gauge, self.node.ledger.indexes.get(one.mount.id)
        default = rules.default_size(mount)
        if one.size == 0 or (not self.is_on and gauge.space.size != default):
            return None
        use = rules.Use(
            mount,
            one.size or default,
            gauge.space.used,
            gauge.highest,
            set(index.families) if index else (),
            gauge.sparse.holes,
            one.was_lowered,
            self._wanted(mount.workload) if self.is_on else 0,
        )
        if one.size is None and (self.is_on or use.is_needed):
            one.size = self._size_if_unchosen(one)
        gauge.mark = inf if use.is_used or one.size == 0 else rules.needed_above(mount, use.size)
        if not one.size:
            return None
        if use.is_needed:
            mount = one.as_limited(who for _, who in (list(index.users.values()) if index else ()))
        return use._replace(mount=mount, size=one.size)

    def _changes(self, uses: Mapping[_Followed, rules.Use]) -> Iterator[Change]:
        # After each usage has been read, or what is written in between would be given twice.
        enclosing = {"", *(one.mount.enclosed for one in uses)}
        spare = {cgroup: cgroups.spare_memory(cgroup) for cgroup in enclosing}
        rooms, due = rules.rooms(list(uses.values()), spare, self.view.config), []
        for (one, use), room in zip(uses.items(), rooms, strict=True):
            if self.is_on:
                self._keep_watch(one.gauge, use, room)
            if growth := rules.plan(use, room, self.view.config):
                due.append((one, growth))
        # Room is taken back before it is given to another.
        for one, growth in sorted(due, key=lambda pair: not pair[1].why):
            mount, workload = growth.mount, growth.mount.workload
            intent = Intent(
                self.remedy, growth.in_words("raise", "lower"), mount, size=growth.after
            )
            is_fault = uses[one].is_needed and one.size == rules.default_size(mount)
            fault = (mount.id, workload) if is_fault else None
            # A user who has spent their allowance must not keep room that the node lacks.
            user = None if growth.frees_memory else uses[one].owner
            yield Change(
                intent,
                partial(self._resize, one, growth, uses[one].is_needed, intent),
                fault,
                workload,
                user,
            )

    def _keep_watch(self, gauge: Gauge, use: rules.Use, room: rules.Room) -> None:
        """The kernel sends no event as memory runs short, or as a mount fills."""
        if use.is_needed:
            self.look_again()
        elif use.size > rules.default_size(use.mount):
            self.look_again(max(1.0, (room.share - use.size) / _HEAP_BYTES_PER_SECOND))
        if use.is_used:
            step = min(room.share, use.size) // _LOOKS_A_FILL
            gauge.mark = use.used + max(step, rules.needed_above(use.mount, use.size) // 4)

    def _wanted(self, workload: Workload | None) -> int:
        if self.node.wants and workload and workload.label and not workload.label.is_read:
            self.look_again()  # its name may show that it has been refused before
        return self.node.wants.of(workload)

    def _size_if_unchosen(self, one: _Followed) -> int:
        mount = one.mount
        with tree.reach(mount) as fd:
            space, given = tree.space(fd), act.given_size(fd)
            if space.size != (given or rules.default_size(mount)):
                return 0
            if given and space.used > rules.default_size(mount):
                self._told.append(str(mount.workload))  # by an earlier run
            is_chosen = runtimes.site_chose_the_size(mount.workload)
            return 0 if is_chosen or not self._ownership.is_workloads_own(mount, fd) else space.size

    def _resize(
        self, one: _Followed, growth: rules.Growth, is_needed: bool, intent: Intent, trail: Trail
    ) -> None:
        if not (growth.why or _has_users(one.mount)):
            self.look_again()
            return
        with contextlib.suppress(FileNotFoundError), tree.reach(one.mount) as fd:
            if (size := tree.space(fd).size) != growth.before:
                one.size = size if size == act.given_size(fd) else 0
            else:
                is_done = act.make(trail, intent, partial(act.resize, growth, fd))
                # One that has been raised is never given up: a neighbour's life is at stake.
                one.size = tree.space(fd).size if is_done or act.given_size(fd) else 0
                one.was_lowered = growth.why == rules.SHORT and is_needed
        self.look_again(0 if one.size != growth.before else None)

    def _tell_if_outgrown(self, one: _Followed) -> None:
        peak, name = one.gauge.highest, str(one.mount.workload)
        if one.size and peak > rules.default_size(one.mount) and name not in self._told:
            self._told.append(name)
            outgrown = rules.outgrown(one.mount, one.size, peak)
            self.on_loop(self.node.reporter.report, outgrown)
