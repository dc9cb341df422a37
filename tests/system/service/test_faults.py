"""The daemon outlives what goes wrong around it, keeps its record, and says what it missed."""

import contextlib
import os
import signal
import sqlite3
import struct
import time
from pathlib import Path

import pytest

from shmguard import text
from shmguard.watch.timed_reads import MAX_STUCK, MAX_STUCK_PER_USER
from support.cache import CHECKOUT, quietly
from support.daemon import Daemon
from support.host import ALICE, BOB, CAROL
from support.puppet import MIB, Puppet, by_scope, private_shm, slurm
from support.waiting import wait_for

DAY = 86400


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def provoke(daemon, name):
    """Root removes a segment that Alice holds. Returns the incident."""
    victim = Puppet(daemon.host, f"hold('{name}')", cgroup=slurm(9))
    Puppet(daemon.host, f"unlink('{name}')", uid=0)
    incident = daemon.wait_for_incident("foreign_unlink", lambda one: one["segments"] == [name])
    assert [one["pid"] for one in incident["victims"]] == [victim.pid]
    return incident


def recorded(daemon):
    return [name for one in daemon.cli_json("events") for name in one["segments"]]


def blind_spots(daemon):
    return " ".join(daemon.status()["blind_spots"])


def test_a_user_lookup_that_hangs(box):
    daemon = Daemon(box)
    victim, deleter = Puppet(box, "hold('weights')"), Puppet(box, uid=0)
    box.sh("mkfifo /run/never; mount --bind /run/never /etc/passwd")
    deleter.do("unlink('weights')")
    incident = daemon.wait_for_incident("foreign_unlink")
    assert (incident["uid"], incident["user"]) == (ALICE, None)
    assert incident["victims"][0]["pid"] == victim.pid
    wait_for(lambda: "a lookup does not return" in blind_spots(daemon))

    box.sh("umount --lazy /etc/passwd; : > /run/never")
    wait_for(lambda: "lookup" not in blind_spots(daemon))


def test_killed_in_the_middle_of_a_write(box):
    daemon = Daemon(box)
    provoke(daemon, "before")
    daemon.cli_json("peaks")  # which waits for the writer
    history = daemon.state_dir / "history.db"
    # A reader keeps the daemon from committing, with its rollback journal already on disk.
    with contextlib.closing(sqlite3.connect(history)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM incidents;")
        provoke(daemon, "during")
        wait_for(Path(f"{history}-journal").exists, interval=0.005)
        daemon.kill()
    daemon.start()
    assert recorded(daemon) == ["before"]
    daemon.process.wait_for_output("The last run ended without a stop")
    provoke(daemon, "after")

    daemon.stop()
    daemon.start()
    assert recorded(daemon) == ["before", "after"]
    assert "without a stop" not in daemon.output


def test_a_state_disk_that_is_read_only(box):
    daemon = Daemon(box)
    provoke(daemon, "before")
    daemon.cli_json("peaks")
    disk = daemon.state_dir
    # Bound over itself, because a filesystem with files open refuses to become read-only.
    # By way of another place, where the daemon cannot open one before the remount.
    box.sh(f"mount --mkdir --bind {disk} /run/disk; mount -o remount,bind,ro /run/disk")
    box.sh(f"mount --bind /run/disk {disk}")
    provoke(daemon, "unsaved")
    daemon.process.wait_for_output("cannot be written")
    assert recorded(daemon) == ["before", "unsaved"]

    daemon.stop()
    daemon.start()
    provoke(daemon, "waiting")
    assert "Read-only file system" in blind_spots(daemon)
    assert recorded(daemon) == ["before", "waiting"]

    box.sh(f"mount -o remount,bind,rw {disk}")
    wait_for(lambda: "history" not in blind_spots(daemon))
    daemon.kill()
    daemon.start()
    assert recorded(daemon) == ["before", "waiting"]


@pytest.mark.parametrize(
    ("step", "words"), [(400 * DAY, "ahead by 400 d"), (-60 * DAY, "back by 60 d")]
)
def test_a_step_of_the_clock(box, step, words):
    library, offset, program = (box.scratch / name for name in ("clock.so", "offset", "stepped"))
    quietly("gcc", "-shared", "-fPIC", "-o", library, CHECKOUT / "tests/jobs/stepped_clock.c")
    offset.write_bytes(bytes(8))
    preload = f"LD_PRELOAD={library} CLOCK_OFFSET_FILE={offset}"
    box.write(program, f'#!/bin/sh\n{preload} exec shmguard "$@"', mode=0o755)
    config = {"remedies": {"reclaim": True}, "census": {"interval": "200ms"}}
    daemon = Daemon(box, program=program, config=config)
    provoke(daemon, "before")
    steady = Puppet(box, "hold('steady')")
    Puppet(box, "leave('psm_0123abcd')", uid=BOB).kill()

    with offset.open("r+b") as file:
        file.write(struct.pack("q", step))
    daemon.process.wait_for_output(f"The clock was set {words}")
    incident = provoke(daemon, "after")
    for stamp in (incident["time"], incident["victims"][0]["start_time"]):
        assert text.epoch(stamp) == pytest.approx(time.time() + step, abs=60)
    steady.do("unlink('steady')")
    wait_for(lambda: daemon.metric("shmguard_segments_unlinked_total", verdict="own") == 1)
    # Neither the orphan nor the history has aged.
    assert daemon.cli_json("reap", "--apply")["orphans"] == []
    assert (box.shm / "psm_0123abcd").exists()
    daemon.stop()  # which trims the history
    daemon.start()  # with the clock still wrong
    daemon.stop()
    offset.write_bytes(bytes(8))
    daemon.start()
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "history.db")) as history:
        assert history.execute("SELECT name FROM names ORDER BY 1").fetchall() == [
            ("after",),
            ("before",),
        ]


def test_the_watch_goes_on_after_a_resize_a_remount_and_a_mount_on_top(box):
    daemon = Daemon(box, path=None)
    box.sh("mount -o remount,size=512m /dev/shm")
    wait_for(lambda: daemon.metric("shmguard_mount_size_bytes", scope="host") == 512 * MIB)
    provoke(daemon, "resized")

    box.kill_cgroup(slurm(9))  # a writer would keep the mount from becoming read-only
    wait_for(lambda: box.sh("mount -o remount,ro /dev/shm", check=False).returncode == 0)
    daemon.wait_for_incident("bad_mount", lambda one: "read-only" in one["message"])
    box.sh("mount -o remount,rw /dev/shm")
    provoke(daemon, "remounted")

    for command, size in (("mount -t tmpfs -o size=32m shm", 32), ("umount --lazy", 512)):
        box.sh(f"{command} /dev/shm")
        wait_for(lambda s=size: daemon.metric("shmguard_mount_size_bytes", scope="host") == s * MIB)
        provoke(daemon, f"on{size}")
    assert recorded(daemon) == ["resized", "remounted", "on32", "on512"]


def open_devices(pid):
    devices = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            devices.add(descriptor.stat().st_dev)
    return devices


def test_a_container_that_ends_in_the_middle_of_a_scan(box):
    daemon = Daemon(box, path=None)
    pid = daemon.process.host_pid
    fill = "[os.mknod(f'/dev/shm/{n}') for n in range(100_000)]"
    daemon.process.signal(signal.SIGSTOP)
    container = Puppet(box, fill, prefix=private_shm(uid=BOB), cgroup=slurm(1))
    device = os.stat(f"/proc/{container.process.host_pid}/root/dev/shm").st_dev

    def stopped_in_a_scan():
        daemon.process.signal(signal.SIGCONT)
        time.sleep(0.02)
        daemon.process.signal(signal.SIGSTOP)
        return daemon_has_stopped() and device in open_devices(pid)

    def daemon_has_stopped():
        return wait_for(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), interval=0.001)

    wait_for(stopped_in_a_scan, interval=0)
    box.kill_cgroup(slurm(1))
    daemon.process.signal(signal.SIGCONT)
    wait_for(lambda: list(by_scope(daemon.status())) == ["host"])
    wait_for(lambda: device not in open_devices(pid), what="its memory to be let go")
    provoke(daemon, "after")
    assert daemon.get("/healthz")[0] == 200
    assert [one for one in daemon.logs() if one["level"] == "error"] == []


def block(box, file, *pids):
    """Reading it now waits for ever, as it does behind a hung driver or filesystem."""
    binds = (f"mount --bind /run/never /proc/{pid}/{file}" for pid in pids)
    box.sh("; ".join(["test -p /run/never || mkfifo /run/never", *binds]))


@pytest.mark.parametrize("file", ["stat", "cgroup", "maps", "cmdline"])
def test_a_read_of_proc_that_never_returns(box, file):
    daemon = Daemon(box)
    sick = Puppet(box, uid=BOB)
    block(box, file, sick.pid)
    sick.do("hold('psm_0123abcd')")
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 1)
    provoke(daemon, "meanwhile")
    assert daemon.get("/healthz")[0] == 200
    wait_for(lambda: f"pid {sick.pid} holds (no answer in time)" in blind_spots(daemon))


def test_one_users_hung_processes_do_not_use_up_the_readers(box):
    box.spawn("sh", "-c", f"for n in $(seq {MAX_STUCK + 1}); do sleep 1d & done; wait", uid=CAROL)

    def sleepers():
        return box.sh("pgrep -x sleep", check=False).stdout.split()

    wait_for(lambda: len(sleepers()) == MAX_STUCK + 1)
    block(box, "maps", *sleepers())
    healthy = Puppet(box, "hold('weights')")
    daemon = Daemon(box)
    listed = wait_for(lambda: daemon.cli_json("ls"), 60)
    assert listed[0]["holders"] == [healthy.pid]
    threads = len(os.listdir(f"/proc/{daemon.process.host_pid}/task"))
    assert threads < MAX_STUCK_PER_USER + 24


def test_a_reused_pid_inherits_nothing(box):
    daemon = Daemon(box)
    maker = Puppet(box, "leave('nccl-Ab3xQ9')", "leave('psm_0123abcd')", cgroup=slurm(1))
    holder = Puppet(box, "hold('nccl-Ab3xQ9')", cgroup=slurm(2))
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 2)
    maker.kill()

    def successor():
        box.sh(f"echo {maker.pid - 1} > /proc/sys/kernel/ns_last_pid")
        started = Puppet(box, uid=BOB, cgroup=slurm(3))
        return started if started.pid == maker.pid else started.kill()

    daemon.process.signal(signal.SIGSTOP)  # a new thread of its own could take the pid for good
    heir = wait_for(successor)
    daemon.process.signal(signal.SIGCONT)
    (orphan,) = daemon.cli_json("reap", "--min-age=0")["orphans"]
    assert (orphan["name"], orphan["workload"]) == ("psm_0123abcd", "slurm:1")
    box.sh("chmod 777 /dev/shm")  # so that Bob may remove Alice's
    heir.do("unlink('nccl-Ab3xQ9')")
    incident = daemon.wait_for_incident("foreign_unlink")
    assert (incident["actor"]["uid"], incident["actor"]["workload"]) == (BOB, "slurm:3")
    assert [one["pid"] for one in incident["victims"]] == [holder.pid]
