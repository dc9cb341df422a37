"""What an install or an upgrade says at its end. The packages' scripts print it too."""

import re
from collections.abc import Iterator
from pathlib import Path

from shmguard import config, paths
from shmguard.commands.client import Client
from shmguard.model.records import GuardState

CHANGELOG = paths.DATA_DIR / "CHANGELOG.md"
WELCOME = f"""\
The guard keeps a logout from removing a running job's shared memory.
To turn it off until reboot, run `shmguard guard off`. To keep it off, also set guard.mode: observe.
remedies.grow raises a container's /dev/shm from its default 64 MiB.
remedies.repair puts back the mode that a mount was given.
To turn one off or on, set it to false or true, and run `systemctl reload shmguard`.
Settings go in {config.DEFAULT_FILE}, and a file in config.d overrides them.
""".splitlines()
_GUARD = {
    GuardState.PROTECTING: "and the guard is on.",
    GuardState.NOT_NEEDED: "and the guard has nothing to do: {reason}",
    GuardState.OFF: "but the guard is off: {reason} `shmguard guard on` turns it on until reboot.",
    GuardState.FAILED: "but the guard cannot protect: {reason}",
    GuardState.UNKNOWN: "but cannot tell whether the guard protects: {reason}",
}


def news(whole: Path = CHANGELOG) -> Iterator[str]:
    """The newest release's summary, which is all that stands before its first heading."""
    release, summary = re.findall(r"(?ms)^## (\S+)(.*?)^#", CHANGELOG.read_text())[0]
    yield f"New in {release}:"
    yield from (" ".join(item.split()) for item in re.split(r"\n(?=- )", summary.strip()))
    yield f"All the changes and upgrade steps are in {whole}"


def remedies(settings: config.Config) -> str:
    grow, repair = ("on" if is_on else "off" for is_on in (settings.grow, settings.repair))
    return f"remedies.grow is {grow}, and remedies.repair is {repair}."


def state(daemon: Client) -> Iterator[str]:
    status, settings = daemon.ask("status"), daemon.ask("config")["settings"]
    guard = _GUARD[GuardState(status["guard"]["state"])].format_map(status["guard"])
    yield f"The service is running, {guard}"
    yield remedies(config.parse(settings.encode(), config.DEFAULT_FILE))
    yield from (f"Warning: {warning}" for warning in status["warnings"])
