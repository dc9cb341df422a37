"""How a command and the daemon make sure that they understand each other."""

from shmguard import __version__
from shmguard.model.plain import Json

# Raise the number when a request or an answer changes. Each request and each error has these.
OURS: Json = {"protocol": 2, "version": __version__}
_UNNUMBERED: Json = {"protocol": 1, "version": "0.2.0"}


class MismatchError(Exception):
    """No ShmguardError, so that what goes on without a daemon does not hide it."""


def wrap(request: Json) -> Json:
    """A daemon that checks no number finds no "op" here, and so does nothing."""
    return OURS | {"request": request}


def require_same(*, command: Json = OURS, daemon: Json = OURS) -> None:
    command, daemon = _UNNUMBERED | command, _UNNUMBERED | daemon
    if command["protocol"] != daemon["protocol"]:
        named = "{version} (protocol {protocol})".format_map
        raise MismatchError(
            f"this command is shmguard {named(command)}, but the daemon is {named(daemon)}. "
            "Restart the service: sudo systemctl restart shmguard"
        )
