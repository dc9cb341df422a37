import os
import sys
from shutil import get_terminal_size

import click

from shmguard import units
from shmguard.cli import options, output
from shmguard.cli.live.feed import Feed

_PIPE_COLUMNS, _PIPE_LINES = 120, 60


def _interval(words: str) -> float:
    seconds = units.parse_duration(f"{words}s" if words.replace(".", "").isdecimal() else words)
    if not 0.1 <= seconds <= 3600:
        raise ValueError("a duration from 0.1s to 1h")
    return seconds


@click.command("top")
@click.option(
    "--interval",
    "-n",
    type=options.Parsed("duration", _interval),
    default="2s",
    show_default=True,
    help="The time between refreshes, from 0.1s to 1h.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one snapshot as JSON, and exit.")
def command(interval: float, as_json: bool) -> None:
    """Watch mounts, jobs and incidents, live.

    It needs the daemon. Usage and rates are live, but who holds what is as old as the first line
    says. Press r to count that again, and q to quit. A larger terminal shows more.
    If the daemon stops, the screen is marked STALE until it is back.

    Into a pipe it prints one plain screen, 120 columns wide unless COLUMNS is set. NO_COLOR=1
    turns colours off. --json has the keys of `status --json`, `time`, and the latest 20
    `incidents`.

    \b
    Examples:
      sudo shmguard top
      shmguard top --json | jq '.workload_rates'
    """
    feed = Feed(options.socket(), once=not as_json)
    if as_json:
        output.dump(feed.snapshot)
        return
    # Imported late: `--help` and completion load this module, and rich is slow to import.
    from shmguard.cli.live import frame, terminal

    if sys.stdout.isatty() and os.environ.get("TERM", "dumb") not in ("", "dumb", "unknown"):
        terminal.show(feed, interval)
    else:
        width = get_terminal_size((_PIPE_COLUMNS, _PIPE_LINES)).columns
        lines = frame.draw(feed.snapshot, width, _PIPE_LINES)
        click.echo("\n".join(line.plain.rstrip() for line in lines))
