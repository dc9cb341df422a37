"""The pure rules: families, workloads, verdicts, folding, and how names become text."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shmguard import text
from shmguard.config import Config
from shmguard.model import workloads
from shmguard.model.families import Family
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Entry, Mount, Process, Verdict, Workload
from shmguard.policy import rate_limit
from shmguard.policy.verdict import Role, Unlink, Usage, judge

FAMILIES = Config().families
ID = "0123456789ab" + "c" * 52
POD = "1f2e3d4c-5b6a-7980-a1b2-c3d4e5f60718"

NAMES = {
    "pytorch": ["torch_48_907733120", "torch_48_907733120_512"],
    "nccl": ["nccl-Ab3xQ9", "nccl-shm-recv-1f2e3d4c-0-2", "nccl-shm-send-1f2e3d4c-0-2-1"],
    "cuda": ["cuda.shm.5dc.1394.1"],
    "glibc_semaphore": ["sem.Xy12Ab", "sem.mylock"],
    "python_semaphore": ["sem.mp-a_b1c2d3"],
    "python_shared_memory": ["psm_0123abcd"],
    "python_heap": ["pym-48-a_b1c2d3"],
    "loky": ["sem.loky-48-a_b1c2d3", "sem.joblib-48-a_b1c2d3"],
    "joblib": [
        "joblib_memmapping_folder_48_ab_cd/48-1-ef.pkl",
        "job1/joblib_memmapping_folder_48_a/b",
    ],
    "ray": ["plasmaXy12Ab"],
    "vllm": ["vllm_offload_abc.mmap", "VLLM_OBJECT_STORAGE_SHM_BUFFER_" + "0123abcd" * 4],
    "sglang": ["sgl_shm_mm_48_0123abcd"],
    "sglang_server": ["multi_tokenizer_args_48", "sglang_loads_5f2a00019c3e_0123abcd.shm"],
    "deepspeed": [
        "deepspeed_allreduce_buffer_1500_127.0.0.1_29500_0",
        "deepspeed_allreduce_buffer_1500_gpu-07_29500",
        "deepspeed_allreduce_buffer_0___1",
    ],
    "dali": ["nvidia_dali_Xy12Ab"],
    "nvshmem": ["mps_shm_0", "sysmem_symm_heap"],
    "rocm": ["hip_48_0", "hip_48_12"],
    "libfabric": ["48:1500:0", "48:0:0:1", "fe80::4a5:28ff:fe98:e500_0001_12918366_05dc"],
    "triton": ["triton_python_backend_shm_region_3"],
    "open_mpi": [
        "vader_segment.gpu07.1500.5f2a0001.0",
        "sm_segment.gpu07.1.0",
        "open_mpi.0000",
        "osc_sm.gpu07.5f2a0001.0.4",
        "osc_rdma.gpu07.5f2a0001.4",
    ],
    "open_mpi_session": ["ompi.gpu07.1500/pid.48/contact.txt", "job1/ompi.4211/hwloc.sm"],
    "mpich": ["mpich_shm_bdb2323e_0", "mpich_vci_bdb2323e_0", "mpich_shar_tmpXy12Ab"],
    "global_arrays": ["cmx00000015000000004211000000", "cmx00000003000000a"],
    "mosaicml_streaming": ["000000_locals", "000012_shard_access_times"],
    "fast_dds": ["fastrtps_0123456789abcdef_el", "fastdds_port7413", "sem.fastrtps_port7413_mutex"],
    "iceoryx": ["iceoryx_mgmt"],
    "lttng": ["lttng-ust-wait-8-1500"],
    "ucx": ["ucx_shm_posix_1a2b3c"],
    "intel_psm": ["psm2_shm.1500.0", "psm3_shm.1500.0"],
    "openmp": ["__KMP_REGISTERED_LIB_48", "__KMP_REGISTERED_LIB_48_1500"],
    "postgresql": ["PostgreSQL.1180042211"],
    "other": [
        "data/torch_48_1",
        "torch_48_1/part",
        "torch_48_1\n",
        "torch_model.pt",
        "sem.x",
        "job1/joblib_memmapping_folder_48_a",
        "ompi.4.1.0/README",
        "000001_train",
        "cmx001",
        "sem.joblib-lock",
        "VLLM_OBJECT_STORAGE_SHM_BUFFER_GPU3",
        "multi_tokenizer_args_old",
        "sglang_loads_2024.csv",
        "deepspeed_allreduce_buffer_notes",
        "nvidia_dali_cache",
        "hip_2024_01",
        "hip_001_2",
        "12:30:45",
        "12:00:00",
        "2024:01:31",
        "fe80::1",
    ],
}


def test_every_family_knows_its_names():
    assert set(NAMES) == set(FAMILIES.by_name)
    found = {name: FAMILIES.match(name).name for names in NAMES.values() for name in names}
    assert found == {name: family for family, names in NAMES.items() for name in names}
    assert {name for name, family in FAMILIES.by_name.items() if not family.reap} == {
        "glibc_semaphore",
        "iceoryx",
        "lttng",
        "postgresql",
        "other",
    }


def test_a_site_adds_to_the_families_or_replaces_one():
    site = (Family("mine", re.compile(r"(?i)(a)\1")), Family("pytorch", re.compile("t_.*")))
    families = Config(site_families=site).families
    found = [families.match(name).name for name in ("AA", "t_1", "torch_1_2", "nccl-Ab3xQ9")]
    assert found == ["mine", "pytorch", "other", "nccl"]


@pytest.mark.parametrize(
    ("name", "pid"), [("torch_48_9", 48), ("cuda.shm.5dc.1394.1", 0x1394), ("nccl-123456", None)]
)
def test_the_pid_in_a_name(name, pid):
    assert FAMILIES.match(name).pid_in(name) == pid


@pytest.mark.parametrize(
    ("cgroup", "workload"),
    [
        ("/slurm_gpu07/uid_1500/job_4211/step_0/task_0", "slurm:4211"),
        ("/system.slice/gpu07_slurmstepd.scope/job_4211/step_batch/user", "slurm:4211"),
        ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0", "slurm:s5K1KKYAYG5D00"),
        (f"/kubepods/burstable/pod{POD}/{ID}", f"pod:{POD}"),
        (
            f"/kubepods.slice/kubepods-pod{POD.replace('-', '_')}.slice/crio-{ID}.scope",
            f"pod:{POD}",
        ),
        (f"/system.slice/docker-{ID}.scope", "container:0123456789ab"),
        (f"/docker/{ID}/system.slice/systemd-logind.service", "container:0123456789ab"),
        (f"/libpod_parent/libpod-{ID}", "container:0123456789ab"),
        ("/system.slice/train.service", "unit:train.service"),
        ("/user.slice/user-1500.slice/session-42.scope", "session:42"),
        ("/user.slice/user-1.slice/user@1.service/a.service/slurm/uid_0/job_5", "unit:a.service"),
        ("/system.slice/ssh.service", None),
        ("/system.slice/system-sshd.slice/sshd@1-22.service", None),
        ("/system.slice/cron.service", None),
        ("/system.slice/pbs_mom.service", None),
        ("/", None),
    ],
)
def test_workloads(cgroup, workload):
    placement = workloads.place(cgroup)
    assert (placement and placement.name) == workload


MOUNT = Mount((1, 1, 1), "/dev/shm", "host", ())
JOB = Workload("slurm:1", 1)
CREATOR = Process(10, 100.0, "python", 1500, JOB)
HELD, LIVE, ENDED = Usage(holders=(CREATOR,)), Usage(workload=(CREATOR,)), Usage(ended=True)


def actor(comm="python", uid=1500, workload=Workload("sid:20")):  # noqa: B008
    return Process(20, 200.0, comm, uid, workload)


@pytest.mark.parametrize(
    ("name", "deleter", "role", "usage", "verdict"),
    [
        ("torch_1_1", None, None, HELD, Verdict.UNKNOWN),
        ("torch_1_1", Process(20), None, HELD, Verdict.UNKNOWN),
        ("torch_1_1", actor(uid=0), Role.LOGIND, None, Verdict.PURGE),
        ("torch_1_1", actor(uid=0), Role.INIT, None, Verdict.PURGE),
        ("torch_1_1", actor(uid=0), Role.SHMGUARD, None, Verdict.CLEANUP),
        ("torch_1_1", CREATOR, None, None, Verdict.OWN),
        ("plasmaXy12Ab", Process(10, 900.0, "python", 0), None, HELD, Verdict.FOREIGN),
        ("torch_1_1", actor("rm", workload=JOB), None, None, None),
        ("torch_1_1", actor("rm", workload=JOB), None, HELD, Verdict.FOREIGN),
        ("torch_1_1", actor("rm", workload=JOB), None, LIVE, Verdict.PEER),
        ("psm_0123abcd", actor(), Role.TRACKER, None, Verdict.FOREIGN),
        ("plasmaXy12Ab", actor(workload=JOB), None, None, Verdict.PEER),
        ("plasmaXy12Ab", actor(workload=Workload("slurm:1", 2)), None, HELD, Verdict.FOREIGN),
        ("open_mpi.0000", actor("slurmstepd", 0), None, None, Verdict.PEER),
        ("open_mpi.0000", actor("slurmstepd", 1501), None, HELD, Verdict.FOREIGN),
        ("nccl-Ab3xQ9", actor(), None, None, Verdict.PEER),
        ("nccl-Ab3xQ9", actor(uid=0), None, LIVE, Verdict.FOREIGN),
        ("nccl-Ab3xQ9", actor("find"), None, LIVE, Verdict.FOREIGN),
        ("nccl-Ab3xQ9", actor("find", 0), None, ENDED, Verdict.CLEANUP),
        ("dataset", actor("rm"), None, LIVE, Verdict.CLEANUP),
        ("dataset", actor("rm", 0), None, LIVE, Verdict.FOREIGN),
        ("dataset", actor("rm", 0), None, Usage(), Verdict.UNKNOWN),
    ],
)
def test_verdicts(name, deleter, role, usage, verdict):
    unlink = Unlink(
        MOUNT, name, FAMILIES.match(name), deleter, Entry(CREATOR, 1500, 0, 0), 1, 0, role
    )
    assert judge(unlink, usage) is verdict


def incident(uid, comm):
    return Incident(
        Kind.FOREIGN_UNLINK, Severity.WARNING, "m", "a", uid=uid, actor=actor(comm, uid)
    )


def test_folding_bounds_a_user_who_varies_names_and_loses_no_count(monkeypatch):
    limiter, published = rate_limit.RateLimiter(), []
    for n in range(6000):
        monkeypatch.setattr("shmguard.clock.now", lambda n=n: n / 100)
        published += limiter.add(incident(1501, f"name{n}")) + limiter.due()
    published += limiter.due(everything=True)
    assert len(published) <= 40
    assert sum(one.count for one in published) == 6000
    hers = incident(1500, "rm")
    assert limiter.add(hers) == [hers]


def test_one_noisy_pod_does_not_hide_another_with_the_same_uid():
    def crash(pod):
        mount = Mount((1, 1, 1), "/dev/shm", pod, (), Workload(pod, runtime="kubernetes"))
        return Incident(Kind.SIGBUS, Severity.CRITICAL, "m", "a", uid=1000, mount=mount)

    limiter = rate_limit.RateLimiter()
    assert len([one for _ in range(50) for one in limiter.add(crash("pod:a"))]) == rate_limit.BURST
    assert len(limiter.add(crash("pod:b"))) == 1


def test_folding_is_bounded_across_thousands_of_uids():
    limiter = rate_limit.RateLimiter()
    published = [one for uid in range(5000) for one in limiter.add(incident(uid, "rm"))]
    summaries = limiter.due(everything=True)
    assert len(published + summaries) < 300
    assert {one.uid for one in summaries} == {None}  # they mix users, so only root may see them


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary())
def test_any_name_becomes_text(raw):
    name = raw.decode(errors="surrogateescape")
    assert text.printable(name).isprintable()
    assert text.unicode(name).encode() == raw or "\\x" in text.unicode(name)
