import os
import sys
from pathlib import Path

import click

from shmguard.cli import options
from shmguard.config import parse_address
from shmguard.linux import libc
from shmguard.paths import SERVICE_SOCKET
from shmguard.watch.named import checked_paths


@click.command("run")
@options.paths
@click.option(
    "--web.listen-address",
    "listen",
    type=options.Parsed("host:port", parse_address),
    help="Where to serve metrics. Overrides web.listen_address.",
)
@click.option(
    "--state-dir",
    type=options.FILE,
    metavar="DIR",
    help="Where to keep the history and the last accepted configuration. "
    "[default: ~/.local/state/shmguard]",
)
@click.option(
    "--backend",
    type=options.one_of(["auto", "fanotify", "inotify"]),
    default="auto",
    help="The source of file events. Only fanotify sees who removes a segment.",
)
@click.option(
    "--log-format",
    type=options.one_of(["text", "json", "journal"]),
    default="text",
    help="json writes one object a line to standard output.",
)
def command(
    paths: tuple[str, ...],
    listen: tuple[str, int] | None,
    state_dir: Path | None,
    backend: str,
    log_format: str,
) -> None:
    """Run the daemon in the foreground.

    With no configuration it only observes. Without root it cannot see what other users hold.
    SIGHUP or `shmguard reload` reloads the configuration.

    \b
    Examples:
      sudo shmguard run
      shmguard run --web.listen-address 127.0.0.1:10078 --log-format json
    """
    from shmguard.service.daemon import Daemon, Options  # keeps --help quick

    config_file, socket = options.config_file(), options.socket()
    # The service has its directories made for it, and sets a tighter mask.
    if socket != SERVICE_SOCKET:
        os.umask(0o022)
    # A busy census must hand the interpreter back to the event loop sooner than by default.
    sys.setswitchinterval(0.001)
    libc.use_one_heap()
    directories = checked_paths(paths)
    Daemon(Options(config_file, directories, listen, socket, state_dir, backend, log_format)).run()
