import csv
import socket
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import click

from shmguard import clock, text
from shmguard.cli import options, output
from shmguard.commands import events, report
from shmguard.commands.client import find_daemon, load_settings
from shmguard.model.records import HOST, Json
from shmguard.model.spelling import shown

_COLUMNS = (
    *(("lost", key) for key in ("jobs", "gpu_hours", "stuck_gpu_hours")),
    *((name, key) for name in ("saved", "preventable") for key in ("jobs", "gpu_hours")),
    *(("exposed", key) for key in ("jobs", "failed")),
)
_HEADER = ">LOST,>GPU-H,>STUCK GPU-H,>SAVED,>GPU-H,>PREVENTABLE,>GPU-H,>EXPOSED"
_WAIT_SECONDS = 2


def _hours(hours: float) -> str:
    return "<0.1" if 0 < hours < 0.05 else f"{hours:.1f}"


def _amount(part: Json) -> str:
    return f"{text.plural(part['jobs'], 'job')}, {_hours(part['gpu_hours'])} GPU-hours"


def _size(one: Json) -> str:
    has, peak, wanted = (one[f"{key}_bytes"] for key in ("size", "peak", "recommended_size"))
    where = one["mount"] if one["scope"] == HOST else f"{one['mount']} of {shown(one, 'scope')}"
    if one["ceiling"] == "size":
        return f"{where} ran out at {text.size(has)}. It should have {text.size(wanted)}."
    told = f"{where} had {text.size(has) if has else 'no limit'}, and peaked at {text.size(peak)}."
    return f"{told} " + (
        f"It should have {text.size(wanted)}." if 0 < has < wanted else "That is enough."
    )


def _row(group: Json) -> list[object]:
    cells = (_hours(group[a][b]) if "hours" in b else group[a][b] for a, b in _COLUMNS[:-1])
    return [group["name"], *cells]


def _show(found: Json) -> None:
    whose = "" if found["uid"] is None else ", your jobs only"
    output.say(f"{found['node']}{whose}, from {found['since'][:16]}Z to {found['until'][:16]}Z.")
    if found["recorded_since"] > found["since"]:
        output.say(f"Nothing is recorded from before {found['recorded_since'][:16]}Z.")
    lost, exposed = found["lost"], found["exposed"]
    output.say()
    output.say(f"Lost         {_amount(lost)}")
    if stuck := lost["stuck_gpu_hours"]:
        hung = text.plural(lost["stuck_jobs"], "job")
        output.say(f"               {_hours(stuck)} of those GPU-hours by {hung} stuck in exit")
    for name in ("saved", "preventable"):
        output.say(f"{name.title():<13}{_amount(found[name])}")
        for one in found[name]["remedies"]:
            how = f"with `{one['line']}`" if "line" in one else f"by {one['remedy']}"
            output.say(f"               {_amount(one)} {how}")
    failed = f". {exposed['failed']} failed, perhaps for another reason" * bool(exposed["failed"])
    output.say(f"Exposed      {text.plural(exposed['jobs'], 'job')}{failed}")
    if found["groups"]:
        output.say()
        output.table((found["by"].upper(), *_HEADER.split(",")), map(_row, found["groups"]))
    output.section("Size", list(map(_size, found["sizes"])))
    output.blind_spots(found["blind_spots"])


def _cell(name: str | None) -> str:
    """A spreadsheet would run a name that begins like a formula."""
    name = text.printable(name or "")
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _write_csv(found: Json) -> None:
    writer, by = csv.writer(sys.stdout, lineterminator="\n"), found["by"]
    size = max(
        (s["recommended_size_bytes"] for s in found["sizes"] if s["scope"] == HOST), default=""
    )
    same = {key: found[key] for key in ("node", "since", "until")}
    writer.writerow(
        [*same, *[by] * bool(by), *map("_".join, _COLUMNS), "turn_on", "recommended_size_bytes"]
    )
    for one in found["groups"] if by else [found]:
        figures = (f"{one[a][b]:f}" if "hours" in b else one[a][b] for a, b in _COLUMNS)
        lines = "; ".join(remedy["line"] for remedy in one["preventable"]["remedies"])
        writer.writerow(
            [*same.values(), *[_cell(one.get("name"))] * bool(by), *figures, lines, size]
        )


def _month(words: str) -> tuple[float, float]:
    """Its start and end, in local time."""
    if words.lower() == "last":
        words = f"{date(*time.localtime(clock.wall())[:2], 1) - timedelta(days=1):%Y-%m}"
    try:
        first = date.fromisoformat(f"{words}-01")
        return text.epoch(str(first)), text.epoch(f"{first + timedelta(days=31):%Y-%m}-01")
    except (ValueError, OverflowError):
        raise ValueError("last, or a month such as 2026-03") from None


@click.command("report")
@click.option("--month", type=options.Parsed("month", _month), help="Such as 2026-03, or last.")
@options.since
@click.option("--until", type=options.MOMENT, help="The same, for the period's end. [default: now]")
@click.option("--by", type=options.one_of(report.GROUPS), help="Add a row for each.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV. Each row names its node.")
@options.state_dir
@options.as_json
def command(
    month: tuple[float, float] | None,
    since: float | None,
    until: float | None,
    by: str | None,
    as_csv: bool,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    """Show the jobs and GPU-hours lost and saved.

    It covers this node, for the last 30 days unless you set a period. The node keeps 90 days, or
    what history.max_age says. Root sees all jobs, and any other user their own. If no daemon
    runs, it reads the history from disk, which takes root.

    \b
    Lost         failed soon after a fault of shared memory hit it
    Saved        needed what the guard or a remedy had kept for it
    Preventable  lost, and a setting that is off would have saved it
    Exposed      met a fault, with no evidence that it was lost or saved

    A job can change the account that it shows, so do not bill by it.

    \b
    Examples:
      sudo shmguard report --since 30d --by account
      sudo shmguard report --month last --by user --csv
    """
    if as_csv and as_json:
        raise click.UsageError("give only one of --csv and --json")
    if month and (since or until):
        raise click.UsageError("--month takes the place of --since and --until")
    since, until = month or (since, until)
    if since and since > (until or clock.wall()):
        raise click.UsageError("--since must be before the period's end")
    request: Json = {"since": since, "until": until, "by": by}
    if daemon := find_daemon(options.socket()):
        found = daemon.ask("report", wait=_WAIT_SECONDS, **request)
    else:
        file = events.history_files(state_dir)[0]
        output.note(f"No daemon answers. Reading {file}.")
        config = load_settings(options.config_file(), options.socket())
        with events.reading(file) as history:
            found = report.make(history, config, request, None) | {"blind_spots": []}
    found = {"node": socket.gethostname(), **found}
    (output.dump if as_json else _write_csv if as_csv else _show)(found)
