"""The diagnosis alone, on incidents that the real rules word."""

import re
from contextlib import closing
from dataclasses import asdict, replace

import pytest
import yaml

from shmguard import text
from shmguard.commands import explain as explain_command
from shmguard.config import Config
from shmguard.explain import lookup
from shmguard.explain.diagnosis import diagnose
from shmguard.explain.evidence import Evidence
from shmguard.explain.logscan import scan
from shmguard.explain.origin import Elsewhere
from shmguard.model import wording
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Incident, Party, mount_fault
from shmguard.model.kinds import Kind, Severity
from shmguard.model.own_cause import Fill
from shmguard.model.records import (
    HOST,
    IpcObject,
    Logind,
    Mount,
    MountFacts,
    Process,
    Space,
    Workload,
)
from shmguard.model.run import Run
from shmguard.policy import ipc_limits, leftovers, mounts, removals, space
from shmguard.policy.verdict import Role
from shmguard.publish.history import History, Peak
from support.cache import CHECKOUT

ALICE, BOB = 1500, 1501
NOW, MIB = 1_800_000_000.0, 2**20
THEN = NOW - 8 * 3600
NODE = Mount((1, 1, 1), "/dev/shm", HOST, ())
BOX = Mount((2, 1, 2), "/dev/shm", "container:0123456789ab", (), Workload("container:0123456789ab"))
TRAINER = Process(5012, comm="python3", uid=ALICE, workload=Workload("slurm:4211"))
NAME = "torch_5012_77_3"

UNLINK = f"RuntimeError: could not unlink the shared memory file /{NAME}"
SEMLOCK = "_multiprocessing.SemLock._rebuild(*state)\nFileNotFoundError: [Errno 2] No such file or directory"  # noqa: E501
OLD_TORCH = f"RuntimeError: unable to open shared memory object </{NAME}> in read-write mode"
BUS = "RuntimeError: DataLoader worker (pid 5012) is killed by signal: Bus error."
NCCL_FULL = (
    "NCCL WARN Error: failed to extend /dev/shm/nccl-Qw12Er to 9637892 bytes, "
    "error: No space left on device (28)"
)
DENIED = "NCCL WARN Call to shm_open failed : Permission denied"


def explain(log, *incidents, uid=ALICE, at=None, standing=(), peaks=(), over=None, **facts):
    """As `uid` would get it. None is root, who does not say whose job it was.

    `over` is when the first incident was resolved.
    """
    run, elsewhere, job = facts.pop("run", None), facts.pop("elsewhere", None), facts.pop("job", {})
    sighting = replace(scan([log.encode()]), time=at)
    question = replace(
        explain_command.question(Config(), sighting, uid), now=NOW, uid=uid, as_root=not uid
    )
    question = replace(question, run=run, elsewhere=elsewhere, has_log=bool(log))
    question = replace(question, over_by=run and run["ended_by"], **job)
    history = History(None)
    history.add(incidents, peaks)
    if over:
        history.add_ends({mount_fault(incidents[0].to_record()): over})
    past = lookup.from_history(history, uid or 0, sighting.all_names, at, NOW)
    history.close()
    conditions = list(lookup.visible(uid or 0, sighting.names, standing))
    return diagnose(question, Evidence(**past, conditions=conditions, **facts))


def purge(*names, uid=ALICE, inferred=False, actor=7, role=Role.LOGIND):
    removal = removals.Removal(Process(actor), role, uid, 0, 0, THEN, NODE, inferred=inferred)
    for name in names:
        removal.add_ipc(name, TRAINER)
    removal.hurt([replace(TRAINER, uid=uid, pid=4000)])
    return removals.describe(removal, Logind(None, remove_ipc=True))


def filled(used, severity, mount=NODE, size=64 * MIB):
    now = Space(size, used, 100, 1)
    return replace(
        space.running_out(mount, Gauge(now, 0), now, severity, None, [], Config())["bytes"],
        time=THEN,
    )


def sized(size=64 * MIB):
    return [{"mount": "/dev/shm", "scope": HOST, "size_bytes": size, "used_bytes": 0}]


def sigbus(victim=TRAINER, mount=NODE):
    full = Gauge(Space(64 * MIB, 64 * MIB, 100, 1), 0)
    return replace(space.sigbus(mount, full, victim), time=THEN)


def fault(mount=NODE, **facts):
    (incident,) = mounts.bad_mounts([MountFacts("/dev/shm", mount, **facts)], Config()).values()
    return replace(incident, time=THEN)


def test_every_symptom_has_causes_and_fixes():
    examples = yaml.safe_load((CHECKOUT / "tests/data/errors.yaml").read_bytes())
    for symptom, libraries in examples.items():
        answer = explain(next(iter(libraries.values()))[0])
        assert answer["symptom"] == symptom
        assert answer["advice"]
        if answer["symptom"] not in ("unrecognised", "fd_limit"):
            assert not answer["confirmed"]
            assert "unconfirmed" in answer["cause"]
            assert answer["likely_causes"]


@pytest.mark.parametrize("log", [UNLINK, NAME, f"/dev/shm/{NAME}", OLD_TORCH])
def test_a_covered_name_confirms_the_purge(log):
    answer = explain(log, purge(NAME))
    assert (answer["symptom"], answer["confirmed"]) == ("name_missing", True)
    for words in ("pid 5012 (python3) of slurm:4211", "systemd-logind", text.timestamp(THEN)):
        assert words in answer["cause"]
    assert "Expect" not in answer["cause"]
    assert answer["advice"].count("enable-linger") == 1


def test_the_fix_fits_the_purge():
    by_init = explain(UNLINK, purge(NAME, actor=1, role=Role.INIT))
    assert "guard on" not in by_init["advice"]
    assert "linger" not in by_init["advice"]
    assert "off now" in explain(UNLINK, purge(NAME), remove_ipc=False)["advice"]


def test_an_inferred_purge_stays_unconfirmed():
    answer = explain(UNLINK, purge(NAME, inferred=True), at=THEN)
    assert not answer["confirmed"]
    assert "probably" in answer["cause"]


def test_a_purge_of_other_names_is_not_the_cause():
    assert explain(UNLINK, purge("torch_1_2_3"), at=THEN)["evidence"] == []


@pytest.mark.parametrize(
    ("uid", "at", "offered", "confirmed"),
    [
        (ALICE, THEN + 20, True, True),
        (ALICE, None, True, False),
        (ALICE, THEN + 3600, True, False),
        (ALICE, THEN - 2 * 3600, False, False),
        (BOB, THEN, False, False),
        (None, THEN, True, False),
    ],
)
def test_with_no_name_it_takes_the_time_and_the_user(uid, at, offered, confirmed):
    answer = explain(SEMLOCK, purge("sem.mp-abcd1234"), uid=uid, at=at)
    assert (text.timestamp(THEN) in answer["cause"], answer["confirmed"]) == (offered, confirmed)


def test_a_name_that_two_users_chose_is_ambiguous_to_root_alone():
    both = purge("cache"), purge("cache", uid=BOB)
    assert not explain("cache", *both, uid=None)["confirmed"]
    assert explain("cache", *both)["confirmed"]


def test_another_users_flood_does_not_hide_an_incident():
    assert explain(UNLINK, purge(NAME), *(purge(NAME, uid=BOB) for _ in range(30)))["confirmed"]


def test_a_sysv_error_needs_a_purge_of_sysv_objects():
    log = "semop failed with status: 43 (Identifier removed)"
    assert explain(log, purge("sysv-sem:3"), at=THEN)["confirmed"]
    assert explain(log, purge(NAME), at=THEN)["evidence"] == []


def test_a_vague_error_is_not_confirmed_by_a_coincidence():
    for log in ("NCCL error: unhandled system error", "There appear to be 3 leaked semaphore"):
        answer = explain(log, purge(NAME), at=THEN)
        assert text.timestamp(THEN) in answer["cause"]
        assert not answer["confirmed"]


def test_a_bus_error_is_tied_by_its_pid():
    other = replace(TRAINER, pid=99)
    assert explain(BUS, sigbus(), uid=None)["confirmed"]
    assert not explain(BUS, sigbus(), at=THEN - 1800)["confirmed"]
    assert explain(BUS, sigbus(other), at=THEN)["evidence"] == []


def test_a_containers_pids_differ_so_its_time_decides():
    inside = sigbus(replace(TRAINER, pid=99), BOX)
    assert explain(BUS, inside, at=THEN)["confirmed"]
    assert not explain(BUS, inside)["confirmed"]
    assert not explain(BUS, inside, at=THEN, uid=None)["confirmed"]
    assert explain(BUS, inside, at=THEN, uid=BOB)["evidence"] == []


def test_another_containers_full_mount_is_not_the_cause():
    full = filled(64 * MIB, Severity.CRITICAL, BOX)
    assert explain(NCCL_FULL, full, at=THEN)["evidence"] == []
    assert explain(NCCL_FULL, full, at=THEN, scope=BOX.scope)["confirmed"]


@pytest.mark.parametrize(("used", "confirmed"), [(60 * MIB, True), (52 * MIB, False)])
def test_a_warning_confirms_only_if_the_allocation_did_not_fit(used, confirmed):
    answer = explain(NCCL_FULL, filled(used, Severity.WARNING), at=THEN, mounts=sized())
    assert "% full" in answer["cause"]
    assert answer["confirmed"] == confirmed


def test_a_mount_that_is_full_now_does_not_explain_last_night():
    full = [filled(64 * MIB, Severity.CRITICAL)]
    assert explain(NCCL_FULL, standing=full, mounts=sized())["confirmed"]
    assert not explain(NCCL_FULL, standing=full, mounts=sized(), at=THEN)["confirmed"]
    roomy = [filled(96_000 * MIB, Severity.CRITICAL, size=100_000 * MIB)]
    assert not explain(NCCL_FULL, standing=roomy, mounts=sized(100_000 * MIB))["confirmed"]


def test_a_mount_that_was_enlarged_since_is_judged_by_its_size_at_the_time():
    tight = filled(60 * MIB, Severity.WARNING)
    assert explain(NCCL_FULL, tight, at=THEN, mounts=sized(1024 * MIB))["confirmed"]


def test_the_node_out_of_files_is_not_the_process_out_of_files():
    assert "fs.file-max" in explain(OLD_TORCH + ": Too many open files in system (23)")["advice"]
    assert "ulimit -n" in explain(OLD_TORCH + ": Too many open files (24)")["advice"]


def test_only_a_fault_that_denies_explains_a_denial():
    closed = fault(mode=0o755)
    assert explain(DENIED, standing=[closed])["confirmed"]
    assert not explain(DENIED, standing=[closed], at=THEN + 3600)["confirmed"]
    assert explain(DENIED, closed, standing=[closed], at=THEN + 3600)["confirmed"]
    assert not explain(DENIED, standing=[fault(read_only=True)])["confirmed"]
    assert explain(DENIED, standing=[fault(mode=0o777)])["evidence"] == []
    assert explain(DENIED, standing=[fault(BOX, mode=0o755)])["evidence"] == []


def test_a_missing_mount_explains_a_missing_name():
    assert "is missing" in explain(UNLINK, standing=[fault(None)])["cause"]
    assert explain(UNLINK, standing=[fault(None)])["confirmed"]


def test_a_name_that_is_taken():
    log = "FileExistsError: [Errno 17] File exists: '/000000_locals'"
    segment = {"name": "000000_locals", "mount": "/dev/shm", "scope": HOST, "creator": None}
    held = explain(log, segments=[segment | {"state": "held", "holders": [77]}])
    assert "held by pid 77" in held["cause"]
    assert "Do not remove" in held["advice"]
    left = explain(log, segments=[segment | {"state": "idle", "holders": []}])
    assert "remove it from" in left["advice"]
    others = explain(log, owners={"000000_locals": BOB})
    assert others["confirmed"]
    assert "another user" in others["cause"]


def test_old_pytorch_without_an_error_code_is_called_a_guess():
    guessed, stated = explain(OLD_TORCH), explain(OLD_TORCH + ": Too many open files (24)")
    assert (guessed["symptom"], guessed["confirmed"]) == ("fd_limit", False)
    assert "only a guess" in guessed["cause"]
    assert (stated["symptom"], stated["confirmed"]) == ("fd_limit", True)


def test_the_map_limit_is_shown():
    log = f"unable to mmap 4096 bytes from file </{NAME}>: Cannot allocate memory (12)"
    answer = explain(log, purge(NAME), max_map_count=65530)
    assert [one["message"] for one in answer["evidence"]] == ["vm.max_map_count is 65530."]


def test_a_stuck_exit_is_tied_by_its_pid():
    stuck = Incident(
        Kind.STUCK_EXIT,
        Severity.WARNING,
        "It is stuck.",
        "kill -9 5012",
        ALICE,
        victims=(TRAINER,),
        cause="exit_handlers",
    )
    log = "PID 5012 - process\n#1 __pthread_mutex_lock_full ()\n#9 __run_exit_handlers ()"
    answer = explain(log, standing=[stuck])
    assert (answer["confirmed"], answer["advice"]) == (True, "kill -9 5012")


def test_a_hostile_process_name_stays_text():
    incident = purge(NAME)
    hostile = replace(incident, segments={NAME: replace(TRAINER, comm="\x1b[2J\n")})
    answer = explain(UNLINK, hostile)
    assert r"\x1b[2J\n" in answer["cause"]
    assert answer["evidence"][0]["message"].isprintable()


UNKNOWN = 'ompi_mpi_init: mca_bml_base_open() failed\n--> Returned "Out of resource" (-2)'


def peaked(used, scope=HOST):
    return [
        {"mount": "/dev/shm", "scope": scope, "size_bytes": 64 * MIB, "recent": [used]}
        | {"used_bytes": 0}
    ]


@pytest.mark.parametrize(
    ("at", "offered"), [(THEN + 3, True), (THEN + 7200, True), (THEN - 900, False), (None, False)]
)
def test_an_unknown_wording_gets_what_the_daemon_saw_then(at, offered):
    answer = explain(UNKNOWN, filled(64 * MIB, Severity.CRITICAL), at=at)
    assert (answer["symptom"], answer["confirmed"]) == ("unrecognised", False)
    assert ("100% full" in answer["cause"], "--size" in answer["advice"]) == (offered, offered)


def test_a_mount_with_room_is_ruled_out_unless_a_container_was_full():
    roomy = explain(BUS, mounts=peaked(MIB))
    assert "Most likely: A mapped file" in roomy["cause"]
    assert "not full" in roomy["ruled_out"][0]
    causes = " ".join(one["cause"] for one in roomy["likely_causes"])
    assert "network filesystem" in causes
    assert "was full" not in causes
    for facts in (
        {"mounts": peaked(60 * MIB)},
        {"mounts": peaked(MIB) + peaked(64 * MIB, BOX.scope)},
        {"mounts": peaked(MIB), "at": THEN},  # the last minutes say nothing of last night
        {"mounts": sized()},  # nor does the present usage
    ):
        answer = explain(BUS, **facts)
        assert "Most likely: /dev/shm was full" in answer["cause"]
        assert answer["ruled_out"] == []


def test_a_refused_allocation_leaves_no_peak():
    assert explain(NCCL_FULL, mounts=peaked(MIB))["ruled_out"]
    assert not explain(NCCL_FULL.replace("9637892", "99637892"), mounts=peaked(MIB))["ruled_out"]
    assert not explain("write /dev/shm/a: no space left on device", mounts=peaked(MIB))["ruled_out"]


def test_a_later_line_ties_the_purge_to_the_job():
    later = (
        "\nstep\n" * 50 + "UserWarning: resource_tracker: '/mp-abcd1234': [Errno 2] No such file"
    )
    answer = explain(SEMLOCK + later, purge("sem.mp-abcd1234"), uid=None)
    assert (answer["confirmed"], answer["evidence"][0]["match"]) == (True, "name")
    assert answer["line_number"] == 2
    assert not explain(SEMLOCK + later, purge("sem.mp-other123"), uid=None)["confirmed"]


@pytest.mark.parametrize(
    ("log", "words", "confirmed"),
    [
        ("OutOfResources: out of resource: shared memory, Required: 9", "on-chip", True),
        ("No available shared memory broadcast block found in 60 seconds.", "worker", False),
        ("RuntimeError: pidfd_getfd: Operation not permitted", "ptrace", False),
        ("mq_open: Too many open files", "RLIMIT_MSGQUEUE", False),
    ],
)
def test_a_look_alike_is_named_and_no_full_mount_is_blamed(log, words, confirmed):
    answer = explain(log, filled(64 * MIB, Severity.CRITICAL), at=THEN)
    assert "This is not /dev/shm" in answer["cause"]
    assert words in answer["cause"]
    assert "% full" not in answer["cause"]
    assert answer["confirmed"] == confirmed


def ran(first_seen, last_seen, used):
    """The record of TRAINER's job, with its mount's usage as it ended."""
    run = Run("slurm:4211", 0, None, ALICE, first_seen, last_seen)
    end = {"ended_by": last_seen + 1, "size_bytes": 64 * MIB, "used_bytes": used}
    place = {"mount": "/dev/shm", "scope": HOST, "peak_bytes": None, "incidents": []}
    return asdict(run) | end | place


@pytest.mark.parametrize("log", ["", SEMLOCK])
@pytest.mark.parametrize("maker", [TRAINER, replace(TRAINER, workload=Workload("session:3"))])
def test_a_purge_with_no_victim_is_offered_only_for_a_job_that_ended_just_then(log, maker):
    removal = removals.Removal(Process(7), Role.LOGIND, ALICE, 0, 0, THEN, NODE)
    removal.add_ipc(NAME, maker)
    incident = removals.describe(removal, Logind(None, remove_ipc=True))
    naming_it = [incident.to_json()] if maker is TRAINER else []

    def cause(last_seen, **job):
        run = ran(THEN - 600, last_seen, 0) | job | {"incidents": naming_it}
        return explain(log, incident, at=last_seen + 1, run=run, uid=None)["cause"]

    for last_seen in (THEN - 0.5, THEN + 3):
        assert re.search("unconfirmed. Possible: .*systemd-logind removed", cause(last_seen))
    assert "Possible" not in cause(THEN - 5)
    assert "Possible" not in cause(THEN - 20, ended_by=THEN + 10)
    assert "Possible" not in cause(THEN + 120)
    assert "Possible" not in cause(THEN + 3, uid=BOB)


@pytest.mark.parametrize("log", ["", SEMLOCK])
def test_a_purge_that_hit_another_job_is_no_cause_for_one_that_had_only_left_a_file(log):
    removal = removals.Removal(Process(7), Role.LOGIND, ALICE, 0, 0, THEN, NODE)
    removal.add_ipc(NAME, TRAINER)
    removal.hurt([replace(TRAINER, pid=9, workload=Workload("slurm:9"))])
    incident = removals.describe(removal, Logind(None, remove_ipc=True))

    def answer(last_seen):
        run = ran(THEN - 600, last_seen, 0) | {"incidents": [incident.to_json()]}
        return explain(log, incident, at=last_seen + 1, run=run, uid=None)

    assert "removed 1 IPC object" not in answer(THEN - 10)["cause"]
    assert re.search("unconfirmed. Possible: .*systemd-logind removed", answer(THEN)["cause"])


def left_by(name):
    left = leftovers.Leftover(NODE, Workload(name), ALICE, reapable=True, size=60 * MIB)
    return leftovers.add_to(filled(63 * MIB, Severity.CRITICAL), [left], Config())


@pytest.mark.parametrize("uid", [ALICE, None])
def test_a_jobs_own_segments_are_not_blamed_as_an_ended_jobs(uid):
    job = {"uid": uid, "at": THEN, "run": ran(THEN - 60, THEN - 1, 63 * MIB)}
    own = explain(NCCL_FULL, left_by("slurm:4211"), **job)
    assert own["confirmed"]
    assert not re.search("ended|reap|reclaim", own["cause"] + own["advice"])
    other = explain(NCCL_FULL, left_by("slurm:7"), **job)
    assert other["cause"].count("ended") == 1
    assert "slurm:7" in other["cause"]
    assert other["advice"].startswith("sudo shmguard reap --workload slurm:7")


@pytest.mark.parametrize(
    ("log", "lasted", "over", "blamed"),
    [
        (NCCL_FULL, 0, THEN + 9, False),
        (NCCL_FULL, 100, THEN + 9, False),
        ("It failed.", 100, THEN + 9, False),
        (NCCL_FULL, 0, None, True),
        (NCCL_FULL, 100, THEN + 11, True),  # it may have failed as it began, and then hung
    ],
)
def test_a_mount_that_was_emptied_before_the_job_is_not_its_cause(log, lasted, over, blamed):
    run, job = ran(THEN + 10, THEN + 10 + lasted, 0), {"loose_time": True}
    answer = explain(log, left_by("slurm:7"), at=run["ended_by"], run=run, over=over, job=job)
    assert ("reap" in answer["advice"]) == blamed
    assert blamed or not answer["confirmed"]


@pytest.mark.parametrize(("over", "offered"), [(THEN + 5, False), (THEN + 15, True)])
def test_a_bad_mode_that_was_mended_before_the_job_is_not_its_cause(over, offered):
    run = ran(THEN + 10, THEN + 20, 0)
    answer = explain("It failed.", fault(mode=0o755), at=run["ended_by"], run=run, over=over)
    assert ("0755" in str(answer)) == offered


def test_a_workload_that_is_not_known_is_named_even_if_the_log_gives_the_cause():
    answer = explain(UNLINK, purge(NAME), elsewhere=Elsewhere("gpu07", "trian"))
    assert answer["confirmed"]
    assert any("no record of trian" in one["message"] for one in answer["evidence"])


def test_a_guard_that_is_on_is_not_offered_as_the_fix():
    likely = explain(UNLINK, remove_ipc=False)["likely_causes"]
    assert likely[-1]["advice"].startswith("RemoveIPC is off now")


@pytest.mark.parametrize(("over", "blamed"), [(None, True), (THEN + 85, False)])
def test_leftovers_are_not_blamed_if_the_job_itself_had_their_room(over, blamed):
    run = ran(THEN + 80, THEN + 90, 64 * MIB)
    own = replace(filled(64 * MIB, Severity.CRITICAL), time=THEN + 90)
    answer = explain(NCCL_FULL, left_by("slurm:7"), own, at=THEN + 90, run=run, over=over)
    assert ("slurm:7" in answer["cause"], "reap" in answer["advice"]) == (blamed, blamed)


def test_leftovers_are_not_blamed_if_the_mount_held_less_since():
    less, full = (
        replace(filled(used * MIB, severity), time=THEN + later)
        for used, severity, later in ((52, Severity.WARNING, 89), (64, Severity.CRITICAL, 90))
    )
    answer = explain(NCCL_FULL, left_by("slurm:7"), less, full, at=THEN + 90, over=THEN + 50)
    assert "slurm:7" not in answer["cause"]


@pytest.mark.parametrize("log", ["It failed.", NCCL_FULL, ""])
@pytest.mark.parametrize(
    ("after", "used", "offered"), [(1, 63 * MIB, True), (1, MIB, False), (14, 63 * MIB, False)]
)
def test_a_mount_that_filled_after_the_job_is_not_its_cause(log, after, used, offered):
    later = filled(63 * MIB, Severity.CRITICAL)
    run = ran(THEN - 20, THEN - 1 - after, used)
    run |= {"peak_bytes": MIB, "incidents": [later.to_record()]}
    answer = explain(log, later, at=run["ended_by"], run=run)
    assert ("% full" in str(answer)) == offered


def test_a_full_mount_is_offered_for_a_log_that_has_only_the_trackers_warning():
    log = "resource_tracker: There appear to be 1 leaked shared_memory objects"
    answer = explain(log, filled(64 * MIB, Severity.CRITICAL), at=THEN)
    assert ("100% full" in answer["cause"], answer["confirmed"]) == (True, False)


def limit_reached(resource, kind, count=10):
    objects = [IpcObject(kind, n, f"q{n}", BOB, BOB, 0, ()) for n in range(count)]
    (incident,) = ipc_limits.running_out(objects, {resource: 10}, Config()).values()
    return replace(incident, time=THEN)


@pytest.mark.parametrize(
    ("log", "resource", "kind"),
    [
        ("shmget: No space left on device", "shm_segments", "shm"),
        ("ipcmk: create share memory failed: No space left on device", "shm_segments", "shm"),
        ("semget failed: No space left on device", "semaphore_sets", "sem"),
        ("msgget failed: No space left on device", "sysv_queues", "msg"),
        ("mq_open failed: No space left on device", "posix_queues", "mqueue"),
    ],
)
def test_only_the_limit_that_the_call_met_is_its_cause(log, resource, kind):
    assert explain(log, limit_reached(resource, kind), at=THEN + 5)["confirmed"]
    nearly = explain(log, limit_reached(resource, kind, 9), at=THEN + 5)
    assert (nearly["confirmed"], "9 of the kernel's 10" in nearly["cause"]) == (False, True)
    other = ("semaphore_sets", "sem") if kind == "shm" else ("shm_segments", "shm")
    assert "of the kernel's" not in explain(log, limit_reached(*other), at=THEN + 5)["cause"]


WATCHED = {"since": THEN - 86400, "finds_private": True}
NO_REFUSALS = "allocations that the kernel refuses"
TORCH_REFUSED = f"RuntimeError: unable to allocate shared memory(shm) for file </{NAME}>: "
FALLOCATE = "    os.posix_fallocate(fd, 0, size)\nOSError: [Errno 28] No space left on device"


def peak(used, scope=HOST):
    return Peak(int(THEN) // 3600 * 3600, "/dev/shm", scope, "", None, used, 64 * MIB)


def refusal(victim=TRAINER, cause="allocation", **fields):
    words = [wording.process(victim), " was refused."], "sudo shmguard fix"
    figures = {"size_bytes": 64 * MIB, "requested_bytes": 9 * MIB}
    fields |= {"mount": NODE, "victims": (victim,), "cause": cause, "figures": figures}
    return Incident(Kind.REFUSED, Severity.WARNING, *words, victim.uid, time=THEN, **fields)


def by_its_id(*incidents, who=TRAINER, lasted=1, lost=False, log="", **facts):
    """For a job that went on for so long after THEN."""
    name = who.workload.name
    with closing(History(None)) as history:
        history.add(incidents)
        history.add_runs([Run(name, 0, None, who.uid, THEN - 600, *[THEN + lasted] * 2)])
        run = lookup.find_run(history, (), who.uid, [name], None) | {"lost": lost}
    return explain(log, *incidents, uid=who.uid, at=run["ended_by"], run=run, **WATCHED | facts)


@pytest.mark.parametrize(
    "gap",
    [{"blind_spots": [NO_REFUSALS]}, {"since": THEN - 10}, {"finds_private": False}],
    ids=["blind spot", "no daemon as it began", "containers not watched"],
)
def test_what_was_not_seen_is_neither_denied_nor_ruled_out(gap):
    assert "no incident of shared memory harmed it" in by_its_id()["cause"]
    assert by_its_id()["blind_spots"] == []
    unsure = by_its_id(**gap)
    assert "could not see everything" in unsure["cause"]
    assert len(unsure["blind_spots"]) == 1
    assert by_its_id(log=BUS, peaks=[peak(MIB)])["ruled_out"]
    unsure = by_its_id(log=BUS, peaks=[peak(MIB)], **gap)
    assert unsure["ruled_out"] == []
    assert "Most likely: A mapped file" in unsure["cause"]
    assert "/dev/shm was full" in unsure["likely_causes"][-1]["cause"]


@pytest.mark.parametrize("uid", [ALICE, None])
def test_room_is_judged_on_every_mount_that_the_job_could_have_used(uid):
    asked = {"uid": uid, "at": THEN, **WATCHED}
    both, in_a_box = [peak(MIB), peak(64 * MIB, BOX.scope)], sigbus(mount=BOX)
    assert explain("Bus error", peaks=[peak(MIB)], **asked)["ruled_out"]
    assert not explain("Bus error", peaks=both, **asked)["ruled_out"]
    assert not explain("Bus error", in_a_box, peaks=[peak(MIB)], **asked)["ruled_out"]
    on_the_host = ran(THEN - 60, THEN, MIB)
    answer = explain("Bus error", in_a_box, peaks=both, run=on_the_host, **asked)
    assert answer["ruled_out"]
    assert "SIGBUS" not in str(answer)


def test_a_mode_is_judged_on_every_mount_that_the_job_could_have_used():
    asked = {"uid": None, "at": THEN, "peaks": [peak(MIB)], **WATCHED}
    assert "mode of /dev/shm is right" in explain(DENIED, **asked)["ruled_out"][0]
    assert not explain(DENIED, fault(BOX, mode=0o755), **asked)["ruled_out"]


@pytest.mark.parametrize(("used", "offered"), [(MIB, False), (60 * MIB, True)])
def test_an_earlier_fill_is_offered_only_if_it_may_have_lasted(used, offered):
    earlier = replace(filled(64 * MIB, Severity.CRITICAL), time=THEN - 5 * 3600)
    answer = explain(FALLOCATE, earlier, at=THEN, peaks=[peak(used)])
    assert ("100% full" in answer["cause"]) == offered


def test_a_problem_that_began_after_the_job_is_not_offered():
    full, run = filled(64 * MIB, Severity.CRITICAL), ran(NOW - 90, NOW - 30, 40 * MIB)
    asked = {"standing": [full], "at": run["ended_by"], "run": run, **WATCHED}
    assert "% full" not in str(explain(NCCL_FULL, replace(full, time=NOW - 10), **asked))
    assert explain(NCCL_FULL, replace(full, time=NOW - 40), **asked)["confirmed"]


@pytest.mark.parametrize("inferred", [False, True])
@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (f"{TORCH_REFUSED}No space left on device (28)", "allocation"),
        (f"{TORCH_REFUSED}Resource temporarily unavailable (11)", "allocation"),
        (FALLOCATE, "allocation"),
        ("Unexpected bus error encountered in worker.", "page_fault"),
        ("shmget: No space left on device", "sysv_limit"),
    ],
)
def test_a_refusal_confirms_the_error_that_it_causes(log, cause, inferred):
    own = refusal(cause=cause, inferred=inferred)
    assert explain(log, own, at=THEN + 1, peaks=[peak(MIB)], **WATCHED)["confirmed"]
    assert by_its_id(own, log=log)["confirmed"]
    anothers = refusal(replace(TRAINER, pid=7, workload=Workload("slurm:7")), cause)
    assert "was refused." not in str(by_its_id(anothers, log=log)["evidence"])


def test_a_refused_job_may_have_fallen_back():
    lost, lived = by_its_id(refusal(), lost=True), by_its_id(refusal())
    assert (lost["symptom"], lost["confirmed"]) == ("no_space", True)
    assert (lived["symptom"], lived["confirmed"]) == ("unrecognised", False)
    assert re.search("Possible: .* was refused.* fall back", lived["cause"])
    assert not by_its_id(refusal(), lost=True, log="ZeroDivisionError")["confirmed"]


def test_a_job_that_the_report_counts_as_lost_is_told_so():
    full = filled(60 * MIB, Severity.WARNING)
    assert "counts as lost" in by_its_id(full, lost=True)["cause"]
    assert "counts as lost" not in by_its_id(full)["cause"]


def test_a_hoarder_and_its_neighbour_each_hear_their_own_cause():
    hoarder = Process(77, comm="hoard", uid=BOB, workload=Workload("slurm:737373"))
    hoard = {
        "filler": Party(BOB, hoarder.workload),
        "fill": Fill(BOB, True, 60 * MIB, 60 * MIB, 90),
    }
    his = by_its_id(refusal(**hoard), who=hoarder, lasted=3600)
    hers = by_its_id(refusal(**hoard), lost=True)
    assert ("This job keeps its batches" in his["cause"], his["confirmed"]) == (True, False)
    assert ("Another job was to blame" in hers["cause"], hers["confirmed"]) == (True, True)
    assert his["advice"].startswith("Keep copies")
    assert not re.search("sudo|Without root", his["advice"] + hers["advice"])
    assert not re.search("4211|5012|python3", str(his))
    assert not re.search("737373|hoard", str(hers))


@pytest.mark.parametrize("cause", ["exit_handlers", "python_exit", "orphaned_worker"])
def test_a_hung_job_is_told_only_of_that_and_never_to_kill_a_dead_pid(cause):
    fields = {"uid": ALICE, "victims": (TRAINER,), "cause": cause, "time": THEN}
    stuck = Incident(Kind.STUCK_EXIT, Severity.WARNING, "It is stuck.", "kill -9 5012", **fields)
    over = by_its_id(stuck, filled(60 * MIB, Severity.WARNING))
    assert (over["symptom"], over["confirmed"]) == ("stuck_exit", True)
    assert "5012" not in over["advice"]
    assert "% full" not in str(over)
    assert "scancel" in by_its_id(stuck, standing=[stuck])["advice"]
    log = "PID 5012 - process\n#1 __pthread_mutex_lock_full ()\n#9 __run_exit_handlers ()"
    assert "5012" not in explain(log, stuck)["advice"]


@pytest.mark.parametrize(
    ("log", "incident", "is_its"),
    [
        (FALLOCATE, refusal(), False),
        ("Bus error", sigbus(), False),
        (BUS, sigbus(), True),
        (f"{TORCH_REFUSED}No space left on device (28)", refusal(segments={NAME: TRAINER}), True),
    ],
)
def test_what_hit_another_job_takes_a_name_or_pid_to_explain_one_with_no_record(
    log, incident, is_its
):
    assert explain(log, incident, at=THEN + 1)["confirmed"]
    answer = explain(log, incident, at=THEN + 1, job={"is_unrecorded": True})
    assert (answer["confirmed"], "slurm:4211" in str(answer)) == (is_its, is_its)


@pytest.mark.parametrize(("over", "offered"), [(THEN + 20, False), (THEN + 199, True)])
def test_a_shortage_that_was_over_long_before_the_error_is_not_its_cause(over, offered):
    full, run = filled(64 * MIB, Severity.CRITICAL), ran(THEN - 60, THEN + 200, 0)
    answer = explain("Bus error", full, at=THEN + 200, run=run, over=over)
    assert (answer["confirmed"], "% full" in str(answer)) == (offered, offered)


def test_a_job_that_ended_well_hears_that_and_only_what_hit_it():
    full, well = filled(63 * MIB, Severity.CRITICAL), {"job": {"completed": True}}
    assert "% full" in by_its_id(full)["cause"]
    beside_it, refused = by_its_id(full, **well), by_its_id(refusal(), **well)
    assert re.match("The job ended well.*COMPLETED.$", beside_it["cause"])
    assert beside_it["advice"].startswith("Nothing to do")
    assert re.match("The job ended well.* was refused", refused["cause"])


def test_the_figures_are_of_the_mount_that_ran_out_and_say_which_that_is():
    def figures(*incidents):
        answer = explain(BUS, *incidents, at=THEN, peaks=[peak(MIB), peak(64 * MIB, BOX.scope)])
        return [one["message"] for one in answer["evidence"] if "peaked" in one["message"]]

    ((boxs,), (nodes,)) = figures(sigbus(mount=BOX)), figures()
    assert boxs.startswith(f"/dev/shm of {BOX.scope} peaked at 64.0 MiB")
    assert nodes.startswith("The node's /dev/shm peaked at 1.0 MiB")


def test_what_a_user_can_do_does_not_run_on_from_a_command():
    advice = explain(FALLOCATE, refusal(), at=THEN, uid=ALICE)["advice"]
    assert re.fullmatch("Without root: .*[.] sudo shmguard fix", advice)
