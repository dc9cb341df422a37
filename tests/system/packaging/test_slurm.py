"""The hooks for schedulers, under Debian's Slurm where it can run them."""

import json
import os
import shlex

import pytest

from shmguard.paths import DRAINED_BY_NHC
from support.cache import CHECKOUT
from support.host import ALICE, SOURCES, job
from support.manual import examples
from support.slurm import SEGMENT, Slurm
from support.waiting import wait_for

HOOKS = SOURCES / "packaging/slurm"
CREATED = "shmguard_segments_created_total"

# Leaves a segment that nobody holds, and beside it a file of the user's own.
LEAKER = """
import os, time
from multiprocessing import resource_tracker, shared_memory
resource_tracker.register = lambda *_: None
segment = shared_memory.SharedMemory(f"sgl_shm_mq_{os.getpid()}_0123abcd", True, 4096)
segment.close()
open("/dev/shm/data-of-" + segment.name, "w").close()
print(segment.name, "made", flush=True)
time.sleep(3600)
"""

ODD_NAME = r"""unit:a'$(touch /run/ran)'"`touch /run/ran`";touch /run/ran;\nState=DOWN é"""


def printing(*lines):
    """A stand-in for shmguard."""
    return "#!/bin/sh\n" + shlex.join(["printf", r"%s\n", *lines])


@pytest.fixture
def slurm(make_node):
    return Slurm(make_node("slurm", freezer=True))


def start_leaker(slurm):
    job_id = slurm.submit("python3", "-c", LEAKER, uid=ALICE)
    slurm.wait_for_output(job_id, "made")
    return job_id, slurm.output(job_id).split()[0]


def test_the_epilog_removes_a_cancelled_jobs_leftovers_and_nothing_else(slurm):
    node = slurm.node
    shmguard = node.install_shmguard()
    loader = slurm.submit(*job("dataloader", "file_system"), uid=ALICE)
    # Neither job holds its segment, so only the workload tells the two apart.
    (first, leftover), (second, in_transit) = start_leaker(slurm), start_leaker(slurm)
    slurm.wait_for_output(loader, "batch 5")
    wait_for(lambda: shmguard.metric(CREATED, family="sglang") == 2)
    workloads = {one["name"]: one["workload"] for one in shmguard.cli_json("ls")}
    assert (workloads[leftover], workloads[in_transit]) == (f"slurm:{first}", f"slurm:{second}")
    assert f"slurm:{loader}" in workloads.values()

    node.run("scancel", first, uid=ALICE)
    slurm.wait_for_end(first)

    assert not (node.shm / leftover).exists()
    assert (node.shm / in_transit).exists()
    assert (node.shm / f"data-of-{leftover}").exists()
    assert leftover in shmguard.wait_for_incident("reaped")["MESSAGE"]
    slurm.wait_for_output(loader, f"batch {slurm.output(loader).count('batch') + 20}\n")
    assert not shmguard.incidents("foreign_unlink")
    assert slurm.state() == "mixed"


def test_the_manuals_drill_shows_that_the_epilog_runs(slurm):
    shmguard = slurm.node.install_shmguard()
    slurm.node.sh(examples("slurm.md", "Install the hooks", "sh")[-1], uid=ALICE)
    wait_for(lambda: "nccl-Dr1LL0" in shmguard.cli("events", "--kind", "reaped").stdout)


def test_a_shmguard_that_is_absent_or_broken_drains_nothing(slurm):
    node = slurm.node

    def assert_a_job_runs():
        job_id = slurm.submit("echo", "ran", uid=ALICE)
        slurm.wait_for_end(job_id)
        assert slurm.output(job_id) == "ran\n"
        wait_for(lambda: slurm.state() == "idle", what=slurm.reason)

    assert_a_job_runs()  # with no shmguard at all
    node.install_shmguard("guard: [", start=False)
    assert_a_job_runs()  # with no daemon, and a broken config
    (entry,) = wait_for(lambda: node.journal("--identifier=shmguard-epilog"))
    assert "config.yaml" in entry["MESSAGE"]
    (entry,) = wait_for(lambda: node.journal("--identifier=shmguard-prolog"))
    assert entry["MESSAGE"].startswith("Warning: used the default settings")  # its check went on


def test_the_epilog_finds_a_job_whose_cgroup_has_only_its_sluid(node):
    """Debian's Slurm is older than 26.05, so the test lays out the cgroup as that one does."""
    shmguard = node.install_shmguard()
    sluid = "s5K1KKYAYG5D00"
    cgroup = f"harness/slurmstepd.scope/{sluid}/step_batch/user/task_0"
    leaker = node.spawn("python3", "-c", LEAKER, uid=ALICE, cgroup=cgroup)
    leaker.wait_for_output("made")
    wait_for(lambda: shmguard.metric(CREATED) == 2)
    leftover = node.shm / leaker.stdout.split()[0]
    assert {one["workload"] for one in shmguard.cli_json("ls")} == {f"slurm:{sluid}"}
    leaker.kill()

    node.run("env", "--ignore-environment", HOOKS / "epilog")
    assert leftover.exists()
    node.run("env", "-i", "SLURM_JOB_ID=7", f"SLURM_JOB_SLUID={sluid}", HOOKS / "epilog")
    assert not leftover.exists()
    assert node.journal("--identifier=shmguard-epilog") == []  # though slurm:7 matched nothing


def test_the_snippets_for_nhc_and_npd_fail_on_leftovers_and_not_on_a_burst(sandbox):
    monitor = json.loads((CHECKOUT / "packaging/health/node-problem-detector.json").read_text())
    (rule,) = monitor["rules"]
    npd = (os.path.basename(rule["path"]), *rule["args"])
    # NHC is not in Debian. `die` is all that a check uses of it.
    snippet = shlex.quote(str(SOURCES / "packaging/health/shmguard.nhc"))
    nhc = ("bash", "-c", f'die() {{ echo "$2"; }}; . {snippet}; check_shmguard "$@"', "nhc")
    alert = sandbox.path(DRAINED_BY_NHC)

    assert sandbox.run(*nhc, "--need", "900T", check=False).returncode == 1
    assert alert.exists()
    sandbox.sh("mount -o remount,size=100M /dev/shm")
    burst = sandbox.spawn("python3", "-c", SEGMENT, "nccl-Ab3xYz", 97)
    burst.wait_for_output("ready")
    assert sandbox.run(*nhc).stdout == ""
    assert not alert.exists()
    sandbox.run(*npd)
    burst.kill()
    for command in (nhc, npd):
        done = sandbox.run(*command, check=False)
        assert (done.returncode, "/dev/shm" in done.stdout) == (1, True)
    assert len(done.stdout) <= monitor["pluginConfig"]["max_output_length"]


@pytest.mark.parametrize("finding", [ODD_NAME, "the kernel's limit is reached", "x" * 5000])
def test_nhc_can_pass_any_finding_to_eval(sandbox, finding):
    sandbox.write("/run/bin/shmguard", printing(f"SHM CRITICAL - {finding} | x"), mode=0o755)
    # As in NHC up to 1.4.3: the message goes between single quotes, and then through eval.
    script = f"""
        drain() {{ echo "$# $1"; }}
        die() {{ shift; eval "drain '$*'"; }}
        . {SOURCES}/packaging/health/shmguard.nhc
        PATH=/run/bin:$PATH check_shmguard
    """
    done = sandbox.run("bash", "-c", script, check=False)
    assert not sandbox.path("/run/ran").exists()
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith(f"1 check_shmguard: {finding[:6]}")
    assert len(done.stdout) < 256


def test_the_prolog_prints_one_line_and_sees_past_a_warning(sandbox):
    sandbox.sh("mount -t tmpfs tmpfs /usr/local/bin")
    verdict = f"SHM CRITICAL - {ODD_NAME}"
    sandbox.write("/usr/local/bin/shmguard", printing("Warning", f"{verdict} | x"), mode=0o755)
    done = sandbox.run("env", "--ignore-environment", HOOKS / "prolog", check=False)
    assert (done.returncode, done.stdout) == (1, f"{verdict}\n")
