"""How a part of the daemon is shown as failing."""

import threading
import time
from functools import partial

from shmguard.config import Config
from shmguard.logind import signals
from shmguard.service import loop
from shmguard.service.logouts import LogoutListener
from shmguard.watch.view import View
from support.waiting import wait_for


def test_a_part_that_hangs_is_shown_as_down_until_it_answers(monkeypatch):
    monkeypatch.setattr(loop, "_HUNG_SECONDS", 0.1)
    parts, release = loop.Parts({}), threading.Event()
    loop.Worker(parts, "mounts", lambda: release.wait() and 3600).start()
    wait_for(lambda: parts.note_hangs() and parts.up == {"mounts": False})
    release.set()
    wait_for(lambda: parts.note_hangs() and parts.up == {"mounts": True})


def test_only_the_step_that_failed_can_bring_its_part_back():
    def divide(by):
        return 1 / by

    parts = loop.Parts({})
    parts.run("sweep", partial(divide, 0))
    parts.run("sweep", lambda: None)
    assert parts.up == {"sweep": False}
    parts.run("sweep", partial(divide, 1))
    assert parts.up == {"sweep": True}


def test_another_step_does_not_hide_a_hang(monkeypatch):
    monkeypatch.setattr(loop, "_HUNG_SECONDS", 0.01)
    parts, release = loop.Parts({}), threading.Event()
    loop.Worker(parts, "census", lambda: release.wait() and 3600).start()
    wait_for(lambda: parts.note_hangs() and parts.up == {"census": False})
    parts.run("census", time.time)
    assert parts.up == {"census": False}
    release.set()


def test_time_spent_blocked_earns_a_worker_no_rest():
    costs = []

    def step():
        time.sleep(0.01)
        return 3600

    def rest(cost):
        costs.append(cost)
        return 0

    loop.Worker(loop.Parts({}), "census", step, rest, cpu_time=lambda: 0.0).start()
    assert wait_for(lambda: costs) == [0.0]


def test_a_listener_that_crashes_is_shown_as_down_and_started_again(monkeypatch):
    def crash():
        yield None
        raise IndexError("a message that nobody expected")

    def work():
        yield signals.Signal("SessionRemoved", 0, 0.0)

    runs, view = [crash(), work()], View(Config(), None)
    monkeypatch.setattr(signals, "listen", lambda _: runs.pop(0))
    parts, heard = loop.Parts({}), []
    listener = LogoutListener(parts, view, lambda: heard.append("logout"), None, None, lambda: None)
    states = [(parts.run("logind", listener._step), parts.up["logind"])[1] for _ in range(3)]
    assert (states, heard) == ([True, False, True], ["logout"])
