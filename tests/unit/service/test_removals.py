"""A purge whose parts reach a busy daemon late, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from shmguard.config import Config
from shmguard.model.records import HOST, Entry, IpcObject, Logind, Mount, Process
from shmguard.policy.verdict import Role, Unlink
from shmguard.service import removals
from shmguard.watch.ipc_users import Users
from shmguard.watch.sysv import IpcWatch, Vanished

ALICE, LOGIND, PURGED_AT = 1500, Process(7), 1000.0
NODE = Mount((1, 1, 1), "/dev/shm", HOST, ())


class World:
    def __init__(self, monkeypatch):
        self.now, self.ipc, self.reported = PURGED_AT, IpcWatch(), []
        for reading in ("now", "wall"):
            monkeypatch.setattr(f"shmguard.clock.{reading}", lambda: self.now)
        loop = SimpleNamespace(timer=lambda *_: SimpleNamespace(soon=lambda: None))
        view = SimpleNamespace(gauges={}, logind=Logind())
        reporter = SimpleNamespace(report=self.reported.append)
        self.removals = removals.Removals(loop, view, None, self.ipc, reporter)

    def wait(self, seconds, *, looks=True):
        self.now += seconds
        if looks:
            self.ipc.looked_at = self.now
        self.removals.close_due()

    def file_goes(self):
        entry, family = Entry(None, ALICE, 0, 0), Config().families.match("torch_1_1")
        self.removals.add(Unlink(NODE, "torch_1_1", family, LOGIND, entry, 1, 0, Role.LOGIND))

    def semaphore_is_missed(self):
        item = IpcObject("sem", 3, "0", ALICE, ALICE, 0, (0,))
        self.ipc.vanished.append(Vanished(item, None, PURGED_AT - 0.1, self.now, Users([], [])))

    def logout_is_heard(self):
        self.removals.after_logout(LOGIND, ALICE, PURGED_AT)


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


def test_a_logout_that_is_heard_late_belongs_to_its_purge(world):
    world.file_goes()
    world.wait(2)
    world.logout_is_heard()
    world.wait(0.5)
    assert ["last logout" in one.to_json()["message"] for one in world.reported] == [True]


def test_a_purge_is_reported_even_if_no_logout_is_heard(world):
    world.file_goes()
    world.wait(4)
    assert ["last logout" in one.to_json()["message"] for one in world.reported] == [False]


def test_a_purge_of_sysv_objects_alone_is_reported_after_a_late_logout(world):
    world.semaphore_is_missed()
    world.wait(2)
    world.logout_is_heard()
    world.wait(0.5)
    assert [list(one.segments) for one in world.reported] == [["sysv-sem:3"]]


def test_a_logout_that_is_heard_too_late_reports_nothing_twice(world):
    world.file_goes()
    world.semaphore_is_missed()
    world.wait(4)
    world.logout_is_heard()
    world.wait(0.5)
    assert [list(one.segments) for one in world.reported] == [["torch_1_1", "sysv-sem:3"]]


def test_a_purge_waits_for_a_late_look_at_the_sysv_objects(world):
    world.file_goes()
    world.logout_is_heard()
    world.wait(2, looks=False)
    world.semaphore_is_missed()
    world.wait(0.1)
    assert [list(one.segments) for one in world.reported] == [["torch_1_1", "sysv-sem:3"]]
