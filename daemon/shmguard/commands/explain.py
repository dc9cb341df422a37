"""`explain`: finds the job and gathers the evidence, with a daemon's answers or without."""

import contextlib
import logging
import os
import resource
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shmguard import clock, text
from shmguard.commands import snapshot
from shmguard.commands.client import FRESH_SECONDS, Client
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.explain import diagnosis, lookup, origin
from shmguard.explain.evidence import AFTER_SECONDS, SYMPTOMS, Evidence, Question
from shmguard.explain.logscan import Sighting
from shmguard.explain.origin import Elsewhere
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.linux import limits, slurm, tree
from shmguard.model.families import OTHER
from shmguard.model.incident import mount_fault
from shmguard.model.records import DEV_SHM, Json
from shmguard.policy.advice import ANY_USER
from shmguard.policy.limits import MAPPINGS
from shmguard.publish import history
from shmguard.watch.users import name_or_uid

_CENSUS_SECONDS = 1.0
_STAGE_SECONDS = 2.0
_BRIEF_SECONDS = 5.0  # a job that lasts longer has a record

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Given:
    """What the user has given."""

    sighting: Sighting
    workload: str | None = None
    has_log: bool = True
    file: Path | None = None
    written_at: float | None = None


def question(config: Config, sighting: Sighting, user: int | None) -> Question:
    asker, families = os.geteuid(), config.families
    made_by = {name: families.match(name) for name in sighting.all_names}
    in_names = filter(None, (made_by[name].pid_in(name) for name in sighting.names))
    uid = (asker or None) if user is None else user
    return Question(
        sighting,
        clock.wall(),
        uid=uid,
        user=ANY_USER if uid is None else name_or_uid(uid),
        as_root=asker == 0,
        pids=(*sighting.pids, *in_names),
        generated=frozenset(name for name, family in made_by.items() if family != OTHER),
    )


def _ran_then(found: Json, moment: float | None) -> bool:
    if moment is None or found["first_seen"] is None:
        return True
    ended = found["ended_by"] or moment
    return bool(found["first_seen"] - AFTER_SECONDS <= moment <= ended + AFTER_SECONDS)


def _locate(asked: Question, given: Given, daemon: Client | None, files: list[Path]) -> Question:
    """Finds out which job is meant, when it failed, and whether it ran here."""
    sighting, uid = asked.sighting, asked.uid
    file_name, moment = given.file.name if given.file else "", sighting.time or given.written_at

    def find(words: Sequence[str]) -> Json | None:
        try:
            if daemon and words:  # a new census tells whether the job has ended
                run = daemon.ask("find_run", words=words, time=moment, uid=uid, wait=FRESH_SECONDS)
                return run or None
            for path in files if words else ():
                if run := lookup.find_run(history.opened(path), (), uid or 0, words, moment):
                    return run
        except (ShmguardError, sqlite3.Error) as error:
            log.warning("cannot look the job up: %s", error)
        return None

    typed = given.workload or origin.stated_job(sighting, file_name)
    job, accounted = origin.slurm_job(typed), None
    if typed:
        found = find([typed])
        if job and not (found and given.has_log):
            accounted = slurm.accounted(job)
        if accounted and not found:
            found = find([name for name in accounted.names if name != job])
    else:
        is_word = sighting.symptom == UNRECOGNISED and sighting.names
        found = find(sighting.names if is_word else origin.hints(sighting, file_name))
        found = found if found and _ran_then(found, moment) else None
        given = replace(given, has_log=not (found and is_word))
    if found and not given.has_log:  # the word was no segment's name
        asked = replace(asked, sighting=replace(sighting, names=()))
    ended = found["ended_by"] if found else (accounted.ended if accounted else None)
    # The earlier, because a log that was copied is newer than the job's end.
    over_by = min(filter(None, [given.written_at, ended]), default=None)
    if over_by and not sighting.time:
        asked = replace(asked, sighting=replace(asked.sighting, time=over_by), loose_time=True)
    elsewhere = None if found else _elsewhere(sighting, typed, accounted, given.file)
    asked = replace(asked, run=found, has_log=given.has_log, over_by=over_by, elsewhere=elsewhere)
    at = asked.sighting.time or asked.now
    if accounted and accounted.began and accounted.began <= at:  # or else it is of a later try
        completed = accounted.completed and not given.has_log
        return replace(asked, is_unrecorded=not found, began=accounted.began, completed=completed)
    if found or not typed or (job and not job.isdecimal()):  # an array's task has another id here
        return asked
    return replace(asked, is_unrecorded=True, began=over_by and at - _BRIEF_SECONDS)


def _elsewhere(
    sighting: Sighting, typed: str | None, accounted: slurm.Accounted | None, file: Path | None
) -> Elsewhere | None:
    """For a job of which this node has no record."""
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


def _ask(daemon: Client, asked: Question) -> Json | None:
    try:
        known: Json = daemon.ask(
            "evidence",
            names=asked.sighting.all_names,
            time=asked.sighting.time,
            loosely=asked.loose_time,
            uid=asked.uid,
            here=tree.identify_at("/", os.path.realpath(DEV_SHM)),
            wait=_CENSUS_SECONDS if SYMPTOMS[asked.sighting.symptom].get("needs_census") else 0,
        )
    except ShmguardError as error:
        log.warning("Going on without the daemon: %s", text.printable(str(error)))
        return None
    return known


def _stored(asked: Question, files: list[Path]) -> Json:
    """The history of a daemon that is not running, if this user may read it."""
    sighting, why = asked.sighting, "no daemon answers"
    for path in files:
        try:
            stored, viewer, names = history.opened(path), asked.uid or 0, sighting.all_names
            past = lookup.from_history(
                stored, viewer, names, sighting.time, asked.now, loosely=asked.loose_time
            )
        except sqlite3.Error as error:
            why = f"{why}, and {path} cannot be read ({error})"
        else:
            return past | {"blind_spots": [f"what happened since the daemon last wrote {path}"]}
    return {"blind_spots": [f"what happened earlier: {why}"]}


def _owners(asked: Question) -> dict[str, int]:
    owners = {}
    for name in asked.sighting.names:
        with contextlib.suppress(OSError):
            owner = os.lstat(os.path.join(DEV_SHM, name)).st_uid
            if SYMPTOMS[asked.sighting.symptom].get("show_owner") or asked.uid in (None, owner):
                owners[name] = owner
    return owners


def _gather(config: Config, asked: Question, daemon: Client | None, files: list[Path]) -> Evidence:
    known = _ask(daemon, asked) if daemon else None
    view = snapshot.look(config, [os.path.realpath(DEV_SHM)], seconds=_STAGE_SECONDS)
    watched = known and known.pop("watched")
    if not watched and SYMPTOMS[asked.sighting.symptom].get("needs_census"):
        snapshot.survey(view, reap_ipc=False, seconds=_STAGE_SECONDS)
    else:
        snapshot.judge_mounts(view)
    local = lookup.from_view(view, asked.uid or 0, asked.sighting.names)
    if known is None:
        known = local | _stored(asked, files)
    else:
        # The daemon can be a moment behind, and only this process sees how its own mount looks.
        fresh = [one | {"scope": known["scope"]} for one in local["conditions"]]
        told = set(map(mount_fault, known["conditions"]))
        known["conditions"] += [one for one in fresh if mount_fault(one) not in told]
        if not watched:
            known |= {key: local[key] + known[key] for key in ("mounts", "segments")}
            known["blind_spots"] += [f"the past of this {DEV_SHM}: the daemon does not watch it"]
    return Evidence(
        **known,
        open_files=resource.getrlimit(resource.RLIMIT_NOFILE),
        max_map_count=limits.read_sysctls([MAPPINGS]).get(MAPPINGS),
        owners=_owners(asked),
    )


def answer(
    config: Config, given: Given, user: int | None, daemon: Client | None, state_dir: Path | None
) -> Json:
    files = history.readable_files(state_dir)  # read only if the daemon does not answer
    asked = _locate(question(config, given.sighting, user), given, daemon, files)
    return diagnosis.diagnose(asked, _gather(config, asked, daemon, files))
