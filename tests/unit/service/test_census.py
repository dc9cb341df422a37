"""When a census is taken, and who pays for it."""

from dataclasses import replace

import pytest

from shmguard.model.records import Logind
from shmguard.service import census
from shmguard.service.census import ROOT, Censuses

ALICE, BOB = 1500, 1501


@pytest.fixture
def world(rig, monkeypatch):
    """Each census is real, and takes `cost` seconds of CPU."""
    real, rig.began, rig.cost = census.take_census, [], 0.0

    def take(*arguments, **options):
        rig.began.append(rig.time.passed)
        found = real(*arguments, **options)
        rig.time.compute(rig.cost)
        return found

    monkeypatch.setattr(census, "take_census", take)
    monkeypatch.setattr(census, "ask_logind", Logind)
    rig.censuses = Censuses(rig.node)
    return rig


async def start(world):
    world.time.start(world.censuses.take)
    await world.time.passes()
    world.began.clear()


async def ask(world, *uids):
    """Whether a census began at once."""
    before = len(world.began)
    for uid in uids:
        world.time.start(world.censuses.refresh, 3600, uid)
    await world.time.passes(0.5)
    return len(world.began) - before


async def test_all_who_ask_together_share_a_census_that_began_after_they_asked(world):
    await start(world)
    (world.shm / "new").write_text("x")
    assert await ask(world, ROOT, ALICE, BOB) == 1
    assert [segment.name for segment in world.view.census.summary] == ["new"]


async def test_a_user_who_has_spent_their_share_holds_up_nobody_else(world):
    world.view.config = replace(world.view.config, census_interval=3600)
    await start(world)
    world.cost = 20
    await ask(world, ALICE)
    world.cost = 0
    await world.time.passes(1)
    assert [await ask(world, uid) for uid in (ALICE, BOB)] == [0, 1]


async def test_changes_get_a_share_of_a_core_and_root_waits_for_none(world):
    world.view.config = replace(world.view.config, census_interval=3600)
    await start(world)
    world.cost = 0.75
    for _ in range(60):
        world.censuses.note_change()
        await world.time.passes(1)
    assert world.began == pytest.approx([0, 50.75], abs=0.01)
    assert await ask(world, ROOT) == 1


@pytest.mark.parametrize(("cost", "pause"), [(0.01, 30), (0.2, 120), (25, 600)])
async def test_a_dear_census_comes_less_often(world, cost, pause):
    await start(world)
    world.cost = cost
    await world.time.passes(31 + cost + pause)
    assert world.began == pytest.approx([30, 30 + cost + pause], abs=1)


async def test_a_new_interval_counts_from_the_reload(world):
    await start(world)
    world.view.config = replace(world.view.config, census_interval=5)
    world.node.reloaded.tell()
    await world.time.passes(10)
    assert world.began == [0, 5, 10]


async def test_a_reload_that_changes_nothing_starts_one_too(world):
    await start(world)
    world.view.config = replace(world.view.config)
    world.node.reloaded.tell()
    await world.time.passes(10)
    assert world.began == [0]
