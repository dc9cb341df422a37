"""shmguard's own small files: written whole, and locked."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shmguard import clock
from shmguard.errors import ShmguardError
from shmguard.linux import tree
from shmguard.paths import RUN_DIR

LOGIND_LOCK = RUN_DIR / "logind.lock"


def read(path: Path) -> str | None:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return None


def write(path: Path, content: str | Iterator[str], mode: int = 0o644) -> None:
    """A reader sees the old content or the new, also after a crash."""
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w") as file:
        os.fchmod(file.fileno(), mode)
        file.writelines([content] if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another has it."""
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)  # whoever can open it can hold it
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


@contextmanager
def changing_logind(seconds: float = 45.0) -> Iterator[None]:
    """Keeps the daemon and a command from changing logind's files at the same time."""
    deadline = clock.now() + seconds
    while (fd := try_lock(LOGIND_LOCK)) is None:
        if clock.now() > deadline:
            raise ShmguardError(f"another process holds {LOGIND_LOCK}. `lslocks` shows which.")
        clock.sleep(0.05)
    with tree.closing(fd):
        yield
