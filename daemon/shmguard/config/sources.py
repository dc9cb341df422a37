"""The configuration's files, in order: a first install's, the main one, and `config.d`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from shmguard import text
from shmguard.errors import ShmguardError

MAX_BYTES = 256 * 1024  # of all files together
INSTALLED = "installed.yaml"


class Origin(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{text.printable(str(self.file))}, line {self.line}"


class Candidate(NamedTuple):
    """A file that is read as if it were already at `place`."""

    file: Path
    place: Path


def _directory(main: Path) -> Path:
    # Links are not followed: a ConfigMap's file leads somewhere new after each edit.
    return main.parent / "config.d"


def _is_drop_in(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in (".yaml", ".yml")


def _entries(main: Path) -> list[Path]:
    """Without hidden ones: editors' locks, Ansible's half-written files, a ConfigMap's `..data`."""
    directory = _directory(main)
    if not os.path.lexists(directory):
        return []
    try:
        # Or anyone could add to a `--config /tmp/trial.yaml` that root runs.
        trusted = {0, os.geteuid(), (main if main.exists() else main.parent).stat().st_uid}
        if strangers := {directory.lstat().st_uid, directory.stat().st_uid} - trusted:
            owners = f"uid {min(strangers)}, not to root, you or the owner of {main}"
            raise ShmguardError(f"{directory} belongs to {owners}")
        return sorted(one for one in directory.iterdir() if not one.name.startswith("."))
    except OSError as error:
        raise ShmguardError(f"cannot read {directory}: {error.strerror}") from None


def ignored(main: Path) -> list[Path]:
    return [path for path in _entries(main) if not _is_drop_in(path)]


def _files(named: Path | None, default: Path, candidate: Candidate | None) -> list[Path]:
    main, installed = named or default, default.with_name(INSTALLED)
    # Only the node's own, or anyone could put one beside a `--config /tmp/trial.yaml`.
    is_read = os.path.abspath(main) == str(default) and not _is_absent(installed)
    first = [main] if named or not _is_absent(main) else []
    drop_ins = {path.name: path for path in _entries(main) if _is_drop_in(path)}
    if candidate:
        place, directory = candidate.place, _directory(main)
        in_directory = os.path.realpath(place.parent) == os.path.realpath(directory)
        if in_directory and _is_drop_in(place):
            drop_ins[place.name] = candidate.file
        elif os.path.realpath(place) == os.path.realpath(main):
            first = [candidate.file]
        else:
            raise ShmguardError(f"{place} would not be read: expected {main} or {directory}/*.yaml")
    return [installed] * is_read + first + [drop_ins[name] for name in sorted(drop_ins)]


def _is_absent(path: Path) -> bool:
    """A broken link, or a file in a closed directory, is there and cannot be read."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def read(
    named: Path | None, default: Path, candidate: Candidate | None
) -> Iterator[tuple[Path, bytes]]:
    """Each file and its content, in order. The main one must exist only if it was named."""
    room = MAX_BYTES
    for file in _files(named, default, candidate):
        try:
            with file.open("rb") as stream:
                content = stream.read(room + 1)
        except OSError as error:
            raise ShmguardError(f"cannot read {file}: {error.strerror}") from None
        if len(content) > room:
            others = ", with the files before it" if room < MAX_BYTES else ""
            raise ShmguardError(f"{file}: larger than the limit of {MAX_BYTES // 1024} KiB{others}")
        room -= len(content)
        yield file, content
