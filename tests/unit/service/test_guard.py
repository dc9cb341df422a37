"""The guard's faults that a real logind cannot be made to show, with its files in a directory."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from shmguard.act import files, guard
from shmguard.act.audit import Trail
from shmguard.errors import ShmguardError
from shmguard.logind.bus import NO_ANSWER
from shmguard.logind.config import read_config
from shmguard.model.records import Logind
from shmguard.service import guard as keeper
from support.waiting import wait_for

PURGING = Logind(None, 77, 252, True)


class World:
    """A guard in mode protect, and a logind."""

    def __init__(self, rig, root, monkeypatch):
        self.rig, self.view, self.root, self.logind = rig, rig.view, root, PURGING
        self.records, self.looks, self.on_sighup = [], 0, self.obey
        for name in ("DROP_IN", "MARKER", "OVERRIDE"):
            monkeypatch.setattr(guard, name, root / getattr(guard, name).relative_to("/"))
        monkeypatch.setattr(files, "LOGIND_LOCK", root / "lock")
        monkeypatch.setattr(guard, "read_config", self.read_config)
        monkeypatch.setattr(guard, "SOURCES", [f"{root}{path}" for path in guard.SOURCES])
        monkeypatch.setattr(guard, "check_reload", lambda logind, _: logind.pid)
        monkeypatch.setattr(guard, "_send_sighup", lambda _: self.on_sighup())
        monkeypatch.setattr(keeper, "ask_remove_ipc", lambda: self.logind.remove_ipc)
        for module in (guard, keeper):
            monkeypatch.setattr(module, "ask_logind", self.ask)
        self.view.config = replace(self.view.config, guard_mode="protect")
        rig.node.reporter = SimpleNamespace(
            trail=lambda who: Trail(self.records.append, who),
            report=self.records.append,
            set_problems=lambda *_: None,
        )
        rig.node.lock = SimpleNamespace(guards=lambda: True)
        self._keeper = keeper.GuardKeeper(rig.node, lambda: None)

    def read_config(self, version=None, overlay=None):
        inside = {path.removeprefix(str(self.root)): text for path, text in (overlay or {}).items()}
        return read_config(self.root, version=version, overlay=inside)

    def ask(self):
        self.looks += 1
        return self.logind

    def obey(self):
        self.logind = replace(PURGING, remove_ipc=self.read_config().remove_ipc is not False)

    async def run(self, seconds):
        if not self._keeper.tried.is_set():
            self.rig.time.start(self.rig.supervisor.keep, "guard", self._keeper.keep)
        await self.rig.time.passes(seconds)

    def write_site(self, text):
        files.write(self.root / "etc/systemd/logind.conf.d/zzz.conf", f"[Login]\n{text}\n")

    @property
    def kinds(self):
        return [record.kind for record in self.records]


@pytest.fixture
def world(rig, tmp_path, monkeypatch):
    return World(rig, tmp_path, monkeypatch)


async def test_one_change_is_one_pair_of_records_and_a_quiet_node_is_seldom_asked(world):
    await world.run(10)
    assert world.kinds == ["change_started", "guard_changed"]
    assert {(one.cause, one.requested_by) for one in world.records} == {
        ("guard", "guard.mode: protect")
    }
    looks = world.looks
    await world.run(120)
    assert world.looks - looks == 2


async def test_a_logind_that_is_not_there_is_waited_for_and_not_polled(world, monkeypatch):
    world.logind, polls = Logind("logind is not running"), []
    monkeypatch.setattr(keeper, "ask_remove_ipc", lambda: polls.append(1))
    await world.run(30)
    assert len(polls) == 1
    world.logind = PURGING
    world.rig.node.logind_spoke.tell()
    await world.run(1)
    assert world.logind.remove_ipc is False


async def test_a_commands_change_just_after_a_look_is_not_recorded_again(world, monkeypatch):
    await world.run(10)
    real = files.changing_logind

    @contextlib.contextmanager
    def and_then_guard_off(seconds):
        with real(seconds):
            yield
        files.write(guard.OVERRIDE, "off\n")
        guard.DROP_IN.unlink()
        guard.MARKER.unlink()
        world.obey()

    with monkeypatch.context() as patch:
        patch.setattr(files, "changing_logind", and_then_guard_off)
        world.rig.node.reloaded.tell()
        await world.run(2)
    await world.run(10)
    assert (world.view.guard.state, world.kinds) == ("off", ["change_started", "guard_changed"])


async def test_the_marker_remembers_a_built_in_yes_but_not_the_sites(world):
    await world.run(2)
    assert guard.logind_would_purge(world.logind)

    guard.MARKER.unlink()
    files.write(world.root / "etc/systemd/logind.conf", "[Login]\nRemoveIPC=yes\n")
    world.logind = PURGING
    await world.run(70)
    assert guard.logind_would_purge(world.logind)
    (world.root / "etc/systemd/logind.conf").unlink()
    assert not guard.logind_would_purge(world.logind)


async def test_a_logind_that_takes_minutes_to_reload_keeps_the_drop_in(world):
    world.on_sighup = lambda: setattr(world, "logind", Logind(NO_ANSWER))
    await world.run(300)
    world.obey()
    await world.run(5)
    assert (world.view.guard.state, world.logind.remove_ipc) == ("protecting", False)
    assert world.kinds == ["change_started", "change_failed"]


async def test_a_look_that_fails_does_not_leave_the_last_state_standing(world, monkeypatch):
    await world.run(2)
    with monkeypatch.context() as patch:
        patch.setattr(files, "LOGIND_LOCK", guard.DROP_IN / "lock")
        await world.run(70)
    assert world.view.guard.state == "unknown"
    await world.run(2)
    assert world.view.guard.state == "protecting"
    assert world.kinds == ["change_started", "guard_changed"]


async def test_a_refusal_leaves_no_record_and_an_edit_is_tried_at_once(world):
    world.write_site("RemoveIPC=yes")
    await world.run(30)
    assert (world.view.guard.state, world.records) == ("failed", [])

    world.on_sighup = lambda: None
    world.write_site("")
    await world.run(2)
    assert "after a reload" in world.view.guard.reason
    world.on_sighup = world.obey
    await world.run(30)
    assert world.view.guard.state == "failed", "a logind that ignored a reload is left alone"
    world.write_site("RemoveIPC=no")
    await world.run(2)
    assert world.view.guard.state == "not_needed"


async def test_a_drop_in_that_cannot_be_written_leaves_no_marker_and_few_records(world):
    guard.DROP_IN.parent.parent.mkdir(parents=True)
    guard.DROP_IN.parent.touch()
    await world.run(150)
    assert "cannot be written" in world.view.guard.reason
    assert not guard.MARKER.exists()
    assert world.kinds == ["change_started", "change_failed"] * 5


async def test_a_lock_that_is_never_released_is_a_failure_and_no_hang(world):
    held = files.try_lock(files.LOGIND_LOCK)
    await world.run(2)
    assert "another process holds" in world.view.guard.reason
    with pytest.raises(ShmguardError, match="another process holds"), files.changing_logind():
        pass
    os.close(held)
    await world.run(2)
    assert world.view.guard.state == "protecting"


def test_a_reload_from_an_earlier_boot_is_not_taken_for_this_loginds(monkeypatch):
    asked = []
    monkeypatch.setattr(guard, "_start_of_logind", lambda _: 2000.0)
    monkeypatch.setattr(guard, "last_reload", lambda _: 1000.0)
    monkeypatch.setattr(guard, "ask", lambda _: {})
    monkeypatch.setattr(guard, "pending_edits", lambda *given: asked.append(given[2]) or ["Edit."])
    with pytest.raises(ShmguardError, match="pending edit"):
        guard.check_reload(PURGING, SimpleNamespace(broken=None))
    assert asked == [2000.0, 2000.0]


@pytest.fixture
def child(monkeypatch):
    monkeypatch.setattr(guard, "_start_of_logind", lambda _: time.time())
    with subprocess.Popen(["env", "--default-signal=HUP", "sleep", "60"]) as process:
        comm = Path(f"/proc/{process.pid}/comm")
        wait_for(lambda: comm.read_text() == "sleep\n")
        yield process
        process.kill()


def test_sighup_never_goes_to_a_pid_whose_process_ended_after_the_check(child, monkeypatch):
    def check_then_end(_):
        child.kill()
        child.wait()
        monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("it signalled a bare pid"))

    monkeypatch.setattr(guard, "_start_of_logind", check_then_end)
    with pytest.raises(ProcessLookupError):
        guard._send_sighup(child.pid)


@pytest.mark.parametrize("missing", [False, True])
def test_sighup_arrives_with_or_without_the_system_call(child, monkeypatch, missing):
    if missing:
        monkeypatch.setattr(guard, "_SYS_PIDFD_SEND_SIGNAL", 9999)  # gives ENOSYS
    guard._send_sighup(child.pid)
    assert child.wait(10) == -signal.SIGHUP
