"""Directories that are slow to build, kept outside the checkout and named after their inputs."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
# The shmguard that hosts run. A benchmark may name the files of another revision.
SOURCE = Path(os.environ.get("SHMGUARD_SOURCE") or CHECKOUT)
# Not the interpreter on PATH, which may lie in a home that the test users cannot enter.
SYSTEM_PYTHON = "/usr/bin/python3"


def cache_root():
    if chosen := os.environ.get("SHMGUARD_TEST_CACHE"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/shmguard-tests")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shmguard-tests"


def checkout_settings():
    """The environment in which scripts/shmguard can fetch its libraries, and keeps them."""
    found = {
        key: value for key, value in os.environ.items() if re.match("PIP_|SSL_|REQUESTS_", key)
    }
    return found | {"XDG_CACHE_HOME": cache_root() / "demo"}


def cached(name, inputs, build):
    """Return the directory for these inputs, calling build(directory) if nobody has yet."""
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    directory = cache_root() / f"{name}-{key}"
    if directory.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            # Built under another name, so that an interrupted build is never taken for whole.
            partial = Path(f"{directory}.partial")
            if partial.exists():
                shutil.rmtree(partial)
            partial.mkdir()
            build(partial)
            partial.rename(directory)
    return directory


def read_list(path):
    """The lines of a list file, without comments and blanks."""
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [line for line in lines if line]


def quietly(*command, **options):
    """Run a build step and return its output, which is shown only if it fails."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        umask=0o022,
        check=False,
        **options,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}")
    return done.stdout
