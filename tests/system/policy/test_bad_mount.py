"""Each way in which /dev/shm can be mounted wrongly, and the repairs that `fix` makes."""

import json
import os
import stat

import pytest

from support.daemon import Daemon
from support.host import ALICE
from support.puppet import MIB, Puppet, docker, private_shm
from support.waiting import wait_for

MOUNT = "mount -t tmpfs -o size=64m,mode=1777 tmpfs /dev/shm"


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def faults(shmguard):
    found = shmguard.status()["conditions"]
    return [(one["severity"], one["message"]) for one in found if one["kind"] == "bad_mount"]


def comes_and_goes(shmguard, damage, severity, words, repair):
    host = shmguard.host
    host.sh(damage)
    wait_for(
        lambda: any(s == severity and words in message for s, message in faults(shmguard)),
        what=lambda: f"{words!r} after `{damage}`, in {faults(shmguard)}",
    )
    wait_for(lambda: words in shmguard.output)
    host.sh(repair)
    wait_for(lambda: not faults(shmguard), what=lambda: f"the end of {faults(shmguard)}")


def test_each_fault_stands_until_it_is_repaired(box):
    # A /dev of its own, so that the directory can go too.
    box.sh(f"""
        mount --mkdir -t tmpfs -o mode=755 tmpfs /run/dev; cp -a /dev/null /dev/urandom /run/dev
        umount /dev/shm; mount --move /run/dev /dev; mkdir /dev/shm; {MOUNT}
    """)
    daemon = Daemon(box, path=None)
    assert faults(daemon) == []
    fix, remount = "shmguard fix --path /dev/shm --apply", "mount -o remount,{} /dev/shm".format
    ramfs = "umount -l /dev/shm; mount -t ramfs -o mode=1777 ramfs /dev/shm"
    for case in [
        ("chmod 755 /dev/shm", "critical", "has mode 0755, not 1777", fix),
        ("chmod 777 /dev/shm", "warning", "Without the sticky bit", fix),
        (remount("ro"), "critical", "is read-only", remount("rw")),
        (MOUNT, "critical", "is mounted over", "umount -l /dev/shm"),
        (ramfs, "warning", "is not a tmpfs but ramfs", f"umount -l /dev/shm; {MOUNT}"),
        ("umount -l /dev/shm", "critical", "is not a mount", MOUNT),
        ("umount -l /dev/shm; rmdir /dev/shm", "critical", "missing", f"mkdir /dev/shm; {MOUNT}"),
    ]:
        comes_and_goes(daemon, *case)

    Puppet(box, "leave('torch_1_1')")
    wait_for(lambda: daemon.metric("shmguard_segments_created_total", family="pytorch") == 1)


def test_the_unit_sees_changes_to_the_hosts_mount_from_inside_its_sandbox(node):
    shmguard = node.install_shmguard({})
    assert faults(shmguard) == []
    remount = "mount -o remount,{} /dev/shm".format
    for case in [
        (remount("ro"), "critical", "is read-only", remount("rw")),
        ("chmod 755 /dev/shm", "critical", "mode 0755", "chmod 1777 /dev/shm"),
        (MOUNT, "critical", "is mounted over", "umount -l /dev/shm"),
        ("umount -l /dev/shm", "critical", "is not a mount", MOUNT),
    ]:
        comes_and_goes(shmguard, *case)

    node.sh("fallocate -l 1M /dev/shm/torch_1_1", uid=ALICE)
    wait_for(lambda: shmguard.metric("shmguard_mount_used_bytes", scope="host") == MIB)
    wait_for(lambda: shmguard.metric("shmguard_segments_created_total", family="pytorch") == 1)


def test_mounts_stacked_before_the_start_are_a_fault_only_while_the_lower_is_used(box):
    user = Puppet(box, "hold('weights', MIB)")
    box.sh(MOUNT)
    daemon = Daemon(box)
    assert "is mounted over" in daemon.wait_for_incident("bad_mount")["message"]
    user.kill()
    assert faults(daemon) == []


def test_a_containers_own_bad_mount_is_only_a_warning(box):
    daemon = Daemon(box, path=None)
    Puppet(box, prefix=private_shm("-t tmpfs -o size=1g,mode=755 shm"), cgroup=docker(1))
    incident = daemon.wait_for_incident("bad_mount")
    assert (incident["severity"], incident["scope"]) == ("warning", "container:111111111111")


def test_fix_repairs_the_mode_and_resizes_only_when_asked(make_sandbox):
    box = make_sandbox(size="64m", mode=0o755, pid_namespace=True)
    Puppet(box, "hold('weights', 8 * MIB)", uid=0)

    def fix(*options, path="/dev/shm", uid=0):
        done = box.run("shmguard", "fix", "--json", "--path", path, *options, check=False, uid=uid)
        return done.returncode, [one["outcome"] for one in json.loads(done.stdout)["repairs"]]

    def state():
        df = os.statvfs(box.shm)
        return stat.S_IMODE(box.shm.stat().st_mode), df.f_blocks * df.f_frsize // MIB, df.f_flag

    flags = state()[2]
    assert fix("--size", "128M") == (0, ["planned"])
    assert fix("--apply", uid=ALICE) == (1, ["failed"])
    assert state() == (0o755, 64, flags)
    assert fix("--apply") == (0, ["done"])
    assert state() == (0o1777, 64, flags)
    assert fix("--size", "4M", "--apply") == (1, ["refused"])
    assert fix("--size", "128M", "--apply") == (0, ["done"])
    assert fix("--size", "128M", "--apply") == (0, [])
    assert state() == (0o1777, 128, flags)
    assert (box.shm / "weights").stat().st_size == 8 * MIB

    box.sh("mkdir /run/directory")
    assert fix("--apply", path="/run/directory") == (1, ["refused"])
    assert stat.S_IMODE(box.path("/run/directory").stat().st_mode) == 0o755
