"""The manual's Ansible play and its query for drift, as they stand on the page."""

import signal

from support import package
from support.cache import quietly
from support.daemon import Daemon, Service
from support.manual import examples
from support.prometheus import Prometheus

DROP_IN = "/etc/shmguard/config.d/50-site.yaml"
INFO = "shmguard_config_info"


def add_repository(node):
    directory = node.scratch / "repository"
    directory.mkdir()
    package.build(directory)
    quietly("sh", "-c", "dpkg-scanpackages . > Packages", cwd=directory)
    node.write("/etc/apt/sources.list", f"deb [trusted=yes] file:{directory} ./\n")
    node.run("apt-get", "update")


def test_the_play_upgrades_and_configures_and_stops_at_bad_settings_or_an_unguarded_node(make_node):
    settings, play = examples("rollout.md", "With Ansible", "yaml")
    (command,) = examples("rollout.md", "With Ansible", "sh")
    node = make_node("ansible")
    shmguard = Service(node)
    add_repository(node)
    package.install(node, next(package.release().glob("dist/*.deb")))
    node.write("/srv/play.yaml", play)
    node.write("/srv/hosts", "[gpu]\ngpu01 ansible_connection=local ansible_pipelining=true\n")

    def roll_out(content):
        node.write("/srv/shmguard.yaml", content)
        done = node.sh(f"cd /srv; {command}", check=False, timeout=300)
        print(done.stdout, done.stderr)
        return done

    assert roll_out(settings).returncode == 0
    assert not node.remove_ipc()
    assert shmguard.metric(INFO, guard_mode="protect", remedies_grow="true") == 1
    assert (
        shmguard.metric(INFO, remedies_repair="true") == 1
    )  # the play's, since this is an upgrade
    assert "changed=0" in roll_out(settings).stdout

    # Good by itself. Only beside this other drop-in is it wrong.
    node.write("/etc/shmguard/config.d/90-gpu.yaml", "space.critical: 88%\n")
    done = roll_out("space.warning: 90%\n")
    assert done.returncode != 0
    assert "90-gpu.yaml, line 1: space.warning: expected at most space.critical" in done.stdout
    assert node.read(DROP_IN) == settings
    assert shmguard.metric("shmguard_config_last_reload_successful") == 1

    node.write("/etc/shmguard/config.d/90-gpu.yaml", "space.critcal: 88%\n")
    done = roll_out(settings)
    assert done.returncode != 0
    assert "unknown key space.critcal" in done.stdout

    node.sh("cd /etc/shmguard; rm config.d/90-gpu.yaml; shmguard guard off")
    shmguard.systemctl("disable", "--now")
    done = roll_out(settings)
    assert done.returncode != 0
    assert "Check that the node is guarded" in done.stdout
    assert shmguard.systemctl("is-enabled") == "enabled\n"
    assert shmguard.metric("shmguard_guard_state", state="off") == 1


def test_one_query_shows_drift(sandbox):
    (query,) = examples("rollout.md", "Find drift", "promql")
    spellings = "remedies: {grow: true}\nleaks: {min_age: 60m}", "remedies.grow: yes"
    daemons = [Daemon(sandbox, config=config) for config in spellings]
    prometheus = Prometheus(sandbox, *(daemon.port for daemon in daemons))
    prometheus.wait_for_value(f"max({query})", 2)

    drop_ins = daemons[1].config_file.with_name("config.d")
    drop_ins.mkdir()
    (drop_ins / "local.yaml").write_text("remedies: {grow: false, grow_limit: 8 GiB}")
    daemons[1].process.signal(signal.SIGHUP)
    prometheus.wait_for_value(f"count({query})", 2)
    rows = {
        labels["digest"]: (labels["remedies_grow"], nodes)
        for labels, nodes in prometheus.query(query)
    }
    assert sorted(rows.values()) == [("false", 1), ("true", 1)]
