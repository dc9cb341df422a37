"""What a daemon, or its history alone, knows of an error and its job, for one user's eyes."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from itertools import chain
from math import inf

from shmguard import clock, text
from shmguard.explain.evidence import AFTER_SECONDS, BEFORE_SECONDS, NEAR_SECONDS, RECENT_SECONDS
from shmguard.explain.logscan import MAX_MENTIONED, MAX_NAMES
from shmguard.model import own_cause, spelling, wording
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, cause_row, row
from shmguard.model.outcome import Fate
from shmguard.model.records import HOST, NAMES_KEPT, Json, State
from shmguard.model.run import Run
from shmguard.publish import report
from shmguard.publish.history import History
from shmguard.watch.view import View

_KINDS = [k for k in Kind if any("explained_as" in cause for cause in row(k)["causes"].values())]
_MOST_INCIDENTS = 500
_MOST_PEAKS = 2000
_MOST_WORDS = 8
_MOST_OF_A_RUN = 50  # incidents
_MOST_RUN_PEAKS = 20_000

_Covered = dict[str, Json | None]  # name: its creator


def _shown(viewer: int, incident: Json, summary: str | None, covered: _Covered) -> Iterator[Json]:
    """Of a node-wide incident a user gets only the summary, whichever names they ask about."""
    is_anothers = viewer != 0 and incident["uid"] not in (None, viewer)
    if is_anothers or "explained_as" not in cause_row(incident):
        return
    if shown := report.record_for(viewer, incident, summary):
        names = covered if report.may_see(viewer, incident["uid"]) else {}
        own = {name: by for name, by in names.items() if by and report.may_see(viewer, by["uid"])}
        yield shown | {
            "covered": dict.fromkeys(names) | own,
            "whole": incident["count"] <= NAMES_KEPT and not incident["inferred"],
        }


def visible(viewer: int, names: Sequence[str], incidents: Iterable[Incident]) -> Iterator[Json]:
    for one in incidents:
        creators = {name: one.segments[name] for name in names if name in one.segments}
        covered = {name: made.to_json() if made else None for name, made in creators.items()}
        yield from _shown(viewer, one.to_record(), one.summary, covered)


def from_history(
    history: History,
    viewer: int,
    names: Sequence[str],
    moment: float | None,
    now: float,
    *,
    loosely: bool = False,
) -> Json:
    """`loosely`: the failure may have come long before `moment`. Raises sqlite3.Error."""
    uid = viewer or None
    since = moment - BEFORE_SECONDS if moment and not loosely else 0
    until = moment + AFTER_SECONDS if moment else now + 1
    stored = history.concerning(uid, _KINDS, since, until, _MOST_INCIDENTS)
    if since:  # a mount can stay broken for longer than that
        stored += history.concerning(uid, [Kind.BAD_MOUNT], 0, since, _MOST_INCIDENTS)
    found, covered = {one.number: one for one in stored}, defaultdict[int, _Covered](dict)
    for name in names:
        for one, creator in history.covering(name, uid):
            found[one.number], covered[one.number][name] = one, creator
    each = (_shown(viewer, one.incident, one.summary, covered[n]) for n, one in found.items())
    span = (moment - NEAR_SECONDS, moment + NEAR_SECONDS) if moment else (now - RECENT_SECONDS, now)
    peaks = history.mount_peaks(*span, _MOST_PEAKS)
    return {"incidents": list(chain(*each)), "peaks": list(map(asdict, peaks))}


def from_view(view: View, viewer: int, names: Sequence[str]) -> Json:
    """The node as it is, and what happened to these names lately."""
    latest = {
        (change.name, change.op, change.mount.id): change
        for change in (view.ledger.activity.since() if view.ledger and names else ())
        if change.name in names and report.may_see(viewer, change.uid)
    }
    changes = sorted(latest.values(), key=lambda change: change.number)
    counted = view.census.time if view.census else 0
    gone = {(n, at) for (n, op, at), c in latest.items() if op == "unlink" and c.time > counted}
    segments = (
        report.segment_for(viewer, segment).to_json()
        for mount in (view.census.mounts.values() if view.census else ())
        for segment in mount.segments.named(names)
        if (segment.name, segment.mount.id) not in gone
        and segment.state is not State.UNLINKED
        and report.may_see(viewer, segment.uid)
    )
    return {
        "conditions": list(visible(viewer, names, view.conditions.active())),
        "changes": [report.change_for(viewer, change.to_json()) for change in changes],
        "segments": list(segments),
        "mounts": [
            {key: mount[key] for key in ("mount", "scope", "size_bytes", "used_bytes")}
            | {"recent": mount["recent_used_bytes"] if view.ledger else []}
            for mount in report.mounts(view)
        ],
        "remove_ipc": view.logind.remove_ipc,
    }


def from_daemon(
    view: View, history: History, recent: Iterable[Incident], viewer: int, request: Json
) -> Json:
    """The request's "here" is the /dev/shm of the process that asks."""
    names, here = request.get("names", [])[: MAX_NAMES + MAX_MENTIONED], request.get("here")
    moment, loosely = request.get("time"), bool(request.get("loosely"))
    harmless = view.blind_spots.get("leases")  # it only keeps shmguard from deleting
    blind_spots = [one for one in view.all_blind_spots if one != harmless]
    past: Json = {"incidents": []}
    try:
        past = from_history(history, viewer, names, moment, clock.wall(), loosely=loosely)
    except sqlite3.Error as error:
        blind_spots.append(f"the past: the history cannot be read ({error})")
    # The latest may not be on disk yet, or ever with a full disk. Only a stored one has its end.
    incidents = {one["id"]: one for one in (*visible(viewer, names, recent), *past["incidents"])}
    mount = view.found.mounts.get(tuple(here)) if here else None
    return {
        **past,
        **from_view(view, viewer, names),
        "incidents": list(incidents.values()),
        "blind_spots": blind_spots,
        "scope": text.unicode(mount.scope) if mount else HOST,
        "watched": mount is not None,
        "since": view.start_time,
        "finds_private": view.finds_private,
    }


def _means(typed: str, workload: str, name: str | None) -> bool:
    """A pod's name without its namespace is what its logs give as their host."""
    return spelling.means(typed, workload, name) or (name or "").endswith(f"/{typed}")


def _life(runs: list[Run], moment: float | None) -> tuple[Run, float, float]:
    """The one at that moment, or else the latest. With the last one's end and the next's start."""
    at = max(sum(moment is None or run.first_seen <= moment for run in runs) - 1, 0)
    since = (runs[at - 1].ended_by or 0) if at else 0
    return runs[at], since, min((run.first_seen for run in runs[at + 1 :]), default=inf)


def _of_a_job(viewer: int, typed: str, incident: Json, *, is_viewers: bool) -> Json | None:
    """If it befell the job, or the job brought it on another."""
    is_to_blame = is_viewers and own_cause.is_to_blame([typed], incident)
    if report.may_see(viewer, incident["uid"]):
        shown = wording.for_owner(incident, wording.Reader(viewer))
        return shown if is_to_blame or spelling.affected(typed, shown) else None
    reader = wording.Reader(viewer, [typed])
    return wording.for_others(incident, reader, wording.gist(incident)) if is_to_blame else None


def find_run(
    history: History,
    recent: Iterable[Incident],
    viewer: int,
    words: Sequence[str],
    moment: float | None,
) -> Json | None:
    """Of the first word that names a workload on record. Raises sqlite3.Error.

    It has the fields of a Run, which are None if only incidents or peaks tell of the workload.
    """
    uid = viewer or None
    runs, every = history.runs(uid), history.peaks(limit=_MOST_RUN_PEAKS)
    # A private mount's total is as public as the host's.
    peaks = [one for one in every if not one.workload or report.may_see(viewer, one.uid)]
    in_memory = [one.to_record() for one in recent]
    for typed in words[:_MOST_WORDS]:
        known: Json = dict.fromkeys(field.name for field in fields(Run))
        since, until = 0.0, inf
        if lives := [run for run in runs if _means(typed, run.workload, run.name)]:
            run, since, until = _life(lives, moment)
            known, typed = asdict(run), run.workload  # noqa: PLW2901
        stored = history.incidents(since=since, uid=uid, workload=typed, limit=_MOST_OF_A_RUN)
        stored += history.mentioning(typed, _MOST_OF_A_RUN) if lives else []
        records = (*(one.incident for one in stored), *in_memory)
        shown = (_of_a_job(viewer, typed, one, is_viewers=bool(lives)) for one in records)
        incidents = {one["id"]: one for one in shown if one}
        own = [one for one in peaks if spelling.means(typed, one.workload or one.scope, one.name)]
        own = [one for one in own if since - AFTER_SECONDS < one.hour < until]
        names = [(one.workload or one.scope, one.name) for one in own]
        for one in incidents.values():
            names += zip(one["workloads"], one["workload_names"], strict=True)
        if not lives:
            if not (named := [pair for pair in names if spelling.means(typed, *pair)]):
                continue
            known["workload"], known["name"] = named[0]
        during = [one for one in incidents.values() if since <= text.epoch(one["time"]) < until]
        if known["scope"] is None:  # it ended before a census saw its mount
            private = (one for one in during if one["scope"] == known["workload"])
            known |= next(({key: one[key] for key in ("mount", "scope")} for one in private), {})
        fates = {(one.workload, one.fate) for one in history.outcomes(since, until, uid)}
        known["lost"] = (typed, Fate.LOST) in fates  # it failed soon after a fault
        known["peak_bytes"] = max((one.bytes for one in own), default=None)
        return known | {"incidents": during[-_MOST_OF_A_RUN:]}
    return None
