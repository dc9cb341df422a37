"""Which mounts are read between events. Plain directories do, as only the turns matter."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from shmguard.config import Config
from shmguard.linux import tree
from shmguard.model.records import HOST, Mount, Space
from shmguard.service.loop import Loop, Parts
from shmguard.service.space import SpaceWatch

MOUNTS = 320
EMPTY = Space(2**30, 0, 1000, 1)


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = SimpleNamespace(now=1000.0, read=[], mounts=[], loop=Loop(Parts({})))
    monkeypatch.setattr("shmguard.clock.now", lambda: node.now)
    reach = tree.reach
    monkeypatch.setattr(tree, "reach", lambda mount: node.read.append(mount) or reach(mount))
    monkeypatch.setattr(tree, "space", lambda _: EMPTY)
    view, ledger = Mock(gauges={}, config=Config()), Mock(indexes={})
    node.space = SpaceWatch(node.loop, view, ledger, Mock(), Mock(), Mock(), Mock())
    for number in range(MOUNTS):
        (directory := tmp_path / str(number)).mkdir()
        route, scope = ("/", str(directory)), f"unit:{number}" if number else HOST
        node.mounts.append(Mount(tree.identify_at(*route), "/dev/shm", scope, (route,)))
        node.space.add(node.mounts[-1])
    return node


def read_in(node, seconds):
    node.read.clear()
    for _ in range(seconds * 16):
        node.now += 1 / 16
        for timer in node.loop._timers:
            if timer.due <= node.now:
                timer.due = node.now + timer.step()
    return list(node.read)


def count(node, sparse):
    def counted(mount):
        return SimpleNamespace(promised=mount in sparse, space=EMPTY, summary=())

    mounts = {mount.id: counted(mount) for mount in node.mounts}
    node.space.counted(SimpleNamespace(gpu_workloads=set(), mounts=mounts, started=node.now))


def test_quiet_mounts_take_turns_and_the_hosts_is_read_each_second(node):
    read = read_in(node, 20)
    assert (read.count(node.mounts[0]), set(read)) == (20, set(node.mounts))
    assert len(read) == 20 * 17


def test_a_sparse_segment_speeds_up_its_own_mount_and_no_other(node):
    count(node, [sparse := node.mounts[-1]])
    read = read_in(node, 15)
    assert read.count(sparse) >= 4 * 15 - 1
    assert len(read) - read.count(sparse) == 15 * 17
    count(node, [])
    assert sparse not in read_in(node, 2)


def test_a_mount_is_read_often_for_ten_seconds_after_an_event(node):
    node.space.touch((used := node.mounts[-1]).id)
    read_in(node, 4)
    assert read_in(node, 5).count(used) >= 4 * 5
    read_in(node, 2)
    assert used not in read_in(node, 2)


def test_many_sparse_mounts_share_a_bounded_number_of_readings(node):
    count(node, node.mounts)
    read = read_in(node, 6)
    assert set(read) == set(node.mounts)
    assert len(read) <= 6 * (17 + 4 * 17)
    assert read.count(node.mounts[0]) >= 4 * 6 - 1
