"""All that hurry for a purge do so at logind's UserStopDelaySec."""

import os
import subprocess
import threading
from types import SimpleNamespace

import pytest

from shmguard.model.records import Logind
from shmguard.service import logouts
from shmguard.service.ipc import follow_ipc

INFINITE = (2**64 - 1) / 1e6
HURRIED, AT_REST = 10, 2  # looks at the SysV objects in two seconds


def logged_out(rig, stop_delay):
    rig.view.logind = Logind(None, remove_ipc=True, stop_delay=stop_delay)
    rig.time.start(logouts.Logouts(rig.node, None, None)._pass_on, "SessionRemoved", 0, 0.0)


@pytest.fixture
def looks_at(rig, monkeypatch):
    times = []
    monkeypatch.setattr(rig.node.ipc, "is_idle", lambda: times.append(rig.time.passed) or True)

    async def looks_at(moment):
        if not times:
            rig.time.start(follow_ipc, rig.node, lambda: None)
        await rig.time.passes(moment + 2.1 - rig.time.passed)
        return sum(moment + 0.1 < at <= moment + 2.1 for at in times)

    return looks_at


@pytest.mark.parametrize("stop_delay", [0, 10, 120, 900])
async def test_it_hurries_when_the_delay_runs_out_and_then_rests(rig, looks_at, stop_delay):
    logged_out(rig, stop_delay)
    found = [await looks_at(stop_delay + late) for late in (0, 10, 20)]
    assert found == [HURRIED, HURRIED, AT_REST]


async def test_each_logout_has_its_own_time_and_it_rests_in_between(rig, looks_at):
    logged_out(rig, 120)
    await looks_at(57.9)
    logged_out(rig, 120)
    found = [await looks_at(at) for at in (61, 100, 120, 150, 180)]
    assert found == [HURRIED, AT_REST, HURRIED, AT_REST, HURRIED]


async def test_an_infinite_delay_hurries_only_for_a_user_who_is_terminated(rig, looks_at):
    logged_out(rig, INFINITE)
    assert [await looks_at(at) for at in (1, 20)] == [HURRIED, AT_REST]


@pytest.fixture
def job(rig, monkeypatch):
    """It needs the file `data`."""
    with subprocess.Popen(["sleep", "600"]) as process:
        process.known = rig.node.processes.of(process.pid)
        monkeypatch.setattr(logouts, "jobs_by_name", lambda _: {"data": [process.known]})
        rig.view.census = type("Census", (), {"started": 0})
        process.at_risk = logouts.AtRisk(rig.node)
        yield process
        process.kill()


@pytest.mark.parametrize("stop_delay", [1, 10, 120, 7200])
async def test_a_job_counts_for_a_moment_after_its_end_whatever_the_delay(rig, job, stop_delay):
    rig.time.start(job.at_risk.watch)
    logged_out(rig, stop_delay)
    await rig.time.passes(stop_delay + 0.1)
    job.kill()
    job.wait()
    await rig.time.passes(0.2)
    assert (job.at_risk.users_of("data"), job.at_risk.users_of("other")) == ([job.known], [])
    await rig.time.passes(0.2)
    assert job.at_risk.users_of("data") == []


async def test_a_look_from_before_a_stall_proves_nothing(rig, job):
    rig.time.start(job.at_risk.watch)
    logged_out(rig, 10)
    await rig.time.passes(2)
    assert job.at_risk.users_of("data") == [job.known]
    rig.time.compute(8)
    assert job.at_risk.users_of("data") == []


async def test_the_looks_end_once_no_purge_can_follow(rig, job):
    rig.time.start(job.at_risk.watch)
    logged_out(rig, 10)
    await rig.time.passes(30)
    assert job.at_risk.users_of("data") == []


async def test_a_logout_that_fails_drops_no_other_and_signals_are_parsed_aside(
    rig, monkeypatch, caplog
):
    waiting, purges, readers = [None, ("UserRemoved", 1501), ("UserRemoved", 1500)], [], set()

    def purged(uid, _):
        purges.append(uid)
        if uid == 1500:
            raise OSError

    def parse():
        readers.add(threading.current_thread())
        return waiting.pop()

    monkeypatch.setattr(logouts, "ask_logind", lambda: Logind(None, remove_ipc=True))
    with open(os.eventfd(0)) as quiet:
        signals = SimpleNamespace(next=parse, has_come=bool, fileno=quiet.fileno)
        rig.time.start(logouts.Logouts(rig.node, purged, None)._hear, signals, 0.0)
        await rig.time.passes(5)
        rig.time.nursery.cancel_scope.cancel()
    assert (purges, len(caplog.messages)) == ([1500, 1501], 1)
    assert threading.current_thread() not in readers
