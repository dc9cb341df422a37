"""How long a sweep waits. What it takes is tested on a node, in tests/system/act."""

import os
import subprocess
from collections import deque
from types import SimpleNamespace

import pytest

from shmguard import clock
from shmguard.act import files, guard, sweep
from shmguard.model.records import Logind
from shmguard.service.account import Account
from shmguard.service.census import Censuses
from shmguard.service.sweeps import Sweeps

pytestmark = pytest.mark.privileged

UID = 61_500  # whom no other test uses
TEN_MINUTES = 600


@pytest.fixture
def world(rig, tmp_path, monkeypatch):
    """The user has left a file."""
    monkeypatch.setattr(sweep, "SWEEPS_DIR", tmp_path / "sweeps")
    monkeypatch.setattr(files, "LOGIND_LOCK", tmp_path / "lock")
    monkeypatch.setattr(guard, "logind_would_purge", lambda _: True)
    rig.view.census, rig.node.lock = object(), SimpleNamespace(guards=lambda: True)
    assert rig.view.config.sweep_after == TEN_MINUTES
    rig.sweeps = Sweeps(rig.node, None, Account(rig.node, deque(), Censuses(rig.node)))
    rig.file, rig.swept = rig.shm / "psm_0123abcd", []
    rig.file.write_text("x")
    os.chown(rig.file, UID, UID)

    def note(plan):
        rig.swept.append((rig.time.passed, list(plan.now.files)))
        sweep.cancel(UID)

    monkeypatch.setattr(rig.sweeps, "_sweep", note)
    monkeypatch.setattr(rig.sweeps, "_users", lambda _: [])
    # With exit records it need not look ten times a second.
    monkeypatch.setattr(type(rig.node.processes), "hears_exits", True)
    return rig


async def log_out(world):
    world.time.start(world.sweeps.sweep)
    await world.time.passes(100)
    world.sweeps.user_removed(UID, clock.wall(), Logind())


async def test_it_comes_when_the_user_has_been_gone_for_the_whole_wait(world):
    await log_out(world)
    await world.time.passes(TEN_MINUTES - 1)
    assert (world.swept, world.view.sweeps_owed) == ([], 1)
    await world.time.passes(3600)
    assert (world.swept, world.view.sweeps_owed) == ([(100 + TEN_MINUTES, [world.file.name])], 0)


async def test_the_wait_begins_only_when_the_users_last_process_has_ended(world):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=UID) as job:
        await log_out(world)
        await world.time.passes(TEN_MINUTES + 5)
        job.kill()
    assert (world.kinds, world.swept) == (["purge_prevented"], [])
    await world.time.passes(TEN_MINUTES + 5)
    assert [at for at, _ in world.swept] == [100 + 2 * TEN_MINUTES + 10]


async def test_a_file_that_is_opened_meanwhile_waits_anew(world):
    await log_out(world)
    await world.time.passes(295)
    world.file.open().close()
    await world.time.passes(3600)
    assert [at for at, _ in world.swept] == [100 + 300 + TEN_MINUTES]
