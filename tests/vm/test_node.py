"""The package on a stock kernel, where the unit has the first namespaces and so exit records."""

import json

import pytest

from support.guarding import about, settings
from support.host import ALICE, BOB

SEGMENT = "/dev/shm/torch_1_2_3"


def hold_segment(vm, uid):
    job = vm.start_job("work", "map", "torch_1_2_3", 1, "hold", uid=uid, name="train")
    job.wait_for_output("ready")
    return job


def test_the_unit_sees_everything_on_a_stock_kernel_with_cgroup_v2(vm, shmguard):
    assert vm.run("uname", "--kernel-release").stdout.startswith("6.1.")
    assert vm.sh("stat --file-system --format=%T /sys/fs/cgroup").stdout == "cgroup2fs\n"
    assert vm.sh("ls /sys/class/net/*/device", check=False).stdout == "", "it has a network card"
    unit_file = vm.unit_property("shmguard.service", "FragmentPath")
    assert vm.run("dpkg", "--search", unit_file).stdout.startswith("shmguard:")

    assert shmguard.systemctl("is-active") == "active\n"
    assert shmguard.metric("shmguard_build_info", backend="fanotify") == 1
    shmguard.wait_for(lambda: shmguard.metric("shmguard_census_complete"), "a complete census")
    assert shmguard.cli_json("status")["blind_spots"] == []
    assert shmguard.get("/healthz")[0] == 200


def test_the_guard_saves_a_segment_that_logind_would_remove(vm, shmguard):
    job = hold_segment(vm, ALICE)
    vm.log_in_and_out(ALICE)
    incident = shmguard.wait_for_incident("purge_prevented", about(ALICE))
    assert job.workload in incident["MESSAGE"]
    assert vm.path(SEGMENT).exists()

    shmguard.cli("guard", "off", "--force", check=True)
    vm.log_in_and_out(ALICE)
    incident = shmguard.wait_for_incident("ipc_purge", about(ALICE))
    assert incident["SHMGUARD_ACTOR_COMM"] == "systemd-logind"
    assert not vm.path(SEGMENT).exists()


@pytest.mark.config(settings("observe"))
def test_rm_of_a_held_segment_is_named(vm, shmguard):
    # An earlier test's guard stays on until a census shows that no job needs it.
    shmguard.wait_for(lambda: shmguard.cli_json("guard", "status")["state"] == "off", "no guard")
    job = hold_segment(vm, BOB)
    vm.run("rm", SEGMENT)
    incident = shmguard.wait_for_incident("foreign_unlink")
    assert incident["SHMGUARD_ACTOR_COMM"] == "rm"
    assert [one["workload"] for one in json.loads(incident["SHMGUARD_VICTIMS"])] == [job.workload]


@pytest.mark.config(settings(sweep_after="1h"))
def test_a_job_too_short_to_be_seen_or_a_restart_keeps_its_users_data_from_the_sweep(vm, shmguard):
    def kept():
        previews = shmguard.cli_json("sweeps")
        return {one["name"] for preview in previews for one in preview["keeps"]}

    for uid in (ALICE, BOB):
        vm.run("mkdir", f"/dev/shm/of-{uid}", uid=uid)
        vm.log_in_and_out(uid)
    shmguard.wait_for(lambda: shmguard.metric("shmguard_guard_sweeps_owed") == 2, "two sweeps")
    vm.run("test", "-d", f"/dev/shm/of-{ALICE}", uid=ALICE)
    assert shmguard.wait_for(kept, "the job to count") == {f"of-{ALICE}"}
    shmguard.systemctl("restart")  # Bob may have run one meanwhile
    shmguard.wait_for(lambda: kept() == {f"of-{ALICE}", f"of-{BOB}"}, "the restart to count")
