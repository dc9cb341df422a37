"""One damaged byte costs the row that it is in, and no reader stumbles over it."""

import os
import random
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from shmguard.model.kinds import Kind
from shmguard.model.run import Run
from shmguard.publish.history import History, Peak
from support.incidents import ALICE, MIB, from_every_rule
from support.readers import read_as_every_command, trim

JOB = "slurm:4211"
TRIES = int(os.environ.get("SHMGUARD_EXAMPLES", "15"))
TABLES = ("incidents", "names", "peaks", "peak_labels", "runs", "clock")
KINDS = (Kind.IPC_PURGE, Kind.SPACE_LOW, Kind.OOM_KILL, Kind.IPC_LIMIT)


@pytest.fixture
def sound(tmp_path_factory, monkeypatch):
    """The same bytes in every run."""
    path, now = tmp_path_factory.mktemp("history") / "h.db", 1_800_000_060.5
    monkeypatch.setattr("shmguard.clock.wall", lambda: now)
    monkeypatch.setattr("time.clock_gettime", lambda _: 60.0)
    first = {one.kind: one for _, one in reversed(list(from_every_rule(JOB)))}
    jobs, hour = ("slurm:1", JOB, "slurm:9", ""), int(now) // 3600 * 3600
    with closing(History(path)) as history:
        history.add(
            [replace(first[kind], time=now, id=f"id of {kind}") for kind in KINDS],
            [Peak(hour, "/dev/shm", "host", job, ALICE, MIB, 64 * MIB, "a", "b") for job in jobs],
        )
        ended = now - 9, now, now + 1, "/dev/shm", "host", 64 * MIB, MIB
        history.add_runs([Run(job, 7, None, ALICE, *ended) for job in jobs])
    return path


def contents(history):
    incidents = [one.incident for one in history.incidents(since=-1e300)]
    names = [name for one in incidents for page in history.names(one) for name in page]
    peaks = [replace(one, name=None, image=None) for one in history.peaks()]
    return {
        "incidents": Counter(map(repr, incidents)),
        "names": Counter(names),
        "peaks": Counter(peaks),
        "peak_labels": Counter((one.name, one.image) for one in history.peaks()),
        "runs": Counter(history.runs(None)),
    }


def bytes_of_rows(path, table):
    """Their places in the file. Each table here has one page, or one above its leaves."""
    data = path.read_bytes()
    with closing(sqlite3.connect(path)) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
        (root,) = db.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", [table]
        ).fetchone()

    def number(at, length=2):
        return int.from_bytes(data[at : at + length], "big")

    pages = [top := (root - 1) * size]
    if data[top] == 5:  # an interior page: it points to its leaves
        cells = (top + number(top + 12 + 2 * n) for n in range(number(top + 3)))
        pages = [(number(at, 4) - 1) * size for at in (*cells, top + 8)]
    return [at for page in pages for at in range(page + number(page + 5), page + size)]


def damaged(sound, directory, at, byte):
    data = bytearray(sound.read_bytes())
    data[at] = byte
    directory.mkdir(exist_ok=True)
    (directory / "h.db").write_bytes(data)
    return directory / "h.db"


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("table", TABLES)
def test_any_byte_of_any_row(sound, tmp_path, table, read_only):
    with closing(History(sound, read_only=True)) as history:
        before = contents(history)
    places, dice = bytes_of_rows(sound, table), random.Random(f"{table} {read_only}")
    for number in range(TRIES):
        at, byte = dice.choice(places), dice.choice([*b'\0\xff"\\e.x9', dice.randrange(256)])
        path = damaged(sound, tmp_path / str(number), at, byte)
        with closing(History(path, read_only=read_only)) as history:
            read_as_every_command(history, JOB, ALICE)
            after = contents(history)
            lost = {name: (rows - after[name]).total() for name, rows in before.items()}
            # An incident's names are found through it, and a label through its peak.
            its_own = {table, {"incidents": "names", "peaks": "peak_labels"}.get(table)}
            assert all(n <= (name in its_own) for name, n in lost.items()), (at, byte, lost)
            if not read_only:
                history.add([next(from_every_rule())[1]])
                trim(history, -7200, 2**20)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'{"id"', b'x"id"'),
        (b"OOM killer", b"OOM \xffiller"),
        (b'"severity": "critical"', b'"severity": "critiXal"'),
        (b'"victims"', b'"victimz"'),
        (b'"figures"', b'"figured"'),
        (b'"comm"', b'"come"'),
        (b'"time": "2', b'"time": "x'),
        (b'"shared_bytes"', b'"shared_bites"'),
        (b'"shared_bytes"', b'"shared\\bytes"'),
        (b'"limit_bytes": 2097152', b'"limit_bytes": 2e97152'),
    ],
)
def test_a_damaged_incident_is_left_out_and_counted_once(sound, tmp_path, old, new):
    data = sound.read_bytes()
    start = data.rindex(b'{"id"', 0, data.index(b'"kind": "oom_kill"'))
    (tmp_path / "h.db").write_bytes(data[:start] + data[start:].replace(old, new, 1))
    with closing(History(tmp_path / "h.db")) as history:
        history.check()
        assert len(history.damaged) == 1
        read_as_every_command(history, JOB, ALICE)
        assert [one.incident["kind"] for one in history.incidents()] == [
            kind for kind in KINDS if kind != Kind.OOM_KILL
        ]
        assert len(history.damaged) == 1


@pytest.mark.parametrize("read_only", [False, True])
def test_a_row_that_sqlite_cannot_read_does_not_take_the_file_along(sound, tmp_path, read_only):
    with closing(History(sound, read_only=True)) as history:
        before = contents(history)
    data = sound.read_bytes()
    key = next(at for at in bytes_of_rows(sound, "runs") if data.startswith(JOB.encode(), at))
    path = damaged(sound, tmp_path, key - 11, 0x7F)  # the key's length, in the record's header
    written = path.read_bytes()
    with closing(History(path, read_only=read_only)) as history:
        after = contents(history)
        assert len(history.damaged) == 1
    assert [run.workload for run in before["runs"] - after["runs"]] == [JOB]
    assert after | {"runs": None} == before | {"runs": None}
    (kept,) = [path] if read_only else tmp_path.glob("h.db.corrupt-*")
    assert kept.read_bytes() == written


def test_no_row_of_any_rule_or_of_a_newer_release_passes_for_damaged():
    incidents = [one for _, one in from_every_rule()]
    incidents += [replace(one, figures={**one.figures, "newer_bytes": 1}) for one in incidents]
    with closing(History(None)) as history:
        history.add(incidents)
        history.check()
        assert (len(history.incidents()), history.damaged) == (len(incidents), set())
