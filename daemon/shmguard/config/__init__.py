"""The configuration file. Each setting is declared once, as a field of `Config`."""

import contextlib
import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml

from shmguard.config import sources
from shmguard.config.sources import Origin
from shmguard.errors import ShmguardError
from shmguard.model.families import OTHER, Families, Family, Signs
from shmguard.paths import DATA_DIR, DATA_LOADER
from shmguard.units import parse_duration, parse_fraction, parse_size

DEFAULT_FILE = Path("/etc/shmguard/config.yaml")
MAX_DEPTH = 16
MAX_LIST_ITEMS = 1000
MAX_SITE_FAMILIES = 32  # each adds series to every node's metrics

# What word processors and web pages put for a quote, and what they add unseen.
_PASTED_CHARACTERS = (
    "\xab\xb4\xbb\u200b-\u200f\u2018-\u201f\u2032\u2033\u2039\u203a\ufeff\uff02\uff07"
)
_PASTED = re.compile(f"[{_PASTED_CHARACTERS}]")
_WORD = re.compile(rf"[^\s\[\]{{}},'\"`{_PASTED_CHARACTERS}]+")
_REAP_IS_GONE = "leaks.reap is gone. Delete it, and if it was true, set remedies.reclaim: true"

T = TypeVar("T")


class _BadNodeError(Exception):
    def __init__(self, node: Any, message: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {message}")


def parse_address(text: str) -> tuple[str, int]:
    """An empty host means all addresses."""
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]*)):(\d{1,5})", text.strip(), re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError("HOST:PORT, such as 127.0.0.1:10077, [::1]:10077 or :10077")
    return match[1] or match[2], int(match[3])


def _mode(text: str) -> str:
    if text.lower() not in ("observe", "protect"):
        raise ValueError("observe or protect")
    return text.lower()


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("true or false")
    return text.lower() in ("true", "yes", "on")


def _interval(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.1:
        raise ValueError("a duration of 100ms or more")
    return seconds


def _history_size(text: str) -> int:
    if (size := parse_size(text)) < 2**20:
        raise ValueError("a size of 1M or more")
    return size


def _grow_limit(text: str) -> float:
    with contextlib.suppress(ValueError):
        if text.endswith("%"):
            return parse_fraction(text)
        if (size := parse_size(text)) > 64 * 2**20:
            return size
    raise ValueError("a percentage up to 100%, such as 50%, or a size above 64M, such as 8G")


def _grow_start(text: str) -> float:
    try:
        return 0 if text.lower() == "auto" else _grow_limit(text)
    except ValueError as error:
        raise ValueError(f"auto, {error}") from None


def _family_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", text.lower()) or text.lower() == OTHER.name:
        raise ValueError(f"up to 40 of a-z, 0-9, - and _, and not {OTHER.name!r}")
    return text.lower()


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"a regular expression ({error})") from None


def _is_empty(node: yaml.Node) -> bool:
    return bool(node.tag.endswith(":null"))


def _got(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        return ""
    hint = " (it has a non-breaking space)" if "\N{NO-BREAK SPACE}" in node.value else ""
    return f", got {node.value[:80]!r}{hint}"


def _one(parse: Callable[[str], T]) -> Callable[[yaml.Node], T]:
    # Values are read from their text, as YAML's own guesses turn 10:30 into 630.
    def read(node: yaml.Node) -> T:
        if not isinstance(node, yaml.ScalarNode):
            raise ValueError("a single value")
        if node.tag.startswith("!") and not node.value:  # YAML has read the value as a tag
            raise ValueError(f"quotes around {node.tag[:80]!r}")
        if not node.style and _PASTED.search(node.value):  # it would be part of a name
            raise ValueError("straight quotes or none, and no curly quote or invisible character")
        # Not taken as the default: a template that lost "protect" would quietly disarm the guard.
        return parse("" if _is_empty(node) else node.value.strip())

    return read


def _many(
    read: Callable[[yaml.Node], T], most: int = MAX_LIST_ITEMS
) -> Callable[[yaml.Node], tuple[T, ...]]:
    def read_all(node: yaml.Node) -> tuple[T, ...]:
        if _is_empty(node):
            return ()
        if not isinstance(node, yaml.SequenceNode):
            raise ValueError("a list, such as [a, b]")
        if len(node.value) > most:
            raise ValueError(f"at most {most} in the list")
        return tuple(map(read, node.value))

    return read_all


def _items(node: yaml.Node, known: Collection[str], prefix: str) -> Iterator[tuple[str, yaml.Node]]:
    """The keys of a mapping, in lower case, checked against `known`."""
    if _is_empty(node):
        return
    if not isinstance(node, yaml.MappingNode):
        where = prefix.rstrip(".") or "the file"
        raise _BadNodeError(
            node, f"{where}: expected keys with values: {', '.join(known)}{_got(node)}"
        )
    seen = set()
    for key_node, value in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise _BadNodeError(key_node, f"expected a key, one of: {', '.join(known)}")
        key = key_node.value[:80].strip().lower()
        if prefix + key == "leaks.reap":
            raise _BadNodeError(key_node, _REAP_IS_GONE)
        if key not in known and not (not prefix and key in SETTINGS):  # as in guard.mode: protect
            near = difflib.get_close_matches(
                key, SETTINGS if "." in key and not prefix else known, 1
            )
            hint = f"did you mean {near[0]}? Expected" if near else "expected"
            message = f"unknown key {prefix}{key}; {hint} one of: {', '.join(known)}"
            raise _BadNodeError(key_node, message)
        if key in seen:
            raise _BadNodeError(key_node, f"{prefix}{key} is given twice")
        seen.add(key)
        yield key, value


def _value(key: str, node: yaml.Node, read: Callable[[yaml.Node], T]) -> T:
    try:
        return read(node)
    except ValueError as error:
        raise _BadNodeError(node, f"{key}: expected {error}{_got(node)}") from None


FAMILY_KEYS: dict[str, Callable[[yaml.Node], Any]] = {
    "name": _one(_family_name),
    "pattern": _one(_pattern),
    "directory": _one(_boolean),
    "nested": _one(_boolean),
    "peers_remove": _one(_boolean),
    "helpers": _many(_one(str)),
    "reap": _one(_boolean),
    "error": _one(str),
}


_SIGN_KEYS: dict[str, Callable[[yaml.Node], Any]] = {
    "private": _one(_boolean),
    "lookalike": _one(_pattern),
    "handed_over": _one(_boolean),
}


def _row(node: yaml.Node, keys: Mapping[str, Callable[[yaml.Node], Any]]) -> dict[str, Any]:
    items = _items(node, keys, "families.")
    return {key: _value(f"families.{key}", item, keys[key]) for key, item in items}


def _family(node: yaml.Node) -> Family:
    if not (values := _row(node, FAMILY_KEYS)).keys() >= {"name", "pattern"}:
        raise _BadNodeError(node, "families: expected a name and a pattern in each")
    return Family(**values)


@cache
def _built_in_families() -> dict[Family, Signs]:
    source, families = (DATA_DIR / "families.yaml").read_bytes(), {}
    for node in cast("yaml.Node", yaml.compose(source, DATA_LOADER)).value:
        row = _row(node, FAMILY_KEYS | _SIGN_KEYS)
        signs = Signs(**{key: row.pop(key) for key in _SIGN_KEYS if key in row})
        families[Family(**row)] = signs
    return families


def _setting(key: str, default: T, read: Callable[[yaml.Node], T], form: str | None = None) -> T:
    """`form` says how config.writing prints a value that has a unit."""
    return field(default=default, metadata={"key": key, "read": read, "form": form})


@dataclass(frozen=True)
class Config:
    listen: tuple[str, int] = _setting(
        "web.listen_address", ("127.0.0.1", 10077), _one(parse_address), "address"
    )
    tls_cert: str = _setting("web.tls_cert_file", "", _one(str))
    tls_key: str = _setting("web.tls_key_file", "", _one(str))
    tls_client_ca: str = _setting("web.tls_client_ca_file", "", _one(str))
    guard_mode: str = _setting("guard.mode", "observe", _one(_mode))
    sweep_after: float = _setting("guard.sweep_after", 600.0, _one(parse_duration), "duration")
    census_interval: float = _setting("census.interval", 30.0, _one(_interval), "duration")
    space_warning: float = _setting("space.warning", 0.8, _one(parse_fraction), "percentage")
    space_critical: float = _setting("space.critical", 0.95, _one(parse_fraction), "percentage")
    leak_min_age: float = _setting("leaks.min_age", 3600.0, _one(parse_duration), "duration")
    leak_keep: tuple[str, ...] = _setting("leaks.keep", (), _many(_one(str)))
    grow: bool = _setting("remedies.grow", False, _one(_boolean))
    # Up to 1 it is a share of the workload's memory, and above that a size.
    grow_limit: float = _setting("remedies.grow_limit", 0.5, _one(_grow_limit), "share or size")
    grow_start: float = _setting("remedies.grow_start", 0.0, _one(_grow_start), "auto or size")
    repair: bool = _setting("remedies.repair", False, _one(_boolean))
    reclaim: bool = _setting("remedies.reclaim", False, _one(_boolean))
    raise_limits: bool = _setting("remedies.raise_limits", False, _one(_boolean))
    remedies_exclude: tuple[str, ...] = _setting("remedies.exclude", (), _many(_one(str)))
    stuck_after: float = _setting("stuck_exit.after", 120.0, _one(parse_duration), "duration")
    history_max_age: float = _setting("history.max_age", 90 * 86400.0, _one(_interval), "duration")
    history_max_size: int = _setting("history.max_size", 64 * 2**20, _one(_history_size), "size")
    slurm_notify: bool = _setting("slurm.notify", False, _one(_boolean))
    pod_events: bool = _setting("kubernetes.events", False, _one(_boolean))
    site_families: tuple[Family, ...] = _setting("families", (), _many(_family, MAX_SITE_FAMILIES))

    # By key. A default has none, and a list may have several.
    origins: Mapping[str, tuple[Origin, ...]] = field(default_factory=dict, compare=False)

    def draws_on(self, file: Path) -> bool:
        return any(one.file == file for origins in self.origins.values() for one in origins)

    @cached_property
    def families(self) -> Families:
        return Families(_built_in_families(), self.site_families)


SETTINGS = {setting.metadata["key"]: setting for setting in fields(Config) if setting.metadata}


def _settings(node: yaml.Node, prefix: str = "") -> Iterator[tuple[str, yaml.Node]]:
    below = (key.removeprefix(prefix) for key in SETTINGS if key.startswith(prefix))
    for name, value in _items(node, dict.fromkeys(key.split(".")[0] for key in below), prefix):
        if prefix + name in SETTINGS:
            yield prefix + name, value
        else:
            yield from _settings(value, f"{name}.")


def _check_depth(source: bytes) -> None:
    depth = 0
    for event in yaml.parse(source, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _BadNodeError(event, f"nested deeper than the limit of {MAX_DEPTH} levels")


def _invisible_cause(source: bytes) -> str:
    """Text copied from a web page has such spaces, and YAML may stumble only on a later line."""
    before, found, _ = source.partition("\N{NO-BREAK SPACE}".encode())
    line = before.count(b"\n") + 1
    return f" (line {line} has a non-breaking space)" if found else ""


def _values(path: Path, source: bytes) -> dict[str, tuple[Any, Origin]]:
    """What one file sets, by key."""
    values: dict[str, tuple[Any, Origin]] = {}
    try:
        _check_depth(source)
        root = yaml.compose(source, yaml.SafeLoader)
        for key, node in _settings(root) if root else ():
            if key in values:
                raise _BadNodeError(node, f"{key} is given twice")
            value = _value(key, node, SETTINGS[key].metadata["read"])
            values[key] = value, Origin(path, node.start_mark.line + 1)
    except _BadNodeError as error:
        raise ShmguardError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _invisible_cause(source)
        raise ShmguardError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise ShmguardError(f"{path}: not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    return values


def _joined(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lists add up, so that one team's leaks.keep cannot undo another's. Families go by name."""
    again = {getattr(item, "name", item) for item in later}
    return (*(item for item in earlier if getattr(item, "name", item) not in again), *later)


def _contradictions(config: Config) -> Iterator[tuple[str, str]]:
    """How the keys at fault begin, and what is wrong."""
    if config.space_warning > config.space_critical:
        most = f"{config.space_critical:.0%}"
        yield "space.", f"space.warning: expected at most space.critical ({most})"
    wants_tls = config.tls_cert or config.tls_key or config.tls_client_ca
    if wants_tls and not (config.tls_cert and config.tls_key):
        yield "web.tls", "TLS is half set up: expected both web.tls_cert_file and web.tls_key_file"
    if len({family.name for family in config.site_families}) < len(config.site_families):
        yield "families", "families: expected each name once"
    for key in config.origins:
        most_items = MAX_SITE_FAMILIES if key == "families" else MAX_LIST_ITEMS
        if _is_list(key) and len(getattr(config, SETTINGS[key].name)) > most_items:
            yield key, f"{key}: expected at most {most_items} in all files together"


def _is_list(key: str) -> bool:
    return bool(SETTINGS[key].default == ())


def combine(contents: Iterable[tuple[Path, bytes]]) -> Config:
    values: dict[str, Any] = {}
    origins: dict[str, tuple[Origin, ...]] = {}
    for path, source in contents:
        for key, (value, origin) in _values(path, source).items():
            name = SETTINGS[key].name
            if _is_list(key) and key in origins:
                values[name], origins[key] = _joined(values[name], value), (*origins[key], origin)
            else:
                values[name], origins[key] = value, (origin,)
    config = Config(**values, origins=origins)
    for prefix, problem in _contradictions(config):
        where = (one for key in origins if key.startswith(prefix) for one in origins[key])
        raise ShmguardError(f"{' and '.join(dict.fromkeys(map(str, where)))}: {problem}")
    return config


def read(
    path: Path | None, candidate: sources.Candidate | None = None
) -> Iterator[tuple[Path, bytes]]:
    return sources.read(path, DEFAULT_FILE, candidate)


def load(path: Path | None, candidate: sources.Candidate | None = None) -> Config:
    """Reads `path`, or the default file if there is one, and the files that go with it."""
    return combine(read(path, candidate))


def possible_keeps(contents: Iterable[tuple[Path, bytes]]) -> tuple[str, ...]:
    """All that leaks.keep could be meant to hold, even if some of the files are bad.

    Any word in a bad file may be a new pattern. One that is not only keeps a file of that name.
    """
    patterns: list[str] = []
    for path, source in contents:
        try:
            patterns += _values(path, source).get("leaks.keep", ((), None))[0]
        except ShmguardError:
            words = _WORD.findall(re.sub(r"(?<!\S)#.*", "", source.decode(errors="replace")))
            # The second form is for a missing space, as in `keep:psm_*` or `-psm_*`.
            patterns += (*words, *(word.rpartition(":")[2].lstrip("-") for word in words))
    return tuple(dict.fromkeys(filter(None, patterns)))


def parse(source: bytes, path: Path) -> Config:
    return combine([(path, source)])
