"""What waits for the history, and for how long."""

import contextlib
import threading
from dataclasses import replace

import pytest

from shmguard import clock
from shmguard.act.audit import Intent
from shmguard.errors import ShmguardError
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Space
from shmguard.model.run import Run
from shmguard.policy import rate_limit
from shmguard.publish.history import History
from shmguard.service.duties import in_thread


def incident():
    return Incident(Kind.FOREIGN_UNLINK, Severity.WARNING, "rm did it.", "Stop it.", uid=0)


def stored(rig):
    found = rig.node.recorder.history.concerning(None, list(Kind), 0, 2**33, 1000)
    return [one.incident for one in found]


async def test_an_incident_is_written_at_once_and_a_flood_is_folded_with_no_count_lost(rig):
    rig.time.start(rig.node.recorder.keep)
    rig.node.reporter.report(*(incident() for _ in range(100)))
    await rig.time.passes()
    assert len(stored(rig)) == rate_limit.BURST
    await rig.time.passes(rate_limit.PERIOD_SECONDS)
    rig.node.reporter.tick()
    await rig.time.passes()
    assert sorted(one["count"] for one in stored(rig))[-2:] == [1, 100 - rate_limit.BURST]


async def test_a_disk_that_fails_is_tried_again_and_loses_nothing(rig):
    rig.state.touch()
    rig.time.start(rig.node.recorder.keep)
    rig.node.reporter.report(incident())
    await rig.time.passes(60)
    assert "cannot be written" in rig.view.blind_spots["history"]
    rig.state.unlink()
    await rig.time.passes(5)
    assert (len(stored(rig)), rig.view.blind_spots) == (1, {})


async def test_a_change_waits_for_a_hung_disk_only_so_long(rig, monkeypatch):
    release, results = threading.Event(), []
    monkeypatch.setattr(History, "add", lambda *_: release.wait())

    async def record():
        results.append((await rig.node.recorder.store(incident(), 10), rig.time.passed))

    rig.time.start(rig.node.recorder.keep)
    rig.time.start(record)
    await rig.time.passes(60, hung=1)
    release.set()
    assert results == [(False, 10)]


async def test_a_change_is_under_way_from_its_record_to_its_result(rig):
    reporter, seen = rig.node.reporter, []

    def change():
        with reporter.trail("a test").change(Intent("fix", "mend it")) as finish:
            seen.extend([len(stored(rig)), len(reporter.changes_under_way)])
            finish(incident())

    rig.time.start(rig.node.recorder.keep)
    await in_thread(change)
    assert (seen, reporter.changes_under_way) == ([1, 1], set())


@pytest.mark.parametrize(("names", "under_way"), [(None, [1]), ({"psm_1": None}, [])])
async def test_with_no_record_only_a_deletion_is_not_under_way(rig, names, under_way):
    reporter, seen = rig.node.reporter, []
    rig.view.blind_spots["history"], rig.output.drain = "the past", lambda _: False

    def change():
        intent = Intent("fix", "mend it", names=names)
        with contextlib.suppress(ShmguardError), reporter.trail("a test").change(intent) as finish:
            seen.append(len(reporter.changes_under_way))
            finish(incident())

    await in_thread(change)
    assert (seen, reporter.changes_under_way) == (under_way, set())


async def test_a_question_about_peaks_gets_the_present_one(rig):
    rig.time.start(rig.node.recorder.keep)
    await rig.time.passes(1)
    rig.view.gauges[rig.mount.id] = Gauge(Space(1000, 700, 10, 1), rig.time.clock.current_time())
    await rig.node.recorder.flush(5)
    assert [peak.bytes for peak in rig.node.recorder.history.peaks(0, 10)] == [700]


async def test_a_peak_keeps_the_size_that_the_mount_had_then(rig):
    recorder, now = rig.node.recorder, rig.time.clock.current_time()
    gauge = rig.view.gauges[rig.mount.id] = Gauge(Space(1000, 700, 10, 1), now)
    gauge.add(Space(200, 100, 10, 1), now)
    rig.time.start(recorder.keep)
    await rig.time.passes(1)
    rig.view.gauges[rig.mount.id] = Gauge(Space(200, 100, 10, 1), now)
    await recorder.flush(5)
    assert [(peak.bytes, peak.size) for peak in recorder.history.peaks(0, 10)] == [(700, 1000)]


async def test_a_shortage_is_stored_with_its_end_once_it_stands_for_nobody(rig):
    async def ends_after(*uids):
        low = Incident(Kind.SPACE_LOW, Severity.WARNING, "", "", mount=rig.mount, cause="quota")
        rig.node.reporter.set_problems("quotas", {uid: replace(low, uid=uid) for uid in uids})
        await rig.node.recorder.flush(5)
        await rig.time.passes(10)
        return [one["words"].get("until") for one in stored(rig)]

    rig.time.start(rig.node.recorder.keep)
    assert await ends_after(1, 2) == await ends_after(2) == [None, None]
    first = await ends_after()
    assert all(first)
    assert await ends_after(1) == [None, *first]
    later, *earlier = await ends_after()
    assert (later > first[0], earlier) == (True, first)


async def test_a_run_that_ends_while_its_start_is_being_written_is_stored_as_ended(
    rig, monkeypatch
):
    recorder, write = rig.node.recorder, History.add_runs

    def end_meanwhile(history, runs):
        write(history, runs)
        recorder.add_runs([replace(run, ended_by=clock.wall())])

    run = Run("slurm:1", 1, None, 0, clock.wall(), clock.wall())
    recorder.add_runs([run])
    with monkeypatch.context() as patch:
        patch.setattr(History, "add_runs", end_meanwhile)
        rig.time.start(recorder.keep)
        await rig.time.passes(1)
    await recorder.flush(5)
    assert [bool(one.ended_by) for one in recorder.history.runs(None)] == [True]
