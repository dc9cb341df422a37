import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.label import Label
from shmguard.model.records import Mount, Process, Workload
from shmguard.publish.history import History, Peak
from shmguard.publish.migration import FORMAT, TooNewError
from support.cache import CHECKOUT
from support.host import ALICE
from support.readers import trim

CREATOR = Process(5012, 1000.0, "python3", ALICE, Workload("slurm:4211"))


def incident(uid=ALICE, names=("torch_1_2",), **fields):
    segments = dict.fromkeys(names, CREATOR)
    return Incident(Kind.IPC_PURGE, Severity.CRITICAL, "m", "a", uid, segments=segments, **fields)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_released_format_opens_whole(tmp_path, version):
    with sqlite3.connect(tmp_path / "h.db") as db:
        db.executescript((CHECKOUT / f"tests/data/history-{version}.sql").read_text())
    history = History(tmp_path / "h.db")
    ((stored, creator),) = history.covering("torch_1_2")
    assert (stored.incident["kind"], creator["workload"]) == ("ipc_purge", "slurm:4211")
    assert [one.incident for one in history.incidents()] == [stored.incident]
    assert [peak.bytes for peak in history.peaks()] == [4096]


def test_a_newer_format_is_left_untouched(tmp_path):
    with sqlite3.connect(tmp_path / "h.db") as db:
        db.execute("PRAGMA user_version = 99")
    before = (tmp_path / "h.db").read_bytes()
    with pytest.raises(TooNewError):
        History(tmp_path / "h.db")
    assert (tmp_path / "h.db").read_bytes() == before


def test_names_past_the_twentieth_and_hostile_ones_can_be_looked_up(tmp_path):
    names = [*(f"n{n}" for n in range(100)), "'); DROP TABLE names;--", "bad\udcff"]
    history = History(tmp_path / "h.db")
    history.add([incident(names=names)])
    assert all(len(history.covering(name)) == 1 for name in names)
    assert history.covering("n%") == []


def test_a_peak_only_rises(tmp_path):
    history = History(tmp_path / "h.db")
    for used in (5, 9, 7):
        history.add([], [Peak(3600, "/dev/shm", "host", "", None, used, 10)])
    assert [peak.bytes for peak in history.peaks()] == [9]


def test_it_is_bounded_in_age_and_size_and_a_flood_evicts_only_itself(tmp_path):
    history = History(tmp_path / "h.db")
    history.add([incident(names=["old"], time=time.time() - 7200), incident(names=["hers"])])
    history.add([incident(1501, [f"{n}-{m}" for m in range(50)]) for n in range(500)])
    assert (tmp_path / "h.db").stat().st_size > 4 << 20
    trim(history, 3600, 1 << 20)
    assert (tmp_path / "h.db").stat().st_size <= 1 << 20
    found = [bool(history.covering(name)) for name in ("old", "hers", "0-0", "499-0")]
    assert found == [False, True, False, True]


def test_a_trim_takes_short_steps_and_writes_fit_between(tmp_path, monkeypatch):
    history = History(tmp_path / "h.db")
    history.add([incident(1501, [f"n{n}" for n in range(20_000)])])
    monkeypatch.setattr("shmguard.clock.now", count().__next__)  # each deletion is slow
    steps = 0
    while history.trim(3600, 1 << 20):
        steps += 1
        history.add([incident()])
    assert steps >= 20
    assert [one.incident["uid"] for one in history.incidents()] == [ALICE] * steps
    assert (tmp_path / "h.db").stat().st_size <= 1 << 20


@pytest.mark.parametrize("incidents", [0, 1])
def test_the_oldest_peaks_go_with_their_labels_before_any_incident(tmp_path, incidents):
    history, now = History(tmp_path / "h.db"), int(time.time()) // 3600 * 3600
    hours = [now - 3600 * n for n in range(300)]
    peaks = [
        Peak(hour, "/dev/shm", "host", f"container:{hour}{n}", ALICE, 1, 1, "name", "image")
        for hour in hours
        for n in range(100)
    ]
    history.add([incident()] * incidents, peaks)
    trim(history, 30 * 86400, 1 << 20)
    assert 1 << 19 < (tmp_path / "h.db").stat().st_size <= 1 << 20
    left = history.peaks(limit=len(peaks))
    assert (set(left), len(history.incidents())) == (set(peaks[: len(left)]), incidents)
    with sqlite3.connect(tmp_path / "h.db") as db:
        assert db.execute("SELECT count(*) FROM peak_labels").fetchone() == (len(left),)


def test_threads_read_whole_writes_while_one_writes(tmp_path):
    history = History(tmp_path / "h.db")
    with ThreadPoolExecutor() as pool:
        counts = []
        for _ in range(12):
            counts.append(pool.submit(lambda: len(history.incidents(limit=2000))))
            history.add([incident()] * 100)
    assert all(one.result() % 100 == 0 for one in counts)
    assert [one.number for one in history.incidents(limit=1100)] == list(range(101, 1201))


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_file_that_is_deleted_or_emptied_reads_as_empty(tmp_path, lose):
    history = History(tmp_path / "h.db")
    history.add([incident()])
    lose(tmp_path / "h.db")
    assert history.incidents() == []


def test_a_file_that_goes_corrupt_while_open_asks_to_be_opened_again(tmp_path):
    path = tmp_path / "h.db"
    history = History(path)
    history.add([incident()])
    with sqlite3.connect(path) as db, path.open("r+b") as file:
        index = "SELECT rootpage FROM sqlite_master WHERE name = 'names_by_name'"
        file.seek((db.execute(index).fetchone()[0] - 1) * 4096)
        file.write(b"\xff")
    with pytest.raises(sqlite3.DatabaseError):
        history.covering("torch_1_2")
    assert not history.has_current_format()
    assert len(History(path).covering("torch_1_2")) == 1


def test_a_released_history_takes_names_and_stays_in_its_format(tmp_path):
    with sqlite3.connect(tmp_path / "h.db") as db:
        db.executescript((CHECKOUT / "tests/data/history-1.sql").read_text())
    assert [peak.name for peak in History(tmp_path / "h.db", read_only=True).peaks()] == [None]
    history = History(tmp_path / "h.db")
    workload = Workload("container:aaaaaaaaaaaa", label=Label("trainer", "torch:2"))
    mount = Mount((1, 1, 1), "/dev/shm", workload.name, (), workload)
    history.add([], [Peak.now(mount, None, None, 5, 10)])
    assert [(p.name, p.image) for p in history.peaks() if p.name] == [("trainer", "torch:2")]
    assert db.execute("PRAGMA user_version").fetchone() == (1,)
    trim(history, -7200, 1 << 30)
    assert db.execute("SELECT * FROM peak_labels").fetchall() == []


def test_a_released_incident_is_found_by_its_pods_name(tmp_path):
    with sqlite3.connect(tmp_path / "h.db") as db:
        db.executescript((CHECKOUT / "tests/data/history-1.sql").read_text())
        body = json.loads(db.execute("SELECT body FROM incidents").fetchone()[0])
        pod = "pod:0c1e2d3f-4a5b-6c7d-8e9f-a0b1c2d3e4f5"
        body |= {"scope": pod, "workloads": [pod], "message": f"/dev/shm of {pod} (ml/plain) is"}
        db.execute("UPDATE incidents SET body = ?", [json.dumps(body)])
    history = History(tmp_path / "h.db")
    (found,) = history.incidents(workload="ml/plain")
    assert found.incident["scope_name"] == "ml/plain"
    assert history.incidents(workload="ml/other") == []
