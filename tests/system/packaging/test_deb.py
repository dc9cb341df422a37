"""The .deb, from `apt install` to `apt purge`."""

import gzip
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile

import pytest

import shmguard
from shmguard.act.fix import PERMANENT
from shmguard.act.guard import DROP_IN
from shmguard.act.install import HEADER, UNIT
from shmguard.cli import COMMANDS
from support import images, interpreters, rollout
from support.cache import CHECKOUT, cache_root, quietly, read_list
from support.daemon import Service
from support.guarding import keep, one_of_each
from support.host import ALICE
from support.package import documented, removal
from support.rollout import CONFIG, INSTALLED, assert_remedies, never_unguarded, typed
from support.waiting import wait_for

NEWER = f"{shmguard.__version__}+1"

# Every module, top's drawing, and an entry that is too large for a datagram.
USE_THE_LIBRARIES = """
import importlib, pkgutil, sys
sys.path.insert(0, "/usr/lib/shmguard")
import shmguard
for module in pkgutil.walk_packages(shmguard.__path__, "shmguard."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
import rich.console, rich.live, rich.table
with rich.live.Live(rich.table.Table("a"), console=rich.console.Console(force_terminal=True)):
    pass
shmguard.linux.libsystemd.journal_send(MESSAGE="é=\\n" * 200_000 + "end", SYSLOG_IDENTIFIER="large")
"""


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("debs")
    directory.chmod(0o755)
    for name, options in (("now", ""), ("newer", f"--version {NEWER}")):
        quietly("make", "deb", f"ARGS=--output {directory}/{name} {options}", cwd=CHECKOUT)
    return directory


def deb(directory):
    return f"{directory}/now/shmguard_{shmguard.__version__}_all.deb"


def archive(debs):
    content = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", deb(debs)])
    return tarfile.open(fileobj=io.BytesIO(content))


@pytest.mark.privileged
def test_lintian_finds_no_error(debs):
    quietly("lintian", "--allow-root", "--fail-on", "error", deb(debs))


def test_it_carries_each_library_at_its_pinned_version_with_its_licence(debs):
    pins = dict(line.split("==") for line in read_list(CHECKOUT / "requirements/runtime.txt"))
    needed = re.findall(r'(?m)^    "(\w+)>=', (CHECKOUT / "pyproject.toml").read_text())
    with archive(debs) as files:
        names = files.getnames()
    assert needed
    for library in needed:
        assert f"./usr/lib/shmguard/{library.lower()}-{pins[library]}.dist-info/METADATA" in names
        assert any(name.startswith(f"./usr/share/licenses/shmguard/{library}/") for name in names)
    assert [name for name in names if name.endswith((".so", ".pyc"))] == []
    assert [name for name in names if re.search("/usr/lib/.*/_?tests/", name)] == []
    assert "./etc/shmguard/config.d" in names
    assert "python3-" not in quietly("dpkg-deb", "--field", deb(debs), "Depends")


def test_the_manual_can_be_read_where_it_is_installed(debs, tmp_path):
    quietly("dpkg-deb", "--extract", deb(debs), tmp_path)
    installed = tmp_path / "usr/share/doc/shmguard"
    for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")):
        copy = installed / page.relative_to(CHECKOUT)
        assert copy.read_text() == page.read_text()
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", copy.read_text()):
            assert (copy.parent / link).exists(), f"{page.name}: {link}"


def test_the_oldest_python_needs_no_library_but_those_that_it_carries(debs, tmp_path):
    interpreter = interpreters.find("3.10") or pytest.skip("no Python 3.10 or micromamba")
    quietly("dpkg-deb", "--extract", deb(debs), tmp_path)
    code = "import shmguard.cli.top, shmguard.service.daemon, trio; trio.run(trio.sleep, 0)"
    quietly(interpreter, "-ESB", "-c", code, cwd=tmp_path / "usr/lib/shmguard")


def test_the_man_page_has_every_command_and_renders_cleanly(debs):
    with archive(debs) as files:
        page = gzip.decompress(files.extractfile("./usr/share/man/man1/shmguard.1.gz").read())
    shown = subprocess.run(
        ["man", "--warnings", "--local-file", "-"],
        input=page,
        capture_output=True,
        env={**os.environ, "MANWIDTH": "120"},
        check=True,
    )
    assert shown.stderr == b""
    for words in (*(f"shmguard {name} [OPTIONS]" for name in COMMANDS), "--need SIZE"):
        assert words in shown.stdout.decode()


def test_from_the_first_release_through_an_upgrade_to_a_purge(debs, make_node):
    node = make_node("operator", binds=rollout.binds(debs / "now"))
    service, logind = Service(node), node.unit_property("systemd-logind", "MainPID")
    typed(node, "apt install -y /opt/release/dist/*.deb")
    with never_unguarded(node):
        node.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", mode=0o755)  # no restarts
        assert "Restart the service" in typed(node, documented("Upgrade", "apt"))
        said = typed(node, "rm /usr/sbin/policy-rc.d; dpkg --install dist/*.deb")

    assert not node.path("/usr/lib/python3/dist-packages/shmguard").exists()
    rollout.assert_upgrade_notice(said)
    assert_remedies(node, said)
    (saved, *_) = service.cli_json("events", "--kind", "purge_prevented")
    assert "What to do" in node.run("journalctl", "-x", "SHMGUARD_KIND=purge_prevented").stdout
    complete = """. /usr/share/bash-completion/completions/shmguard
        COMP_WORDS=(shmguard gu) COMP_CWORD=1; _shmguard_completion shmguard; echo $COMPREPLY"""
    assert node.run("bash", "-c", complete, uid=ALICE).stdout == "guard\n"
    for command in ("install", "uninstall"):
        assert "belongs to a system package" in service.cli(command).stderr

    edited = node.read(CONFIG)
    service.write_config("guard: [")
    exposed = keep(node, ALICE, "work", *one_of_each(9))
    said = typed(node, removal("apt remove"))
    assert "the guard is off" in said
    assert exposed.workload in said
    exposed.stop()

    assert node.remove_ipc()
    assert service.pid == 0
    assert node.read(CONFIG) == "guard: ["

    service.write_config(edited)
    said = typed(node, documented("Upgrade", "apt"))
    assert "the guard is on" in said
    assert_remedies(node, said)
    assert saved["id"] in [incident["id"] for incident in service.cli_json("events")]
    service.cli("fix", "--only=removeipc", "--apply", check=True)
    typed(node, removal("apt purge"))

    left = node.sh("find /etc /usr /var/lib /run -xdev -name '*shmguard*' ! -path '/run/*/units/*'")
    assert left.stdout.split() == [str(PERMANENT)]
    assert not node.remove_ipc()
    assert node.unit_property("systemd-logind", "MainPID") == logind


def test_only_a_first_install_turns_remedies_on_and_the_sites_word_wins(debs, make_node):
    node = make_node("operator", binds={**rollout.binds(debs / "now"), "/mnt": debs})

    def dpkg(*arguments):
        return node.run("dpkg", "--force-confold", *arguments, timeout=180).stdout

    # dpkg replaces a config that nobody has edited. Without its history too, the node is not new.
    typed(node, "apt install -y /opt/release/dist/*.deb")
    node.sh("systemctl stop shmguard; rm -r /var/lib/shmguard")
    assert_remedies(node, dpkg("--install", deb("/mnt")))
    dpkg("--purge", "shmguard")

    node.write(CONFIG, "remedies: {grow: false}\n")  # as Ansible may, before the package
    said = dpkg("--install", deb("/mnt"))
    rollout.assert_welcome(said)
    assert_remedies(node, said, "repair")
    assert (
        f"# from {INSTALLED}, line 5\n  repair: true"
        in node.sh("shmguard config", uid=ALICE).stdout
    )
    node.write(CONFIG, "")
    dpkg("--remove", "shmguard")
    assert_remedies(node, dpkg("--install", deb("/mnt")), "grow", "repair")
    node.write(CONFIG, "remedies: {grow: false, repair: flase}\n")  # so the saved settings stay
    said = dpkg("--install", f"/mnt/newer/shmguard_{NEWER}_all.deb")
    assert_remedies(node, said, "grow", "repair")
    assert f"Warning: Started on the last accepted configuration: {CONFIG}, line 1: " in said
    assert node.run("shmguard", "--version").stdout == f"shmguard {NEWER}\n"
    dpkg("--purge", "shmguard")
    rollout.assert_it_is_gone(node)


def test_a_first_install_over_a_bad_drop_in_says_so_and_the_manual_can_turn_all_off(
    debs, make_node
):
    node = make_node("operator", binds={"/srv/dist": debs / "now"})
    node.write(bad := "/etc/shmguard/config.d/site.yaml", "# Ours.\nspace.warnng: 85%\n")
    typed(node, documented("What a first install turns on"))
    said = typed(node, documented("Upgrade", "apt"))
    assert "The service is not running, and the guard is off." in said
    assert f"cannot start until this is corrected: {bad}, line 2: unknown key" in said

    node.sh(f"systemctl stop shmguard; systemctl reset-failed; rm {bad}")
    said = node.run(
        "dpkg", "--install", f"/srv/dist/shmguard_{shmguard.__version__}_all.deb"
    ).stdout
    assert "the guard is off" in said
    assert_remedies(node, said)
    assert node.remove_ipc()


def test_with_no_library_of_debians_from_a_refusal_to_a_removal_with_a_pending_edit(
    debs, make_node
):
    node = make_node("base", binds={"/srv": debs})
    assert "python3-" not in re.sub(r"\S*python3-(minimal|stdlib)", "", node.sh("dpkg -l").stdout)
    node.write(UNIT, HEADER)
    assert "shmguard uninstall" in node.run("dpkg", "--install", deb("/srv"), check=False).stderr
    node.run("rm", UNIT)
    node.run("dpkg", "--install", deb("/srv"))
    rollout.assert_it_guards(node, systemd_python=False)
    node.run("/usr/lib/shmguard/interpreter", "-I", "-c", USE_THE_LIBRARIES)
    (entry,) = wait_for(lambda: node.journal("SYSLOG_IDENTIFIER=large"))
    assert entry["MESSAGE"] == "é=\n" * 200_000 + "end"
    node.write("/etc/systemd/logind.conf.d/draft.conf", "[Login]\nKillUserProcesses=yes\n")

    said = node.run("dpkg", "--purge", "shmguard")

    assert "logind was not reloaded" in said.stdout
    assert "KillUserProcesses" in said.stderr
    assert not node.path(DROP_IN).exists()
    assert not node.remove_ipc()

    # That "no" is left from the guard, and must not pass for the site's own.
    assert "the guard is on" in node.run("dpkg", "--install", deb("/srv")).stdout
    node.run("dpkg", "--purge", "shmguard")
    node.reload_logind()
    wait_for(node.remove_ipc)


@pytest.mark.privileged
def test_it_installs_into_an_image_with_no_systemd_running(debs):
    script = """
        dpkg --install /shmguard.deb
        systemctl is-enabled shmguard
        test ! -e /run/systemd/logind.conf.d
        dpkg --purge shmguard
        test -z "$(find /etc /usr -name '*shmguard*')"
    """
    with tempfile.TemporaryDirectory(dir=cache_root()) as layer:
        shutil.copy(deb(debs), f"{layer}/shmguard.deb")
        said = images.run_in_layer(layer, images.layers("base"), "sh", "-ec", script)
    assert "start at boot" in said
    assert "remedies.grow is on, and remedies.repair is on." in said
    rollout.assert_welcome(said)
