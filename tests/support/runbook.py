"""The runbook's entries, and a reader who types their commands."""

import re

from support.cache import CHECKOUT

_, *_PARTS = re.split(r"(?m)^## (\w+)\n", (CHECKOUT / "docs/runbook.md").read_text())
ENTRIES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))


class Reader:
    """Types one entry's commands on a node, as they stand in the page."""

    def __init__(self, node, name):
        self._node, self.name = node, name
        self._commands = set(re.findall(r"`((?:sudo|sinfo|squeue)\b[^`]*)`", ENTRIES[name]))
        self.untyped = set(self._commands)
        node.write("/usr/local/bin/sudo", '#!/bin/sh\nexec "$@"\n', mode=0o755)

    def type(self, words, *, status=0, **capitals):
        """Runs the shortest command that has these words. Returns all that it printed."""
        command = min((one for one in self._commands if words in one), key=len)
        self.untyped.discard(command)
        for word, value in capitals.items():
            command = re.sub(rf"\b{word}\b", str(value), command)
        done = self._node.sh(command, check=False)
        assert status in (None, done.returncode), f"{command}:\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr
