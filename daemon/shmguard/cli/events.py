import json
from collections.abc import Iterable
from pathlib import Path

import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands import changes, events
from shmguard.commands.client import find_daemon, need_daemon
from shmguard.model import spelling
from shmguard.model.kinds import Kind
from shmguard.model.records import Json


def _show(incident: Json, names: events.Names) -> None:
    output.finding(incident | {"message": changes.message(incident)}, incident["time"] + " ")
    # That kind says so in its message.
    if incident["requested_by"] and incident["kind"] != Kind.CHANGE_STARTED:
        output.paragraph(f"Requested by {incident['requested_by']}.")
    for page in names:
        click.echo("\n".join(f"      {text.printable(name)}" for name in page))


def _dump_line_with_names(incident: Json, names: events.Names) -> None:
    """Written in pieces, so that the names are never all in memory."""
    click.echo(json.dumps(incident).removesuffix("}") + ', "names": [', nl=False)
    for number, page in enumerate(names):
        click.echo((", " if number else "") + json.dumps(page)[1:-1], nl=False)
    click.echo("]}")


def _dump_with_names(found: Iterable[tuple[Json, events.Names]]) -> None:
    click.echo("[")
    for number, (incident, names) in enumerate(found):
        click.echo("," if number else " ", nl=False)
        _dump_line_with_names(incident, names)
    click.echo("]")


@click.command("events")
@options.since
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    type=options.one_of(Kind),
    help=f"Only this kind. Repeatable. One of: {', '.join(Kind)}.",
)
@click.option("--user", type=options.USER, help="Only those that affected this user.")
@options.workload("Only those that affected this workload.")
@click.option("--names", is_flag=True, help="List all the segments of each incident.")
@click.option("--follow", "-f", is_flag=True, help="Wait for new ones. JSON is one a line.")
@options.state_dir
@options.as_json
def command(
    since: float | None,
    kinds: tuple[str, ...],
    user: int | None,
    workload: str | None,
    names: bool,
    follow: bool,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    """Show past incidents and changes, oldest first.

    Root sees the latest 10,000, and any other user the latest 500 of their own. If no daemon
    runs, it reads the history from disk, which for the service's takes root.

    A change that shmguard made is shown once, as its result. One with no result is marked
    "Under way" or "Interrupted". --json has both records of a change, its start and its result,
    with the same `change` id. --kind change_started lists the starts.

    \b
    Examples:
      sudo shmguard events --since 12h --kind ipc_purge
      sudo shmguard events --kind reaped --names
      shmguard events --workload 4211 --follow
    """
    socket = options.socket()
    selection = events.Selection(since or 0, kinds, user, workload)
    files: list[Path] = []
    if daemon := need_daemon(socket) if follow else find_daemon(socket):
        found = events.from_daemon(daemon, selection, names=names, follow=follow, once=not as_json)
    else:
        files = events.history_files(state_dir)
        output.note(f"No daemon answers. Reading {text.listing(files)}.")
        found = events.from_files(files, selection, once=not as_json)
    # The wait for a new one may never end, so this is asked first.
    if workload and not events.is_known(daemon, files, workload):
        output.note(spelling.unknown(workload))
    if not as_json:
        incident = None
        for incident, pages in found:
            _show(incident, pages if names else ())
        if incident is None:
            output.note("No incidents.")
    elif follow:
        for incident, pages in found:
            _dump_line_with_names(incident, pages) if names else output.dump_line(incident)
    elif names:
        _dump_with_names(found)
    else:
        output.dump([incident for incident, _ in found])
