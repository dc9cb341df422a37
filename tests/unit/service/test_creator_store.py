"""When the makers of segments are saved."""

import pytest

from shmguard.act import files
from shmguard.service import creator_store
from shmguard.service.duties import Alarm


@pytest.fixture
def saves(rig, monkeypatch):
    saves, write, rig.cost = [], files.write, 0.0

    def note(*arguments):
        saves.append(rig.time.passed)
        rig.time.compute(rig.cost)
        write(*arguments)

    monkeypatch.setattr(files, "write", note)
    rig.stop, rig.has_stopped = Alarm(), False
    return saves


async def keep(rig):
    await creator_store.keep(rig.node, rig.state, rig.stop)
    rig.has_stopped = True


async def test_a_change_is_saved_soon_and_once(rig, saves):
    rig.time.start(keep, rig)
    await rig.time.passes(61)
    rig.node.ledger.last_shared = 1.0
    await rig.time.passes(60)
    assert saves == [62]


async def test_a_dear_save_puts_the_next_off_but_not_the_last(rig, saves):
    rig.time.start(keep, rig)
    rig.cost = 1.0
    for second in range(1, 600):
        rig.node.ledger.last_shared = second
        await rig.time.passes(1)
    assert saves == pytest.approx([2, 504], abs=2)
    rig.stop.ring()
    await rig.time.passes()
    assert (len(saves), rig.has_stopped) == (3, True)


async def test_a_save_that_failed_is_tried_again_and_logged_once(rig, saves, caplog):
    rig.state.touch()
    rig.time.start(keep, rig)
    await rig.time.passes()
    rig.node.ledger.last_shared = 1.0
    await rig.time.passes(5)
    rig.state.unlink()
    await rig.time.passes(60)
    assert (saves, len(caplog.messages)) == ([2, 4, 6], 1)
    assert (rig.state / "creators.json").exists()
