"""Ray, Dask and PostgreSQL, which only the benchmark `harm` runs. Each is fetched at first use."""

import sys

from support import conda, debian
from support.cache import CHECKOUT, SYSTEM_PYTHON, cached, quietly, read_list
from support.host import HARNESS

REQUIREMENTS = CHECKOUT / "requirements/harm.txt"
POSTGRESQL = HARNESS / "postgresql"


def site_packages():
    def build(directory):
        pip = (sys.executable, "-m", "pip", "--python", SYSTEM_PYTHON)
        quietly(*pip, "install", "--no-deps", "--target", directory, "-r", REQUIREMENTS)

    return cached("harm-libraries", read_list(REQUIREMENTS), build)


def mount_postgresql(box):
    """Its programs have their prefix built in, so they run only from POSTGRESQL."""
    wanted = [f"--relocate-prefix={POSTGRESQL}", *read_list(debian.LISTS / "postgresql.txt")]
    box.run(
        "mount", "--mkdir", "-o", "bind,ro", conda.environment("postgresql", wanted), POSTGRESQL
    )
