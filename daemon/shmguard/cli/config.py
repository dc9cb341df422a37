import os
from pathlib import Path

import click

from shmguard import config
from shmguard.cli import options, output
from shmguard.commands.client import need_daemon
from shmguard.config import sources, writing
from shmguard.errors import ShmguardError


@click.command("config")
@click.option(
    "--candidate",
    type=options.FILE,
    metavar="FILE",
    help="Check a new file together with those in place, before you copy it there.",
)
@click.option(
    "--as",
    "place",
    type=options.FILE,
    metavar="PATH",
    help="Where the candidate will go, such as a file in config.d. [default: the main file]",
)
@options.as_json
def command(candidate: Path | None, place: Path | None, as_json: bool) -> None:
    """Check the configuration, and show every setting.

    It reads installed.yaml, config.yaml and config.d/*.yaml in /etc/shmguard, in that order, and
    checks the TLS files. It exits with 1 if one is bad. With --config it reads that file, and
    the config.d beside it.

    The output is a valid configuration file. A comment says where each value is from, and one
    with none is a default. In --json, durations are in seconds, sizes in bytes, and percentages
    are fractions.

    \b
    Examples:
      shmguard config --candidate new.yaml --as /etc/shmguard/config.d/50-site.yaml
      shmguard config --candidate new.yaml && sudo cp new.yaml /etc/shmguard/config.yaml
    """
    config_file = options.config_file()
    from shmguard.publish.tls import tls_context  # keeps --help quick

    if place and not candidate:
        raise click.UsageError("--as needs --candidate")
    main = config_file or config.DEFAULT_FILE
    new = sources.Candidate(candidate, place or main) if candidate else None
    loaded = config.load(config_file, new)
    for path in sources.ignored(main):
        output.note(f"Warning: {path} is not read, because its name does not end in .yaml or .yml")
    try:
        tls_context(loaded)
    except ShmguardError as error:
        if os.geteuid() == 0 or not isinstance(error.__cause__, PermissionError):
            raise
        output.note(f"Warning: run this as root to check the TLS files: {error}")
    if as_json:
        output.dump(writing.to_json(loaded) | {"origins": writing.origins_to_json(loaded)})
    else:
        click.echo(writing.to_yaml(loaded, origins=True), nl=False)


@click.command("reload")
def reload_command() -> None:
    """Have the daemon read its configuration again.

    If a file is bad, this prints why and exits with 1, and the daemon keeps its old settings.
    A new web.listen_address takes a restart. `systemctl reload shmguard` runs this command.

    \b
    Example:
      sudo shmguard reload
    """
    if options.config_file():
        raise click.UsageError("the daemon reloads the file that it was started with, not --config")
    output.say(f"Reloaded {need_daemon(options.socket()).ask('reload')}.")
