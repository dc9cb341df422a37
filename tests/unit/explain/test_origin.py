import shlex
from contextlib import closing

import pytest

from shmguard.explain import lookup, origin
from shmguard.explain.logscan import scan
from shmguard.explain.origin import Elsewhere
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Mount, Workload
from shmguard.model.run import Run
from shmguard.publish.history import History

ALICE, BOB, NOW = 1500, 1501, 4e9


@pytest.mark.parametrize(
    ("log", "file_name", "job"),
    [
        ("", "slurm-4211.out", "4211"),
        ("", "slurm-4211_7.out.gz", "4211_7"),
        ("", "train.sh.o4211", "pbs:4211"),
        ("", "run-20260314.log", None),
        ("error: *** JOB 4211 ON gpu07 CANCELLED AT 2026-03-14T03:12:09 ***", "a.log", "4211"),
        ("error: Detected 1 oom_kill event in StepId=4212.batch.", "slurm-4211_1.out", "4212"),
    ],
)
def test_the_job_id_that_the_scheduler_gave(log, file_name, job):
    assert origin.stated_job(scan([log.encode()]), file_name) == job


@pytest.mark.parametrize(
    ("log", "others"),
    [
        ("srun: error: gpu07: task 3: Bus error", ["gpu07"]),
        ("gpu07.cluster:88:131 [1] NCCL WARN Call to open failed", ["gpu07"]),
        ("  Local host:  gpu07\nsrun: error: LOGIN1: tasks 0-3: Killed", []),
        ("0123456789ab:88:131 [1] NCCL WARN Call to open failed", []),
        ("srun: error: Unable to allocate resources: Invalid account", []),
        ("training on node 3 of 8", []),
    ],
)
def test_the_machines_that_a_log_is_from(log, others):
    assert origin.other_hosts(scan([log.encode()]), {"login1"}) == others


def test_names_stay_words_in_the_command():
    asked = Elsewhere("login1", "4211", "gpu[07-08]", "/home/a/$(id) x.out").command
    assert shlex.split(asked) == [
        *("srun", "-l", "-w", "gpu[07-08]", "shmguard", "explain"),
        *("--workload", "4211", "--file", "/home/a/$(id) x.out"),
    ]
    assert "'/home/a/$(id) x.out'" in asked
    pod = Elsewhere("laptop", "ml/trainer-0").command
    assert pod.startswith("kubectl -n shmguard exec")
    assert pod.endswith("-- shmguard explain --workload ml/trainer-0")


def test_the_life_at_the_time_of_the_error_is_meant():
    with closing(History(None)) as history:
        lives = [Run("unit:a.service", n, None, ALICE, n, n + 5, n + 6) for n in (100, 200)]
        history.add_runs(lives)
        found = [lookup.find_run(history, (), ALICE, ["b", "a"], at) for at in (None, 103, 50)]
        assert [one["life"] for one in found] == [200, 100, 100]
        assert lookup.find_run(history, (), BOB, ["a"], None) is None


def test_a_container_that_ended_before_a_census_has_the_mount_of_its_incidents():
    name = "container:0123456789ab"
    mount = Mount((2, 1, 1), "/dev/shm", name, (), Workload(name))
    died = Incident(Kind.SIGBUS, Severity.CRITICAL, "It died.", "Enlarge it.", mount=mount)
    with closing(History(None)) as history:
        history.add_runs([Run(name, 1, "short", ALICE, 100, 101)])
        assert lookup.find_run(history, [died], 0, ["short"], None)["scope"] == name


def test_a_flood_of_containers_erases_only_its_own_users_runs():
    with closing(History(None)) as history:
        history.add_runs([Run("slurm:1", 1, None, ALICE, NOW, NOW)])
        history.add_runs([Run(f"container:{n}", 1, None, BOB, NOW, NOW + n) for n in range(2000)])
        history.trim(86400, 2**20)
        assert len(history.runs(ALICE)) == 1
        assert 0 < len(history.runs(BOB)) < 1000
        assert "container:1999" in {run.workload for run in history.runs(BOB)}


def test_a_slurm_job_with_no_record_may_have_been_turned_away():
    assert "sinfo -R" in Elsewhere("gpu1", "4211").in_words
    assert "sinfo" not in Elsewhere("gpu1", "ml/trainer").in_words


def test_a_job_with_no_record_may_still_have_run_here():
    assert "give its log with --file" in Elsewhere("gpu07", "mp").in_words
    assert "--file" not in Elsewhere("gpu07", "mp", log="/mp.log").in_words
