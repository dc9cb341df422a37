"""From a cgroup to the name of its workload."""

import pytest

from shmguard.model.records import Workload
from shmguard.model.workloads import limited_by, place

POD = "0c1e2d3f-4a5b-6c7d-8e9f-a0b1c2d3e4f5"
SLICE = f"kubepods-burstable-pod{POD.replace('-', '_')}.slice"
POD_SLICE = f"/kubepods.slice/kubepods-burstable.slice/{SLICE}"
KUBELETS = f"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-{SLICE}"
ID = "a" * 64
SLOT = "_var_lib_condor_execute_slot1_12@gpu01.example.org"
MANAGER = "/user.slice/user-1500.slice/user@1500.service"
# Each job's cgroup, what lies below it, and its name.
JOBS = [
    ("/pbs_jobs.service/jobid/4211.head", "", "pbs:4211.head"),
    ("/pbs_jobs.service/jobid/4211[3].head.orphan", "", "pbs:4211[3].head"),
    ("/pbspro.slice/pbspro-4211\\x5b3\\x5d.pbs\\x2d1.slice", "", "pbs:4211[3].pbs-1"),
    ("/pbspro/4211.head", "", "pbs:4211.head"),
    ("/torque/4211.head.example.org", "/R0.t0", "pbs:4211.head.example.org"),
    ("/lsf/cluster1/job.4211.9034.1700000000", "", "lsf:4211"),
    ("/lsf/cluster1/job.4211[3].9034.1700000000", "/tsk.1", "lsf:4211[3]"),
    (f"/htcondor/condor{SLOT}", "", "condor:slot1_12"),
    ("/htcondor/condor_var_lib_condor_execute_slot2@gpu01", "", "condor:slot2"),
    (f"/system.slice/htcondor/{SLOT}.slice", f"/{SLOT}.scope", "condor:slot1_12"),
    (f"/system.slice/htcondor/{SLOT}.slice", "/slurmstepd.scope/job_42", "condor:slot1_12"),
    ("/slurmstepd.scope/job_42", f"/step_0/htcondor/{SLOT}.slice", "slurm:42"),
    (POD_SLICE, f"/cri-containerd-{ID}.scope", f"pod:{POD}"),
    (KUBELETS, f"/cri-containerd-{ID}.scope", f"pod:{POD}"),
]


@pytest.mark.parametrize(
    ("cgroup", "workload"),
    [
        ("/slurm_gpu01/uid_1500/job_42/step_0/task_0", "slurm:42"),
        ("/system.slice/gpu01_slurmstepd.scope/job_42/step_batch/user", "slurm:42"),
        ("/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user", "slurm:sEKNKTV3WPV500"),
        ("/system.slice/slurmstepd.scope/system", None),
        (f"/kubepods/besteffort/pod{POD}/{'a' * 64}", f"pod:{POD}"),
        (f"/docker/{'a' * 64}", "container:aaaaaaaaaaaa"),
        (f"/machine.slice/libpod-{'a' * 64}.scope/container", "container:aaaaaaaaaaaa"),
        ("/user.slice/user-1500.slice/session-42.scope", "session:42"),
        ("/system.slice/ssh.service", None),
        ("/system.slice/pbs.service", None),
        ("/pbs_jobs.service/jobid", None),
        ("/lsf/cluster1", None),
        (f"/system.slice/nerdctl-{ID}.scope", "container:aaaaaaaaaaaa"),
        ("/default/a-long-id-given-to-ctr", "container:a-long-id-given-to-ctr"),
        (f"{MANAGER}/default/trainer", None),
        ("/user.slice/user@1500.service/slurmstepd.scope/job_42", None),
    ],
)
def test_the_workload_of_a_cgroup(cgroup, workload):
    placed = place(cgroup)
    assert (placed and placed.name) == workload


@pytest.mark.parametrize(("cgroup", "below", "name"), JOBS)
def test_a_job_lives_as_long_as_its_own_cgroup(cgroup, below, name):
    assert place(cgroup + below)[:2] == (name, cgroup)
    workload = Workload(name, runtime=place(cgroup).runtime)
    assert workload.is_job
    assert workload.is_scheduled


@pytest.mark.parametrize(("cgroup", "below"), [job[:2] for job in JOBS])
def test_a_user_cannot_pass_for_a_job_below_their_own_manager(cgroup, below):
    placed = place(MANAGER + cgroup + below)
    assert placed is None or not Workload(placed.name).is_job


def test_a_container_outside_its_pods_cgroup_still_has_the_pods_life():
    placed = place(f"/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}")
    assert (placed.name, placed.cgroup, placed.container) == (f"pod:{POD}", POD_SLICE, ID)


def test_a_rootless_container_is_its_users():
    assert place(f"{MANAGER}/user.slice/libpod-{ID}.scope/container").owner == 1500
    assert place(f"/machine.slice/libpod-{ID}.scope/container").owner == 0


OTHER = "b" * 64
JOB = "/system.slice/slurmstepd.scope/job_42"
QUADLET = f"/system.slice/train.service/libpod-payload-{ID}"


@pytest.mark.parametrize(
    ("cgroup", "runtime"),
    [
        (QUADLET, "quadlet"),
        (f"{MANAGER}/app.slice/train.service/libpod-payload-{ID}", "quadlet"),
        (f"/user.slice/user-0.slice/session-4.scope/libpod-payload-{ID}", "podman"),
        (f"/ecs/0123456789abcdef0123456789abcdef/{ID}", "ecs"),
        (f"/ecstasks.slice/ecstasks-0123456789abcdef.slice/docker-{ID}.scope", "ecs"),
        (f"/site/gpu/{ID}", "docker"),
        (f"/{ID}", "docker"),
        (f"/gpu.slice/docker-{ID}.scope", "docker"),
        (f"/default/{ID}", "nerdctl"),
    ],
)
@pytest.mark.parametrize("below", ["", "/container", f"/docker-{OTHER}.scope", f"/ecs/x/{OTHER}"])
def test_a_container_is_the_outermost_under_any_parent(cgroup, runtime, below):
    assert place(cgroup + below)[:4] == (f"container:{ID[:12]}", cgroup, runtime, ID)


@pytest.mark.parametrize(
    ("cgroup", "workload"),
    [
        ("/system.slice/train.service/runtime", "unit:train.service"),
        (f"/system.slice/crio-conmon-{ID}.scope", f"unit:crio-conmon-{ID}.scope"),
        (f"/machine.slice/libpod-conmon-{ID}.scope", f"unit:libpod-conmon-{ID}.scope"),
        (f"{MANAGER}/mine.service/{ID}", "unit:mine.service"),
        (f"/system.slice/train.service/{ID}0", "unit:train.service"),
        (f"{JOB}/step_0/{ID}", "slurm:42"),
    ],
)
def test_an_id_alone_makes_no_container(cgroup, workload):
    assert place(cgroup).name == workload


@pytest.mark.parametrize(
    ("cgroup", "container"),
    [
        (f"{POD_SLICE}/crio-{ID}.scope", ID),
        (f"{POD_SLICE}/crio-{ID}.scope/container", ID),
        (f"{POD_SLICE}/crio-{ID}.scope/container/libpod-{OTHER}.scope", ID),
        (f"{POD_SLICE}/crio-conmon-{ID}.scope", None),
        (f"/kubepods/burstable/pod{POD}/crio-{ID}", ID),
        (f"/kubepods/burstable/pod{POD}/crio-conmon-{ID}", None),
    ],
)
def test_cri_o(cgroup, container):
    placed = place(cgroup)
    assert (placed.name, placed.container) == (f"pod:{POD}", container)
    assert placed.cgroup == cgroup.partition("/crio-")[0]


@pytest.mark.parametrize(
    ("cgroup", "runtime"),
    [
        (JOB, "slurm"),
        (f"{JOB}/step_0/libpod-{ID}", "podman"),
        ("/system.slice/train.service", "systemd"),
        (QUADLET, "quadlet"),
        (f"/kubepods/pod{POD}/{ID}", "kubernetes"),
        ("/system.slice", None),
    ],
)
def test_who_sets_a_cgroups_limit(cgroup, runtime):
    assert limited_by(cgroup) == runtime
