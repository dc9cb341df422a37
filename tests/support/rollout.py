"""What must hold on a node through a package's install, upgrade and removal."""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor

from shmguard import __version__
from support import images, package
from support.cache import CHECKOUT, SYSTEM_PYTHON
from support.daemon import Service
from support.guarding import DROP_IN, existing, keep, one_of_each, saying
from support.host import ALICE
from support.waiting import wait_for

CONFIG = "/etc/shmguard/config.yaml"
INSTALLED = "/etc/shmguard/installed.yaml"
UNIT = "shmguard.service"
SECONDS = 240

# As that release's manual had it, but laid out by hand, because the node has no network. Debian
# 12's libraries stand in for pip's.
RELEASE_IN_VENV = """
$PYTHON -m venv --without-pip /opt/shmguard
cp -rL /opt/libraries/. /opt/release/daemon/shmguard /opt/shmguard/lib/python3.11/site-packages
printf '#!/opt/shmguard/bin/python\\nfrom shmguard.cli import main\\nmain()\\n' |
    install /dev/stdin /opt/shmguard/bin/shmguard
ln -s /opt/shmguard/bin/shmguard /usr/local/bin/
shmguard install
"""


def binds(dist):
    """/srv is the operator's clone, as far as the manual's commands need one."""
    libraries = images.layers("default")[0] / "usr/lib/python3/dist-packages"
    return {"/srv/dist": dist, "/opt/release": package.release(), "/opt/libraries": libraries}


def typed(node, commands):
    """What an operator sees who types these in the clone."""
    done = node.sh(f"cd /srv\n{commands}", timeout=SECONDS)
    print(done.stdout, done.stderr)
    return done.stdout + done.stderr


def install_release_with_pip(node, python=SYSTEM_PYTHON):
    node.sh(RELEASE_IN_VENV, env={"PYTHON": python}, timeout=SECONDS)


def assert_remedies(node, said, *on):
    """Of grow and repair, just these are on: in what an install said, and in the daemon."""
    expected = {name: name in on for name in ("grow", "repair")}
    told = re.findall(r"remedies\.(\w+) is (on|off)\b", said)
    assert {name: state == "on" for name, state in told} == expected, said
    labels = {f"remedies_{name}": str(value).lower() for name, value in expected.items()}
    wait_for(lambda: Service(node).metric("shmguard_config_info", **labels), what=str(labels))


def assert_welcome(said):
    assert "To turn one off" in said
    assert "shmguard guard off" in said
    assert "New in" not in said


def assert_upgrade_notice(said, changelog="/usr/share/doc/shmguard/CHANGELOG.md"):
    """The changelog's summary, with no welcome."""
    text = (CHECKOUT / "CHANGELOG.md").read_text()
    summary = text.partition(f"## {__version__}\n")[2].partition("###")[0].split()
    told = " ".join(said.replace("shmguard: ", "").split())
    assert 0 < len(summary) < 150
    assert f"New in {__version__}: {' '.join(summary)} All the changes" in told
    assert changelog in told
    assert "the guard is on" in told
    assert "To turn" not in told


def assert_it_guards(node, *, systemd_python):
    """A job outlives a logout, and the journal has it with its fields."""
    objects = one_of_each(7)
    job = keep(node, ALICE, "work", *objects)
    node.log_in_and_out(ALICE)
    assert existing(node, objects) == objects
    entry = Service(node).wait_for_incident("purge_prevented", saying(job.workload))
    assert (entry["_COMM"], entry["SYSLOG_IDENTIFIER"]) == ("shmguard", "shmguard")
    assert ("CODE_FILE" in entry) == systemd_python  # which adds that field
    assert "What to do" in node.run("journalctl", "-x", "SHMGUARD_KIND=purge_prevented").stdout
    assert job.running
    job.stop()


def assert_it_feeds_the_watchdog(node):
    def microseconds(name):
        return int(node.unit_property(UNIT, f"{name}TimestampMonotonic"))

    wait_for(lambda: microseconds("Watchdog") > microseconds("ActiveEnter") + 5e6, interval=0.5)
    assert node.unit_property(UNIT, "NRestarts") == "0"


@contextlib.contextmanager
def never_unguarded(node):
    """Around an upgrade: a job works, and its user logs in and out again and again."""
    service, objects, over = Service(node), one_of_each(8), threading.Event()
    logind, daemon = node.unit_property("systemd-logind", "MainPID"), service.pid
    job = keep(node, ALICE, "work", *objects)
    node.log_in_and_out(ALICE)
    (saved, *_) = wait_for(lambda: service.cli_json("events", "--kind", "purge_prevented"))
    service.write_config(edited := node.read(CONFIG) + "# The site's own.\n")
    written = node.path(DROP_IN).stat().st_ctime_ns

    def come_and_go():
        # Not `log_in`, whose transient unit may not outlast the package's daemon-reload.
        while not over.is_set():
            node.run("runuser", "--login", "alice", "-c", f"test -e /run/systemd/users/{ALICE}")
            wait_for(lambda: not node.logind_knows(ALICE))

    with ThreadPoolExecutor(1) as thread:
        logouts = thread.submit(come_and_go)
        try:
            yield
        finally:
            over.set()
        logouts.result()

    assert node.path(DROP_IN).stat().st_ctime_ns == written  # never gone for a moment
    assert existing(node, objects) == objects
    assert job.running
    assert node.unit_property("systemd-logind", "MainPID") == logind
    assert service.pid not in (0, daemon)
    assert "/usr/bin/shmguard" in node.read(f"/proc/{service.pid}/cmdline").split("\0")
    assert service.systemctl("is-enabled") == "enabled\n"
    assert service.cli_json("guard")["state"] == "protecting"
    assert node.read(CONFIG) == edited
    assert saved["id"] in [incident["id"] for incident in service.cli_json("events")]
    job.stop()


def assert_it_is_gone(node, *kept):
    """`kept` is all that may still bear its name."""
    find = "find /etc /usr /var/lib /run -xdev -name '*shmguard*' ! -path '/run/*/units/*'"
    assert sorted(node.sh(find).stdout.split()) == sorted(kept)
    assert Service(node).pid == 0
    assert node.remove_ipc()
