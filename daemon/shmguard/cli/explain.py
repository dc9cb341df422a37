import os
import stat
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands import explain
from shmguard.commands.client import find_daemon, load_settings
from shmguard.commands.explain import Given
from shmguard.errors import ShmguardError
from shmguard.explain import archives, logscan, origin
from shmguard.explain.logscan import Sighting
from shmguard.explain.signatures import UNRECOGNISED
from shmguard.model.records import DEV_SHM, Json
from shmguard.model.wording import FOR_ADMINISTRATOR

_LONG_LOG_BYTES = 8 * 2**20


def _with_progress(log: BinaryIO, size: int) -> AbstractContextManager[BinaryIO]:
    if size < _LONG_LOG_BYTES or not sys.stderr.isatty():
        return nullcontext(log)
    from rich import console, progress  # slow to import, and seldom needed

    stderr = console.Console(stderr=True)
    return progress.wrap_file(log, size, description="Reading", console=stderr, transient=True)


def _read(file: Path | None) -> Given:
    """None is standard input."""
    name = str(file or "standard input")
    try:
        with open(file or 0, "rb", closefd=file is not None) as log:
            status = os.fstat(log.fileno())
            with _with_progress(log, status.st_size) as read:
                sighting = logscan.scan(archives.chunks(read, name, output.note))
    except OSError as error:
        raise ShmguardError(f"cannot read {name}: {error.strerror}") from None
    if file is None or not stat.S_ISREG(status.st_mode):
        return Given(sighting)
    return Given(sighting, file=file.absolute(), written_at=status.st_mtime)


def _given(words: tuple[str, ...], file: Path | None, workload: str | None) -> Given:
    if words and file:
        raise click.UsageError("give TEXT or --file, not both")
    if workload == "":
        raise click.BadParameter("expected a workload, such as 4211", param_hint="--workload")
    if workload and not (words or file):  # under srun or ssh, standard input would never end
        return Given(Sighting(UNRECOGNISED), workload, has_log=False)
    if not words and not file and os.isatty(0):
        raise click.UsageError(
            "give a job with --workload, a log with --file, an error as TEXT, or - to paste one"
        )
    if words in ((), ("-",)):
        return replace(_read(None if file == Path("-") else file), workload=workload)
    pasted = " ".join(words)
    sighting = logscan.scan([os.fsencode(pasted)])
    if os.path.isfile(pasted) and not os.path.realpath(pasted).startswith(f"{DEV_SHM}/"):
        output.note(f"{pasted} is taken as text. To read that file, put --file before it.")
    elif not workload and origin.is_workload(pasted):
        return Given(sighting, pasted, has_log=False)
    return Given(sighting, workload)


def _show(result: Json, terminal: Json) -> None:
    title = output.styled(result["symptom"], bold=True)
    if result["symptom"] != UNRECOGNISED:
        word, colour = ("confirmed", "green") if result["confirmed"] else ("unconfirmed", "yellow")
        title += f", cause {output.styled(word, colour)}"
    elif result["job"] and not result["line"]:
        title = output.styled(text.printable(result["job"]["workload"]), bold=True)
    elif result["ask_elsewhere"]:
        title = output.styled(terminal["elsewhere"], bold=True)
    click.echo(title)
    if result["line"]:
        output.paragraph(f"line {result['line_number']}: {result['line']}", "  ")
    output.section("Cause", [result["cause"]])
    output.section("Fix", [terminal["fix"]])
    if "sudo " in terminal["fix"] and not result["ask_elsewhere"] and os.geteuid() != 0:
        output.paragraph(FOR_ADMINISTRATOR, "  ")
    if command := result["ask_elsewhere"]:
        output.say(f"    {command}")  # on one line, to be copied
    output.section("Evidence", [one["message"] for one in terminal["evidence"]])
    output.section("Ruled out", result["ruled_out"])
    if others := terminal["others"]:
        output.heading("Other possible causes")
    for other in others:
        output.paragraph(other["cause"], "  ")
        output.paragraph(f"Fix: {other['advice']}")
    output.blind_spots(result["blind_spots"])


@click.command("explain")
@click.argument("words", metavar="[TEXT | -]", nargs=-1)
@click.option("--file", "-f", type=options.FILE, metavar="LOG", help="A job's log, of any size.")
@options.workload("The job. It needs no log.")
@click.option("--at", type=options.MOMENT, help="When it failed: 2h (ago), or a date and time.")
@click.option("--user", type=options.USER, help="For root: whose job it was.")
@options.state_dir
@options.as_json
def command(
    words: tuple[str, ...],
    file: Path | None,
    workload: str | None,
    at: float | None,
    user: int | None,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    """Go from a job's error to its cause and fix.

    Takes a job's id, its log, an error or a segment's name, and compares it with this node's
    history and present state. On a machine that did not run the job, it tells how to ask the
    one that did.

    A log may be plain, gzip, bzip2 or xz. With no TEXT, --file or --workload it reads a pipe. A
    time with no zone is taken as this node's, so give --at if the job ran in another. A user
    other than root learns only of their own jobs. It exits with 0 whenever it has an answer,
    confirmed or not.

    \b
    Examples:
      shmguard explain 4211
      shmguard explain --file slurm-4211.out
      shmguard explain torch_5140_2871150934_88
      sudo shmguard explain --user alice --at "2026-03-14 03:12" "Bus error"
      kubectl logs trainer-0 | shmguard explain --workload ml/trainer-0 --json -
    """
    socket = options.socket()
    if at is not None and not 0 < at < time.time() + 86400:
        raise click.BadParameter("expected a time in the past", param_hint="--at")
    if user is not None and os.geteuid() not in (0, user):
        raise ShmguardError("only root can ask about another user's job")
    settings, given = load_settings(options.config_file(), socket), _given(words, file, workload)
    if at:
        given = replace(given, sighting=replace(given.sighting, time=at))
    result = explain.answer(settings, given, user, find_daemon(socket), state_dir)
    terminal = result.pop("terminal")
    output.dump(result) if as_json else _show(result, terminal)
