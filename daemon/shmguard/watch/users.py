"""User names, and which uids systemd counts as the system's."""

import contextlib
import pwd
import re
from functools import cache, partial

from shmguard import clock
from shmguard.linux import procfs
from shmguard.watch import timed_reads

_WAIT_SECONDS = 0.1
_HUNG_SECONDS = 2.0
_FRESH_SECONDS = 300.0
_MOST_NAMES = 4096
_UNKNOWN = None, float("-inf")
_READER = timed_reads.Reader()

_names: dict[int, tuple[str | None, float]] = {}  # each with when it was asked for


def _look_up(uid: int) -> None:
    name, _ = _names.get(uid, _UNKNOWN)  # a server that is down answers "no such user"
    with contextlib.suppress(KeyError):
        name = pwd.getpwuid(uid).pw_name
    if len(_names) >= _MOST_NAMES:
        _names.clear()
    _names[uid] = name, clock.now()


def is_hung() -> bool:
    return _READER.is_hung(_HUNG_SECONDS)


def user_name(uid: int) -> str | None:
    """Gives up quickly, because on a cluster the answer comes from a server that can hang."""
    if clock.now() - _names.get(uid, _UNKNOWN)[1] >= _FRESH_SECONDS:
        _READER.wait(_WAIT_SECONDS)  # one question at a time
        _READER.begin(partial(_look_up, uid), "passwd", 0)
        _READER.wait(_WAIT_SECONDS)
    return _names.get(uid, _UNKNOWN)[0]


def name_or_uid(uid: int) -> str:
    """For a suggested command, which takes either."""
    return user_name(uid) or str(uid)


@cache
def _last_system_uid() -> int:
    # Some builds of systemd take the bound from login.defs. The higher bound sweeps less.
    match = re.search(r"(?m)^SYS_UID_MAX\s+(\d+)", procfs.read_or_empty("/etc/login.defs"))
    return max(999, int(match[1])) if match else 999


def is_system_user(uid: int) -> bool:
    return uid <= _last_system_uid()
