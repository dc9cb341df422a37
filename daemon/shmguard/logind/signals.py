"""Listens for logouts."""

from collections import deque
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

    def has_come(self) -> bool:
        """Whether there is more since `next` gave None. It never blocks."""
        return bool(self._bus.connection.selector.select(0))

    def next(self) -> tuple[str, Any] | None:
        """With its first argument. It can take long, since any user can send us a huge one."""
        while True:
            try:
                message = self._bus.connection.recv_until_filtered(self._queue, timeout=0)
            except TimeoutError:
                return None
            # Only the bus can set a signal's sender.
            sender = message.header.fields.get(HeaderFields.sender)
            member = message.header.fields.get(HeaderFields.member)
            if sender == BUS.bus_name and member == "NameOwnerChanged":
                self._owner = message.body[2]
                return member, self._owner
            if sender == self._owner and member in _HEARD:
                return member, message.body[0]
