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
    help="The time between refreshes.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one snapshot as JSON.")
def command(interval: float, as_json: bool) -> None:
    """Watch mounts, workloads, processes and incidents, live.

    It needs the daemon. q quits, and r counts again which process holds what. If the output is
    not a terminal, it prints one plain screen and exits.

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
