import math
import os
import re
import time
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shmguard import units
from shmguard.logind import conffiles, values
from shmguard.logind.config import read_config
from shmguard.logind.pending import DEFAULTS, pending_edits
from shmguard.logind.tmpfiles import ageing_rules
from shmguard.model.records import Line
from support.logind_files import (
    ARRANGEMENTS,
    ETC,
    MAIN,
    NO,
    RUN,
    USR,
    YES,
    Link,
    between,
    lay_out,
    login,
)

GUARD = f"{RUN}/zz-shmguard.conf"
DEBIAN = {"/etc/os-release": 'ID=pop\nID_LIKE="ubuntu debian"\n'}
BEFORE_THE_FILES, AFTER_THE_FILES = 0.0, math.inf


@pytest.fixture
def read(tmp_path):
    def read(files, **options):
        lay_out(tmp_path, files)
        return read_config(tmp_path, **{"version": 252, **options})

    return read


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_arrangement(read, name):
    files, expected = ARRANGEMENTS[name]
    assert read(files).remove_ipc is expected


def test_deciding_line(read):
    config = read({MAIN: YES, f"{USR}/a.conf": b"# site\r\n[Login]\r\n RemoveIPC = no\r\n"})
    assert config.decided_by == Line(f"{USR}/a.conf", 3, "RemoveIPC = no")
    assert str(config.decided_by) == f"{USR}/a.conf:3"
    assert (config.ignored, config.broken) == ((), None)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (login(b"removeipc=no"), "exactly RemoveIPC="),
        (login(b"RemoveIPC: no"), "exactly RemoveIPC="),
        (login(b"RemoveIPC=no # note"), "bare yes or no"),
        (login(b"KillOnlyUsers=a \\\nRemoveIPC=no"), "trailing backslash"),
        ({MAIN: b"RemoveIPC=no"}, "[Login] header"),
        ({MAIN: b"[Login", f"{ETC}/a.conf": NO}, f"stops reading at {MAIN}:1"),
        ({f"{ETC}/removeipc": NO, f"{ETC}/a.conf.old": NO}, "does not end in .conf"),
        ({"/run/systemd/logind.conf": NO}, "only from /etc/systemd"),
    ],
)
def test_ignored_line_is_explained(read, files, reason):
    (problem,) = read(files).ignored
    assert reason in problem
    assert re.match(rf"(?:{'|'.join(files)}):\d: logind ignores ", problem)


def test_fifo_is_reported_and_not_opened(tmp_path):
    lay_out(tmp_path, {MAIN: NO, f"{ETC}/b.conf": YES})
    os.mkfifo(tmp_path / ETC[1:] / "a.conf")
    assert read_config(tmp_path).broken.startswith(f"{ETC}/a.conf:1: logind stops reading")


def test_from_256_the_first_main_file_found_is_the_only_one(read):
    files = {"/run/systemd/logind.conf": NO, "/usr/lib/systemd/logind.conf": YES}
    assert read(files, version=256).remove_ipc is False
    assert read({}, version=255).remove_ipc is None
    assert read({MAIN: Link("/dev/null")}, version=256).remove_ipc is None


def test_newer_logind_reads_nothing_if_a_drop_in_cannot_be_opened(read):
    assert read(between(Link("b.conf")), version=257).remove_ipc is None


def test_overlay_adds_replaces_and_removes(read):
    guarded = {GUARD: NO.decode()}
    assert read({MAIN: YES}, overlay=guarded).decided_by.path == GUARD
    assert read({GUARD: NO}, overlay={GUARD: None}).decided_by.path == MAIN
    assert read({}, overlay={GUARD: "", MAIN: None}).remove_ipc is None
    assert read({f"{USR}/zz-shmguard.conf": YES}, overlay={GUARD: None}).decided_by.path != MAIN
    assert read({f"{ETC}/zz-shmguard.conf": b""}, overlay=guarded).remove_ipc is True


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(sorted(DEFAULTS)),
    st.text() | st.text("0123456789.+%‰xob KMGsmin\"'\\\n"),
)
def test_no_value_raises_and_the_guard_wins_unless_reading_stops(tmp_path_factory, key, value):
    overlay = {MAIN: f"[Login]\n{key}={value}", GUARD: NO.decode()}
    config = read_config(tmp_path_factory.getbasetemp() / "empty", overlay=overlay)
    assert (config.remove_ipc is False) == (config.broken is None)
    assert all(sentence.endswith(".") for sentence in pending_edits(config, {key: 1}, 0))


def test_a_capital_m_is_months_for_systemd_and_minutes_for_shmguard():
    assert values.timespan("2M") == 2 * 2_629_800 * values.SECOND
    assert values.timespan("2m") == 120 * values.SECOND
    assert units.parse_duration("2M") == units.parse_duration("2 Mins") == 120
    assert [values.timespan(text) for text in ("2mins", "2H", "2\N{NO-BREAK SPACE}s")] == [None] * 3


@pytest.mark.parametrize("text", ["2", "1h 2", "1y", "2 months", "5us", "infinity", "-1s", ""])
def test_shmguards_durations_do_not_take_systemds_extras(text):
    with pytest.raises(ValueError, match="a duration with its unit"):
        units.parse_duration(text)


def test_shares():
    assert [values.share(text) for text in ("12.5%", "125‰", "1250‱")] == [Fraction(1, 8)] * 3
    assert [values.share(text) for text in ("101%", "1.234%", "1.5‱", "%")] == [None] * 4


@pytest.mark.parametrize(
    ("files", "started_at", "doubt"),
    [
        (DEBIAN, BEFORE_THE_FILES, None),
        (login(b"#KillUserProcesses=no"), AFTER_THE_FILES, None),
        (login(b"#KillUserProcesses=no"), BEFORE_THE_FILES, "Cannot tell"),
        (login(b"#KillUserProcesses=yes"), AFTER_THE_FILES, "would reset it"),
        (login(b"KillUserProcesses=no"), BEFORE_THE_FILES, None),
        ({}, AFTER_THE_FILES, "Cannot tell"),
    ],
)
def test_build_that_may_kill_by_default(read, files, started_at, doubt):
    found = pending_edits(read(files), {"KillUserProcesses": False}, started_at)
    assert [doubt in sentence for sentence in found] == ([True] if doubt else [])


@pytest.mark.parametrize(
    ("line", "version", "running", "pending"),
    [
        (b"Future=yes", 252, {}, False),
        (b"Future=yes", 300, {}, True),
        (b"removeipc=no\nkilluserprocesses=yes\nX-Note=1", None, {}, False),
        (b"StopIdleSessionSec=60", 239, {}, True),
        (b"SleepOperation=suspend", 252, {}, False),
        (b"SleepOperation=suspend x", 257, {"SleepOperation": ["suspend"]}, False),
        (b"", 257, {"SleepOperation": ["suspend"]}, True),
        (b"IdleAction=sleep", 257, {"IdleAction": "ignore"}, True),
        (b"DesignatedMaintenanceTime=daily", 257, {"DesignatedMaintenanceTime": ""}, True),
    ],
)
def test_keys_of_other_versions(read, line, version, running, pending):
    config = read(login(line), version=version)
    assert bool(pending_edits(config, running, BEFORE_THE_FILES)) == pending


def test_a_newer_key_is_in_doubt_only_until_logind_has_read_its_file(read):
    assert pending_edits(read(login(b"Future=yes"), version=300), {}, AFTER_THE_FILES) == []


def test_a_fingerprint_changes_with_a_file_in_a_directory_and_not_otherwise(tmp_path):
    def taken():
        return conffiles.fingerprint([str(tmp_path / "conf.d"), str(tmp_path / "missing")])

    prints = [taken()]
    for content in ("", "longer"):
        lay_out(tmp_path, {"/conf.d/a.conf": content})
        prints.append(taken())
    (tmp_path / "beside").touch()
    assert prints[0] != prints[1] != prints[2] == taken()


def test_file_copied_with_an_old_date_counts_as_changed(tmp_path):
    lay_out(tmp_path, login(b"ReserveVT=3"))
    os.utime(tmp_path / MAIN[1:], (0, 0))
    assert pending_edits(read_config(tmp_path), {}, time.time() - 3600)


def test_ageing_rule_is_located(tmp_path):
    rules = "# site\nq /tmp 1777 root root 10d\n d /dev/shm 1777 root root 1d\n"
    lay_out(tmp_path, {"/etc/tmpfiles.d/a.conf": rules})
    assert ageing_rules(tmp_path) == [
        Line("/etc/tmpfiles.d/a.conf", 3, "d /dev/shm 1777 root root 1d")
    ]


def test_run_shm_ages_where_it_is_a_mount_and_not_a_link(tmp_path):
    lay_out(tmp_path, {"/etc/tmpfiles.d/a.conf": "d /run/shm - - - 1d", "/run/shm/file": ""})
    assert len(ageing_rules(tmp_path)) == 1
