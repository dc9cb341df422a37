"""Reading the kernel's report of an OOM kill, and judging it."""

from dataclasses import replace

import pytest

from shmguard.linux import oom_log
from shmguard.model.records import HOST, Mount, Process, Segment, Stamp, State, Workload
from shmguard.policy import oom
from shmguard.policy.oom import OomReport

MIB, GIB = 2**20, 2**30
POD_CGROUP = "/kubepods/pod0c1e2d3f-4a5b-6c7d-8e9f-a0b1c2d3e4f5"
POD = Workload("pod:0c1e2d3f-4a5b-6c7d-8e9f-a0b1c2d3e4f5", runtime="kubernetes")
NODE = Mount((1, 1, 1), "/dev/shm", HOST, ())
OWN = Mount((2, 1, 1), "/dev/shm", POD.name, (), POD)
VICTIM = Process(50, comm="python3", uid=1500, workload=POD)
REPORT = OomReport(50, "python3", f"{POD_CGROUP}/main", POD_CGROUP, 200 * MIB, 190 * MIB)
KILL = oom.Kill(REPORT, VICTIM, began=1000, ended=2000)


def logged(stats, *, limited="/job", task="dd", tasks="dd", prefix="<6>[   12.345678] "):
    lines = (
        f"memory: usage 1024kB, limit 1024kB, failcnt 6\nMemory cgroup stats for {limited}:\n"
        f"{stats}\nTasks state (memory values in pages):\n[  7]  0  7  1000  0 {tasks}\n"
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,"
        f"oom_memcg={limited},task_memcg={limited}/step,task={task},pid=7,uid=0"
    )
    return "".join(f"{prefix}{line}\n" for line in lines.split("\n"))


@pytest.mark.parametrize("prefix", ["<6>", "<6>[   12.345678] ", "<6>[   12.345678][ T7] "])
@pytest.mark.parametrize("stats", ["anon 5\nshmem 4096\nshmem_thp 0", "shmem 0\ntotal_shmem 4096"])
def test_a_report_of_either_cgroup_version(stats, prefix):
    (report,) = oom_log.parse(logged(stats, prefix=prefix))
    assert report == OomReport(7, "dd", "/job/step", "/job", MIB, 4096)


@pytest.mark.parametrize(
    "names", [("anon", "file", "shmem"), ("total_rss", "total_cache", "total_shmem")]
)
@pytest.mark.parametrize(
    ("counted_kib", "shared_kib"),
    [
        ((24, 100, 100), 900),  # the counters lag behind a fast fill
        ((900, 100, 100), 124),  # they do not: what it has mapped is charged to another cgroup
        ((24, 1000, 1000), 1000),  # not all is mapped
    ],
)
def test_the_victims_mappings_make_up_for_counters_that_lag(names, counted_kib, shared_kib):
    stats = "\n".join(f"{name} {kib * 1024}" for name, kib in zip(names, counted_kib, strict=True))
    killed = (
        "<3>[   12.345679] Memory cgroup out of memory: Killed process 7 (dd) total-vm:5380kB, "
        "anon-rss:24kB, file-rss:56kB, shmem-rss:900kB, UID:0 pgtables:32kB oom_score_adj:0\n"
    )
    (report,) = oom_log.parse(logged(stats) + killed)
    assert report.shared == shared_kib * 1024


def test_odd_names_change_no_figure():
    limited = "/a,task_memcg=/b,task=c"
    log = logged("shmem 0", limited=limited, task="x,pid=1,uid=2", tasks="\ntotal_shmem 9")
    (report,) = oom_log.parse(log)
    assert report == OomReport(7, "x,pid=1,uid=2", f"{limited}/step", limited, MIB, 0)


def test_only_whole_reports_from_the_kernel_count():
    whole = logged("shmem 1")
    assert list(oom_log.parse(logged("shmem 1", prefix="<14>[ 1.0] "))) == []
    assert list(oom_log.parse(whole.replace("CONSTRAINT_MEMCG", "CONSTRAINT_NONE"))) == []
    assert len(list(oom_log.parse(whole[60:] + whole[:-40] + "\n" + whole))) == 1


def segment(size, creator=VICTIM, *, mount=NODE, state=State.IDLE):
    stamp = Stamp(1, 1500, 0, 0, 1500 * 10**9, 0)
    return Segment(mount, "data", "other", stamp, 0, size, size, state, (), creator)


def judge(*usages, kill=KILL, finds_mounts=True):
    return oom.oom_kill([kill], usages, finds_mounts=finds_mounts)


def test_a_pod_is_told_to_raise_the_size_that_the_kubelet_capped_and_its_limit():
    incident = judge(oom.MountUsage(NODE, GIB), oom.MountUsage(OWN, 200 * MIB, 190 * MIB, after=[]))
    assert (incident.mount, incident.inferred) == (OWN, False)
    assert "outlive the kill and a restart" in incident.to_json()["message"]
    assert "sizeLimit: 1Gi" in incident.advice
    assert "resources.limits.memory to 1224Mi" in incident.advice


def test_unlinked_segments_are_not_said_to_outlive_the_kill():
    before = [segment(150 * MIB, state=State.UNLINKED)]
    incident = judge(oom.MountUsage(NODE, GIB, before=before, after=[]))
    assert incident.to_json()["message"].endswith(
        "shared memory, mostly in /dev/shm. It has left no file there."
    )


def test_a_limit_above_the_workload_is_named_as_such():
    kill = replace(KILL, report=REPORT._replace(limited="/kubepods"))
    assert "cgroup /kubepods" in judge(oom.MountUsage(OWN, GIB, 190 * MIB), kill=kill).advice


@pytest.mark.parametrize(("owner", "is_blamed"), [(1500, True), (0, False)])
def test_a_user_who_copies_a_containers_id_cannot_pin_a_kill_on_it(owner, is_blamed):
    scope = "container:aaaaaaaaaaaa"
    mount = replace(OWN, scope=scope, workload=Workload(scope, 7, "docker", owner=owner))
    victim = replace(VICTIM, workload=Workload(scope, None, "docker", owner=1500))
    usage = oom.MountUsage(mount, GIB, 190 * MIB, [Process(9, workload=mount.workload)])
    assert bool(judge(usage, kill=replace(KILL, victim=victim))) == is_blamed


def test_a_mount_that_was_never_found_is_a_guess_and_only_for_a_young_container():
    young = replace(KILL, began=1999)
    incident = judge(oom.MountUsage(NODE, GIB), kill=young)
    assert (incident.mount.scope, incident.inferred) == (POD.name, True)
    assert "probably" in incident.to_json()["message"]
    assert judge(oom.MountUsage(NODE, GIB)) is None
    assert judge(oom.MountUsage(NODE, GIB), kill=young, finds_mounts=False) is None


def test_a_mount_that_was_watched_before_the_victim_began_has_missed_nothing():
    young = replace(KILL, began=1999)
    assert judge(oom.MountUsage(OWN, GIB, watched_since=1998), kill=young) is None
    assert judge(oom.MountUsage(OWN, GIB, watched_since=1999.5), kill=young).inferred


def test_a_full_mount_that_held_less_than_half_is_stated_as_a_part():
    incident = judge(oom.MountUsage(OWN, 64 * MIB, 64 * MIB))
    assert not incident.inferred
    assert "at least 64.0 MiB of it in /dev/shm" in incident.to_json()["message"]


@pytest.mark.parametrize(
    ("usage", "limit", "shared"),
    [
        (oom.MountUsage(OWN, GIB, 49 * MIB), 200 * MIB, 49 * MIB),
        (oom.MountUsage(OWN, 64 * MIB, 64 * MIB), GIB, GIB),
        (oom.MountUsage(OWN, 64 * GIB, 10 * MIB, [VICTIM]), 64 * GIB, 60 * GIB),
        (oom.MountUsage(OWN, GIB, 0), GIB, GIB),
        (oom.MountUsage(OWN, 64 * MIB, 0, [VICTIM]), 200 * MIB, 198 * MIB),
        (
            oom.MountUsage(
                NODE, GIB, GIB, after=[segment(GIB, Process(9, workload=Workload("a")))]
            ),
            GIB,
            GIB,
        ),
    ],
    ids=["small share", "small mount", "barely used", "unused", "too small", "another's files"],
)
def test_quiet_where_the_mount_had_little_part(usage, limit, shared):
    kill = replace(KILL, report=REPORT._replace(limit=limit, shared=shared))
    assert judge(usage, kill=kill) is None
