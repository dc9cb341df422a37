"""`events`: its names, its changes, with no daemon, and when the history goes from under one."""

import contextlib
import json
import re
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from shmguard import text
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.publish.history import History
from support.daemon import Daemon, altered
from support.host import ALICE, BOB
from support.puppet import Puppet, slurm
from support.waiting import wait_for

MANY = sorted([f"torch_{n}" for n in range(2500)] + ['odd "\n\x1b name'])
KILLED_WRITER = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA cache_size = 1")
db.execute("DELETE FROM names")
os._exit(9)
"""
# Holds each deletion up, after its start is on record, for as long as /run/hold is there.
HELD_UP = """
import os, sys, time
def hook(event, _):
    while event == "os.remove" and os.path.exists("/run/hold"):
        time.sleep(0.05)
sys.addaudithook(hook)
from shmguard.cli import main
main()
"""
REAP = ("reap", "--min-age=0", "--apply")
RESIZE = ("fix", "--size=300M", "--apply")


def store(directory, uid, names):
    incident = Incident(
        Kind.REAPED, Severity.INFO, "Removed.", "", uid, segments=dict.fromkeys(names)
    )
    with contextlib.closing(History(directory / "history.db")) as history:
        history.add([incident])


def names(daemon, *options, **how):
    return [one["names"] for one in daemon.cli_json("events", "--names", *options, **how)]


def provoke(daemon, *segments):
    Puppet(daemon.host, *(f"hold({name!r})" for name in segments))
    daemon.host.run("rm", *(f"/dev/shm/{name}" for name in segments))


def test_all_names_with_a_daemon_and_without(sandbox):
    daemon = Daemon(sandbox)
    daemon.cli_json("peaks")  # which waits for the writer
    for uid, stored in ((ALICE, MANY), (BOB, []), (BOB, ["bobs"])):
        store(daemon.state_dir, uid, stored)
    assert names(daemon) == [MANY, [], ["bobs"]]
    assert names(daemon, uid=BOB) == [[], ["bobs"]]
    shown = daemon.cli("events", "--names", uid=ALICE).stdout
    assert shown.count("torch_") == 2500
    assert r'odd "\n\x1b name' in shown

    follower = sandbox.spawn(
        "shmguard", "events", "-f", "--names", "--json", "--socket", daemon.socket
    )
    follower.wait_for_output("bobs")
    provoke(daemon, "new")
    wait_for(lambda: follower.stdout.count("\n") == 4)
    assert json.loads(follower.stdout.splitlines()[-1])["names"] == ["new"]

    daemon.stop()
    subprocess.run(
        [sys.executable, "-c", KILLED_WRITER, daemon.state_dir / "history.db"], check=False
    )
    assert (daemon.state_dir / "history.db-journal").exists()
    state = ("--state-dir", daemon.state_dir)
    assert names(daemon, *state) == [MANY, [], ["bobs"], ["new"]]
    assert names(daemon, *state, "--user", "bob") == [[], ["bobs"]]
    assert "closed to you" in daemon.cli("events", *state, uid=BOB).stderr


def entries(shown):
    """The kind of each, or for a start what became of it."""
    found = re.findall(r"^\d\S+ \w+ (\w+)\n *(Under way|Interrupted)?", shown, re.MULTILINE)
    return [state or kind for kind, state in found]


def listed(daemon, *options, **how):
    return entries(daemon.cli("events", *options, check=True, **how).stdout)


def follow(daemon, *options):
    return daemon.host.spawn("shmguard", "events", "-f", "--socket", daemon.socket, *options)


def test_a_change_is_shown_once_but_programs_get_both_records(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, program=altered(box, HELD_UP))
    Puppet(box, "leave('torch_1_70001')", cgroup=slurm(1)).kill()
    box.write("/run/hold", "")
    early, of_starts = follow(daemon), follow(daemon, "--kind=change_started")
    box.spawn("shmguard", *REAP, "--socket", daemon.socket)
    daemon.wait_for_incident("change_started")
    assert listed(daemon) == listed(daemon, uid=ALICE) == ["Under way"]
    of_starts.wait_for_output("Under way")
    late = follow(daemon)
    box.run("mv", "/run/hold", "/run/over")
    daemon.wait_for_incident("reaped")

    assert listed(daemon) == listed(daemon, "--workload=1", uid=ALICE) == ["reaped"]
    assert listed(daemon, uid=BOB) == []
    assert listed(daemon, "--kind=change_started") == ["change_started"]
    assert daemon.cli("events", "--names").stdout.count("      torch_1_70001") == 1
    screen = daemon.cli("top").stdout
    assert ("reaped" in screen, "change_started" in screen) == (True, False)
    for records in (daemon.cli_json("events"), daemon.cli_json("top")["incidents"]):
        assert [one["kind"] for one in records] == ["change_started", "reaped"]
    daemon.cli(*RESIZE, check=True)
    for follower in (early, late):
        follower.wait_for_output("fixed")
        assert entries(follower.stdout) == ["reaped", "fixed"]


def test_a_change_that_a_killed_daemon_began_is_called_interrupted(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, program=altered(box, HELD_UP))
    Puppet(box, "leave('torch_1_70001')").kill()
    box.write("/run/hold", "")
    reap = box.spawn("shmguard", *REAP, "--socket", daemon.socket)
    daemon.wait_for_incident("change_started")
    daemon.cli_json("peaks")
    daemon.kill()
    reap.wait()
    box.run("mv", "/run/hold", "/run/over")
    assert listed(daemon, "--state-dir", daemon.state_dir) == ["Interrupted"]
    daemon.start()
    assert listed(daemon, "--kind=change_started", uid=ALICE) == ["Interrupted"]
    assert "Interrupted" in daemon.cli("top").stdout


def test_a_commands_own_change_is_under_way_for_as_long_as_it_runs(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    Puppet(box, "leave('torch_1_70001')").kill()
    box.write("/run/hold", "")
    reap = box.spawn(altered(box, HELD_UP), *REAP)
    wait_for(lambda: "torch_1_70001" not in [one.name for one in box.shm.iterdir()])
    assert entries(box.run("shmguard", "events").stdout) == ["Under way"]

    daemon = Daemon(box, extra=("--state-dir", box.scratch / "root/.local/state/shmguard"))
    follower = follow(daemon)
    daemon.cli(*RESIZE, check=True)
    follower.wait_for_output("fixed")
    assert entries(follower.stdout) == ["fixed"]
    reap.kill()
    follower.wait_for_output("Interrupted")


def test_no_window_or_limit_parts_a_start_from_its_result(sandbox):
    daemon, now = Daemon(sandbox), time.time()
    daemon.cli_json("peaks")
    records = []
    for number in range(600):
        at, by = now - 1000 + number, {"requested_by": "a test", "change": str(number)}
        start = Incident(Kind.CHANGE_STARTED, Severity.INFO, "", "", ALICE, id=str(number), time=at)
        # The clock was set back meanwhile.
        result = Incident(Kind.CHANGE_FAILED, Severity.WARNING, "", "", ALICE, time=at - 0.5, **by)
        records += replace(start, **by), result
    with contextlib.closing(History(daemon.state_dir / "history.db")) as history:
        history.add(records)
    assert listed(daemon, uid=ALICE) == ["change_failed"] * 500
    assert listed(daemon, "--kind=change_started", uid=ALICE) == ["change_started"] * 500
    assert listed(daemon, "--since", text.timestamp(at - 0.25)) == ["change_failed"]


@pytest.mark.parametrize(
    "damage",
    ["rm history.db", 'rm -r "$PWD"', ": > history.db", "cp history.db x; mv x history.db"],
)
def test_a_history_that_goes_is_made_again(sandbox, damage):
    daemon = Daemon(sandbox)
    daemon.cli_json("peaks")
    sandbox.sh(f"cd {daemon.state_dir}; {damage}")
    provoke(daemon, "after")
    daemon.wait_for_incident("foreign_unlink")
    daemon.cli_json("peaks")
    daemon.kill()
    assert "cannot be written" not in daemon.output
    assert "without a stop" not in daemon.output
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "history.db")) as db:
        assert db.execute("SELECT name FROM names").fetchall() == [("after",)]
