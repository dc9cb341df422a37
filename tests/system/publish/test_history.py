import sqlite3
import threading

from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.publish.history import History
from support.daemon import Daemon
from support.host import ALICE, python
from support.snippets import holder, start
from support.waiting import wait_for


def raise_incident(sandbox, name):
    start(sandbox, holder(name), uid=ALICE)
    sandbox.run("rm", f"/dev/shm/{name}")


def names_in_events(daemon):
    return [name for one in daemon.cli_json("events") for name in one["segments"]]


def test_it_is_whole_after_kill_9(sandbox):
    daemon = Daemon(sandbox)
    raise_incident(sandbox, "first")
    published = daemon.wait_for_incident("foreign_unlink")
    daemon.cli_json("peaks")  # which waits for the writer
    daemon.kill()
    daemon.start()
    assert [one | {"event": "incident"} for one in daemon.cli_json("events")] == [published]
    assert (daemon.state_dir / "history.db").stat().st_mode & 0o077 == 0


def test_a_history_that_is_slow_to_open_does_not_seem_empty(sandbox):
    daemon = Daemon(sandbox)
    raise_incident(sandbox, "first")
    daemon.wait_for_incident("foreign_unlink")
    daemon.stop()
    other = sqlite3.connect(daemon.state_dir / "history.db", check_same_thread=False)
    other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    threading.Timer(1.5, other.close).start()
    daemon.start()
    assert names_in_events(daemon) == ["first"]


def test_a_corrupt_file_is_set_aside(sandbox):
    daemon = Daemon(sandbox)
    daemon.stop()
    (daemon.state_dir / "history.db").write_bytes(b"rubbish" * 1000)
    daemon.start()
    raise_incident(sandbox, "after")
    daemon.wait_for_incident("foreign_unlink")
    daemon.stop()
    daemon.start()
    assert names_in_events(daemon) == ["after"]
    (aside,) = daemon.state_dir.glob("history.db.corrupt-*")
    assert aside.read_bytes() == b"rubbish" * 1000


def test_a_history_over_its_size_is_trimmed_to_the_end(sandbox):
    daemon = Daemon(sandbox, config={"history": {"max_size": "1M"}})
    daemon.stop()
    path, names = daemon.state_dir / "history.db", dict.fromkeys(map(str, range(100_000)))
    History(path).add([Incident(Kind.REAPED, Severity.INFO, "", "", ALICE, segments=names)])
    assert path.stat().st_size > 2 << 20
    daemon.start()
    wait_for(lambda: path.stat().st_size <= 1 << 20)


def test_a_full_disk_stops_nothing_and_loses_nothing(sandbox):
    sandbox.sh("mkdir /run/disk; mount -t tmpfs -o size=256k tmpfs /run/disk")
    daemon = Daemon(sandbox, extra=("--state-dir", "/run/disk"))
    daemon.cli_json("peaks")
    sandbox.run(*python("-c", "open('/run/disk/filler', 'wb').write(bytes(1 << 20))"), check=False)
    raise_incident(sandbox, "meanwhile")
    daemon.wait_for_incident("foreign_unlink")
    daemon.process.wait_for_output("cannot be written")
    assert names_in_events(daemon) == ["meanwhile"]
    assert daemon.get("/healthz")[0] == 200

    sandbox.run("rm", "/run/disk/filler")
    wait_for(lambda: "history" not in str(daemon.cli_json("status")["blind_spots"]))
    daemon.kill()
    daemon.start()
    assert names_in_events(daemon) == ["meanwhile"]
