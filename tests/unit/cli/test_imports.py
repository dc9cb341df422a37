"""A command that only asks must start quickly, so it leaves the daemon's libraries alone."""

import subprocess
import sys

from shmguard.cli import COMMANDS
from support.cache import CHECKOUT


def test_no_command_but_run_imports_trio_or_the_service():
    loads = "; ".join(f"shmguard.get_command(None, {name!r})" for name in COMMANDS if name != "run")
    program = f"import sys; from shmguard.cli import shmguard; {loads}; print(*sys.modules)"
    command = [sys.executable, "-c", program]
    imported = subprocess.check_output(command, cwd=CHECKOUT / "daemon", text=True).split()
    assert "shmguard.cli.status" in imported
    assert not {"trio", "shmguard.service", "prometheus_client"}.intersection(imported)


def test_an_epilog_imports_nothing_that_reads_the_node():
    command = [sys.executable, "-c", "import sys, shmguard.cli.reap; print(*sys.modules)"]
    imported = subprocess.check_output(command, cwd=CHECKOUT / "daemon", text=True).split()
    assert not {"ctypes", "shmguard.model.records", "shmguard.policy"}.intersection(imported)
