"""The source of earlier releases, from this clone's history."""

import shutil

from support.cache import CHECKOUT, cached, quietly
from support.host import HARNESS, launcher

RELEASES = ("09b3fbd", "21706fe")


def source(release):
    """The directory that has its package."""

    def check_out(directory):
        archive = directory / "files.tar"
        quietly("git", "archive", f"--output={archive}", f"{release}:daemon", cwd=CHECKOUT)
        quietly("tar", "--extract", f"--file={archive}", cwd=directory)

    return cached("source", release, check_out)


def program(sandbox, release):
    """Its `shmguard`, to be run in this sandbox."""
    directory = shutil.copytree(source(release), sandbox.scratch / release, symlinks=True)
    sandbox.write(directory / "run", launcher(directory, HARNESS / "venv"), mode=0o755)
    return directory / "run"
