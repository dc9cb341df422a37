"""The hooks under Debian unstable's Slurm, on cgroup v2 in the virtual machine."""

import re

import pytest

from support import images, package
from support.cache import CHECKOUT
from support.host import ALICE, BOB, SOURCES
from support.slurm import SEGMENT, Slurm
from support.vm.daemons import Unit
from support.vm.machine import VirtualMachine
from system.packaging import test_slurm_drain as drains

pytestmark = pytest.mark.privileged

LIBMARIADB = "usr/lib/x86_64-linux-gnu/libmariadb.so.3"
RESET = f"""
cp -rT {SOURCES}/packaging/slurm /etc/slurm/hooks
mount -o remount,rw,size=100M /dev/shm
chmod 1777 /dev/shm
scancel --partition=all
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with VirtualMachine(root="wide/sid-slurm") as vm:
        vm.put(CHECKOUT / "packaging/slurm", SOURCES / "packaging/slurm")
        # With unstable's client library, slurmdbd's first query fails. So it gets Debian 12's.
        vm.put(images.layers("slurmdbd")[0] / LIBMARIADB, f"/{LIBMARIADB}")
        vm.run("ln", "-sfT", "/run/mariadbd", "/run/mysqld")
        package.install(vm, package.build(tmp_path_factory.mktemp("package")))
        print(vm.run("slurmd", "-V").stdout)
        yield Slurm(vm, accounting=True, cgroup_v2=True)


@pytest.fixture
def slurm(cluster):
    vm = cluster.node
    vm.sh(RESET)
    cluster.wait_for(lambda: not drains.queue(cluster), "an empty queue")
    vm.clean()
    vm.run("scontrol", "update", "NodeName=node", "State=UNDRAIN", check=False)
    return cluster


@pytest.fixture
def shmguard(slurm):
    unit = Unit(slurm.node)
    unit.start_afresh()
    yield unit
    print(slurm.node.run("journalctl", "--lines=80").stdout)


def start(slurm, name, *options, uid=ALICE):
    job_id = slurm.submit("python3", "-c", SEGMENT, name, 2, uid=uid, options=options)
    slurm.wait_for(lambda: slurm.node.path(f"/dev/shm/{name}").exists())
    return job_id


def workloads(shmguard):
    return {one["name"]: one["workload"] for one in shmguard.cli_json("ls") if one["holders"]}


def test_the_epilog_reaps_by_sluid_what_a_killed_job_left(slurm, shmguard):
    killed = start(slurm, "nccl-Ab3xYz")
    start(slurm, "nccl-Cd4wXy")
    slurm.wait_for(lambda: len(workloads(shmguard)) == 2)
    assert re.fullmatch(r"slurm:s\w{13}", workloads(shmguard)["nccl-Ab3xYz"])
    slurm.node.run("scancel", killed)
    slurm.wait_for_end(killed)
    assert slurm.node.run("ls", "/dev/shm").stdout.split() == ["nccl-Cd4wXy"]
    assert slurm.reason() == "none"


def test_the_owner_is_told_wherever_the_error_output_goes(slurm, shmguard):
    vm = slurm.node
    plain = start(slurm, "nccl-Ab3xYz")
    apart = start(slurm, "nccl-Cd4wXy", "--error=%x-%N-%4j.err", "--job-name=a b")
    task = start(slurm, "nccl-Ef5vWx", "--array=3") + "_3"
    slurm.wait_for(lambda: len(workloads(shmguard)) == 3)
    vm.sh("rm /dev/shm/nccl-*")
    slurm.wait_for(
        lambda: shmguard.metric("shmguard_segments_unlinked_total", verdict="foreign") == 3
    )
    vm.run("scancel", plain, apart, task)
    slurm.wait_for(lambda: not drains.queue(slurm))

    errors = vm.read(vm.scratch / f"a b-node-{int(apart):04}.err")
    for job_id, output in {
        plain: slurm.output(plain),
        apart: errors,
        task: slurm.output(task),
    }.items():
        assert "foreign_unlink: rm (pid" in output
        assert "foreign_unlink" in slurm.admin_comment(job_id, ALICE)
    assert "shmguard" not in slurm.output(apart)


def test_a_death_by_sigbus_is_told_and_explained_by_the_jobs_id(slurm, shmguard):
    job_id = slurm.submit("work", "map", "small", 1, "sleep", 3, "map", "data", 200, uid=BOB)
    slurm.wait_for_end(job_id)
    assert "died of SIGBUS while /dev/shm was full" in slurm.output(job_id)
    assert "SIGBUS" in slurm.admin_comment(job_id, BOB)
    assert shmguard.cli_json("explain", job_id, check=False)["confirmed"]


@pytest.mark.parametrize(
    "test", [test for name, test in vars(drains).items() if name.startswith("test_")]
)
def test_draining(slurm, shmguard, test):
    slurm.node.write("/etc/slurm/hooks/epilog", "#!/bin/sh\n", mode=0o755)
    test(slurm, shmguard)
