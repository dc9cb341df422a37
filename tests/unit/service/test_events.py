"""How often the kernel's queue is read."""

import pytest

from shmguard.service.census import Censuses
from shmguard.service.events import Events
from shmguard.service.removals import Removals
from shmguard.service.space import Space
from shmguard.service.unlinks import Unlinks


@pytest.fixture
def world(rig, monkeypatch):
    node, read, rig.reads = rig.node, rig.source.read, []
    monkeypatch.setattr(rig.source, "read", lambda: rig.reads.append(rig.time.passed) or read())
    space = Space(node, censuses := Censuses(node))
    rig.events = Events(node, rig.source, Unlinks(node, Removals(node)), space, censuses)
    rig.events.adopt(rig.view.found)
    rig.names = node.ledger.indexes[rig.mount.id].top.entries
    return rig


async def start(world):
    world.time.start(world.events.follow)
    world.time.start(world.events.scan)
    await world.time.passes(1)
    world.reads.clear()


async def test_a_quiet_mount_wakes_nothing_and_one_event_is_read_at_once(world):
    await start(world)
    await world.time.passes(3600)
    assert world.reads == []
    (world.shm / "new").touch()
    await world.time.passes()
    assert list(world.names) == ["new"]


async def test_a_stream_of_events_is_read_in_ever_larger_batches(world):
    await start(world)
    for number in range(400):
        (world.shm / str(number)).touch()
        await world.time.passes(0.005)
    assert 20 <= sum(at > 2 for at in world.reads) <= 30  # with those of the rechecks
    await world.time.passes(0.05)
    assert len(world.names) == 400
