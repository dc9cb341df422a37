"""Reaches the daemon. It imports little, because eight epilogs may start at once."""

import contextlib
import json
import logging
import socket
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shmguard import clock, config, paths
from shmguard.config import Config, accepted
from shmguard.errors import ShmguardError
from shmguard.model.plain import Json
from shmguard.publish import protocol

_TIMEOUT_SECONDS = 15.0
FRESH_SECONDS = 4.0  # how long the daemon may wait for a new census before it uses the last
_RETRY_SECONDS = 0.1

log = logging.getLogger(__name__)


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except (BlockingIOError, TimeoutError):
            return True  # busy
        except OSError:
            return False
    return True


class LostError(ShmguardError):
    """The daemon went, or fell silent. It may have done some of what was asked."""


class _BusyError(ShmguardError):
    """The daemon has too many clients, and has not begun on the request."""


class Client:
    def __init__(self, path: Path, mounts: list[Any] | None = None) -> None:
        self._path, self._mounts = path, mounts

    def stream(
        self, op: str, timeout: float = _TIMEOUT_SECONDS, **request: object
    ) -> Iterator[Any]:
        """Waits its turn for up to `timeout`, if the daemon is at a limit on clients."""
        request = protocol.wrap({"op": op, "mounts": self._mounts, **request})
        deadline = clock.now() + timeout
        while True:
            try:
                yield from self._exchange(request, timeout)
                return
            except _BusyError:
                if clock.now() + _RETRY_SECONDS > deadline:
                    raise
                clock.sleep(_RETRY_SECONDS)
            except (OSError, ValueError) as error:
                message = f"the daemon at {self._path} does not answer: {error}"
                raise LostError(message) from None

    def _exchange(self, request: Json, timeout: float) -> Iterator[Any]:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(str(self._path))
            with contextlib.suppress(ConnectionError):  # it has hung up, and its reply says why
                connection.sendall(json.dumps(request).encode() + b"\n")
            for reply in map(json.loads, connection.makefile("rb")):
                if "busy" in reply:
                    raise _BusyError(reply["error"])
                if "error" in reply:
                    protocol.require_same(daemon=reply)
                    raise ShmguardError(reply["error"])
                if "end" in reply:
                    return
                if "result" in reply:
                    yield reply["result"]
        raise LostError("the daemon has stopped")

    def ask(self, op: str, timeout: float = _TIMEOUT_SECONDS, **request: object) -> Any:
        (result,) = self.stream(op, timeout, **request)
        return result


def find_daemon(
    socket_path: Path | None, directories: Sequence[str] = (), timeout: float = _TIMEOUT_SECONDS
) -> Client | None:
    """The daemon, if one runs and watches all these directories."""
    mounts = None
    if directories:
        from shmguard.watch.named import identify  # an epilog need not pay for it

        mounts = [identify(directory) for directory in directories]
    for path in [socket_path] if socket_path else [paths.SERVICE_SOCKET, paths.user_socket()]:
        if is_served(path):
            client = Client(path, mounts)
            if mounts is None or (all(mounts) and client.ask("watches", timeout)):
                return client
    return None


def need_daemon(socket_path: Path | None) -> Client:
    if client := find_daemon(socket_path):
        return client
    raise ShmguardError(
        f"this needs the daemon, and none answers at {socket_path or paths.SERVICE_SOCKET}. "
        "Start it with `systemctl start shmguard`, or `shmguard run`."
    )


def _last_accepted(socket: Path | None, patience: float) -> Config | None:
    with contextlib.suppress(ShmguardError, protocol.MismatchError):
        daemon = find_daemon(socket)
        answer = daemon and daemon.ask("config", patience)
        if answer and answer["file"] == accepted.source(None):
            return config.parse(answer["settings"].encode(), config.DEFAULT_FILE)
    service_copy = accepted.load(paths.SERVICE_STATE_DIR, None)
    return service_copy or accepted.load(paths.user_state_dir(), None)


def load_settings(
    config_file: Path | None, socket: Path | None, *, deletes: bool = False, patience: float = 3.0
) -> Config:
    """Goes on with a warning if the node's file is bad or unreadable, unless the user named it.

    The line that is wrong may be a new leaks.keep, so a deletion also keeps all that it could mean.
    """
    try:
        return accepted.load_current(config_file, paths.SERVICE_STATE_DIR)
    except ShmguardError as error:
        if config_file:
            raise
        last = _last_accepted(socket, patience)
        settings = last or Config()
        try:
            keeps = config.possible_keeps(config.read(None))
            settings = replace(settings, leak_keep=(*settings.leak_keep, *keeps))
        except ShmguardError:
            last = None if deletes else last
        if deletes and not last:
            message = f"nothing was removed: cannot tell what leaks.keep protects. {error}"
            raise ShmguardError(message) from None
        if last:
            also = " It keeps whatever a word of the bad file matches." if deletes else ""
            log.warning("used the last settings that the daemon accepted.%s %s", also, error)
        else:
            log.warning("used the default settings. %s", error)
        return settings
