import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands.client import need_daemon
from shmguard.model.records import Json
from shmguard.model.spelling import shown

_HEADER = (
    *("SCOPE", "MOUNT", "WORKLOAD", "HOUR", ">PEAK", ">SIZE", ">RECOMMENDED"),
    *("?STOPPED BY", "?SLURM", "?IMAGE"),
)
_CEILINGS = {"size": "mount's size", "memory_limit": "memory limit", "quota": "quota"}


def _mem(peak: Json) -> str | None:
    total, extra = peak["slurm_mem_bytes"], peak["slurm_mem_extra_bytes"]
    if total:
        return f"--mem={-(-total // 2**20)}M"
    return f"--mem +{extra // 2**20}M" if extra else None


def _row(peak: Json) -> list[object]:
    return [
        shown(peak, "scope"),
        peak["mount"],
        shown(peak, "workload"),
        peak["hour"][:13],
        (">= " if peak["ceiling"] else "") + text.size(peak["bytes"]),
        *(text.size(peak[key]) for key in ("size", "recommended_size_bytes")),
        _CEILINGS.get(peak["ceiling"]),
        _mem(peak),
        peak.get("workload_image") or peak.get("scope_image"),
    ]


def _demand(peak: Json) -> tuple[int, int, bool]:
    """An hour in which a large request was refused counts for more than a higher peak."""
    return peak["recommended_size_bytes"], peak["bytes"], bool(peak["ceiling"])


@click.command("peaks")
@options.since
@options.as_json
def command(since: float | None, as_json: bool) -> None:
    """Show each job's peak usage, and a size that fits.

    It lists the highest hour of each mount and of each workload on it, from the latest 10,000
    hourly peaks. For a Slurm job it also says what to give --mem. A mount's size is a ceiling,
    and costs no memory until it is used. It needs the daemon.

    \b
    Example:
      sudo shmguard peaks --since 7d
    """
    hours = need_daemon(options.socket()).stream("peaks", since=since or 0)
    highest: dict[object, Json] = {}
    for peak in sorted(hours, key=_demand, reverse=True):
        key = peak["mount"], peak["scope"], peak["workload"]
        highest.setdefault(key, peak | {"workload": peak["workload"] or None})
    rows = list(highest.values())
    if as_json:
        output.dump(rows)
        return
    output.table(_HEADER, map(_row, rows))
    if any(peak["ceiling"] for peak in rows):
        output.say(
            ">= marks a lower bound: usage hit a ceiling, and the work may have needed more."
        )
    if any(peak["slurm_mem_extra_bytes"] and not peak["slurm_mem_bytes"] for peak in rows):
        output.say(
            "Shared memory counts against --mem. +N is what to add to the job's other memory."
        )
