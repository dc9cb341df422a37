"""All that is known of the node. Borrowed threads read it too, and never wait for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shmguard.config import Config
from shmguard.logind.countdown import Countdown
from shmguard.model.census import Census
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Conditions
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Guard, Logind, MountId
from shmguard.policy.outcomes import Totals
from shmguard.policy.parties import Parties
from shmguard.watch.mounts import Found

if TYPE_CHECKING:
    from shmguard.watch.ledger import Ledger


@dataclass
class View:
    """A writer replaces a field or an item whole, and a reader copies before it iterates."""

    config: Config
    found: Found
    gauges: dict[MountId, Gauge] = field(default_factory=dict)
    census: Census | None = None
    logind: Logind = field(default_factory=Logind)
    guard: Guard = field(default_factory=Guard)
    conditions: Conditions = field(default_factory=Conditions)
    ipc_limits: dict[str, int] = field(default_factory=dict)
    blind_spots: dict[str, str] = field(default_factory=dict)  # what cannot be seen, by subject
    # The rest is filled in by a daemon only.
    start_time: float = 0.0
    finds_private: bool = False  # it also watches the mounts of containers and jobs
    backend: str | None = None
    ledger: "Ledger | None" = None
    incidents: Counter[tuple[Kind, Severity]] = field(default_factory=Counter)
    removed_bytes: Counter[str] = field(
        default_factory=lambda: Counter(reap=0, own_files=0, sweep=0, reclaim=0)
    )
    remedies: Counter[tuple[Kind, str]] = field(default_factory=Counter)  # made, and withheld
    totals: Totals = field(default_factory=Totals)
    parties: Parties = field(default_factory=Parties)
    damaged_rows: set[int] = field(default_factory=set)  # of the history: a hash of each
    parts_up: dict[str, bool] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)  # by subject, such as "config"
    countdown: Countdown = field(default_factory=Countdown)
    sweeps_owed: int = 0
    sweeps_due: dict[int, float] = field(default_factory=dict)  # by uid, on the monotonic clock

    def set_blind_spot(self, subject: str, what: str | None) -> None:
        if what:
            self.blind_spots[subject] = what
        else:
            self.blind_spots.pop(subject, None)

    @property
    def all_blind_spots(self) -> Sequence[str]:
        indexes = list(self.ledger.indexes.values()) if self.ledger else []
        spots = [*list(self.blind_spots.values()), *self.found.blind_spots]
        spots += self.census.blind_spots if self.census else ()
        spots += (f"all events in {i.mount}: {i.blind_spot}" for i in indexes if i.blind_spot)
        down = (part for part, is_up in dict(self.parts_up).items() if not is_up)
        return [*spots, *(f"what the {part} part sees: it fails" for part in down)]
