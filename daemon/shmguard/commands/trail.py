"""The audit trail of a change that a command makes itself."""

import contextlib
import logging
import os
import sqlite3
from functools import partial

from shmguard import paths
from shmguard.act.audit import Trail
from shmguard.commands.client import Client
from shmguard.commands.requester import requester
from shmguard.errors import ShmguardError
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind
from shmguard.publish.history import FILE_NAME, History
from shmguard.publish.journal import Journal

_SENT = ("kind", "severity", "message", "advice", "summary", "size", "time", "id")
_AUDIT = ("cause", "requested_by", "change")

log = logging.getLogger(__name__)


def _through_daemon(daemon: Client, incident: Incident) -> bool:
    """The daemon also counts it in its metrics, and shows it to `events --follow`."""
    fields = {key: getattr(incident, key) for key in (*_SENT, *_AUDIT)}
    with contextlib.suppress(ShmguardError):
        return bool(daemon.ask("record", fields=fields, mount=incident.mount and incident.mount.id))
    return False


def _to_history(incident: Incident) -> bool:
    directory = paths.SERVICE_STATE_DIR
    if os.geteuid() != 0 or not directory.is_dir():
        directory = paths.user_state_dir()
    with contextlib.suppress(OSError, sqlite3.Error):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.closing(History(directory / FILE_NAME)) as history:
            history.add([incident])
        return True
    return False


def _to_journal(incident: Incident) -> bool:
    with contextlib.suppress(ShmguardError, OSError):
        Journal(patience=1).incident(incident.to_json())
        return True
    return False


def _write(daemon: Client | None, incident: Incident) -> bool:
    if daemon and _through_daemon(daemon, incident):
        return True
    in_history, in_journal = _to_history(incident), _to_journal(incident)
    if not in_history and incident.kind is Kind.CHANGE_STARTED:
        where = "only in the journal" if in_journal else "nowhere"
        log.warning("this change is recorded %s: the history cannot be written.", where)
    return in_history or in_journal


def open_trail(daemon: Client | None) -> Trail:
    return Trail(partial(_write, daemon), requester())
