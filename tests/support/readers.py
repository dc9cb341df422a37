"""Reads a history as each command does, without a daemon."""

import io
import json
import time
from contextlib import redirect_stdout
from dataclasses import replace

from shmguard import text
from shmguard.cli import output
from shmguard.cli.live import cells, panels
from shmguard.cli.peaks import _row as peak_row
from shmguard.commands import explain
from shmguard.commands.events import Selection, is_on_record
from shmguard.config import Config
from shmguard.explain import lookup
from shmguard.explain.diagnosis import diagnose
from shmguard.explain.evidence import Evidence
from shmguard.explain.logscan import scan
from shmguard.policy import notices, peaks
from shmguard.publish import report
from support.incidents import LOGS

CONFIG = Config()
SIGHTINGS = [scan([LOGS[name].encode()]) for name in ("unlink 1", "bus", "full", "ids")]


def trim(history, max_age, max_size):
    while history.trim(max_age, max_size):
        pass


def read_as_every_command(history, workload, uid, sightings=SIGHTINGS):
    """events, top, peaks, notify and explain. Checks their JSON, and returns their text."""
    selection, now = Selection(), time.time()
    incidents = selection.latest(filter(selection.fits, selection.stored_in(history)))
    answers = [
        [list(history.names(one)), report.incident_for(uid, one, "all")] for one in incidents
    ]
    is_on_record(history, workload)
    judged = list(peaks.judge([report.peak(one) for one in history.peaks()], incidents))
    findings = [
        notices.Finding(one.incident, one.summary, text.epoch(one.incident["time"]))
        for one in history.mentioning(workload, 100)
    ]
    found = lookup.find_run(history, (), 0, [workload], None)
    for sighting in sightings:
        asked = explain.question(CONFIG, replace(sighting, time=now), None)
        past = lookup.from_history(history, 0, sighting.names, now, now)
        answers += [diagnose(replace(asked, run=t), Evidence(**past)) for t in (None, found)]
    json.dumps([incidents, judged, answers], allow_nan=False)
    with redirect_stdout(io.StringIO()) as printed:
        for one in incidents:
            output.finding(one)
        print(*map(peak_row, judged))
        print(notices.as_output(notices.for_job([workload], uid, findings, 0), "1", "gpu1"))
        snapshot = {"time": text.timestamp(now), "incidents": incidents, "conditions": []}
        print(*cells.render(panels.incidents(snapshot, 1), 100))
    return printed.getvalue().encode().decode()
