"""Looks for mounts whenever the kernel says that a container may be starting."""

import contextlib
import select
from collections.abc import Callable
from math import inf

import trio

from shmguard import clock
from shmguard.linux.execs import Execs
from shmguard.service.duties import Alarm, metered, until_tick
from shmguard.watch.mounts import Found, MountFinder

_GATHER_SECONDS = 0.025  # a node can run thousands of programs a second
_BUSY_SECONDS = 0.5  # between looks while processes start, if the kernel tells of no exec
_START_SECONDS = 3.0  # from a runtime's mount on the host to the container's first process


class Mounts:
    def __init__(self, finder: MountFinder, adopt: Callable[[Found], None], started: Alarm) -> None:
        self._finder, self._adopt, self._started = finder, adopt, started
        self.host_seen_at = -inf  # what was true then has been adopted
        self._signs, self._execs = select.epoll(), None
        for table in (finder.tables.own, finder.tables.init):
            if table.fd is not None:
                # Always readable, so each change is an edge. POLLPRI is lost to whoever asks first.
                self._signs.register(table.fd, select.EPOLLIN | select.EPOLLET)
        if finder.finds_private:
            with contextlib.suppress(OSError):  # then the mount tables alone tell of a start
                self._execs = Execs()
                self._signs.register(self._execs, select.EPOLLIN)

    async def follow(self) -> None:
        finder, execs, adopted, start_expected_until = self._finder, self._execs, None, -inf
        budget = clock.Budget(rate=0.15, burst=0.05)  # of CPU: users choose how much there is
        is_told = True
        while True:
            if is_told or clock.now() >= finder.due or finder.has_changed():
                found = await metered(budget, lambda: finder.find({*execs.read()} if execs else ()))
                if found is not adopted:
                    self._adopt(adopted := found)
                if finder.started:
                    self._started.ring()
            self.host_seen_at = finder.host_seen_at

            pause = until_tick(_BUSY_SECONDS if finder.sees_starts and not execs else 1.0)
            if clock.now() < start_expected_until:
                pause = 2 * _GATHER_SECONDS
            rested_at = clock.now() + max(_GATHER_SECONDS, budget.seconds_until())
            with trio.move_on_at(min(clock.now() + pause, finder.due)):
                await trio.lowlevel.wait_readable(self._signs.fileno())
            if clock.now() < rested_at:
                await trio.sleep_until(rested_at)
            signs = {fd for fd, _ in self._signs.poll(0)}
            if (is_told := bool(signs)) and signs != {execs and execs.fileno()}:
                finder.tables.note_change()
                if finder.finds_private and not execs:
                    start_expected_until = clock.now() + _START_SECONDS
