"""Gathers the evidence for `explain` in the asking process, with a daemon's answer or without."""

import contextlib
import os
import resource
import sqlite3
from pathlib import Path

from shmguard import clock
from shmguard.commands import snapshot
from shmguard.commands.client import Client
from shmguard.config import Config
from shmguard.explain import lookup
from shmguard.explain.evidence import SYMPTOMS, Evidence, Question
from shmguard.explain.logscan import Sighting
from shmguard.linux import procfs, tree
from shmguard.model.families import OTHER
from shmguard.model.incident import mount_fault
from shmguard.model.records import DEV_SHM, Json
from shmguard.policy.advice import ANY_USER
from shmguard.publish import history
from shmguard.watch.users import name_or_uid

_CENSUS_SECONDS = 1.0
_STAGE_SECONDS = 2.0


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


def ask(daemon: Client, asked: Question) -> Json:
    sighting = asked.sighting
    answer: Json = daemon.ask(
        "evidence",
        names=sighting.all_names,
        time=sighting.time,
        loosely=asked.loose_time,
        uid=asked.uid,
        here=tree.identify_at("/", os.path.realpath(DEV_SHM)),
        wait=_CENSUS_SECONDS if SYMPTOMS[sighting.symptom].get("needs_census") else 0,
    )
    return answer


def _stored(asked: Question, state_dir: Path | None) -> Json:
    """The history of a daemon that is not running, if this user may read it."""
    sighting, why = asked.sighting, "no daemon answers"
    for path in history.readable_files(state_dir):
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


def _max_map_count() -> int | None:
    with contextlib.suppress(OSError):
        return int(procfs.read("/proc/sys/vm/max_map_count"))
    return None


def gather(
    config: Config, asked: Question, daemon: Json | None, state_dir: Path | None
) -> Evidence:
    """`daemon` is what `ask` returned."""
    view = snapshot.look(config, [os.path.realpath(DEV_SHM)], seconds=_STAGE_SECONDS)
    watched = bool(daemon and daemon["watches_here"])
    if not watched and SYMPTOMS[asked.sighting.symptom].get("needs_census"):
        snapshot.survey(view, reap_ipc=False, seconds=_STAGE_SECONDS)
    else:
        snapshot.judge_mounts(view)
    local = lookup.from_view(view, asked.uid or 0, asked.sighting.names)
    if daemon is None:
        known = local | _stored(asked, state_dir)
    else:
        known = {key: value for key, value in daemon.items() if key != "watches_here"}
        # The daemon can be a moment behind, and only this process sees how its own mount looks.
        fresh = [one | {"scope": known["scope"]} for one in local["conditions"]]
        told = set(map(mount_fault, known["conditions"]))
        known["conditions"] += [one for one in fresh if mount_fault(one) not in told]
        if not watched:
            known |= {key: local[key] + known[key] for key in ("mounts", "segments")}
            known["blind_spots"] += [f"the past of this {DEV_SHM}: the daemon does not watch it"]
    return Evidence(
        **known,
        watched=watched,
        open_files=resource.getrlimit(resource.RLIMIT_NOFILE),
        max_map_count=_max_map_count(),
        owners=_owners(asked),
    )
