"""The RPM, through real rpm and dnf on a booted node."""

import re

import pytest

from shmguard import __version__
from support import package, rollout
from support.cache import quietly
from support.daemon import Service
from support.package import documented, register_with_rpm
from support.rollout import CONFIG, assert_remedies, never_unguarded, typed


@pytest.mark.privileged
def test_it_has_the_files_of_the_deb(tmp_path):
    rpm = package.build(tmp_path, "rpm")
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


def test_from_the_first_release_by_pip_through_a_rollback_to_removal(make_node, tmp_path):
    package.build_beside_last_release(tmp_path, "rpm")
    rpm = f"/srv/dist/shmguard-{__version__}-1.noarch.rpm"
    upgrade, roll_back = documented("Upgrade", "dnf"), documented("Roll back", "dnf")
    node = make_node("operator", binds=rollout.binds(tmp_path))
    rollout.install_release_with_pip(node)

    def refusal():
        done = node.run("rpm", "--install", rpm, check=False)
        assert done.returncode
        return done.stderr

    register_with_rpm(node, "python3 = 3.9.18")
    assert "python3.11) is needed by shmguard" in refusal()
    register_with_rpm(node, "python3 = 3.9.18", "python3.11")
    assert "From pip to a package" in refusal()

    with never_unguarded(node):
        typed(node, documented("From pip to a package"))
        rollout.assert_upgrade_notice(said := typed(node, upgrade))
        assert_remedies(node, said)
        assert "the guard is on" in typed(node, roll_back)
        assert Service(node).metric("shmguard_build_info", version=package.LAST_VERSION) == 1
        rollout.assert_upgrade_notice(said := typed(node, upgrade))
        assert_remedies(node, said)
    assert node.run("rpm", "--verify", "--noconfig", "shmguard").stdout == ""
    edited = node.read(CONFIG)

    assert "the guard is off" in typed(node, package.removal("dnf"))

    rollout.assert_it_is_gone(node, "/etc/shmguard", "/var/lib/shmguard")
    assert node.read(f"{CONFIG}.rpmsave") == edited

    node.run("rm", "-r", "/etc/shmguard", "/var/lib/shmguard")  # which makes the node a new one
    rollout.assert_welcome(said := typed(node, f"rpm --install {rpm}"))
    assert_remedies(node, said, "grow", "repair")
    typed(node, roll_back)  # to a release that does not read installed.yaml
    assert Service(node).metric("shmguard_config_info", remedies_grow="false") == 1
    for commands in (upgrade, f"rpm --erase shmguard; rpm --install {rpm}"):
        assert_remedies(node, typed(node, commands), "grow", "repair")
