"""Tells from a segment's name which software made it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    pattern: re.Pattern[str]
    directory: bool = False
    peers_remove: bool = False
    helpers: tuple[str, ...] = ()
    reap: bool = False
    error: str = "No such file or directory"
    nested: bool = False  # its directory may lie inside another

    def top_of(self, name: str) -> str:
        """The path of the file or directory whose name puts `name` in this family."""
        parts = name.split("/")
        depth = next((n for n, part in enumerate(parts) if self.pattern.fullmatch(part)), 0)
        return "/".join(parts[: depth + 1])

    def pid_in(self, name: str) -> int | None:
        match = self.pattern.fullmatch(self.top_of(name).rpartition("/")[2])
        groups = match.groupdict() if match else {}
        try:
            return int(groups.get("pid") or "") if "pid" in groups else int(groups["hexpid"], 16)
        except (KeyError, TypeError, ValueError):
            return None

    def uid_in(self, base: str) -> int | None:
        match = self.pattern.fullmatch(base) if "uid" in self.pattern.groupindex else None
        return int(match["uid"]) if match and match["uid"] else None


@dataclass(frozen=True, slots=True)
class Signs:
    """What tells a built-in family's real segments from other files with such names."""

    private: bool = False  # its library gives group and others no access
    lookalike: re.Pattern[str] | None = None  # those of its names that a person might choose
    handed_over: bool = False  # programs leave these for a later job

    def could_be_chosen(self, base: str) -> bool:
        return bool(self.lookalike and self.lookalike.fullmatch(base))

    def needs_ending(self, base: str) -> bool:
        """Whether only its maker's failure shows such a file to be a leftover."""
        return self.handed_over or self.could_be_chosen(base)


# Python's SharedMemory takes any name, and any process of the program may remove it.
OTHER = Family("other", re.compile(".*"), peers_remove=True)


class Families:
    def __init__(self, built_in: Mapping[Family, Signs], site: Sequence[Family] = ()) -> None:
        self.signs = {family.name: signs for family, signs in built_in.items()}
        replaced = {family.name for family in site}
        self._site = tuple(site)
        self._built_in = [family for family in built_in if family.name not in replaced]
        self.by_name = {family.name: family for family in (*site, *self._built_in, OTHER)}
        # One pass for all built-in patterns, as this runs for every event. A site's patterns
        # stay apart because they may have groups and flags of their own.
        bare = (re.sub(r"\?P<\w+>", "?:", family.pattern.pattern) for family in self._built_in)
        self._any = re.compile("|".join(f"({pattern})" for pattern in bare)).fullmatch
        self._nested = [one for one in self.by_name.values() if one.nested and one.directory]
        self._of_directory = lru_cache(maxsize=256)(self._match_directory)

    def match(self, name: str, is_directory: bool = False) -> Family:
        """A directory decides for all below it, so a dataset never passes for a library's."""
        if is_directory or "/" in name:
            return self._of_directory(name if is_directory else name.rpartition("/")[0])
        return self._match_at_top(name, False)

    def _match_directory(self, path: str) -> Family:
        top, *below = path.split("/")
        if (family := self._match_at_top(top, True)) is not OTHER:
            return family
        inner = (one for part in below for one in self._nested if one.pattern.fullmatch(part))
        return next(inner, OTHER)

    def _match_at_top(self, name: str, is_directory: bool) -> Family:
        for family in self._site:
            if family.directory == is_directory and family.pattern.fullmatch(name):
                return family
        found = self._any(name)
        family = self._built_in[(found.lastindex or 0) - 1] if found else OTHER
        return family if family.directory == is_directory else OTHER
