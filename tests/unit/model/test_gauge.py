"""A mount's peak and pace."""

import pytest

from shmguard.model.gauge import PEAK_SECONDS, Gauge
from shmguard.model.records import Space
from shmguard.policy.advice import recommended_gib

GIB = 2**30


def test_the_gauges_arithmetic():
    def space(used):
        return Space(100 * GIB, used * GIB, 0, 0)

    gauge = Gauge(space(10), 0)
    relaxed = gauge.safe_seconds
    for second, used in enumerate([10, 10, 20, 30, 40], 1):
        gauge.add(space(used), second)
    assert gauge.seconds_until_full == pytest.approx(6)
    assert gauge.safe_seconds < relaxed
    for second in range(6, PEAK_SECONDS):
        gauge.add(space(5), second)
    assert (gauge.peak, gauge.seconds_until_full) == (40 * GIB, None)
    for second in range(PEAK_SECONDS, PEAK_SECONDS + 10):
        gauge.add(space(5), second)
    assert (gauge.peak, gauge.highest) == (5 * GIB, 40 * GIB)
    assert [recommended_gib(n * GIB // 2) for n in (0, 1, 2, 3, 80)] == [1, 1, 2, 4, 128]


@pytest.mark.parametrize(
    ("readings", "now", "filled"),
    [
        ({0.2: 43, 0.4: 86}, 0.6, True),  # and then the mount is gone
        ({0.2: 43, 0.4: 86, 0.41: 86, 0.6: 0}, 0.6, True),  # the victim took its bytes with it
        ({0.01: 60, 0.02: 90}, 0.02, True),
        ({0.2: 43, 0.4: 86}, 0.4, False),  # it has just been read
        ({0.2: 43, 0.4: 86, 1.5: 86}, 1.7, False),  # the rise had ended
        ({0.2: 1, 0.4: 2}, 0.6, False),
        ({0.2: 1, 0.4: 2}, 600, False),
        ({0.2: 43, 0.4: 86, 0.6: 0}, 3, False),
    ],
)
def test_whether_a_mount_has_filled_unseen_in_the_last_two_seconds(readings, now, filled):
    gauge = Gauge(Space(100 * GIB, 0, 0, 0), 0)
    for at, used in readings.items():
        gauge.add(Space(100 * GIB, used * GIB, 0, 0), at)
    assert gauge.may_have_filled(now - 2, now) is filled


@pytest.mark.parametrize(
    ("size", "free", "filled"), [(64, 1, True), (64, 14, False), (100 * 1024, 1024, False)]
)
def test_a_mount_that_rests_with_next_to_no_room_can_fill_unseen(size, free, filled):
    space = Space(size << 20, (size - free) << 20, 0, 0)
    gauge = Gauge(space, 0)
    gauge.add(space, 60)
    assert gauge.may_have_filled(58, 60) is filled
