"""When the configuration file is looked at, and what a bad one leaves in force."""

import pytest

from shmguard.errors import ShmguardError
from shmguard.service.settings import ConfigFile, Settings


@pytest.fixture
def world(rig, tmp_path):
    rig.file = tmp_path / "config.yaml"
    rig.file.write_text("leaks: {min_age: 1h}")
    file = ConfigFile(rig.file, rig.state, None)
    file.accept(file.load())

    def warn(warning):
        rig.view.warnings = {"config": warning} if warning else {}

    rig.settings = Settings(rig.node, file, warn, lambda _: None)
    return rig


async def edit(world, text):
    world.time.start(world.settings.keep)
    await world.time.passes(1)
    world.file.write_text(text)


async def test_a_bad_edit_is_warned_of_with_no_reload_until_it_is_undone(world):
    await edit(world, "leaks: {min_age: soon}")
    await world.time.passes(30)
    assert "a reload would fail" in world.view.warnings["config"]
    world.file.write_text("leaks: {min_age: 1h}")
    await world.time.passes(30)
    assert (world.view.warnings, world.view.config.leak_min_age) == ({}, 3600)


async def test_a_good_edit_waits_for_a_reload_but_a_new_keep_does_not(world):
    await edit(world, "leaks: {min_age: 2h, keep: [weights]}")
    await world.time.passes(30)
    assert (world.view.config.leak_min_age, "weights" in world.view.config.leak_keep) == (
        3600,
        True,
    )
    world.settings.reload_soon()
    await world.time.passes()
    assert world.view.config.leak_min_age == 7200


async def test_a_reload_that_fails_keeps_what_the_bad_file_may_mean_at_once(world):
    await edit(world, "leaks: {min_age: soon, keep: [weights]}")
    with pytest.raises(ShmguardError, match="the old one stays"):
        await world.settings.reload()
    assert (world.view.config.leak_min_age, "weights" in world.view.config.leak_keep) == (
        3600,
        True,
    )


def test_a_file_is_judged_as_it_was_read_though_it_is_mended_just_after(tmp_path, monkeypatch):
    path = tmp_path / "config.yaml"
    path.write_text("")
    as_it_was = [(path, b"leaks: {kep: [weights]}")]
    file = ConfigFile(path, tmp_path / "state", None)
    with monkeypatch.context() as patch:
        patch.setattr("shmguard.service.settings.read", lambda _: as_it_was)
        assert "unknown key leaks.kep" in str(file.fault())
    assert (file.fault(), file.in_force.leak_keep) == (None, ())
