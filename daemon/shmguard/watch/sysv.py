"""Follows SysV objects and POSIX queues, for which the kernel sends no events."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from shmguard import clock
from shmguard.linux import ipc
from shmguard.model.records import Ending, IpcObject, Process
from shmguard.policy.orphans import is_used_by_outsider
from shmguard.watch.ipc_users import Users, UserSearch, last_users
from shmguard.watch.processes import Processes
from shmguard.watch.users import is_system_user

_KEPT_SECONDS = 15.0


class Vanished(NamedTuple):
    object: IpcObject
    creator: Process | None
    last_seen: float  # on the monotonic clock
    missed: float
    users: Users  # when it was last seen: its loss can kill them before anyone looks again


def _shrank(before: Users | None, now: Users) -> bool:
    return any(len(new) < len(old) for old, new in zip(before or now, now, strict=True))


class IpcWatch:
    """One thread calls `look`. Others may read."""

    def __init__(self) -> None:
        self.creators: dict[int, Process] = {}  # of SysV shm, by id
        self.shared_at: dict[int, float] = {}  # when another workload last used one of them
        self.endings: dict[int, Ending] = {}  # of their creators. The loop keeps these
        self.vanished: deque[Vanished] = deque(maxlen=65536)
        self.search = UserSearch()
        self._users: dict[str, Users] = {}
        self._present: dict[str, IpcObject] | None = None
        self.looked_at = 0.0  # when the last finished look began, on the monotonic clock

    @property
    def is_empty(self) -> bool:
        return self._present == {} and not self.vanished

    @property
    def objects(self) -> list[IpcObject]:
        return list((self._present or {}).values())

    def is_idle(self) -> bool:
        """Whether there is nothing to look at, as on most nodes. It stands for a look, at once."""
        began = clock.now()
        if is_idle := self.is_empty and ipc.are_none():
            self.looked_at = began
        return is_idle

    def _with_last_users(self, item: IpcObject) -> IpcObject:
        known = (self._present or {}).get(item.name)
        used_by = max(item.times) + 1  # the kernel rounds down to whole seconds
        unchanged = known and known.times == item.times and used_by < clock.wall() - 2
        return replace(item, pids=known.pids if known and unchanged else (*ipc.last_users(item),))

    def look(self) -> None:
        if self.is_idle():
            return
        began, before, objects = clock.now(), self._present, ipc.objects()
        present, users = {item.name: self._with_last_users(item) for item in objects}, {}
        pids = (pid for item in (*objects, *present.values()) for pid in item.pids if pid)
        running = Processes.running(pids).get
        for item in objects:
            known = (before or {}).get(item.name)
            users[item.name] = Users(last_users(item, map(running, present[item.name].pids)), [])
            # For what is older than the watch, the creator's pid may be a stranger's by now.
            is_new = item.kind == "shm" and before is not None and known is None
            if is_new and (maker := running(item.pids[0])):
                self.creators[item.id] = maker
            maker = self.creators.get(item.id) if item.kind == "shm" else None
            if known and maker and is_used_by_outsider(known, item, maker, running(item.pids[-1])):
                self.shared_at[item.id] = began
        unclaimed = (one for one in present.values() if not users[one.name].known)
        users |= self.search.update(
            [one for one in unclaimed if one.kind != "shm" and not is_system_user(one.uid)]
        )
        if lost_a_user := [name for name in users if _shrank(self._users.get(name), users[name])]:
            # If they died of a purge that began after the listing, the last look must stand.
            for name in set(lost_a_user) - {item.name for item in ipc.objects()}:
                del present[name]
        if before is None:  # those from the last run, if their segments are still the same
            made_by = {item.id: item.pids[0] for item in objects if item.kind == "shm"}
            self.creators = {n: p for n, p in self.creators.items() if made_by.get(n) == p.pid}
        now = clock.now()
        for name, item in (before or {}).items():
            if name not in present:
                creator = self.creators.pop(item.id, None) if item.kind == "shm" else None
                lost_by = self._users[name]
                self.vanished.append(Vanished(item, creator, self.looked_at, now, lost_by))
        self.shared_at = {key: at for key, at in self.shared_at.items() if key in self.creators}
        while self.vanished and now - self.vanished[0].missed > _KEPT_SECONDS:
            self.vanished.popleft()
        self._present, self._users, self.looked_at = present, users, began
