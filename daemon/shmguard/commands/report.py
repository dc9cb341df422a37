"""`report`: what shared memory cost in a period, and what shmguard saved."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter, itemgetter

from shmguard import clock, text
from shmguard.act import guard
from shmguard.config import Config
from shmguard.linux.cgroups import NODE_MEMORY
from shmguard.model.kinds import Remedy
from shmguard.model.outcome import GUARD, STUCK, Fate, Outcome
from shmguard.model.records import HOST, Json
from shmguard.policy import peaks
from shmguard.publish.history import History, Peak
from shmguard.publish.report import peak
from shmguard.watch.users import name_or_uid

GROUPS: dict[str, Callable[[Outcome], str | None]] = {
    "user": lambda one: None if one.uid is None else name_or_uid(one.uid),
    "account": attrgetter("account"),
    "namespace": lambda one: one.name.partition("/")[0] if one.name and "/" in one.name else None,
    "cause": attrgetter("cause"),
}
_MOST_ROWS = 10_000
_USUAL_SECONDS = 30 * 86400


def _lines(config: Config) -> dict[str, str]:
    """What turns on each of those that are off."""
    lines = {str(one): f"remedies.{one}: true" for one in Remedy if not getattr(config, one)}
    if not guard.is_wanted(config.guard_mode):
        lines[GUARD] = "sudo shmguard guard on" if guard.override() else "guard.mode: protect"
    return lines


def _counted(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Of a job's tries, those with its fate. The last that was lost or saved decides."""
    jobs = defaultdict(list)
    for one in outcomes:
        if one.fate in set(Fate):
            jobs[one.workload, one.life].append(one)
    for tries in jobs.values():
        fate = [Fate.EXPOSED, *(one.fate for one in tries if one.fate != Fate.EXPOSED)][-1]
        # After a restart the daemon may see it saved again, and count the same hours.
        same = sorted((one for one in tries if one.fate == fate), key=attrgetter("gpu_seconds"))
        yield from same[-1:] if fate == Fate.SAVED else same


def _sum(outcomes: Collection[Outcome], more_seconds: float = 0) -> Json:
    return {
        "jobs": len({(one.workload, one.life) for one in outcomes}),
        "gpu_hours": round((sum(one.gpu_seconds for one in outcomes) + more_seconds) / 3600, 6),
    }


def _by_remedy(outcomes: Collection[Outcome]) -> dict[str, Json]:
    remedies = sorted({str(one.remedy) for one in outcomes})
    return {name: _sum([one for one in outcomes if one.remedy == name]) for name in remedies}


def _totals(counted: Collection[Outcome], stuck: Collection[Outcome], lines: Json) -> Json:
    exposed, saved, lost = ([one for one in counted if one.fate == fate] for fate in Fate)
    preventable = [one for one in lost if one.remedy in lines]
    held = sum(one.stuck_gpu_seconds for one in stuck)
    hung = {"stuck_jobs": _sum(stuck)["jobs"], "stuck_gpu_hours": round(held / 3600, 6)}
    remedies = [
        {"remedy": name, "line": lines[name], **part}
        for name, part in _by_remedy(preventable).items()
    ]
    savers = [{"remedy": name, **part} for name, part in _by_remedy(saved).items()]
    return {
        "lost": _sum(lost, held) | hung,
        "saved": _sum(saved) | {"remedies": savers},
        "preventable": _sum(preventable) | {"remedies": remedies},
        "exposed": {
            "jobs": _sum(exposed)["jobs"],
            "failed": _sum([one for one in exposed if one.failed])["jobs"],
        },
    }


def judged(history: History, stored: Iterable[Peak], since: float, until: float) -> Iterator[Json]:
    """Each with the ceiling that it met in that time, and the size that it calls for."""
    first_hour = since // 3600 * 3600 - 60  # a peak is recorded a little after its incident
    met = history.concerning(None, peaks.KINDS, first_hour, until, _MOST_ROWS)
    return peaks.judge(list(map(peak, stored)), (one.incident for one in met), NODE_MEMORY)


def _sizes(history: History, since: float, until: float, uid: int | None) -> list[Json]:
    """Of each of the host's mounts, and for root of the neediest private one that ran out."""
    highest = judged(history, history.mount_peaks(since, until, _MOST_ROWS), since, until)
    found = {}
    for one in sorted(highest, key=itemgetter("recommended_size_bytes", "bytes")):
        is_hosts = one["scope"] == HOST
        if is_hosts or (uid is None and one["ceiling"] == "size"):
            same = "mount", "scope", "scope_name", "ceiling", "recommended_size_bytes"
            size = {"size_bytes": one["size"], "peak_bytes": one["bytes"]}
            found[is_hosts and one["mount"]] = {key: one[key] for key in same} | size
    return sorted(found.values(), key=lambda one: one["scope"] != HOST)


def make(history: History, config: Config, request: Json, uid: int | None) -> Json:
    """With a uid, only of that user's jobs."""
    until, by, lines = float(request["until"] or clock.wall()), request["by"], _lines(config)
    since = until - _USUAL_SECONDS if request["since"] is None else float(request["since"])
    outcomes = history.outcomes(since, until, uid)
    counted, stuck = list(_counted(outcomes)), [one for one in outcomes if one.stuck_gpu_seconds]
    groups = defaultdict[str | None, tuple[list[Outcome], list[Outcome]]](lambda: ([], []))
    for one in counted if by else ():
        groups[GROUPS[by](one)][0].append(one)
    for one in stuck if by else ():
        groups[STUCK if by == "cause" else GROUPS[by](one)][1].append(one)
    rows = [{"name": name, **_totals(*parts, lines)} for name, parts in groups.items()]
    rows.sort(
        key=lambda row: [-row[a][b] for a in ("lost", "saved") for b in ("gpu_hours", "jobs")]
    )
    return {
        "since": text.timestamp(since),
        "until": text.timestamp(until),
        "recorded_since": text.timestamp(history.outcomes_since()),
        "uid": uid,
        **_totals(counted, stuck, lines),
        "sizes": _sizes(history, since, until, uid),
        "by": by,
        "groups": rows,
    }
