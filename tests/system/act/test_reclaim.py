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


def test_reclaim_takes_only_proven_leftovers_and_needs_no_pressure(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    config = {
        "remedies": {"reclaim": True, "exclude": ["slurm:3"]},
        "leaks": {"keep": ["torch_9_70009"]},
        "census": {"interval": "1h"},
    }
    daemon = Daemon(box, config=config)
    stay = {"psm_0000000a", "psm_0000000b", "torch_9_70009", "data", "job1"}
    Puppet(
        box,
        f"[leave(name) for name in {stay - {'job1'}}]; leave('job1/result')",
        "leave('job1/joblib_memmapping_folder_1_a/array'); leave('torch_1_70001')",
        cgroup=slurm(1),
    )
    Puppet(box, "leave('torch_3_70001')", cgroup=slurm(3))
    producer = Puppet(box, "leave('psm_0000000c')", cgroup=slurm(4))
    other = Puppet(box, "hold('psm_0000000a'); leave('torch_2_70001')", cgroup=slurm(2))
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 10)
    producer.begin("sys.exit()")
    producer.process.wait()
    box.kill_cgroup(slurm(3))
    box.kill_cgroup(slurm(4))
    box.kill_cgroup(slurm(1))
    other.do("open('/dev/shm/psm_0000000b').close()")

    done = daemon.wait_for_incident("remedied")
    assert (done["uid"], done["workloads"]) == (ALICE, ["slurm:1"])
    wait_for(lambda: os.listdir(box.shm / "job1") == ["result"])

    # Nor does another user's pressure take what was left for the next job.
    filler = Puppet(
        box, "hold('ballast', 250 * MIB); leave('torch_5_70001')", uid=BOB, cgroup=slurm(5)
    )
    daemon.wait_for_incident("space_low")
    filler.kill()
    daemon.wait_for_incident("remedied", lambda one: one["uid"] == BOB)
    others = {"torch_2_70001", "torch_3_70001", "psm_0000000c", "ballast"}
    assert set(os.listdir(box.shm)) == stay | others


def test_a_leftover_stays_while_any_process_of_its_job_runs(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, config={**RECLAIM, "census": {"interval": "1h"}})
    script = Puppet(box, cgroup=slurm(1))
    Puppet(box, "leave('fastrtps_port7400')", cgroup=slurm(1)).kill()
    Puppet(box, "leave('fastrtps_port7411')", cgroup=slurm(2)).kill()
    assert daemon.wait_for_incident("remedied")["segments"] == ["fastrtps_port7411"]
    assert os.listdir(box.shm) == ["fastrtps_port7400"]
    script.kill()
    wait_for(lambda: os.listdir(box.shm) == [])


def test_what_reclaim_would_take_is_counted_once_while_it_is_off(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, config="")
    Puppet(box, "leave('cuda.shm.0.1a.1', 80 * 1024)", cgroup=slurm(1)).kill()
    Puppet(box, "leave('torch_2_70001', 5 * MIB); leave('data', 9 * MIB)", cgroup=slurm(2)).kill()
    wait_for(lambda: daemon.status() and daemon.incidents("would_remedy"))
    Puppet(box, "leave('torch_3_70001', 2 * MIB)", uid=BOB, cgroup=slurm(3)).kill()
    wait_for(lambda: daemon.status() and len(daemon.incidents("would_remedy")) > 1)
    told = [(one["cause"], one["uid"], one["bytes"]) for one in daemon.incidents()]
    assert told == [("reclaim", ALICE, 5 * MIB), ("reclaim", BOB, 2 * MIB)]
    assert daemon.metric("shmguard_would_remedy_total", remedy="reclaim") == 2
    assert len(os.listdir(box.shm)) == 4
