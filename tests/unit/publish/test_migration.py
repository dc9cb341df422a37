"""What each release's own code wrote opens whole, and that code can still use the file after."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.publish.history import History
from support.releases import RELEASES
from support.revision import files_of

# Adds an incident, a peak and, if the release knows them, a run. Prints all incidents.
USE = """
import json, pathlib, sys, time
from shmguard.publish import history as module
from shmguard.publish.history import History, Incident, Peak
model = sys.modules[Incident.__module__]
history, name, now = History(pathlib.Path(sys.argv[1])), sys.argv[2], time.time()
label = ("trainer", "torch:2") if hasattr(module, "Run") else ()
history.add(
    [Incident(model.Kind.LEAK, model.Severity.INFO, name, "", 1500, segments={name: None})],
    [Peak(int(now) // 3600 * 3600, "/dev/shm", "host", name, 1500, 5, 10, *label)],
)
if label:
    history.add_runs([module.Run(name, 1, None, 1500, now, now)])
history.trim(86400, 2**26)
print(json.dumps([one.incident for one in history.incidents()]))
"""


def use(release, path, name):
    source = {"PYTHONPATH": str(files_of(release) / "daemon")}
    return json.loads(subprocess.check_output([sys.executable, "-Bc", USE, path, name], env=source))


def messages(incidents):
    return [one["message"] for one in incidents]


def read(history):
    return [one.incident for one in history.incidents()]


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_file_opens_whole(tmp_path, release, read_only):
    path, has_runs = tmp_path / "h.db", release != RELEASES[0]
    (written,) = use(release, path, "first")
    before = path.read_bytes()
    with closing(History(path, read_only=read_only)) as history:
        history.check()
        (incident,) = read(history)
        assert incident.items() >= written.items()
        assert list(history.names(incident)) == [["first"]]
        assert [(p.bytes, p.name) for p in history.peaks()] == [
            (5, "trainer" if has_runs else None)
        ]
        assert [run.workload for run in history.runs(None)] == ["first"] * has_runs
        assert not history.damaged
    assert (path.read_bytes() == before) == read_only

    migrated = path.read_bytes()
    History(path, read_only=read_only).close()
    assert path.read_bytes() == migrated


@pytest.mark.parametrize("release", RELEASES)
def test_a_rollback_and_a_second_upgrade_lose_nothing(tmp_path, release):
    path = tmp_path / "h.db"
    use(release, path, "first")
    with closing(History(path)) as history:
        history.add([Incident(Kind.LEAK, Severity.INFO, "second", "")])
    assert messages(use(release, path, "third")) == ["first", "second", "third"]
    with closing(History(path)) as history:
        assert (messages(read(history)), history.damaged) == (["first", "second", "third"], set())


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("is_corrupt", [False, True])
def test_a_damaged_row_of_the_first_release_costs_only_itself(tmp_path, is_corrupt, read_only):
    path = tmp_path / "h.db"
    for name in ("first", "second"):
        use(RELEASES[0], path, name)
    data = bytearray(path.read_bytes().replace(b'"message": "first"', b'"message": \xfffirst"'))
    if is_corrupt:
        with closing(sqlite3.connect(path)) as db:
            index = "SELECT rootpage FROM sqlite_master WHERE name = 'names_by_name'"
            data[(db.execute(index).fetchone()[0] - 1) * 4096] = 0xFF
    path.write_bytes(data)
    with closing(History(path, read_only=read_only)) as history:
        assert (messages(read(history)), len(history.damaged)) == (["second"], 1)
    assert any(tmp_path.glob("h.db.corrupt-*")) == (is_corrupt and not read_only)
