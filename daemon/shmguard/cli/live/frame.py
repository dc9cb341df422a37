"""Divides a screen of any size among the panels."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from shmguard import text
from shmguard.cli.live import panels
from shmguard.cli.live.cells import render, safe
from shmguard.model.records import GuardState, Json
from shmguard.publish import usage

_GUARD_STYLES = {
    GuardState.PROTECTING: "bold green",
    GuardState.NOT_NEEDED: "bold green",
    GuardState.OFF: "bold yellow",
    GuardState.UNKNOWN: "bold yellow",
    GuardState.FAILED: "bold red",
}
_PLOT_LINES = 9
_TALL = 32


def _banner(snapshot: Json, problem: str | None, keys: bool, most: int) -> Group:
    now, guard, blind_spots = snapshot["time"], snapshot["guard"], snapshot["blind_spots"]
    facts = panels.clock(now, now), snapshot["backend"], usage.counted(snapshot, text.epoch(now))
    name = safe(f"shmguard {snapshot['version']}  ", "bold")
    title = Table.grid(Column(ratio=1, no_wrap=True), expand=True)
    title.add_row(
        Text.assemble(name, "  ".join(facts)), Text(" r recount  q quit" if keys else "", "dim")
    )
    lines = [safe(f"STALE, trying again: {problem}", "bold reverse red")] if problem else []
    state = safe(guard["state"].replace("_", " "), _GUARD_STYLES[guard["state"]])
    lines.append(Text.assemble("Guard ", state, ": ", safe(guard["reason"])))
    for number, blind_spot in enumerate(blind_spots[:most], 1):
        which = f"({number} of {len(blind_spots)}) " if len(blind_spots) > most else ""
        lines.append(Text.assemble((f"Cannot see {which}", "yellow"), safe(blind_spot)))
    return Group(title, *lines)


def _owners(snapshot: Json, width: int, height: int) -> list[RenderableType]:
    """Workloads, processes and segments, as many side by side as the width allows."""
    ratios = (4, 6, 5) if width >= 180 else (2, 3) if width >= 120 else (1,)
    tables = [panels.workloads(snapshot, height), panels.processes(snapshot, height)]
    if len(ratios) == 3 or height >= _TALL:
        tables.append(panels.segments(snapshot, height))
    beside = Table.grid(*(Column(ratio=ratio) for ratio in ratios), padding=(0, 3), expand=True)
    beside.add_row(*tables[: len(ratios)])
    return [beside, *tables[len(ratios) :]]


def _share(wanted: Sequence[int], least: Sequence[int], room: int) -> list[int]:
    """A line for each in turn, until each has what it wants or the room is gone."""
    given = list(map(min, wanted, least))
    for _ in range(room):
        for index, want in enumerate(wanted):
            if given[index] < want and sum(given) < room:
                given[index] += 1
    return given


def draw(
    snapshot: Json, width: int, height: int, problem: str | None = None, *, keys: bool = False
) -> list[Text]:
    """At most `height` lines, each `width` cells wide."""
    tall = height >= _TALL
    lines = render(_banner(snapshot, problem, keys, most=max(1, height // 12)), width)
    tables = *_owners(snapshot, width, height), panels.incidents(snapshot, height)
    lists = [render(table, width) for table in tables]
    wanted = [len(snapshot["mounts"]) + 2, _PLOT_LINES if tall and snapshot["mounts"] else 0]
    wanted += map(len, lists)
    least = [4, 4, *(2 for _ in lists)]
    room, blank_lines = height - len(lines), sum(map(bool, wanted))
    spaced = tall or sum(wanted) + blank_lines <= room
    for_mounts, for_plot, *for_lists = _share(wanted, least, room - blank_lines * spaced)
    parts = [render(panels.mounts(snapshot, width, for_mounts), width)]
    if for_plot:
        parts.append(render(panels.history(snapshot, for_plot), width))
    parts += (part[:count] for part, count in zip(lists, for_lists, strict=True))
    for part in parts:
        lines += [Text(" " * width), *part] if spaced else part
    return lines[:height]
