import pytest

from shmguard import clock
from shmguard.clock import Budget


@pytest.fixture
def move(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


def test_a_budget_gives_its_burst_at_once_and_then_its_rate(move):
    budget = Budget(rate=0.1, burst=3)
    assert [budget.take() for _ in range(4)] == [True, True, True, False]
    move(9)
    assert not budget.take()
    assert budget.seconds_until(1) == pytest.approx(1)
    move(1)
    assert [budget.take() for _ in range(2)] == [True, False]


def test_a_budget_saves_up_no_more_than_its_burst(move):
    budget = Budget(rate=1, burst=2)
    budget.take()
    assert not budget.is_full
    move(3600)
    assert budget.is_full
    assert [budget.take() for _ in range(3)] == [True, True, False]


def test_an_overdraft_is_waited_off_up_to_the_longest_wait(move):
    budget = Budget(rate=0.01, burst=0.5, longest_wait=600)
    budget.spend(1.5)
    assert budget.seconds_until() == pytest.approx(100)
    budget.spend(1000)
    assert budget.seconds_until() == pytest.approx(600)
