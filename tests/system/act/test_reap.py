"""What `reap` must leave alone, and the record that it leaves."""

import contextlib
import json
import os
import signal
import sqlite3
import time

import pytest

from support.cache import SYSTEM_PYTHON
from support.daemon import Daemon
from support.host import ALICE, BOB, CAROL, FIND_SHMGUARD, SOURCES
from support.puppet import MIB, Puppet, slurm
from support.reaping import AT_ONCE, names, orphans
from support.waiting import wait_for

EPILOG = SOURCES / "packaging/slurm/epilog"
POD = "kubepods/burstable/pod0c1e2d3f-4a5b-6c7d-8e9f-a0b1c2d3e4f5"
# The command, killed at its 100th unlink. A signal from the test could come after the last.
KILLED_MIDWAY = f"""{FIND_SHMGUARD}
import itertools, signal
from shmguard.cli import main
unlinks = itertools.count(1)
def hook(event, _):
    if event == "os.remove" and next(unlinks) == 100:
        signal.raise_signal(signal.SIGKILL)
sys.addaudithook(hook)
main()
"""


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def seen(daemon, count):
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == count)


def stored(directory, kind):
    """The incidents of a kind in a history, each with the number of its names."""
    with contextlib.closing(sqlite3.connect(directory / "history.db")) as history:
        query = "SELECT body, (SELECT count(*) FROM names WHERE incident = number) FROM incidents"
        rows = history.execute(f"{query} WHERE kind = ?", [kind])
        return [(json.loads(body), count) for body, count in rows]


def test_a_segment_that_is_still_read_is_no_orphan(box, backend):
    box.sh("mount -o remount,noatime /dev/shm")
    Puppet(box, "leave('psm_0000000a'); leave('psm_0000000b')", uid=BOB).kill()
    for name in names(box):
        os.utime(box.shm / name, (0, 0))
    read = "open('/dev/shm/psm_0000000a').close(); time.sleep(0.1)"
    reader = Puppet(box, uid=0, cgroup=slurm(2))
    reader.begin(f"while True: {read}")
    config = {"census.interval": "200ms", "leaks.min_age": "1s", "remedies.reclaim": True}
    daemon = Daemon(box, backend=backend, config=config)

    assert daemon.wait_for_incident("remedied")["segments"] == ["psm_0000000b"]
    then = time.time()
    wait_for(lambda: daemon.metric("shmguard_census_timestamp_seconds") > then + 1.5)
    assert names(box) == {"psm_0000000a"}
    reader.kill()
    wait_for(lambda: names(box) == set())


def test_reclaim_takes_every_orphan_in_time_and_nobody_need_ask(box, backend):
    earlier = "leave('torch_1_70001'); leave('psm_0000000a'); leave('torch_1_70002', 0)"
    tree = "leave('joblib_memmapping_folder_1_a/array'); leave('data'); sysv(0, MIB)"
    Puppet(box, earlier, tree, uid=BOB).kill()
    config = {"census.interval": "200ms", "leaks.min_age": "5s", "remedies.reclaim": True}
    daemon = Daemon(box, path=None, backend=backend, config=config)
    maker = Puppet(box, "leave('psm_0000000b'); leave('nccl-Ab3xQa')", cgroup=slurm(1))
    reader = Puppet(box, "hold('nccl-Ab3xQa')", uid=0, cgroup=slurm(2))
    seen(daemon, 2)
    maker.begin("sys.exit()")  # so its SharedMemory may be meant for a later job
    maker.process.wait()
    wait_for(lambda: names(box) == {"data", "nccl-Ab3xQa"} and "0x" not in box.sh("ipcs -m").stdout)

    last_use = time.monotonic()
    reader.kill()
    wait_for(lambda: names(box) == {"data"})
    if backend == "fanotify":  # only that knows the maker, and so that another job used it
        assert time.monotonic() - last_use > 4


def test_an_ended_jobs_segment_that_another_has_opened_outlasts_the_epilog(box):
    daemon = Daemon(box)
    maker = Puppet(box, "leave('nccl-Ab3xQa'); leave('nccl-Ab3xQb')", cgroup=slurm(1))
    seen(daemon, 2)
    maker.kill()
    assert orphans(daemon) == set()
    Puppet(box, "open('/dev/shm/nccl-Ab3xQa').close()", cgroup=slurm(2))
    assert orphans(daemon, "--workload", "slurm:1") == {"nccl-Ab3xQb"}


def test_another_path_does_not_take_the_daemons_mount_from_it(box):
    box.sh("mkdir /run/other; mount -t tmpfs tmpfs /run/other")
    box.sh("umask 077; touch -d yesterday /dev/shm/psm_0000000a /run/other/psm_0000000b", uid=BOB)
    daemon = Daemon(box)
    assert orphans(daemon, "--path=/dev/shm", "--path=/run/other") == {"psm_0000000b"}


def test_a_change_that_cannot_be_recorded_says_so_and_a_deletion_is_refused(box):
    Puppet(box, "leave('psm_0000000a')").kill()
    box.sh("chmod 755 /dev/shm")
    nowhere = {"env": {"HOME": "/proc"}, "check": False}
    assert box.sh("shmguard reap --min-age 0 --apply", **nowhere).returncode == 1
    assert names(box) == {"psm_0000000a"}
    assert "recorded nowhere" in box.sh("shmguard fix --only mode --apply", **nowhere).stderr
    assert box.shm.stat().st_mode & 0o7777 == 0o1777
    assert "must not be 1777" in box.sh("shmguard fix --path /run --apply", check=False).stdout


def test_with_no_daemon_it_says_that_times_are_all_it_has(box):
    Puppet(box, "leave('psm_0000000a')").kill()
    assert "only their times" in box.run("shmguard", "reap", *AT_ONCE).stderr


@pytest.mark.parametrize("ended_by", ["--force", "the epilog", "an older epilog"])
def test_a_running_job_keeps_its_segments(box, ended_by):
    daemon = Daemon(box)
    Puppet(box, "leave('torch_1_70001'); hold('torch_1_70002')", cgroup=slurm(1))
    seen(daemon, 2)
    reap = ("reap", "--workload", "slurm:1")
    refused = daemon.cli(*reap, "--apply", env={"SLURM_JOB_ID": "1"})
    assert (refused.returncode, "slurm:1 is still running" in refused.stderr) == (1, True)
    assert "--apply would refuse" in daemon.cli(*reap, check=True).stderr
    assert names(box) == {"torch_1_70001", "torch_1_70002"}

    if ended_by == "--force":
        daemon.cli(*reap, "--apply", "--force", check=True)
    elif ended_by == "the epilog":
        box.sh(f"mkdir /run/shmguard; ln -s {daemon.socket} /run/shmguard/query.sock")
        box.sh("mount -t tmpfs tmpfs /usr/local/bin; cp /run/harness/bin/shmguard /usr/local/bin")
        box.run(EPILOG, env={"SLURM_JOB_ID": "1"})
    else:
        slurm_sets = {"SLURM_JOB_ID": "1", "SLURM_SCRIPT_CONTEXT": "epilog_slurmd"}
        daemon.cli(*reap, "--apply", env=slurm_sets, check=True)
    assert names(box) == {"torch_1_70002"}


@pytest.mark.parametrize("own_pids", [False, True])
@pytest.mark.parametrize("container", ["--mount-proc", "--mount-proc --ipc", "--mount"])
def test_it_removes_nothing_where_it_cannot_see_all_users(make_sandbox, own_pids, container):
    box = make_sandbox(pid_namespace=own_pids)
    Puppet(box, "leave('psm_0000000a')")
    refused = box.sh(f"unshare -pf {container} shmguard reap --min-age 0 --apply", check=False)
    assert (refused.returncode, "outside this pid namespace" in refused.stderr) == (1, True)
    assert names(box) == {"psm_0000000a"}


def test_it_removes_nothing_if_it_may_not_see_what_others_hold(box):
    Puppet(box, "leave('psm_0000000a')", uid=BOB).kill()
    Puppet(box)
    reap = "setpriv --bounding-set=-sys_ptrace shmguard reap --min-age 0 --apply"
    assert "CAP_SYS_PTRACE" in box.sh(reap, check=False).stderr
    assert names(box) == {"psm_0000000a"}


def test_a_container_with_its_own_mount_leaves_a_sysv_segment_from_outside(box):
    Puppet(box, "sysv(0, MIB)")
    own_mount = "mount -t tmpfs tmpfs /dev/shm; exec shmguard reap --min-age 0 --apply"
    said = box.run("unshare", "-pf", "--mount-proc", "sh", "-ec", f"sleep 0.1; {own_mount}")
    assert said.stdout == "No orphans.\n"


def test_only_private_unattached_sysv_segments_of_ordinary_users_ended_work_go(box):
    def sizes():
        lines = box.read("/proc/sysvipc/shm").splitlines()[1:]
        return {int(line.split()[3]) // MIB for line in lines}

    Puppet(box, "sysv(0, MIB); sysv(42, 2 * MIB); sysv(0, 3 * MIB)", uid=BOB).kill()
    Puppet(box, "sysv(0, 4 * MIB)", uid=900).kill()
    Puppet(box, "sysv(0, 5 * MIB)")
    Puppet(box, "sysv(0, 6 * MIB)", uid=CAROL).kill()
    Puppet(box, "libc.shmat(5, None, 0)", uid=0)
    box.write("/run/config.yaml", "leaks: {min_age: 0, keep: ['sysv-shm:2']}")
    reap = ("shmguard", "reap", "--config", "/run/config.yaml", "--apply")
    box.run(*reap, "--path", "/dev/shm")
    box.run(*reap, "--min-age", "1h")
    assert sizes() == {1, 2, 3, 4, 5, 6}
    assert "Removed 1 orphan, and freed 1.0 MiB" in box.run(*reap).stdout
    assert sizes() == {2, 3, 4, 5, 6}


def test_what_an_init_container_made_is_its_pods_until_the_pod_ends(box):
    daemon = Daemon(box)
    Puppet(box, cgroup=f"{POD}/pause")
    Puppet(box, "leave('psm_0000000a')", cgroup=f"{POD}/init")
    seen(daemon, 1)
    box.kill_cgroup(f"{POD}/init")
    assert orphans(daemon, *AT_ONCE) == set()
    box.kill_cgroup(POD)
    assert orphans(daemon, *AT_ONCE) == {"psm_0000000a"}


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_epilog_works_after_a_restart(box, end):
    daemon = Daemon(box, path=None)
    job = Puppet(
        box, "leave('torch_1_70001'); leave('torch_1_70002'); sysv(0, MIB)", cgroup=slurm(1)
    )
    Puppet(box, "leave('torch_2_70001')", cgroup=slurm(2))
    saved = daemon.state_dir / "creators.json"
    seen(daemon, 3)
    wait_for(lambda: saved.exists() and json.loads(saved.read_text())["sysv"])
    wait_for(lambda: "torch_2_70001" in saved.read_text())
    getattr(daemon, end)()
    Puppet(box, "unlink('torch_1_70002'); leave('torch_1_70002')", cgroup=slurm(2))
    daemon.start()

    assert orphans(daemon, *AT_ONCE) == set()
    job.kill()
    report = daemon.cli_json("reap", "--workload", "slurm:1", "--apply")
    assert {one["name"] for one in report["orphans"]} == {"torch_1_70001", "sysv-shm:0"}
    assert "passes over 1 unused segment" in report["notes"][0]
    assert names(box) == {"torch_1_70002", "torch_2_70001"}


def test_a_reap_is_on_record_with_who_asked_for_which_job(box):
    daemon = Daemon(box)
    maker = Puppet(box, "[leave(f'torch_1_7000{n}') for n in range(1500)]", cgroup=slurm(1))
    seen(daemon, 1500)
    maker.kill()
    daemon.cli("reap", "--workload", "slurm:1", "--apply", env={"SUDO_USER": "carol"}, check=True)

    ((started, planned),) = stored(daemon.state_dir, "change_started")
    ((result, removed),) = stored(daemon.state_dir, "reaped")
    assert (planned, removed, result["change"]) == (1500, 1500, started["id"])
    for one in (started, result):
        assert (one["workloads"], one["uid"], one["bytes"]) == (["slurm:1"], ALICE, 1500 * 4096)
        assert one["requested_by"].startswith("root for ")
    assert daemon.metric("shmguard_removed_bytes_total", cause="reap") == 1500 * 4096
    cleaned = {"family": "pytorch", "verdict": "cleanup"}
    wait_for(lambda: daemon.metric("shmguard_segments_unlinked_total", **cleaned) == 1500)


def test_a_killed_reap_is_on_record_and_the_next_one_finishes_it(box):
    files = 5000
    Puppet(box, f"[leave(f'torch_1_7000{{n}}', 0) for n in range({files})]").kill()
    reap = box.run(SYSTEM_PYTHON, "-c", KILLED_MIDWAY, "reap", *AT_ONCE, "--apply", check=False)
    assert reap.returncode == -signal.SIGKILL, reap.stderr
    assert 0 < len(names(box)) < files

    history = box.scratch / "root/.local/state/shmguard"
    assert [count for _, count in stored(history, "change_started")] == [files]
    assert stored(history, "reaped") == []
    box.run("shmguard", "reap", *AT_ONCE, "--apply")
    assert names(box) == set()
