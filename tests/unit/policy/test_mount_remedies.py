from dataclasses import replace

import pytest

from shmguard import clock
from shmguard.config import Config
from shmguard.model.gauge import Gauge
from shmguard.model.label import Label
from shmguard.model.records import HOST, Mount, MountFacts, Process, Space, Workload
from shmguard.policy import grow, mounts, remedies, repair, space

MIB, GIB = 2**20, 2**30
RAM = 100 * GIB
HOSTS = Mount((1, 1, 1), "/dev/shm", HOST, ())


def private(runtime="docker", name="container:a", **fields):
    fields = {"source": "shm", "first_mode": 0o1777, **fields}
    return replace(HOSTS, scope=name, workload=Workload(name, runtime=runtime), **fields)


@pytest.mark.parametrize(
    ("memory_limit", "grow_limit", "after"),
    [
        (None, 0.5, 50 * GIB),
        (8 * GIB, 0.5, 4 * GIB),
        (8 * GIB, 1.0, 8 * GIB),
        (2 * RAM, 0.5, 50 * GIB),
        (128 * MIB, 0.5, None),
        (100 * MIB, 0.5, None),
        (8 * GIB, 2 * GIB, 2 * GIB),
    ],
)
def test_the_new_size(memory_limit, grow_limit, after):
    mount, config = private(memory_limit=memory_limit), Config(grow_limit=grow_limit)
    growth = grow.plan(mount, 64 * MIB, config, RAM)
    assert (growth and growth.after) == after


@pytest.mark.parametrize(
    ("mount", "size", "offered"),
    [
        (private(), 64 * MIB, "50% of RAM"),
        (private("kubernetes", memory_limit=8 * GIB), 64 * MIB, "4.0 GiB"),
        (private("podman"), 64_000 * 1024, "50% of RAM"),
        (private("podman"), 64 * MIB, None),
        (private(), 63 * MIB, None),
        (private(memory_limit=100 * MIB), 64 * MIB, None),
        (private("kubernetes", source="tmpfs"), 64 * MIB, None),
        (private("slurm"), 64 * MIB, None),
        (HOSTS, 64 * MIB, None),
    ],
)
def test_growth_is_offered_only_where_it_would_have_happened(mount, size, offered):
    died = space.sigbus(mount, Gauge(Space(size, size, 0, 0), 0), Process(1))
    added = grow.offer(died, Config()).to_json()["advice"].removeprefix(died.advice)
    assert f"raised it to {offered} " in added if offered else added == ""
    assert bool(grow.plan(mount, size, Config(), RAM)) == bool(offered)
    assert grow.offer(died, Config(remedies_exclude=("*",))) == died


@pytest.mark.parametrize(
    ("patterns", "excluded"),
    [
        ((), set()),
        (("ml/*",), {"pod"}),
        (("*/postgres:*",), {"container"}),
        (("slurm:*", "db"), {"job", "container"}),
        (("*", "!ml/*"), {"job", "container"}),
        (("!ml/*", "*"), {"job", "container", "pod"}),
    ],
)
def test_exclusions(patterns, excluded):
    workloads = {
        "pod": Workload("pod:1", 1, "kubernetes", Label("ml/a", "x/postgres:1")),
        "container": Workload("container:2", 2, "docker", Label("db", "x/postgres:1")),
        "job": Workload("slurm:3"),
        "host": None,
    }
    config = Config(remedies_exclude=patterns)
    assert {key for key, one in workloads.items() if remedies.is_excluded(one, config)} == excluded


def test_a_name_is_waited_for_only_if_something_is_excluded():
    unnamed, some = Workload("container:2", label=Label()), Config(remedies_exclude=("db",))
    assert not remedies.is_name_awaited(unnamed, Config())
    assert remedies.is_name_awaited(unnamed, some)
    unnamed.label.name = "web"
    assert remedies.is_name_awaited(unnamed, some)  # its image may yet come
    unnamed.label.is_read = True
    assert not remedies.is_name_awaited(unnamed, some)


def test_one_user_cannot_flood_the_trail_or_use_up_anothers_share(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 0)
    allowance = remedies.Allowance()
    assert sum(allowance.take(1500) for _ in range(100)) == 32
    assert allowance.take(1501)
    assert all(allowance.take(0) for _ in range(100))
    for now, allowed in ((9, False), (10, True), (11, False)):
        monkeypatch.setattr(clock, "now", lambda now=now: now)
        assert allowance.take(1500) == allowed


@pytest.mark.parametrize(
    ("mount", "facts", "wanted"),
    [
        (HOSTS, {}, True),
        (HOSTS, {"mode": 0o1777}, False),
        (HOSTS, {"read_only": True}, False),
        (HOSTS, {"filesystem": "ext4"}, False),
        (replace(HOSTS, whole=False), {}, False),
        (replace(HOSTS, path="/run"), {}, False),
        (private(), {"mode": 0o3777}, False),
        (private(first_mode=0o755), {}, True),
        (private(name="unit:a.service", first_mode=0o755), {}, False),
        (private(name="unit:a.service"), {}, True),
    ],
)
def test_what_is_repaired(mount, facts, wanted):
    facts = {"mode": 0o755, "filesystem": "tmpfs", **facts}
    assert mounts.is_repairable(MountFacts(mount.path, mount, **facts)) == wanted


def test_repairs_stop_in_a_contest_and_resume_after_a_calm():
    rare, contest = repair.RecentRepairs(), repair.RecentRepairs()
    assert all(rare.may_repair(1800 * n) for n in range(10))
    assert [contest.may_repair(now) for now in range(5)] == [True] * 3 + [False] * 2
    assert not any(contest.may_repair(now) for now in range(100, 3000, 100))
    assert contest.may_repair(3600)


@pytest.mark.parametrize(("limit", "raised"), [(GIB, True), (8 * GIB, False), (None, False)])
def test_a_permanent_size_is_never_the_whole_memory_limit(limit, raised):
    growth = grow.plan(private("kubernetes", memory_limit=limit), 64 * MIB, Config(), RAM)
    assert ("resources.limits.memory" in grow.outgrown(growth, 70 * MIB).advice) is raised
