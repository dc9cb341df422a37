"""Every number and owner that a user chooses, through the rules to each thing that is published."""

import io
import json
import os
import stat
import time
from contextlib import closing, redirect_stdout
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from shmguard import text
from shmguard.cli import ls, status
from shmguard.cli.live import frame
from shmguard.commands import explain, snapshot
from shmguard.explain.logscan import scan
from shmguard.linux import tree
from shmguard.model import wording
from shmguard.model.census import Census, LeftoverIpc, Memory, MountCensus, UserQuota
from shmguard.model.gauge import Gauge
from shmguard.model.holders import Holders, ProcessTable
from shmguard.model.records import (
    HOST,
    IpcObject,
    Left,
    Mount,
    Process,
    Space,
    Stamp,
    State,
    Workload,
)
from shmguard.model.run import Run
from shmguard.model.segments import SegmentTable, Traits
from shmguard.policy import ipc_limits, leftovers, oom, space
from shmguard.policy.oom import OomReport
from shmguard.publish import page, report
from shmguard.publish.history import History, Peak
from shmguard.publish.metrics import ShmguardCollector
from shmguard.watch.ipc_users import UserSearch
from shmguard.watch.mounts import Found
from shmguard.watch.view import View
from support.readers import CONFIG, SIGHTINGS, read_as_every_command

PAGE = 4096
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SHMGUARD_EXAMPLES", "40")),
    suppress_health_check=list(HealthCheck),
)


def between(least, most):
    """Often at an end, or where a C type ends."""
    edges = (least, most, 0, 1, *(2**bits + by for bits in (31, 32, 51, 63) for by in (-1, 0)))
    return st.sampled_from([n for n in edges if least <= n <= most]) | st.integers(least, most)


IDS = between(0, 2**32 - 2)
COUNTS = between(0, 2**64 - 1)
REAL_BYTES = between(0, 2**32).map(PAGE.__mul__)  # memory that a node can have
SECONDS = between(-(2**63), 2**63 - 1)
DIGITS = between(0, 10**200)  # as many as a name has room for


@st.composite
def processes(draw):
    runtime, kind = draw(st.sampled_from([("slurm", "slurm"), ("podman", "container")]))
    workload = Workload(f"{kind}:{draw(DIGITS)}", draw(COUNTS), runtime, owner=draw(IDS))
    return Process(draw(between(1, 2**22)), time.time(), "job", draw(IDS), workload, draw(IDS))


@st.composite
def mounts(draw, job):
    mount = Mount((1, 1, 1), "/dev/shm", HOST, ())
    if draw(st.booleans()):
        limit = draw(st.none() | between(0, 2**60 - 1))
        mount = replace(mount, scope=job.workload.name, workload=job.workload, memory_limit=limit)
    table = SegmentTable(mount)
    for inode in range(draw(st.integers(0, 3))):
        state, uid = draw(st.sampled_from([State.HELD, State.ORPHANED])), draw(IDS)
        held = (
            {"holders": (job,)} if state is State.HELD else {"left": Left.REAPABLE, "ended": True}
        )
        alike = Traits("pytorch", uid, draw(IDS), creator=job, state=state, **held)
        stamp = Stamp(inode, uid, stat.S_IFREG, *(draw(SECONDS) * 10**9 for _ in range(3)))
        size = draw(between(0, 2**63 - 1))
        table.add(f"torch_{draw(DIGITS)}_1", alike, stamp, size, min(size, draw(REAL_BYTES)))
    used, inodes = -(-sum(table.allocated) // PAGE) * PAGE, draw(COUNTS)
    size = draw(st.sampled_from([0, used]) | between(0, 2**52).map(lambda n: max(used, n * PAGE)))
    counted = MountCensus(mount, Space(size, used, inodes, min(inodes, len(table) + 1)), table)
    counted.promised = sum(table[row].size for row in range(len(table))) - sum(table.allocated)
    counted.memory = {job: Memory(draw(between(0, 2**60 - 1)), used, used + draw(REAL_BYTES))}
    counted.quotas = [UserQuota(job.uid, draw(between(1, 2**63 - 1)), used)]
    counted.add_up(20)
    return counted


@st.composite
def ipc_objects(draw):
    kind = draw(st.sampled_from(["shm", "sem", "msg", "mqueue"]))
    return IpcObject(
        *(kind, draw(between(0, 2**31 - 1)), f"{draw(between(0, 2**32 - 1)):#010x}"),
        *(draw(IDS), draw(IDS), draw(between(0, 2**40)), (float(draw(SECONDS)),)),
        semaphores=draw(between(1, 32000)) if kind == "sem" else 0,
        reserved=draw(between(1, 2**64 - 2**24)) if kind == "shm" else 0,
    )


def judged(draw, job, counted):
    """The daemon's view, and all the incidents that the rules make of it."""
    mount, objects = counted.mount, draw(st.lists(ipc_objects(), max_size=3))
    left = [LeftoverIpc(one, job, ended=True) for one in objects if one.kind == "shm"]
    holders = Holders(ProcessTable([job]), {}, [])
    census = Census(
        time.monotonic(), time.time(), {mount.id: counted}, holders, objects, [], {}, []
    )
    census.orphaned_ipc = census.reapable_ipc = left
    gauge = Gauge(replace(counted.space, used=0), -1)
    gauge.add(counted.space, 1)
    gauge.count(counted.summary, 1)
    view = View(CONFIG, Found({mount.id: mount}, (), ()), {mount.id: gauge}, census)
    view.backend = "fanotify"
    view.ipc_limits = {name: draw(COUNTS) for name in ipc_limits.LIMITED}
    snapshot.judge_mounts(view)
    for group, problems in enumerate(
        (
            space.sparse_filling(mount, gauge, counted.summary, 1),
            space.memory_limits(census, CONFIG),
            space.quotas(census, CONFIG),
            leftovers.leaks(census),
            ipc_limits.running_out(objects, view.ipc_limits, CONFIG, reapable=left),
        )
    ):
        view.conditions.update(group, problems)
    limit, shared, *_ = counted.memory[job]
    kill = oom.Kill(OomReport(job.pid, "job", "/job", "/job", limit, shared), job, 0, time.time())
    usage = oom.MountUsage(mount, counted.space.size, gauge.peak, [job], after=counted.summary)
    deaths = space.sigbus(mount, gauge, job), oom.oom_kill([kill], [usage], finds_mounts=True)
    return view, [*view.conditions.active(), *filter(None, deaths)]


@seeded
@given(st.data(), processes())
def test_all_is_published_as_it_is(data, job):
    counted = data.draw(mounts(job))
    view, incidents = judged(data.draw, job, counted)
    size, used, now = counted.space.size, counted.space.used, time.time()

    exposition = generate_latest(ShmguardCollector(view)).decode()
    samples = {one.name: one.samples for one in text_string_to_metric_families(exposition)}
    assert [one.value for one in samples["shmguard_mount_size_bytes"]] == [size]
    assert text.size(used) in page.render(report.totals(view))

    answers = report.status(view, 0), list(report.segments(view, 0))
    shown, segments = json.loads(json.dumps(answers, allow_nan=False))
    assert [one["size_bytes"] for one in shown["mounts"]] == [size]
    assert sum(one["allocated_bytes"] for one in segments) == sum(counted.segments.allocated)
    with redirect_stdout(io.StringIO()) as printed:
        status._show(shown, now)
        print(*map(ls._row, segments))
    assert text.size(used) in printed.getvalue()
    assert frame.draw(shown | {"time": text.timestamp(now), "incidents": []}, 180, 40)

    name, life = job.workload.name, job.workload.life // PAGE * PAGE
    peak = Peak.now(counted.mount, job.workload, job.uid, used, size)
    run = Run(name, life, None, job.uid, now, now, now, "/dev/shm", HOST, size, used)
    with closing(History(None)) as history:
        history.add(incidents, [peak])
        history.add_runs([run])
        history.trim(86400, 2**26)
        assert (history.peaks(), history.runs(job.uid)) == ([peak], [run])
        stored = [wording.shown(one.incident) for one in history.incidents()]
        assert stored == [one.to_json() for one in incidents]
        sightings = [SIGHTINGS[1], *(scan([one["name"].encode()]) for one in segments[:1])]
        assert "died of SIGBUS" in read_as_every_command(history, name, job.uid, sightings)


@seeded
@given(SECONDS, DIGITS)
def test_any_time_of_a_log_and_any_pid_in_a_name(seconds, pid):
    assert text.epoch(text.timestamp(seconds)) == seconds or abs(seconds) > 6e10
    asked = explain.question(CONFIG, scan([f"could not unlink /torch_{pid}_1_1".encode()]), None)
    assert set(asked.pids) <= {pid}


@seeded
@given(st.lists(IDS, min_size=2, max_size=4), st.sampled_from(["sem", "msg", "mqueue"]))
def test_an_object_that_changes_hands(owners, kind):
    search = UserSearch()
    for uid in owners:
        item = IpcObject(kind, 2**31 - 1, "0x00000000", uid or 1, uid, 0, (0,))
        assert list(search.update([item])) == [item.name]


@pytest.mark.parametrize("count", [2**63 - 1, 2**63, 2**64 - 1])
def test_counts_that_python_reads_as_negative(monkeypatch, count):
    """Only older kernels let a mount have so many."""
    total, free = ((n + 2**63) % 2**64 - 2**63 for n in (count, count - 1))
    df = os.statvfs_result((PAGE, PAGE, total, free, free, total, free, free, 0, 255))
    monkeypatch.setattr(os, "fstatvfs", lambda _: df)
    assert tree.space(0) == Space(count * PAGE, PAGE, count, 1)
