"""A purge whose parts reach a busy daemon late, on a clock that the test moves."""

import pytest

from shmguard import clock
from shmguard.config import Config
from shmguard.model.records import HOST, Entry, IpcObject, Mount, Process
from shmguard.policy.verdict import Role, Unlink
from shmguard.service import removals
from shmguard.watch.ipc_users import Users
from shmguard.watch.sysv import Vanished

ALICE, LOGIND = 1500, Process(7)
NODE = Mount((1, 1, 1), "/dev/shm", HOST, ())


class World:
    def __init__(self, rig):
        self.time, self.ipc, self.reported = rig.time, rig.node.ipc, []
        self.purged_at, self.purged_on_the_wall = clock.now(), clock.wall()
        rig.node.reporter.listeners.append(self.reported.append)
        self.removals, self.is_started = removals.Removals(rig.node), False

    async def wait(self, seconds, *, looks=True):
        if not self.is_started:
            self.is_started = True
            self.time.start(self.removals.report_when_over)
        if looks:
            self.ipc.looked_at = clock.now() + seconds
        await self.time.passes(seconds)

    def file_goes(self):
        entry, family = Entry(None, ALICE, 0, 0), Config().families.match("torch_1_1")
        self.removals.add(Unlink(NODE, "torch_1_1", family, LOGIND, entry, 1, 0, Role.LOGIND))

    def semaphore_is_missed(self):
        item = IpcObject("sem", 3, "0", ALICE, ALICE, 0, (0,))
        times = self.purged_at - 0.1, clock.now()
        self.ipc.vanished.append(Vanished(item, None, *times, Users([], [])))

    def logout_is_heard(self):
        self.removals.after_logout(LOGIND, ALICE, self.purged_on_the_wall)


@pytest.fixture
def world(rig):
    return World(rig)


async def test_a_logout_that_is_heard_late_belongs_to_its_purge(world):
    world.file_goes()
    await world.wait(2)
    world.logout_is_heard()
    await world.wait(0.6)
    assert ["last logout" in one.to_json()["message"] for one in world.reported] == [True]


async def test_a_purge_is_reported_even_if_no_logout_is_heard(world):
    world.file_goes()
    await world.wait(4)
    assert ["last logout" in one.to_json()["message"] for one in world.reported] == [False]


async def test_a_purge_of_sysv_objects_alone_is_reported_after_a_late_logout(world):
    world.semaphore_is_missed()
    await world.wait(2)
    world.logout_is_heard()
    await world.wait(0.6)
    assert [list(one.segments) for one in world.reported] == [["sysv-sem:3"]]


async def test_a_logout_that_is_heard_too_late_reports_nothing_twice(world):
    world.file_goes()
    world.semaphore_is_missed()
    await world.wait(4)
    world.logout_is_heard()
    await world.wait(0.6)
    assert [list(one.segments) for one in world.reported] == [["torch_1_1", "sysv-sem:3"]]


async def test_a_purge_waits_for_a_late_look_at_the_sysv_objects(world):
    world.file_goes()
    world.logout_is_heard()
    await world.wait(2, looks=False)
    world.semaphore_is_missed()
    await world.wait(0.2)
    assert [list(one.segments) for one in world.reported] == [["torch_1_1", "sysv-sem:3"]]
