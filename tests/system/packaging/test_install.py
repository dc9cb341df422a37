"""`shmguard install` and `uninstall`, for a copy in a virtual environment."""

import shutil

import pytest

from shmguard.act.guard import DROP_IN
from shmguard.act.install import CATALOG, CONFIG, INSTALLED, TMPFILES, UNIT
from support.cache import CHECKOUT
from support.daemon import Service
from support.host import ALICE, BOB
from support.rollout import assert_remedies, assert_upgrade_notice, assert_welcome
from support.waiting import wait_for

VENV = "/opt/100% mine"  # systemd reads both the percent sign and the space
PROGRAM = f"{VENV}/bin/shmguard"
PACKAGE = f"{VENV}/lib/python3.11/site-packages/shmguard"
# As pip writes it for a path with a space.
SCRIPT = f"""#!/bin/sh
'''exec' "{VENV}/bin/python" "$0" "$@"
' '''
from shmguard.cli import main
main()
"""


@pytest.fixture
def service(node):
    """The node has neither pip nor a network, so the files are laid out as pipx does it."""
    node.run("python3", "-m", "venv", "--without-pip", "--system-site-packages", VENV)
    shutil.copytree(CHECKOUT / "daemon/shmguard", node.path(PACKAGE))
    node.run("chmod", "-R", "go-w,a+rX", VENV)
    node.write(PROGRAM, SCRIPT, mode=0o755)
    node.run("ln", "-s", PROGRAM, "/usr/local/bin/shmguard")
    return Service(node)


def installed(node):
    written = (UNIT, TMPFILES, CATALOG, CONFIG, INSTALLED)
    return [path for path in written if node.path(path).exists()]


def test_install_upgrade_and_uninstall(node, service):
    planned = service.cli("install", "--dry-run", uid=ALICE, check=True).stdout
    assert f"Would do: Write {UNIT}." in planned
    assert installed(node) == []

    said = node.sh("umask 077; shmguard install").stdout

    assert said.startswith(planned.replace("Would do", "Done"))
    assert "the guard is on" in said
    assert_welcome(said)
    assert_remedies(node, said, "grow", "repair")
    assert service.systemctl("is-enabled") == "enabled\n"
    assert PROGRAM in node.read(f"/proc/{service.pid}/cmdline")
    assert service.cli_json("guard", uid=ALICE)["state"] == "protecting"
    node.write("/dev/shm/psm_0123abcd", "", uid=ALICE)
    reader = node.start_job("tail", "-f", "/dev/shm/psm_0123abcd", uid=ALICE)
    node.log_in_and_out(ALICE)
    assert (node.shm / "psm_0123abcd").exists()
    service.wait_for_incident("purge_prevented")  # the journal gets it later than `events`
    (saved,) = service.cli_json("events", "--kind", "purge_prevented")
    assert "What to do" in node.run("journalctl", "-x", "SHMGUARD_KIND=purge_prevented").stdout

    service.systemctl("reload")
    pid = service.pid
    service.write_config(edited := "guard: {mode: protect, sweep_after: 1h}\n")
    assert service.cli("install", check=True).stdout.startswith("Nothing to install.\nThe service")
    assert service.pid == pid

    node.run("touch", f"{PACKAGE}/errors.py")  # as an upgrade does
    assert_upgrade_notice(service.cli("install", check=True).stdout, f"{PACKAGE}/data/CHANGELOG.md")
    assert service.pid not in (0, pid)

    assert "Would do" in service.cli("uninstall", "--dry-run", check=True).stdout
    assert not node.remove_ipc()
    assert reader.workload in service.cli("uninstall", check=True).stdout

    assert node.remove_ipc()
    assert service.pid == 0
    assert installed(node) == [CONFIG, INSTALLED]
    ended = wait_for(lambda: node.journal("SHMGUARD_KIND=guard_changed")[1:])[-1]
    assert "from protecting to off" in ended["MESSAGE"]
    assert ended["SHMGUARD_REQUESTED_BY"].startswith("root")
    assert service.cli("uninstall", check=True).stdout == "Nothing to uninstall.\n"

    assert "the guard is on" in service.cli("install", check=True).stdout
    assert node.read(CONFIG) == edited
    assert saved["id"] in [incident["id"] for incident in service.cli_json("events")]

    node.write("/etc/systemd/logind.conf.d/draft.conf", "[Login]\nKillUserProcesses=yes\n")
    said = service.cli("uninstall", check=True).stdout
    assert "KillUserProcesses" in said
    assert not node.path(DROP_IN).exists()
    assert not node.remove_ipc()
    assert "the guard is on" in service.cli("install", check=True).stdout


def test_a_node_that_has_run_shmguard_keeps_its_remedies_off(node, service):
    def install():
        return service.cli("install", check=True).stdout

    node.write("/etc/shmguard/config.d/site.yaml", "remedies.repair: false\n")
    assert_remedies(node, install(), "grow")

    node.run("rm", INSTALLED)  # as an earlier release left the node
    node.run("touch", f"{PACKAGE}/errors.py")
    assert_remedies(node, install())
    service.cli("uninstall", check=True)
    assert_remedies(node, install())


def test_refusals_name_the_cause_and_change_nothing(node, service):
    def assert_refused(words, *command, **options):
        done = node.run(*(command or ("shmguard", "install")), check=False, **options)
        assert (done.returncode, done.stdout) == (1, "")
        assert words in done.stderr
        assert not node.path(TMPFILES).exists()

    def assert_refused_after(change, undo, words):
        node.sh(change)
        assert_refused(words)
        node.sh(undo)

    assert_refused("install needs root", uid=ALICE)
    assert_refused("uninstall needs root", "shmguard", "uninstall", uid=ALICE)
    hidden = "mount -t tmpfs tmpfs /run/systemd; shmguard install"
    assert_refused("systemd is not running", "unshare", "--mount", "sh", "-c", hidden)
    elsewhere = {"PYTHONPATH": f"{PACKAGE}/.."}
    assert_refused("would not find", "python3", "-m", "shmguard", "install", env=elsewhere)
    assert_refused_after(f"touch {UNIT}", f"rm {UNIT}", "was not written by")
    broken = f"mkdir /etc/shmguard; echo 'guard: [' > {CONFIG}"
    assert_refused_after(broken, f"rm {CONFIG}", "not valid YAML")
    module = f"{PACKAGE}/errors.py"
    assert_refused_after(f"chmod o+w '{module}'", f"chmod o-w '{module}'", f"can change {module}")

    node.sh("rm -r /usr/lib/python3/dist-packages/systemd")  # which is no reason to refuse
    node.run("chown", str(BOB), "/opt")
    assert_refused("can change /opt,")
    assert "the guard is on" in service.cli("install", "--trust-owner", check=True).stdout
