"""Wrongful deleters are named, and rightful ones are left in peace."""

import contextlib
import signal
import time
from pathlib import Path

import pytest

from shmguard.watch.names import MAX_NESTED_PER_USER
from support.daemon import Daemon
from support.host import ALICE, BOB, python
from support.snippets import holder, program, start
from support.waiting import wait_for

CREATED, UNLINKED = "shmguard_segments_created_total", "shmguard_segments_unlinked_total"

SHARE = """
    from multiprocessing.shared_memory import SharedMemory
    shared = SharedMemory("weights", create=True, size=4096)
"""
ATTACH = "from multiprocessing.shared_memory import SharedMemory; s = SharedMemory('weights')"


@pytest.fixture
def daemon(sandbox):
    return Daemon(sandbox, backend="fanotify")


def test_rm_is_named_at_least_99_times_in_100(sandbox, daemon):
    names = [f"torch_9_{n}" for n in range(200)]
    job = start(sandbox, holder(*names), uid=ALICE)
    sandbox.sh("for name in /dev/shm/*; do rm $name; done")
    wait_for(lambda: daemon.metric(UNLINKED) == 200)
    daemon.stop()  # which publishes the repeats that are being folded
    incidents = daemon.incidents("foreign_unlink")
    assert sum(one["count"] for one in incidents if one["actor"]["comm"] == "rm") >= 198
    assert {(one["uid"], one["victims"][0]["pid"]) for one in incidents} == {(ALICE, job.pid)}
    assert len(incidents) <= 12


def test_a_short_lived_deleter_is_shown_with_its_ancestors(sandbox, daemon):
    start(sandbox, holder("nccl-Ab3xQ9"), uid=ALICE)
    sandbox.write("/run/epilog", "#!/bin/sh\nfind /dev/shm -user 1500 -exec rm {} +\n:", mode=0o755)
    cron = """
        import subprocess
        ctypes.CDLL(None).prctl(15, b"cron")
        subprocess.run("/run/epilog")
    """
    start(sandbox, program(cron))
    incident = daemon.wait_for_incident("foreign_unlink")
    assert (incident["actor"]["comm"], incident["actor"]["uid"]) == ("rm", 0)
    assert incident["actor"]["ancestors"][:3] == ["find", "epilog", "cron"]
    assert "started by find < epilog < cron" in incident["message"]


def wait_until_seen(daemon, holders):
    """A tracker is known for one only if the daemon has looked while its program ran."""
    wait_for(lambda: [len(one["holders"]) for one in daemon.cli_json("ls")] == [holders])
    wait_for_rest(daemon)


def wait_for_rest(daemon):
    wait_for(lambda: wake_ups(daemon) < 8)  # a search has 33


def attach_and_exit(sandbox, daemon):
    attached = sandbox.spawn(*python("-c", f"{ATTACH}; print('ready'); input()"), uid=ALICE)
    attached.wait_for_output("ready")
    wait_until_seen(daemon, holders=2)
    attached.send()


def test_the_resource_tracker_under_a_live_creator_is_foreign(sandbox, daemon):
    creator = start(sandbox, program(SHARE), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED) == 1)
    attach_and_exit(sandbox, daemon)
    incident = daemon.wait_for_incident("foreign_unlink")
    assert "resource tracker" in incident["message"]
    assert "track=False" in incident["advice"]
    assert creator.pid in [victim["pid"] for victim in incident["victims"]]


def wake_ups(daemon):
    """In the coming half second. Not its first thread's, which every exit on the machine wakes."""

    pid = daemon.process.host_pid

    def so_far():
        counts = {}
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it served a scrape
                status = (thread / "status").read_text()
                counts[thread] = int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])
        return counts | {Path(f"/proc/{pid}/task/{pid}"): 0}

    before = so_far()
    time.sleep(0.5)
    return sum(count - before.get(thread, 0) for thread, count in so_far().items())


def test_an_idle_segment_lets_the_daemon_rest_and_a_late_tracker_is_still_caught(sandbox, daemon):
    start(sandbox, program(SHARE), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED) == 1)
    sandbox.run("cat", "/dev/shm/weights")  # which uses up the first watch on it
    wait_for_rest(daemon)
    attach_and_exit(sandbox, daemon)
    assert "resource tracker" in daemon.wait_for_incident("foreign_unlink")["message"]


def test_the_resource_tracker_of_a_dead_creator_is_not(sandbox, daemon):
    creator = start(sandbox, program(SHARE), uid=ALICE)
    wait_until_seen(daemon, holders=1)
    creator.kill()
    wait_for(lambda: daemon.metric(UNLINKED, verdict="peer") == 1)
    daemon.stop()
    assert daemon.incidents() == []


def test_removing_ones_own_data_or_a_dead_jobs_leftovers_is_cleanup(sandbox, daemon):
    start(sandbox, program("open('dataset', 'w').close()"), uid=ALICE)
    dead = start(sandbox, holder("torch_9_1"), uid=BOB)
    wait_for(lambda: daemon.metric(CREATED) == 2)
    dead.kill()
    sandbox.run("rm", "/dev/shm/dataset", uid=ALICE)
    sandbox.run("rm", "/dev/shm/torch_9_1")
    wait_for(lambda: daemon.metric(UNLINKED, verdict="cleanup") == 2)
    daemon.stop()
    assert daemon.incidents() == []


def test_an_unheld_segment_of_a_running_job_is_not_fair_game(sandbox, daemon):
    code = "open('torch_9_1', 'w').close()"
    start(sandbox, program(code), uid=ALICE, cgroup="slurm/uid_1500/job_7")
    sandbox.run("rm", "/dev/shm/torch_9_1", uid=ALICE, cgroup="slurm/uid_1500/job_8")
    assert daemon.wait_for_incident("foreign_unlink")["victims"][0]["workload"] == "slurm:7"


TRAP = """
    scratch=/dev/shm/$0; mkdir $scratch; trap 'rm -rf $scratch' EXIT
    exec > >(tee $scratch/log; sleep 600)
    sleep 600 &  # keeps tee's pipe open
    until [ -e $scratch/log ]; do sleep 0.1; done; echo ready; read
"""


def test_an_exit_trap_may_remove_the_log_that_its_own_job_holds(sandbox, daemon):
    def run(name, cgroup):
        return start(sandbox, ("bash", "-c", TRAP, name), uid=ALICE, cgroup=cgroup)

    jobs = [run("job7", "slurm/uid_1500/job_7"), run("unit", "train.service"), run("bare", None)]
    read = run("job8", "slurm/uid_1500/job_8")
    reader = start(sandbox, holder("job8/log"), uid=ALICE, cgroup="slurm/uid_1500/job_9")
    wait_for(lambda: len([one for one in daemon.cli_json("ls") if one["holders"]]) == 4)
    for one in (*jobs, read):
        one.send()
    wait_for(lambda: daemon.metric(UNLINKED) == 4)
    daemon.stop()
    (incident,) = daemon.incidents()
    assert incident["segments"] == ["job8/log"]
    assert [victim["pid"] for victim in incident["victims"]] == [reader.pid]


def test_a_healthy_unlink_does_not_excuse_the_same_process_for_the_next(sandbox, daemon):
    start(sandbox, holder("torch_9_1", "torch_9_2"), uid=ALICE, cgroup="slurm/uid_1500/job_7")
    start(sandbox, holder("torch_8_1"), uid=ALICE, cgroup="slurm/uid_1500/job_8")
    code = "for _ in range(3): os.unlink(input())"
    deleter = sandbox.spawn(*program(code), cgroup="slurm/uid_1500/job_7")
    for count in (1, 2):
        deleter.send(f"torch_9_{count}")
        wait_for(lambda count=count: daemon.metric(UNLINKED, verdict="peer") == count)
    deleter.send("torch_8_1")
    assert daemon.wait_for_incident("foreign_unlink")["segments"] == ["torch_8_1"]


def test_a_process_that_calls_itself_logind_is_not_blamed_as_logind(sandbox, daemon):
    start(sandbox, holder("torch_9_1"), uid=ALICE)
    start(
        sandbox, program("ctypes.CDLL(None).prctl(15, b'systemd-logind'); os.unlink('torch_9_1')")
    )
    assert daemon.wait_for_incident("foreign_unlink")["actor"]["comm"] == "systemd-logind"
    assert daemon.metric("shmguard_incidents_total", kind="ipc_purge") == 0


def test_a_noisy_user_neither_floods_the_log_nor_hides_another(sandbox, daemon):
    start(sandbox, holder(*(f"noise{n}" for n in range(300))), uid=BOB)
    start(sandbox, holder("nccl-Ab3xQ9"), uid=ALICE)
    sandbox.sh("for name in /dev/shm/noise*; do rm $name; done", uid=BOB)
    sandbox.run("rm", "/dev/shm/nccl-Ab3xQ9")
    hers = daemon.wait_for_incident("foreign_unlink", lambda one: one["uid"] == ALICE)
    assert (hers["segments"], hers["repeats"]) == (["nccl-Ab3xQ9"], 1)
    wait_for(lambda: daemon.metric("shmguard_incidents_total", kind="foreign_unlink") >= 298)
    assert len(daemon.incidents()) <= 13


def test_a_creator_that_is_older_than_the_daemon_may_remove_its_own_segment(sandbox):
    name = "triton_python_backend_shm_region_1"  # of a family that peers do not remove
    code = f"held = open({name!r}, 'w'); print('made', flush=True); input(); os.unlink({name!r})"
    server = sandbox.spawn(*program(code), uid=ALICE)
    server.wait_for_output("made")
    daemon = Daemon(sandbox)
    server.send()
    wait_for(lambda: daemon.metric(UNLINKED) == 1)
    assert daemon.metric(UNLINKED, verdict="peer") == 1


def test_a_rename_there_and_back_within_one_read_keeps_the_creator(sandbox, daemon):
    code = """
        held = open("plasmaXy12Ab", "w")
        input()
        os.rename("plasmaXy12Ab", "aside")
        os.rename("aside", "plasmaXy12Ab")
        print("back", flush=True)
        input()
        os.unlink("plasmaXy12Ab")
    """
    job = sandbox.spawn(*program(code), uid=ALICE)
    wait_for(lambda: daemon.metric(CREATED) == 1)
    daemon.process.signal(signal.SIGSTOP)
    job.send()
    job.wait_for_output("back")
    daemon.process.signal(signal.SIGCONT)
    assert [one["creator"]["pid"] for one in daemon.cli_json("ls")] == [job.pid]
    job.send()
    wait_for(lambda: daemon.metric(UNLINKED, verdict="own") == 1)


def test_a_data_set_past_the_quota_leaves_its_owners_segments_known(sandbox):
    fill = f"""
        os.mkdir("images")
        for n in range({MAX_NESTED_PER_USER + 10}):
            os.mknod(f"images/{{n}}")
    """
    start(sandbox, program(fill), uid=ALICE)
    daemon = Daemon(sandbox)
    wait_for(lambda: "more names than are tracked" in daemon.output)
    job = start(sandbox, holder("nccl-Ab3xQ9"), uid=ALICE)
    sandbox.run("rm", "/dev/shm/nccl-Ab3xQ9")
    incident = daemon.wait_for_incident("foreign_unlink")
    assert (incident["uid"], incident["victims"][0]["pid"]) == (ALICE, job.pid)
