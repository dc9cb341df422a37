"""Which mounts are read between events."""

from types import SimpleNamespace

import pytest

from shmguard import clock
from shmguard.model.gauge import Gauge
from shmguard.model.records import Space
from shmguard.service.sampler import Sampler

MOUNTS, HOSTS, GIB = 321, 0, 2**30


@pytest.fixture
def node(time_):
    read = []
    sampler, gauges = Sampler(read.append), []
    for number in range(MOUNTS):
        gauges.append(Gauge(Space(64 * GIB, 0, 1000, 1), clock.now()))
        sampler.add(number, gauges[-1], is_hosts=number == HOSTS)

    async def read_in(seconds):
        read.clear()
        await time_.passes(seconds)
        return list(read)

    async def start():
        time_.start(sampler.sample)
        await time_.passes()

    return SimpleNamespace(sampler=sampler, gauges=gauges, read_in=read_in, start=start)


async def test_quiet_mounts_take_turns_and_the_hosts_is_read_each_second(node):
    await node.start()
    read = await node.read_in(20)
    assert (read.count(HOSTS), set(read), len(read)) == (20, set(range(MOUNTS)), 20 * 17)


async def test_a_sparse_segment_speeds_up_its_own_mount_and_no_other(node):
    await node.start()
    node.sampler.set_sparse(1, True)
    read = await node.read_in(15)
    assert (read.count(1), len(read)) == (4 * 15, 15 * (17 + 4))
    node.sampler.set_sparse(1, False)
    await node.read_in(1)
    assert 1 not in await node.read_in(2)


async def test_a_mount_is_read_often_for_ten_seconds_after_an_event(node):
    await node.start()
    node.sampler.touch(1)
    assert (await node.read_in(10)).count(1) == 4 * 10
    assert 1 not in await node.read_in(5)


async def test_a_mount_that_is_nearly_full_is_read_every_few_milliseconds_at_first(node):
    await node.start()
    node.gauges[1].add(Space(64 * GIB, 64 * GIB - 2**20, 1000, 1), clock.now())
    node.sampler.touch(1)
    assert (await node.read_in(0.045)).count(1) == 4
    await node.read_in(3)
    assert (await node.read_in(1)).count(1) == 4


async def test_many_sparse_mounts_share_a_bounded_number_of_readings(node):
    await node.start()
    for number in range(MOUNTS):
        node.sampler.set_sparse(number, True)
    await node.read_in(1)
    read = await node.read_in(21)
    assert (set(read), read.count(HOSTS)) == (set(range(MOUNTS)), 4 * 21)
    assert len(read) <= 21 * (17 + 4 * 17)


async def test_a_mount_that_has_ended_is_not_read(node):
    await node.start()
    node.sampler.touch(1)
    node.sampler.drop(1)
    assert 1 not in await node.read_in(30)
