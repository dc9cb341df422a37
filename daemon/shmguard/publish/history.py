"""The SQLite history: incidents, the names that each covered, and peaks."""

import contextlib
import json
import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import count, islice
from pathlib import Path

from shmguard import clock, text
from shmguard.model import spelling
from shmguard.model.incident import Incident
from shmguard.model.records import HOST, Json, Mount, Workload
from shmguard.model.run import Run
from shmguard.publish import rows
from shmguard.publish.rows import Row

FILE_NAME = "history.db"
NAMES_A_PAGE = 1000
# Step N takes a file from version N to N + 1. A released step is never edited. An older release
# refuses a newer version, so a new field of an incident needs no step: see model/upgrade.py.
MIGRATIONS = (
    """
    CREATE TABLE incidents (
        number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, kind TEXT NOT NULL,
        uid INTEGER, summary TEXT, body TEXT NOT NULL
    );
    CREATE INDEX incidents_by_time ON incidents (time);
    CREATE TABLE names (
        incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE, name TEXT NOT NULL,
        creator TEXT, PRIMARY KEY (incident, name)
    ) WITHOUT ROWID;
    CREATE INDEX names_by_name ON names (name);
    CREATE TABLE peaks (
        hour INTEGER NOT NULL, mount TEXT NOT NULL, scope TEXT NOT NULL, workload TEXT NOT NULL,
        uid INTEGER, bytes INTEGER NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (hour, mount, scope, workload)
    ) WITHOUT ROWID;
    """,
)
# An older release takes no notice of these tables, so they need no step either.
_LATER_TABLES = """
    CREATE TABLE IF NOT EXISTS peak_labels (
        scope TEXT NOT NULL, workload TEXT NOT NULL, name TEXT NOT NULL, image TEXT,
        PRIMARY KEY (scope, workload)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS runs (
        workload TEXT NOT NULL, life INTEGER NOT NULL, name TEXT, uid INTEGER,
        first_seen REAL NOT NULL, last_seen REAL NOT NULL, ended_by REAL, mount TEXT, scope TEXT,
        size_bytes INTEGER, used_bytes INTEGER, PRIMARY KEY (workload, life)
    ) WITHOUT ROWID;
    -- The stretches in which the wall clock was seen to keep pace with the time since boot.
    CREATE TABLE IF NOT EXISTS clock (
        number INTEGER PRIMARY KEY, boot_time REAL NOT NULL, since REAL NOT NULL,
        until REAL NOT NULL
    );
"""
_STEP_SECONDS = 10.0  # a smaller step of the clock does not end a stretch
_BYTES_A_RUN, _RUNS_SHARE = 150, 0.1  # of the history's size limit

log = logging.getLogger(__name__)


class TooNewError(Exception):
    pass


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


@dataclass(frozen=True)
class Stored:
    number: int
    incident: Json
    summary: str | None


def _stored(row: Row) -> Stored:
    number, *_, summary, incident = row
    return Stored(number, incident, summary)


def _marks(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def is_corruption(error: Exception) -> bool:
    # Python 3.10 has no error codes. It raises the bare base class for a damaged file alone.
    return type(error) is sqlite3.DatabaseError


def _version(db: sqlite3.Connection) -> int:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise TooNewError(f"it has format {version}, from a newer shmguard")
    return int(version)


def _open(path: Path | None) -> sqlite3.Connection:
    # Never mode=ro, which cannot open a file whose writer was killed and must be rolled back.
    address = f"{path.absolute().as_uri()}?mode=rw" if path else ":memory:"
    db = sqlite3.connect(address, timeout=1, uri=True, check_same_thread=False)
    db.text_factory = bytes
    return db


def _connect(path: Path | None, *, read_only: bool = False) -> sqlite3.Connection:
    if path and not read_only:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))  # it holds every user's names
    db = _open(path)
    try:
        version = _version(db)
        if db.execute("PRAGMA integrity_check(1)").fetchone() != (b"ok",):
            raise sqlite3.DatabaseError("it fails SQLite's integrity check")
        if read_only:
            db.execute("PRAGMA query_only = ON")
            return db
        db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA foreign_keys = ON")
        for number, step in enumerate(MIGRATIONS[version:], version + 1):
            db.executescript(f"BEGIN; {step} PRAGMA user_version = {number}; COMMIT")
        db.executescript(_LATER_TABLES)
    except Exception:
        db.close()
        raise
    return db


def _drop_unused_labels(db: sqlite3.Connection) -> None:
    db.execute(
        "DELETE FROM peak_labels WHERE (scope, workload) IN "
        "(SELECT scope, workload FROM peak_labels EXCEPT SELECT scope, workload FROM peaks)"
    )


class History:
    """Safe from any thread, but each call can wait for the disk. `None` keeps it in memory."""

    def __init__(
        self, path: Path | None, *, read_only: bool = False, damaged: set[int] | None = None
    ) -> None:
        """`read_only` never changes the file. `damaged` gains a hash of each such row."""
        self.path, self.read_only = path, read_only
        self.damaged = set() if damaged is None else damaged
        self._lock = threading.Lock()
        try:
            self._db = _connect(path, read_only=read_only)
        except sqlite3.DatabaseError as error:
            if not is_corruption(error):
                raise
            self._rebuild(error)

    def close(self) -> None:
        self._db.close()

    def _rebuild(self, error: Exception) -> None:
        """Copies the sound rows to a new file, or to memory if the old one must stay."""
        corrupt = self.path
        if self.path and not self.read_only:
            corrupt = self.path.rename(f"{self.path}.corrupt-{int(clock.wall() * 1e9)}")
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{self.path}-journal", f"{corrupt}-journal")
        else:
            with contextlib.closing(_open(corrupt)) as old:
                _version(old)  # raises for what is no database at all, which must not seem empty
        log.warning(
            "The history is corrupt (%s). Going on with what can be read of %s.", error, corrupt
        )
        self._db = _connect(None if self.read_only else self.path)
        with contextlib.closing(_open(corrupt)) as old, self._db:
            for table, columns in rows.COLUMNS.items():
                insert = f"INSERT INTO {table} VALUES {_marks(columns)}"
                for row in rows.salvage(old, table):
                    if self._parse(table, row) and row:
                        with contextlib.suppress(sqlite3.IntegrityError):  # its incident is lost
                            self._db.execute(insert, rows.storable(map(rows.value, row)))

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._db:
                    yield self._db
            except sqlite3.DatabaseError as error:
                if is_corruption(error):
                    self._db.close()
                    self._rebuild(error)
                raise

    def _parse(self, table: str, stored: Row | None) -> Row | None:
        row = stored and rows.parse(table, stored)
        if row is None:
            if not self.damaged:
                log.warning("The history has damaged rows. They are left out.")
            self.damaged.add(hash((table, stored)))
        return row

    def _sound(self, table: str, clauses: str, values: Iterable[object] = ()) -> Iterator[Row]:
        """Within a transaction."""
        # An older release's file that cannot be written lacks some tables.
        if self._db.execute(f"PRAGMA table_info({table})").fetchall():
            found = self._db.execute(f"SELECT * FROM {table} {clauses}", rows.storable(values))
            with contextlib.closing(found):
                yield from filter(None, (self._parse(table, row) for row in found))

    def _select(
        self,
        table: str,
        clauses: str = "",
        *values: object,
        fits: Callable[[Row], bool] | None = None,
        limit: int | None = None,
    ) -> list[Row]:
        def select() -> list[Row]:
            with self._transaction():
                return list(islice(filter(fits, self._sound(table, clauses, values)), limit))

        try:
            return select()
        except sqlite3.DatabaseError as error:
            if not is_corruption(error):
                raise
        return select()  # from the rebuilt file

    def check(self) -> None:
        """Finds the damaged rows before anybody needs them."""
        for table in rows.COLUMNS:
            self._select(table, fits=lambda _: False)

    def _note_clock(self) -> None:
        """Within each transaction that writes, so that every row's time lies in a stretch."""
        now, boot_time, db = clock.wall(), clock.boot_time(), self._db
        latest = list(self._sound("clock", "ORDER BY number DESC LIMIT 1"))
        for number, known, _, until in latest:
            if abs(boot_time - known) < _STEP_SECONDS and now > until - _STEP_SECONDS:
                db.execute("UPDATE clock SET until = ? WHERE number = ?", (now, number))
                return
        if not latest:  # then the newest row tells when an older release last saw the clock
            db.execute(
                "INSERT INTO clock SELECT NULL, 0, time, time FROM (SELECT time FROM incidents "
                "UNION ALL SELECT hour FROM peaks UNION ALL SELECT last_seen FROM runs) "
                "WHERE time < ? ORDER BY time DESC LIMIT 1",
                (now,),
            )
        db.execute("INSERT INTO clock VALUES (NULL, ?, ?, ?)", (boot_time, now, now))

    def _time_before(self, seconds: float) -> float:
        """The earliest time that a row written within these last seconds can have.

        Only the stretches count. What lies between two may be a power cut, or a wrong clock.
        """
        earliest = clock.wall() - seconds
        for number, _, since, until in list(self._sound("clock", "ORDER BY number DESC")):
            earliest, seconds = min(earliest, until - seconds), seconds - (until - since)
            if seconds <= 0:
                self._db.execute("DELETE FROM clock WHERE number < ?", (number,))
                break
        return earliest

    def add(self, incidents: Sequence[Incident], peaks: Sequence[Peak] = ()) -> None:
        with self._transaction() as db:
            self._note_clock()
            for one in incidents:
                summary, body = (
                    one.summary and text.printable(one.summary),
                    json.dumps(one.to_record()),
                )
                number = db.execute(
                    "INSERT INTO incidents (time, kind, uid, summary, body) VALUES (?, ?, ?, ?, ?)",
                    rows.storable((one.time, one.kind.value, one.uid, summary, body)),
                ).lastrowid
                db.executemany(
                    "INSERT OR IGNORE INTO names VALUES (?, ?, ?)",
                    (
                        (number, text.unicode(name), creator and json.dumps(creator.to_json()))
                        for name, creator in one.segments.items()
                    ),
                )
            db.executemany(
                "INSERT OR REPLACE INTO peaks VALUES (?1, ?2, ?3, ?4, ?5, max(?6, coalesce(("
                "SELECT bytes FROM peaks WHERE hour = ?1 AND mount = ?2 AND scope = ?3 "
                "AND workload = ?4), 0)), ?7)",
                (rows.storable(astuple(peak)[:7]) for peak in peaks),
            )
            db.executemany(
                "INSERT OR REPLACE INTO peak_labels VALUES (:scope, :workload, :name, :image)",
                (vars(peak) for peak in peaks if peak.name),
            )

    def add_runs(self, runs: Sequence[Run]) -> None:
        """A daemon that was restarted sees a run for the first time again."""
        with self._transaction() as db:
            self._note_clock()
            db.executemany(
                "INSERT OR REPLACE INTO runs VALUES (?1, ?2, ?3, ?4, coalesce((SELECT first_seen "
                "FROM runs WHERE workload = ?1 AND life = ?2), ?5), ?6, ?7, ?8, ?9, ?10, ?11)",
                (rows.storable(astuple(run)) for run in runs),
            )

    def runs(self, uid: int | None) -> list[Run]:
        """Oldest first. None is every user."""
        found = self._select("runs", "WHERE ?1 IS NULL OR uid = ?1 ORDER BY first_seen", uid)
        return [Run(*row) for row in found]

    def trim(self, max_age: float, max_size: int) -> None:
        with self._transaction() as db:
            self._note_clock()
            oldest = self._time_before(max_age)
            db.execute("DELETE FROM incidents WHERE time < ?", (oldest,))
            db.execute("DELETE FROM peaks WHERE hour < ?", (oldest - 3600,))
            db.execute("DELETE FROM runs WHERE last_seen < ?", (oldest,))
            # Each user's latest come first, so that a flood of containers erases only its own.
            db.execute(
                "DELETE FROM runs WHERE (workload, life) IN (SELECT workload, life FROM runs "
                "ORDER BY row_number() OVER (PARTITION BY uid ORDER BY last_seen DESC) "
                "LIMIT -1 OFFSET :most) AND (SELECT count(*) FROM runs) > :most",
                {"most": int(max_size * _RUNS_SHARE / _BYTES_A_RUN)},
            )
            _drop_unused_labels(db)
        while self._size() > max_size and self._drop_some(max_size):
            pass

    def _size(self) -> int:
        with self._transaction() as db:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(db.execute(query).fetchone()[0])

    def _drop_some(self, max_size: int) -> bool:
        """The user with the most goes first, so a flood does not erase another's incident."""
        with self._transaction() as db:
            largest = db.execute(
                "SELECT number, count(*), sum(length(body) + 200 * (SELECT count(*) FROM names "
                "WHERE incident = number)) AS size FROM incidents GROUP BY uid ORDER BY size DESC"
            ).fetchone()
            (peaks,), before = db.execute("SELECT count(*) FROM peaks").fetchone(), db.total_changes
            if peaks and (not largest or peaks * 100 > max_size / 4):
                db.execute("DELETE FROM peaks WHERE hour = (SELECT min(hour) FROM peaks)")
                _drop_unused_labels(db)
            elif largest:
                db.execute(
                    "DELETE FROM incidents WHERE number IN (SELECT number FROM incidents WHERE uid "
                    "IS (SELECT uid FROM incidents WHERE number = ?) ORDER BY number LIMIT ?)",
                    (largest[0], largest[1] // 10 + 1),
                )
            return db.total_changes > before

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
        found = self._select(
            "incidents",
            "WHERE time >= ?1 AND (?2 IS NULL OR uid = ?2) "
            f"AND (?3 OR kind IN {_marks(kinds)}) ORDER BY number DESC",
            *(since, uid, not kinds, *map(str, kinds)),
            fits=lambda row: workload is None or spelling.affected(workload, row[-1]),
            limit=max(0, limit),
        )
        return list(map(_stored, reversed(found)))

    def mentioning(self, workload: str, limit: int) -> list[Stored]:
        """The latest with this exact name in any field. Every epilog asks, so SQLite searches."""
        clauses = "WHERE instr(body, ?) ORDER BY number DESC"
        found = self._select("incidents", clauses, json.dumps(workload), limit=limit)
        return list(map(_stored, found))

    def names(self, incident: Json) -> Iterator[list[str]]:
        """All that it covered, sorted. No lock is held between pages, for a reader may be slow."""
        at = text.epoch(incident["time"])
        near = self._select("incidents", "WHERE time BETWEEN ? AND ?", at - 0.002, at + 0.002)
        number = next((row[0] for row in near if row[-1]["id"] == incident["id"]), None)
        # By position: a damaged name is out of order, and so no place to go on from.
        clauses = f"WHERE incident = ? ORDER BY name LIMIT {NAMES_A_PAGE} OFFSET ?"
        for start in count(0, NAMES_A_PAGE):
            if not (page := self._select("names", clauses, number, start)):
                return
            yield [name for _, name, _ in page]

    def has_current_format(self) -> bool:
        with self._transaction() as db:
            return _version(db) == len(MIGRATIONS)

    def concerning(
        self, uid: int | None, kinds: Collection[str], since: float, until: float, limit: int
    ) -> list[Stored]:
        """The latest of this user, and of the whole node. None is every user. Newest first."""
        clauses = (
            "WHERE time BETWEEN ?1 AND ?2 "
            "AND (?3 IS NULL OR uid = ?3 OR (uid IS NULL AND summary IS NOT NULL)) "
            f"AND kind IN {_marks(kinds)} ORDER BY time DESC"
        )
        found = self._select("incidents", clauses, since, until, uid, *map(str, kinds), limit=limit)
        return list(map(_stored, found))

    def covering(self, name: str, uid: int | None = None) -> list[tuple[Stored, Json | None]]:
        """The latest incidents that covered a name, each with the name's creator. Newest first."""
        clauses = (
            "WHERE name = ?1 AND (?2 IS NULL OR ?2 = (SELECT uid FROM incidents "
            "WHERE number = incident)) ORDER BY incident DESC"
        )
        return [
            (_stored(row), creator)
            for number, _, creator in self._select(
                "names", clauses, text.unicode(name), uid, limit=20
            )
            for row in self._select("incidents", "WHERE number = ?", number)
        ]

    def mount_peaks(self, since: float, until: float, limit: int) -> list[Peak]:
        """Each whole mount's highest among the hours that touch this time."""
        clauses = "WHERE workload = '' AND hour > ? AND hour <= ? ORDER BY bytes, hour DESC"
        rising = (Peak(*row) for row in self._select("peaks", clauses, since - 3600, until))
        highest = {(peak.mount, peak.scope): peak for peak in rising}
        return sorted(highest.values(), key=lambda peak: (peak.scope != HOST, -peak.hour))[:limit]

    def peaks(self, since: float = 0, limit: int = 1000) -> list[Peak]:
        """Newest first."""
        labels = {row[:2]: row[2:] for row in self._select("peak_labels")}
        clauses = "WHERE hour > ? ORDER BY hour DESC, bytes DESC"
        found = self._select("peaks", clauses, since - 3600, limit=limit)
        return [Peak(*row, *labels.get(row[2:4], ())) for row in found]
