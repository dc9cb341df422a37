#!/usr/lib/shmguard/interpreter -I
"""What a package says once it is installed. Unlike `shmguard install`, it goes on after a fault.

The arguments are "install", "upgrade" or "", and then "booted" where systemd runs.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, "/usr/lib/shmguard")

from shmguard import text
from shmguard.act.guard import is_in_place
from shmguard.commands import installed
from shmguard.commands.client import find_daemon
from shmguard.config import accepted
from shmguard.errors import ShmguardError
from shmguard.paths import SERVICE_SOCKET, SERVICE_STATE_DIR
from shmguard.publish.protocol import MismatchError


def next_start() -> str:
    try:
        return installed.remedies(accepted.load_current(None, SERVICE_STATE_DIR))
    except ShmguardError as error:
        saved = accepted.load(SERVICE_STATE_DIR, None)
        starts = "starts on the last accepted configuration" if saved else "cannot start"
        return f"Warning: The service {starts} until this is corrected: {error}"


def lines(occasion: str, booted: str = "") -> Iterator[str]:
    if occasion == "install":
        yield from installed.WELCOME
    elif occasion == "upgrade":
        yield from installed.news(Path("/usr/share/doc/shmguard/CHANGELOG.md"))
    if not booted:
        yield "systemd is not running here. The service and its guard start at boot."
        yield next_start()
    elif daemon := find_daemon(SERVICE_SOCKET):
        try:
            yield from installed.state(daemon)
        except (ShmguardError, MismatchError) as error:  # policy-rc.d may have kept the old daemon
            yield f"Warning: {error}"
    else:
        guard = "lasts only until reboot" if is_in_place() else "is off"
        yield f"Warning: The service is not running, and the guard {guard}."
        yield next_start()
        yield "`systemctl status shmguard` says why, and `systemctl restart shmguard` starts it."


for line in lines(*sys.argv[1:]):
    print(f"shmguard: {text.printable(line)}")
