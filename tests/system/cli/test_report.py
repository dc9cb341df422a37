"""Which jobs count as lost, saved and exposed, and what the report makes of them."""

import csv
import io
import time
from functools import partial

import pytest

from support import gpus
from support.account import counts, needs_endings, wait_for_counts
from support.daemon import Daemon
from support.host import ALICE, BOB, CAROL
from support.puppet import Puppet, docker, private_shm, slurm
from support.waiting import wait_for

pytestmark = needs_endings

LOGIN = "user.slice/user-1500.slice/session-3.scope"
OVERFILL = "write(map_only(hold('big', 99 * MIB, sparse=True)), 99 * MIB)"


def as_slurm_would(uid, account):
    user = f"--reuid={uid}", f"--regid={uid}", "--clear-groups"
    return "env", f"SLURM_JOB_ACCOUNT={account}", "setpriv", *user


def end(puppet, status):
    puppet.begin(f"os._exit({status})")
    assert puppet.process.wait() == status


def take_away(box, daemon, name):
    """As a careless cleaner would."""
    wait_for(lambda: name in [one["name"] for one in daemon.segments()])
    Puppet(box, f"unlink('{name}')", uid=0, cgroup=f"cleanup-{name}.service")
    daemon.wait_for_incident("foreign_unlink", lambda one: name in one["segments"])


def test_a_lost_job_costs_its_gpus_from_its_start_and_a_monitor_costs_none(make_sandbox):
    box = make_sandbox(size="32m", pid_namespace=True)
    gpus.install(box, 2)
    daemon, before = Daemon(box, path=None), time.time()
    trainer = Puppet(box, gpus.hold(2), prefix=as_slurm_would(ALICE, "=vision"), cgroup=slurm(1))
    started = time.time()
    monitor = Puppet(box, gpus.MONITOR, prefix=as_slurm_would(BOB, "ops"), cgroup=slurm(2))
    for number, one in enumerate((trainer, monitor), 1):
        one.do(f"hold('small{number}', 4096)")
    wait_for(lambda: len(daemon.segments()) == 2)
    hit = time.time()
    for number, one in enumerate((trainer, monitor), 1):
        take_away(box, daemon, f"small{number}")
        end(one, 1)
    wait_for_counts(daemon, lost=2)

    report = daemon.cli_json("report", "--by", "Account")
    vision, ops = report["groups"]
    assert (vision["name"], ops["name"], ops["lost"]["gpu_hours"]) == ("=vision", "ops", 0)
    seconds = report["lost"]["gpu_hours"] * 3600
    assert 2 * (hit - started) <= seconds <= 2 * (time.time() - before + 1)
    lost = daemon.metric("shmguard_gpu_seconds_total", outcome="lost")
    assert lost == pytest.approx(seconds, abs=0.01)
    assert daemon.metric("shmguard_jobs_lost_total", fault="unlink") == 2

    rows = list(csv.DictReader(io.StringIO(daemon.cli("report", "--by=account", "--csv").stdout)))
    assert [(row["account"], row["lost_jobs"]) for row in rows] == [("'=vision", "1"), ("ops", "1")]
    assert "Lost         2 jobs" in daemon.cli("report").stdout
    assert [counts(daemon, uid=uid) for uid in (BOB, CAROL)] == [{"lost": 1}, {}]
    assert daemon.cli_json("report", "--until=2020-06-01")["lost"]["jobs"] == 0

    daemon.stop()
    stored = daemon.cli_json("report", "--by=account", "--state-dir", daemon.state_dir)
    assert stored["groups"] == report["groups"]


def test_a_job_that_lives_or_is_cancelled_is_only_exposed(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, path=None)
    lives, cancelled, fails = (
        Puppet(box, f"hold('data{n}', 4096)", cgroup=slurm(n)) for n in (1, 2, 4)
    )
    unrelated = Puppet(box, "hold('own', 4096)", cgroup=slurm(3))
    for name in ("data1", "data2", "data4"):
        take_away(box, daemon, name)
    end(lives, 0)
    cancelled.process.stop()
    end(unrelated, 1)
    end(fails, 1)
    wait_for_counts(daemon, lost=1, exposed=2)
    assert daemon.cli_json("report")["exposed"]["failed"] == 0
    assert daemon.metric("shmguard_jobs_lost_total") == 1
    named = partial(daemon.metric, "shmguard_recent_incidents", kind="job_lost", role="victim")
    assert named() == named(workload="slurm:4", cause="cleaner") == 1


def test_each_command_of_a_login_is_a_job_with_its_own_gpus(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    gpus.install(box, 2)
    daemon = Daemon(box, path=None)
    Puppet(box, gpus.hold(2), "hold('lives', 4096)", cgroup=LOGIN)
    for name in ("first", "second"):
        command = Puppet(box, f"hold('{name}', 4096)", cgroup=LOGIN)
        take_away(box, daemon, name)
        daemon.status()
        end(command, 1)
    take_away(box, daemon, "lives")
    wait_for_counts(daemon, lost=2, exposed=1)
    assert daemon.cli_json("report")["lost"]["gpu_hours"] == 0


def test_a_failed_task_of_srun_fails_its_job_but_a_failed_exec_fails_no_container(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, path=None)
    for name, cgroup in (("task", slurm(1)), ("exec", docker(1))):
        first = Puppet(box, cgroup=cgroup)
        daemon.status()
        second = Puppet(box, f"hold('{name}', 4096)", cgroup=cgroup)
        take_away(box, daemon, name)
        daemon.status()
        end(second, 1)
        end(first, 0)
    wait_for_counts(daemon, lost=1, exposed=1)


def test_a_job_stays_lost_while_a_worker_that_it_left_holds_its_gpus(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    gpus.install(box, 2)
    daemon = Daemon(box, path=None, config={"stuck_exit": {"after": "1s"}})
    rank = Puppet(box, gpus.hold(2), "hold('data', 4096)", cgroup=slurm(1))
    take_away(box, daemon, "data")
    rank.do("os.fork() or (os.closerange(0, 3), time.sleep(999))")
    end(rank, 1)
    wait_for(lambda: daemon.status() and daemon.incidents("stuck_exit"), interval=0.5)
    lost = daemon.cli_json("report")["lost"]
    assert lost["jobs"] == 1
    assert 0 < lost["stuck_gpu_hours"] < lost["gpu_hours"]


def test_a_container_is_lost_to_its_default_mount_and_saved_by_the_line_that_is_shown(make_sandbox):
    box = make_sandbox()  # with the kernel's exit records

    def run(number, config):
        container = Puppet(box, prefix=private_shm(), cgroup=docker(number))
        daemon = Daemon(box, path=f"/proc/{container.pid}/root/dev/shm", config=config)
        container.do("hold('first', 4096)")
        wait_for(lambda: daemon.segments() and (not config or daemon.incidents("remedied")))
        container.begin(f"{OVERFILL}; time.sleep(1); os._exit(0)")
        return daemon, container.process.wait()

    daemon, status = run(1, "")
    assert status != 0
    wait_for_counts(daemon, lost=1, preventable=1)
    report = daemon.cli_json("report")
    assert report["sizes"][0]["recommended_size_bytes"] > 99 * 2**20
    (remedy,) = report["preventable"]["remedies"]
    assert daemon.metric("shmguard_jobs_preventable_total", by="grow") == 1

    daemon, status = run(2, remedy["line"])
    assert status == 0
    wait_for_counts(daemon, saved=1)


def test_of_two_that_fail_on_a_full_mount_only_the_one_that_wanted_room_is_lost(make_sandbox):
    box = make_sandbox(size="32m", pid_namespace=True)
    daemon = Daemon(box, path=None)
    bystander = Puppet(box, uid=BOB, cgroup=slurm(1))
    copier = Puppet(box, "os.write(hold('data'), bytes(40 * MIB))", cgroup=slurm(2))
    daemon.wait_for_incident("space_low", lambda one: one["severity"] == "critical")
    daemon.status()
    end(bystander, 1)
    end(copier, 1)
    wait_for_counts(daemon, lost=1, exposed=1)

    box.run("rm", "/dev/shm/data")
    wait_for(lambda: daemon.metric("shmguard_mount_used_bytes") == 0)
    later = Puppet(box, "hold('tiny', 4096)", uid=CAROL, cgroup=slurm(3))
    wait_for(daemon.segments)
    end(later, 1)
    groups = daemon.cli_json("report", "--by=user")["groups"]
    assert [(one["name"], one["exposed"]["failed"]) for one in groups] == [("alice", 0), ("bob", 1)]


def test_a_reclaim_saves_only_the_job_that_needed_the_room(make_sandbox):
    box = make_sandbox(size="32m", pid_namespace=True)
    daemon = Daemon(box, path=None, config={"remedies": {"reclaim": True}})
    killed = Puppet(box, "hold('torch_7_700001', 20 * MIB)", uid=BOB, cgroup=slurm(1))
    wait_for(daemon.segments)
    killed.kill()
    daemon.wait_for_incident("remedied")
    small = Puppet(box, "hold('small', MIB)", cgroup=slurm(2))
    wait_for(daemon.segments)
    end(small, 0)
    assert counts(daemon) == {}
    large = Puppet(box, "hold('large', 20 * MIB)", cgroup=slurm(3))
    wait_for(lambda: len(daemon.segments()) == 2)
    end(large, 0)
    wait_for_counts(daemon, saved=1)
    wait_for(lambda: daemon.metric("shmguard_jobs_saved_total", by="reclaim") == 1)


def test_a_repair_saves_the_user_whom_the_mode_would_have_refused(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, path=None, config={"remedies": {"repair": True}})
    box.run("chmod", "755", "/dev/shm")
    daemon.wait_for_incident("remedied")
    idle, root = Puppet(box, cgroup=slurm(1)), Puppet(box, "hold('a')", uid=0, cgroup=slurm(2))
    user = Puppet(box, "hold('b')", cgroup=slurm(3))
    wait_for(lambda: len(daemon.segments()) == 2)
    assert counts(daemon) == {"saved": 1}
    daemon.stop()  # before the counter has it
    daemon.start()
    for one in (idle, root, user):
        end(one, 0)
    assert counts(daemon) == {"saved": 1}


def test_the_gpus_of_a_stuck_exit_are_lost_but_its_job_is_not(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    gpus.install(box, 2)
    daemon, before = Daemon(box, config={"stuck_exit": {"after": "1s"}}), time.time()
    stuck = Puppet(box, gpus.hold(2), cgroup=slurm(1))
    stuck.begin("lose_main_thread()")
    wait_for(lambda: daemon.status() and daemon.incidents("stuck_exit"), interval=0.5)
    (group,) = daemon.cli_json("report", "--by=cause")["groups"]
    assert (group["name"], group["lost"]["jobs"]) == ("stuck", 0)
    assert group["lost"]["gpu_hours"] == group["lost"]["stuck_gpu_hours"]
    assert 2 <= group["lost"]["gpu_hours"] * 3600 + 0.01 <= 2 * (time.time() - before)


def test_a_job_that_makes_no_segment_and_meets_no_census_is_known(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, path=None, config={"census": {"interval": "10m"}})
    box.run("sleep", "4", uid=ALICE, cgroup=slurm(7))
    assert daemon.cli_json("explain", "7", uid=ALICE, check=False)["job"]["first_seen"]
