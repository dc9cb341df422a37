"""The RPM, through real rpm and dnf on a booted node."""

import re

import pytest

from shmguard import __version__
from support import package, rollout
from support.cache import quietly
from support.package import documented, register_with_rpm
from support.rollout import CONFIG, assert_remedies, never_unguarded, typed


@pytest.fixture(scope="module")
def rpm(tmp_path_factory):
    return package.build(tmp_path_factory.mktemp("rpm"), "rpm")


@pytest.mark.privileged
def test_it_has_the_files_of_the_deb(rpm, tmp_path):
    listing = quietly("dpkg-deb", "--contents", package.build(tmp_path))
    in_deb = set(re.findall(r"(?m)^-.* \.(/.*)$", listing))
    listing = quietly("rpm", f"--dbpath={tmp_path}", "--query", "--list", "-v", "--package", rpm)
    in_rpm = set(re.findall(r"(?m)^-.* (/.*)$", listing))

    assert in_rpm - in_deb == {
        "/usr/lib/systemd/system/shmguard.service",
        "/usr/lib/systemd/system/shmguard-resume.service",
        "/usr/share/zsh/site-functions/_shmguard",
    }
    assert in_deb - in_rpm == {
        "/lib/systemd/system/shmguard.service",
        "/lib/systemd/system/shmguard-resume.service",
        "/usr/share/zsh/vendor-completions/_shmguard",
        "/usr/share/doc/shmguard/changelog.gz",
        "/usr/share/doc/shmguard/copyright",
    }
    assert set(re.findall(r"(?m)^\S+ +\d+ (\S+) +(\S+)", listing)) == {("root", "root")}
    owned = re.findall(r"(?m)^d.* (/.*)$", listing)
    assert "/etc/shmguard/config.d" in owned
    assert [directory for directory in owned if "shmguard" not in directory] == []


def test_from_the_first_release_by_pip_through_an_upgrade_to_removal(rpm, make_node, tmp_path):
    newer = package.build(tmp_path, "rpm", f"--version {__version__}-2")
    node = make_node("operator", binds={**rollout.binds(rpm.parent), "/srv/newer.rpm": newer})
    rollout.install_release_with_pip(node)

    def refusal():
        done = node.run("rpm", "--install", f"/srv/dist/{rpm.name}", check=False)
        assert done.returncode
        return done.stderr

    register_with_rpm(node, "python3 = 3.9.18")
    assert "python3.11) is needed by shmguard" in refusal()
    register_with_rpm(node, "python3 = 3.9.18", "python3.11")
    assert "From pip to a package" in refusal()

    with never_unguarded(node):
        typed(node, documented("From pip to a package"))
        said = typed(node, documented("Upgrade", "dnf"))
    assert "the guard is on" in said
    assert_remedies(node, said)
    with never_unguarded(node):
        said = typed(node, "rpm --upgrade newer.rpm")
    assert "the guard is on" in said
    assert_remedies(node, said)
    assert node.run("rpm", "--verify", "--noconfig", "shmguard").stdout == ""
    edited = node.read(CONFIG)

    assert "the guard is off" in typed(node, "dnf remove -y shmguard")

    rollout.assert_it_is_gone(node, "/etc/shmguard", "/var/lib/shmguard")
    assert node.read(f"{CONFIG}.rpmsave") == edited

    node.run("rm", "-r", "/etc/shmguard", "/var/lib/shmguard")  # which makes the node a new one
    for commands in (
        "rpm --install dist/*.rpm",
        "rpm --upgrade newer.rpm",
        "rpm --erase shmguard; rpm --install newer.rpm",
    ):
        assert_remedies(node, typed(node, commands), "grow", "repair")
