"""Who counts as running just before a purge, on a clock that the test moves."""

from types import SimpleNamespace as Fake

import pytest

from shmguard.logind import countdown
from shmguard.model.records import Logind, Process
from shmguard.service import at_risk

JOB = Process(11)


class World:
    """A job needs the file `data`, and its user has just logged out."""

    def __init__(self, monkeypatch, stop_delay=10):
        self.now, self.running = 0.0, {JOB}
        monkeypatch.setattr("shmguard.clock.now", lambda: self.now)
        monkeypatch.setattr(at_risk, "jobs_by_name", lambda _: {"data": [JOB]})
        monkeypatch.setattr(at_risk.Processes, "alive", self.running.intersection)
        logind = Logind(None, remove_ipc=True, stop_delay=stop_delay)
        loop = Fake(timer=lambda *_: Fake(soon=lambda: None))
        view = Fake(census=Fake(started=0), logind=logind, countdown=countdown.Countdown())
        self.at_risk = at_risk.AtRisk(loop, view)
        view.countdown.start(stop_delay)
        self.at_risk.session_ended()

    def wait(self, seconds):
        for _ in range(round(seconds / 0.2)):
            self.now += 0.2
            self.pause = self.at_risk._look()


@pytest.mark.parametrize("stop_delay", [1, 10, 120, 7200])
def test_a_job_counts_for_a_moment_after_its_end_whatever_loginds_delay(monkeypatch, stop_delay):
    world = World(monkeypatch, stop_delay)
    world.wait(stop_delay)
    world.running.clear()
    world.wait(0.2)
    assert (world.at_risk.users_of("data"), world.at_risk.users_of("other")) == ([JOB], [])
    world.wait(0.2)
    assert world.at_risk.users_of("data") == []


def test_a_look_from_before_a_stall_proves_nothing(monkeypatch):
    world = World(monkeypatch)
    world.wait(2)
    world.now += 8
    assert world.at_risk.users_of("data") == []


def test_the_looks_end_once_no_purge_can_follow(monkeypatch):
    world = World(monkeypatch)
    world.wait(30)
    assert world.pause > 60
