from pathlib import Path

import click

from shmguard.cli import options
from shmguard.commands import drain


@click.command("drain")
@click.option("--reason", required=True, help="The finding, for sinfo -R.")
@click.option("--job", type=int, help="The job that the prolog is about to refuse.")
@click.argument("check_options", nargs=-1)
@options.common
def command(
    reason: str,
    job: int | None,
    check_options: tuple[str, ...],
    config_file: Path | None,
    socket: Path | None,
) -> None:
    """Drain this Slurm node until it is fit, from a hook.

    It starts shmguard-resume.service, which releases the job if Slurm holds it, and resumes the
    node once `shmguard check --lasting CHECK_OPTIONS` passes. Someone else's drain is left alone.

    \b
    Example, in Slurm's Prolog:
      shmguard drain --reason "/dev/shm is full" --job "$SLURM_JOB_ID" -- --need 8G
    """
    given = {"--config": config_file, "--socket": socket}
    common = [f"{flag}={path.absolute()}" for flag, path in given.items() if path]
    drain.drain(reason, job, [*check_options, *common])
