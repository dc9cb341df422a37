"""When the hooks keep jobs off a node, and how it comes back. tests/wide runs these too."""

import re

import pytest

from support.cache import SOURCE
from support.host import ALICE, BOB
from support.slurm import SEGMENT, Slurm

DRAINED = "shmguard_node_drained"
RESUMER = "shmguard-resume.service"
ODD_NAME = r"""unit:a'$(touch /run/ran)'"`touch /run/ran`";touch /run/ran;\nState=DOWN é"""


@pytest.fixture
def slurm(make_node):
    return Slurm(make_node("slurm", freezer=True))


@pytest.fixture
def shmguard(slurm):
    """At a site that has only the prolog."""
    slurm.node.write("/etc/slurm/hooks/epilog", "#!/bin/sh\n", mode=0o755)
    slurm.node.run("mount", "-o", "remount,size=100M", "/dev/shm")
    return slurm.node.install_shmguard()


def check_health(slurm):
    slurm.node.run("env", "-i", "SLURMD_NODENAME=node", "/etc/slurm/hooks/healthcheck")
    return slurm.reason()


def queue(slurm):
    """A priority of 0 is a hold."""
    rows = slurm.node.run("squeue", "--noheader", "--array", "--format=%i %T %Q").stdout
    return {
        name: "HELD" if priority == "0" else state
        for name, state, priority in map(str.split, rows.splitlines())
    }


def wait_for_resumer(slurm):
    slurm.wait_for(lambda: slurm.node.unit_property(RESUMER, "ActiveState") == "inactive")


def test_a_burst_drains_nothing_and_leftovers_drain_until_they_are_gone(slurm, shmguard):
    node = slurm.node
    # This one keeps ALICE at work, so that only the daemon can tell that her other job has ended.
    neighbour = slurm.submit("sh", "-c", "echo ready; sleep 600", uid=ALICE)
    burst = slurm.submit("python3", "-c", SEGMENT, "nccl-Ab3xYz", 97, uid=ALICE)
    slurm.wait_for_output(burst, "ready")
    assert shmguard.cli("check").returncode == 1
    beside = slurm.submit("echo", "ran", uid=BOB)
    assert check_health(slurm) == "none"
    slurm.wait_for(lambda: slurm.output(beside) == "ran\n" or slurm.reason() != "none")
    assert (slurm.reason(), shmguard.metric(DRAINED)) == ("none", 0)

    node.run("scancel", burst)
    slurm.wait_for_end(burst)
    refused = slurm.submit("echo", "ran", uid=BOB)
    slurm.wait_for(lambda: queue(slurm)[refused] == "PENDING" and slurm.reason() != "none")
    assert slurm.reason().startswith("shmguard: /dev/shm is 97% full")
    assert "ran" not in slurm.output(refused)
    assert shmguard.metric(DRAINED) == 1

    node.run("rm", "/dev/shm/nccl-Ab3xYz")
    slurm.wait_for_output(refused, "ran")
    assert (slurm.reason(), shmguard.metric(DRAINED)) == ("none", 0)
    assert queue(slurm)[neighbour] == "RUNNING"
    wait_for_resumer(slurm)
    assert not node.path("/var/lib/shmguard/slurm-hook.json").exists()


def stage_data(slurm, shmguard):
    """A job that leaves a data set. With no exit records, its tar must live until it is seen."""
    script = """
        mkdir -p imagenet/train; head -c 97M /dev/zero > imagenet/train/shard
        { tar -c imagenet; until [ -e "go-$SLURM_JOB_ID" ]; do sleep 0.1; done; } |
            tar -xi -C /dev/shm
        rm -r imagenet
    """
    job = slurm.submit("sh", "-c", script, uid=ALICE)
    slurm.wait_for(lambda: f"slurm:{job}" in shmguard.cli("ls").stdout)
    slurm.node.run("touch", slurm.node.scratch / f"go-{job}")
    slurm.wait_for_end(job)
    return job


def test_the_advice_for_a_jobs_own_files_brings_the_node_back(slurm, shmguard):
    node, epilog = slurm.node, (SOURCE / "packaging/slurm/epilog").read_text()
    node.write("/etc/slurm/hooks/epilog", epilog, mode=0o755)
    told = slurm.output(stage_data(slurm, shmguard))
    assert "The job left 97.0 MiB of its own files in /dev/shm: imagenet/." in told
    refused = slurm.submit("echo", "ran", uid=BOB)
    slurm.wait_for(lambda: slurm.reason().startswith("shmguard: /dev/shm is 97% full"))
    (left,) = shmguard.status()["leftovers"]
    node.sh(left["advice"].partition("sudo ")[2])
    slurm.wait_for_output(refused, "ran")
    wait_for_resumer(slurm)

    epilog = epilog.replace('options=""', 'options="--own-files"')
    node.write("/etc/slurm/hooks/epilog", epilog, mode=0o755)
    assert "epilog removed them: imagenet/." in slurm.output(stage_data(slurm, shmguard))
    assert node.run("ls", "/dev/shm").stdout == ""
    assert check_health(slurm) == "none"


def test_a_drain_outlasts_a_reboot_and_only_the_refused_job_is_released(slurm, shmguard):
    node = slurm.node
    array = slurm.submit("echo", "ran", uid=BOB, options=["--array=0-1", "--hold"])
    node.run("mount", "-o", "remount,ro", "/dev/shm")
    node.run("scontrol", "release", f"{array}_1")
    slurm.wait_for(lambda: f"Released job {array}_1" in str(node.journal(f"--unit={RESUMER}")))
    assert queue(slurm) == {f"{array}_0": "HELD", f"{array}_1": "PENDING"}
    assert slurm.reason().startswith("shmguard: /dev/shm is read-only")

    shmguard.stop()
    assert node.unit_property(RESUMER, "ActiveState") == "inactive"
    node.run("rm", "-r", "/run/shmguard")
    shmguard.start()
    slurm.wait_for(lambda: shmguard.metric(DRAINED) == 1)
    node.run("mount", "-o", "remount,rw", "/dev/shm")
    slurm.wait_for(lambda: slurm.reason() == "none", slurm.reason)


def test_nobody_elses_drain_or_hold_is_undone(slurm, shmguard):
    node = slurm.node
    node.run("chmod", "755", "/dev/shm")
    assert check_health(slurm).startswith("shmguard: /dev/shm has mode 0755")
    node.run("scontrol", "update", "NodeName=node", "State=DRAIN", "Reason=bad GPU")
    shmguard.cli("drain", "--reason", "again", check=True)
    node.run("chmod", "1777", "/dev/shm")
    assert check_health(slurm) == "bad GPU"
    wait_for_resumer(slurm)
    assert (slurm.reason(), shmguard.metric(DRAINED)) == ("bad GPU", 0)

    node.run("scontrol", "update", "NodeName=node", "State=RESUME")
    node.sh("mv /etc/slurm/hooks/prolog /etc/slurm/hooks/ours")
    node.write("/etc/slurm/hooks/prolog", "#!/bin/sh\n/etc/slurm/hooks/ours; false\n", mode=0o755)
    job_id = slurm.submit("echo", "ran", uid=BOB)
    slurm.wait_for(lambda: queue(slurm) == {job_id: "HELD"} and slurm.reason() != "none")
    assert check_health(slurm) == "Prolog error"
    assert (queue(slurm), shmguard.metric(DRAINED)) == ({job_id: "HELD"}, 0)


def test_the_node_stays_out_until_the_check_that_drained_it_passes(slurm, shmguard):
    node = slurm.node
    shmguard.cli("drain", "--reason", ODD_NAME * 9, "--", "--need", "200M", check=True)
    assert re.fullmatch(r"shmguard: unit:[\w ./:=-]{195}", check_health(slurm))
    assert shmguard.metric(DRAINED) == 1
    node.run("mount", "-o", "remount,size=300M", "/dev/shm")
    assert check_health(slurm) == "none"


def test_a_prolog_that_cannot_reach_slurm_still_refuses_the_job_and_alerts(slurm, shmguard):
    node = slurm.node
    node.write("/usr/local/bin/sinfo", "#!/bin/sh\necho no controller; false\n", mode=0o755)
    node.run("chmod", "755", "/dev/shm")
    job_id = slurm.submit("echo", "ran", uid=BOB)
    slurm.wait_for(lambda: queue(slurm) == {job_id: "HELD"})
    assert "no controller" in str(node.journal("--identifier=shmguard-prolog"))
    node.sh("rm /usr/local/bin/sinfo; chmod 1777 /dev/shm")
    slurm.wait_for(lambda: slurm.reason() != "none")
    assert check_health(slurm) == "Prolog error"
    slurm.wait_for(lambda: queue(slurm) == {job_id: "PENDING"})
    assert shmguard.metric(DRAINED) == 1
    node.run("scontrol", "update", "NodeName=node", "State=RESUME")
    check_health(slurm)
    assert shmguard.metric(DRAINED) == 0
