"""Time comes from `shmguard.clock`, so that a test can move it."""

import pytest

from support import shape
from support.cache import CHECKOUT


def test_no_module_reads_a_clock_for_itself():
    assert shape.clock_reads(CHECKOUT) == []


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("import time\ntime.monotonic()", [2]),
        ("import time as t\ndef wait(now=t.time_ns): ...", [2]),
        ("from time import monotonic as now\nnow()", [2]),
        ("from datetime import datetime\ndatetime.now()", [2]),
        ("import time\nfrom shmguard import clock\ntime.localtime(clock.wall())", []),
        ("incident.time.time()", []),
    ],
)
def test_a_read_is_found_however_it_is_spelled(code, lines):
    assert shape.uses(code, shape.CLOCK) == lines
