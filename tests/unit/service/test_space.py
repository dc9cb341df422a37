"""When a mount's rise is announced, and with what."""

import threading

import pytest

from shmguard.linux import tree
from shmguard.model.records import Space as Usage
from shmguard.service.census import Censuses
from shmguard.service.space import Space

MIB = 2**20
SIZE = 8 * MIB


@pytest.fixture
def world(rig, monkeypatch):
    """The directory passes for a mount of SIZE."""

    def usage(_):
        return Usage(SIZE, sum(one.stat().st_size for one in rig.shm.iterdir()), 1000, 2)

    monkeypatch.setattr(tree, "space", usage)
    rig.censuses = Censuses(rig.node)
    rig.space = Space(rig.node, rig.censuses)
    rig.space.add(rig.mount)
    return rig


async def fill(world, size):
    for duty in (world.space.sampler.sample, world.space.find_users, world.space.announce_in_time):
        world.time.start(duty)
    await world.time.passes(0.5)
    (world.shm / "data").write_bytes(bytes(size))


async def test_a_healthy_mount_raises_nothing(world):
    await fill(world, SIZE // 2)
    await world.time.passes(60)
    assert (world.kinds, world.view.gauges[world.mount.id].space.used) == ([], SIZE // 2)


async def test_a_rise_is_announced_once_with_its_segments_and_ends_with_them(world):
    await fill(world, SIZE)
    await world.time.passes(0.5)
    assert [(one["kind"], one["segments"]) for one in world.output.incidents] == [
        ("space_low", ["data"])
    ]
    await world.time.passes(60)
    (world.shm / "data").unlink()
    await world.time.passes(1)
    assert (world.kinds, world.view.conditions.active()) == (["space_low"], [])


async def test_an_incident_does_not_wait_long_for_processes_that_hang(world, monkeypatch):
    release, count = threading.Event(), world.censuses.count
    monkeypatch.setattr(world.censuses, "count", lambda *given: release.wait() and count(*given))
    await fill(world, SIZE)
    try:
        await world.time.passes(0.8, hung=1)
        assert world.kinds == []
        await world.time.passes(0.25, hung=1)
        assert world.kinds == ["space_low"]
    finally:
        release.set()
    await world.time.passes(1)
