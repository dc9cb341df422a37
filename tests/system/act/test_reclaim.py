"""What a killed job leaves: the truth about it at once, and remedies.reclaim."""

import os
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import conda
from support.daemon import Daemon
from support.host import ALICE, BOB
from support.leftovers import KILLED, STAGINGS
from support.memory import MemoryCgroup
from support.puppet import MIB, Puppet, slurm
from support.waiting import wait_for

RECLAIM = {"remedies": {"reclaim": True}}


def problem(daemon, kind):
    conditions = daemon.status()["conditions"]
    return next((one for one in conditions if one["kind"] == kind), None)


def after_a_killed_job(name):
    staging, kind = STAGINGS[name], "ipc_limit" if name == "sysv" else "space_low"
    with staging.sandbox() as box:
        daemon = Daemon(box, path=None, config={})
        running = f"slurm:{KILLED} (user"
        staging.kill_a_job(box, lambda: wait_for(lambda: running in str(problem(daemon, kind))))
        short = wait_for(
            lambda: (one := problem(daemon, kind)) and "reap_command" in one["figures"] and one
        )
        assert not staging.next_job_finishes(box)
        assert f"slurm:{KILLED}, which has ended" in short["message"]
        assert short["advice"].startswith(f"sudo shmguard reap --workload slurm:{KILLED} --now")
        assert "remedies.reclaim: true" in short["advice"]

        daemon.write_config(RECLAIM)
        daemon.process.signal(signal.SIGHUP)
        done = daemon.wait_for_incident(
            "remedied", lambda one: f"slurm:{KILLED}" in one["workloads"]
        )
        assert done["cause"] == "reclaim"
        wait_for(
            lambda: daemon.metric("shmguard_removed_bytes_total", cause="reclaim") >= done["bytes"]
        )
        assert [name for name in os.listdir(box.shm) if name in done["segments"]] == []
        assert staging.next_job_finishes(box)
        return short, done


@pytest.mark.privileged
@pytest.mark.skipif(not conda.available(), reason="needs micromamba")
def test_the_next_job_dies_without_the_remedy_and_finishes_with_it():
    with ThreadPoolExecutor() as pool:
        found = dict(zip(STAGINGS, pool.map(after_a_killed_job, STAGINGS), strict=True))
    assert {name.partition(".")[0] for name in found["openmpi"][1]["segments"]} == {
        "sm_segment",
        "ompi",
    }
    at_limit = found["sysv"][0]
    assert (at_limit["severity"], at_limit["figures"]["sysctl"]) == ("critical", "kernel.shmmni")
    assert f"slurm:{KILLED} (user {BOB}) with 32" in at_limit["message"]


def test_status_space_low_and_reap_name_the_ended_job_and_their_command_works(make_sandbox):
    box = make_sandbox(size="64m", pid_namespace=True)
    daemon = Daemon(box)
    made = "leave('torch_1_70001', 45 * MIB); leave('PostgreSQL.7', 10 * MIB)"
    Puppet(box, made, cgroup=slurm(1))
    assert "ended" not in daemon.wait_for_incident("space_low")["message"]
    assert daemon.status()["leftovers"] == []
    box.kill_cgroup(slurm(1))

    for command in ("status", "reap"):
        said = daemon.cli(command, check=True).stdout
        assert "45.0 MiB in /dev/shm was left by slurm:1, which has ended." in said
        assert "10.0 MiB in /dev/shm was left by slurm:1, which has ended." in said
        assert "No orphans" not in said
    low = daemon.wait_for_incident("space_low", lambda one: "ended_bytes" in one["figures"])
    figures = [low["figures"][key] for key in ("ended_bytes", "reapable_bytes", "ended_workload")]
    assert figures == [55 * MIB, 45 * MIB, "slurm:1"]
    assert daemon.cli_json("status", uid=BOB)["leftovers"] == []

    command = re.search("Free it now: (.*)", said)[1]
    assert command == low["figures"]["reap_command"]
    daemon.cli(*shlex.split(command)[2:], check=True)
    assert os.listdir(box.shm) == ["PostgreSQL.7"]


def test_reclaim_waives_only_the_age_and_only_where_room_is_short(make_sandbox):
    box = make_sandbox(size="100m", pid_namespace=True)
    box.sh("mkdir /run/roomy; mount -t tmpfs -o mode=1777,size=100m tmpfs /run/roomy")
    config = {
        "remedies": {"reclaim": True, "exclude": ["slurm:3"]},
        "leaks": {"keep": ["torch_9_70009"]},
    }
    daemon = Daemon(box, config=config, extra=["--path", "/run/roomy"])
    stay = {"psm_0000000a", "psm_0000000b", "psm_0000000c", "torch_9_70009", "data", "job1"}
    Puppet(
        box,
        f"[leave(name) for name in {stay - {'job1'}}]; leave('job1/result')",
        "leave('job1/joblib_memmapping_folder_1_a/array'); leave('torch_1_70001')",
        "os.mknod('/run/roomy/torch_1_70002')",
        cgroup=slurm(1),
    )
    Puppet(box, "leave('torch_3_70001')", cgroup=slurm(3))
    other = Puppet(box, "hold('psm_0000000a'); leave('torch_2_70001')", cgroup=slurm(2))
    other.do("open('/dev/shm/psm_0000000b').close()")
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 11)
    box.kill_cgroup(slurm(3))
    box.kill_cgroup(slurm(1))
    other.do("open('/dev/shm/psm_0000000c').close()")  # before any census has seen the end

    other.do("hold('ballast', 85 * MIB)")
    done = daemon.wait_for_incident("remedied")
    assert set(os.listdir(box.shm)) == stay | {"torch_2_70001", "torch_3_70001", "ballast"}
    assert os.listdir(box.shm / "job1") == ["result"]
    assert os.listdir(box.path("/run/roomy")) == ["torch_1_70002"]
    (started,) = daemon.incidents("change_started")
    assert (done["change"], done["uid"], done["workloads"]) == (started["id"], ALICE, ["slurm:1"])


def test_reclaim_acts_when_a_memory_limit_is_about_to_bind(make_sandbox):
    box = make_sandbox(size="1g", pid_namespace=True)
    daemon = Daemon(box, config={**RECLAIM, "space": {"warning": "70%"}})
    limited = MemoryCgroup(box, "user", 110 * MIB)
    first, second = (Puppet(box, cgroup=slurm(number)) for number in (1, 2))
    for job in (first, second):
        limited.add(job.process.host_pid)
    first.do("leave('torch_1_70001', 50 * MIB)")
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 1)
    first.kill()
    second.do("hold('torch_2_70001', 35 * MIB)")
    wait_for(lambda: daemon.cli("status") and os.listdir(box.shm) == ["torch_2_70001"])
