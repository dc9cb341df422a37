"""What building the .deb and building the RPM share. Neither needs root."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from contents import CHECKOUT, EMPTY_DIRECTORIES

import shmguard

FUNCTIONS = Path(__file__).with_name("functions.sh").read_text()


@dataclass(frozen=True)
class Build:
    version: str
    maintainer: str
    date: datetime
    scratch: Path
    output: Path

    def lay_out(self, files: dict[str, bytes]) -> Path:
        root = self.scratch / "root"
        for name in EMPTY_DIRECTORIES:
            (root / name).mkdir(parents=True)
        for name, content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            is_program = content.startswith(b"#!") and path.suffix != ".py"
            path.chmod(0o755 if is_program else 0o644)
        return root

    def run(self, *command: str | Path) -> None:
        settings = {**os.environ, "SOURCE_DATE_EPOCH": str(int(self.date.timestamp()))}
        done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{command[0]} failed:\n{done.stderr}")


def _git(*arguments: str) -> str:
    """The answer, or "" outside a clone."""
    try:
        done = subprocess.run(["git", "-C", CHECKOUT, *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        return ""
    return done.stdout.decode().strip()


def _maintainer() -> str:
    for name, address in (
        (os.environ.get("DEBFULLNAME"), os.environ.get("DEBEMAIL")),
        (_git("config", "user.name"), _git("config", "user.email")),
        (_git("log", "-1", "--format=%an"), _git("log", "-1", "--format=%ae")),
    ):
        if name and address:
            return f"{name} <{address}>"
    sys.exit("The package needs a maintainer: set DEBFULLNAME and DEBEMAIL.")


def _source_date() -> datetime:
    """The last commit's, so that one commit always gives the same package."""
    seconds = os.environ.get("SOURCE_DATE_EPOCH") or _git("log", "-1", "--format=%ct")
    zone = timezone.utc
    return datetime.fromtimestamp(int(seconds), zone) if seconds else datetime.now(zone)


def main(package: Callable[[Build], Path], tool: str, where_from: str) -> None:
    parser = argparse.ArgumentParser(description="Builds a package from the checkout.")
    parser.add_argument("--version", default=shmguard.__version__, help="such as 0.3.0+site1")
    parser.add_argument("--output", type=Path, default=CHECKOUT / "dist", metavar="DIR")
    options = parser.parse_args()
    if not shutil.which(tool):
        sys.exit(f"This needs {tool}: install {where_from}.")
    os.umask(0o022)
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(options.version, _maintainer(), _source_date(), Path(scratch), options.output)
        print(package(build))
