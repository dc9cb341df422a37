"""What is said of a mount or an IPC limit that runs out, and what a pod's containers have left."""

from dataclasses import replace
from math import inf

import pytest

from shmguard.config import Config
from shmguard.model.census import LeftoverIpc
from shmguard.model.gauge import Gauge
from shmguard.model.kinds import Severity
from shmguard.model.records import (
    HOST,
    IpcObject,
    Left,
    Mount,
    Process,
    Segment,
    Space,
    Stamp,
    State,
    Workload,
)
from shmguard.policy import ipc_limits, leftovers, pods, space
from shmguard.policy.pods import Container

MIB = 2**20
MOUNT = Mount((1, 1, 1), "/dev/shm", HOST, ())
FILE = Segment(MOUNT, "torch_1_1", "pytorch", Stamp(1, 0, 0, 0, 0, 0), 0, 0, 0, State.IDLE)


def reading(percent):
    return Space(1000 * MIB, int(10 * percent) * MIB, 0, 0)


def gauge_after(*percents):
    """One reading each half second."""
    gauge = Gauge(reading(percents[0]), 0)
    for step, percent in enumerate(percents[1:], 1):
        gauge.add(reading(percent), step / 2)
    return gauge


def told(gauge, percent):
    level = space.bytes_level(reading(percent), None, Config())
    used = [replace(FILE, allocated=reading(percent).used)]
    return space.running_out(MOUNT, gauge, reading(percent), level, None, used, Config())["bytes"]


def test_a_steady_rise_is_given_its_time():
    assert "full in 10 s" in told(gauge_after(76, 77, 78, 79, 80), 80).to_json()["message"]


@pytest.mark.parametrize(
    ("readings", "reported"),
    [
        ((98, 1, 1.1, 1.1, 1.1, 1.2), 98),  # the job has died, and the pace is another's
        ((85, 1, 2, 3, 4, 5), 85),
        ((97.6, 97.7, 97.8, 97.9, 98), 98),
        ((60, 70, 80, 90, 99.8), 99.8),
        ((0, 88), 88),  # one allocation
    ],
)
def test_no_time_is_given_that_would_mislead(readings, reported):
    incident = told(gauge_after(*readings), reported)
    assert "full in" not in incident.to_json()["message"]
    assert incident.figures["seconds_until_full"] is None


@pytest.mark.parametrize(("promised", "fits"), [(880, True), (1200, False)])
def test_a_sparse_store_that_fits_is_never_about_to_fill_the_mount(promised, fits):
    gauge, store = Gauge(reading(0), 0), replace(FILE, holders=(Process(1),), size=promised * MIB)
    for second, percent in enumerate((20, 40, 60, 80, 88), 1):
        segments = [replace(store, allocated=reading(percent).used)]
        gauge.add(reading(percent), second)
        gauge.count(segments, second)
        assert (gauge.seconds_until_full is None) is fits
        assert bool(space.sparse_filling(MOUNT, gauge, segments, second)) is not fits
    assert space.sparse_filling(MOUNT, gauge, segments, 100) == {}  # it has stopped growing


def test_a_sparse_store_that_was_there_before_the_daemon_is_not_taken_for_growing():
    gauge = gauge_after(50, 50)
    segments = [replace(FILE, holders=(Process(1),), size=2000 * MIB, allocated=500 * MIB)]
    gauge.count(segments, 1)
    assert space.sparse_filling(MOUNT, gauge, segments, 1) == {}


def test_what_a_sparse_store_needs_does_not_count_its_latest_growth_twice():
    gauge, store = Gauge(reading(0), 0), replace(FILE, holders=(Process(1),), size=1200 * MIB)
    segments = [replace(store, allocated=500 * MIB)]
    gauge.count(segments, 1)
    gauge.add(reading(90), 2)
    assert (
        "room for 1.2 GiB" in space.sparse_filling(MOUNT, gauge, segments, 2)[space.SPARSE].advice
    )
    gauge.add(reading(100), 3)
    assert space.sparse_filling(MOUNT, gauge, segments, 3) == {}  # it is full, which says more


def test_nobody_is_named_who_uses_less_than_the_unknown_part():
    used = [
        replace(FILE, stamp=FILE.stamp._replace(uid=uid), allocated=size * MIB)
        for uid, size in ((1, 700), (2, 3))
    ]
    found = space.running_out(
        MOUNT, gauge_after(90), reading(90), Severity.WARNING, None, used, Config()
    )
    assert (
        "used by user 1 with 700.0 MiB. Who uses 197.0 MiB" in found["bytes"].to_json()["message"]
    )


@pytest.mark.parametrize(("runtime", "stays"), [("podman", False), ("kubernetes", True)])
def test_only_a_pods_own_mount_keeps_its_leftovers(runtime, stays):
    owner = Workload("w", runtime=runtime)
    mount, creator = replace(MOUNT, scope="w", workload=owner), Process(1, workload=owner)
    left = replace(FILE, mount=mount, creator=creator, left=Left.REAPABLE)
    assert bool(leftovers.among([left])) is stays


def test_an_ipc_limit_names_the_owner_and_does_not_flap():
    active, levels = [], []
    for count in (79, 80, 76, 100, 96, 94, 74):
        queues = [IpcObject("mqueue", n, f"q{n}", 1500 + (n > 9), 0, 0, ()) for n in range(count)]
        found = ipc_limits.running_out(queues, {"posix_queues": 100}, Config(), active=active)
        active = list(found.values())
        levels.append(active[0].severity if active else None)
        for incident in active:
            assert f"Most belong to user 1501 with {count - 10}," in incident.to_json()["message"]
            assert "sysctl fs.mqueue.queues_max" in incident.advice
    warning, critical = Severity.WARNING, Severity.CRITICAL
    assert levels == [None, warning, warning, critical, critical, warning, None]


def test_empty_sysv_segments_are_not_said_to_free_nothing():
    segments = [IpcObject("shm", n, "0", 1500, 0, 0, ()) for n in range(4)]
    left = [LeftoverIpc(one, None, ended=True) for one in segments]
    found = ipc_limits.running_out(segments, {"shm_segments": 4}, Config(), reapable=left)
    advice = found["shm_segments"].to_json()["advice"]
    assert advice.startswith("sudo shmguard reap --user 1500 --now --apply   (frees them). ")
    assert "would have removed 4 segments" in advice


def running(container, started, comm="python3"):
    return Process(1, started, comm, workload=Workload("pod:a", 1, container=container))


PAUSE, NEVER = running("pause", 0, "pause"), -inf


@pytest.mark.parametrize(
    ("containers", "members", "maker", "left"),
    [
        pytest.param([(5, 20)], [], None, True, id="failed or restarted"),
        pytest.param([(5, 20)], [running("b", 20)], "a", True, id="runs again"),
        pytest.param([(5, 8)], [running("b", 8)], None, False, id="this run's"),
        pytest.param([(5, NEVER)], [], "a", False, id="init, while an image is pulled"),
        pytest.param([(5, 8)], [], "a", False, id="init, at its second try"),
        pytest.param([(5, NEVER), (15, 20)], [], "a", False, id="init, and the next has failed"),
        pytest.param(
            [(2, 20), (5, NEVER), (15, NEVER)], [], "a", False, id="init, after a sidecar"
        ),
        pytest.param([(5, 20, {"a"}), (6, NEVER)], [], "a", True, id="known by its id"),
        pytest.param([(5, 20, {"b"}), (6, NEVER, {"a"})], [], "a", False, id="another restarted"),
        pytest.param([(5, 20), (6, NEVER)], [], None, False, id="either may have made it"),
        pytest.param([(2, NEVER, (), 4), (5, 20)], [], None, True, id="init had finished"),
        pytest.param(
            [(5, 20), (6, NEVER, {"s"})], [running("s", 6)], "a", True, id="beside a sidecar"
        ),
        pytest.param([(5, 20), (6, NEVER)], [running("s", 6)], "s", False, id="the sidecar's"),
        pytest.param([(5, 20), (6, NEVER)], [running("s", 6)], None, False, id="perhaps its"),
    ],
)
def test_which_segments_of_a_pod_a_past_run_has_left(containers, members, maker, left):
    """The segment was made at 10 s."""
    stamp = FILE.stamp._replace(ctime_ns=10 * 10**9)
    segment = replace(FILE, stamp=stamp, creator=maker and running(maker, 9))
    starts = [Container(*times) for times in containers]
    assert pods.is_of_past_run(segment, [PAUSE, *members], starts) is left
