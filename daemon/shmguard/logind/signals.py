"""Listens for logouts."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from jeepney import HeaderFields, MatchRule

from shmguard.logind.bus import BUS, LOGIND, MANAGER, Bus

_HEARD = "UserRemoved", "UserNew", "SessionRemoved", "SessionNew"


class Signals:
    """All of it raises one of BUS_ERRORS when the bus goes."""

    def __init__(self, bus: Bus) -> None:
        """It can block."""
        self._bus, self._queue = bus, deque[Any]()
        bus.connection.filter(MatchRule(type="signal"), queue=self._queue)
        bus.call(BUS, "AddMatch", "s", f"type='signal',sender='{LOGIND}',interface='{MANAGER}'")
        bus.call(BUS, "AddMatch", "s", f"type='signal',member='NameOwnerChanged',arg0='{LOGIND}'")
        self._owner = bus.logind_owner()

    def fileno(self) -> int:
        return int(self._bus.connection.sock.fileno())

    def read(self) -> Iterator[tuple[str, Any]]:
        """Those that have come, each with its first argument. It never blocks."""
        while True:
            try:
                message = self._bus.connection.recv_until_filtered(self._queue, timeout=0)
            except TimeoutError:
                return
            # Anyone can send us a signal, but only the bus can set its sender.
            sender = message.header.fields.get(HeaderFields.sender)
            member = message.header.fields.get(HeaderFields.member)
            if sender == BUS.bus_name and member == "NameOwnerChanged":
                self._owner = message.body[2]
                yield member, self._owner
            elif sender == self._owner and member in _HEARD:
                yield member, message.body[0]
            else:  # so that a flood of them does not hold the reader up
                yield "", None
