"""The tmpfiles.d lines that make `systemd-tmpfiles --clean` delete old files in /dev/shm."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from operator import eq
from pathlib import Path, PurePosixPath

from shmguard.logind import conffiles, values
from shmguard.logind.conffiles import WHITESPACE
from shmguard.model.records import Line

_CLEANING_TYPES = "dDvqQCexX"
# Of two differing lines for one path, the first wins if both have a type that owns the path.
_OWNING_TYPES = _CLEANING_TYPES + "fFpLcbwrR"
# A path that a line of these types matches is left out when its parent is cleaned.
_GLOB_TYPES = "exXwrRmzZtTaAhH"

# The modifier "!" is left out: such a line counts only at boot, and the timer skips it.
_TYPE = re.compile(rf"[{_OWNING_TYPES}{_GLOB_TYPES}][-+=~^$?]*")
_MODE = re.compile(r"-|[~:]*0*[0-7]{1,4}")
_AGE_PREFIX = re.compile(r"^~?(?:[abcmABCM]+:)?")


@dataclass(frozen=True)
class _Rule:
    line: Line
    type: str
    path: PurePosixPath
    fields: tuple[str, ...]  # Mode, user, group and age.
    cleans: bool


def ageing_rules(root: Path = Path("/")) -> list[Line]:
    """The lines in force that age out files in /dev/shm or below it, in reading order."""
    rules = list(_rules_in_force(root))
    # Cleaning follows a link on the way to a directory, but not one that takes its place.
    linked = (root / "run/shm").is_symlink()
    # Only "x DIR/*" spares what is in DIR. Cleaning that starts there never looks at an "x DIR".
    # An X line does not spare what is further down.
    globs = (rule.path for rule in rules if rule.type in _GLOB_TYPES and rule.type != "X")
    spared = [path.parent for path in globs if set(path.name) == {"*"}]
    return [
        rule.line
        for rule in rules
        if rule.cleans and _reaches_shm(rule, linked)
        if not any(_matches(rule.path.parts, one.parts) for one in spared)
    ]


def _rules_in_force(root: Path) -> Iterator[_Rule]:
    owners: dict[tuple[bool, PurePosixPath], tuple[str, ...]] = {}
    for path in conffiles.in_force(conffiles.entries(root, "tmpfiles.d")):
        for number, raw in enumerate(conffiles.read(root, path).lines, 1):
            rule = _parse(Line(path, number, raw.decode(errors="replace").strip(WHITESPACE)))
            if rule and rule.type not in _OWNING_TYPES:
                yield rule
            elif rule:
                first = owners.setdefault((rule.type in _GLOB_TYPES, rule.path), rule.fields)
                if rule.fields == first:
                    yield rule


def _parse(line: Line) -> _Rule | None:
    """None for a line that systemd-tmpfiles rejects, and for a comment."""
    words = [word or "-" for word in values.words(line.text, escape="\\")]
    kind, path, mode, user, group, age = (words + ["-"] * 6)[:6]
    path = re.sub(r"^(?:%t|/var/run)(?=/)", "/run", path)
    span = values.timespan(_AGE_PREFIX.sub("", age))
    valid = _TYPE.fullmatch(kind) and _MODE.fullmatch(mode) and (age == "-" or span is not None)
    if not valid or not path.startswith("/"):
        return None
    cleans = kind[0] in _CLEANING_TYPES and span not in (None, values.INFINITY)
    fields = mode, user, group, age
    return _Rule(line, kind[0], PurePosixPath("/", path.lstrip("/")), fields, cleans)


def _reaches_shm(rule: _Rule, run_shm_is_link: bool) -> bool:
    parts = rule.path.parts[1:]
    tops = ["dev"] if run_shm_is_link and len(parts) == 2 else ["dev", "run"]
    fits = _matches if rule.type in "eX" else eq
    return any(fits((top, "shm"), parts[:2]) for top in tops)


def _matches(names: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    return len(names) == len(patterns) and all(map(fnmatchcase, names, patterns))
