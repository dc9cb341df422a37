"""conda builds Python for an old glibc, so it lacks the wrappers of newer system calls."""

import os
import subprocess
import sysconfig

import pytest

from support import conda
from support.cache import CHECKOUT

USE = """
import contextlib, os, socket
from shmguard.linux import helper_process, leases, libsystemd, pidfds
leases.refusal()
with contextlib.suppress(OSError):  # before Linux 6.13
    pidfds.Pidfds()
ours, journal = socket.socketpair()
libsystemd._send_in_file(ours, b"entry")
print(os.read(helper_process.copy(os.open("/proc/version", os.O_PATH), b"5"), 9).decode())
"""


@pytest.mark.skipif(not conda.available(), reason="needs micromamba")
def test_no_such_wrapper_is_needed():
    python = conda.environment("python3.14", ["python=3.14"]) / "bin/python3"
    settings = {
        "PYTHONPATH": os.pathsep.join([str(CHECKOUT / "daemon"), sysconfig.get_path("purelib")])
    }
    assert subprocess.check_output([python, "-Bc", USE], env=settings, text=True) == "Linux\n"
