"""`report --month`."""

import contextlib
import json
import time

import pytest
from click.testing import CliRunner

from shmguard import clock, text
from shmguard.cli import shmguard
from shmguard.config import Config
from shmguard.publish.history import History


@pytest.fixture
def report(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").touch()
    History(tmp_path / "history.db").close()
    where = f"--state-dir={tmp_path}", f"--socket={tmp_path}/none"
    where += (f"--config={tmp_path}/config.yaml",)
    with contextlib.ExitStack() as stack:
        stack.callback(time.tzset)
        stack.enter_context(monkeypatch.context()).setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield lambda *options: CliRunner().invoke(shmguard, ["report", "--json", *where, *options])


@pytest.mark.parametrize(
    ("month", "today", "period"),
    [
        ("last", "2027-01-01 00:10", ("2026-11-30T23", "2026-12-31T23")),
        ("last", "2026-08-31 23:59", ("2026-06-30T22", "2026-07-31T22")),
        ("LAST", "2026-03-31 12:00", ("2026-01-31T23", "2026-02-28T23")),
        ("2026-03", "2026-04-02 12:00", ("2026-02-28T23", "2026-03-31T22")),
    ],
)
def test_a_month_is_the_local_calendars_and_the_history_keeps_it(
    report, monkeypatch, month, today, period
):
    monkeypatch.setattr(clock, "wall", lambda: text.epoch(today))
    output = report("--month", month).stdout
    found = json.loads(output[output.index("{") :])
    assert (found["since"], found["until"]) == tuple(f"{hour}:00:00.000Z" for hour in period)
    assert clock.wall() - text.epoch(found["since"]) < Config().history_max_age


@pytest.mark.parametrize("options", ["--month=March", "--month=9999-12", "--month=last --since=7d"])
def test_a_month_that_is_unclear_is_refused(report, options):
    result = report(*options.split())
    assert (result.exit_code, "--month" in result.output) == (2, True)
