"""logind's configuration on disk, read as logind reads it.

First comes logind.conf in /etc, or from v256 the first one under any prefix. Then come the
drop-ins, and the last assignment wins. After a malformed line no more is read, of any file.
The tests compare this with systemd 252. The rules from v256 on are taken from its source.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shmguard.logind import conffiles, values
from shmguard.logind.conffiles import PREFIXES, WHITESPACE, File
from shmguard.model.records import Line

MAIN_FILE = "systemd/logind.conf"
DROP_INS = "systemd/logind.conf.d"
SOURCES = [f"{prefix}/{name}" for prefix in PREFIXES for name in (MAIN_FILE, DROP_INS)]
ABOUT_REMOVE_IPC = re.compile(r"remove[-_ ]?ipc", re.IGNORECASE)

_LONG_LINE_BYTES = 1024 * 1024
_QUOTED_CHARACTERS = 200
_BOM = b"\xef\xbb\xbf"
_SECTION = re.compile(r"\[[^\x00-\x1f\x7f\"'\\]*\]")
_COMMENTED = re.compile(rb"\s*[#;]+\s*(\w+)\s*=\s*([ -~]*?)\s*")
# Bytes that did not decode, and Unicode's noncharacters, which systemd also refuses.
_PLANE_ENDS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_NOT_UTF8 = re.compile(f"[\ud800-\udfff\ufdd0-\ufdef{_PLANE_ENDS}]")


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    line: Line
    changed_at: float  # When its file last changed.


@dataclass
class LogindConfig:
    remove_ipc: bool | None = None  # None: no file sets it, so the compiled default holds.
    decided_by: Line | None = None
    ignored: tuple[str, ...] = ()  # A sentence for each line about RemoveIPC that has no effect.
    stops_at: Line | None = None
    broken: str | None = None  # Why logind stops reading there.
    settings: list[Setting] = field(default_factory=list)  # Other keys' lines, in reading order.
    commented: list[Setting] = field(default_factory=list)  # Comments of the form #Key=value.
    version: int | None = None
    distribution: frozenset[str] = frozenset()  # ID and ID_LIKE of os-release.


def read_config(
    root: Path = Path("/"),
    *,
    version: int | None = None,
    overlay: Mapping[str, str | None] | None = None,
) -> LogindConfig:
    """What logind would read now. Without a `version`, the rules of the newest systemd hold.

    `overlay` maps a path to the text to assume for it, or to None to assume it absent.
    """
    overlay = overlay or {}
    paths = {*conffiles.entries(root, DROP_INS), *overlay}
    drop_ins = [path for path in paths if DROP_INS in path and overlay.get(path, "") is not None]
    mains = [f"{prefix}/{MAIN_FILE}" for prefix in PREFIXES[:4]]
    since_256 = version is None or version >= 256
    files = _load(root, mains if since_256 else mains[:1], overlay)[:1]
    files += _load(root, conffiles.in_force(drop_ins), overlay)
    if since_256:
        # Every file is opened before any is read. A directory opens, and fails only when read.
        files.sort(key=lambda file: not file.error or isinstance(file.error, IsADirectoryError))

    config = LogindConfig(version=version, distribution=_distribution(root))
    for file in files:
        _read_file(config, file)
        config.commented += _commented_settings(file)
    # A name such as x.conf.old was put aside on purpose. One without .conf is a mistake.
    misnamed = sorted(path for path in drop_ins if ".conf" not in os.path.basename(path))
    unread = dict.fromkeys(misnamed, "the file's name does not end in .conf")
    if not since_256:
        unread |= dict.fromkeys(mains[1:], f"v{version} reads logind.conf only from /etc/systemd")
    for file in _load(root, unread, overlay):
        for line, _ in _statements(file):
            _ignore(config, line, unread[file.path])
    return config


def _load(root: Path, paths: Iterable[str], overlay: Mapping[str, str | None]) -> list[File]:
    """Those of the files that exist."""
    files = []
    for path in paths:
        if path not in overlay:
            files.append(conffiles.read(root, path))
        elif (text := overlay[path]) is not None:
            files.append(File(path, conffiles.LINE_END.split(text.encode()), math.inf))
    return [file for file in files if not isinstance(file.error, FileNotFoundError)]


def _distribution(root: Path) -> frozenset[str]:
    local, vendor = (conffiles.read(root, f"{top}/os-release") for top in ("/etc", "/usr/lib"))
    text = b"\n".join(local.lines or vendor.lines).decode(errors="replace")
    names = " ".join(re.findall(r"^ID(?:_LIKE)?=(.*)", text, re.MULTILINE))
    return frozenset(re.findall(r"[\w.-]+", names))


def _statements(file: File) -> Iterator[tuple[Line, str | None]]:
    """Each logical line and its text, which is None where the line is too long."""
    joined, first, bom_seen = bytearray(), 0, False
    # The added empty line ends a continuation that the file leaves open.
    for number, raw in enumerate([*file.lines, b""], 1):
        if len(raw) >= _LONG_LINE_BYTES:
            yield Line(file.path, number, ""), None
            continue
        if raw.lstrip(b" \t").startswith((b"#", b";")):
            continue
        part = raw if bom_seen else raw.removeprefix(_BOM)
        bom_seen = bom_seen or part != raw
        first = first or number
        joined += part
        if (len(part) - len(part.rstrip(b"\\"))) % 2:
            joined[-1:] = b" "
            continue
        whole = joined.strip(WHITESPACE.encode())
        text = None if len(joined) > _LONG_LINE_BYTES else whole.decode(errors="surrogateescape")
        yield Line(file.path, first, whole.decode(errors="replace")[:_QUOTED_CHARACTERS]), text
        joined, first = bytearray(), 0


def _read_file(config: LogindConfig, file: File) -> None:
    if file.error:
        _stop(config, Line(file.path, 1, ""), f"the file cannot be read ({file.error.strerror})")
    section = None
    for line, text in _statements(file):
        key, equals, value = (part.strip(WHITESPACE) for part in (text or "").partition("="))
        if config.broken:
            _ignore(config, line, f"it stops reading at {config.stops_at}")
        elif text is None:
            _stop(config, line, "the line is longer than 1 MiB")
        elif _NOT_UTF8.search(text):
            _stop(config, line, "the line is not valid UTF-8")
        elif _SECTION.fullmatch(text):
            section = text
        elif text.startswith("["):
            _stop(config, line, "the section header is malformed")
        elif section != "[Login]":
            _ignore(config, line, "it is not under a [Login] header")
        elif key == "RemoveIPC" and values.boolean(value) is not None:
            config.remove_ipc, config.decided_by = values.boolean(value), line
        elif key == "RemoveIPC":
            _ignore(config, line, "the value must be a bare yes or no, with no quotes or comment")
        elif ABOUT_REMOVE_IPC.search(key):
            _ignore(config, line, "it does not start with exactly RemoveIPC=")
        elif equals:
            why = "it is part of another key's value, as after a trailing backslash"
            _ignore(config, line, why)
            config.settings.append(Setting(key, value, line, file.changed_at))


def _commented_settings(file: File) -> Iterator[Setting]:
    for number, raw in enumerate(file.lines, 1):
        if len(raw) <= _QUOTED_CHARACTERS and (match := _COMMENTED.fullmatch(raw)):
            line = Line(file.path, number, raw.decode().strip())
            yield Setting(match[1].decode(), match[2].decode(), line, file.changed_at)


def _stop(config: LogindConfig, line: Line, reason: str) -> None:
    config.stops_at = config.stops_at or line
    config.broken = config.broken or f"{line}: logind stops reading because {reason}."
    _ignore(config, line, f"it stops reading at {config.stops_at}")


def _ignore(config: LogindConfig, line: Line, reason: str) -> None:
    """Notes the line if it mentions RemoveIPC. A comment gets here if a BOM precedes it."""
    if ABOUT_REMOVE_IPC.search(line.text) and not line.text.startswith(("#", ";")):
        config.ignored += (f"{line}: logind ignores {line.text!r} because {reason}.",)
