"""All that hurry for a purge do so at logind's UserStopDelaySec, on a clock that the test moves."""

import contextlib
from types import SimpleNamespace as Fake

import pytest

from shmguard.config import Config
from shmguard.logind import signals
from shmguard.model.records import Logind
from shmguard.service.ipc_loop import IpcLoop
from shmguard.service.logouts import LogoutListener
from shmguard.service.loop import Parts
from shmguard.watch.view import View

INFINITE = (2**64 - 1) / 1e6


class World:
    def __init__(self, monkeypatch, stop_delay):
        self.now, self.searches = 0.0, []
        monkeypatch.setattr("shmguard.clock.now", lambda: self.now)
        view = View(Config(), None, logind=Logind(None, remove_ipc=True, stop_delay=stop_delay))
        search = Fake(expire=lambda: self.searches.append(self.now))
        watch = Fake(look=lambda: None, objects=[], creators={}, is_empty=False, search=search)
        self.ipc = IpcLoop(Fake(parts=Parts({})), view, watch, None, None, lambda: True)

        quiet = Fake(
            filter=lambda *_, **__: contextlib.nullcontext(), recv_until_filtered=self.wait
        )
        bus = Fake(connection=quiet, call=lambda *_: None, logind_owner=str, close=str)
        monkeypatch.setattr(signals, "Bus", lambda: bus)
        self.listener = LogoutListener(Parts({}), view, self.ipc.session_ended, None, None, str)
        self.listener._step()  # connects

    def wait(self, _, timeout):
        self.waited = timeout
        raise TimeoutError

    def log_out(self, at):
        self.now = at
        self.listener._pass_on("SessionRemoved", 0, 0.0)

    def pauses(self, at):
        """Of the look at SysV objects, and of the wait for logind's signals."""
        self.now = at
        self.listener._step()
        return self.ipc._step(), self.waited


HURRIED, AT_REST = (0.2, 0.05), (1.0, 1.0)


@pytest.mark.parametrize("stop_delay", [0, 10, 120, 7200])
def test_they_hurry_when_the_delay_runs_out_and_then_rest(monkeypatch, stop_delay):
    world = World(monkeypatch, stop_delay)
    world.log_out(at=10_000)
    assert [world.pauses(10_000 + stop_delay + late) for late in (0, 10)] == [HURRIED] * 2
    assert world.searches[-1] == 10_000 + stop_delay
    assert world.pauses(10_020 + stop_delay) == AT_REST


def test_each_logout_has_its_own_time_and_they_rest_in_between(monkeypatch):
    world = World(monkeypatch, 120)
    world.log_out(at=1000)
    world.log_out(at=1060)
    times = 1061, 1100, 1120, 1150, 1180
    assert [world.pauses(at) for at in times] == [HURRIED, AT_REST, HURRIED, AT_REST, HURRIED]


def test_an_infinite_delay_hurries_only_for_a_user_who_is_terminated(monkeypatch):
    world = World(monkeypatch, INFINITE)
    world.log_out(at=1000)
    assert [world.pauses(at) for at in (1001, 1020)] == [HURRIED, AT_REST]
