"""What `top` and the status page both work out from a mount's JSON before they draw it."""

from collections.abc import Iterable

from shmguard import text
from shmguard.model import spelling
from shmguard.model.records import HOST, Json, State

UNCOUNTED = "uncounted"
MEANINGS = {
    State.HELD: "open or mapped",
    State.UNLINKED: "deleted, still open",
    State.IDLE: "not open",
    State.ORPHANED: "its job has ended",
    State.UNEXPLAINED: "no file found",
    UNCOUNTED: "too new",
}


def fullness(mount: Json) -> float:
    """A mount with no limit is never full."""
    return float(mount["used_bytes"] / mount["size_bytes"]) if mount["size_bytes"] else 0.0


def percent(mount: Json) -> str:
    return f"{fullness(mount):.0%}" if mount["size_bytes"] else "-"


def fullest_first(mounts: Iterable[Json]) -> list[Json]:
    return sorted(mounts, key=lambda m: (-fullness(m), -m["used_bytes"], m["scope"] != HOST))


def owner(mount: Json) -> str:
    return str(spelling.shown(mount, "scope"))


def by_state(mount: Json) -> dict[str, int]:
    """Usage is live, but the bytes in each state are as old as the last count of holders."""
    return {**mount["bytes"], UNCOUNTED: max(0, mount["used_bytes"] - sum(mount["bytes"].values()))}


def shares(mount: Json) -> dict[str, float]:
    """Each state's part of a bar. Together they are as long as the live usage."""
    used, sizes = mount["used_bytes"], by_state(mount)
    filled = used / max(mount["size_bytes"], used, 1)
    return {state: filled * size / max(sum(sizes.values()), 1) for state, size in sizes.items()}


def pace(mount: Json) -> str:
    left = mount["seconds_until_full"]
    return f", full in {text.span(max(1, left))} at this pace" if left else ""


def others(mounts: list[Json]) -> str:
    used = text.size(sum(mount["used_bytes"] for mount in mounts))
    return f"{len(mounts)} more, none fuller, with {used} in use"


def counted(status: Json, now: float) -> str:
    if not status["census_time"]:
        return "holders not counted yet"
    return f"holders counted {text.span(max(0, now - text.epoch(status['census_time'])))} ago"


def is_current(status: Json, asked_at: float) -> bool:
    began = status["census_start_time"]
    return began is not None and text.epoch(began) >= asked_at - 0.001


def age(status: Json, asked_at: float, now: float) -> str:
    """For a command that has asked for a new count."""
    if not status["census_time"]:
        return "Segments are not counted yet. Try again in a moment."
    ago = text.span(max(0, now - text.epoch(status["census_time"])))
    if is_current(status, asked_at):
        return f"Segments were counted {ago} ago."
    return f"Segments were counted {ago} ago. Later changes are not yet known."


def ceiling(mount: Json) -> int:
    """The top of a plot. Against the size, most of a large mount's life would be a flat line."""
    above_peak = 1 << int(max(mount["peak_used_bytes"], 2**19)).bit_length()
    return min(above_peak, mount["size_bytes"] or above_peak)
