"""Finds and reads configuration files by systemd's rules."""

import errno
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path

# In order of precedence. /lib differs from /usr/lib only where /usr is not merged.
PREFIXES = ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")
WHITESPACE = " \t\r\n"
# CR, LF and NUL each end a line. Different ones in a row count once, and NUL comes last.
LINE_END = re.compile(rb"(?:\r\n?|\n\r?)\0?|\0")


@dataclass(frozen=True)
class File:
    path: str
    lines: list[bytes]
    changed_at: float = 0.0
    error: OSError | None = None  # Why it could not be read.


def read(root: Path, path: str) -> File:
    target = root / path.lstrip("/")
    try:
        if os.path.realpath(target) == os.devnull:
            return File(path, [])
        status = target.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a FIFO would wait for a writer.
            raise OSError(errno.EISDIR, "Not a regular file")
        # Unlike mtime, ctime cannot be set back by cp -p, rsync or a package manager.
        changed_at = max(status.st_ctime, target.lstat().st_ctime)
        return File(path, LINE_END.split(target.read_bytes()), changed_at)
    except OSError as error:
        return File(path, [], error=error)


def entries(root: Path, directory: str) -> list[str]:
    """Every path in `directory` under each prefix, except hidden names."""
    patterns = (f"{prefix[1:]}/{directory}/*" for prefix in PREFIXES)
    return [f"/{path}" for pattern in patterns for path in glob(pattern, root_dir=root)]


def in_force(paths: Iterable[str]) -> list[str]:
    """The *.conf among `paths` that no earlier prefix hides, sorted by file name as bytes."""
    confs = [path for path in paths if path.endswith(".conf")]
    ranked = (path for prefix in reversed(PREFIXES) for path in confs if path.startswith(prefix))
    by_name = {os.fsencode(os.path.basename(path)): path for path in ranked}
    return [by_name[name] for name in sorted(by_name)]


def fingerprint(paths: Iterable[str], *, inside: bool = True) -> list[object]:
    """A value that changes with any of these files, or anything directly in these directories."""
    found: list[object] = []
    for path in paths:
        if not os.access(path, os.F_OK):  # most are missing, and an exception costs more
            continue
        with suppress(OSError):
            status = os.stat(path)
            found.append((path, status.st_ino, status.st_ctime_ns, status.st_size))
            if inside and stat.S_ISDIR(status.st_mode):
                found += fingerprint((f"{path}/{name}" for name in os.listdir(path)), inside=False)
    return found
