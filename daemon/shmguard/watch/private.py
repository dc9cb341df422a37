"""Decides which of the /dev/shm of containers, pods and jobs are watched, and names them."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from shmguard import clock
from shmguard.linux import cgroups, procfs, tree
from shmguard.model import workloads
from shmguard.model.records import DEV_SHM, Mount, MountFacts, MountId, Process, Workload
from shmguard.watch import labels
from shmguard.watch.host_tables import HostTables
from shmguard.watch.namespaces import Namespaces, User
from shmguard.watch.processes import Processes

MAX_MOUNTS = 1024
# Any user can make mount namespaces. They must leave room for the jobs' and the pods'.
MAX_MOUNTS_PER_OWNER, MAX_USERS_MOUNTS = 64, 512

_FULL_PASS_SECONDS = 10.0  # only this finds a chmod, or a mount that an old process makes
_FULL_PASS_SHARE = 0.0007  # of a CPU
_EMPTY_DIRECTORY_BYTES = 40  # on a tmpfs
_MOST_ROUTES = 3  # through processes

_Route = tuple[str, str]


class _Share(NamedTuple):
    """Whom a mount counts against: a job, or else a user."""

    job: str | None = None
    uid: int | None = None


class PrivateMounts:
    def __init__(self, tables: HostTables) -> None:
        self.mounts: dict[MountId, Mount] = {}
        self.facts: dict[MountId, MountFacts] = {}
        self.namespaces = Namespaces()
        self.stale: set[MountId] = set()  # any thread may add one whose facts have changed
        self._tables = tables
        self._host: Mapping[MountId, Mount] = {}
        self._shares: dict[MountId, _Share | None] = {}
        self._rejected: Counter[_Share | None] = Counter()  # in this update
        self._changed = self._too_many = False
        self._full_pass_due = float("-inf")

    @property
    def blind_spots(self) -> list[str]:
        spots = {
            "some private mounts: there are more than are watched": self._too_many,
            "the /dev/shm of other users' containers (needs root)": self.namespaces.denied,
            "the /dev/shm of some processes: their root filesystem does not answer, or is closed "
            "to root": bool(self.namespaces.unreached),
        }
        return [spot for spot, holds in spots.items() if holds]

    def has_changed(self) -> bool:
        is_due = bool(self.stale) or clock.now() >= self._full_pass_due
        return is_due or self.namespaces.has_changed()

    def update(
        self, host: Mapping[MountId, Mount], execs: Collection[int], moved: set[int]
    ) -> bool:
        """Whether the mounts or their facts have changed. The host's table has, for `moved`."""
        now, began = clock.now(), clock.thread_cpu()
        self._changed = False
        self._rejected.clear()
        due = list(host.keys() ^ self._host.keys())  # one was mounted over, or uncovered
        self._host, self.namespaces.host_devices = host, {mount.device for mount in host.values()}
        due += self.namespaces.update(execs, self._is_settled)
        for mount_id in [self.stale.pop() for _ in range(len(self.stale))]:
            self.namespaces.look_again(mount_id)
            due.append(mount_id)
        if full_pass := now >= self._full_pass_due:
            self._too_many = False
            due += self.namespaces.read_all(self._is_settled)
            moved = moved | self._tables.runtime_mounts.keys()
        due += self._on_devices(moved) if moved else ()
        # Volumes first, so that each takes its pod's plain name.
        for mount_id in sorted(dict.fromkeys(due), key=lambda one: not self._is_volume(one)):
            self._judge(mount_id)
        if full_pass:
            # The first has also judged every mount, which the next need not.
            cost = clock.thread_cpu() - began if self._full_pass_due > 0 else 0
            self._full_pass_due = now + max(_FULL_PASS_SECONDS, cost / _FULL_PASS_SHARE)
        return self._changed

    def _on_devices(self, devices: set[int]) -> list[MountId]:
        """Those that are watched, and the volumes that are watched even with no container."""
        found, tables = [one for one in self.mounts if one[0] in devices], self._tables
        for device in devices & tables.volumes.keys():
            if "shm" in tables.volumes[device].name:
                routes = (one.route for one in tables.runtime_mounts[device])
                found += filter(None, (tree.identify_at(*route) for route in routes))
        return found

    def _is_settled(self, mount_id: MountId) -> bool:
        """Whether it has the name that it will keep."""
        workload = self.mounts[mount_id].workload if mount_id in self.mounts else None
        return mount_id in self._host or bool(workload and workload.is_job and workload.life)

    def _is_volume(self, mount_id: MountId) -> bool:
        return mount_id[0] in self._tables.volumes

    def _judge(self, mount_id: MountId) -> None:
        users = [] if mount_id in self._host else self.namespaces.users(mount_id)
        routes = () if mount_id in self._host else self._routes(mount_id, users)
        if not routes:
            self._forget(mount_id)
        elif mount := self.mounts.get(mount_id):
            mount = replace(mount, routes=routes)
            if not self._is_settled(mount_id):
                mount = self._renamed(mount, _named_after(users))
            if self._is_spare(mount, users):
                self._forget(mount_id)
            else:
                self._store(mount, users)
        elif users:
            self._consider(mount_id, routes, users)
        elif (volume := self._tables.volumes.get(mount_id[0])) and "shm" in volume.name:
            pod = Workload(volume.pod, runtime="kubernetes")
            if self._has_room(None):
                self._admit(Mount(mount_id, DEV_SHM, pod.name, routes, pod), None, users)

    def _routes(self, mount_id: MountId, users: Sequence[User]) -> tuple[_Route, ...]:
        """Writable ones first: nothing can be removed through the others."""
        best = sorted(users, key=lambda user: user.read_only)[:_MOST_ROUTES]
        read_only = {user.route: user.read_only for user in best}
        by_runtime = self._tables.runtime_mounts.get(mount_id[0], ())
        for one in sorted(by_runtime, key=lambda one: one.entry.read_only):
            if tree.identify_at(*one.route) == mount_id:
                read_only[one.route] = one.entry.read_only
                break
        return tuple(sorted(read_only, key=read_only.__getitem__))

    def _consider(self, mount_id: MountId, routes: tuple[_Route, ...], users: list[User]) -> None:
        process = _named_after(users)
        if process is None or not self._has_room(share := _share_of(process)):
            return
        if not (entry := _own_tmpfs(mount_id, (user.pid for user in users[: 2 * _MOST_ROUTES]))):
            self._rejected[share] += 1  # a mount table can be made very long to read
            return
        mount = Mount(mount_id, DEV_SHM, str(process.workload), routes, process.workload)
        mount = replace(mount, source=entry.source, first_mode=entry.first_mode)
        if _is_pod(mount):
            self._tables.update(at_once=True)  # the kubelet has mounted its volumes by now
        if not self._is_spare(mount, users):
            self._admit(with_memory_limit(mount, process.pid), share, users)

    def _is_spare(self, mount: Mount, users: Sequence[User]) -> bool:
        """Every pod gets a default /dev/shm, also one whose containers mount a volume there."""
        if not _is_pod(mount) or self._is_volume(mount.id) or _real_users(mount, users):
            return False
        pods_with_volumes = (volume.pod for volume in self._tables.volumes.values())
        if str(mount.workload) not in pods_with_volumes and not self._siblings(mount):
            return False
        return _is_empty(mount)

    def _siblings(self, mount: Mount) -> list[Mount]:
        name = str(mount.workload)
        return [m for m in self.mounts.values() if m.id != mount.id and str(m.workload) == name]

    def _renamed(self, mount: Mount, user: Process | None) -> Mount:
        before, after = mount.workload, user.workload if user else None
        if user is None or before is None or after is None:
            return mount
        mount = with_memory_limit(mount, user.pid)
        if after.name == before.name:
            return replace(mount, workload=after)
        if after.is_job and not before.is_job:
            return replace(mount, workload=after, scope=self._free_scope(after.name))
        return mount

    def _free_scope(self, name: str) -> str:
        taken = {other.scope for other in self.mounts.values()}
        scopes = (name if n == 1 else f"{name}#{n}" for n in count(1))
        return next(scope for scope in scopes if scope not in taken)

    def _has_room(self, share: _Share | None) -> bool:
        shares = list(self._shares.values())
        full = len(shares) >= MAX_MOUNTS
        if share:
            full |= shares.count(share) + self._rejected[share] >= MAX_MOUNTS_PER_OWNER
        if share and not share.job:
            full |= sum(1 for one in shares if one and not one.job) >= MAX_USERS_MOUNTS
        self._too_many |= full
        return not full

    def _admit(self, mount: Mount, share: _Share | None, users: Sequence[User]) -> None:
        siblings = self._siblings(mount) if _is_pod(mount) else []
        self._shares[mount.id] = share
        self._store(replace(mount, scope=self._free_scope(mount.scope)), users)
        for sibling in siblings:  # an init container or a sidecar may have come first
            if self._is_volume(sibling.id):
                continue
            self.namespaces.look_again(sibling.id)
            self._judge(sibling.id)
            if sibling.scope == mount.scope and self._is_volume(mount.id):
                self._rename(sibling.id, self.mounts[mount.id].scope)
                self._rename(mount.id, mount.scope)

    def _rename(self, mount_id: MountId, scope: str) -> None:
        if mount := self.mounts.get(mount_id):
            self._store(replace(mount, scope=scope), self.namespaces.users(mount_id))

    def _forget(self, mount_id: MountId) -> None:
        self._changed |= mount_id in self.mounts
        for known in (self.mounts, self._shares, self.facts):
            known.pop(mount_id, None)

    def _store(self, mount: Mount, users: Sequence[User]) -> None:
        mount = replace(labels.labelled(mount), shared=self._tables.is_hosts_own(mount.device))
        facts = self._facts_of(mount, users)
        if facts != self.facts.get(mount.id):
            self.mounts[mount.id], self.facts[mount.id], self._changed = mount, facts, True

    def _facts_of(self, mount: Mount, users: Sequence[User]) -> MountFacts:
        """A runtime may give a pod's pause a read-only view, and that is no fault."""
        if real := _real_users(mount, users):
            read_only = all(user.read_only for user in real)
        else:
            by_runtime = self._tables.runtime_mounts.get(mount.device, ())
            read_only = any(one.entry.read_only_filesystem for one in by_runtime)
        facts = MountFacts(DEV_SHM, mount, read_only=read_only, filesystem="tmpfs")
        if users:
            return replace(facts, mode=users[0].mode)
        with contextlib.suppress(OSError), tree.reach(mount) as fd:
            return replace(facts, mode=tree.look(fd)[1])
        return facts


def with_memory_limit(mount: Mount, pid: int) -> Mount:
    """Of each runtime the outermost counts: a pod's, not its containers'. Of those, the lowest."""
    every = cgroups.memory_limits(pid)
    limits = [one for one in every if workloads.place(one.cgroup)]
    if shared := [one for one in every if one not in limits]:
        mount = replace(mount, enclosed=min(shared, key=lambda one: one.limit).cgroup)
    outermost = {workloads.limited_by(one.cgroup): one for one in reversed(limits)}
    lowest = min(outermost.values(), key=lambda one: one.limit, default=None)
    return replace(mount, memory_limit=lowest.limit, limited=lowest.cgroup) if lowest else mount


def _is_pod(mount: Mount) -> bool:
    return str(mount.workload).startswith("pod:")


def _real_users(mount: Mount, users: Sequence[User]) -> list[User]:
    return [user for user in users if not (user.is_placeholder and _is_pod(mount))]


def _is_empty(mount: Mount) -> bool:
    with contextlib.suppress(OSError), tree.reach(mount) as fd:
        # Not by its inodes: the note that `remedies.grow` leaves takes one.
        return not tree.space(fd).used and os.fstat(fd).st_size <= _EMPTY_DIRECTORY_BYTES
    return True


def _share_of(user: Process) -> _Share | None:
    """None for root, whose mounts are bounded only in all."""
    if not user.uid:
        return None
    if user.workload and user.workload.is_job:
        # Pods and containers share uids. But a user can name a rootless container at will.
        scheduled = user.workload.runtime in ("kubernetes", "slurm")
        if scheduled or not procfs.has_own_user_namespace(user.pid):
            return _Share(job=user.workload.name)
    return _Share(uid=user.uid)


def _own_tmpfs(mount_id: MountId, pids: Iterable[int]) -> procfs.MountEntry | None:
    """None for a mere directory: in a container's /dev or image, or bound from another tmpfs.

    A bound directory's files would pass for top-level names, and a user's data for orphans.
    """
    tops = filter(None, (procfs.top_mount(pid, DEV_SHM) for pid in pids))
    wanted = mount_id[0], "tmpfs", True
    return next((top for top in tops if (top.device, top.filesystem, top.whole) == wanted), None)


def _named_after(users: Sequence[User]) -> Process | None:
    """A job's process goes before its launcher's."""
    pids = (user.pid for user in (*users[:_MOST_ROUTES], *users[_MOST_ROUTES:][-1:]))
    running = Processes.running(pids).values()
    return min(
        running,
        key=lambda process: not (process.workload and process.workload.is_job),
        default=None,
    )
