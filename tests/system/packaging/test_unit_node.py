"""The systemd unit, and the journal."""

import json
import re

from support.cache import CHECKOUT
from support.waiting import wait_for

OBSERVE = {"guard": {"mode": "observe"}}
UNIT = "shmguard.service"


def test_reload_keeps_the_old_config_if_the_new_one_is_bad_and_stop_is_clean(node):
    shmguard = node.install_shmguard(OBSERVE)
    pid = shmguard.pid
    assert node.run("systemd-analyze", "verify", "--man=no", UNIT).stderr == ""

    shmguard.write_config("guard: {mode: protect}\nspase: {}")
    assert node.run("systemctl", "reload", UNIT, check=False).returncode == 1
    wait_for(lambda: "unknown key spase" in shmguard.output)
    assert shmguard.cli_json("status", "--config", "/dev/null")["guard"]["mode"] == "observe"

    shmguard.write_config("guard: {mode: protect}")
    shmguard.systemctl("reload")
    wait_for(lambda: not node.remove_ipc())
    assert shmguard.pid == pid

    shmguard.stop()
    assert node.unit_property(UNIT, "Result") == "success"
    assert node.unit_property(UNIT, "ExecMainStatus") == "0"


def test_the_watchdog_restarts_a_daemon_that_hangs(node):
    node.write(f"/etc/systemd/system/{UNIT}.d/quick.conf", "[Service]\nWatchdogSec=4\nRestartSec=0")
    shmguard = node.install_shmguard(OBSERVE)
    pid = shmguard.pid
    node.run("kill", "-STOP", str(pid))
    wait_for(lambda: shmguard.pid not in (0, pid))
    wait_for(lambda: "Watchdog timeout" in shmguard.output)


def test_the_unit_speaks_of_all_that_systemd_holds_against_it(node):
    node.install_shmguard(start=False)
    page = (CHECKOUT / "docs/security.md").read_text()
    rows = json.loads(node.run("systemd-analyze", "security", "--json=short", UNIT).stdout)
    held_against = [row["name"] for row in rows if row["set"] is False]
    assert held_against
    unit = (CHECKOUT / "systemd" / UNIT).read_text()
    assert [name for name in held_against if f"{name.partition('=')[0]}=" not in unit] == []
    score = re.search(r"level for \S+ ([\d.]+)", node.sh(f"systemd-analyze security {UNIT}").stdout)
    assert f"scores {score[1]} " in page
