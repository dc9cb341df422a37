"""`shmguard check`, in each of its formats.

It gives the daemon, logind and its own census a fraction of a second each, and goes on without
those that are late. So a test waits for what only they can tell.
"""

import json
import signal

import pytest

from support.daemon import Daemon
from support.host import ALICE, BOB
from support.puppet import Puppet, slurm
from support.snippets import program, start
from support.waiting import wait_for


@pytest.fixture
def sandbox(make_sandbox):
    return make_sandbox(pid_namespace=True)  # or each census reads other tests' processes too


def check(host, *arguments, **options):
    return host.run("shmguard", "check", *arguments, check=False, **options)


def findings(host, *arguments, **options):
    result = json.loads(check(host, "--json", *arguments, **options).stdout)
    assert all(one["advice"] for one in result["findings"])
    return {(one["kind"], one["severity"]) for one in result["findings"]}


def codes(host, *arguments):
    return [check(host, "--format", f, *arguments).returncode for f in ("text", "nagios", "npd")]


@pytest.mark.parametrize("uid", [0, ALICE])
def test_a_healthy_node_passes_and_is_left_as_it_was(sandbox, uid):
    assert findings(sandbox, "--need", "200 MiB", uid=uid) == set()
    done = check(sandbox, uid=uid)
    assert done.returncode == 0
    assert "OK: /dev/shm has 256.0 MiB free" in done.stdout
    assert "no system D-Bus" in done.stdout
    assert ("needs root" in done.stdout) == (uid != 0)
    assert list(sandbox.shm.iterdir()) == []


def test_with_a_daemon_it_says_who_fills_the_mount(sandbox):
    daemon = Daemon(sandbox)
    Puppet(sandbox, "hold('weights', 220 * MIB)", uid=BOB, cgroup=slurm(7))
    daemon.wait_for_incident("space_low", lambda one: one["workloads"])
    wait_for(lambda: "Most is used by slurm:7" in daemon.cli("check").stdout)


def test_it_says_so_too_while_the_daemons_level_has_yet_to_fall(sandbox):
    daemon = Daemon(sandbox)
    Puppet(sandbox, "hold('weights', 238 * MIB)", uid=BOB, cgroup=slurm(7))
    sandbox.run("fallocate", "-l", "12M", "/dev/shm/burst")
    daemon.wait_for_incident("space_low", lambda one: one["severity"] == "critical")
    sandbox.run("rm", "/dev/shm/burst")
    wait_for(lambda: "Most is used by slurm:7" in daemon.cli("check").stdout)
    assert daemon.cli("check").stdout.startswith("warning space_low")


def test_exit_codes_and_limits_of_each_format(sandbox):
    assert codes(sandbox) == [0, 0, 0]
    assert check(sandbox, "--format=nagios").stdout.startswith(
        "SHM OK - /dev/shm has 256.0 MiB free | '/dev/shm'=0B;;;0;268435456\n"
    )
    assert codes(sandbox, "--need", "1G") == [1, 2, 1]
    assert codes(sandbox, "--need", "lots") == [3, 3, 3]
    assert check(sandbox, "--format=nagios", "--path", "/absent").returncode == 3
    sandbox.run("chmod", "0777", "/dev/shm")
    assert codes(sandbox) == [0, 1, 0]
    for_npd = check(sandbox, "--format=npd").stdout
    assert for_npd.startswith("/dev/shm has mode 0777")
    assert len(for_npd.encode()) <= 80


def test_the_trial_allocation_is_real(make_sandbox):
    closed = make_sandbox(mode=0o755)
    assert "trial allocation in /dev/shm failed: Permission denied" in check(closed, uid=BOB).stdout
    full = make_sandbox(size="16m")
    full.run("fallocate", "-l", "16m", "/dev/shm/data")
    assert "trial allocation in /dev/shm failed: No space left" in check(full).stdout
    assert findings(full) == {("space_low", "critical")}


def test_sysv_limits(sandbox):
    sandbox.sh("echo 5 > /proc/sys/kernel/shmmni; for n in 1 2 3; do ipcmk -M 4096; done")
    assert findings(sandbox) == set()
    sandbox.run("ipcmk", "-M", "4096")
    assert findings(sandbox) == {("ipc_limit", "warning")}
    sandbox.run("ipcmk", "-M", "4096")
    assert findings(sandbox) == {("ipc_limit", "critical")}


def test_orphans_with_and_without_the_daemon(sandbox):
    daemon = Daemon(sandbox, config={"leaks": {"min_age": "0"}, "census": {"interval": "1s"}})
    options = ("--socket", daemon.socket, "--config", daemon.config_file)
    job = Puppet(sandbox, "hold('nccl-Ab3xQ9', MIB)", cgroup="slurm/uid_1500/job_7")
    assert findings(sandbox, *options) == set()
    job.kill()
    daemon.wait_for_incident("leak")
    wait_for(lambda: findings(sandbox, *options, uid=BOB) == {("leak", "warning")})
    daemon.stop()
    wait_for(lambda: findings(sandbox, *options) == {("leak", "warning")})


def test_a_daemon_that_hangs_does_not_hang_the_check(sandbox):
    daemon = Daemon(sandbox)
    wait_for(lambda: "no daemon" not in check(sandbox, "--socket", daemon.socket).stdout)
    daemon.process.signal(signal.SIGSTOP)
    assert "no daemon" in check(sandbox, "--socket", daemon.socket).stdout


def test_without_the_daemon_a_process_in_exit_is_shown_as_unconfirmed(sandbox):
    code = """
        import threading
        held = open("weights", "w")
        threading.Thread(target=signal.pause).start()
        print("ready", flush=True)
        ctypes.CDLL(None).pthread_exit(0)
    """
    start(sandbox, program(code), uid=ALICE)
    wait_for(lambda: findings(sandbox) == {("stuck_exit", "info")})


def test_remove_ipc_is_a_finding_until_the_guard_is_on(node):
    node.install_shmguard(start=False)
    wait_for(lambda: findings(node, uid=ALICE) == {("exposed", "warning")})
    wait_for(lambda: "loginctl enable-linger" in check(node, uid=ALICE).stdout)
    node.run("systemctl", "start", "shmguard")
    assert findings(node, uid=ALICE) == set()
