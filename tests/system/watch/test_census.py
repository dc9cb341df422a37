"""Every used byte in one state, what is reaped, and what is left alone."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.host import ALICE, BOB, CAROL, job
from support.puppet import MIB, Puppet, slurm
from support.reaping import AT_ONCE, names, orphans
from support.waiting import wait_for

PAGE = os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def creators_seen(daemon, *wanted):
    def seen():
        listed = daemon.segments()
        return {s["name"] for s in listed if s["creator"] and not s["inferred"]} >= set(wanted)

    wait_for(seen)


def block_maps(box, pid):
    """Reading this process's mappings now waits for ever, as it does behind a hung driver."""
    box.sh(f"mkfifo /run/never; mount --bind /run/never /proc/{pid}/maps")


def test_a_holder_is_found_whichever_number_its_descriptor_has(box):
    numbers = [*range(20, 60, 2), 900]  # with gaps, on both sides of the count of those open
    moves = (f"fd = hold('held{n}'); os.dup2(fd, {n}); os.close(fd)" for n in numbers)
    holder = Puppet(box, *moves)
    for count in range(2):
        listed = json.loads(box.run("shmguard", "ls", "--json", "--path", "/dev/shm").stdout)
        assert [segment["state"] for segment in listed] == ["held"] * len(numbers), count
        holder.do("os.dup(0)")  # an odd count, and an even one


@pytest.mark.parametrize("with_daemon", [True, False])
def test_the_states_add_up_to_df(box, with_daemon):
    daemon = Daemon(box, config={"leaks": {"min_age": "0"}})
    owner = Puppet(
        box,
        "hold('named', 8 * MIB)",
        "hold('torch_1_70001', 16 * MIB); unlink('torch_1_70001')",
        "write(map_only(hold('plasmaAbCdEf', 1024 * MIB, sparse=True)), 2 * MIB)",
        "leave('linked', 4 * MIB); os.link('/dev/shm/linked', '/dev/shm/linked_again')",
        "leave('data/set/shard', 3 * MIB)",
        "map_only(hold('nccl-AbCdEf', 5 * MIB)); unlink('nccl-AbCdEf')",
        "semaphore('/named_lock'); semaphore('/mp-abcdefgh'); unlink('sem.mp-abcdefgh')",
        cgroup=slurm(1),
    )
    Puppet(box, "leave('psm_0123abcd', 7 * MIB)", uid=BOB, cgroup=slurm(2)).kill()
    if not with_daemon:
        daemon.stop()

    status, df = daemon.cli_json("status"), os.statvfs(box.shm)
    (mount,) = status["mounts"]
    assert status["daemon"] is with_daemon
    assert mount["bytes"] == {
        "held": 10 * MIB + PAGE,
        "unlinked": 21 * MIB + PAGE,
        "idle": 7 * MIB,
        "orphaned": 7 * MIB,
        "unexplained": 0,
    }
    used = (df.f_blocks - df.f_bfree) * df.f_frsize
    assert sum(mount["bytes"].values()) == mount["used_bytes"] == used
    assert mount["overcommitted_bytes"] == 1022 * MIB - df.f_bfree * df.f_frsize
    assert status["users"] == [
        {"uid": ALICE, "bytes": used - 7 * MIB},
        {"uid": BOB, "bytes": 7 * MIB},
    ]
    assert status["workloads"][0]["workload"] == "slurm:1"
    assert {"family": "pytorch", "bytes": 16 * MIB} in status["families"]

    listed = {segment["name"]: segment for segment in daemon.cli_json("ls")}
    for name, state, size, allocated, holders in [
        ("plasmaAbCdEf", "held", 1024 * MIB, 2 * MIB, [owner.pid]),
        ("nccl-AbCdEf", "unlinked", 5 * MIB, 5 * MIB, [owner.pid]),
        ("data/set/shard", "idle", 3 * MIB, 3 * MIB, []),
    ]:
        keys = ("state", "size_bytes", "allocated_bytes", "holders")
        assert [listed[name][key] for key in keys] == [state, size, allocated, holders]
    assert listed["sem.named_lock"]["state"] == "held"
    largest = daemon.cli("ls").stdout.splitlines()[1].split()
    assert (largest[1], largest[2], largest[-1]) == ("unlinked", "16.0", "torch_1_70001")
    assert "sparse segments promise 811.0 MiB more than is free" in daemon.cli("status").stdout
    assert [s["name"] for s in daemon.cli_json("ls", uid=BOB)] == ["psm_0123abcd"]


def test_bytes_that_no_process_shows_are_unexplained_and_a_sparse_file_may_fit(box):
    in_flight = "import socket; a, b = socket.socketpair(); fd = hold('x', MIB); unlink('x')"
    sent = "socket.send_fds(a, [b'.'], [fd]); os.close(fd)"
    Puppet(box, in_flight, sent, "hold('fits', 100 * MIB, sparse=True)")
    (mount,) = json.loads(box.run("shmguard", "status", "--json").stdout)["mounts"]
    assert (mount["bytes"]["unexplained"], mount["overcommitted_bytes"]) == (MIB, 0)


def test_a_killed_jobs_leftovers_are_reaped_and_nothing_beside_them(box):
    daemon = Daemon(box, path=None, config={"leaks": {"min_age": "0"}})
    loader = job("dataloader", "file_system", "--workers=1", "--step-seconds=1000")
    doomed = box.spawn(*loader, uid=ALICE, cgroup=slurm(1))
    survivor = box.spawn(*loader, uid=ALICE, cgroup=slurm(2))
    Puppet(box, "leave('dataset/torch_1_70002'); leave('weights.pt')", cgroup=slurm(1))
    Puppet(box, "leave('psm_0123abcd')", cgroup=slurm(1))
    Puppet(box, "leave('joblib_memmapping_folder_1_dead/array.pkl', MIB)", cgroup=slurm(1))
    Puppet(box, "leave('joblib_memmapping_folder_2_live/array.pkl')", cgroup=slurm(2))
    zombie = Puppet(box, "map_only(hold('psm_0123abcd'))", cgroup=slurm(3))
    zombie.begin("lose_main_thread()")
    wait_for(lambda: ") Z " in Path(f"/proc/{zombie.process.host_pid}/stat").read_text())
    doomed.wait_for_output("batch 1", 90)
    survivor.wait_for_output("batch 1", 90)

    def tensors(workload):
        listed = daemon.segments()
        found = [s for s in listed if (s["family"], s["workload"]) == ("pytorch", workload)]
        # One batch of four in hand, and the two that the worker prefetches in transit.
        settled = sorted(s["state"] for s in found) == 4 * ["held"] + 8 * ["idle"]
        return settled and {s["name"] for s in found}

    left, _ = wait_for(lambda: tensors("slurm:1")), wait_for(lambda: tensors("slurm:2"))
    left.add("joblib_memmapping_folder_1_dead")
    assert orphans(daemon) == set()
    assert daemon.incidents("leak") == []
    everything = names(box)

    # Stopped first, or torch_shm_manager could clean up between one kill and the next.
    for pid in box.pids(slurm(1)):
        os.kill(pid, signal.SIGSTOP)
    box.kill_cgroup(slurm(1))
    assert {name.partition("/")[0] for name in orphans(daemon)} == left
    assert names(box) == everything
    daemon.status()
    leak = daemon.wait_for_incident("leak")
    assert (leak["uid"], leak["count"]) == (ALICE, 13)
    assert "slurm:1" in leak["message"]

    assert "Removed 13 orphans" in daemon.cli("reap", "--apply", check=True).stdout
    assert names(box) == everything - left
    assert daemon.wait_for_incident("reaped")["count"] == 13
    wait_for(lambda: daemon.metric("shmguard_conditions", kind="leak") == 0)
    assert survivor.running


def test_reap_by_age_user_and_workload(box):
    daemon = Daemon(box, config={"leaks": {"keep": ["nccl-keep*"]}})
    for number, uid in ((1, ALICE), (2, ALICE), (3, BOB)):
        made = Puppet(
            box,
            f"leave('torch_{number}_70001'); leave('nccl-keep0{number}')",
            uid=uid,
            cgroup=slurm(number),
        )
        creators_seen(daemon, f"torch_{number}_70001", f"nccl-keep0{number}")
        made.kill()
    # Neither its age nor the dead pid in its name makes a running job's segment an orphan.
    old = "leave('torch_999999_70001'); os.utime('/dev/shm/torch_999999_70001', (0, 0))"
    Puppet(box, old, cgroup=slurm(4))

    assert orphans(daemon) == set()
    os.utime(box.shm / "torch_1_70001", (0, 0))
    assert orphans(daemon) == {"torch_1_70001"}
    assert orphans(daemon, *AT_ONCE) == {"torch_1_70001", "torch_2_70001", "torch_3_70001"}
    assert orphans(daemon, *AT_ONCE, "--user", "bob") == {"torch_3_70001"}
    assert daemon.cli("reap", "--workload", "", "--apply").returncode == 2
    before = names(box)
    assert orphans(daemon, "--workload", "slurm:2", "--apply") == {"torch_2_70001"}
    assert names(box) == before - {"torch_2_70001"}

    # With no daemon, nothing tells Alice's dead job from her live one.
    daemon.stop()
    assert "needs a daemon" in daemon.cli("reap", "--workload", "slurm:1").stderr
    assert "needs root" in daemon.cli("reap", uid=ALICE).stderr
    assert orphans(daemon, *AT_ONCE, "--apply") == {"torch_3_70001"}
    assert names(box) == before - {"torch_2_70001", "torch_3_70001"}


def test_a_requeued_job_does_not_keep_its_last_lifes_leftovers(box):
    daemon = Daemon(box)
    Puppet(box, "leave('torch_1_70001')", cgroup=slurm(1))
    creators_seen(daemon, "torch_1_70001")
    box.kill_cgroup(slurm(1).removesuffix("/step_0/user"))
    Puppet(box, "leave('torch_2_70001')", cgroup=slurm(1))
    assert orphans(daemon, *AT_ONCE) == {"torch_1_70001"}


def test_a_few_kib_of_leftovers_are_no_leak_but_many_segments_are(box):
    daemon = Daemon(box, path=None, config={"leaks": {"min_age": "0"}})
    Puppet(box, "leave('cuda.shm.5dc.1a2b.1', 80 * 1024)", cgroup=slurm(1)).kill()
    Puppet(box, "for _ in range(100): sysv(0, 1)", uid=CAROL, cgroup=slurm(2)).kill()
    assert "cuda.shm.5dc.1a2b.1" in orphans(daemon)
    daemon.status()
    daemon.wait_for_incident("leak")
    assert [(one["uid"], one["count"]) for one in daemon.incidents("leak")] == [(CAROL, 100)]


def test_the_daemon_reaps_only_when_told_to(box):
    config = {"census": {"interval": "200ms"}, "leaks": {"min_age": "0", "keep": ["psm_0*"]}}
    daemon = Daemon(box, config=config)
    Puppet(
        box, "leave('psm_aaaaaaaa', MIB); leave('psm_00000000'); leave('notes')", uid=CAROL
    ).kill()
    assert daemon.wait_for_incident("leak")["segments"] == ["psm_aaaaaaaa"]
    daemon.status()
    assert "psm_aaaaaaaa" in names(box)

    daemon.stop()
    config["remedies"] = {"reclaim": True}
    daemon.write_config(config)
    daemon.start()
    assert daemon.wait_for_incident("remedied")["segments"] == ["psm_aaaaaaaa"]
    assert names(box) == {"psm_00000000", "notes"}


def test_a_census_goes_on_past_a_process_that_blocks_and_then_nothing_is_reaped(box):
    sick = Puppet(box)
    healthy = Puppet(box, "hold('weights', MIB)")
    Puppet(box, "leave('psm_0123abcd')", uid=BOB).kill()
    block_maps(box, sick.pid)
    daemon = Daemon(box, config={"leaks.min_age": "0", "remedies.reclaim": True})

    wait_for(lambda: daemon.metric("shmguard_census_complete") == 0)
    assert f"what pid {sick.pid} holds (no answer in time)" in daemon.cli("status").stdout
    listed = {s["name"]: (s["state"], s["holders"]) for s in daemon.segments()}
    assert listed == {"weights": ("held", [healthy.pid]), "psm_0123abcd": ("idle", [])}
    refused = daemon.cli("reap", "--apply")
    assert refused.returncode
    assert "incomplete scan" in refused.stderr
    assert "psm_0123abcd" in names(box)

    sick.kill()
    wait_for(lambda: daemon.cli("status") and "psm_0123abcd" not in names(box))
