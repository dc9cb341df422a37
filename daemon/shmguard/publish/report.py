"""The node as JSON, cut down to what the asking user may see. Root is uid 0."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, replace

from shmguard import __version__, clock, text
from shmguard.model import wording
from shmguard.model.census import REST, MountCensus, total_by
from shmguard.model.gauge import STEP_SECONDS, Gauge
from shmguard.model.records import Json, Mount, MountId, Segment, State, label_json
from shmguard.model.segments import Traits
from shmguard.policy import advice, leftovers
from shmguard.policy.ipc_limits import RESOURCES
from shmguard.policy.space import bytes_level
from shmguard.publish.history import Peak
from shmguard.watch.view import View

TOP = 20

_RATE_SECONDS = 5.0
_WORKLOAD = ("workload", "workload_name", "workload_image")


def may_see(viewer: int, owner: int | None) -> bool:
    return viewer in (0, owner)


def record_for(viewer: int, record: Json, summary: str | None = None) -> Json | None:
    """Another's incident is shown only as its summary, which names no segment or process."""
    if may_see(viewer, record["uid"]):
        return wording.for_owner(record, wording.Reader(viewer))
    return wording.for_others(record, wording.Reader(viewer), summary) if summary else None


def incident_for(viewer: int, record: Json, summary: str | None = None) -> Json | None:
    own = record_for(viewer, record, summary)
    return own and wording.shown(own)


def segment_for(viewer: int, segment: Segment) -> Segment:
    """/proc does not show what another user's process has open, or has made."""
    if viewer == 0:
        return segment
    creator = segment.creator if segment.creator and segment.creator.uid in (viewer, None) else None
    holders = tuple(one for one in segment.holders if one.uid == viewer)
    return replace(segment, holders=holders, creator=creator)


def change_for(viewer: int, change: Json) -> Json:
    reader = wording.Reader(viewer)
    named = (key for key in ("process", "creator") if change[key])
    others = [key for key in named if not reader.may_know_actor(change[key])]
    return change | dict.fromkeys([*others, "pid"] if "process" in others else others)


def conditions(view: View, viewer: int, only: Collection[MountId] | None = None) -> list[Json]:
    shown = (
        incident_for(viewer, one.to_record(), one.summary)
        for one in view.conditions.active()
        if only is None or one.mount is None or one.mount.id in only
    )
    return [incident for incident in shown if incident]


def _mount(view: View, mount: Mount, gauge: Gauge) -> Json:
    counted = view.census.mounts.get(mount.id) if view.census else None
    space = gauge.space
    states = counted.bytes if counted else dict.fromkeys(State, 0) | {State.UNEXPLAINED: space.used}
    holes = counted.promised if counted else 0
    rooms = [memory.room for memory in counted.memory.values()] if counted else []
    return {
        "mount": text.unicode(mount.path),
        "scope": text.unicode(mount.scope),
        **label_json("scope", mount.workload),
        "pod": mount.label if mount.scope.startswith("pod:") else None,
        "size_bytes": space.size,
        "used_bytes": space.used,
        "bytes": {str(state): size for state, size in states.items()},
        "peak_used_bytes": gauge.peak,
        "recommended_size_bytes": advice.recommended_gib(gauge.highest) * 2**30,
        "overcommitted_bytes": max(0, holes - space.free) if counted and space.size else 0,
        "seconds_until_full": gauge.seconds_until_full,
        "memory_cgroup_room_bytes": min(rooms) if rooms and mount.workload else None,
        "inodes": space.inodes,
        "inodes_used": space.inodes_used,
        "recent_used_bytes": gauge.history,
        "recent_step_seconds": STEP_SECONDS,
    }


def mounts(view: View, only: Collection[MountId] | None = None) -> list[Json]:
    watched = ((mount, view.gauges.get(key)) for key, mount in view.found.mounts.items())
    return [_mount(view, m, g) for m, g in watched if g and (only is None or m.id in only)]


def _counted(view: View, only: Collection[MountId] | None) -> list[MountCensus]:
    every = view.census.mounts.values() if view.census else ()
    return [counted for counted in every if only is None or counted.mount.id in only]


def segments(view: View, viewer: int, only: Collection[MountId] | None = None) -> Iterator[Json]:
    """Largest first, and one at a time, because a client that stops reading would pin them all."""

    def is_shown(alike: Traits) -> bool:
        return may_see(viewer, alike.uid) and not alike.is_directory

    tables = (counted.segments for counted in _counted(view, only))
    each = [map(table.__getitem__, table.largest_first(is_shown)) for table in tables]
    merged = heapq.merge(*each, key=lambda segment: -segment.allocated)
    return (segment_for(viewer, segment).to_json() for segment in merged)


def owners(segments: Collection[Segment]) -> dict[str, Counter[object]]:
    """Bytes by uid, by workload and by family."""
    return {
        "uid": total_by(lambda s: s.uid, segments),
        "workload": total_by(lambda s: s.workload and text.unicode(s.workload.name), segments),
        "family": total_by(lambda s: s.family, segments),
    }


def _processes(view: View, viewer: int, segments: Iterable[Segment]) -> list[Json]:
    """Bytes held, and creates and unlinks a second. A shared segment counts for each holder."""
    now = clock.wall()
    changes = view.ledger.activity.since() if view.ledger else []
    # Under heavy churn the ring holds less than the window.
    span = min(_RATE_SECONDS, now - changes[0].time) if changes and changes[0].number > 1 else 0
    span = max(0.1, span or _RATE_SECONDS)
    known, counts = {}, Counter[tuple[int, str]]()
    for segment in segments:
        for holder in segment.holders:
            known[holder.pid] = holder
            counts[holder.pid, "bytes"] += segment.allocated
    for change in changes:
        if change.actor and now - change.time <= span:
            known[change.actor.pid] = change.actor
            counts[change.actor.pid, change.op] += 1
    return [
        process.to_json()
        | {
            "bytes": counts[pid, "bytes"],
            "creates_per_second": counts[pid, "create"] / span,
            "unlinks_per_second": counts[pid, "unlink"] / span,
        }
        for pid, process in known.items()
        if may_see(viewer, process.uid)
    ]


def _workload_rates(processes: Iterable[Json]) -> list[Json]:
    creates, unlinks = Counter[str | None](), Counter[str | None]()
    named: dict[str | None, Json] = {}
    for row in processes:
        named[row["workload"]] = {key: row[key] for key in _WORKLOAD}
        creates[row["workload"]] += row["creates_per_second"]
        unlinks[row["workload"]] += row["unlinks_per_second"]
    return [
        named[name] | {"creates_per_second": creates[name], "unlinks_per_second": unlinks[name]}
        for name, _ in (creates + unlinks).most_common(TOP)
    ]


def _top_processes(rows: list[Json]) -> list[Json]:
    largest = sorted(rows, key=lambda row: -row["bytes"])[: 5 * TOP]
    busiest = sorted(rows, key=lambda row: -row["creates_per_second"] - row["unlinks_per_second"])
    return list({row["pid"]: row for row in (*largest, *busiest[: 5 * TOP])}.values())


def peak(one: Peak) -> Json:
    row = asdict(one) | {"hour": text.timestamp(one.hour)}
    label = {"name": row.pop("name"), "image": row.pop("image")}
    for key, value in label.items():
        row[f"workload_{key}"] = value if one.workload else None
        row[f"scope_{key}"] = value if one.workload in ("", one.scope) else None
    return row


def guard(view: View) -> Json:
    return asdict(view.guard) | {
        "mode": view.config.guard_mode,
        "remove_ipc": view.logind.remove_ipc,
        "sweeps_owed": view.sweeps_owed,
    }


def ipc_usage(view: View) -> list[Json]:
    return [
        {"resource": name, "used": one.used_by(view.census.ipc), "limit": view.ipc_limits.get(name)}
        for name, one in RESOURCES.items()
        if view.census
    ]


def age(view: View) -> Json:
    """`holders_time` is older where large, busy processes were only checked for what they held."""
    census = view.census
    began = clock.wall() - (clock.now() - census.started) if census else 0.0
    return {
        "census_time": census and text.timestamp(census.time),
        "census_start_time": census and text.timestamp(began),
        "holders_time": census and text.timestamp(began - census.holders.lag),
    }


def totals(view: View, only: Collection[MountId] | None = None) -> Json:
    """What anyone may see, and cheap to make."""
    by_kind = Counter[str]()
    for (kind, _), count in dict(view.incidents).items():
        by_kind[kind] += count
    return {
        "version": __version__,
        "daemon": view.backend is not None,
        "backend": view.backend,
        "mounts": mounts(view, only),
        **age(view),
        "guard": guard(view),
        "incident_counts": dict(by_kind),
        "blind_spots": [text.printable(blind_spot) for blind_spot in view.all_blind_spots],
    }


def _leftovers(view: View, viewer: int, only: Collection[MountId] | None) -> list[Json]:
    found = leftovers.notable(leftovers.in_sysv(view.census.reapable_ipc if view.census else ()))
    for counted in _counted(view, only):
        is_short = bytes_level(counted.space, None, view.config)
        left = leftovers.notable(leftovers.among(counted.summary), counted.space.used)
        found += (one for one in left if one.reapable or is_short)
    visible = (one for one in found if may_see(viewer, one.uid))
    return [one.to_json() for one in heapq.nlargest(TOP, visible, key=lambda one: one.size)]


def status(view: View, viewer: int, only: Collection[MountId] | None = None) -> Json:
    every = (segment for counted in _counted(view, only) for segment in counted.summary)
    visible = [segment_for(viewer, one) for one in every if may_see(viewer, one.uid)]
    processes = _processes(view, viewer, visible)
    single = (s for s in visible if s.count == 1 or s.name.endswith(REST))
    largest = heapq.nlargest(TOP, single, key=lambda segment: segment.allocated)
    top = {
        key: [{key: name, "bytes": size} for name, size in sizes.most_common(TOP) if size]
        for key, sizes in owners(visible).items()
    }
    by_name = {text.unicode(s.workload.name): s.workload for s in visible if s.workload}
    for row in top["workload"]:
        row.update(label_json("workload", by_name.get(str(row["workload"]))))
    return {
        **totals(view, only),
        "users": top["uid"],
        "workloads": top["workload"],
        "families": top["family"],
        "processes": _top_processes(processes),
        "workload_rates": _workload_rates(processes),
        "largest_segments": [segment.to_json() for segment in largest],
        "leftovers": _leftovers(view, viewer, only),
        "ipc": ipc_usage(view),
        "conditions": conditions(view, viewer, only),
        "warnings": [text.printable(warning) for warning in list(view.warnings.values())],
    }
