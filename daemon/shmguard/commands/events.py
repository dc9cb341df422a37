"""`events`: past incidents, from the daemon or from the history that it left."""

import contextlib
import sqlite3
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from sys import maxsize
from typing import NamedTuple

from shmguard import paths, text
from shmguard.commands import changes
from shmguard.commands.client import Client
from shmguard.errors import ShmguardError
from shmguard.model import spelling, wording
from shmguard.model.kinds import Kind
from shmguard.model.records import Json
from shmguard.publish.history import FILE_NAME, History, opened, readable_files

MOST_EVENTS = 10_000
_MOST_PEAKS = 20_000

Names = Iterable[list[str]]  # a page at a time: one incident can have 200,000


class Selection(NamedTuple):
    since: float = 0
    kinds: Sequence[str] = ()
    uid: int | None = None
    workload: str | None = None  # as it was typed
    limit: int = MOST_EVENTS

    def fits(self, incident: Json) -> bool:
        return (
            text.epoch(incident["time"]) >= self.since
            and (not self.kinds or incident["kind"] in self.kinds)
            and self.uid in (None, incident["uid"])
            and (self.workload is None or spelling.affected(self.workload, incident))
        )

    def stored_in(self, history: History) -> list[Json]:
        return [one.incident for one in history.incidents(**self._asdict())]

    def latest(self, incidents: Iterable[Json]) -> list[Json]:
        """Oldest first, and each only once, though it may come from several places."""
        by_id = {one["id"]: one for one in incidents}
        return sorted(by_id.values(), key=lambda one: one["time"])[-self.limit :]


@dataclass(frozen=True)
class Listing:
    selection: Selection
    read: Callable[[Selection], list[Json]]
    once: bool  # a change is one entry. Programs get both of its records
    by_daemon: Container[str] = ()  # the changes that the daemon has under way

    def past(self) -> list[Json]:
        # Twice as many, since half of them may be starts.
        more = self.selection._replace(limit=self.selection.limit * (1 + self.once))
        return self.of(self.read(more))

    def of(self, found: list[Json]) -> list[Json]:
        def results(since: float) -> list[Json]:
            return self.read(Selection(since, changes.RESULTS, self.selection.uid, limit=maxsize))

        if self.once:
            asked_for = Kind.CHANGE_STARTED in self.selection.kinds
            found = list(changes.once(found, results, self.by_daemon, keep_starts=asked_for))
        return self.selection.latest(found)


def is_on_record(history: History, workload: str, uid: int | None = None) -> bool:
    """Whether any incident or peak is of this workload. With a uid, only of that user's."""
    peaks = (p for p in history.peaks(limit=_MOST_PEAKS) if uid in (None, p.uid) or not p.workload)
    return any(spelling.means(workload, p.workload or p.scope, p.name) for p in peaks) or bool(
        history.incidents(uid=uid, workload=workload, limit=1)
    )


def from_daemon(
    daemon: Client, selection: Selection, *, names: bool, follow: bool, once: bool
) -> Iterator[tuple[Json, Names]]:
    """Read each incident's names before the next incident, because they share one stream."""
    replies = daemon.stream("events", **selection._asdict(), names=names, follow=follow, once=once)
    for incident in replies:
        yield incident, iter(partial(next, replies), []) if names else ()


def history_files(state_dir: Path | None) -> list[Path]:
    if readable := readable_files(state_dir):
        return readable
    file = (state_dir or paths.SERVICE_STATE_DIR) / FILE_NAME
    raise ShmguardError(
        f"this needs the daemon or its history. No daemon answers, and {file} is missing or "
        "closed to you. Start it with `systemctl start shmguard`, or use sudo or --state-dir."
    )


@contextlib.contextmanager
def reading(file: Path) -> Iterator[History]:
    try:
        yield opened(file)
    except sqlite3.Error as error:
        raise ShmguardError(f"cannot read {file}: {error}") from None


def _names_in(file: Path, incident: Json) -> Names:
    with reading(file) as history:
        yield from history.names(incident)


def is_known(daemon: Client | None, files: Iterable[Path], workload: str) -> bool:
    if daemon:
        return bool(daemon.ask("knows", workload=workload))
    for file in files:
        with reading(file) as history:
            if is_on_record(history, workload):
                return True
    return False


def from_files(
    files: Sequence[Path], selection: Selection, *, once: bool
) -> Iterator[tuple[Json, Names]]:
    file_of = dict[str, Path]()

    def read(wanted: Selection) -> list[Json]:
        found = list[Json]()
        for file in files:
            with reading(file) as history:
                stored = wanted.stored_in(history)
            found += map(wording.shown, stored)
            file_of.update((one["id"], file) for one in stored)
        return found

    past = Listing(selection, read, once).past()
    return ((one, _names_in(file_of[one["id"]], one)) for one in past)
