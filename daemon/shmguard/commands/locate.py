"""Finds out for `explain` which job is meant, when it failed, and whether it ran here."""

import logging
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shmguard.commands.client import FRESH_SECONDS, find_daemon
from shmguard.errors import ShmguardError
from shmguard.explain import origin, trail
from shmguard.explain.evidence import AFTER_SECONDS, Question
from shmguard.explain.logscan import Sighting
from shmguard.explain.origin import Elsewhere
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.linux import slurm
from shmguard.model.records import Json
from shmguard.publish import history

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Given:
    """What the user has given."""

    sighting: Sighting
    workload: str | None = None
    has_log: bool = True
    file: Path | None = None
    written_at: float | None = None


class _Records:
    def __init__(self, asked: Question, socket: Path | None, state_dir: Path | None) -> None:
        self._asked, self._socket, self._state_dir = asked, socket, state_dir

    def find(self, words: Sequence[str], moment: float | None) -> Json | None:
        uid, found = self._asked.uid, None
        if not words:
            return None
        try:
            if daemon := find_daemon(self._socket):  # a new census tells whether the job has ended
                found = daemon.ask("trail", words=words, time=moment, uid=uid, wait=FRESH_SECONDS)
            for path in () if daemon else history.readable_files(self._state_dir):
                found = found or trail.find(history.opened(path), (), uid or 0, words, moment)
        except (ShmguardError, sqlite3.Error) as error:
            log.warning("cannot look the job up: %s", error)
        return found or None


def _ran_then(found: Json, moment: float | None) -> bool:
    if moment is None or found["first_seen"] is None:
        return True
    ended = found["ended_by"] or moment
    return bool(found["first_seen"] - AFTER_SECONDS <= moment <= ended + AFTER_SECONDS)


def _with_time(asked: Question, *fallbacks: float | None) -> Question:
    if asked.sighting.time or not (moment := next(filter(None, fallbacks), None)):
        return asked
    return replace(asked, sighting=replace(asked.sighting, time=moment), loose_time=True)


def locate(asked: Question, given: Given, socket: Path | None, state_dir: Path | None) -> Question:
    sighting, records = asked.sighting, _Records(asked, socket, state_dir)
    file_name, moment = given.file.name if given.file else "", sighting.time or given.written_at
    typed = given.workload or origin.stated_job(sighting, file_name)
    accounted = None
    if typed:
        found = records.find([typed], moment)
        if not found and (job := origin.slurm_job(typed)) and (accounted := slurm.accounted(job)):
            found = records.find([name for name in accounted.names if name != job], moment)
    else:
        is_word = sighting.symptom == UNRECOGNISED and sighting.names
        found = records.find(
            sighting.names if is_word else origin.hints(sighting, file_name), moment
        )
        found = found if found and _ran_then(found, moment) else None
        given = replace(given, has_log=not (found and is_word))
    asked = replace(asked, trail=found, has_log=given.has_log)
    if found and not given.has_log:  # the word was no segment's name
        asked = replace(asked, sighting=replace(sighting, names=()))
    if found:  # a log that was copied is newer than the job's end
        ends = filter(None, [given.written_at, found["ended_by"]])
        return _with_time(asked, min(ends, default=None))
    asked = _with_time(asked, accounted.ended if accounted else None, given.written_at)
    return replace(asked, elsewhere=_elsewhere(sighting, typed, accounted, given.file))


def _elsewhere(
    sighting: Sighting, typed: str | None, accounted: slurm.Accounted | None, file: Path | None
) -> Elsewhere | None:
    """For a job of which this node has no record, as it has none of a short one."""
    machine, slurm_node = os.uname().nodename.partition(".")[0], os.getenv("SLURMD_NODENAME")
    own_names = {machine.lower(), (slurm_node or machine).lower()}
    path = str(file) if file else None
    if accounted:
        is_here = not own_names.isdisjoint(map(str.lower, accounted.node_names))
        return None if is_here else Elsewhere(machine, typed, accounted.nodes, path)
    if hosts := origin.other_hosts(sighting, own_names):
        # A pod's host name is no node's.
        nodes = ",".join(hosts[:4]) if typed is None or origin.slurm_job(typed) else None
        return Elsewhere(machine, typed, nodes, path)
    # With nothing to go by, one who has come by srun is taken to have picked the right node.
    is_here = bool(sighting.hosts or (slurm_node and origin.slurm_job(typed)))
    return Elsewhere(machine, typed, log=path) if typed and not is_here else None
