import json
import time

import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands import node
from shmguard.model.records import DEV_SHM, Json
from shmguard.model.spelling import shown
from shmguard.model.spool import Spool
from shmguard.publish import usage

_HEADER = (
    *("SCOPE", "STATE", ">ALLOCATED", ">SIZE", ">UID"),
    *("WORKLOAD", "?IMAGE", "HOLDERS", "FAMILY", "NAME"),
)


def _row(segment: Json) -> list[object]:
    return [
        shown(segment, "scope"),
        segment["state"],
        text.size(segment["allocated_bytes"]),
        text.size(segment["size_bytes"]),
        segment["uid"],
        shown(segment, "workload"),
        segment.get("workload_image" if segment["workload"] else "scope_image"),
        text.listing(segment["holders"], 2) or None,
        segment["family"],
        ("" if segment["mount"] == DEV_SHM else segment["mount"] + "/") + segment["name"],
    ]


def _dump(segments: Spool) -> None:
    """One list, as `output.dump` prints it, but a page at a time."""
    before = "["
    for page in segments.pages():
        click.echo(before + json.dumps(page, indent=2)[1:-2], nl=False)
        before = ","
    click.echo("\n]" if segments else "[]")


@click.command("ls")
@options.paths
@options.as_json
def command(paths: tuple[str, ...], as_json: bool) -> None:
    """List the segments, largest first.

    That includes those which were deleted and still take memory. `shmguard status` explains the
    states. Root sees all segments, and any other user their own.

    \b
    Examples:
      sudo shmguard ls | head
      sudo shmguard ls --json | jq '.[] | select(.state == "unlinked")'
    """
    asked_at = time.time()
    segments, age = node.ls(options.config_file(), options.socket(), paths)
    if as_json:
        _dump(segments)
    else:
        output.table(_HEADER, map(_row, segments))
    # Not on stdout, where each line is a segment. Beside JSON, only as a warning.
    if not (as_json and usage.is_current(age, asked_at)):
        output.note(usage.age(age, asked_at, time.time()))
