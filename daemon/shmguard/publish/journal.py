"""Structured journal entries."""

import json
import select
import socket

from shmguard import text
from shmguard.errors import ShmguardError
from shmguard.linux.libsystemd import JOURNAL_SOCKET, journal_send
from shmguard.model.kinds import Kind
from shmguard.model.records import Json

_PRIORITIES = {"info": 6, "warning": 4, "error": 3, "critical": 2}  # as in syslog(3)


def fields(incident: Json) -> dict[str, str]:
    flat = {key: value for key, value in incident.items() if key not in ("message", "actor")}
    for key in ("pid", "comm", "uid", "workload", "workload_name", "workload_image", "ancestors"):
        flat[f"actor_{key}"] = (incident["actor"] or {}).get(key)
    return {
        f"SHMGUARD_{key.upper()}": text.printable(v) if isinstance(v, str) else json.dumps(v)
        for key, v in flat.items()
        if v is not None
    }


class Journal:
    def __init__(self, patience: float | None = None) -> None:
        """`patience` is how many seconds to wait for a stalled journald; None is for ever."""
        self._patience = patience
        try:
            self._has_room(0)
        except OSError as error:
            why = error.strerror
            raise ShmguardError(f"cannot reach journald at {JOURNAL_SOCKET}: {why}") from None

    def _has_room(self, seconds: float | None) -> bool:
        # systemd-python reports nothing if journald is gone, and if journald stalls it blocks
        # while it holds the GIL, which would stop the whole daemon.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            probe.connect(JOURNAL_SOCKET)
            poller = select.poll()
            poller.register(probe, select.POLLOUT)
            return bool(poller.poll(seconds and 1000 * seconds))

    def log(self, level: str, message: str, **extra: str) -> None:
        if not self._has_room(self._patience):
            raise TimeoutError("journald does not read")
        priority = str(_PRIORITIES[level])
        journal_send(MESSAGE=message, PRIORITY=priority, SYSLOG_IDENTIFIER="shmguard", **extra)

    def incident(self, incident: Json) -> None:
        fix = "" if incident["severity"] == "info" else f" Fix: {incident['advice']}"
        identifier = Kind(incident["kind"]).message_id
        message = f"{incident['kind']}: {incident['message']}{fix}"
        self.log(incident["severity"], message, MESSAGE_ID=identifier, **fields(incident))
