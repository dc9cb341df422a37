from dataclasses import replace
from functools import partial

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


def planned(mount, size=64 * MIB, *, used=0, made=(), spare=RAM, use=None, **settings):
    use, config = grow.Use(mount, size, used, used, made, **use or {}), Config(**settings)
    growth = grow.plan(use, *grow.rooms([use], {"": spare}, config), config)
    return growth and growth.after


def busy(size=64 * MIB, used=0, **fields):
    return grow.Use(private(**fields), size, used, used, {"pytorch"})


def idle(size=64 * MIB):
    return grow.Use(private(), size)


def free_after_a_look(uses, spare, enclosing=None, **settings):
    """The room that each mount is left with."""
    config = Config(**settings)
    rooms = grow.rooms(uses, {"": spare, **(enclosing or {})}, config)
    plans = [grow.plan(use, room, config) for use, room in zip(uses, rooms, strict=True)]
    return [
        (plan.after if plan else use.size) - use.used for plan, use in zip(plans, uses, strict=True)
    ]


@pytest.mark.parametrize(
    ("memory_limit", "settings", "first", "last"),
    [
        (None, {}, 1800 * MIB, 50 * GIB),
        (None, {"grow_limit": 1.0}, 1800 * MIB, 60 * GIB),
        (3900 * MIB, {}, 780 * MIB, 1950 * MIB),
        (40 * GIB, {"grow_limit": 1.0}, 1800 * MIB, 40 * GIB),
        (2 * RAM, {}, 1800 * MIB, 60 * GIB),
        (300 * MIB, {}, None, 150 * MIB),
        (128 * MIB, {}, None, None),
        (40 * GIB, {"grow_limit": GIB}, GIB, GIB),
        (40 * GIB, {"grow_limit": 30 * GIB}, 1800 * MIB, 30 * GIB),
        (500 * MIB, {"grow_limit": 2 * GIB}, 100 * MIB, 450 * MIB),
        (40 * GIB, {"grow_start": 8 * GIB}, 8 * GIB, 20 * GIB),
        (40 * GIB, {"grow_start": 1.0}, 20 * GIB, 20 * GIB),
    ],
)
def test_the_two_steps(memory_limit, settings, first, last):
    mount = private(memory_limit=memory_limit)
    assert planned(mount, **settings) == first
    assert planned(mount, made={"nccl"}, **settings) == last
    assert planned(mount, used=60 * MIB, spare=RAM - 60 * MIB, **settings) == last


@pytest.mark.parametrize(
    ("made", "used", "after"),
    [
        ({"loky", "joblib", "ray", "python_shared_memory", "openmp"}, 64 * MIB, None),
        ({"pytorch"}, 0, 20 * GIB),
        ({"pytorch", "loky"}, 64 * MIB, None),
        ({"pytorch", "loky"}, 65 * MIB, 20 * GIB),
        ({"other"}, 65 * MIB, 20 * GIB),
        ({"python_heap", "python_semaphore"}, GIB, None),
        ({"python_heap", "python_shared_memory"}, 65 * MIB, 20 * GIB),
    ],
)
def test_the_second_step_waits_while_a_program_may_have_yet_to_choose(made, used, after):
    assert planned(private(memory_limit=40 * GIB), 1800 * MIB, made=made, used=used) == after


@pytest.mark.parametrize(
    ("used", "spare", "after"),
    [
        (10 * GIB, 90 * GIB, None),
        (10 * GIB, 65 * GIB, None),
        (10 * GIB, 30 * GIB, 20 * GIB),
        (10 * GIB, 0, 10 * GIB + 64 * MIB),
        (49 * GIB, 0, None),
        (10 * GIB, 190 * GIB, 100 * GIB),
    ],
)
def test_the_ceiling_follows_the_nodes_free_memory(used, spare, after):
    assert planned(private(), 50 * GIB, used=used, spare=spare) == after


@pytest.mark.parametrize(
    "uses",
    [
        [busy()] * 3,
        [busy(memory_limit=RAM)] * 8,
        [busy(50 * GIB), busy(50 * GIB), busy()],
        [busy(60 * GIB, used=20 * GIB)] * 4,
        [idle(50 * GIB), idle(50 * GIB), busy()],
    ],
)
@pytest.mark.parametrize("spare", [4 * GIB, RAM])
def test_all_mounts_can_fill_at_once_with_no_lowering(uses, spare):
    free = free_after_a_look(uses, spare)
    assert sum(free) <= spare
    assert min(free) >= 64 * MIB


def test_mounts_under_one_limit_share_that_and_all_share_the_node():
    uses = [busy(enclosed="/kubepods")] * 3 + [busy()] * 3
    free = free_after_a_look(uses, RAM, {"/kubepods": 10 * GIB})
    assert 5 * GIB < sum(free[:3]) <= 10 * GIB < sum(free[3:])
    assert sum(free_after_a_look(uses, RAM, {"/kubepods": RAM})) <= RAM


def test_small_idle_and_excluded_mounts_leave_the_rest_to_a_large_job():
    others = [busy(memory_limit=GIB)] * 8 + [idle(1800 * MIB)] * 300 + [busy(name="unit:db")] * 8
    free = free_after_a_look([busy(), *others], RAM, remedies_exclude=("db",))
    assert free[:-8] == [50 * GIB] + [GIB // 2] * 8 + [1800 * MIB] * 300


def test_one_users_many_containers_take_only_one_share_and_only_while_they_run():
    rootless = replace(private(), workload=Workload("container:b", runtime="docker", owner=1500))
    uses = [busy(50 * GIB), *[busy()._replace(mount=rootless)] * 63]
    free = free_after_a_look(uses, 80 * GIB)
    assert free[0] == 24 * GIB
    assert 20 * GIB < sum(free[1:]) <= 24 * GIB
    room, *_ = grow.rooms(uses, {"": 80 * GIB}, Config())
    assert grow.plan(uses[0], room, Config()).why == grow.SHARED  # which does not keep it low


def test_a_first_step_is_taken_back_while_memory_is_short_and_then_given_again():
    short = free_after_a_look([idle(1800 * MIB)] * 300, 2 * GIB)
    assert 2 * GIB / 2 < 4 * max(short) <= 2 * GIB
    assert set(free_after_a_look(list(map(idle, short)), 3 * GIB)) == set(short)
    assert set(free_after_a_look(list(map(idle, short)), RAM)) == {1800 * MIB}


def test_an_idle_mount_is_lowered_at_once_and_raised_again_only_as_it_fills():
    assert planned(private(), 50 * GIB, made={"pytorch"}, spare=0) == 64 * MIB
    again = partial(planned, private(), 8 * GIB, made={"pytorch"}, use={"was_lowered": True})
    assert again(used=GIB) is None
    assert again(used=2 * GIB) == 51 * GIB


@pytest.mark.parametrize(("holes", "after"), [(15 * GIB, 17 * GIB + 64 * MIB), (GIB**2, 10 * GIB)])
def test_room_that_is_mapped_stays_if_the_node_has_it(holes, after):
    assert planned(private(), 50 * GIB, used=2 * GIB, spare=18 * GIB, use={"holes": holes}) == after


def test_joblib_that_comes_after_a_small_dataloader_still_sees_a_small_mount():
    late = partial(planned, private(memory_limit=3900 * MIB), 1950 * MIB, made={"pytorch", "loky"})
    assert late() == 1800 * MIB
    assert late(used=65 * MIB) is late(grow_start=1.0) is None


def test_a_lower_limit_shrinks_no_running_mount():
    assert planned(private(), 50 * GIB, used=GIB, grow_limit=2 * GIB) is None


@pytest.mark.parametrize(
    ("mount", "size", "offered"),
    [
        (private(), 64 * MIB, "50% of the node's free memory"),
        (private("kubernetes", memory_limit=8 * GIB), 64 * MIB, "4.0 GiB"),
        (private("podman"), 64_000 * 1024, "50% of the node's free memory"),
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
    assert f"raised it to {offered}." in added if offered else added == ""
    assert not offered or planned(mount, size, made={"pytorch"})
    assert grow.offer(died, Config(remedies_exclude=("*",))) == died


@pytest.mark.parametrize(
    ("patterns", "excluded"),
    [
        ((), set()),
        (("ml/*",), {"pod"}),
        (("*/postgres:*",), {"container"}),
        (("x/postgres",), {"container"}),
        (("3", "container:db", "pod:ml/a"), {"job", "container", "pod"}),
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


@pytest.mark.parametrize("pattern", ["db", "db.service", "unit:db", "unit:db.*"])
def test_a_unit_is_excluded_by_any_of_its_spellings(pattern):
    config = Config(remedies_exclude=(pattern,))
    assert remedies.is_excluded(Workload("unit:db.service"), config)
    assert not remedies.is_excluded(Workload("unit:db2.service"), config)


@pytest.mark.parametrize(("mode", "severity"), [(0o1733, "warning"), (0o1770, "critical")])
def test_a_mode_is_critical_only_if_someone_cannot_make_a_segment(mode, severity):
    (bad,) = mounts.bad_mounts([MountFacts("/dev/shm", HOSTS, mode=mode)], Config()).values()
    assert bad.severity == severity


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
    ("patterns", "spared"),
    [(("host",), True), (("*",), True), (("*", "!slurm:*"), False), (("slurm:4",), False)],
)
def test_the_host_can_be_excluded_and_a_job_on_it_taken_back_in(patterns, spared):
    config, job = Config(remedies_exclude=patterns), Workload("slurm:3")
    assert remedies.spares_leftovers(job, HOSTS, config) == spared
    assert remedies.is_excluded(None, config, on_host=True) == (patterns[0] != "slurm:4")


@pytest.mark.parametrize(
    ("mount", "facts"),
    [
        (HOSTS, {"read_only": True}),
        (HOSTS, {"filesystem": "ext4"}),
        (replace(HOSTS, whole=False), {}),
        (replace(HOSTS, path="/run"), {}),
    ],
)
def test_only_a_writable_tmpfs_is_repaired(mount, facts):
    facts = {"mode": 0o755, "filesystem": "tmpfs", **facts}
    assert mounts.mode_to_restore(MountFacts(mount.path, mount, **facts)) is None


@pytest.mark.parametrize(
    ("given", "mode", "on_host", "in_container"),
    [
        (0o1777, 0o1777, None, None),
        (0o1777, 0o755, 0o1777, 0o1777),
        (0o1777, 0o1770, 0o1777, 0o1777),
        (0o1777, 0o1733, None, None),
        (0o1777, 0o777, 0o1777, None),
        (0o1777, 0o3777, None, None),
        (0o1777, 0o2755, 0o3777, 0o3777),
        (0o1770, 0o1770, None, None),
        (0o1733, 0o1733, None, None),
        (0o1770, 0o755, 0o1770, 0o1770),
        (0o1770, 0o1777, None, None),
        (0o1770, 0o777, 0o1777, None),
        (0o755, 0o755, 0o1777, None),
        (0o770, 0o770, 0o1770, None),
        (0o700, 0o700, 0o1777, None),
        (0o700, 0o500, 0o1777, 0o700),
    ],
)
def test_the_mode_that_is_put_back(given, mode, on_host, in_container):
    for mount, wanted in ((HOSTS, on_host), (private(), in_container)):
        facts = MountFacts(mount.path, replace(mount, first_mode=given), mode, filesystem="tmpfs")
        assert mounts.mode_to_restore(facts) == wanted


@pytest.mark.parametrize(
    ("mount", "mode", "ids", "wanted"),
    [
        (private(), 0o700, (999, 0), None),
        (private(), 0o755, (999, 0), 0o1777),
        (private(), 0o700, (0, 0), 0o1777),
        (HOSTS, 0o700, (999, 0), 0o1777),
        (HOSTS, 0o1770, (0, 50), None),
        (replace(HOSTS, path="/run/ram", first_mode=0o700), 0o700, (999, 0), None),
    ],
)
def test_a_mount_that_was_given_to_a_user_or_a_group_stays_theirs(mount, mode, ids, wanted):
    facts = MountFacts(mount.path, mount, mode, filesystem="tmpfs")
    assert mounts.mode_to_restore(facts, *ids) == wanted


def test_repairs_stop_in_a_contest_and_resume_after_a_calm():
    rare, contest = repair.RecentRepairs(), repair.RecentRepairs()
    assert all(rare.may_repair(1800 * n) for n in range(10))
    assert [contest.may_repair(now) for now in range(5)] == [True] * 3 + [False] * 2
    assert not any(contest.may_repair(now) for now in range(100, 3000, 100))
    assert contest.may_repair(3600)


@pytest.mark.parametrize(("limit", "raised"), [(GIB, True), (8 * GIB, False), (None, False)])
def test_a_permanent_size_is_never_the_whole_memory_limit(limit, raised):
    outgrown = grow.outgrown(private("kubernetes", memory_limit=limit), GIB // 2, 70 * MIB)
    assert ("resources.limits.memory" in outgrown.advice) is raised


@pytest.mark.parametrize(
    ("wanted", "spare", "after"),
    [(3 * GIB, RAM, 20 * GIB), (21 * GIB, RAM, None), (3 * GIB, 4 * GIB, None)],
)
def test_a_refusal_takes_the_second_step_only_if_it_would_fit(wanted, spare, after):
    mount = private(memory_limit=40 * GIB)
    assert planned(mount, 1800 * MIB, made={"loky"}, spare=spare, use={"wanted": wanted}) == after


@pytest.mark.parametrize(
    ("runtime", "first", "later", "is_same"),
    [
        ("docker", Label("eager_bose", "train:1"), Label("sad_pike", "train:1"), True),
        ("docker", Label("train", "train:1"), Label("train", "train:2"), True),
        ("docker", Label("train", "train:1"), Label("web", "nginx"), False),
        ("docker", Label(), Label(), False),
        ("kubernetes", Label("ml/train-x7k2p"), Label("ml/train-9bq4z"), True),
        ("kubernetes", Label("ml/my-train", "python"), Label("ml/my-serve", "python"), False),
    ],
)
def test_a_refusal_is_remembered_for_the_next_start(runtime, first, later, is_same):
    wants, refused = grow.Wants(), Workload("a", runtime=runtime, label=first, owner=0)
    wants.note(replace(HOSTS, workload=refused), GIB)
    assert wants.of(refused) == GIB
    assert wants.of(replace(refused, name="b", label=later)) == GIB * is_same
    assert wants.of(replace(refused, name="b", owner=1500)) == 0
