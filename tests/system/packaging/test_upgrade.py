"""From the last release to this one, back as the manual says, and up again, under one job."""

import re

import pytest

from shmguard import __version__
from support import package
from support.daemon import Service
from support.guarding import existing, keep, leave, next_second, saying
from support.host import ALICE, BOB, CAROL, job
from support.package import LAST_VERSION, documented
from support.prometheus import RULES, Prometheus
from support.rollout import assert_remedies, assert_upgrade_notice, never_unguarded, typed
from support.slurm import SEGMENT, Slurm
from support.waiting import wait_for

SITE = "/etc/shmguard/config.d/50-site.yaml"
SETTINGS = "leaks.keep: [imagenet]\nguard.sweep_after: 1s\n"
RESUMER = "shmguard-resume.service"
OLD_RULES = "/usr/share/doc/shmguard/examples/alerts.yaml"
INSTALL_HOOKS = documented("Roll back", "slurm")


@pytest.fixture
def slurm(make_node, tmp_path):
    package.build_beside_last_release(tmp_path, "deb")
    node = make_node("slurm", freezer=True, binds={"/srv/dist": tmp_path})
    node.write("/usr/local/bin/sudo", '#!/bin/sh\nexec "$@"\n', mode=0o755)
    slurm = Slurm(node)
    node.write(SITE, SETTINGS + "leaks.reap: false\n")
    typed(node, f"apt install -y ./dist/shmguard_{LAST_VERSION}_all.deb\n{INSTALL_HOOKS}")
    node.sh("rm -r /etc/slurm/hooks; ln -s shmguard /etc/slurm/hooks")
    node.before_close.append(lambda: print(node.sh("journalctl -u 'shmguard*'").stdout[-20000:]))
    return slurm


class Stored:
    """What each release in turn adds to the history and to the record of who made what."""

    def __init__(self, node):
        self.node, self.shmguard, self.makers, self.incidents = node, Service(node), {}, {}

    def _makers(self):
        segments = [one for one in self.shmguard.cli_json("ls") if one["uid"] == CAROL]
        return {one["name"]: (one["creator"] or {}).get("workload") for one in segments}

    def _incidents(self):
        events = self.shmguard.cli_json("events")
        return {one["id"]: (one["kind"], one["time"], one["uid"]) for one in events}

    def add(self, name):
        maker = self.node.start_job("python3", "-c", SEGMENT, name, 1, uid=CAROL)
        maker.wait_for_output("ready")
        self.makers[name] = maker.workload
        wait_for(lambda: self._makers() == self.makers)
        maker.kill()  # so that only the record can tell
        self.incidents |= self._incidents()
        assert self.incidents

    def assert_whole(self, version):
        assert self.shmguard.metric("shmguard_build_info", version=version) == 1
        assert self._makers() == self.makers
        assert self._incidents().items() >= self.incidents.items()
        for command in ("events", "peaks", "status"):
            assert self.shmguard.cli(command, check=True).stdout
        assert BOB in [one["uid"] for one in self.shmguard.cli_json("sweeps")]
        assert "imagenet" in self.node.sh("cat /var/lib/shmguard/accepted-config-*").stdout
        assert "Traceback" not in self.shmguard.output


def save_a_job(node):
    """While its user logs in and out. Returns what the report then counts as saved."""
    shmguard, work = Service(node), keep(node, ALICE, "work", "file:saved")
    shmguard.wait_for_incident("purge_prevented", saying(work.workload))
    work.stop()
    wait_for(lambda: shmguard.cli_json("report")["saved"]["jobs"])
    return shmguard.cli_json("report")["saved"]


def check_health(slurm):
    slurm.node.run("env", "-i", "SLURMD_NODENAME=node", "/etc/slurm/shmguard/healthcheck")
    return slurm.reason()


def assert_rules_see_only_the_bad_file(node, rules):
    file = node.scratch / "alerts.yaml"
    file.write_text(re.sub(r"(?m)^    interval: .*", "", rules))  # so each second
    prometheus = Prometheus(node, Service.port, config={"rule_files": [str(file)]})
    prometheus.wait_for_value('count_over_time(ALERTS{alertname=~".*Rejected"}[1m]) > bool 1', 1)
    names = {labels["alertname"] for labels, _ in prometheus.query("ALERTS")}
    assert {name for name in names if "Blind" not in name} == {"ShmguardConfigRejected"}
    prometheus.process.stop()


def test_upgrade_roll_back_and_upgrade_again(slurm):
    node, shmguard, stored = slurm.node, Service(slurm.node), Stored(slurm.node)
    loader = slurm.submit(*job("dataloader", "file_system"), uid=ALICE)
    slurm.wait_for_output(loader, "batch 5")
    leave(node, BOB, *(left := ["file:torch_1_2", "shm:2"]))
    holding_up_the_sweep = keep(node, BOB, "hold", "file:held")
    next_second()
    node.log_in_and_out(BOB)

    with never_unguarded(node):
        stored.add("nccl-Aaaaaa")
        said = typed(node, documented("Upgrade", "apt"))
        assert_upgrade_notice(said)
        assert_remedies(node, said)
        assert f"Started on the last accepted configuration: {SITE}, line 3: leaks.reap" in said
        stored.assert_whole(__version__)

        node.write(SITE, SETTINGS + "remedies.grow_start: 1G\nslurm.notify: true\n")
        typed(node, f"systemctl reload shmguard\n{INSTALL_HOOKS}")
        node.sh("sed -i 's/^options=$/options=\"--need 100T\"/' /etc/slurm/shmguard/healthcheck")
        assert check_health(slurm).startswith("shmguard: ")
        wait_for(lambda: node.unit_property(RESUMER, "ActiveState") == "active")
        stored.add("nccl-Bbbbbb")
        saved = save_a_job(node)

        node.write(SITE, SETTINGS)
        shmguard.systemctl("reload")
        node.write(SITE, "leaks.kep: []\n")  # so that it must start on the copy that this one left
        assert "the guard is on" in typed(node, documented("Roll back", "apt"))
        stored.assert_whole(LAST_VERSION)
        typed(node, INSTALL_HOOKS)
        assert check_health(slurm) == "none"
        slurm.wait_for(lambda: node.unit_property(RESUMER, "ActiveState") == "inactive")
        for rules in (node.read(OLD_RULES), RULES.read_text()):
            assert_rules_see_only_the_bad_file(node, rules)
        node.write(SITE, SETTINGS)
        stored.add("nccl-Cccccc")

        said = typed(node, documented("Upgrade", "apt"))
        assert "Warning" not in said
        stored.assert_whole(__version__)
        wait_for(lambda: shmguard.metric("shmguard_node_drained") == 0)
        assert shmguard.cli_json("report")["saved"] == saved
        assert shmguard.metric("shmguard_history_damaged_rows") == 0

    slurm.wait_for_output(loader, f"batch {slurm.output(loader).count('batch') + 20}\n")
    assert "Error" not in slurm.output(loader)
    assert existing(node, left) == left
    holding_up_the_sweep.stop()
    wait_for(lambda: not existing(node, left), what="the sweep that the first daemon owed")
