"""Writes settings out again: as plain values for programs, and as a configuration file."""

import hashlib
import json
from collections.abc import Callable, Container
from decimal import Decimal
from typing import Any

import yaml

from shmguard import text
from shmguard.config import FAMILY_KEYS, SETTINGS, Config
from shmguard.model.families import Family
from shmguard.model.plain import Json


def _in_largest_unit(amount: float, units: dict[str, float], smallest: str) -> str:
    for unit, length in units.items():
        if amount and round(amount / length) * length == amount:
            return f"{round(amount / length)}{unit}"
    return f"{Decimal(str(amount)).normalize():f}{smallest}"


_AS_TYPED: dict[str, Callable[[Any], str]] = {
    "address": lambda pair: ("[{}]:{}" if ":" in pair[0] else "{}:{}").format(*pair),
    "duration": lambda seconds: _in_largest_unit(seconds, {"d": 86400, "h": 3600, "m": 60}, "s"),
    "size": lambda size: _in_largest_unit(size, {"G": 2**30, "M": 2**20, "K": 2**10}, ""),
    "percentage": lambda fraction: f"{Decimal(f'{100 * fraction:.15g}'):f}%",
    "share or size": lambda amount: _AS_TYPED["percentage" if amount <= 1 else "size"](amount),
    "auto or size": lambda amount: _AS_TYPED["share or size"](amount) if amount else "auto",
}


def _plain(value: object) -> object:
    if isinstance(value, Family):
        fields = {key: _plain(getattr(value, key)) for key in FAMILY_KEYS}
        return fields | {"pattern": value.pattern.pattern}
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def to_json(config: Config) -> Json:
    """Durations are in seconds, sizes in bytes, and percentages are fractions."""
    return {key: _plain(getattr(config, setting.name)) for key, setting in SETTINGS.items()}


def origins_to_json(config: Config) -> list[Json]:
    return [
        {"key": key, "file": text.unicode(str(origin.file)), "line": origin.line}
        for key in SETTINGS
        for origin in config.origins.get(key, ())
    ]


def to_yaml(config: Config, *, origins: bool = False, only: Container[str] = SETTINGS) -> str:
    """`config.parse` reads the same settings back from it.

    An origin is a comment on a line of its own, so that scripts find the values' lines unchanged.
    """
    sections: dict[str, str] = {}
    for key, value in to_json(config).items():
        if key not in only:
            continue
        section, _, name = key.rpartition(".")
        form = SETTINGS[key].metadata["form"]
        entry = {name: _AS_TYPED[form](value) if form else value}
        lines = yaml.safe_dump({section: entry} if section else entry, sort_keys=False)
        heading, indent = (f"{section}:\n", "  ") if section else ("", "")
        notes = "".join(f"{indent}# from {one}\n" for one in config.origins.get(key, ()) if origins)
        sections.setdefault(section or key, heading)
        sections[section or key] += notes + lines.removeprefix(heading)
    return "".join(sections.values())


def digest(config: Config) -> str:
    """Equal where the settings are, however they are spelt or split into files.

    It leaves out web.*, which may name the node, and defaults, so that an upgrade keeps it.
    """
    defaults = to_json(Config())
    chosen = {
        key: value
        for key, value in to_json(config).items()
        if value != defaults[key] and not key.startswith("web.")
    }
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:12]


def as_word(config: Config, key: str) -> str:
    """A single value as it would be typed."""
    value, form = getattr(config, SETTINGS[key].name), SETTINGS[key].metadata["form"]
    return _AS_TYPED[form](value) if form else str(value).lower()
