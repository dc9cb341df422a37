"""What is to be deleted, what never is, and what came of it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from shmguard.model.records import DEV_SHM, IpcObject, Mount, Process, Stamp

# A file is renamed just before its deletion: this, and then its own name. The number is our pid.
ASIDE = re.compile(r"(?<![^/])\.shmguard-(\d{1,7})-[0-9a-f]{8}-(?=[^/])")


def original_name(path: str) -> str:
    return ASIDE.sub("", path)


@dataclass(frozen=True)
class Deletion:
    """A plan to delete some of one user's objects. Each is described as it was when listed."""

    cause: str  # reap, reclaim or sweep
    uid: int
    mount: Mount | None
    files: Mapping[str, Stamp]  # by path below the mount, directories too
    ipc: Sequence[IpcObject] = ()
    creators: Mapping[str, Process | None] = field(default_factory=dict)


@dataclass
class Outcome:
    removed: dict[str, int] = field(default_factory=dict)  # name: the bytes that it freed
    kept: dict[str, str] = field(default_factory=dict)  # name: why
    # Files that passed every check and were kept in the last moment, as a new try must find them.
    interrupted: dict[str, Stamp] = field(default_factory=dict)

    @property
    def freed(self) -> int:
        return sum(self.removed.values())


@dataclass(frozen=True)
class Sweep:
    """What logind would have removed at one logout."""

    uid: int
    logout: float
    files: dict[str, Stamp]
    ipc: list[IpcObject]
    # Once the user has started new work: the trees and objects that it may have come to rely on.
    wanted: frozenset[str] | None = None
    tries: int = 0  # that an open has interrupted

    def __len__(self) -> int:
        return len(self.files) + len(self.ipc)


def lineage(path: str) -> list[str]:
    """For a/b/c: a, a/b and a/b/c."""
    return [*(path[:at] for at, letter in enumerate(path) if letter == "/"), path]


def trees(paths: Collection[str]) -> list[list[str]]:
    """Groups each directory with all that is below it, parents first. A lone file is a group."""
    groups: dict[str, list[str]] = {}
    for path in sorted(paths):
        top = next(above for above in lineage(path) if above in paths) if "/" in path else path
        groups.setdefault(top, []).append(path)
    return list(groups.values())


def _matches(patterns: Sequence[str], *names: str) -> bool:
    return any(fnmatchcase(name, pattern.rstrip("/")) for pattern in patterns for name in names)


def keeps_file(patterns: Sequence[str], mount: Mount, name: str) -> bool:
    """By leaks.keep, which binds every deletion. A directory that it matches is kept whole."""
    if not patterns:
        return False
    # With --path, the mount may be a mere directory of /dev/shm.
    path = f"{mount.path}/{name}"
    spellings = {name, path, path.removeprefix(f"{DEV_SHM}/")}
    return _matches(patterns, *(above for one in spellings for above in lineage(one) if above))


def keeps_ipc(patterns: Sequence[str], item: IpcObject) -> bool:
    return _matches(patterns, item.name, item.key)
