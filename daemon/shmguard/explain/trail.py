"""What the history holds of one workload. A user gets only their own."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields

from shmguard import text
from shmguard.explain.evidence import AFTER_SECONDS
from shmguard.model import spelling, wording
from shmguard.model.incident import Incident
from shmguard.model.records import Json
from shmguard.model.run import Run
from shmguard.publish import report
from shmguard.publish.history import History, Peak

MOST_WORDS = 8
_MOST_INCIDENTS = 50
_MOST_PEAKS = 20_000


def _means(typed: str, workload: str, name: str | None) -> bool:
    """A pod's name without its namespace is what its logs give as their host."""
    return spelling.means(typed, workload, name) or (name or "").endswith(f"/{typed}")


def _peaks(history: History, viewer: int) -> list[tuple[str, Peak]]:
    """Each with its workload. A private mount's total is as public as the host's."""
    peaks = history.peaks(limit=_MOST_PEAKS)
    seen = (one for one in peaks if not one.workload or report.may_see(viewer, one.uid))
    return [(one.workload or one.scope, one) for one in seen]


def _life(runs: list[Run], moment: float | None) -> tuple[Run, float]:
    """The one at that moment, or else the latest, and when the one before it had ended."""
    begun = [run for run in runs if moment is None or run.first_seen <= moment] or runs[:1]
    return begun[-1], (begun[-2].ended_by or 0) if len(begun) > 1 else 0


def find(
    history: History,
    recent: Iterable[Incident],
    viewer: int,
    words: Sequence[str],
    moment: float | None,
) -> Json | None:
    """Of the first word that names a workload on record. Raises sqlite3.Error.

    It has the fields of a Run, which are None if only incidents or peaks tell of the workload.
    """
    runs, peaks = history.runs(viewer or None), _peaks(history, viewer)
    in_memory = [one.to_record() for one in recent if report.may_see(viewer, one.uid)]
    for typed in words[:MOST_WORDS]:
        known: Json = dict.fromkeys(field.name for field in fields(Run))
        since, until = 0.0, float("inf")
        if lives := [run for run in runs if _means(typed, run.workload, run.name)]:
            run, since = _life(lives, moment)
            if run is not lives[-1]:
                until = lives[lives.index(run) + 1].first_seen
            known, typed = asdict(run), run.workload  # noqa: PLW2901
        stored = history.incidents(
            since=since, uid=viewer or None, workload=typed, limit=_MOST_INCIDENTS
        )
        records = (*(one.incident for one in stored), *in_memory)
        shown = (wording.for_owner(one, wording.Reader(viewer)) for one in records)
        incidents = {one["id"]: one for one in shown if spelling.affected(typed, one)}
        own = [
            (workload, one)
            for workload, one in peaks
            if spelling.means(typed, workload, one.name)
            and since - AFTER_SECONDS < one.hour < until
        ]
        names = [(workload, one.name) for workload, one in own]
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
        return known | {
            "peak_bytes": max((one.bytes for _, one in own), default=None),
            "incidents": during[-_MOST_INCIDENTS:],
        }
    return None
