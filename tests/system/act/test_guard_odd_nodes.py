"""The guard beside a real logind whose bus, memory or boot partition is not the usual one."""

from pathlib import Path

import pytest

from support.guarding import DROP_IN, SITE, settings, wait_for_guard
from support.host import ALICE
from support.memory import MemoryCgroup
from support.node import Node
from support.systemd_host import LOGIND
from support.waiting import wait_for

pytestmark = pytest.mark.privileged

MEMORY = 600 * 2**20


class SmallNode(Node):
    """Its root cgroup has a memory limit, which systemd takes for the size of the machine."""

    def _start(self):
        self._memory = MemoryCgroup(self, "node", 2 * MEMORY)
        super()._start()

    def _launch(self, command, *arguments, **options):
        return super()._launch([*self._memory.prefix, *command], *arguments, **options)


def states(shmguard):
    """As `status`, `guard status` and the metric have it."""
    known = "protecting", "not_needed", "off", "failed", "unknown"
    (metric,) = (one for one in known if shmguard.metric("shmguard_guard_state", state=one))
    return {
        shmguard.cli_json("status")["guard"]["state"],
        shmguard.cli_json("guard")["state"],
        metric,
    }


def test_it_is_protecting_only_while_logind_says_so(node):
    shmguard = node.install_shmguard(settings())
    assert states(shmguard) == {"protecting"}

    node.sh("systemctl stop dbus.socket dbus.service")
    node.write(f"{SITE}/zzz.conf", "[Login]\nRemoveIPC=yes\n")
    wait_for(lambda: f"{SITE}/zzz.conf:2" in shmguard.cli_json("status")["guard"]["reason"])
    assert states(shmguard) == {"unknown"}
    assert any("logind" in spot for spot in shmguard.cli_json("status")["blind_spots"])
    shmguard.stop()
    assert shmguard.cli_json("status")["guard"]["state"] == "unknown"

    node.path(f"{SITE}/zzz.conf").unlink()
    shmguard.start()
    assert states(shmguard) == {"unknown"}
    node.sh("systemctl start dbus.service; systemctl restart systemd-logind")
    wait_for_guard(shmguard, "protecting")
    assert not shmguard.incidents("exposed")


def test_a_job_keeps_the_guard_on_while_logind_cannot_be_asked(node):
    shmguard = node.install_shmguard(settings())
    script = "exec 3> /dev/shm/held; echo ready; exec sleep infinity"
    node.start_job("sh", "-c", script, uid=ALICE).wait_for_output("ready")
    node.sh("systemctl mask --now systemd-logind")
    assert "a running job needs the guard" in shmguard.cli("guard", "off").stderr
    shmguard.write_config(settings("observe"))
    shmguard.systemctl("restart")
    assert shmguard.cli_json("guard", "auto")["state"] == "unknown"
    assert node.path(DROP_IN).exists()


def test_a_memory_limit_on_the_node_is_no_pending_edit():
    if not Path("/sys/fs/cgroup/memory").is_dir():
        pytest.skip("needs cgroup v1's memory controller")
    with SmallNode() as node:
        (node._memory._leaf / "memory.limit_in_bytes").write_text(str(MEMORY))
        node.reload_logind()
        asked = "busctl", "get-property", *LOGIND, "RuntimeDirectorySize"
        wait_for(lambda: node.run(*asked).stdout == f"t {MEMORY // 10}\n")

        node.write(f"{SITE}/50-site.conf", "[Login]\nRuntimeDirectorySize=20%\n")
        shmguard = node.install_shmguard(settings("observe"), start=False)
        assert "has RuntimeDirectorySize=20%" in shmguard.cli("guard", "on").stderr
        node.path(f"{SITE}/50-site.conf").unlink()
        assert shmguard.cli_json("guard", "on")["state"] == "protecting"


def test_a_logind_that_cannot_read_the_boot_partition_is_guarded(node):
    # Its search for that partition now fails, as it does before v252.2 with /boot on RAID.
    unreadable = "[Service]\nEnvironment=SYSTEMD_ESP_PATH=/missing\n"
    node.write("/etc/systemd/system/systemd-logind.service.d/boot.conf", unreadable)
    node.sh("systemctl daemon-reload; systemctl restart systemd-logind")

    def searches():
        node.run("journalctl", "--sync")
        return sum("/missing" in one["MESSAGE"] for one in node.journal("--unit=systemd-logind"))

    node.write(f"{SITE}/50-site.conf", "[Login]\nKillUserProcesses=yes\n")
    shmguard = node.install_shmguard(settings())
    assert "has KillUserProcesses=yes" in shmguard.cli_json("guard")["reason"]
    node.path(f"{SITE}/50-site.conf").unlink()
    wait_for_guard(shmguard, "protecting")
    assert shmguard.cli_json("guard", "off")["state"] == "off"
    shmguard.cli("fix", "--only", "removeipc", "--apply", check=True)
    assert (node.remove_ipc(), searches()) == (False, 0)

    get_all = "org.freedesktop.DBus.Properties", "GetAll", "s", LOGIND[2]
    assert node.run("busctl", "call", *LOGIND[:2], *get_all, check=False).returncode == 1
    wait_for(searches)
