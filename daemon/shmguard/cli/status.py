import os
import time

import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands import node
from shmguard.model.records import Json, State
from shmguard.model.spelling import shown
from shmguard.policy.space import SOON_SECONDS
from shmguard.publish import usage

_ROWS = 5
_LEGEND = {
    State.HELD: "A process has it open.",
    State.UNLINKED: "Deleted, but not freed until a process closes it.",
    State.IDLE: "No process has it open now.",
    State.ORPHANED: "Its job has ended, and it has been idle for leaks.min_age.",
    State.UNEXPLAINED: "df counts it, but no file was found for it.",
}


def _mount_row(mount: Json) -> list[object]:
    size, used = mount["size_bytes"], mount["used_bytes"]
    return [
        shown(mount, "scope"),
        mount["mount"],
        text.size(size) if size else None,
        text.size(used),
        f"{used / size:.0%}" if size else None,
        *(text.size(mount["bytes"][state]) for state in State),
        mount["scope_image"],
    ]


def _ipc_row(row: Json) -> list[object]:
    show = text.size if row["resource"].endswith("_bytes") else str
    is_limited = row["limit"] is not None and row["limit"] < 2**62
    return [row["resource"], show(row["used"]), show(row["limit"]) if is_limited else "none"]


def _owner(row: Json, key: str) -> str:
    name = shown(row, key) if key == "workload" else row[key]
    image = f" ({row['workload_image']})" if row.get("workload_image") else ""
    return f"{'unknown' if name is None else name}{image} {text.size(row['bytes'])}"


def _remarks(mount: Json) -> None:
    name, size = f"{mount['mount']} ({shown(mount, 'scope')})", mount["size_bytes"]
    if (uncounted := usage.by_state(mount)[usage.UNCOUNTED]) > mount["used_bytes"] / 10:
        output.say(f"{name}: {text.size(uncounted)} is newer than that, and in no state yet.")
    if 0 < (mount["seconds_until_full"] or 0) < SOON_SECONDS:
        left = text.span(max(1, mount["seconds_until_full"]))
        output.say(f"{name} is full in {left} at this pace.")
    if over := mount["overcommitted_bytes"]:
        output.say(f"{name}: sparse segments promise {text.size(over)} more than is free.")
    room = mount["memory_cgroup_room_bytes"]
    if room is not None and room < size - mount["used_bytes"]:
        output.say(f"{name}: its memory cgroup binds first, with {text.size(room)} left.")
    if size and 2 * mount["peak_used_bytes"] > size:
        output.paragraph(
            f"{name} peaked at {text.size(mount['peak_used_bytes'])}; "
            f"{text.size(mount['recommended_size_bytes'])} would leave room. "
            "The size is a ceiling, and costs no memory until it is used.",
            "",
        )


def _show(status: Json, asked_at: float) -> None:
    states = (f">{state.upper()}" for state in State)
    header = ["SCOPE", "MOUNT", ">SIZE", ">USED", ">USE", *states, "?IMAGE"]
    output.table(header, map(_mount_row, status["mounts"]))
    for state, meaning in _LEGEND.items():
        output.say(f"  {state.upper():<11}  {meaning}")
    output.say(usage.age(status, asked_at, time.time()))
    for mount in status["mounts"]:
        _remarks(mount)
    output.leftovers(status["leftovers"])
    if status["users"]:
        output.heading("Top owners" if os.geteuid() == 0 else "Yours")
    for group, key in (("users", "uid"), ("workloads", "workload"), ("families", "family")):
        if named := [_owner(row, key) for row in status[group][:_ROWS]]:
            output.paragraph(f"by {key}: {', '.join(named)}", "  ")
    if in_use := [row for row in status["ipc"] if row["used"]]:
        output.heading("SysV and POSIX queues")
        output.table(["RESOURCE", ">USED", ">LIMIT"], map(_ipc_row, in_use))
    output.section("Guard", [f"{status['guard']['state']}: {status['guard']['reason']}"])
    if status["conditions"]:
        output.heading("Active problems")
    for condition in status["conditions"]:
        output.finding(condition, "  ")
    output.section("Warnings from the daemon", status["warnings"])
    output.blind_spots(status["blind_spots"])


@click.command("status")
@options.paths
@options.as_json
def command(paths: tuple[str, ...], as_json: bool) -> None:
    """Show how full each /dev/shm is, and who uses it.

    It also shows what ended jobs have left, the guard, active problems, and what shmguard cannot
    see. If no daemon runs, it looks at the node itself, and cannot know who made a segment.
    It exits with 0 whatever it finds: `check` is for scripts.

    \b
    Examples:
      sudo shmguard status
      shmguard status --json | jq '.mounts[].bytes.orphaned'
    """
    asked_at = time.time()
    status = node.status(options.config_file(), options.socket(), paths)
    output.dump(status) if as_json else _show(status, asked_at)
