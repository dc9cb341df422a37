"""A wrong clock costs the history nothing, and a right one still ages it."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.run import Run
from shmguard.publish.history import History, Peak
from support.cache import CHECKOUT
from support.readers import trim

DAY, MAX_AGE = 86400, 30 * 86400
RELEASED_AT = 1_790_000_100  # the incident in data/history-1.sql


class Machine:
    """Has the real time, and a wall clock that is off by `error`."""

    def __init__(self, patch):
        self.now, self.error, self.booted = RELEASED_AT + 60.0, 0, RELEASED_AT - DAY
        patch.setattr("shmguard.clock.wall", lambda: self.now + self.error)
        patch.setattr("time.clock_gettime", lambda _: self.now - self.booted)
        patch.setattr("shmguard.clock.now", lambda: self.now - self.booted)

    def restart(self, patch, off_for=None):
        """The daemon. With `off_for`, the machine too."""
        if off_for is not None:
            self.now = self.booted = self.now + off_for
        patch.setattr("shmguard.clock.BOOT_TIME", self.booted + self.error)
        patch.setattr("shmguard.clock._stepped", ())

    def record(self, history, name):
        at = self.now + self.error - 1
        incident = Incident(Kind.LEAK, Severity.INFO, name, "", time=at)
        history.add([incident], [Peak(int(at) // 3600 * 3600, name, "host", "", None, 1, 1)])
        history.add_runs([Run(name, 1, None, None, at, at)])


def kept(history):
    """What each table has after a trim."""
    trim(history, MAX_AGE, 2**30)
    return (
        {one.incident["message"] for one in history.incidents()},
        {one.mount for one in history.peaks()},
        {one.workload for one in history.runs(None)},
    )


@pytest.fixture
def machine(monkeypatch):
    made = Machine(monkeypatch)
    made.restart(monkeypatch)
    return made


@pytest.mark.parametrize("off_for", [None, 60])
@pytest.mark.parametrize("error", [60 * DAY, -60 * DAY, 4000 * DAY, -RELEASED_AT + DAY])
def test_a_restart_with_a_wrong_clock_and_its_correction(machine, monkeypatch, error, off_for):
    history, names = History(None), set()
    for name, machine.error in (("before", 0), ("wrong", error), ("corrected", 0)):
        machine.restart(monkeypatch, off_for)
        machine.record(history, name)
        machine.now += DAY
        names.add(name)
        assert kept(history) == (names,) * 3


def test_a_released_history_that_is_first_opened_with_the_clock_ahead(
    machine, monkeypatch, tmp_path
):
    with closing(sqlite3.connect(tmp_path / "h.db")) as db:
        db.executescript((CHECKOUT / "tests/data/history-1.sql").read_text())
    machine.error = 60 * DAY
    machine.restart(monkeypatch)
    history = History(tmp_path / "h.db")
    machine.record(history, "new")
    assert kept(history)[0] == {"message", "new"}
    machine.now += MAX_AGE + DAY
    assert kept(history) == (set(),) * 3


def test_on_a_healthy_node_rows_go_at_max_age_whatever_restarts(machine, monkeypatch):
    history = History(None)
    for day in range(100):
        machine.record(history, str(day))
        machine.now += DAY - 7200
        machine.restart(monkeypatch)
        assert kept(history) == ({str(n) for n in range(max(0, day - 29), day + 1)},) * 3
        machine.now += 7200
        kept(history)
        machine.restart(monkeypatch, off_for=60 if day % 7 == 0 else None)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.integers(-20_000 * DAY, 20_000 * DAY) | st.sampled_from([0, DAY, 60 * DAY]),
            st.sampled_from(["goes on", "daemon", "machine"]),
            st.integers(0, 12 * DAY),
        ),
        max_size=8,
    )
)
def test_whatever_the_clock_does_only_what_is_old_goes(steps):
    with pytest.MonkeyPatch.context() as patch, closing(History(None)) as history:
        machine, born = Machine(patch), {}
        machine.restart(patch)
        for number, (machine.error, restarts, seconds) in enumerate(steps):
            if restarts != "goes on":
                machine.restart(patch, 60 if restarts == "machine" else None)
            machine.record(history, str(number))
            born[str(number)] = machine.now
            machine.now += seconds
            young = {name for name, at in born.items() if machine.now - at < MAX_AGE - 20}
            assert all(table >= young for table in kept(history))
        machine.error = 0
        kept(history)
        machine.now += 20_001 * DAY + MAX_AGE
        assert kept(history) == (set(),) * 3
