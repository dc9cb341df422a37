"""What a reap and a sweep decide, from records alone."""

import stat
from dataclasses import replace

import pytest

from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.model.census import Census, MountCensus, Quiet, Summed
from shmguard.model.deletion import Sweep, keeps_file, original_name, trees
from shmguard.model.holders import Holders, ProcessTable
from shmguard.model.label import Label
from shmguard.model.order import Order
from shmguard.model.records import (
    HOST,
    IpcObject,
    Left,
    Mount,
    Process,
    Space,
    Stamp,
    State,
    Workload,
)
from shmguard.model.segments import SegmentTable, Traits
from shmguard.policy import reap, sweep
from shmguard.policy.orphans import has_ended, is_abandoned

NOW, UID = 1_000_000, 1500
MOUNT = Mount((1, 1, 1), "/dev/shm", HOST, ())
JOB = Workload("slurm:1", 7)
MAKER = Process(10, 1.0, "python3", UID, JOB)
JOBLIB = "joblib_memmapping_folder_1_a"
FOR_JOB = {"workload": "slurm:1"}


def stamp(inode, age=7200, mode=stat.S_IFREG, uid=UID):
    return Stamp(inode, uid, mode, *[(NOW - age) * 10**9] * 3)


def census(files, running=(), blind_spots=(), size=1):
    """`files` maps each name to how it differs from an old leftover of an ended job."""
    counted = MountCensus(MOUNT, Space(0, 0, 0, 0), SegmentTable(MOUNT))
    for inode, (name, given) in enumerate(files.items()):
        traits, is_directory = dict(given), name == JOBLIB
        mode = traits.pop("mode", stat.S_IFDIR if is_directory else stat.S_IFREG)
        times = stamp(inode, traits.pop("age", 7200), mode, traits.get("uid", UID))
        if quiet := traits.pop("quiet", None):
            counted.quiet[inode] = quiet
        family = Config().families.match(name, is_directory).name
        alike = replace(Traits(family, UID, UID, is_directory, MAKER, ended=True), **traits)
        counted.segments.add(name, alike, times, size, size)
    holders = Holders(ProcessTable(running), {}, list(blind_spots))
    return Census(0, NOW, {MOUNT.id: counted}, holders, [], [], {}, list(blind_spots))


def planned(found, **order):
    plan = reap.plan(found, Config(), Order(**order), NOW)
    return [name for page in plan.deletions for name in page.unpack()[0].files]


@pytest.mark.parametrize(
    ("differs", "order", "goes"),
    [
        ({}, {}, True),
        ({"ended": False}, {}, False),
        ({"state": State.HELD}, {}, False),
        ({"state": State.UNLINKED}, {}, False),
        ({"family": "other"}, {}, False),
        ({"mode": stat.S_IFSOCK}, {}, False),
        ({"age": 60}, {}, False),
        ({"age": 60}, {"min_age": 30}, True),
        ({"age": -60}, {"min_age": 0}, True),
        ({"quiet": Quiet(60, False)}, {}, False),
        ({"quiet": Quiet(3600, True)}, {}, True),
        ({}, {"uid": UID + 1}, False),
        ({}, {"keep": ("torch_*",)}, False),
        ({}, {"keep": ("/dev/shm/torch_1_1",)}, False),
        ({"age": 1, "quiet": Quiet(0, False)}, FOR_JOB, True),
        ({"quiet": Quiet(60, True)}, FOR_JOB, False),
        ({"state": State.HELD}, FOR_JOB, False),
        ({"inferred": True}, FOR_JOB, False),
        ({}, {"workload": "slurm:2"}, False),
    ],
)
def test_the_orphan_rule(differs, order, goes):
    assert planned(census({"torch_1_1": differs}), **order) == ["torch_1_1"] * goes


@pytest.mark.parametrize(
    "differs",
    [
        {},
        {"state": State.HELD},
        {"age": 1},
        {"uid": 1},
        {"ended": False},
        {"quiet": Quiet(1, True)},
    ],
)
def test_a_directory_is_planned_whole_or_not_at_all(differs):
    files = {JOBLIB: {}, f"{JOBLIB}/a": {}, f"{JOBLIB}/b": differs}
    found = census(files)
    assert planned(found) == ([] if differs else list(files))


def test_a_directory_that_was_only_partly_listed_stays():
    unread, summed = (census({JOBLIB: {}, f"{JOBLIB}/a": {}}) for _ in range(2))
    unread.mounts[MOUNT.id].unread.add(JOBLIB)
    summed.mounts[MOUNT.id].summed[f"{JOBLIB}/", UID] = Summed(UID, 1, 1)
    assert planned(unread) == planned(summed) == []


def test_a_running_job_is_reaped_only_by_force():
    found = census({"torch_1_1": {"ended": False}}, running=[MAKER])
    with pytest.raises(ShmguardError, match=r"still running \(pid 10\)"):
        planned(found, apply=True, **FOR_JOB)
    assert planned(found, apply=True, force=True, **FOR_JOB) == ["torch_1_1"]


def test_not_even_force_reaps_after_an_incomplete_census():
    with pytest.raises(ShmguardError, match="pid 5"):
        planned(census({"torch_1_1": {}}, blind_spots=["pid 5"]), force=True, **FOR_JOB)


@pytest.mark.parametrize(
    ("creator", "owner", "running", "ended"),
    [
        (MAKER, UID, [], True),
        (MAKER, UID, [MAKER], False),
        (MAKER, UID, [Process(11, workload=JOB)], False),
        (MAKER, UID, [Process(11, workload=Workload("slurm:1"))], False),
        (MAKER, UID, [Process(11, uid=UID, workload=Workload("slurm:1", 8))], True),
        (MAKER, UID, [Process(10, 2.0, workload=Workload("slurm:2"))], True),
        (None, UID, [Process(11, uid=UID)], False),
        (None, UID, [], True),
        (None, 0, [], False),
    ],
)
def test_when_a_workload_has_ended(creator, owner, running, ended):
    assert has_ended(creator, owner, ProcessTable(running)) is ended


@pytest.mark.parametrize(
    ("made_in", "mount_of", "ended"),
    [
        ("sid:10", "pod:1", False),
        ("unit:runtime.service", "container:1", False),
        ("slurm:1", "container:1", True),
        ("sid:10", "sid:11", True),
    ],
)
def test_only_a_job_ends_before_the_job_whose_mount_it_used(made_in, mount_of, ended):
    creator, user = Process(10, 1.0, "sh", UID, Workload(made_in)), Workload(mount_of)
    mount = replace(MOUNT, scope=mount_of, workload=user)
    assert has_ended(creator, UID, ProcessTable([Process(11, workload=user)]), mount) is ended
    assert has_ended(creator, UID, ProcessTable([]), mount)


@pytest.mark.parametrize(
    "differs",
    [
        {},
        {"key": "0x0000002a"},
        {"attached": 1},
        {"kind": "sem"},
        {"uid": 900},
        {"uid": 62000},
        {"pids": (0, 0)},
        {"pids": (9, MAKER.pid)},
    ],
)
def test_which_sysv_segment_could_be_an_orphan(differs):
    item = replace(IpcObject("shm", 1, "0x00000000", UID, UID, 1, (0,), pids=(9, 9)), **differs)
    table = ProcessTable([MAKER])
    assert is_abandoned(item, table, of_system_user=item.uid < 1000) is (not differs)


FILES = {name: stamp(n) for n, name in enumerate(["set", "set/a", "set/b", "set.txt", "bobs/mine"])}
QUEUE = IpcObject("mqueue", 9, "jobs", UID, UID, 0, (0,))
SET = {"set", "set/a", "set/b"}


@pytest.mark.parametrize(
    ("keep", "opened", "exempt", "later"),
    [
        ([], [], set(), set()),
        (["set"], [], SET, set()),
        (["/dev/shm/set/"], [], SET, set()),
        (["set/a"], [], SET, set()),
        (["bobs"], [], {"bobs/mine"}, set()),
        (["jobs"], [], {"mqueue:jobs"}, set()),
        ([], [FILES["set/b"].inode], set(), SET),
        (["set"], [FILES["set/b"].inode], SET, set()),
    ],
)
def test_what_a_sweep_takes_keeps_and_puts_off(keep, opened, exempt, later):
    plan = sweep.plan(Sweep(UID, NOW, FILES, [QUEUE]), MOUNT, keep, opened)
    assert (set(plan.exempt), set(plan.later.files)) == (exempt, later)
    taken = {*plan.now.files, *(item.name for item in plan.now.ipc)}
    assert taken == {*FILES, QUEUE.name} - exempt - later


@pytest.mark.parametrize("pattern", ["set", "/dev/shm/set", "set/psm_*", "psm_*"])
def test_a_keep_pattern_binds_when_only_a_directory_is_named(pattern):
    assert keeps_file([pattern], replace(MOUNT, path="/dev/shm/set"), "psm_0000000a")
    assert not keeps_file([pattern], replace(MOUNT, path="/dev/shm/other"), "torch_1_1")


def test_a_sweep_lists_only_the_users_own_from_before_the_logout():
    assert sweep.is_left_file(stamp(1), UID, NOW)
    assert not sweep.is_left_file(stamp(1, uid=1), UID, NOW)
    for time in ("atime_ns", "mtime_ns", "ctime_ns"):
        assert not sweep.is_left_file(stamp(1)._replace(**{time: NOW * 10**9}), UID, NOW)
    assert sweep.is_left_ipc(QUEUE, UID, NOW)
    for differs in ({"uid": 1}, {"attached": 1}, {"times": (0, NOW)}):
        assert not sweep.is_left_ipc(replace(QUEUE, **differs), UID, NOW + 0.5)


def test_names_are_grouped_by_their_highest_listed_directory():
    assert trees({"a", "a.b", "a/x/y", "c/d"}) == [["a", "a/x/y"], ["a.b"], ["c/d"]]


def test_a_name_that_was_moved_aside_tells_the_old_one():
    assert original_name(".shmguard-7-0123abcd-a/.shmguard-7-00000000-b") == "a/b"
    assert original_name("my.shmguard-7-0123abcd-a") == "my.shmguard-7-0123abcd-a"


def made_in(workload, life, name=None):
    return {"creator": replace(MAKER, workload=Workload(workload, life, label=Label(name)))}


def test_a_name_that_a_user_chose_does_not_redirect_a_reap():
    victim = "container:" + "a" * 12
    found = census(
        {
            "torch_1_1": made_in(victim, 1, "trainer"),
            "torch_2_1": made_in(victim, 2, "decoy"),  # a user's cgroup that copies the id
            "torch_3_1": made_in("container:" + "b" * 12, 3, "4211"),
            "torch_4_1": made_in("unit:4211.service", 4),
        }
    )
    assert planned(found, workload="4211", force=True) == []
    assert planned(found, workload="container:4211") == ["torch_3_1"]
    assert planned(found, workload="decoy", force=True) == ["torch_2_1"]


def test_a_name_that_could_mean_two_workloads_is_refused():
    container = "container:" + "a" * 12
    files = {
        "torch_1_1": made_in(container, 1, "train"),
        "torch_2_1": made_in("unit:train.service", 2),
    }
    with pytest.raises(ShmguardError, match=f"could mean {container}, unit:train.service"):
        planned(census(files), workload="train")
    assert planned(census(files), workload="train.service") == ["torch_2_1"]


@pytest.mark.parametrize(
    ("differs", "order", "goes"),
    [
        ({"age": 1, "quiet": Quiet(0, False)}, {}, True),
        ({"quiet": Quiet(60, True)}, {}, False),
        ({"ended": False}, {}, False),
        ({"ended": False}, FOR_JOB, False),
        ({"state": State.HELD}, {}, False),
        ({"family": "postgresql"}, {}, False),
        ({}, {"keep": ("torch_*",)}, False),
    ],
)
def test_now_waives_only_the_age(differs, order, goes):
    assert planned(census({"torch_1_1": differs}), now=True, **order) == ["torch_1_1"] * goes


def test_now_takes_what_a_requeued_job_left_in_its_last_life():
    again = replace(MAKER, pid=11, workload=Workload("slurm:1", 8))
    files = {"torch_1_1": {"age": 1}, "torch_2_1": {"creator": again, "ended": False}}
    assert planned(census(files, [again]), now=True, apply=True, **FOR_JOB) == ["torch_1_1"]


def test_a_librarys_directory_goes_from_inside_a_jobs_own_which_stays():
    folder = {"mode": stat.S_IFDIR, "family": "joblib"}
    done, busy = f"job1/{JOBLIB}", f"job1/{JOBLIB}b"
    files = {"job1": {"mode": stat.S_IFDIR}, "job1/result": {}, done: folder, f"{done}/a": {}}
    found = census(files | {busy: folder, f"{busy}/a": {}, f"{busy}/b": {"state": State.HELD}})
    assert planned(found) == [done, f"{done}/a"]
    found.mounts[MOUNT.id].unread.add("job1")
    assert planned(found) == []


@pytest.mark.parametrize(("keep", "reapable"), [((), True), (("*/b",), False)])
def test_a_reap_does_not_offer_to_free_what_its_own_keep_protects(keep, reapable):
    young = {"age": 60, "left": Left.REAPABLE}
    found = census(dict.fromkeys([JOBLIB, f"{JOBLIB}/a", f"{JOBLIB}/b"], young), size=2**20)
    (left,) = reap.plan(found, Config(), Order(keep=keep), NOW).staying
    assert (left.reapable, left.size) == (reapable, 2 * 2**20)
    assert ("leaks.keep" in left.to_json()["advice"]) != reapable


def test_a_large_reap_has_pages_that_part_no_directory(monkeypatch):
    monkeypatch.setattr(reap, "NAMES_A_PAGE", 2)
    loose, folder = [f"torch_1_{n}" for n in range(3)], [JOBLIB, f"{JOBLIB}/a", f"{JOBLIB}/b"]
    found = census({name: {} for name in folder + loose} | {"torch_2_1": {"uid": UID + 1}})
    pages = [
        list(page.unpack()[0].files) for page in reap.plan(found, Config(), Order(), NOW).deletions
    ]
    assert pages == [loose[:2], loose[2:] + folder, ["torch_2_1"]]
