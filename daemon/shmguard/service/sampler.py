"""Decides when to read how full each mount is: the more often, the closer it is to full."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from shmguard import clock
from shmguard.model.gauge import Gauge
from shmguard.model.records import MountId
from shmguard.service.duties import Alarm, until_tick

_A_TURN = 16  # private mounts, of the quiet ones each second and of the warm ones each turn
_ACTIVE_SECONDS, _WARM_SECONDS = 2.0, 10.0  # after an event or a change
_WARM_TURN_SECONDS = 0.25
_SHORTEST_SECONDS, _SECONDS_A_READING = 0.01, 0.002
_QUIET_SHARE = 0.25


@dataclass(eq=False)
class _Sampled:
    id: MountId
    gauge: Gauge
    is_hosts: bool
    active_at: float = -inf
    read_at: float = -inf  # also if that failed
    sparse: bool = False  # such a segment can fill it in a moment, with no event to tell of it


class Sampler:
    def __init__(self, read: Callable[[MountId], None]) -> None:
        self._read, self._alarm = read, Alarm()
        self._mounts: dict[MountId, _Sampled] = {}
        self._hosts: list[_Sampled] = []
        self._turns: deque[_Sampled] = deque()  # the private ones
        self._warm: set[_Sampled] = set()  # lately active, or sparse
        self._shortest = _SHORTEST_SECONDS

    def add(self, mount_id: MountId, gauge: Gauge, *, is_hosts: bool) -> None:
        one = self._mounts[mount_id] = _Sampled(mount_id, gauge, is_hosts, read_at=clock.now())
        (self._hosts if is_hosts else self._turns).append(one)

    def drop(self, mount_id: MountId) -> None:
        one = self._mounts.pop(mount_id)
        (self._hosts if one.is_hosts else self._turns).remove(one)
        self._warm.discard(one)

    def touch(self, mount_id: MountId) -> None:
        """Something has happened there."""
        if one := self._mounts.get(mount_id):
            one.active_at = clock.now()
            self._keep_warm(one)

    def set_sparse(self, mount_id: MountId, sparse: bool) -> None:
        self._mounts[mount_id].sparse = sparse
        if sparse:
            self._keep_warm(self._mounts[mount_id])

    def is_active(self, mount_id: MountId) -> bool:
        return clock.now() - self._mounts[mount_id].active_at <= _ACTIVE_SECONDS

    def _keep_warm(self, one: _Sampled) -> None:
        self._warm.add(one)
        self._alarm.ring(self._due(one) - clock.now())

    def _due(self, one: _Sampled) -> float:
        """Of a warm mount. Writes follow a create at once, if at all."""
        turns = 1 if one.is_hosts else -(-len(self._warm) // _A_TURN)
        due = (one.read_at // _WARM_TURN_SECONDS + turns) * _WARM_TURN_SECONDS
        if (quiet_for := one.read_at - one.active_at) > _ACTIVE_SECONDS:
            return due
        pause = max(one.gauge.safe_seconds, _QUIET_SHARE * quiet_for, self._shortest)
        return min(due, one.read_at + pause)

    async def sample(self) -> None:
        tick = -inf
        while True:
            now = clock.now()
            due = {one for one in self._warm if self._due(one) <= now}
            if now >= tick:
                tick = now + until_tick()
                due.update(self._hosts)
                for _ in range(min(_A_TURN, len(self._turns))):
                    self._turns.rotate(-1)
                    due.add(self._turns[-1])
            for one in due:
                one.read_at = now
                self._read(one.id)
            self._warm = {m for m in self._warm if m.sparse or now - m.active_at < _WARM_SECONDS}
            active = sum(now - one.active_at <= _ACTIVE_SECONDS for one in self._warm)
            self._shortest = max(_SHORTEST_SECONDS, _SECONDS_A_READING * active)
            await self._alarm.wait(min([tick, *map(self._due, self._warm)]) - clock.now())
