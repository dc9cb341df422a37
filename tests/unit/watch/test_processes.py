"""The table of processes, and the reads behind it, on real processes."""

import os
import subprocess
import threading
from dataclasses import replace

import pytest

from shmguard.model.holders import ProcessTable
from shmguard.model.records import Process
from shmguard.watch import timed_reads
from shmguard.watch.holders import EVERYONE, Scan
from shmguard.watch.processes import Processes
from shmguard.watch.timed_reads import MAX_STUCK, MAX_STUCK_PER_USER, Reader
from support.waiting import wait_for


@pytest.fixture
def cat():
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as child:
        yield child


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def end_as_zombie(child):
    child.stdin.close()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)


def test_a_process_lives_until_it_exits_and_another_with_its_pid_never_does(cat):
    process = Processes().of(cat.pid)
    earlier = replace(process, start_time=process.start_time - 60)
    assert Processes.alive([process, earlier]) == {process}
    end_as_zombie(cat)
    assert Processes.alive([process]) == set()
    cat.wait()
    assert Processes.alive([process]) == set()


def test_whether_a_known_process_lives_takes_no_read_that_can_block(cat, monkeypatch):
    process = Processes().of(cat.pid)
    monkeypatch.setattr(timed_reads, "_start", lambda _: pytest.fail("a thread was borrowed"))
    assert Processes.alive([process]) == {process}


def test_with_no_exit_records_an_end_is_heard_of_all_the_same(cat):
    processes = Processes()
    if processes.fileno() is None:
        pytest.skip("a pidfd tells how its process ended from Linux 6.15")
    ending = processes.ending_of(processes.of(cat.pid))
    cat.kill()
    cat.wait()
    wait_for(lambda: processes.read_exits() or ending.normal is False)


def test_a_read_that_hangs_is_passed_over_until_it_returns(gate):
    reader, asked = Reader(), []

    def read(pid):
        asked.append(pid)
        return pid != 2 or gate.wait()

    assert reader.one(read, 2) is None
    reading = reader.each(read, [1, 2, 3], 60)
    assert (list(reading.results), reading.missed, asked) == ([1, 3], [2], [2, 1, 3])
    gate.set()
    wait_for(lambda: reader.one(read, 2))


def test_hung_calls_are_bounded_for_each_user_and_leave_root_its_share(gate):
    reader = Reader()

    def begun(uid):
        return sum(reader.begin(gate.wait, (uid, n), uid) for n in range(MAX_STUCK))

    assert begun(1500) == MAX_STUCK_PER_USER
    assert sum(map(begun, range(1501, 1510))) == MAX_STUCK - MAX_STUCK_PER_USER
    assert begun(0) == MAX_STUCK_PER_USER
    gate.set()
    wait_for(lambda: not reader.is_hung(0))
    assert reader.has_room(1500)


def test_scans_that_overlap_share_only_what_was_read_after_they_began():
    reads, table = {}, ProcessTable([Process(pid := os.getpid())])

    def begin():
        return Scan(reads, (), EVERYONE, None)

    def read(scan):
        return scan.read(table, 10)[1].by_pid[pid]

    first, second = begin(), begin()
    shared = read(first)
    assert read(second) is shared
    assert read(begin()) is not shared
