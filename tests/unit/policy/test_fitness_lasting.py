"""A running job's usage stops being a burst after five minutes."""

import pytest

from shmguard.config import Config
from shmguard.model.census import Census, MountCensus
from shmguard.model.holders import Holders, ProcessTable
from shmguard.model.kinds import Kind
from shmguard.model.records import HOST, Mount, Segment, Space, Stamp, State
from shmguard.model.segments import SegmentTable
from shmguard.policy.fitness import lasting_shortages

MOUNT, NOW = Mount((1, 1, 1), "/dev/shm", HOST, ()), 10**6


def shortages(changed, usage=None):
    stamp = Stamp(2, 1500, 0o100600, 0, 0, changed * 10**9)
    counted = MountCensus(MOUNT, Space(100, 97, 0, 0), SegmentTable(MOUNT))
    counted.summary = [Segment(MOUNT, "data", "other", stamp, 1500, 97, 97, State.IDLE)]
    counted.bytes = dict.fromkeys(State, 0)
    census = Census(0, NOW, {MOUNT.id: counted}, Holders(ProcessTable([]), {}, []), [], [], {}, [])
    gauge = {"mount": "/dev/shm", "recent_used_bytes": usage, "recent_step_seconds": 2}
    daemon = usage and {"leftovers": [], "mounts": [gauge]}
    return list(lasting_shortages(census, daemon, {}, None, Config()))


def test_by_the_age_of_its_files():
    assert shortages(changed=NOW - 299) == []
    assert shortages(changed=NOW - 301) == [Kind.SPACE_LOW]


@pytest.mark.parametrize(
    ("usage", "found"),
    [([97] * 150, [Kind.SPACE_LOW]), ([97] * 99 + [50] + [97] * 50, []), ([97] * 10, [])],
)
def test_by_the_daemons_readings_where_the_files_are_new(usage, found):
    assert shortages(NOW, usage) == found
