"""Asks logind and PID 1 over D-Bus. It never starts either."""

import contextlib
import re
from collections.abc import Callable, Container, Iterator
from typing import Any, TypeVar

from jeepney import DBusAddress, DBusErrorResponse, MessageFlag, new_method_call
from jeepney.auth import AuthenticationError
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from shmguard import text
from shmguard.model.records import Logind

LOGIND = "org.freedesktop.login1"
LOGIND_PATH = "/org/freedesktop/login1"
MANAGER = "org.freedesktop.login1.Manager"
BUS = DBusAddress("/org/freedesktop/DBus", "org.freedesktop.DBus", "org.freedesktop.DBus")

NO_ANSWER = "logind does not answer"
BUS_ERRORS = (OSError, DBusErrorResponse, AuthenticationError, RuntimeError)

_SYSTEMD = "org.freedesktop.systemd1"
_SYSTEMD_PATH = "/org/freedesktop/systemd1"

T = TypeVar("T")


class Bus:
    """One connection, for one thread at a time."""

    def __init__(self, timeout: float = 3.0) -> None:
        self._timeout = timeout
        self.connection = open_dbus_connection("SYSTEM", auth_timeout=timeout)

    def close(self) -> None:
        self.connection.close()

    def call(
        self, to: DBusAddress, method: str, signature: str | None = None, *body: object
    ) -> Any:
        message = new_method_call(to, method, signature, body)
        message.header.flags |= MessageFlag.no_auto_start
        reply = unwrap_msg(self.connection.send_and_get_reply(message, timeout=self._timeout))
        return reply[0] if reply else None

    def get(self, name: str, path: str, interface: str, key: str) -> Any:
        """None if this version has no such property."""
        properties = DBusAddress(path, name, "org.freedesktop.DBus.Properties")
        try:
            return self.call(properties, "Get", "ss", interface, key)[1]
        except DBusErrorResponse as error:
            if not error.name.endswith(".UnknownProperty"):
                raise
        return None

    def setting(self, key: str, owner: str = LOGIND) -> Any:
        """One at a time, because GetAll probes the boot partition and can fail."""
        return self.get(owner, LOGIND_PATH, MANAGER, key)

    def logind_owner(self) -> str | None:
        with contextlib.suppress(DBusErrorResponse):
            return str(self.call(BUS, "GetNameOwner", "s", LOGIND))
        return None

    def logind(self) -> Logind:
        if (owner := self.logind_owner()) is None:
            return Logind("logind is not running")
        pid = self.call(BUS, "GetConnectionUnixProcessID", "s", owner)
        remove_ipc = self.setting("RemoveIPC", owner)
        sessions = self.call(DBusAddress(LOGIND_PATH, owner, MANAGER), "ListSessions")
        with_session = frozenset(session[1] for session in sessions)
        users = with_session.union(self.lingering(owner, but=with_session))
        delay = self.setting("UserStopDelayUSec", owner) or 0  # none before v240
        return Logind(None, pid or None, self._version(), remove_ipc, users, delay / 1e6)

    def _version(self) -> int | None:
        with contextlib.suppress(DBusErrorResponse):
            version = self.get(_SYSTEMD, _SYSTEMD_PATH, f"{_SYSTEMD}.Manager", "Version")
            if match := re.search(r"\d+", version or ""):
                return int(match[0])
        return None

    def lingering(self, owner: str = LOGIND, but: Container[int] = ()) -> Iterator[int]:
        for uid, _, path in self.call(DBusAddress(LOGIND_PATH, owner, MANAGER), "ListUsers"):
            with contextlib.suppress(DBusErrorResponse):  # the user has just gone
                if uid not in but and self.get(owner, path, f"{LOGIND}.User", "Linger"):
                    yield uid

    def purged_ids(self, unit: str) -> tuple[int, int] | None:
        """The uid and gid whose objects PID 1 removes after this service, if it does."""
        manager = DBusAddress(_SYSTEMD_PATH, _SYSTEMD, f"{_SYSTEMD}.Manager")
        with contextlib.suppress(DBusErrorResponse):
            path = self.call(manager, "GetUnit", "s", text.unicode(unit))
            where = _SYSTEMD, path, f"{_SYSTEMD}.Service"
            if self.get(*where, "RemoveIPC") or self.get(*where, "DynamicUser"):
                return self.get(*where, "UID"), self.get(*where, "GID")
        return None


_spare: list[Bus] = []  # a new connection costs more than a question, and wakes logind and PID 1


def ask(question: Callable[[Bus], T], timeout: float = 3.0) -> T:
    """From any thread. Raises one of BUS_ERRORS."""
    # That bus may have been replaced since.
    with contextlib.suppress(IndexError, ConnectionError):
        return _ask_on(_spare.pop(), question)
    return _ask_on(Bus(timeout), question)


def _ask_on(bus: Bus, question: Callable[[Bus], T]) -> T:
    try:
        answer = question(bus)
    except BaseException:
        bus.close()
        raise
    _spare.append(bus)
    return answer


def ask_remove_ipc() -> object:
    """One cheap question, for polling. Any failure is an answer that can be compared."""
    try:
        return ask(lambda bus: bus.setting("RemoveIPC"))
    except BUS_ERRORS as error:
        return type(error)


def ask_lingering() -> set[int]:
    """Nobody, if logind does not say."""
    try:
        return ask(lambda bus: set(bus.lingering()))
    except BUS_ERRORS:
        return set()


def ask_logind(timeout: float = 3.0) -> Logind:
    try:
        return ask(Bus.logind, timeout)
    except (FileNotFoundError, ConnectionRefusedError):
        return Logind("there is no system D-Bus, so logind's setting is unknown")
    except BUS_ERRORS:
        return Logind(NO_ANSWER)
