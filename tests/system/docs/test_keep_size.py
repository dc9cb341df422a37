"""A resize outlasts a reboot, by the manual's block and by the line that `fix` prints."""

import pytest

from support.manual import examples

GIB = 2**30
OTHER = "# tmpfs /dev/shm tmpfs size=1G 0 0\n/dev/shm /srv/shm none bind,noauto 0 0"


def boot(node):
    """systemd mounts /dev/shm at its own size, and then applies fstab with this program."""
    node.sh("mount --options-mode=ignore -o remount,nosuid,nodev,size=1G tmpfs /dev/shm")
    node.run("/lib/systemd/systemd-remount-fs")
    size, options = node.run("findmnt", "-bno", "SIZE,OPTIONS", "/dev/shm").stdout.split()
    return int(size), options.split(",")


def resize(node, size):
    return node.run("shmguard", "fix", "--size", size, "--apply").stdout


def test_the_manuals_block(node):
    node.install_shmguard(start=False)
    (block,) = examples("sizing.md", "Keep the size over a reboot", "sh")
    for before in (
        "",
        OTHER,  # with no newline at its end
        f"none /dev/shm tmpfs defaults,size=2G 0 0\n{OTHER}\n",
        f"{OTHER}\n tmpfs\t/dev/shm/\ttmpfs\tsize=10%",
    ):
        node.write("/etc/fstab", before)
        assert boot(node)[0] != 64 * GIB
        node.sh(f'sudo() {{ "$@"; }}\n{block}')
        assert boot(node)[0] == 64 * GIB
        assert node.read("/etc/fstab").splitlines()[:-1] == OTHER.splitlines() * bool(before)
    node.sh("mount -o remount,size=1G /dev/shm")
    assert "/etc/fstab has that size" in resize(node, "64G")


@pytest.mark.parametrize("size", [3 * GIB, 1500 * 2**20 + 4096])
def test_the_line_that_fix_prints_keeps_the_mounts_options(node, size):
    node.install_shmguard(start=False)
    node.sh("mount -o remount,noexec,nr_inodes=5000 /dev/shm")
    node.write("/etc/fstab", "tmpfs /dev/shm tmpfs noexec,size=2g 0 0\n")
    *_, note, line = resize(node, size).splitlines()
    assert "lasts until reboot. Warning: /etc/fstab has another size for it, 2.0 GiB" in note
    node.write("/etc/fstab", f"{line}\n")
    after, options = boot(node)
    assert (after, {"nosuid", "noexec", "nr_inodes=5000"} - set(options)) == (size, set())
