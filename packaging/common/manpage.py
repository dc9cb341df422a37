"""Writes shmguard(1) from the commands' own help, so that the two cannot differ."""

import inspect
from collections.abc import Iterable, Iterator
from datetime import datetime

import click

from shmguard.act import fix, guard
from shmguard.cli import GROUPS, shmguard
from shmguard.config import DEFAULT_FILE
from shmguard.paths import SERVICE_SOCKET, SERVICE_STATE_DIR

FILES = {
    DEFAULT_FILE: "The configuration. `shmguard config` checks it.",
    DEFAULT_FILE.with_name("config.d"): "Each *.yaml here is read after it, in name order.",
    SERVICE_STATE_DIR: "The history of incidents.",
    SERVICE_SOCKET: "Where the commands reach the service.",
    guard.DROP_IN: "The guard. It lasts until reboot, `shmguard guard off`, or removal.",
    fix.PERMANENT: "Written by `shmguard fix`. It stays when shmguard is removed.",
    "/usr/share/doc/shmguard": "README.md, CHANGELOG.md, the manual in docs, and examples.",
}


def escaped(line: str) -> str:
    """Also keeps the characters of a command from being typeset, so that it can be pasted."""
    roff = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}
    return r"\&" + "".join(roff.get(character, character) for character in line)


def prose(text: str | None) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text or "").split("\n\n"):
        first, *rest = paragraph.split("\n")
        yield ".PP"
        if first == "\b":  # click's mark for lines that must not be wrapped
            yield from (".nf", *map(escaped, rest), ".fi")
        else:
            yield from map(escaped, (first, *rest))


def terms(pairs: Iterable[tuple[object, str]]) -> Iterator[str]:
    for term, meaning in pairs:
        yield from (".TP", rf"\fB{escaped(str(term))}\fR", escaped(meaning))


def options(context: click.Context) -> Iterator[str]:
    records = (param.get_help_record(context) for param in context.command.params)
    return terms(filter(None, records))


def commands(parent: click.Context, title: str) -> Iterator[str]:
    yield f".SH {escaped(title.upper())}"
    for name in GROUPS[title]:
        command = shmguard.get_command(parent, name)
        assert command
        context = click.Context(command, parent, name)
        yield ".SS " + escaped(" ".join(["shmguard", name, *command.collect_usage_pieces(context)]))
        yield from prose(command.help)
        yield from options(context)
        yield from prose(command.epilog)


def render(version: str, date: datetime) -> str:
    context = click.Context(shmguard, info_name="shmguard")
    lines = (
        f'.TH SHMGUARD 1 {date:%Y-%m-%d} "shmguard {version}" "User Commands"',
        *(".nh", ".ad l"),
        *(".SH NAME", r"shmguard \- guard the shared memory of running jobs"),
        *(".SH SYNOPSIS", r"\fBshmguard\fR \fICOMMAND\fR [\fIOPTIONS\fR]"),
        *(".SH DESCRIPTION", *prose(shmguard.help)),
        *(".SH OPTIONS", *options(context)),
        *terms([("-h, --help", "Show the help of shmguard, or of a command.")]),
        *(line for title in GROUPS for line in commands(context, title)),
        *(".SH FILES", *terms(FILES.items())),
        *(".SH SEE ALSO", r"\fBlogind.conf\fR(5), \fBtmpfs\fR(5), \fBshm_overview\fR(7)"),
    )
    return "\n".join(lines) + "\n"
