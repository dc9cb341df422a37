"""Install what the tests need, side by side. Uses the standard library only.

With the argument `vm`, what the tests in the virtual machine need.
"""

import compileall
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from support import conda, debian, helm, images, mpi
from support.cache import CHECKOUT, quietly, read_list
from support.vm import disk

# The other steps cannot start without these.
FIRST = ["debootstrap", "g++", "libsystemd-dev", "pkg-config", "python3-dev", "python3-venv"]


def python_packages():
    virtual_environment()
    if os.geteuid() == 0:
        for module in ("trio_library", "job_libraries"):
            build = f"from support.{module} import site_packages; site_packages()"
            quietly(CHECKOUT / ".venv/bin/python", "-c", build, cwd=CHECKOUT / "tests")


def deb_libraries():
    quietly("make", "build/libraries", cwd=CHECKOUT)


def host_packages():
    debian.unpacked()
    debian.install(read_list(debian.LISTS / "host.txt"))


def helm_program():
    if conda.available():
        helm.program()


def mpi_libraries():
    if conda.available():
        mpi.install()


def node_images():
    with ThreadPoolExecutor() as pool:
        list(pool.map(images.layers, images.names()))


def virtual_environment():
    quietly("make", "venv", cwd=CHECKOUT)


def bytecode():
    """The tests see the checkout read-only, so each start of shmguard would compile it anew."""
    compileall.compile_dir(CHECKOUT / "daemon", quiet=1)


def virtual_machine():
    debian.install(read_list(debian.LISTS / "vm-host.txt"))
    disk.boot_files()


def timed(step):
    started = time.monotonic()
    step()
    print(f"{step.__name__.replace('_', ' ')}: {time.monotonic() - started:.0f} s", flush=True)


def main():
    os.umask(0o022)
    if os.geteuid() != 0:
        print("not root: Debian packages are not installed, and privileged tests will be skipped")
        timed(python_packages)
        return
    debian.install(FIRST)
    debian.mirror()  # fetches apt's index if there is none, before the steps race to
    if sys.argv[1:] == ["vm"]:
        steps = [virtual_machine, virtual_environment, deb_libraries]
    else:
        steps = [
            node_images,
            python_packages,
            deb_libraries,
            host_packages,
            helm_program,
            mpi_libraries,
            bytecode,
        ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(timed, steps))


if __name__ == "__main__":
    main()
