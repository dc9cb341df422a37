"""What is packed to save memory comes back as it went in."""

import json
import random
import stat

import pytest

from shmguard.cli import ls
from shmguard.model.records import HOST, Mount, Stamp
from shmguard.model.segments import InodeIndex, SegmentTable, Traits
from shmguard.model.spool import Spool

ALIKE = Traits("other", 1500, 1500)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 9000])
def test_a_table_gives_each_row_back(count):
    table, numbers = SegmentTable(Mount((1, 1, 1), "/dev/shm", HOST, ())), random.Random(1)
    inodes = numbers.sample(range(1, 2**62), count)
    added = [
        (f"{'漢' * (n % 5)}\udcff{n}", Stamp(n, 1500, stat.S_IFREG, -n, 2, 3), n % 7)
        for n in inodes
    ]
    for name, stamp, size in added:
        table.add(name, ALIKE, stamp, size, size)
    shown = [table[row] for row in table.largest_first(bool)]
    assert [(s.name, s.stamp, s.size) for s in shown] == sorted(added, key=lambda one: -one[2])
    names = [name for name, _, _ in added[::64][:3] + added[-1:]]
    assert {segment.name for segment in table.named([*names, "\udcff"])} == set(names)
    index = InodeIndex(table.inodes)
    assert [*map(index.row, [*inodes, 0, 2**63])] == [*range(count), None, None]


@pytest.mark.parametrize("count", [0, 1, 1001])
def test_a_listing_that_is_printed_in_pages_is_one_list(count, capsys):
    rows = [{"name": f"é{n}", "holders": [n]} for n in range(count)]
    spool = Spool(rows)
    assert (list(spool), len(spool)) == (rows, count)
    ls._dump(spool)
    assert capsys.readouterr().out == json.dumps(rows, indent=2) + "\n"
