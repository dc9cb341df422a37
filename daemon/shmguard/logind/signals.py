"""Listens for logouts."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from jeepney import HeaderFields, MatchRule

from shmguard import clock
from shmguard.logind.bus import BUS, BUS_ERRORS, LOGIND, MANAGER, Bus
from shmguard.logind.countdown import Countdown

_RETRY_SECONDS = 2.0
_LATENCY_SECONDS = 0.05  # the bus's delay, and the coarse clock that stamps files


class Signal(NamedTuple):
    # logind's UserRemoved, SessionRemoved or SessionNew; Changed for a new logind or user;
    # Connected or Lost for the bus.
    name: str
    uid: int
    not_before: float  # a signal carries no time, so this is when there was surely none yet


def listen(countdown: Countdown) -> Iterator[Signal | None]:
    """Never ends: a bus that is missing or restarts is tried again. None means a quiet moment."""
    while True:
        with contextlib.suppress(*BUS_ERRORS), contextlib.closing(Bus()) as bus:
            try:
                yield from _signals(bus, countdown)
            except BUS_ERRORS:
                yield Signal("Lost", 0, clock.wall())
        yield None
        clock.sleep(_RETRY_SECONDS)


def _signals(bus: Bus, countdown: Countdown) -> Iterator[Signal | None]:
    queue: deque[Any] = deque()
    empty_at = clock.wall()
    with bus.connection.filter(MatchRule(type="signal"), queue=queue):
        bus.call(BUS, "AddMatch", "s", f"type='signal',sender='{LOGIND}',interface='{MANAGER}'")
        bus.call(BUS, "AddMatch", "s", f"type='signal',member='NameOwnerChanged',arg0='{LOGIND}'")
        owner = bus.logind_owner()
        yield Signal("Connected", 0, empty_at)
        while True:
            # Short waits keep `empty_at` close to the moment of a logout.
            wait, began = countdown.pause(0.05, 1.0), clock.wall()
            try:
                message = bus.connection.recv_until_filtered(queue, timeout=wait)
            except TimeoutError:
                empty_at = began  # not "now": this process may have been stopped since
                yield None
                continue
            # Anyone can send us a signal, but only the bus can set its sender.
            sender = message.header.fields.get(HeaderFields.sender)
            member = message.header.fields.get(HeaderFields.member)
            if sender == BUS.bus_name and member == "NameOwnerChanged":
                owner = message.body[2]
                yield Signal("Changed", 0, empty_at)
            elif sender == owner and member == "UserRemoved":
                yield Signal(member, message.body[0], empty_at - _LATENCY_SECONDS)
            elif sender == owner and member == "UserNew":
                yield Signal("Changed", 0, empty_at)
            elif sender == owner and member in ("SessionRemoved", "SessionNew"):
                yield Signal(member, 0, empty_at)
