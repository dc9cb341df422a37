"""Counts creates, unlinks and renames, and keeps the latest in a ring in memory."""

from collections import Counter, deque
from dataclasses import dataclass, fields
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from shmguard import clock, text
from shmguard.model.records import Json, Mount, Process, Verdict

RING_SIZE = 32768
RING_PROCESSES = 6000  # a change keeps its process's record, which is the larger part
_RECENT_PIDS = 1024
_SMALL_BATCH = 64  # the next joins it, or on a quiet node each change would have its own
CREATED, RENAMED = "create", "rename"


@dataclass(slots=True, eq=False)
class Action:
    """All of a change but its name and time. A stream of like changes shares one."""

    outcome: str  # CREATED, RENAMED, or an unlink's verdict
    family: str
    mount: Mount
    uid: int | None  # the segment's owner
    actor: Process | None
    creator: Process | None
    note: str | None = None  # a rename's old name, or "inferred" for a create


_fields_of = attrgetter(*(field.name for field in fields(Action)))


@dataclass(slots=True, eq=False, kw_only=True)
class Change(Action):
    number: int
    time: float
    name: str

    @property
    def op(self) -> str:
        return "unlink" if isinstance(self.outcome, Verdict) else self.outcome

    def to_json(self) -> Json:
        return {
            "time": text.timestamp(self.time),
            "op": self.op,
            "mount": text.unicode(self.mount.path),
            "scope": text.unicode(self.mount.scope),
            "name": text.unicode(self.name),
            "old_name": text.unicode(self.note or "") if self.op == RENAMED else None,
            "family": self.family,
            "uid": self.uid,
            "pid": self.actor and self.actor.pid,
            "process": self.actor and self.actor.to_json(),
            "creator": self.creator and self.creator.to_json(),
            "verdict": self.outcome if self.op == "unlink" else None,
            "inferred": self.op == CREATED and self.note == "inferred",
        }


class _Batch(NamedTuple):
    first: int  # the number of its first change
    processes: int  # how many had acted before it
    times: list[float]
    actions: list[Action]
    names: str  # with NULs between them: as small objects they would crowd the CPU's cache


class Activity:
    """Written by the event loop. Readers copy from it, so a slow one only misses changes."""

    def __init__(self) -> None:
        self.last_number = 0
        # Not yet published. Two lists, because a pair would be one more object for each event.
        self.actions: list[Action] = []
        self.names: list[str] = []
        self._ring: deque[_Batch] = deque()
        self._processes = 0
        self._recent_pids: set[int] = set()  # these are not counted again
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, action: Action, name: str) -> None:
        """Nobody sees it before `publish`."""
        self.actions.append(action)
        self.names.append(name)

    def publish(self) -> None:
        actions, ring = self.actions, self._ring
        if not actions:
            return
        before, recent = self._processes, self._recent_pids
        for action, times in Counter(actions).items():
            self._counts[action.outcome, action.family] += times
            if action.actor and action.actor.pid not in recent:
                recent.add(action.actor.pid)
                self._processes += 1
        if len(recent) > _RECENT_PIDS:
            recent.clear()
        names, moments = "\0".join(self.names), [clock.wall()] * len(actions)
        if ring and len((last := ring[-1]).actions) < _SMALL_BATCH:
            names, moments = f"{last.names}\0{names}", last.times + moments
            ring[-1] = last._replace(times=moments, actions=last.actions + actions, names=names)
        else:
            ring.append(_Batch(self.last_number + 1, before, moments, actions, names))
        self.last_number += len(actions)
        self.actions, self.names = [], []
        while len(ring) > 1 and (
            self.last_number - ring[1].first >= RING_SIZE
            or self._processes - ring[1].processes >= RING_PROCESSES
        ):
            ring.popleft()

    @property
    def created(self) -> dict[str, int]:
        """By family."""
        return {family: n for (what, family), n in dict(self._counts).items() if what == CREATED}

    @property
    def unlinked(self) -> dict[tuple[str, Verdict], int]:
        counts = dict(self._counts).items()
        return {(family, what): n for (what, family), n in counts if isinstance(what, Verdict)}

    def since(self, number: int = 0) -> list[Change]:
        return [
            Change(*_fields_of(action), number=own_number, time=time, name=name)
            for batch in list(self._ring)
            if batch.first + len(batch.actions) > number
            for own_number, time, action, name in zip(
                count(batch.first), batch.times, batch.actions, batch.names.split("\0")
            )
            if own_number > number
        ]
