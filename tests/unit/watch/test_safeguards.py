"""Faults that cannot be staged at will, each of which could make a live segment an orphan."""

import os
import time

import pytest

from shmguard import clock
from shmguard.model.records import Process, Workload
from shmguard.watch import processes, timed_reads

JOB = Workload("slurm:1", 7)


@pytest.mark.parametrize("steps", [[86400], [86400, -86400], [-86400, 86400]])
def test_a_step_ahead_ages_nothing_even_beside_a_step_back(monkeypatch, steps):
    monkeypatch.setattr(clock, "steps", lambda: [(time.monotonic(), by) for by in steps])
    assert clock.now_for_ages(3600) == pytest.approx(time.time() - 86400, abs=60)


def test_a_creator_that_is_exiting_keeps_its_parents_job(monkeypatch):
    """cgroup v1 shows an exiting process in the root, where its workload would seem to end."""
    exiting, parent = os.getpid(), os.getppid()
    seen = {
        exiting: (Process(exiting, 2.0, "python3", 1500, Workload("sid:9"), parent=parent), False),
        parent: (Process(parent, 1.0, "bash", 1500, JOB), True),
    }
    monkeypatch.setattr(processes, "_look_up", seen.get)
    assert processes.Processes().of(exiting).workload == JOB


def test_a_process_that_cannot_be_read_does_not_pass_for_one_that_holds_nothing():
    def read(pid):
        raise {1: ValueError, 2: PermissionError, 3: ProcessLookupError}[pid]

    reading = timed_reads.Reader().each(read, [1, 2, 3], 30)
    assert (reading.results, reading.missed, reading.denied) == ({}, [1], [2])
