"""The SQLite history: incidents, the names that each covered, peaks, and jobs."""

import contextlib
import json
import logging
import os
import secrets
import sqlite3
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from itertools import count, islice, starmap
from math import inf
from pathlib import Path
from typing import NamedTuple

from shmguard import clock, paths, text
from shmguard.model.incident import Incident, mount_fault
from shmguard.model.outcome import Outcome
from shmguard.model.records import HOST, Json, Mount, Workload
from shmguard.model.run import Run
from shmguard.model.spelling import affected
from shmguard.publish import migration, rows, trimming
from shmguard.publish.rows import Row

FILE_NAME = "history.db"
NAMES_A_PAGE = 1000
_CLOCK_STEP_SECONDS = 10.0  # a smaller step of the clock does not end a stretch
_TRIM_STEP_SECONDS = 0.03
_LOCKED_SECONDS = 10.0  # longer than the write of an incident with 200,000 names
_INCIDENTS_A_PAGE = 500
_MOST_ENDED = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Peak:
    """The highest usage of a mount within one hour, or of one workload on it."""

    hour: int  # Unix time of its start
    mount: str
    scope: str
    workload: str  # "" for the whole mount
    uid: int | None
    bytes: int
    size: int
    name: str | None = None  # from the label of the workload, or of a whole mount's scope
    image: str | None = None

    @classmethod
    def now(
        cls, mount: Mount, workload: Workload | None, uid: int | None, used: int, size: int
    ) -> "Peak":
        hour, subject = int(clock.wall()) // 3600 * 3600, workload or mount.workload
        path, scope, key = map(text.unicode, (mount.path, mount.scope, str(workload or "")))
        name, image = (subject.known_as, subject.image) if subject else (None, None)
        return cls(hour, path, scope, key, uid, used, size, name, image)


class Stored(NamedTuple):
    number: int
    time: float
    kind: str
    uid: int | None
    summary: str | None
    incident: Json


def _marks(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def _is_corruption(error: Exception) -> bool:
    # Python 3.10 has no error codes. It raises the bare base class for a damaged file alone.
    return type(error) is sqlite3.DatabaseError


def _connect(address: str, patience: float = _LOCKED_SECONDS) -> sqlite3.Connection:
    db = sqlite3.connect(address, timeout=patience, uri=True, check_same_thread=False)
    db.text_factory = bytes
    db.execute("PRAGMA foreign_keys = ON")
    return db


def _address(path: Path) -> str:
    # Never mode=ro, which cannot open a file whose writer was killed and must be rolled back.
    return f"{path.absolute().as_uri()}?mode=rw"


class History:
    """Any thread may read at any time, and one at a time may write. A call can wait for the disk.

    `None` keeps it in memory. So does `read_only`, if the file would have to be changed.
    """

    def __init__(
        self, path: Path | None, *, read_only: bool = False, damaged: set[int] | None = None
    ) -> None:
        """`damaged` gains a hash of each such row."""
        self.path, self.damaged = path, set() if damaged is None else damaged
        self._address = f"file:{secrets.token_hex()}?mode=memory&cache=shared"
        self._memory = _connect(self._address)  # that lasts as long as a connection to it
        self._deletions = deque[trimming.Deletion]()  # what `trim` has planned
        self._is_corrupt = False
        migration.migrate(self._memory)
        if path is None:
            return
        try:
            self._open(path, read_only=read_only)
        except sqlite3.DatabaseError as error:
            if not _is_corruption(error):
                raise
            self._rebuild(path, error, read_only=read_only)

    def close(self) -> None:
        self._memory.close()

    def _open(self, path: Path, *, read_only: bool = False) -> None:
        if not read_only:
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))  # it holds every user's names
        with contextlib.closing(_connect(_address(path), patience=1)) as db:
            is_older = migration.is_needed(db)
            if db.execute("PRAGMA integrity_check(1)").fetchone() != (b"ok",):
                raise sqlite3.DatabaseError("it fails SQLite's integrity check")
            if is_older and read_only:
                db.backup(self._memory)
                migration.migrate(self._memory)
                return
            if is_older:
                migration.migrate(db)
        self._address = _address(path)

    def _rebuild(self, path: Path, error: Exception, *, read_only: bool) -> None:
        """Copies the rows that can be read to a new file, or to memory if the old one must stay."""
        corrupt = path
        if not read_only:
            corrupt = path.rename(f"{path}.corrupt-{int(clock.wall() * 1e9)}")
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{path}-journal", f"{corrupt}-journal")
            self._open(path)
        with contextlib.closing(_connect(_address(corrupt))) as old, self._connected() as db:
            if read_only:
                old.execute("PRAGMA user_version")  # what is no database must not seem empty
            for table, columns in rows.COLUMNS.items():
                insert = f"INSERT INTO {table} VALUES {_marks(columns)}"
                for row in self._sound(table, rows.salvage(old, table), decode=False):
                    with contextlib.suppress(sqlite3.IntegrityError):  # its incident is lost
                        db.execute(insert, rows.storable(row))
            migration.migrate(db)  # for the rows of an older release
        log.warning(
            "The history is corrupt (%s). Going on with what can be read of %s.", error, corrupt
        )

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Each call has its own, so SQLite's lock on the file is the only one."""
        try:
            with contextlib.closing(_connect(self._address)) as db, db:
                yield db
        except sqlite3.DatabaseError as error:
            self._is_corrupt |= _is_corruption(error)
            raise

    def has_current_format(self) -> bool:
        """If not, open it again, which mends it."""
        with self._connected() as db:
            return not self._is_corrupt and migration.has_tables(db)

    def _sound(
        self, table: str, found: Iterable[Row | None], *, decode: bool = True
    ) -> Iterator[Row]:
        for stored in found:
            if row := stored and rows.parse(table, stored, decode=decode):
                yield row
            else:
                if not self.damaged:
                    log.warning("The history has damaged rows. They are left out.")
                self.damaged.add(hash((table, stored)))

    def _fetch(self, table: str, clauses: str, *values: object) -> list[Row]:
        """Unparsed, because a write must wait until this is done."""
        try:
            with self._connected() as db:
                query = f"SELECT * FROM {table} {clauses}"
                return db.execute(query, rows.storable(values)).fetchall()
        except sqlite3.OperationalError:
            if self.path and not (self.path.exists() and self.path.stat().st_size):
                return []  # someone has deleted or emptied it
            raise

    def _select(self, table: str, clauses: str = "", *values: object) -> list[Row]:
        return list(self._sound(table, self._fetch(table, clauses, *values)))

    def _stored(self, clauses: str, *values: object) -> list[Stored]:
        return [Stored(*row) for row in self._select("incidents", clauses, *values)]

    def check(self) -> None:
        """Finds the damaged rows before anybody needs them. No write can be made meanwhile."""
        with self._connected() as db:
            for table in rows.COLUMNS:
                deque(self._sound(table, db.execute(f"SELECT * FROM {table}")), maxlen=0)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """Notes the clock too, so that every row's time lies in a stretch."""
        with self._connected() as db:
            db.execute("BEGIN IMMEDIATE")
            if not db.execute(
                "UPDATE clock SET until = :now WHERE number = (SELECT max(number) FROM clock) "
                "AND abs(:boot - boot_time) < :step AND :now > until - :step",
                at := {"now": clock.wall(), "boot": clock.boot_time(), "step": _CLOCK_STEP_SECONDS},
            ).rowcount:
                db.execute("INSERT INTO clock VALUES (NULL, :boot, :now, :now)", at)
            yield db

    def _time_before(self, db: sqlite3.Connection, seconds: float) -> float:
        """The earliest time that a row written within these last seconds can have.

        Only the stretches count. What lies between two may be a power cut, or a wrong clock.
        """
        earliest = clock.wall() - seconds
        stretches = db.execute("SELECT * FROM clock ORDER BY number DESC").fetchall()
        for number, _, since, until in self._sound("clock", stretches):
            earliest, seconds = min(earliest, until - seconds), seconds - (until - since)
            if seconds <= 0:
                db.execute("DELETE FROM clock WHERE number < ?", (number,))
                break
        return earliest

    def add(self, incidents: Sequence[Incident], peaks: Sequence[Peak] = ()) -> None:
        with self._writing() as db:
            for one in incidents:
                summary = one.summary and text.printable(one.summary)
                row = one.time, one.kind.value, one.uid, summary, json.dumps(one.to_record())
                insert = f"INSERT INTO incidents VALUES {_marks(Stored._fields)}"
                number = db.execute(insert, rows.storable((None, *row))).lastrowid
                db.executemany(
                    "INSERT OR IGNORE INTO names VALUES (?, ?, ?)",
                    (
                        (number, text.unicode(name), creator and json.dumps(creator.to_json()))
                        for name, creator in one.segments.items()
                    ),
                )
            db.executemany(
                "INSERT OR REPLACE INTO peaks SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 WHERE NOT EXISTS ("
                "SELECT 1 FROM peaks WHERE hour = ?1 AND mount = ?2 AND scope = ?3 "
                "AND workload = ?4 AND bytes >= ?6)",
                (rows.storable(astuple(peak)[:7]) for peak in peaks),
            )
            db.executemany(
                "INSERT OR REPLACE INTO peak_labels VALUES (:scope, :workload, :name, :image)",
                (vars(peak) for peak in peaks if peak.name),
            )

    def add_ends(self, ends: Mapping[tuple[object, ...], float]) -> None:
        """Notes in the latest incidents of each `mount_fault` when that was over."""
        kinds = {str(kind) for kind, *_ in ends}
        found = self.concerning(None, kinds, 0, max(ends.values()), _MOST_ENDED)
        with self._writing() as db:
            for one in found:
                record, at = one.incident, ends.get(mount_fault(one.incident))
                is_open = "words" in record and "until" not in record["words"]
                if at and is_open and text.epoch(record["time"]) <= at:
                    body = json.dumps(record | {"words": record["words"] | {"until": at}})
                    db.execute("UPDATE incidents SET body = ? WHERE number = ?", (body, one.number))

    def add_runs(self, runs: Iterable[Run]) -> None:
        """A daemon that was restarted sees a run for the first time again."""
        with self._writing() as db:
            db.executemany(
                "INSERT OR REPLACE INTO runs VALUES (?1, ?2, ?3, ?4, coalesce((SELECT first_seen "
                "FROM runs WHERE workload = ?1 AND life = ?2), ?5), ?6, ?7, ?8, ?9, ?10, ?11)",
                (rows.storable(astuple(run)) for run in runs),
            )

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        insert = f"INSERT OR REPLACE INTO outcomes VALUES {_marks(rows.COLUMNS['outcomes'])}"
        with self._writing() as db:
            db.executemany(insert, (rows.storable(astuple(one)) for one in outcomes))

    def outcomes(self, since: float, until: float, uid: int | None) -> list[Outcome]:
        """Oldest first. None is every user."""
        clauses = "WHERE time BETWEEN ?1 AND ?2 AND (?3 IS NULL OR uid = ?3) ORDER BY time"
        return [Outcome(*row) for row in self._select("outcomes", clauses, since, until, uid)]

    def outcomes_since(self) -> float:
        """Earlier ones were never recorded, or have been dropped."""
        return min((at for (at,) in self._select("outcomes_since")), default=clock.wall())

    def runs(self, uid: int | None) -> list[Run]:
        """Oldest first. None is every user."""
        found = self._select("runs", "WHERE ?1 IS NULL OR uid = ?1 ORDER BY first_seen", uid)
        return [Run(*row) for row in found]

    def trim(self, max_age: float, max_size: int) -> bool:
        """Takes one short step, and returns whether more is left to trim."""
        deadline = clock.now() + _TRIM_STEP_SECONDS
        due, self._deletions = self._deletions, deque()  # after a failure it is planned anew
        with self._writing() as db:
            while due or (due := trimming.plan(db, self._time_before(db, max_age), max_size)):
                db.execute(*due.popleft())
                if clock.now() > deadline:
                    break
            else:
                return False
        self._deletions = due
        return True

    def incidents(
        self,
        *,
        since: float = 0,
        kinds: Sequence[str] = (),
        uid: int | None = None,
        workload: str | None = None,
        limit: int = 1000,
    ) -> list[Stored]:
        """The latest that fit, oldest first."""
        clauses = (
            "WHERE number < ?1 AND time >= ?2 AND (?3 IS NULL OR uid = ?3) "
            f"AND (?4 OR kind IN {_marks(kinds)}) ORDER BY number DESC LIMIT {_INCIDENTS_A_PAGE}"
        )
        values, found, before = (since, uid, not kinds, *map(str, kinds)), list[Stored](), inf
        while len(found) < limit and (page := self._fetch("incidents", clauses, before, *values)):
            stored = starmap(Stored, self._sound("incidents", page))
            fitting = (s for s in stored if workload is None or affected(workload, s.incident))
            found += islice(fitting, limit - len(found))
            before = page[-1][0]
        return found[::-1]

    def mentioning(self, workload: str, limit: int) -> list[Stored]:
        """The latest with this exact name in any field. Every epilog asks, so SQLite searches."""
        clauses = "WHERE instr(body, ?) ORDER BY number DESC LIMIT ?"
        return self._stored(clauses, json.dumps(workload), limit)

    def names(self, incident: Json) -> Iterator[list[str]]:
        """All that it covered, sorted. No lock is held between pages, for a reader may be slow."""
        at = text.epoch(incident["time"])
        near = self._stored("WHERE time BETWEEN ? AND ?", at - 0.002, at + 0.002)
        number = next((one.number for one in near if one.incident["id"] == incident["id"]), None)
        # By position: a damaged name is out of order, and so no place to go on from.
        clauses = f"WHERE incident = ? ORDER BY name LIMIT {NAMES_A_PAGE} OFFSET ?"
        for start in count(0, NAMES_A_PAGE):
            if not (page := self._select("names", clauses, number, start)):
                return
            yield [name for _, name, _ in page]

    def concerning(
        self, uid: int | None, kinds: Collection[str], since: float, until: float, limit: int
    ) -> list[Stored]:
        """The latest of this user, and of the whole node. None is every user. Newest first."""
        clauses = (
            "WHERE time BETWEEN ?1 AND ?2 "
            "AND (?3 IS NULL OR uid = ?3 OR (uid IS NULL AND summary IS NOT NULL)) "
            f"AND kind IN {_marks(kinds)} ORDER BY time DESC LIMIT ?"
        )
        return self._stored(clauses, since, until, uid, *map(str, kinds), limit)

    def covering(self, name: str, uid: int | None = None) -> list[tuple[Stored, Json | None]]:
        """The latest incidents that covered a name, each with the name's creator. Newest first."""
        clauses = (
            "WHERE name = ?1 AND (?2 IS NULL OR ?2 = (SELECT uid FROM incidents "
            "WHERE number = incident)) ORDER BY incident DESC LIMIT 20"
        )
        return [
            (stored, creator)
            for number, _, creator in self._select("names", clauses, text.unicode(name), uid)
            for stored in self._stored("WHERE number = ?", number)
        ]

    def mount_peaks(self, since: float, until: float, limit: int) -> list[Peak]:
        """Each whole mount's highest among the hours that touch this time."""
        clauses = "WHERE workload = '' AND hour > ? AND hour <= ? ORDER BY bytes, hour DESC"
        highest = {(one.mount, one.scope): one for one in self._peaks(clauses, since - 3600, until)}
        return sorted(highest.values(), key=lambda peak: (peak.scope != HOST, -peak.hour))[:limit]

    def peaks(self, since: float = 0, limit: int = 1000) -> list[Peak]:
        """Newest first."""
        clauses = "WHERE hour > ? ORDER BY hour DESC, bytes DESC LIMIT ?"
        return self._peaks(clauses, since - 3600, limit)

    def _peaks(self, clauses: str, *values: object) -> list[Peak]:
        labels = {row[:2]: row[2:] for row in self._select("peak_labels")}
        found = self._select("peaks", clauses, *values)
        return [Peak(*row, *labels.get(row[2:4], ())) for row in found]


def readable_files(state_dir: Path | None) -> list[Path]:
    """With no daemon, a command may have written to either of the usual places."""
    directories = [state_dir] if state_dir else [paths.SERVICE_STATE_DIR, paths.user_state_dir()]
    return [one / FILE_NAME for one in directories if os.access(one / FILE_NAME, os.R_OK)]


@cache  # to open it is to check all of it
def opened(file: Path) -> History:
    """For a command that reads it."""
    return History(file, read_only=True)
