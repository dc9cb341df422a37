"""What else a reload of logind would change.

A reload resets every setting and reads the files again. So the test is by value: what the files
give, or the default where they are silent, against what the running logind shows. That also
catches a removed line. A file's time matters only where the values cannot be compared, as
for a key that D-Bus does not show. There a line that was deleted goes unseen.
"""

import math
import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from importlib.resources import files
from typing import Any

from shmguard.logind import values
from shmguard.logind.config import MAIN_FILE, LogindConfig, Setting

NEWEST_KNOWN_VERSION = 257
_DEFAULTS_FILE = files("shmguard") / "data/logind-defaults.conf"
DEFAULTS = dict(re.findall(r"^(\w+)=(.*)", _DEFAULTS_FILE.read_text(), re.MULTILINE))
# These came with their D-Bus property, so a logind that does not show one ignores its line.
ALWAYS_SHOWN = {"HandleSecureAttentionKey", "SleepOperation", "DesignatedMaintenanceTime"}

_SLEEPS = {"suspend", "hibernate", "hybrid-sleep", "suspend-then-hibernate"}
_ACTIONS = _SLEEPS | {"ignore", "poweroff", "reboot", "halt", "kexec", "lock"}
_NEW_ACTIONS = {"factory-reset": 250, "soft-reboot": 254, "sleep": 256, "secure-attention-key": 257}
_LIMITS = {"NAutoVTs": 15, "ReserveVT": 2**32 - 1}
# These build systemd with KillUserProcesses=no. Upstream's default is yes.
_BUILT_NOT_TO_KILL = {"debian", "ubuntu", "rhel", "fedora", "centos", "suse", "arch"}
_SIZE, _INODES = "RuntimeDirectorySize", "RuntimeDirectoryInodesMax"


def property_name(key: str) -> str:
    return re.sub("Sec$", "USec", key)


PROPERTIES = list(map(property_name, DEFAULTS))


def parse(key: str, text: str, version: int | None) -> Any:
    """The value as D-Bus would show it, or None if logind ignores the line."""
    if key == "StopIdleSessionSec" and values.timespan(text) == 0:
        return values.INFINITY
    if key.endswith("Sec"):
        return values.timespan(text)
    if key.endswith("Users"):
        return set(values.words(text))
    if key.startswith("Handle") or key == "IdleAction":
        since = 0 if text in _ACTIONS else _NEW_ACTIONS.get(text)
        return text if since is not None and since <= (version or since) else None
    if key == "SleepOperation":
        return _SLEEPS & set(values.words(text)) or set(DEFAULTS[key].split())
    if key == _SIZE:  # A share of the memory, or bytes rounded up to a page.
        size = values.size(text)
        return values.share(text) or (size + -size % mmap.PAGESIZE if size else None)
    if key == _INODES:
        return values.size(text)
    if key.endswith("Max") or key in _LIMITS:
        return values.number(text, _LIMITS.get(key, values.INFINITY))
    return text if key == "DesignatedMaintenanceTime" else values.boolean(text)


def pending_edits(
    config: LogindConfig, properties: Mapping[str, object], started_at: float
) -> list[str]:
    """A sentence for each edit other than RemoveIPC that a SIGHUP would apply, or might.

    `properties` are those of the running logind's Manager. `started_at` is its start in epoch
    seconds or, better, the time of its last reload.
    """
    comparison = _Comparison(config, properties, started_at)
    sentences = [comparison.known_key(key) for key in DEFAULTS]
    if not config.version or config.version > NEWEST_KNOWN_VERSION:  # it may know other keys
        # logind ignores a key in the wrong case, and UserTasksMax is obsolete.
        known = {key.lower() for key in (*DEFAULTS, "UserTasksMax")}
        last = {one.key: one for one in config.settings if one.key.isalnum()}
        sentences += (comparison.doubt(last[key]) for key in last if key.lower() not in known)
    return [sentence for sentence in sentences if sentence]


@dataclass(frozen=True)
class _Comparison:
    config: LogindConfig
    properties: Mapping[str, Any]
    read_at: float

    def known_key(self, key: str) -> str | None:
        wanted, source = self._configured(key)
        if (running := self.properties.get(property_name(key))) is None:
            return None if key in ALWAYS_SHOWN else self._unshown(key)
        if isinstance(wanted, Fraction) or (key == _INODES and not source):
            return self._share_of_memory(key)
        if isinstance(running, list | tuple):
            running = set(running)
        now = f"{key}={_show(key, running)}"
        if key == "KillUserProcesses" and not source:
            wanted = self._kills_by_default()
            if wanted is None:
                return (
                    f"Cannot tell whether a reload would change {key}: no file sets it, and "
                    f"this build's default is unknown. Set {now}, which is the running value."
                )
        # D-Bus shows a key that has no value as an empty string.
        if running == ("" if wanted is None else wanted):
            return None
        if key == "DesignatedMaintenanceTime" and wanted and running:
            return self.doubt(source)  # logind shows a calendar time in its own spelling.
        if source:
            return f"{source.line} has {source.line.text}, but logind still runs with {now}."
        return f"No file sets {key} any more, so a reload would reset it: logind runs with {now}."

    def _configured(self, key: str) -> tuple[Any, Setting | None]:
        """The value that a reload would give, and the last line that has a say in it."""
        value, source = parse(key, DEFAULTS[key], None), None
        for setting in (one for one in self.config.settings if one.key == key):
            if (parsed := parse(key, setting.value, self.config.version)) is not None:
                # Each line extends a list of users, and an empty one clears it.
                value = value | parsed if key.endswith("Users") and setting.value else parsed
                source = setting
        return value, source

    def _unshown(self, key: str) -> str | None:
        wanted, source = self._configured(key)
        # The stock file's comments show the defaults. One with another value was once in force.
        harmless = None, wanted, parse(key, DEFAULTS[key], None)
        comments = [c for c in self.config.commented if c.key == key and DEFAULTS[key]]
        former = (c for c in comments if parse(key, c.value, self.config.version) not in harmless)
        return next(filter(None, map(self.doubt, (source, *former))), None)

    def doubt(self, setting: Setting | None) -> str | None:
        if setting is None or setting.changed_at < self.read_at:
            return None
        return (
            f"Cannot tell whether logind has applied {setting.line.text} ({setting.line}): the "
            "file changed after logind last read it, and shmguard has no running value to compare."
        )

    def _kills_by_default(self) -> bool | None:
        if self.config.distribution & _BUILT_NOT_TO_KILL:
            return False
        # The build writes its default into the stock file as a comment. In a file that has been
        # edited since, the comment may be the very line that was taken out.
        stock = (c for c in self.config.commented if c.line.path.endswith(MAIN_FILE))
        unedited = (c for c in stock if c.changed_at < self.read_at)
        stated = {values.boolean(c.value) for c in unedited if c.key == "KillUserProcesses"}
        return stated.pop() if len(stated) == 1 else None

    def _share_of_memory(self, key: str) -> str | None:
        """Only logind knows how much memory it saw: a cgroup can limit it, and a GPU add to it.

        So the size is held against the default count of inodes, which comes from the same memory.
        """
        (share, source), (_, inodes_line) = self._configured(_SIZE), self._configured(_INODES)
        size, inodes = self.properties.get(_SIZE), self.properties.get(_INODES)
        if not isinstance(share, Fraction) or inodes_line or size is None or inodes is None:
            return self._unshown(key)
        # There is an inode for each 4 KiB of a tenth of the memory.
        agree = _memory_behind(size, share) & _memory_behind(inodes * 4096, Fraction(1, 10))
        if agree or key == _INODES:  # one sentence for the two
            return None
        now = f"{_SIZE}={size} and {_INODES}={inodes}"
        if source:
            return f"{source.line} has {source.line.text}, but logind still runs with {now}."
        return f"No file sets {_SIZE} or {_INODES} any more, but logind still runs with {now}."


def _memory_behind(size: int, share: Fraction) -> set[int]:
    """Each count of pages whose `share`, rounded down to a page as logind does, is `size` bytes."""
    pages = size // mmap.PAGESIZE
    return set(range(math.ceil(pages / share), math.ceil((pages + 1) / share)))


def _show(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and key.endswith("Sec"):
        return "infinity" if value == values.INFINITY else f"{value / values.SECOND:.12g}s"
    return (" ".join(sorted(value)) if isinstance(value, set) else str(value)) or "(empty)"
