"""What a daemon, or its history alone, knows about one error. A user gets only their own."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from shmguard import clock, text
from shmguard.explain.evidence import AFTER_SECONDS, BEFORE_SECONDS, NEAR_SECONDS, RECENT_SECONDS
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, cause_row, row
from shmguard.model.records import HOST, NAMES_KEPT, Json, MountId, State
from shmguard.publish import report
from shmguard.publish.history import History, Stored
from shmguard.watch.view import View

_KINDS = [k for k in Kind if any("explained_as" in cause for cause in row(k)["causes"].values())]
_MOST_INCIDENTS = 500
_MOST_PEAKS = 2000

_Covered = dict[str, Json | None]  # name: its creator


def _own(viewer: int, process: Json | None) -> Json | None:
    return process if process and report.may_see(viewer, process["uid"]) else None


def _shown(viewer: int, incident: Json, summary: str | None, covered: _Covered) -> Iterator[Json]:
    """Of a node-wide incident a user gets only the summary, whichever names they ask about."""
    is_anothers = viewer != 0 and incident["uid"] not in (None, viewer)
    if is_anothers or "explained_as" not in cause_row(incident):
        return
    if shown := report.record_for(viewer, incident, summary):
        names = covered if report.may_see(viewer, incident["uid"]) else {}
        yield shown | {
            "covered": {name: _own(viewer, creator) for name, creator in names.items()},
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
    found: dict[int, tuple[Stored, _Covered]] = {one.number: (one, {}) for one in stored}
    for name in names:
        for one, creator in history.covering(name, uid):
            found.setdefault(one.number, (one, {}))[1][name] = creator
    span = (moment - NEAR_SECONDS, moment + NEAR_SECONDS) if moment else (now - RECENT_SECONDS, now)
    return {
        "incidents": [
            shown
            for one, covered in found.values()
            for shown in _shown(viewer, one.incident, one.summary, covered)
        ],
        "peaks": [asdict(peak) for peak in history.mount_peaks(*span, _MOST_PEAKS)],
    }


def from_view(view: View, viewer: int, names: Sequence[str]) -> Json:
    """The node as it is, and what happened to these names lately."""
    latest = {
        (change.name, change.op, change.mount.id): change
        for change in (view.ledger.activity.since() if view.ledger and names else ())
        if change.name in names and report.may_see(viewer, change.uid)
    }
    changes = (change.to_json() for change in sorted(latest.values(), key=lambda c: c.number))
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
        "changes": [
            one | {key: _own(viewer, one[key]) for key in ("process", "creator")} | {"pid": None}
            for one in changes
        ],
        "segments": list(segments),
        "mounts": [
            {key: mount[key] for key in ("mount", "scope", "size_bytes", "used_bytes")}
            | {"recent": mount["recent_used_bytes"] if view.ledger else []}
            for mount in report.mounts(view)
        ],
        "remove_ipc": view.logind.remove_ipc,
    }


def from_daemon(
    view: View,
    history: History,
    recent: Iterable[Incident],
    *,
    viewer: int,
    names: Sequence[str],
    moment: float | None,
    loosely: bool,
    here: MountId | None,
) -> Json:
    """`here` is the /dev/shm of the process that asks."""
    blind_spots = list(view.all_blind_spots)
    past: Json = {"incidents": []}
    try:
        past = from_history(history, viewer, names, moment, clock.wall(), loosely=loosely)
    except sqlite3.Error as error:
        blind_spots.append(f"the past: the history cannot be read ({error})")
    # The latest may not be on disk yet, and with a full disk they never will be.
    incidents = {one["id"]: one for one in (*past["incidents"], *visible(viewer, names, recent))}
    mount = view.found.mounts.get(here) if here else None
    return {
        **past,
        **from_view(view, viewer, names),
        "incidents": list(incidents.values()),
        "blind_spots": blind_spots,
        "scope": text.unicode(mount.scope) if mount else HOST,
        "watches_here": mount is not None,
    }
