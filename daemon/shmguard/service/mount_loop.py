"""Runs the mount finder in a thread, whenever the kernel says that a container may be starting."""

import contextlib
import select
from collections.abc import Callable
from functools import partial

from shmguard import clock
from shmguard.linux.execs import Execs
from shmguard.service.loop import Loop, Worker
from shmguard.watch.mounts import Found, MountFinder

_BUSY_SECONDS, _CALM_SECONDS = 0.5, 1.0  # between looks that no event has asked for
_GATHER_SECONDS = 0.025  # a node can run thousands of programs a second
_START_SECONDS = 3.0  # from a runtime's mount on the host to the container's first process
_CPU_SHARE = 0.15
_BURST_SECONDS = 0.05  # of CPU, spent without rest


class MountLoop:
    def __init__(self, loop: Loop, finder: MountFinder, adopt: Callable[[Found], None]) -> None:
        self._loop, self._finder, self._adopt = loop, finder, adopt
        self.listeners: list[Callable[[Found], None]] = []  # called in this thread
        self._found: Found | None = None
        self.host_seen_at = float("-inf")  # what was true then has been posted to the loop
        self._looked_at = self._start_expected_until = self._paid_at = float("-inf")
        self._poller, self._execs = select.poll(), None
        for table in (finder.tables.own, finder.tables.init):
            if table.fd is not None:
                self._poller.register(table.fd, select.POLLPRI)
        if finder.finds_private:
            with contextlib.suppress(OSError):  # then the mount tables alone tell of a start
                self._execs = Execs()
                self._poller.register(self._execs, select.POLLIN)
        self.worker = Worker(loop.parts, "mounts", self._step)

    def _step(self) -> float:
        self._wait()
        began = clock.thread_cpu()
        found = self._finder.find(set(self._execs.read()) if self._execs else ())
        if found is not self._found:
            self._found = found
            self._loop.post("mounts", partial(self._adopt, found))
            for listener in self.listeners:
                listener(found)
        self.host_seen_at = self._finder.host_seen_at
        # Users choose how much there is to find, so what it cost is paid for with rest.
        self._looked_at = now = clock.now()
        self._paid_at = max(self._paid_at, now) + (clock.thread_cpu() - began) / _CPU_SHARE
        return 0.0

    def _wait(self) -> None:
        finder, now = self._finder, clock.now()
        pause = _BUSY_SECONDS if finder.sees_starts and not self._execs else _CALM_SECONDS
        if now < self._start_expected_until:
            pause = 2 * _GATHER_SECONDS
        timeout = max(0.0, min(pause, finder.due - now))
        if any(event & select.POLLPRI for _, event in self._poller.poll(1000 * timeout)):
            finder.tables.note_change()
            if finder.finds_private and not self._execs:
                self._start_expected_until = clock.now() + _START_SECONDS
        rested = max(self._looked_at + _GATHER_SECONDS, self._paid_at - _BURST_SECONDS / _CPU_SHARE)
        if (left := rested - clock.now()) > 0:
            clock.sleep(left)
