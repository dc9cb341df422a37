"""The ring of the latest changes."""

import tracemalloc

from shmguard import clock
from shmguard.model.records import Process
from shmguard.watch.activity import CREATED, RING_PROCESSES, RING_SIZE, Action, Activity

ACTION = Action(CREATED, "other", None, 0, None, None)


def trickle(activity, count):
    for number in range(1, count + 1):
        activity.add(ACTION, f"name{number}")
        activity.publish()


def test_changes_that_come_singly_keep_their_own_number_name_and_time(monkeypatch):
    activity = Activity()
    monkeypatch.setattr(clock, "wall", lambda: activity.last_number + 1.5)
    trickle(activity, 200)
    changes = [(one.number, one.name, one.time) for one in activity.since(50)]
    assert changes == [(n, f"name{n}", n + 0.5) for n in range(51, 201)]


def test_a_ring_that_filled_slowly_is_small():
    activity = Activity()
    tracemalloc.start()
    trickle(activity, RING_SIZE + 1000)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 80 * RING_SIZE
    assert RING_SIZE <= len(activity.since()) < RING_SIZE + 200


def test_it_keeps_few_processes_but_all_the_changes_of_a_few():
    def kept(pids):
        activity = Activity()
        for number in range(3 * RING_PROCESSES):
            activity.add(Action(CREATED, "other", None, 0, Process(number % pids), None), "name")
            activity.publish()
        return len(activity.since())

    assert kept(pids=100) == 3 * RING_PROCESSES
    assert RING_PROCESSES <= kept(pids=10**6) < RING_PROCESSES + 200
