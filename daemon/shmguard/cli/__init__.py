"""The command line: a module for each command or pair of commands, imported when it is run."""

import atexit
import gc
import io
import logging
import signal
import sys
from functools import cache
from importlib import import_module

import click

from shmguard import __version__, text
from shmguard.cli import options
from shmguard.errors import ShmguardError
from shmguard.publish.protocol import MismatchError

GROUPS = {
    "Everyday commands": ("status", "top", "explain", "events", "report", "check"),
    "A closer look": ("ls", "peaks", "trace", "sweeps"),
    "Changing the node": ("reap", "fix", "guard"),
    "Setting up": ("config", "reload", "run", "install", "uninstall"),
    "For Slurm's hooks": ("notify", "drain", "resume"),
}
COMMANDS = tuple(name for names in GROUPS.values() for name in names)
_EXITS = "It exits with 1 if it fails, with 2 on wrong usage, and with 130 on Ctrl-C."
_MODULES = {"resume": "drain", "reload": "config", "uninstall": "install"}  # if not their own


@cache
def _load(name: str) -> click.Command:
    members = vars(import_module(f"shmguard.cli.{_MODULES.get(name, name)}")).values()
    (command,) = (one for one in members if isinstance(one, click.Command) and one.name == name)
    options.add_common(command)
    command.short_help = str(command.help).partition("\n")[0]  # click's own would be cut off
    command.epilog = command.epilog or _EXITS
    return command


class _Warnings(logging.Handler):
    """Prints after the result, because hooks take the first line of both streams as the verdict."""

    def emit(self, record: logging.LogRecord) -> None:
        line = text.printable(f"Warning: {record.getMessage()}")
        context = click.get_current_context()
        if line not in context.meta:  # `check --lasting` asks the daemon three times
            context.meta[line] = context.call_on_close(lambda: click.echo(line, err=True))


class _Commands(click.Group):
    """Imports a command only when it is run: `check` must be quick, and the daemon small."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), str(_load(n).short_help)) for n in names])

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except (ShmguardError, MismatchError) as error:
            raise click.ClickException(text.printable(str(error))) from None
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


@click.group("shmguard", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def shmguard() -> None:
    """Keeps running jobs' shared memory safe, and names whoever removes or hoards it.

    `shmguard COMMAND --help` explains a command. Root sees everything. Any other user sees the
    node's totals, and only the segments and incidents that are theirs.

    \b
    Examples:
      shmguard status                  how full each /dev/shm is, and who uses it
      shmguard explain --file job.log  from a job's error to its cause
      shmguard report --month last     what shared memory cost
      eval "$(_SHMGUARD_COMPLETE=bash_source shmguard)"   completion (or zsh_, fish_)
    """


def main() -> None:
    # Imports make many objects and little garbage, and an exit need not look for any.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    logging.getLogger("shmguard.commands.client").addHandler(_Warnings())
    shmguard(prog_name="shmguard")
