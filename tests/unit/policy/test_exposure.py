"""Which process is named for a job that a purge would hit."""

from types import SimpleNamespace as Fake

from shmguard.model.holders import ProcessTable
from shmguard.model.records import Process, State, Workload
from shmguard.policy import exposure
from support.incidents import ALICE, NODE

JOB = Workload("slurm:4211")
STEP_DAEMON = Process(10, 1, "slurmstepd", 0, JOB)
SCRIPT = Process(11, 2, "train.sh", ALICE, JOB)
CHILD = Process(12, 3, "sleep", ALICE, JOB)


def census(processes, **holders_by_name):
    common = {"mount": NODE, "uid": ALICE, "gid": ALICE, "count": 1, "state": State.IDLE}
    summary = [
        Fake(name=name, holders=holders, creator=CHILD, **common)
        for name, holders in holders_by_name.items()
    ]
    return Fake(summary=summary, ipc=[], holders=Fake(table=ProcessTable(processes)))


def test_a_job_is_named_by_its_own_process_and_not_by_the_schedulers():
    closed = census([STEP_DAEMON, SCRIPT], staged=())
    assert [one.user for one in exposure.live_objects(closed)] == [SCRIPT]
    assert exposure.users_of_files(closed, ALICE) == [SCRIPT]


def test_each_job_that_holds_a_file_is_named_by_its_oldest_process():
    second = Process(30, 5, "eval.sh", ALICE, Workload("slurm:4212"))
    shared = census([SCRIPT, CHILD, second], data=(CHILD, second, SCRIPT))
    assert set(exposure.jobs_by_name(shared)["data"]) == {SCRIPT, second}


def test_what_ends_with_a_login_is_no_job_at_risk():
    shell = Process(20, 1, "bash", ALICE, Workload("session:3"))
    manager = Process(21, 2, "systemd", ALICE, Workload("sid:21"), parent=1)
    sound = Process(22, 3, "pulseaudio", ALICE, Workload("unit:pulseaudio.service"), parent=21)
    desktop = census([shell, manager, sound, SCRIPT], notes=(shell,), pulse=(sound,), a=(SCRIPT,))
    assert exposure.jobs_by_name(desktop) == {"notes": [], "pulse": [], "a": [SCRIPT]}
