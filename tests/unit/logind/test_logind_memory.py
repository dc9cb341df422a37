"""The memory that logind saw may be any amount, and is no pending edit of RuntimeDirectorySize."""

import math
import mmap
import random

import pytest

from shmguard.logind.config import read_config
from shmguard.logind.pending import pending_edits
from support.logind_files import lay_out, login

SIZE, INODES = "RuntimeDirectorySize", "RuntimeDirectoryInodesMax"
MIB, GIB = 2**20, 2**30
BEFORE_THE_FILES, AFTER_THE_FILES = 0.0, math.inf


def share_of(memory, percent):
    """As systemd's physical_memory_scale: whole pages, rounded down."""
    return memory // mmap.PAGESIZE * percent // 100 * mmap.PAGESIZE


def running(memory, percent=10):
    """The default count of inodes follows the default size, whatever size is set."""
    return {SIZE: share_of(memory, percent), INODES: share_of(memory, 10) // 4096}


def memory_sizes():
    rng, page = random.Random(1), mmap.PAGESIZE
    limits = [600 * MIB, *range(10 * GIB, 1000 * GIB, 90 * GIB)]
    return limits + [rng.randrange(4 * GIB, 1024 * GIB, page) for _ in range(100)]


@pytest.fixture(params=[4096, 16384, 65536], ids=["4K", "16K", "64K"])
def pending(request, monkeypatch, tmp_path):
    monkeypatch.setattr(mmap, "PAGESIZE", request.param)
    configs = {}

    def pending(line, properties, read_at=BEFORE_THE_FILES):
        if line not in configs:
            lay_out(tmp_path, login(line.encode()))
            configs[line] = read_config(tmp_path, version=252)
        return pending_edits(configs[line], properties, read_at)

    return pending


@pytest.mark.parametrize(
    ("line", "shown", "read_at"),
    [
        ("", running, BEFORE_THE_FILES),
        (f"{SIZE}=25%", lambda memory: running(memory, 25), BEFORE_THE_FILES),
        (f"{SIZE}=1G", lambda memory: running(memory) | {SIZE: GIB}, BEFORE_THE_FILES),
        (f"{INODES}=1M", lambda memory: running(memory) | {INODES: MIB}, BEFORE_THE_FILES),
        ("", lambda memory: {SIZE: share_of(memory, 10)}, BEFORE_THE_FILES),
        (f"{SIZE}=25%", lambda memory: {SIZE: share_of(memory, 25)}, AFTER_THE_FILES),
    ],
    ids=["defaults", "percentage", "fixed size", "fixed inodes", "before v246", "old percentage"],
)
def test_no_amount_of_memory_is_an_edit(pending, line, shown, read_at):
    assert [m for m in memory_sizes() if pending(line, shown(m), read_at)] == []


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f"{SIZE}=25%", running),
        (f"{SIZE}=1%", lambda memory: {SIZE: share_of(memory, 10)}),
        ("", lambda memory: running(memory, 25)),
        ("", lambda memory: running(memory) | {SIZE: GIB}),
        ("", lambda memory: running(memory) | {INODES: 400 * 1024}),
        (f"{SIZE}=25%\n{INODES}=1M", lambda memory: running(memory) | {INODES: MIB}),
        (f"{SIZE}=1G", running),
    ],
    ids=["new line", "before v246", "no share", "no size", "no inodes", "set inodes", "new size"],
)
def test_an_edit_is_pending_with_any_amount_of_memory(pending, line, shown):
    # A tenth of 10 GiB is the 1G of these lines.
    sizes = set(memory_sizes()) - {10 * GIB}
    assert {len(pending(line, shown(memory))) for memory in sizes} == {1}
