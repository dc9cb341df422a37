"""Earlier releases, from this clone's history."""

import shutil

from support.host import HARNESS, launcher
from support.revision import files_of

RELEASES = ("09b3fbd", "21706fe")


def program(sandbox, release):
    """Its `shmguard`, to be run in this sandbox."""
    directory = sandbox.scratch / release
    shutil.copytree(files_of(release) / "daemon", directory, symlinks=True)
    sandbox.write(directory / "run", launcher(directory, HARNESS / "venv"), mode=0o755)
    return directory / "run"
