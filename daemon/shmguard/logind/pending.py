"""What else a reload of logind would change.

A reload resets every setting and reads the files again. So the test is by value: what the files
give, or the default where they are silent, against what the running logind shows. That also
catches a removed line. A file's time matters only where the values cannot be compared.
"""

import math
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from shmguard.logind import keys, values
from shmguard.logind.config import MAIN_FILE, LogindConfig, Setting

# These build systemd with KillUserProcesses=no. Upstream's default is yes.
_BUILT_NOT_TO_KILL = {"debian", "ubuntu", "rhel", "fedora", "centos", "suse", "arch"}
# Memory comes online in multiples of this, as when a driver adds a GPU's memory to the machine's.
_BLOCK_BYTES = 128 * 2**20
_DRIFT_PAGES = 128
_SIZE, _INODES = "RuntimeDirectorySize", "RuntimeDirectoryInodesMax"


def properties_needed(config: LogindConfig) -> list[str]:
    return [keys.property_name(key) for key in (*keys.DEFAULTS, *_newer_settings(config))]


def pending_edits(
    config: LogindConfig, properties: Mapping[str, object], started_at: float
) -> list[str]:
    """A sentence for each edit other than RemoveIPC that a SIGHUP would apply, or might.

    `properties` are those of the running logind's Manager. `started_at` is its start in epoch
    seconds or, better, the time of its last reload.
    """
    comparison = _Comparison(config, properties, started_at)
    sentences = [comparison.known_key(key) for key in keys.DEFAULTS]
    sentences += map(comparison.newer_key, _newer_settings(config).values())
    return [sentence for sentence in sentences if sentence]


def _newer_settings(config: LogindConfig) -> dict[str, Setting]:
    """The last line of each key that only a logind newer than `keys` may know."""
    if config.version and config.version <= keys.NEWEST_KNOWN_VERSION:
        return {}
    # logind ignores a key in the wrong case, and UserTasksMax is obsolete.
    known = {key.lower() for key in (*keys.DEFAULTS, "UserTasksMax")}
    return {s.key: s for s in config.settings if s.key.isalnum() and s.key.lower() not in known}


@dataclass(frozen=True)
class _Comparison:
    config: LogindConfig
    properties: Mapping[str, Any]
    read_at: float

    def known_key(self, key: str) -> str | None:
        wanted, source = self._configured(key)
        running = self.properties.get(keys.property_name(key))
        if running is None:
            return None if key in keys.ALWAYS_SHOWN else self._unshown(key)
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
        if running == ("" if wanted is None else wanted) or self._follows_memory(key):
            return None
        if key == "DesignatedMaintenanceTime" and wanted and running:
            return self._doubt(source)  # logind shows a calendar time in its own spelling.
        if source:
            return f"{source.line} has {source.line.text}, but logind still runs with {now}."
        return f"No file sets {key} any more, so a reload would reset it: logind runs with {now}."

    def newer_key(self, setting: Setting) -> str | None:
        running = self.properties.get(keys.property_name(setting.key))
        parse = values.boolean if isinstance(running, bool) else values.timespan
        same = running is not None and running in (setting.value, parse(setting.value))
        return None if same else self._doubt(setting)

    def _configured(self, key: str) -> tuple[Any, Setting | None]:
        """The value that a reload would give, and the last line that has a say in it."""
        value, source = keys.parse(key, keys.DEFAULTS[key], None), None
        for setting in self.config.settings:
            parsed = self._parse(setting) if setting.key == key else None
            if parsed is not None:
                # Each line extends a list of users, and an empty one clears it.
                value = value | parsed if key.endswith("Users") and setting.value else parsed
                source = setting
        return value, source

    def _parse(self, setting: Setting) -> Any:
        return keys.parse(setting.key, setting.value, self.config.version)

    def _unshown(self, key: str) -> str | None:
        wanted, source = self._configured(key)
        # The stock file's comments show the defaults. One with another value was once in force.
        harmless = None, wanted, keys.parse(key, keys.DEFAULTS[key], None)
        comments = [c for c in self.config.commented if c.key == key and keys.DEFAULTS[key]]
        suspects = source, *(c for c in comments if self._parse(c) not in harmless)
        return next(filter(None, map(self._doubt, suspects)), None)

    def _doubt(self, setting: Setting | None) -> str | None:
        if setting is None or setting.changed_at < self.read_at:
            return None
        return (
            f"Cannot tell whether logind has applied {setting.line.text} ({setting.line}): the "
            "file changed after logind last read it, and D-Bus shows no value to compare."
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

    def _follows_memory(self, key: str) -> bool:
        """Whether logind worked the running value out from the memory that it saw."""
        size, source = self._configured(_SIZE)
        seen = {}
        if _SIZE in self.properties and isinstance(size, Fraction):
            seen[_SIZE] = _memory_behind(self.properties[_SIZE], size)
        if _INODES in self.properties and not self._configured(_INODES)[1]:
            # By default there is an inode for each 4 KiB of a tenth of the memory.
            seen[_INODES] = _memory_behind(self.properties[_INODES] * 4096, Fraction(1, 10))
        if key not in seen:
            return False
        now = os.sysconf("SC_PHYS_PAGES")
        if any(abs(now - then) <= _DRIFT_PAGES for then in seen[key]):
            return True
        earlier = set.intersection(*seen.values())
        hot_plugged = any((now - then) * mmap.PAGESIZE % _BLOCK_BYTES == 0 for then in earlier)
        if _INODES not in seen:
            return hot_plugged and not self._doubt(source)
        # A balloon driver adds any amount. Two values that agree show that, and one nearly does.
        plausible = any(len(seen) == 2 or now / 4 < then < now * 4 for then in earlier)
        return hot_plugged or (plausible and not _looks_typed(self.properties[_INODES]))


def _memory_behind(size: int, share: Fraction) -> set[int]:
    """Each count of pages whose `share`, rounded down to a page as logind does, is `size` bytes."""
    pages = size // mmap.PAGESIZE
    return set(range(math.ceil(pages / share), math.ceil((pages + 1) / share)))


def _looks_typed(number: int) -> bool:
    """People type a few digits, and then zeros or a suffix such as K."""
    return len(str(number).rstrip("0")) <= 3 or len(f"{number:b}".rstrip("0")) <= 8


def _show(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and key.endswith("Sec"):
        return "infinity" if value == values.INFINITY else f"{value / values.SECOND:.12g}s"
    return (" ".join(sorted(value)) if isinstance(value, set) else str(value)) or "(empty)"
