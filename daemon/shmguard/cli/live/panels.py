"""The parts of the screen. Each is a heading and its rows, the most important first."""

from datetime import datetime

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from shmguard import text
from shmguard.cli.live.cells import HEADING, Fitted, bar, mark, plot, safe, table, two_lines
from shmguard.cli.output import COLOURS
from shmguard.commands import changes
from shmguard.model import spelling
from shmguard.model.kinds import Severity
from shmguard.model.records import DEV_SHM, HOST, Json, State
from shmguard.publish import usage

_SIZE = 10
_WIDE = 170  # From here, there is room for each mount's bytes by state.
_RECENT_SECONDS = 3600
_SUBJECT = ("kind", "severity", "mount", "scope", "uid")
_RATES = ("creates_per_second", "unlinks_per_second")
_LOAD = {">BYTES": _SIZE, ">CREATE/s": 8, ">UNLINK/s": 8}


def clock(stamp: str, now: str) -> str:
    """Local time, or the date for what is not of today."""
    then, today = (datetime.fromtimestamp(text.epoch(one)).astimezone() for one in (stamp, now))
    return then.strftime("%H:%M:%S" if then.date() == today.date() else "%b %d")


def _name(mount: Json) -> str:
    if mount["scope"] == HOST:
        return str(mount["mount"])
    return usage.owner(mount) + ("" if mount["mount"] == DEV_SHM else f" {mount['mount']}")


def _use(mount: Json, conditions: list[Json]) -> Text:
    """Coloured while the daemon reports space_low, so that it follows the site's thresholds."""
    subject = "space_low", mount["mount"], mount["scope"]
    about = (one for one in conditions if (one["kind"], one["mount"], one["scope"]) == subject)
    severities = {one["severity"] for one in about}
    worst = next((s for s in ("critical", "warning") if s in severities), None)
    return Text(usage.percent(mount), f"bold {COLOURS[worst]}" if worst else "")


def _legend(mounts: list[Json], width: int) -> Text:
    """As much as fits on one line. "idle" could mean anything, so it keeps its explanation."""
    full, short, shortest = Text(), Text(), Text()
    for state, meaning in usage.MEANINGS.items():
        size = sum(usage.by_state(mount)[state] for mount in mounts)
        if size or (state == State.IDLE and width >= _WIDE):
            key, amount = Text.assemble(mark(state), f" {state} "), f"{text.size(size)} "
            note = Text(f"({meaning})  ", "dim")
            needed = note if state == State.IDLE else " "
            full += key + amount + note
            short += key + amount + needed
            shortest += key + needed
    legend = next((line for line in (full, short) if line.cell_len - 2 <= width), shortest)
    return legend[:-2]


def mounts(snapshot: Json, width: int, height: int) -> Group:
    every = usage.fullest_first(snapshot["mounts"])
    shown = every if len(every) <= height - 2 else every[: max(1, height - 3)]
    states = list(State) if width >= _WIDE else []
    longest = max((safe(_name(mount)).cell_len for mount in shown), default=0)
    steps = max((len(mount["recent_used_bytes"]) for mount in shown), default=0)
    seconds = steps and steps * shown[0]["recent_step_seconds"]
    columns = {
        "MOUNT": min(max(longest, 8), width // 5 + 4),
        ">USED": _SIZE,
        ">SIZE": _SIZE,
        ">USE": 4,
        "BY STATE": 0,
        **{f">{state.upper()}": max(_SIZE, len(state)) for state in states},
        f"LAST {text.span(seconds)}": 0,
    }
    rows = (
        [
            _name(mount),
            text.size(mount["used_bytes"]),
            text.size(mount["size_bytes"]) if mount["size_bytes"] else "no limit",
            _use(mount, snapshot["conditions"]),
            bar(usage.shares(mount)),
            *(text.size(mount["bytes"][s]) if mount["bytes"][s] else None for s in states),
            plot(mount["recent_used_bytes"], usage.ceiling(mount), steps),
        ]
        for mount in shown
    )
    rest = [Text(f"and {usage.others(every[len(shown) :])}", "dim")] if shown != every else []
    return Group(table(columns, rows), *rest, _legend(every, width))


def history(snapshot: Json, height: int) -> Group:
    """The fullest mount's usage."""
    mount = usage.fullest_first(snapshot["mounts"])[0]
    values, top = mount["recent_used_bytes"], usage.ceiling(mount)
    span = text.span(len(values) * mount["recent_step_seconds"])
    peak = text.size(mount["peak_used_bytes"])
    title = safe(f"USAGE of {_name(mount)}, last {span}: peak {peak}{usage.pace(mount)}", HEADING)
    axis = Text(f"{text.size(top):>{_SIZE}}" + "\n" * (height - 2) + "0".rjust(_SIZE), "dim")
    chart = Table.grid(Column(width=_SIZE + 1), Column(ratio=1), expand=True)
    chart.add_row(axis, plot(values, top, len(values), height - 1))
    return Group(title, chart)


def _rate(per_second: float) -> str:
    return f"{per_second:.1f}" if 0 < per_second < 10 else f"{per_second:.0f}"


def _load(snapshot: Json, row: Json) -> list[str | None]:
    # inotify does not say who acted, and a rate of 0 would claim that nobody did.
    seen = snapshot["backend"] == "fanotify"
    return [
        text.size(row.get("bytes", 0)),
        *(_rate(row.get(key, 0)) if seen else None for key in _RATES),
    ]


def _ranked(rows: list[Json]) -> list[Json]:
    """By share of all bytes plus share of all events, so that neither hides the other."""
    sizes = [row.get("bytes", 0) for row in rows]
    rates = [sum(row.get(key, 0) for key in _RATES) for row in rows]
    # With a floor, one create on a quiet node does not jump the queue.
    all_bytes, all_events = max(sum(sizes), 1), max(sum(rates), 100)
    order = sorted(range(len(rows)), key=lambda i: -sizes[i] / all_bytes - rates[i] / all_events)
    return [rows[i] for i in order]


def _workload(row: Json) -> Text:
    """The image comes last, so it is the first to be cut off."""
    image = safe(f" {row['workload_image']}", "dim") if row.get("workload_image") else ""
    return Text.assemble(safe(spelling.shown(row, "workload") or "unknown"), image)


def workloads(snapshot: Json, most: int) -> Fitted:
    merged: dict[str | None, Json] = {}
    for row in (*snapshot["workloads"], *snapshot["workload_rates"]):
        merged.setdefault(row["workload"], {}).update(row)
    ranked = _ranked([*merged.values()])[:most]
    rows = ([_workload(row), *_load(snapshot, row)] for row in ranked)
    return table({"WORKLOAD": 0, **_LOAD}, rows)


def processes(snapshot: Json, most: int) -> Fitted:
    rows = (
        [row["pid"], row["comm"], spelling.shown(row, "workload"), *_load(snapshot, row)]
        for row in _ranked(snapshot["processes"])[:most]
    )
    return table({">PID": 7, "PROCESS": 0, "WORKLOAD": 0, **_LOAD}, rows)


def segments(snapshot: Json, most: int) -> Fitted:
    rows = (
        [
            row["name"],
            row["uid"],
            Text.assemble(mark(row["state"]), f" {row['state']}"),
            text.size(row["allocated_bytes"]),
        ]
        for row in snapshot["largest_segments"][:most]
    )
    return table({"SEGMENT": 0, ">UID": 7, "STATE": 10, ">BYTES": _SIZE}, rows)


def _by_urgency(snapshot: Json) -> list[tuple[str, Json]]:
    """Active problems and recent incidents, the worst first. Then the rest, the latest first."""
    now, past = snapshot["time"], snapshot["incidents"][::-1]
    for active in snapshot["conditions"]:
        # The incident that announced it would say the same again.
        if same := [one for one in past if all(one[key] == active[key] for key in _SUBJECT)]:
            past.remove(same[0])

    def urgency(entry: tuple[str, Json]) -> int:
        when, one = entry
        recent = when == "now" or text.epoch(now) - text.epoch(one["time"]) < _RECENT_SECONDS
        return Severity(one["severity"]).rank if recent else -1

    entries = [("now", one) for one in snapshot["conditions"]]
    entries += ((clock(one["time"], now), one) for one in past)
    return sorted(entries, key=urgency, reverse=True)


def incidents(snapshot: Json, most: int) -> Fitted:
    rows = []
    for when, one in _by_urgency(snapshot)[:most]:
        severity = Text(one["severity"], COLOURS[one["severity"]])
        rows.append([when, severity, one["kind"], two_lines(changes.message(one))])
    return table({"INCIDENT": 8, "SEVERITY": 8, "KIND": 15, "MESSAGE": 0}, rows or [["none"]])
