"""User names, and which uids systemd counts as the system's."""

import contextlib
import pwd
import re
import threading
from functools import cache

from shmguard import clock
from shmguard.linux import procfs

_WAIT_SECONDS = 0.1
_HUNG_SECONDS = 2.0
_FRESH_SECONDS = 300.0
_MOST_NAMES = 4096
_UNKNOWN = None, float("-inf")

_names: dict[int, tuple[str | None, float]] = {}  # each with when it was asked for
_asking = threading.Lock()
_asked_at = [0.0]


def _look_up(uid: int) -> None:
    try:
        name, _ = _names.get(uid, _UNKNOWN)  # a server that is down answers "no such user"
        with contextlib.suppress(KeyError):
            name = pwd.getpwuid(uid).pw_name
        if len(_names) >= _MOST_NAMES:
            _names.clear()
        _names[uid] = name, clock.now()
    finally:
        _asking.release()


def is_hung() -> bool:
    return _asking.locked() and clock.now() - _asked_at[0] > _HUNG_SECONDS


def user_name(uid: int) -> str | None:
    """Gives up quickly, because on a cluster the answer comes from a server that can hang."""
    _, asked_at = _names.get(uid, _UNKNOWN)
    if clock.now() - asked_at >= _FRESH_SECONDS and _asking.acquire(blocking=False):
        _asked_at[0] = clock.now()
        thread = threading.Thread(target=_look_up, args=(uid,), daemon=True)
        thread.start()
        thread.join(_WAIT_SECONDS)
    return _names.get(uid, _UNKNOWN)[0]


def name_or_uid(uid: int) -> str:
    """For a suggested command, which takes either."""
    return user_name(uid) or str(uid)


@cache
def _last_system_uid() -> int:
    # Some builds of systemd take the bound from login.defs. The higher bound sweeps less.
    with contextlib.suppress(OSError):
        if match := re.search(
            r"^SYS_UID_MAX\s+(\d+)", procfs.read("/etc/login.defs"), re.MULTILINE
        ):
            return max(999, int(match[1]))
    return 999


def is_system_user(uid: int) -> bool:
    return uid <= _last_system_uid()
