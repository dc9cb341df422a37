"""`check --lasting` with no daemon: each shortage while its job runs, and after it was killed."""

import pytest

from support.host import ALICE
from support.slurm import SEGMENT

STAY = "\nprint('ready', flush=True); import time; time.sleep(3600)"
# How to make room short, the job that takes it, and the options of the check.
SHORTAGES = {
    "need": ("true", (SEGMENT, "nccl-Ab3xYz", 60), ("--need", "50M")),
    "closed file": ("true", ("open('/dev/shm/data', 'wb').write(bytes(98 << 20))" + STAY,), ()),
    "inodes": (
        "mount -o remount,nr_inodes=100 /dev/shm",
        ("for n in range(99): open(f'/dev/shm/{n}', 'w').close()" + STAY,),
        (),
    ),
    "sysv": (
        "echo 4 > /proc/sys/kernel/shmmni",
        ("import ctypes\nfor _ in range(4): ctypes.CDLL(None).shmget(0, 4096, 0o600)" + STAY,),
        (),
    ),
}


@pytest.mark.parametrize("shortage", SHORTAGES)
def test_a_shortage_lasts_only_once_its_job_has_ended(make_sandbox, shortage):
    set_up, job, options = SHORTAGES[shortage]
    box = make_sandbox(size="100m", pid_namespace=True)
    box.sh(set_up)
    process = box.spawn("python3", "-c", *job, uid=ALICE)
    process.wait_for_output("ready")
    check = "shmguard", "check", "--lasting", *options
    assert "so it may pass" in box.run(*check).stdout
    process.kill()
    assert box.run(*check, check=False).returncode == 1


def test_unlinked_segments_are_a_burst(make_sandbox):
    box = make_sandbox(size="100m", pid_namespace=True)
    box.spawn("python3", "-c", SEGMENT, "torch_1_1", 97, uid=ALICE).wait_for_output("ready")
    (box.shm / "torch_1_1").unlink()
    assert "so it may pass" in box.run("shmguard", "check", "--lasting").stdout
