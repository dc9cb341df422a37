"""When refusals are one failure, and what becomes of the fills around them."""

import os
from dataclasses import replace

import pytest

from shmguard.linux import tree
from shmguard.model.records import Space as Usage
from shmguard.service.census import Censuses
from shmguard.service.events import Events
from shmguard.service.removals import Removals
from shmguard.service.space import Space
from shmguard.service.unlinks import Unlinks

MIB = 2**20
SIZE = 8 * MIB


class World:
    """The directory passes for a mount of SIZE, of which `used` is in use."""

    def __init__(self, rig, monkeypatch):
        self.rig, self.passes, self.used, self._made = rig, rig.time.passes, 0, 0
        monkeypatch.setattr(tree, "space", lambda _: replace(Usage(SIZE, 0, 99, 2), used=self.used))
        node = rig.node
        self.space = Space(node, censuses := Censuses(node))
        self._events = Events(node, rig.source, Unlinks(node, Removals(node)), self.space, censuses)

    async def start(self):
        self._events.adopt(self.rig.view.found)
        self.rig.time.start(self._events.follow)
        space = self.space
        for duty in (space.sampler.sample, space.find_users, space.announce_in_time):
            self.rig.time.start(duty)
        self.rig.time.start(space.refusals.report_in_time)
        await self.passes(1)

    def leave_empty(self, size):
        self._made += 1
        (path := self.rig.shm / f"torch_{os.getpid()}_7000{self._made}").touch()
        os.truncate(path, size)

    @property
    def told(self):
        return [(one["kind"], one["severity"]) for one in self.rig.output.incidents]


@pytest.fixture
def world(rig, monkeypatch):
    return World(rig, monkeypatch)


async def test_a_retry_loop_is_one_failure_until_it_pauses(world):
    await world.start()
    for _ in range(30):
        world.leave_empty(2 * SIZE)
        await world.passes(1)
        assert world.told == [("refused", "warning")]
    await world.passes(10)
    world.leave_empty(2 * SIZE)
    await world.passes(0.1)
    assert world.space.catch_up()
    await world.passes(0.5)
    assert (len(world.told), world.space.catch_up()) == (2, False)


@pytest.mark.parametrize(("before", "kinds"), [(5 * MIB, ["refused"]), (2 * MIB, [])])
async def test_an_empty_file_is_judged_by_the_room_that_it_had(world, before, kinds):
    world.used = before
    await world.start()
    world.used = 0
    world.leave_empty(5 * MIB)
    await world.passes(2)
    assert world.rig.kinds == kinds


async def test_a_suspect_file_counts_if_its_mount_ends_before_the_next_look(world):
    world.used = 5 * MIB
    await world.start()
    world.used = 0
    world.leave_empty(5 * MIB)
    await world.passes(0.1)
    world.space.drop(world.rig.mount.id)
    await world.passes(0.6)
    assert world.rig.kinds == ["refused"]


async def test_after_a_refusal_only_a_fill_that_lasts_is_told(world):
    await world.start()
    world.leave_empty(2 * SIZE)
    for used in 8 * [SIZE, 0]:
        await world.passes(0.3)
        world.used = used
    assert world.told == [("refused", "warning")]
    world.used = SIZE
    await world.passes(2.5)
    assert world.told[1:] == [("space_low", "critical")]


async def test_a_fill_that_is_rolled_back_is_never_critical(world):
    await world.start()
    for percent in (50, 85, 96, 97, 98, 99, 100, 60, 0):
        world.used = SIZE * percent // 100
        world.space.sampler.touch(world.rig.mount.id)
        await world.passes(0.15)
    await world.passes(3)
    assert world.told == [("space_low", "warning")]
