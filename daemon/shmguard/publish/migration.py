"""The history's tables, and the migration that brings any release's file to them.

It only adds tables and fields, so an older release can still use the file, and what that writes is
migrated at the next start. A change that it could not read would need a new FORMAT.
"""

import contextlib
import json
import re
import sqlite3

from shmguard import clock
from shmguard.model.records import Json
from shmguard.paths import read_data

FORMAT = 1
# A table comes after those that it refers to.
TABLES = {
    "incidents": """(
        number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, kind TEXT NOT NULL,
        uid INTEGER, summary TEXT, body TEXT NOT NULL)""",
    "names": """(
        incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE, name TEXT NOT NULL,
        creator TEXT, PRIMARY KEY (incident, name)) WITHOUT ROWID""",
    "peaks": """(
        hour INTEGER NOT NULL, mount TEXT NOT NULL, scope TEXT NOT NULL, workload TEXT NOT NULL,
        uid INTEGER, bytes INTEGER NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (hour, mount, scope, workload)) WITHOUT ROWID""",
    "peak_labels": """(
        scope TEXT NOT NULL, workload TEXT NOT NULL, name TEXT NOT NULL, image TEXT,
        PRIMARY KEY (scope, workload)) WITHOUT ROWID""",
    "runs": """(
        workload TEXT NOT NULL, life INTEGER NOT NULL, name TEXT, uid INTEGER,
        first_seen REAL NOT NULL, last_seen REAL NOT NULL, ended_by REAL, mount TEXT, scope TEXT,
        size_bytes INTEGER, used_bytes INTEGER, PRIMARY KEY (workload, life)) WITHOUT ROWID""",
    "outcomes": """(
        id TEXT PRIMARY KEY, time REAL NOT NULL, workload TEXT NOT NULL, life INTEGER NOT NULL,
        name TEXT, uid INTEGER, account TEXT, fate TEXT, cause TEXT, remedy TEXT,
        failed INTEGER NOT NULL, gpus INTEGER NOT NULL, gpu_seconds REAL NOT NULL,
        stuck_gpu_seconds REAL NOT NULL) WITHOUT ROWID""",
    "outcomes_since": "(time REAL PRIMARY KEY) WITHOUT ROWID",
    # The stretches in which the wall clock was seen to keep pace with the time since boot.
    "clock": """(
        number INTEGER PRIMARY KEY, boot_time REAL NOT NULL, since REAL NOT NULL,
        until REAL NOT NULL)""",
}
# A new field of an incident gets its value in `_added`, and is named here.
_NEWEST_FIELD = "workload_images"
_IS_OLDER = f"""NOT instr(body, '"{_NEWEST_FIELD}": ')"""


class TooNewError(sqlite3.Error):
    pass


def has_tables(db: sqlite3.Connection) -> bool:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise TooNewError(f"it has format {version}, from a newer shmguard")
    return all(db.execute(f"PRAGMA table_info({table})").fetchall() for table in TABLES)


def is_needed(db: sqlite3.Connection) -> bool:
    older = f"SELECT 1 FROM incidents WHERE {_IS_OLDER} LIMIT 1"
    return not has_tables(db) or bool(db.execute(older).fetchall())


def migrate(db: sqlite3.Connection) -> None:
    db.create_function("completed", 1, _completed)
    db.executescript("PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE")
    with db:
        for table, columns in TABLES.items():
            db.execute(f"CREATE TABLE IF NOT EXISTS {table} {columns}")
        db.execute("CREATE INDEX IF NOT EXISTS incidents_by_time ON incidents (time)")
        db.execute("CREATE INDEX IF NOT EXISTS names_by_name ON names (name)")
        db.execute(
            "UPDATE incidents SET body = coalesce(completed(CAST(body AS BLOB)), body) "
            f"WHERE {_IS_OLDER}"
        )
        db.execute(  # the newest row tells when the older release last saw the clock
            "INSERT INTO clock SELECT NULL, 0, time, time FROM (SELECT time FROM incidents "
            "UNION ALL SELECT hour FROM peaks UNION ALL SELECT last_seen FROM runs) "
            "WHERE time < ? AND NOT EXISTS (SELECT 1 FROM clock) ORDER BY time DESC LIMIT 1",
            (clock.wall(),),
        )
        db.execute(
            "INSERT INTO outcomes_since SELECT ? WHERE NOT EXISTS (SELECT 1 FROM outcomes_since)",
            (clock.wall(),),
        )
        db.execute(f"PRAGMA user_version = {FORMAT}")


def _completed(body: bytes) -> str | None:
    """None if it is damaged."""
    with contextlib.suppress(ValueError, TypeError, LookupError):
        incident = json.loads(body.decode())
        return json.dumps(_added(incident) | incident, allow_nan=False)
    return None


def _added(incident: Json) -> Json:
    """What release 09b3fbd stored only as words. No other code reads a message."""
    patterns = read_data("released-incidents.yaml")
    message = re.sub(patterns["repeats"], "", incident["message"])
    pods = dict(re.findall(patterns["pod_name"], message))
    forecast = re.search(patterns["forecast"], message)
    added: Json = {
        "cause": None,
        "figures": {},
        "forecast": forecast and forecast[0].strip(),
        "requested_by": None,
        "change": None,
        "scope_name": pods.get(str(incident["scope"]).partition("#")[0]),
        "scope_image": None,
        "workload_names": [pods.get(workload) for workload in incident["workloads"]],
        "workload_images": [None for _ in incident["workloads"]],
    }
    for cause, pattern in patterns["causes"].get(incident["kind"], {}).items():
        if found := re.search(pattern, f"{incident['advice']}\n{message}"):
            return added | {"cause": cause, "figures": found.groupdict()}
    return added
