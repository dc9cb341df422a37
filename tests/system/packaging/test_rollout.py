"""The manual's Ansible play, its query for drift and its pip commands, as they stand there."""

import shutil
import signal
import sys

import pytest

from shmguard import __version__
from support import package
from support.cache import CHECKOUT, cached, quietly
from support.daemon import Daemon, Service
from support.manual import examples
from support.package import LAST_VERSION, documented
from support.prometheus import Prometheus
from support.releases import RELEASES
from support.revision import files_of
from support.rollout import typed

DROP_IN = "/etc/shmguard/config.d/50-site.yaml"
INFO = "shmguard_config_info"
SETTINGS, PLAY = examples("rollout.md", "With Ansible", "yaml")
REPOSITORIES = {
    "deb": """
        echo 'deb [trusted=yes] file:/srv/dist ./' > /etc/apt/sources.list
    """,
    # Ansible chooses dnf by the system's name.
    "rpm": """
        createrepo_c /srv/dist
        printf '[site]\\nbaseurl=file:///srv/dist\\ngpgcheck=0\\n' |
            install -D -m 644 /dev/stdin /etc/yum.repos.d/site.repo
        printf 'ID=rhel\\nNAME="Red Hat Enterprise Linux"\\nVERSION_ID=9.4\\n' > /etc/os-release
        echo 'Red Hat Enterprise Linux release 9.4 (Plow)' > /etc/redhat-release
    """,
}


def node_with_repository(make_node, kind):
    """It offers this release and the last."""
    node = make_node("ansible")
    (dist := node.scratch / "dist").mkdir()
    package.build_beside_last_release(dist, kind)
    quietly("sh", "-c", "dpkg-scanpackages --multiversion . > Packages", cwd=dist)
    node.sh(f"ln -s {dist} /srv/dist\n{REPOSITORIES[kind]}")
    host = "gpu01 ansible_connection=local ansible_pipelining=true"
    node.write("/srv/hosts", f"[gpu]\n{host} ansible_python_interpreter=/usr/bin/python3\n")
    return node


def roll_out(node, settings, version=__version__):
    node.write("/srv/shmguard.yaml", settings)
    pinned = PLAY.replace(f"shmguard_version: {__version__}", f"shmguard_version: {version}")
    node.write("/srv/play.yaml", pinned)
    done = node.sh(f"cd /srv; {documented('With Ansible')}", check=False, timeout=300)
    print(done.stdout, done.stderr)
    return done


def assert_it_installs_and_rolls_back(node, *versions):
    for version in versions:
        assert roll_out(node, SETTINGS, version).returncode == 0
        assert Service(node).metric("shmguard_build_info", version=version) == 1
        assert Service(node).metric(INFO, remedies_grow="true", remedies_repair="true") == 1
        assert not node.remove_ipc()


def test_the_play_rolls_back_with_dnf(make_node):
    node = node_with_repository(make_node, "rpm")
    package.register_with_rpm(node, "python3 = 3.11")
    assert_it_installs_and_rolls_back(node, __version__, LAST_VERSION)
    assert LAST_VERSION in node.run("rpm", "--query", "shmguard").stdout


def test_the_play_rolls_back_with_apt_and_stops_at_bad_settings_or_an_unguarded_node(make_node):
    node = node_with_repository(make_node, "deb")
    shmguard, settings = Service(node), SETTINGS
    assert_it_installs_and_rolls_back(node, __version__, LAST_VERSION)
    assert "changed=0" in roll_out(node, settings, LAST_VERSION).stdout

    # Good by itself. Only beside this other drop-in is it wrong.
    node.write("/etc/shmguard/config.d/90-gpu.yaml", "space.critical: 88%\n")
    done = roll_out(node, "space.warning: 90%\n")
    assert done.returncode != 0
    assert "90-gpu.yaml, line 1: space.warning: expected at most space.critical" in done.stdout
    assert node.read(DROP_IN) == settings
    assert shmguard.metric("shmguard_build_info", version=__version__) == 1
    assert shmguard.metric("shmguard_config_last_reload_successful") == 1

    node.write("/etc/shmguard/config.d/90-gpu.yaml", "space.critcal: 88%\n")
    done = roll_out(node, settings)
    assert done.returncode != 0
    assert "unknown key space.critcal" in done.stdout

    node.sh("cd /etc/shmguard; rm config.d/90-gpu.yaml; shmguard guard off")
    shmguard.systemctl("disable", "--now")
    done = roll_out(node, settings)
    assert done.returncode != 0
    assert "Check that the node is guarded" in done.stdout
    assert shmguard.systemctl("is-enabled") == "enabled\n"
    assert shmguard.metric("shmguard_guard_state", state="off") == 1


def wheels():
    """In place of PyPI, which a node cannot reach."""
    pins = CHECKOUT / "requirements/runtime.txt"
    fetch = (sys.executable, "-m", "pip", "wheel", "--requirement", pins, "setuptools", "wheel")
    return cached("wheels", pins.read_text(), lambda to: quietly(*fetch, "--wheel-dir", to))


@pytest.mark.parametrize("tool", ["venv", "pipx"])
def test_pip_installs_rolls_back_and_removes(make_node, tool):
    node = make_node("ansible", binds={"/mnt": wheels()})
    node.write("/etc/pip.conf", "[global]\nno-index = true\nfind-links = /mnt\n")
    for source, version in ((CHECKOUT, __version__), (files_of(RELEASES[-1]), LAST_VERSION)):
        # As `git checkout` would, which leaves what pip has built.
        node.sh("cd /srv; rm -rf daemon")
        for name in ("daemon", "config", "systemd"):
            to = node.path("/srv") / name
            shutil.copytree(source / name, to, copy_function=shutil.copyfile, dirs_exist_ok=True)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(source / name, node.path("/srv"))
        assert "guard is on" in typed(node, documented("Other systems: pip or pipx", tool))
        assert Service(node).metric("shmguard_build_info", version=version) == 1
    typed(node, package.removal("uninstall"))
    assert Service(node).pid == 0
    assert node.remove_ipc()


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
