from pathlib import Path

import click

from shmguard.cli import options, output
from shmguard.commands import drain


@click.command("resume")
@click.option("--wait", is_flag=True, help="Go on until the node is back and no job is held.")
@options.common
def command(wait: bool, config_file: Path | None, socket: Path | None) -> None:
    """Resume this Slurm node, if shmguard drained it and it is fit.

    It also releases the jobs that Slurm holds because shmguard's prolog refused them.
    shmguard-resume.service and the health check run this for you.

    \b
    Example:
      sudo shmguard resume
    """
    drain.resume(output.say, wait=wait)
