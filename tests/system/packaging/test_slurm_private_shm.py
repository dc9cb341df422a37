"""Jobs to which Slurm's job_container/tmpfs gives a /dev/shm of their own."""

import re

from shmguard.linux.cgroups import NODE_MEMORY
from support.host import ALICE
from support.puppet import MIB, by_scope
from support.slurm import Slurm
from support.waiting import wait_for

PRIVATE = "JobContainerType=job_container/tmpfs\nPrologFlags=Contain\n"
# Leaves a library's segment, and fills its mount when told to.
JOB = """
head -c 2M /dev/zero > /dev/shm/nccl-Dr1LL0
echo "pid $$ is ready"
until [ -e /run/go ]; do sleep 0.1; done
ls /dev/shm
cat /dev/zero > /dev/shm/data
until [ -e /run/end ]; do sleep 0.1; done
exit 1
"""


def test_a_jobs_own_mount_is_watched_and_the_hooks_still_work(make_node):
    node = make_node("slurm", freezer=True)
    node.write("/etc/slurm/job_container.conf", "AutoBasePath=true\nBasePath=/var/lib/jobs\n")
    node.run("mount", "-o", "remount,size=32M", "/dev/shm")
    slurm = Slurm(node, PRIVATE)
    shmguard = node.install_shmguard({"guard": {"mode": "observe"}, "remedies": {"grow": True}})
    job_id = slurm.submit("sh", "-c", JOB, uid=ALICE)
    slurm.wait_for_output(job_id, "is ready")
    scope, pid = f"slurm:{job_id}", re.search(r"pid (\d+)", slurm.output(job_id))[1]
    size = wait_for(lambda: shmguard.metric("shmguard_mount_size_bytes", scope=scope))
    assert abs(size - NODE_MEMORY / 2) < MIB  # the kernel's default, whatever the node's has

    node.run("touch", "/dev/shm/on-the-node", uid=ALICE)
    node.log_in_and_out(ALICE)
    wait_for(lambda: not (node.shm / "on-the-node").exists())
    shmguard.cli("fix", "--size=64M", f"--path=/proc/{pid}/root/dev/shm", "--apply", check=True)
    node.run("touch", "/run/go")
    slurm.wait_for_output(job_id, "No space left")
    assert "nccl-Dr1LL0" in slurm.output(job_id)  # the purge did not reach it
    shmguard.wait_for_incident("space_low")
    node.run("touch", "/run/end")
    slurm.wait_for_end(job_id)
    assert re.search("shmguard: .* space_low", slurm.output(job_id))
    wait_for(lambda: scope not in by_scope(shmguard.status()))
    assert not shmguard.incidents("remedied") + shmguard.incidents("reaped")

    # The prolog runs outside the job's namespace, so it judges the node's mount.
    node.run("mount", "-o", "remount,ro", "/dev/shm")
    slurm.submit("true", uid=ALICE)
    slurm.wait_for(lambda: "read-only" in slurm.reason())
