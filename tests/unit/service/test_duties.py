"""Alarms, and how a duty that fails or hangs is shown and restarted."""

import os
import threading
from itertools import pairwise

import pytest
import trio

from shmguard import clock
from shmguard.service import duties
from shmguard.service.duties import Alarm, News, Supervisor, in_thread, until_tick


def note_wakings(time_, alarm):
    wakings = []

    async def duty():
        while await alarm.wait():
            wakings.append(time_.passed)

    time_.start(duty)
    return wakings


async def test_an_alarm_wakes_once_at_the_earliest_time_asked_for(time_):
    wakings = note_wakings(time_, alarm := Alarm())
    await time_.passes(3600)
    for within in (8, 2, 4):
        alarm.ring(within)
    await time_.passes(3600)
    assert wakings == [3602]


async def test_a_ring_is_kept_for_a_duty_that_is_busy_and_outlasts_a_shorter_wait(time_):
    alarm, results = Alarm(), []

    async def duty():
        results.extend([await alarm.wait(1), await alarm.wait(), time_.passed])

    alarm.ring(5)
    time_.start(duty)
    await time_.passes(10)
    assert results == [False, True, 5]


async def test_news_wakes_all_who_follow_it(time_):
    news = News()
    followers = [note_wakings(time_, Alarm(news)) for _ in range(2)]
    other = note_wakings(time_, Alarm(News()))
    news.tell()
    await time_.passes(1)
    assert (followers, other) == ([[0], [0]], [])


async def test_polls_that_began_apart_wake_together(time_):
    wakings = set()

    async def poll(every):
        while True:
            await trio.sleep(until_tick(every))
            wakings.add(time_.passed)

    for every in (1, 2, 5):
        time_.start(poll, every)
        await time_.passes(0.25)
    await time_.passes(10)
    assert wakings == set(range(1, 11))


async def test_only_computing_costs(time_):
    cost = duties.stopwatch()
    await time_.passes(10)
    time_.compute(0.5)
    assert cost() == 0.5


@pytest.fixture
def parts_up():
    return {}


@pytest.fixture
def supervise(time_, parts_up):
    supervisor = Supervisor(parts_up)

    async def check():
        while True:
            await trio.sleep(until_tick())
            supervisor.check()

    def start(**duties):
        time_.start(check)
        for name, duty in duties.items():
            time_.start(supervisor.keep, name.rstrip("_"), duty)

    return start


async def test_a_failing_duty_is_logged_once_paced_and_down_until_it_works(
    time_, supervise, parts_up, caplog
):
    tries = []

    async def fails_for_a_minute():
        tries.append(time_.passed)
        assert time_.passed > 60
        await trio.sleep_forever()

    supervise(sweep=fails_for_a_minute, sweep_=trio.sleep_forever, ipc=trio.sleep_forever)
    for _ in range(60):
        await time_.passes(1)
        assert parts_up == {"sweep": False, "ipc": True}
    await time_.passes(5)
    assert parts_up == {"sweep": True, "ipc": True}
    first, *later = (after - before for before, after in pairwise(tries))
    assert (first, min(later)) == (pytest.approx(0.01), pytest.approx(1))
    assert caplog.messages == ["The sweep part failed, and will be tried again."]


async def test_a_hung_call_takes_only_its_own_part_down_until_it_returns(
    time_, supervise, parts_up, caplog
):
    release, answers = threading.Event(), []

    async def hangs():
        await in_thread(release.wait)
        await trio.sleep_forever()

    async def works():
        await trio.sleep(duties.HUNG_SECONDS)
        answers.append(await in_thread(os.getpid))

    supervise(census=hangs, guard=works)
    await time_.passes(duties.HUNG_SECONDS, hung=1)
    assert (parts_up["census"], answers) == (True, [os.getpid()])
    await time_.passes(600, hung=1)
    assert parts_up == {"census": False, "guard": True}
    assert caplog.messages == ["The census part has not answered for 120 s."]
    release.set()
    await time_.passes(1)
    assert parts_up["census"]


async def test_a_duty_that_fails_only_after_long_work_is_not_shown_as_up_meanwhile(
    time_, supervise, parts_up
):
    release = threading.Semaphore(1)

    async def duty():
        await in_thread(release.acquire)
        raise ValueError

    supervise(census=duty)
    await time_.passes()
    await time_.passes(20, hung=1)
    assert parts_up == {"census": False}
    release.release()


def test_the_daemons_deadlines_are_on_the_one_clock(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 5.0)

    async def ask():
        return trio.current_time()

    assert trio.run(ask, clock=duties.Clock()) == 5.0
