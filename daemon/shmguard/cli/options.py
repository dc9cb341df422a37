"""Options that several commands share."""

import pwd
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from shmguard import text, units

F = TypeVar("F", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg]  # not generic in older click
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(f"expected {error}, got {value!r}", param, ctx)


def _uid(user: str) -> int:
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        raise ValueError("a known user's name, or a uid") from None


def _moment(when: str) -> float:
    try:
        return time.time() - units.parse_duration(when.removesuffix("ago"))
    except ValueError:
        try:
            return text.epoch(when)
        except ValueError:
            raise ValueError("a duration such as 2h, or a time such as 2026-03-01 14:00") from None


SIZE = Parsed("size", units.parse_size)
DURATION = Parsed("duration", units.parse_duration)
USER = Parsed("user", _uid)
MOMENT = Parsed("when", _moment)
FILE = click.Path(path_type=Path, readable=False)


def one_of(choices: Iterable[str]) -> Any:
    return click.Choice(list(map(str, choices)), case_sensitive=False)


def _remember(context: click.Context, option: click.Parameter, path: Path | None) -> None:
    context.meta[str(option.name)] = path


def add_common(command: click.Command) -> None:
    """The two options that every command has. `config_file` and `socket` give their values."""
    option = partial(click.option, type=FILE, callback=_remember, expose_value=False)
    config_help = "The configuration. [default: /etc/shmguard/config.yaml]"
    socket_help = "The daemon's query socket. [default: the service's, or your own daemon's]"
    option("--config", metavar="FILE", help=config_help)(command)
    option("--socket", metavar="PATH", help=socket_help)(command)


def config_file() -> Path | None:
    return click.get_current_context().meta.get("config")


def socket() -> Path | None:
    return click.get_current_context().meta.get("socket")


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
paths = click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="DIR",
    help="Only this directory. A container's or job's own is /proc/PID/root/dev/shm. Repeatable.",
)
state_dir = click.option(
    "--state-dir",
    type=FILE,
    metavar="DIR",
    help="Where the history is, if no daemon runs. [default: the service's, and your own]",
)
since = click.option(
    "--since", type=MOMENT, help="A duration such as 12h, or a local date and time."
)
apply = click.option("--apply", is_flag=True, help="Make the changes. The default is a dry run.")


def workload(purpose: str) -> Callable[[F], F]:
    forms = "A job id, NAMESPACE/POD, a container's name or id, or a unit's name."
    return click.option("--workload", help=f"{purpose} {forms}")
