"""shmguard's reading of the files, against the real logind and systemd-tmpfiles on one node."""

import json
import os
import random
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from shmguard.act.guard import last_reload
from shmguard.logind.config import read_config
from shmguard.logind.pending import ALWAYS_SHOWN, DEFAULTS, parse, pending_edits, property_name
from shmguard.logind.tmpfiles import ageing_rules
from support.host import SOURCES
from support.logind_files import ARRANGEMENTS, BOM, ETC, LOCAL, MAIN, NO, RUN, USR, Link, lay_out
from support.node import Node
from support.systemd_host import LOGIND
from support.waiting import wait_for

pytestmark = pytest.mark.privileged

VERSION = 252
SITE = f"{ETC}/50-site.conf"
KEYS = [name for name in DEFAULTS if name not in ALWAYS_SHOWN]
UNSHOWN = [name for name in KEYS if name == "ReserveVT" or name.endswith("IgnoreInhibited")]
CONFIG_PATHS = (MAIN, ETC, RUN, LOCAL, USR, "/run/systemd/logind.conf", USR.removesuffix(".d"))

# logind has one thread. Once it has taken the signal, it answers no call until it has reloaded.
RELOAD = """
kill -HUP {pid}
while grep -q '^ShdPnd:.*[13579bdf]$' /proc/{pid}/status; do :; done
busctl --json=short call {0} {1} org.freedesktop.DBus.Properties GetAll s {2}
"""


class Logind:
    def __init__(self, node, inside):
        self.node, self.root, self.inside = node, node.path("/"), inside
        self.pid = int(node.unit_property("systemd-logind", "MainPID"))
        self.stock = node.read(MAIN)
        self.started_at = time.time()

    def arrange(self, files):
        for name in CONFIG_PATHS:
            remove(self.node.path(name))
        lay_out(self.root, files, chroot=True)

    def edit(self, *lines):
        self.arrange({MAIN: self.stock, SITE: "\n".join(["[Login]", *lines])})

    def reload(self):
        reply = self.node.sh(RELOAD.format(*LOGIND, pid=self.pid)).stdout
        self.properties = {name: one["data"] for name, one in json.loads(reply)["data"][0].items()}
        return self.properties

    def config(self):
        return self.inside.submit(read_config, version=VERSION).result()

    def pending(self, read_at=None):
        return pending_edits(self.config(), self.properties, read_at or self.started_at)


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def booted():
    if os.geteuid() != 0:
        pytest.skip("needs root, to boot a node")
    with Node() as node:
        assert node.run("systemctl", "--version").stdout.split()[1] == str(VERSION)
        # The files are read in the node's root directory, where absolute links lead as for logind.
        with ProcessPoolExecutor(1, get_context("fork"), os.chroot, [node.path("/")]) as inside:
            yield Logind(node, inside)


@pytest.fixture
def logind(booted):
    booted.edit()
    booted.reload()
    return booted


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_arrangement_reads_as_logind_reads_it(booted, name):
    files, expected = ARRANGEMENTS[name]
    # Start from the opposite value, so that a reload that did not happen cannot pass.
    booted.edit(f"RemoveIPC={expected is False}")
    assert booted.reload()["RemoveIPC"] is (expected is False)
    booted.arrange(files)
    assert booted.config().remove_ipc is expected
    assert booted.reload()["RemoveIPC"] is (expected is not False)


def test_random_files_read_as_logind_reads_them(booted):
    lines = [b"[Login]", b"RemoveIPC=no"] * 5 + [b"RemoveIPC=", b"no", b"RemoveIPC=1", b"[X]", b"["]
    starts = [b""] * 12 + [b" ", b"#", BOM, b"\xff"]
    ends = [b"\n"] * 8 + [b"\r\n", b"\n\r", b"\0", b"\\\n", b"\\\r\n\0", b"\\\0\n", b"\\\\\n"]
    rng, seen = random.Random(1), []
    for _ in range(60):
        files = {
            path: b"".join(rng.choice(part) for _ in range(5) for part in (starts, lines, ends))
            for path in (MAIN, f"{rng.choice((ETC, USR))}/a.conf", f"{RUN}/{rng.choice('ab')}.conf")
        }
        booted.arrange(files)
        seen.append(booted.reload()["RemoveIPC"])
        assert (booted.config().remove_ipc is not False) == seen[-1], files
    assert min(seen.count(True), seen.count(False)) >= 10


def test_own_drop_ins_and_remove_ipc_are_not_pending(logind):
    assert logind.pending() == []
    for path in (f"{RUN}/zz-shmguard.conf", f"{ETC}/zz-shmguard-fix.conf"):
        lay_out(logind.root, {path: NO})
        assert logind.pending() == []
        logind.reload()
        remove(logind.node.path(path))
        assert logind.pending() == []
    logind.arrange({MAIN: logind.stock.replace("#RemoveIPC=yes", "RemoveIPC=no")})
    assert logind.config().remove_ipc is False
    assert logind.pending() == []


def test_every_key_of_the_stock_file_is_known(logind):
    assert {comment.key for comment in logind.config().commented} - {"RemoveIPC"} <= set(KEYS)
    assert [name for name in KEYS if property_name(name) not in logind.properties] == UNSHOWN


def unusual_line(name):
    """A line that differs from the default, and cannot power anything off."""
    candidates = ("lock", "7M" if name == "RuntimeDirectorySize" else "7", "yes", "no")
    usual = None, parse(name, DEFAULTS[name], VERSION)
    return f"{name}={next(v for v in candidates if parse(name, v, VERSION) not in usual)}"


@pytest.mark.parametrize("name", [name for name in KEYS if name not in UNSHOWN])
def test_edit_and_its_removal_are_pending_until_a_reload(logind, name):
    logind.edit(unusual_line(name))
    (sentence,) = logind.pending()
    assert sentence.startswith(f"{SITE}:2 has {unusual_line(name)}, but")
    logind.reload()
    assert logind.pending() == []
    remove(logind.node.path(SITE))
    (sentence,) = logind.pending()
    assert sentence.startswith("No file sets ")
    assert f"{name}=" in sentence
    logind.reload()
    assert logind.pending() == []


@pytest.mark.parametrize("name", UNSHOWN)
@pytest.mark.parametrize("comment", ["", "#"])
def test_key_without_a_property_is_in_doubt_until_a_known_reload(logind, name, comment):
    logind.edit(comment + unusual_line(name))
    (sentence,) = logind.pending()
    assert sentence.startswith(f"Cannot tell whether logind has applied {comment}{name}=")
    logind.reload()
    assert logind.pending(read_at=time.time()) == []


def test_journal_gives_the_time_of_the_last_reload(logind):
    def asked(pid):
        script = f"from {last_reload.__module__} import *; print(last_reload({pid}))"
        env = {"PYTHONPATH": SOURCES / "daemon"}
        return float(logind.node.run("python3", "-Bc", script, env=env).stdout)

    before = time.time()
    logind.reload()
    assert wait_for(lambda: (found := asked(logind.pid)) > before and found) < time.time()
    assert asked(1) == 0


SPELLINGS = {
    "IdleActionSec": "30min|1800|1h 30min|1.5h|.5d|2 weeks3ms|1y1M|5µs|1.2345678s|+7|10 20|0|"
    "infinity|3.|-1|5 parsecs|1.2.3|7mins|99999999999y|",
    "StopIdleSessionSec": "0|infinity|1m",
    "SessionsMax": "8192|0x10|010|0o17|0b11|+5|0|08|1K|-1|1_0|99999999999999999999",
    "NAutoVTs": "15|16",
    "RuntimeDirectorySize": "10%|25%|12.5%|100%|55‰|0%|101%|1G 512M|1.5G|1000|4 K|1M 1G|1g|1GB|0",
    "RuntimeDirectoryInodesMax": "400K|400k|1.5M|12345",
    "KillUserProcesses": "no|TRUE|yes # note|",
    "KillExcludeUsers": "|root|a  b|'a b' c|a 'b|a\\ b|a\nKillExcludeUsers=b|a\nKillExcludeUsers=",
    "HandleLidSwitch": "suspend|Lock|sleep|soft-reboot|factory-reset|",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_is_pending_exactly_if_a_reload_changes_the_value(logind, name):
    stock = logind.properties
    for value in SPELLINGS[name].split("|"):
        logind.edit(f"{name}={value}")
        pending = pending_edits(logind.config(), stock, logind.started_at)
        changed = logind.reload()[property_name(name)] != stock[property_name(name)]
        assert bool(pending) == changed, value
        assert logind.pending() == [], value


def test_broken_file_makes_later_settings_pending(logind):
    logind.edit("KillExcludeUsers=alice")
    logind.reload()
    lay_out(logind.root, {f"{ETC}/10-broken.conf": "[Login"})
    assert "KillExcludeUsers" in logind.pending()[0]
    assert logind.reload()["KillExcludeUsers"] == []


AGES = "d /dev/shm 1777 root root 0"
TMPFILES_ETC, TMPFILES_USR = "/etc/tmpfiles.d/site.conf", "/usr/lib/tmpfiles.d/site.conf"
AGEING = [
    *(f"{kind} /dev/shm - - - 0" for kind in ("d", "D", "e", "v", "q", "Q", "x", "X", "d-")),
    "C /dev/shm/job - - - 0 /etc/skel",
    "d /dev//shm/ - - - ~0",
    'd "/dev/shm" - - - cm:1us',
    "e /dev/shm/j* - - - 0",
    "e /dev/s?m - - - 0",
    "e /dev/shm/{job,none} - - - 0",
    "d /run/shm/job - - - 0",
    "d %t/shm/job - - - 0",
    f"{AGES}\nx /dev/shm",
    f"{AGES}\nx /dev/shm/job",
    f"{AGES}\nX /dev/shm/*",
    f"{AGES}\nd /dev/shm 1777 root root -",
    f"z /dev/shm 1777\n{AGES}",
    "d /dev/shm/job - - - 0\nx /dev/shm/*",
    {TMPFILES_USR: AGES},
]
NOT_AGEING = [
    "",
    f"#{AGES}",
    *(f"{kind} /dev/shm - - - 0" for kind in ("d!", "z", "R", "y", "dd")),
    *(f"d /dev/shm - - - {age}" for age in ("-", "", "infinity", "soon", "z:0")),
    "d /dev/shm rwx - - 0",
    "d /dev/shmem - - - 0",
    "d /dev/s* - - - 0",
    "d /run/shm - - - 0",
    f"{AGES}\nx /dev/shm/*",
    f"d /dev/shm 1777 root root -\n{AGES}",
    "x /dev/shm\ne /dev/shm - - - 0",
    {TMPFILES_USR: AGES, TMPFILES_ETC: Link("/dev/null")},
    {TMPFILES_USR: AGES, TMPFILES_ETC: ""},
    {"/etc/tmpfiles.d/site.txt": AGES},
]


@pytest.mark.parametrize("case", AGEING + NOT_AGEING, ids=str)
def test_ageing_rules_are_those_that_delete(booted, case):
    node, files = booted.node, case if isinstance(case, dict) else {TMPFILES_ETC: case}
    segments = ["/dev/shm/segment", "/dev/shm/job/segment"]
    lay_out(booted.root, files | dict.fromkeys(segments, "data"), chroot=True)
    try:
        rules = booted.inside.submit(ageing_rules).result()
        node.run("systemd-tmpfiles", "--clean", check=False)
    finally:
        for path in files:
            remove(node.path(path))
    deleted = not all(node.path(path).exists() for path in segments)
    assert (bool(rules), deleted) == (case in AGEING,) * 2
