"""trio for where shmguard runs on Debian's libraries, since Debian 12's own is too old."""

import shutil
import sys

from support.cache import CHECKOUT, SYSTEM_PYTHON, cached, quietly, read_list

PINS = CHECKOUT / "requirements/runtime.txt"
PLACE = "usr/lib/python3/dist-packages"


def layer():
    """A layer for a node's root, with what the Containerfile's first stage installs."""

    def build(directory):
        pip = (sys.executable, "-m", "pip", "--python", SYSTEM_PYTHON, "install", "--no-compile")
        quietly(*pip, "--target", directory / PLACE, "--constraint", PINS, "trio")
        for tests in list(directory.rglob("_tests")):
            shutil.rmtree(tests)
        # By hash, because a container image's layer does not keep the files' times.
        quietly(SYSTEM_PYTHON, "-m", "compileall", "--invalidation-mode=unchecked-hash", directory)

    return cached("trio", read_list(PINS), build)


def site_packages():
    return layer() / PLACE
