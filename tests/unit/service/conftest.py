"""An `async def` test runs on a clock that only it moves. Files and processes are real."""

import inspect
import os
import time
from pathlib import Path

import pytest
import trio
import trio.testing

from shmguard import clock
from shmguard.config import Config
from shmguard.linux import procfs, tree
from shmguard.linux.inotify import Inotify
from shmguard.model.records import HOST, Mount
from shmguard.service.duties import Supervisor
from shmguard.service.node import Node
from shmguard.service.node_lock import NodeLock
from shmguard.service.recorder import Recorder
from shmguard.service.reporter import Reporter
from shmguard.watch.ledger import Ledger
from shmguard.watch.mounts import Found
from shmguard.watch.processes import Processes
from shmguard.watch.sysv import IpcWatch
from shmguard.watch.view import View
from support.process import children
from support.waiting import TIMEOUT_SECONDS

START = 3000.0  # on every tick


class Time:
    def __init__(self, monkeypatch):
        self.clock, self.nursery, self.cpu = trio.testing.MockClock(), None, 0.0
        self.clock.jump(START)
        wall = time.time() - START
        monkeypatch.setattr(clock, "now", self.clock.current_time)
        monkeypatch.setattr(clock, "wall", lambda: wall + clock.now())
        monkeypatch.setattr(clock, "uptime", lambda: clock.wall() - clock.BOOT_TIME)
        monkeypatch.setattr(clock, "sleep", self.clock.jump)
        for reading in ("cpu", "thread_cpu"):
            monkeypatch.setattr(clock, reading, lambda: self.cpu)

    @property
    def passed(self):
        return clock.now() - START

    def compute(self, seconds):
        self.cpu += seconds
        self.clock.jump(seconds)

    def start(self, duty, *arguments):
        self.nursery.start_soon(duty, *arguments)

    async def passes(self, seconds=0.0, *, hung=0):
        """From each deadline to the next, once all is done but so many threads that hang."""
        until = clock.now() + seconds
        while await self._is_still(hung) and clock.now() < until:
            step = trio.lowlevel.current_statistics().seconds_to_next_deadline
            self.clock.jump(max(0, min(step, until - clock.now())))

    async def _is_still(self, hung):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        await trio.testing.wait_all_tasks_blocked()
        while trio.testing.active_thread_count() > hung:
            assert time.monotonic() < deadline, "a thread does not return"
            await trio.testing.wait_all_tasks_blocked(0.001)
        return True


@pytest.fixture
def time_(monkeypatch):
    return Time(monkeypatch)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, given = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None

    async def run():
        async with trio.open_nursery() as given["time_"].nursery:
            await test(**{name: given[name] for name in inspect.signature(test).parameters})
            given["time_"].nursery.cancel_scope.cancel()

    trio.run(run, clock=given["time_"].clock)
    return True


class Output:
    failing = False

    def __init__(self):
        self.incidents = []
        self.incident = self.incidents.append

    def drain(self, _):
        return True


class Rig:
    """A daemon's parts around one directory, with no duty running yet."""

    def __init__(self, time_, root: Path):
        self.time, self.shm, self.state = time_, root / "shm", root / "state"
        self.shm.mkdir()
        route = "/", str(self.shm)
        self.mount = Mount(tree.identify_at(*route), "/dev/shm", HOST, (route,), whole=False)
        view = self.view = View(Config(), Found({self.mount.id: self.mount}, (), ()))
        self.source, self.output, processes = Inotify(), Output(), Processes()
        view.ledger = Ledger(self.source, processes, view.config.families)
        recorder, lock = Recorder(view, self.state), NodeLock(view, is_service=False)
        reporter = Reporter(view, self.output, recorder)
        self.node = Node(view, view.ledger, processes, IpcWatch(), lock, reporter, recorder, False)
        self.supervisor = Supervisor(view.parts_up)

    @property
    def kinds(self):
        return [incident["kind"] for incident in self.output.incidents]


@pytest.fixture
def rig(time_, tmp_path, monkeypatch):
    monkeypatch.setattr(procfs, "pids", lambda: children(os.getpid()))  # and no other test's
    rig = Rig(time_, tmp_path)
    yield rig
    rig.source.close()
