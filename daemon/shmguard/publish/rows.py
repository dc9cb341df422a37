"""Values on their way into the history and out of it. No odd value or damaged row stops another."""

import contextlib
import json
import math
import re
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import ne
from typing import Any

from shmguard import text
from shmguard.model import kinds
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Json
from shmguard.publish.migration import TABLES

Row = tuple[Any, ...]

_TOO_LARGE = 2**63  # for an integer in SQLite
_TYPES = {"INTEGER": int, "REAL": float, "TEXT": str}
_COLUMN = re.compile(r"(INTEGER|REAL|TEXT)( NOT NULL| PRIMARY KEY)?")
COLUMNS = {  # the types of each table's values
    table: [_TYPES[one] if needed else _TYPES[one] | None for one, needed in _COLUMN.findall(sql)]
    for table, sql in TABLES.items()
}
_INCIDENT_KEYS = Incident(Kind.LEAK, Severity.INFO, "", "").to_json().keys()
_WORDS: Json = dict.fromkeys(("message", "advice", "leftovers", "offers", "own"))
_PROCESS_KEYS = {"pid", "comm", "uid", "workload"}


def storable(values: Iterable[object]) -> Row:
    """Any user can make a mount of 9 EiB. A float holds it exactly, as it is whole pages."""
    return tuple(
        float(one) if isinstance(one, int) and abs(one) >= _TOO_LARGE else one for one in values
    )


def _value(stored: object) -> object:
    if isinstance(stored, bytes):
        return stored.decode()
    return int(stored) if isinstance(stored, float) and abs(stored) >= _TOO_LARGE else stored


def _require(holds: object) -> None:
    if not holds:
        raise ValueError


def _finite(number: str) -> float:
    _require(math.isfinite(float(number)))
    return float(number)


_JSON = json.JSONDecoder(parse_float=_finite)


@lru_cache(maxsize=256)
def _is_garbled(figure: str, kind: str) -> bool:
    """One that is merely unknown may be from a newer release."""
    known = kinds.row(kind).get("figures", ())
    apart = [sum(map(ne, figure, one)) for one in known if len(one) == len(figure)]
    return min(apart, default=0) == 1 or not figure.isidentifier()


def _incident(body: str) -> Json:
    one: Json = _JSON.decode(body)
    processes = filter(None, [one["actor"], *one["victims"]])
    _require(one.keys() >= _INCIDENT_KEYS and all(p.keys() >= _PROCESS_KEYS for p in processes))
    _require(not any(_is_garbled(figure, one["kind"]) for figure in one["figures"]))
    _require(one.get("words", _WORDS).keys() >= _WORDS.keys())
    text.epoch(one["time"])
    Severity(one["severity"])
    return one


@lru_cache(maxsize=16)  # most names of an incident have the same
def _creator(body: str | None) -> Json | None:
    creator: Json | None = None if body is None else _JSON.decode(body)
    _require(creator is None or creator.keys() >= _PROCESS_KEYS)
    return creator


def parse(table: str, stored: Row, *, decode: bool = True) -> Row | None:
    """None if it is damaged. Its text comes as bytes, or one bad byte would end the whole query."""
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError):
        row: Row = tuple(map(_value, stored))
        _require(all(map(isinstance, row, COLUMNS[table])))
        if table == "runs":  # a mount's usage is read as a run ends
            _require(row[-1] is None or None not in row[-5:])
        if decode and table in ("incidents", "names"):  # their last column is JSON
            return *row[:-1], (_incident if table == "incidents" else _creator)(row[-1])
        return row
    return None


def salvage(db: sqlite3.Connection, table: str) -> Iterator[Row | None]:
    """What can be read of a table in a corrupt file, from each end. None is where it stops."""
    with contextlib.suppress(sqlite3.DatabaseError):
        key = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        columns = [name.decode() for (name,) in db.execute(key, (table,))]
        for way in ("ASC", "DESC") if columns else ():
            query = f"SELECT * FROM {table} ORDER BY {f' {way}, '.join(columns)} {way}"
            taken = 0
            with contextlib.suppress(sqlite3.DatabaseError):
                for row in db.execute(query):
                    taken += 1
                    yield row
                return
            with contextlib.suppress(sqlite3.DatabaseError):  # Python reads one row ahead
                yield from db.execute(f"{query} LIMIT 1 OFFSET {taken}")
        if not columns:  # an older release's file
            return
    yield None
