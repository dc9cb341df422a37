"""The runbook's entries, and a reader who types their commands."""

import re

from support.cache import CHECKOUT

_, *_PARTS = re.split(r"(?m)^## (\w+)\n", (CHECKOUT / "docs/runbook.md").read_text())
ENTRIES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
