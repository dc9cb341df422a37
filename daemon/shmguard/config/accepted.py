"""The daemon's copy of the last settings that it accepted. There is one for each file's path."""

import hashlib
import os
import re
from pathlib import Path

from shmguard import config
from shmguard.config.sources import INSTALLED
from shmguard.config.writing import to_yaml
from shmguard.errors import ShmguardError

_ONLY_DROP_INS = "# That file itself set nothing.\n"


def source(config_file: Path | None) -> str:
    # Links are not followed: a ConfigMap's file leads somewhere new after each edit.
    return os.path.abspath(config_file or config.DEFAULT_FILE)


def path(state_dir: Path, config_file: Path | None) -> Path:
    digest = hashlib.sha256(os.fsencode(source(config_file))).hexdigest()
    return state_dir / f"accepted-config-{digest[:16]}.yaml"


def content(settings: config.Config, config_file: Path | None) -> str:
    """It stands alone. It has only the keys that were set, so that an older release can read it."""
    header = f"# The last settings that shmguard accepted from {source(config_file)!a}.\n"
    note = "" if settings.draws_on(config_file or config.DEFAULT_FILE) else _ONLY_DROP_INS
    return header + note + to_yaml(settings, only=settings.origins)


def _migrated(saved: bytes) -> bytes:
    """Release 0.2.0 stored every key. Its leaks.reap does not become reclaim, which acts sooner."""
    if not (reap := re.search(rb"(\nleaks:\n  min_age: .*\n)  reap: (true|false)\n", saved)):
        return saved
    # That was its default, which must not pass for something that the site has set.
    return saved.replace(reap[0], reap[1]).replace(b"history:\n  max_age: 30d\n", b"history:\n")


def load(state_dir: Path, config_file: Path | None) -> config.Config | None:
    copy = path(state_dir, config_file)
    try:
        saved = copy.read_bytes()  # if it is empty it is damaged, and does not mean the defaults
        return config.parse(_migrated(saved), copy) if saved else None
    except (OSError, ShmguardError):
        return None


def load_current(
    config_file: Path | None, state_dir: Path, contents: list[tuple[Path, bytes]] | None = None
) -> config.Config:
    """The files themselves. One that has vanished is an error, or leaks.keep would go with it."""
    loaded = config.load(config_file) if contents is None else config.combine(contents)
    if config_file or os.path.lexists(config.DEFAULT_FILE) or not (saved := load(state_dir, None)):
        return loaded
    # What is left if the site sets nothing. A `grow: false` that vanished is a change from it.
    installed = config.DEFAULT_FILE.with_name(INSTALLED)
    bare = config.parse(dict(config.read(None)).get(installed, b""), installed)
    needs_the_file = _ONLY_DROP_INS.encode() not in path(state_dir, None).read_bytes()
    if saved != bare and (loaded.origins == bare.origins or needs_the_file):
        advice = "To use the defaults, leave an empty file there"
        raise ShmguardError(f"{config.DEFAULT_FILE} is missing. {advice}")
    return loaded
