"""An incident: what happened, to whom, and what to do."""

import secrets
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shmguard import clock, text
from shmguard.model import wording
from shmguard.model.kinds import Kind, Severity
from shmguard.model.own_cause import Fill
from shmguard.model.records import NAMES_SHOWN, Json, Mount, Process, Workload, label_json


class Party(NamedTuple):
    uid: int | None
    workload: Workload | None


@dataclass(frozen=True)
class Incident:
    kind: Kind
    severity: Severity
    message: wording.Parts  # what happened. The other fields add their own sentences
    advice: str
    uid: int | None = None  # the user affected, who may see it
    mount: Mount | None = None
    count: int = 1
    inferred: bool = False
    segments: Mapping[str, Process | None] = field(default_factory=dict)  # name: its creator
    actor: Process | None = None
    victims: tuple[Process, ...] = ()
    filler: Party | None = None  # who uses the most of a mount that runs out
    fill: Fill | None = None
    summary: str | None = None  # what any user may be told, if it concerns the whole node
    size: int | None = None
    user: str | None = None
    repeats: int = 1  # how many incidents were folded into this one
    cause: str | None = None  # a code that programs can rely on, whatever the message says
    figures: Mapping[str, float | str | None] = field(default_factory=dict)  # never private
    forecast: str | None = None  # the sentence that says which error to expect
    leftovers: wording.Parts = ()  # a sentence on what ended work has left. The amount comes first
    offers: Mapping[str, str] = field(default_factory=dict)  # a remedy: what it would have done
    requested_by: str | None = None  # of a change that shmguard makes
    change: str | None = None  # the id of the change_started incident that this belongs to
    time: float = field(default_factory=clock.wall)
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def workloads(self) -> list[Workload]:
        """The workloads affected, and one life of each."""
        processes = [*self.victims, *self.segments.values()]
        found = [one.workload for one in (self.mount, *processes) if one]
        by_name: dict[str, Workload] = {}
        for workload in filter(None, found):
            by_name.setdefault(workload.name, workload)
        return list(by_name.values())[:NAMES_SHOWN]

    def to_json(self) -> Json:
        """As root reads it."""
        return wording.shown(self.to_record())

    def to_record(self) -> Json:
        """With the words from which another reader's sentences are made."""
        workloads, filler = self.workloads, self.filler
        processes = filter(None, (*self.victims, *self.segments.values()))
        own = {one.workload.name for one in processes if one.workload and one.uid == self.uid}
        words = {
            "message": [self.message] if isinstance(self.message, str) else self.message,
            "advice": self.advice,
            "leftovers": self.leftovers,
            "offers": self.offers,
            "filler": filler and filler.workload and text.unicode(filler.workload.name),
            "fill": self.fill,
            "own": [text.unicode(one.name) for one in workloads if one.name in own],
        }
        record = {
            "id": self.id,
            "time": text.timestamp(self.time),
            "kind": self.kind,
            "severity": self.severity,
            "uid": self.uid,
            "user": self.user and text.unicode(self.user),
            "mount": self.mount and text.unicode(self.mount.path),
            "scope": self.mount and text.unicode(self.mount.scope),
            **label_json("scope", self.mount.workload if self.mount else None),
            "message": None,
            "advice": None,
            "count": self.count,
            "bytes": self.size,
            "repeats": self.repeats,
            "inferred": self.inferred,
            "segments": [text.unicode(name) for name in list(self.segments)[:NAMES_SHOWN]],
            "actor": self.actor and self.actor.to_json(),
            "victims": [victim.to_json() for victim in self.victims[:NAMES_SHOWN]],
            "workloads": [text.unicode(workload.name) for workload in workloads],
            "workload_names": [workload.known_as for workload in workloads],
            "workload_images": [workload.image for workload in workloads],
            "cause": self.cause,
            "figures": {key: value for key, value in self.figures.items() if value is not None},
            "forecast": self.forecast and text.printable(self.forecast),
            "requested_by": self.requested_by and text.printable(self.requested_by),
            "change": self.change,
        }
        return wording.worded(record | {"words": words})


Problems = dict[Hashable, Incident]


class Conditions:
    """Faults that last. Each is announced as it begins or worsens, and counted while it stands."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, Problems] = {}

    def update(self, group: Hashable, found: Problems) -> tuple[list[Incident], list[Incident]]:
        """Replaces a group. Returns what is new or worse, and what has ended."""
        before = self._groups.get(group, {})
        if found:
            self._groups[group] = found
        else:
            self._groups.pop(group, None)
        begun = [
            incident
            for key, incident in found.items()
            if key not in before or incident.severity.rank > before[key].severity.rank
        ]
        return begun, [incident for key, incident in before.items() if key not in found]

    def active(self) -> list[Incident]:
        """Safe from any thread."""
        return [one for group in list(self._groups.values()) for one in group.values()]


def mount_fault(incident: Json) -> tuple[object, ...]:
    """Equal for two reports of the same fault of the same mount."""
    return incident["kind"], incident["cause"], incident["mount"], incident["scope"]
