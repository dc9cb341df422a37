"""Reads and spells a tmpfs's line in /etc/fstab, which systemd applies at each boot."""

import os
import re

from shmguard.linux import procfs
from shmguard.linux.cgroups import NODE_MEMORY

PATH = "/etc/fstab"


def _escaped(path: str) -> str:
    return re.sub(r"[ \t\n\\]", lambda match: f"\\{ord(match[0]):03o}", path)


def _options(table: str, path: str) -> list[str]:
    """Of each line for that path."""
    rows = (line.split() for line in procfs.read_or_empty(table).split("\n"))
    entries = (row for row in rows if len(row) > 3 and not row[0].startswith("#"))
    return [row[3] for row in entries if os.path.normpath(row[1]) == _escaped(path)]


def sizes(path: str) -> list[int | None]:
    """What each of its lines sets, as the kernel reads it. None if it sets no size."""
    return [_size(options) for options in _options(PATH, path)]


def _size(options: str) -> int | None:
    if not (match := re.fullmatch(r"(?:.*,)?size=(\d+)([kmgt%]?)(?:,.*)?", options.lower())):
        return None
    number, unit = int(match[1]), match[2]
    return number * NODE_MEMORY // 100 if unit == "%" else number << 10 * " kmgt".index(unit)


def line(path: str, size: int) -> str:
    """With the other options that the mount has now, because a remount clears those left out."""
    now = (_options("/proc/self/mounts", path) or ["rw"])[-1].split(",")
    kept = [option for option in now[1:] if not option.startswith("size=")]
    shift, unit = next(
        pair for pair in ((30, "G"), (20, "M"), (10, "k")) if not size % 2 ** pair[0]
    )
    return f"tmpfs {_escaped(path)} tmpfs {','.join(['rw', *kept])},size={size >> shift}{unit} 0 0"
