"""A command and a daemon of different releases say so, and do no harm."""

import pytest

from shmguard import __version__
from shmguard.publish.protocol import OURS
from support import releases
from support.daemon import Daemon
from support.host import HARNESS, SOURCES
from support.puppet import Puppet, slurm
from support.waiting import wait_for

NEW, OLD = f"{__version__} (protocol {OURS['protocol']})", "0.2.0 (protocol 1)"
MESSAGE = (
    "this command is shmguard {}, but the daemon is {}. "
    "Restart the service: sudo systemctl restart shmguard\n"
)
TO_OLD_DAEMON = MESSAGE.format(NEW, OLD)
COMMANDS = (
    *("status", "ls", "top", "events", "events --workload=1", "trace", "peaks", "reload", "sweeps"),
    *("explain 4211", "explain /torch_1_2", "guard status", "guard on", "fix --size=1G --apply"),
    "reap --min-age=0 --apply",
)


@pytest.fixture(params=releases.RELEASES)
def released(request, sandbox):
    return releases.program(sandbox, request.param)


def test_every_command_refuses_a_released_daemon_which_does_nothing(sandbox, released):
    daemon = Daemon(sandbox, program=released)
    maker = Puppet(sandbox, "leave('torch_1_70001')", cgroup=slurm(1))
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 1)
    maker.kill()
    for command in COMMANDS:
        done = sandbox.run("shmguard", *command.split(), "--socket", daemon.socket, check=False)
        said = done.returncode, done.stdout, done.stderr
        assert said == (1, "", f"Error: {TO_OLD_DAEMON}"), command
    assert (sandbox.shm / "torch_1_70001").exists()
    assert daemon.cli_json("status")["mounts"][0]["size_bytes"] == 256 << 20


def test_a_released_command_is_told_the_same(sandbox, released):
    done = sandbox.run(released, "status", "--socket", Daemon(sandbox).socket, check=False)
    assert (done.returncode, done.stderr) == (1, f"Error: {MESSAGE.format(OLD, NEW)}")


def test_the_hooks_log_it_and_fail_only_on_a_real_fault(sandbox):
    daemon = Daemon(sandbox, program=releases.program(sandbox, releases.RELEASES[-1]))
    sandbox.sh(f"mkdir /run/shmguard; ln -s {daemon.socket} /run/shmguard/query.sock")
    sandbox.sh(f"mount -t tmpfs tmpfs /usr/local/bin; cp {HARNESS}/bin/shmguard /usr/local/bin")
    sandbox.write("/usr/local/bin/logger", '#!/bin/sh\necho "$@"; cat', mode=0o755)
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_UID": "1500", "SLURM_JOB_GID": "1500"}
    for hook in ("prolog", "epilog", "healthcheck"):
        assert TO_OLD_DAEMON in sandbox.run(SOURCES / "packaging/slurm" / hook, env=job).stdout

    warning = f"Warning: checked without the daemon: {TO_OLD_DAEMON}"
    assert sandbox.run("shmguard", "check").stderr == warning
    sandbox.sh("chmod 755 /dev/shm")
    done = sandbox.run("shmguard", "check", "--lasting", check=False)
    assert (done.returncode, done.stderr) == (1, warning)
