"""Every create, unlink and rename is seen, on both back ends."""

import contextlib
import json
import os
import resource
import signal
from pathlib import Path

import pytest

from support.daemon import Daemon, altered
from support.host import ALICE, python
from support.snippets import holder, program, start
from support.waiting import wait_for

CREATED, UNLINKED = "shmguard_segments_created_total", "shmguard_segments_unlinked_total"
HOSTILE = (
    b"line\nbreak",
    b"\x1b[2Jescape",
    b"quo\"te's",
    b"not\xff\xfeutf8",
    b"$(id);<b>",
    b"x" * 255,
)


def trace(daemon):
    process = daemon.host.spawn("shmguard", "trace", "--json", "--socket", daemon.socket)
    process.wait_for_output("Tracing")
    return lambda: [json.loads(line) for line in process.stdout.split("\n")[:-1]]


def listed(daemon):
    """A census of the whole machine can take so long that `ls` warns, and gives the last one."""

    def current():
        done = daemon.cli("ls", "--json", check=True)
        return not done.stderr and done.stdout

    return {segment["name"]: segment for segment in json.loads(wait_for(current))}


def test_churn_is_counted_exactly(sandbox, daemon):
    churn = """
        for n in range(3000):
            os.close(os.open(f"torch_{os.getpid()}_{n}", os.O_CREAT))
            os.unlink(f"torch_{os.getpid()}_{n}")
    """
    start(sandbox, program(churn), uid=ALICE)
    wait_for(lambda: daemon.metric(UNLINKED, family="pytorch") == 3000)
    assert daemon.metric(CREATED, family="pytorch") == 3000
    verdict = "own" if daemon.metric("shmguard_build_info", backend="fanotify") else "unknown"
    assert daemon.metric(UNLINKED, verdict=verdict) == 3000
    assert daemon.incidents() == []


def test_hostile_names_lose_no_event_and_stay_text(sandbox, daemon, backend):
    changes = trace(daemon)
    start(sandbox, holder(*HOSTILE), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED) == len(HOSTILE))
    expected = {name.decode(errors="backslashreplace") for name in HOSTILE}
    assert set(listed(daemon)) == expected
    table = daemon.cli("ls").stdout
    assert len(table.splitlines()) == len(HOSTILE) + 1
    assert "\x1b" not in table
    assert r"not\xff\xfeutf8" in table

    sandbox.sh("rm /dev/shm/*")

    wait_for(lambda: daemon.metric(UNLINKED) == len(HOSTILE))
    wait_for(lambda: {c["name"] for c in changes() if c["op"] == "unlink"} == expected)
    if backend == "fanotify":
        assert set(daemon.wait_for_incident("foreign_unlink")["segments"]) == expected


def test_subdirectories_and_renames_are_followed(sandbox, daemon, backend):
    changes = trace(daemon)
    steps = """
        os.makedirs("a/b/c")
        open("a/b/c/data", "w").close()
        print("made", flush=True)
        input()
        os.rename("a/b", "a/moved")
        os.rename("a/moved/c/data", "a/moved/c/final")
        os.unlink("a/moved/c/final")
    """
    job = sandbox.spawn(*program(steps), uid=ALICE)
    wait_for(lambda: any(change["name"] == "a/b/c/data" for change in changes()))
    job.send()
    wait_for(lambda: changes()[-1]["op"] == "unlink")
    assert [(c["op"], c["old_name"], c["name"]) for c in changes()] == [
        ("create", None, "a/b/c/data"),
        ("rename", "a/b", "a/moved"),
        ("rename", "a/moved/c/data", "a/moved/c/final"),
        ("unlink", None, "a/moved/c/final"),
    ]
    if backend == "fanotify":
        assert {change["pid"] for change in changes()} == {job.pid}
        assert changes()[-1]["verdict"] == "own"


def test_inotify_infers_the_creator_from_the_name_or_the_holder(sandbox):
    daemon = Daemon(sandbox, backend="inotify")
    code = 'open(f"torch_{os.getpid()}_1", "w").close(); held = open("plain", "w")'
    job = start(sandbox, program(code), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED) == 2)
    found = [(one["creator"]["pid"], one["inferred"]) for one in listed(daemon).values()]
    assert found == [(job.pid, True)] * 2


def test_fanotify_does_not_believe_a_pid_in_a_name(sandbox):
    daemon = Daemon(sandbox, backend="fanotify")
    job = start(sandbox, holder("torch_1_1"), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED) == 1)
    segment = listed(daemon)["torch_1_1"]
    assert (segment["creator"]["pid"], segment["inferred"]) == (job.pid, False)


def test_a_segment_older_than_the_daemon_is_known(sandbox):
    job = start(sandbox, holder("nccl-Ab3xQ9"), uid=ALICE)
    daemon = Daemon(sandbox)
    sandbox.run("rm", "/dev/shm/nccl-Ab3xQ9")
    incident = daemon.wait_for_incident("foreign_unlink")
    assert (incident["uid"], incident["victims"][0]["pid"]) == (ALICE, job.pid)


def test_an_overflow_is_counted_reported_and_repaired(sandbox, daemon, backend):
    queue = int(Path(f"/proc/sys/fs/{backend}/max_queued_events").read_text())
    daemon.process.signal(signal.SIGSTOP)
    flood = f"""
        for n in range({queue + 100}):
            os.close(os.open(f"flood{{n}}", os.O_CREAT))
            os.unlink(f"flood{{n}}")
        os.mkdir("late")
    """
    start(sandbox, program(flood), uid=ALICE)
    changes_seen = daemon.process.signal(signal.SIGCONT) or trace(daemon)

    daemon.wait_for_incident("events_lost")
    assert daemon.metric("shmguard_event_overflows_total") == 1

    # Only the rescan can have learnt of this directory.
    def directory_is_followed():
        sandbox.sh("touch /dev/shm/late/file; rm /dev/shm/late/file")
        return any(change["name"] == "late/file" for change in changes_seen())

    wait_for(directory_is_followed)


def test_a_path_is_only_that_directory(sandbox, backend):
    sandbox.sh("mkdir -m 1777 /dev/shm/inside")
    daemon = Daemon(sandbox, backend=backend, path="/dev/shm/inside")
    sandbox.sh("touch /dev/shm/outside /dev/shm/inside/nccl-AAAAAA")
    wait_for(lambda: daemon.metric(CREATED, family="nccl") == 1)
    assert daemon.metric(CREATED) == 1


def test_an_unprivileged_run_uses_inotify_and_says_what_it_cannot_see(sandbox):
    daemon = Daemon(sandbox, uid=ALICE)
    start(sandbox, holder("psm_0123abcd"), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED, family="python_shared_memory") == 1)
    assert daemon.metric("shmguard_build_info", backend="inotify") == 1
    daemon.process.wait_for_output("Cannot see who removes a segment")
    wait_for(lambda: daemon.metric("shmguard_census_timestamp_seconds"))
    assert daemon.metric("shmguard_census_complete") == 0


OLD_KERNEL = """
import functools, sys
from shmguard.cli import main
from shmguard.service import sources
sources.Fanotify = functools.partial(sources.Fanotify, target_fid=False)
main()
"""


def test_fanotify_without_file_ids_as_before_linux_5_17(sandbox):
    daemon = Daemon(sandbox, program=altered(sandbox, OLD_KERNEL))
    changes = trace(daemon)
    code = """
        os.makedirs("a/b")
        held = open("a/b/draft", "w")
        os.rename("a/b/draft", "a/b/final")
        for _ in range(50):
            open("again", "w").close()
            os.unlink("again")
    """
    start(sandbox, program(code), uid=ALICE)
    wait_for(lambda: daemon.metric(UNLINKED, verdict="own"))
    sandbox.run("rm", "/dev/shm/a/b/final")
    assert daemon.wait_for_incident("foreign_unlink")["segments"] == ["a/b/final"]
    wait_for(lambda: any(change["verdict"] == "foreign" for change in changes()))
    verdicts = {change["verdict"] for change in changes() if change["name"] == "again"}
    assert verdicts == {None, "own"}


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_it_keeps_nothing_open_on_the_mount_and_stops_cleanly(sandbox, signal_number):
    daemon = Daemon(sandbox)
    sandbox.run(*python("-c", "import os; os.makedirs('/dev/shm/a/b')"))
    daemon.cli_json("status")
    device = sandbox.shm.stat().st_dev
    descriptors = Path(f"/proc/{daemon.process.host_pid}/fd")

    def is_on_the_mount(descriptor):
        with contextlib.suppress(FileNotFoundError):  # it has been closed since the listing
            return descriptor.stat().st_dev == device
        return False

    wait_for(lambda: not any(map(is_on_the_mount, descriptors.iterdir())))
    daemon.process.signal(signal_number)
    assert daemon.process.wait() == os.EX_OK
    assert not daemon.socket.exists()


def test_renaming_a_large_directory_again_and_again_keeps_what_is_known_of_it(sandbox, daemon):
    code = """
        os.mkdir("d0")
        for n in range(5000):
            open(f"d0/{n}", "w").close()
        input()
        for n in range(3000):
            os.rename(f"d{n}", f"d{n + 1}")
        os.unlink("d3000/7")
    """
    job = sandbox.spawn(*program(code), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED) == 5000)
    changes = trace(daemon)
    job.send()
    (unlink,) = wait_for(lambda: [change for change in changes() if change["op"] == "unlink"])
    assert (unlink["name"], daemon.metric(CREATED)) == ("d3000/7", 5000)
    assert unlink["verdict"] == ("own" if unlink["pid"] else "unknown")


def test_many_new_directories_at_once_lose_no_name_with_few_descriptors(sandbox):
    daemon = Daemon(sandbox, backend="inotify")
    resource.prlimit(daemon.process.host_pid, resource.RLIMIT_NOFILE, (128, 128))
    daemon.process.signal(signal.SIGSTOP)
    code = """
        for directory in range(60):
            os.mkdir(str(directory))
            for n in range(205):
                os.mknod(f"{directory}/{n}")
    """
    start(sandbox, program(code), uid=ALICE)
    daemon.process.signal(signal.SIGCONT)
    wait_for(lambda: daemon.metric(CREATED) == 60 * 205)


def test_a_directory_bound_onto_dev_shm_is_no_mount_of_its_own(make_sandbox):
    sandbox = make_sandbox(pid_namespace=True)
    sandbox.sh("mkdir /dev/shm/job; echo x > /dev/shm/job/torch_1_2", uid=ALICE)
    for job, mount in enumerate(("--bind /dev/shm/job", "-t tmpfs tmpfs")):
        script = f"mount {mount} /dev/shm; echo ready; exec sleep infinity"
        start(sandbox, ("unshare", "-m", "sh", "-ec", script), cgroup=f"slurm/uid_0/job_{job}")
    daemon = Daemon(sandbox, path=None)
    assert [one["scope"] for one in daemon.cli_json("status")["mounts"]] == ["host", "slurm:1"]
    assert daemon.cli_json("reap", "--min-age=0")["orphans"] == []
