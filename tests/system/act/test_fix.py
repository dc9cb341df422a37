"""`fix` changes the mount that was named and no more, and leaves a record."""

import json
import os
import re
import stat

import pytest

from support.cache import SYSTEM_PYTHON
from support.daemon import Daemon
from support.host import ALICE, FIND_SHMGUARD, SOURCES
from support.puppet import MIB, Puppet, bound_shm, docker, private_shm
from support.waiting import wait_for

OPTIONS = "nosuid,noexec,noatime,sync,size=64m,nr_inodes=5000,mode=1777,uid=7"
# No kernel has this call, so it fails just as fspick does before Linux 5.2.
OLD_KERNEL = (
    SYSTEM_PYTHON,
    "-c",
    (
        f"{FIND_SHMGUARD}"
        "from shmguard.linux import libc; libc.SYS_FSPICK = 9999\n"
        "from shmguard.cli import main; main()"
    ),
)


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def container(box, *lines, prefix=None):
    """The job, and the name of its /dev/shm in the sandbox."""
    prefix = prefix or private_shm(f"-t tmpfs -o {OPTIONS} shm", uid=ALICE)
    job = Puppet(box, *lines, "print('pid', os.getpid())", prefix=prefix, cgroup=docker(1))
    return job, "/proc/{}/root/dev/shm".format(*re.findall(r"pid (\d+)", job.process.stdout))


def mounted(box, path="/proc/1/root/dev/shm"):
    table = box.read(path.replace("root/dev/shm", "mountinfo"))
    return [line for line in table.splitlines() if " /dev/shm " in line][-1]


def fix(box, *options, program=("shmguard",)):
    done = box.run(*program, "fix", "--json", "--apply", *options, check=False)
    return [(one["outcome"], one["note"]) for one in json.loads(done.stdout)["repairs"]]


def outcomes(*arguments, **options):
    return [outcome for outcome, _ in fix(*arguments, **options)]


def run_json(box, *command):
    return json.loads(box.run("shmguard", *command, "--json", check=False).stdout)


def test_it_repairs_a_containers_mount_and_not_the_hosts(box):
    _, path = container(box)
    box.sh(f"chmod 755 /dev/shm {path}; ln -s {path} /run/link")
    host, before = mounted(box), mounted(box, path)
    assert outcomes(box, "--path", path, "--size", "1G", "--only", "size") == ["done"]
    assert mounted(box, path) == before.replace("size=65536k", "size=1048576k")
    assert outcomes(box, "--path", "/run/link", "--only", "mode") == ["done"]
    assert box.run("stat", "-c", "%a", path, "/dev/shm").stdout.split() == ["1777", "755"]
    assert mounted(box) == host


def test_a_container_cannot_lead_it_to_the_hosts_mounts(box):
    host = mounted(box)
    for prefix, shared in [(("unshare", "--mount"), "/dev/shm"), (bound_shm("/run"), "/run")]:
        _, path = container(box, prefix=prefix)
        ((outcome, note),) = fix(box, "--path", path, "--size", "1G")
        assert (outcome, f"the host's {shared}." in note) == ("refused", True)

    _, path = container(box, "os.symlink('/dev/shm', '/dev/shm/link')")
    for command in ("fix", "status", "ls", "reap", "check", "run"):
        done = box.run("shmguard", command, "--path", f"{path}/link", check=False, timeout=20)
        assert (done.returncode > 0, "no symlink below" in done.stderr) == (True, True), command
    for script in (
        f"cd {path}/..; shmguard fix --path shm --size 1G --apply",
        f"cd {path}/..; shmguard fix --path /proc/self/cwd/shm --size 1G --apply",
    ):
        assert box.sh(script, check=False).returncode == 1
    assert mounted(box) == host
    assert stat.S_IMODE(box.path("/run").stat().st_mode) == 0o755


def test_every_command_takes_a_containers_path(box):
    job, path = container(box, "hold('inside', MIB)")
    box.sh(f"umask 077; set /dev/shm/torch_1_70001 {path}/torch_2_70002; touch $@; chown 1501 $@")
    box.sh("mount -o remount,ro /dev/shm")
    (mount,) = run_json(box, "status", "--path", path)["mounts"]
    assert (mount["scope"], mount["used_bytes"]) == ("container:111111111111", MIB)
    assert [one["name"] for one in run_json(box, "ls", "--path", path)] == [
        "inside",
        "torch_2_70002",
    ]
    finding, undersized = run_json(box, "check", "--path", path, "--need", "100M")["findings"]
    assert (finding["kind"], undersized["kind"]) == ("space_low", "undersized")
    assert "--shm-size" in finding["advice"]
    assert "shmguard fix" not in finding["advice"]
    # The host's orphan is not looked at, and the container's file stays while it runs.
    assert run_json(box, "reap", "--path", path, "--min-age", "0")["orphans"] == []
    assert [one["name"] for one in run_json(box, "reap", "--min-age", "0")["orphans"]] == [
        "torch_1_70001"
    ]

    daemon = Daemon(box, path=path)
    assert daemon.metric("shmguard_mount_size_bytes") == 64 * MIB
    assert daemon.cli_json("status", "--path", path)["daemon"]
    job.kill()
    wait_for(lambda: not daemon.cli_json("status")["mounts"])
    assert not daemon.incidents("bad_mount")


def test_a_kernel_without_fspick_resizes_the_hosts_mount_and_no_other(box):
    box.sh(f"umount /dev/shm; mount -t tmpfs -o {OPTIONS} shm /dev/shm")
    _, path = container(box)
    before, inside = mounted(box), mounted(box, path)
    ((outcome, note),) = fix(box, "--path", path, "--size", "1G", program=OLD_KERNEL)
    assert (outcome, "Linux 5.2" in note, mounted(box)) == ("failed", True, before)
    assert outcomes(box, "--size", "1G", program=OLD_KERNEL) == ["done"]
    assert mounted(box) == before.replace("size=65536k", "size=1048576k")
    assert mounted(box, path) == inside


def test_a_mount_that_is_replaced_after_the_plan_is_left_alone(box):
    script = """
import subprocess
from shmguard.commands import fix
repairs, _ = fix.plan(["/dev/shm"], ("mode", "size"), 2**30)
subprocess.run("mount -t tmpfs -o size=8m,mode=700 other /dev/shm".split(), check=True)
print(*(fix.carry_out(repair, None, apply=True)["outcome"] for repair in repairs))
"""
    box.sh("chmod 755 /dev/shm")
    assert box.run(SYSTEM_PYTHON, "-c", FIND_SHMGUARD + script).stdout == "failed failed\n"
    assert "size=8192k,mode=700" in mounted(box)
    kinds = [one["kind"] for one in run_json(box, "events")]
    assert kinds == ["change_started", "change_failed"] * 2


def test_a_mount_with_no_limit_shows_its_usage_and_cannot_be_sized(make_sandbox):
    box = make_sandbox(size="0", pid_namespace=True)
    job = Puppet(box, "hold('weights', 2 * MIB)", "hold('gone', MIB)", "unlink('gone')")
    (mount,) = run_json(box, "status")["mounts"]
    assert (mount["size_bytes"], mount["used_bytes"]) == (0, 3 * MIB)
    ((outcome, note),) = fix(box, "--size", "1G")
    assert (outcome, "size=0" in note, os.statvfs(box.shm).f_blocks) == ("refused", True, 0)

    daemon = Daemon(box, config={"census": {"interval": "1h"}})
    job.do("hold('more', MIB)")
    wait_for(lambda: daemon.metric("shmguard_mount_used_bytes") == 4 * MIB)
    assert daemon.cli_json("status")["mounts"][0]["peak_used_bytes"] == 4 * MIB
    daemon.stop()
    daemon.start()
    assert [one["bytes"] for one in daemon.cli_json("peaks") if not one["workload"]] == [4 * MIB]


@pytest.mark.parametrize("with_daemon", [True, False])
def test_each_repair_is_on_record_with_who_asked(box, with_daemon):
    socket = ("--socket", Daemon(box).socket) if with_daemon else ()
    box.run("shmguard", "fix", "--size", "1G", *socket)
    box.run("shmguard", "fix", "--size", "1G", "--apply", *socket, env={"SUDO_USER": "alice"})
    started, fixed = run_json(box, "events", *socket)
    assert (started["kind"], fixed["kind"], fixed["cause"]) == ("change_started", "fixed", "fix")
    assert (fixed["change"], fixed["mount"]) == (started["id"], "/dev/shm")
    shown = box.run("shmguard", "events", "--kind", "fixed", *socket).stdout
    assert "to 1.0 GiB" in shown
    assert "Requested by root for alice" in shown


def test_following_the_advice_changes_nothing_else(node):
    shmguard = node.install_shmguard({}, start=False)
    runbook = node.read(SOURCES / "docs/runbook.md").partition("## ShmMountBroken")[2]
    job = "from multiprocessing.shared_memory import SharedMemory as S; S(create=True, size=1)"

    def explained():
        log = node.run("python3", "-c", job, uid=ALICE, check=False).stderr
        return shmguard.cli("explain", input=log).stdout

    for advice in (lambda: shmguard.cli("check").stdout, explained, lambda: runbook):
        node.sh("chmod 755 /dev/shm")
        node.sh(re.search(r"shmguard fix [^`\n]*--apply", advice())[0])
        assert stat.S_IMODE(node.shm.stat().st_mode) == 0o1777
        assert not list(node.path("/etc/systemd").glob("logind.conf.d/*shmguard*"))
    assert node.remove_ipc()
    node.run("journalctl", "--sync")
    assert len(node.journal("SHMGUARD_KIND=fixed")) == 3

    node.sh("chmod 755 /dev/shm; shmguard fix --only removeipc --apply")
    assert (node.remove_ipc(), stat.S_IMODE(node.shm.stat().st_mode)) == (False, 0o755)


def test_it_changes_only_what_was_named(node):
    shmguard = node.install_shmguard({"guard": {"mode": "protect"}})

    def state():
        df = os.statvfs(node.shm)
        for_good = list(node.path("/etc/systemd").glob("logind.conf.d/*shmguard*"))
        return stat.S_IMODE(node.shm.stat().st_mode), df.f_blocks * df.f_frsize // MIB, for_good

    node.sh("chmod 755 /dev/shm")
    assert outcomes(node, "--size", "3G") == ["done"]
    assert state() == (0o755, 3072, [])
    assert outcomes(node, "--size", "2G", "--path", "/dev/shm") == ["done"]
    assert state() == (0o755, 2048, [])

    assert outcomes(node) == ["done"]
    assert state() == (0o1777, 2048, [])
    assert shmguard.cli("fix", "--apply", check=True).stdout == "Nothing to fix.\n"
    assert shmguard.cli_json("guard")["state"] == "protecting"

    # A script that counted on it to stop the purge must learn that it does not.
    shmguard.cli("guard", "off", check=True)
    done = shmguard.cli("fix", "--apply")
    assert (done.returncode, "--only removeipc" in " ".join(done.stdout.split())) == (1, True)
    assert "--apply makes" not in shmguard.cli("fix").stdout
    assert state() == (0o1777, 2048, [])


def test_a_size_that_lacks_its_unit_does_not_shrink_the_mount(box):
    before = mounted(box)
    ((outcome, note),) = fix(box, "--only", "size", "--size", "200")
    assert (outcome, "200G" in note, mounted(box)) == ("refused", True, before)
