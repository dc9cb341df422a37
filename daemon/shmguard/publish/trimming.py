"""What must go from the history, as deletions that are each short."""

import sqlite3
from collections import deque

Deletion = tuple[str, tuple[object, ...]]  # a statement and its values

_NAMES_AT_ONCE = 1000
_BYTES_A_NAME, _BYTES_A_PEAK, _BYTES_A_RUN = 200, 100, 150  # roughly
_PEAKS_SHARE, _RUNS_SHARE = 0.25, 0.1  # of the size limit
_TRIMMED_TO = 0.95  # of the size limit, or each write to a full history would need a new plan
_NAMES = "(SELECT count(*) FROM names WHERE incident = number)"

_Incidents = list[tuple[int, int]]  # each one's number, and how many names it has


def _drop_jobs(db: sqlite3.Connection, oldest: float, max_size: int) -> None:
    """They are few enough for one step."""
    db.execute("UPDATE OR REPLACE outcomes_since SET time = ?1 WHERE time < ?1", (oldest,))
    for table, key, time in (("runs", "workload, life", "last_seen"), ("outcomes", "id", "time")):
        db.execute(f"DELETE FROM {table} WHERE {time} < ?", (oldest,))
        # Each user's latest come first, so that a flood of containers erases only its own.
        db.execute(
            f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} "
            f"ORDER BY row_number() OVER (PARTITION BY uid ORDER BY {time} DESC) "
            f"LIMIT -1 OFFSET :most) AND (SELECT count(*) FROM {table}) > :most",
            {"most": int(max_size * _RUNS_SHARE / _BYTES_A_RUN)},
        )


def plan(db: sqlite3.Connection, oldest: float, max_size: int) -> deque[Deletion]:
    """Carry it out and ask again, until it is empty: the sizes of rows are estimates."""
    _drop_jobs(db, oldest, max_size)
    incidents = db.execute(f"SELECT number, {_NAMES} FROM incidents WHERE time < ?", (oldest,))
    old_hours = db.execute("SELECT DISTINCT hour FROM peaks WHERE hour < ?", (oldest - 3600,))
    doomed, hours = incidents.fetchall(), [hour for (hour,) in old_hours]
    if not (doomed or hours):
        doomed, hours = _beyond_size(db, max_size)
    some = f"SELECT name FROM names WHERE incident = ?1 LIMIT {_NAMES_AT_ONCE}"
    of_names, due = f"DELETE FROM names WHERE incident = ?1 AND name IN ({some})", deque[Deletion]()
    for number, names in doomed:
        due += [(of_names, (number,))] * (names // _NAMES_AT_ONCE)
        due.append(("DELETE FROM incidents WHERE number = ?", (number,)))
    due += (("DELETE FROM peaks WHERE hour <= ?", (hour,)) for hour in hours)
    if hours:
        unused = "SELECT scope, workload FROM peak_labels EXCEPT SELECT scope, workload FROM peaks"
        due.append((f"DELETE FROM peak_labels WHERE (scope, workload) IN ({unused})", ()))
    return due


def _beyond_size(db: sqlite3.Connection, max_size: int) -> tuple[_Incidents, list[int]]:
    (size,) = db.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    if size <= max_size:
        return [], []
    # The oldest of the user who has the most, so that a flood does not erase another's incident.
    incidents = db.execute(
        f"SELECT number, names, bytes FROM (SELECT number, uid, {_NAMES} AS names, "
        f"length(body) + {_BYTES_A_NAME} * {_NAMES} AS bytes FROM incidents) "
        "ORDER BY sum(bytes) OVER (PARTITION BY uid ORDER BY number DESC) DESC"
    ).fetchall()
    peaks = db.execute(f"SELECT hour, {_BYTES_A_PEAK} * count(*) FROM peaks GROUP BY 1").fetchall()
    in_peaks, doomed, hours = sum(row[-1] for row in peaks), _Incidents(), list[int]()
    excess = (in_peaks + sum(row[-1] for row in incidents)) * (1 - _TRIMMED_TO * max_size / size)
    for hour, freed in peaks:
        if excess > 0 and (in_peaks > _PEAKS_SHARE * max_size or not incidents):
            hours.append(hour)
            excess, in_peaks = excess - freed, in_peaks - freed
    for number, names, freed in incidents:
        if excess > 0:
            doomed.append((number, names))
            excess -= freed
    return doomed, hours
