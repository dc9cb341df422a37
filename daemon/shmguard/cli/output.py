"""Prints for people and for programs. Every name passes through `text.printable`."""

import json
import os
import textwrap
from collections.abc import Iterable, Sequence
from itertools import compress
from shutil import get_terminal_size

import click

from shmguard import text
from shmguard.model.kinds import needs_action
from shmguard.model.plain import Json

COLOURS = {"info": "cyan", "warning": "yellow", "critical": "red"}

_MOST_LEFTOVERS = 5


def styled(words: str, colour: str | None = None, *, bold: bool = False) -> str:
    """click drops the colour again when the output is not a terminal."""
    return words if os.environ.get("NO_COLOR") else click.style(words, fg=colour, bold=bold)


def say(words: str = "") -> None:
    click.echo(text.printable(words))


def note(words: str) -> None:
    click.echo(text.printable(words), err=True)


def heading(words: str) -> None:
    click.echo("\n" + styled(words, bold=True))


def dump(value: object) -> None:
    """Programs rely on this: what is unknown or does not apply is null, but a list never is."""
    click.echo(json.dumps(value, indent=2))


def dump_line(value: object) -> None:
    click.echo(json.dumps(value))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" aligns its column to the right.

    One that starts with "?" is left out, with its column, if no row has a value there.
    """
    rows = list(rows)
    kept = [name[0] != "?" or any(row[n] for row in rows) for n, name in enumerate(header)]
    header, rows = list(compress(header, kept)), [list(compress(row, kept)) for row in rows]
    cells = [[name.lstrip(">?") for name in header]]
    cells += [["-" if cell is None else text.printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if name.startswith(">") else cell.ljust(width)
            for cell, width, name in zip(row, widths, header, strict=True)
        ).rstrip()
        for row in cells
    ]
    click.echo("\n".join([styled(lines[0], bold=True), *lines[1:]]))


def paragraph(words: str, indent: str = "    ") -> None:
    """Wrapped for a terminal, and one line for a pipe, where grep may be reading."""
    width = get_terminal_size().columns if os.isatty(1) else 10**6
    options = {"break_long_words": False, "break_on_hyphens": False}
    wrapper = textwrap.TextWrapper(width, indent, indent, **options)  # type: ignore[arg-type]
    click.echo(wrapper.fill(text.printable(words)))


def finding(item: Json, prefix: str = "") -> None:
    click.echo(f"{prefix}{styled(item['severity'], COLOURS[item['severity']])} {item['kind']}")
    paragraph(item["message"])
    if needs_action(item):
        paragraph(f"Fix: {item['advice']}")


def leftovers(found: Sequence[Json]) -> None:
    if found:
        heading("Left by jobs that have ended")
    for one in found[:_MOST_LEFTOVERS]:
        paragraph(one["message"], "  ")
        paragraph(one["advice"])
    if found[_MOST_LEFTOVERS:]:
        say(f"  And {len(found) - _MOST_LEFTOVERS} more. --json lists them.")


def section(title: str, paragraphs: Sequence[str]) -> None:
    """Prints nothing if there are no paragraphs."""
    if paragraphs:
        heading(title)
    for words in paragraphs:
        paragraph(words, "  ")


def blind_spots(found: Sequence[str]) -> None:
    section("Cannot see", found)
