import click

from shmguard.cli import options, output
from shmguard.commands import drain


@click.command("drain")
@click.option("--reason", required=True, help="The finding, for sinfo -R.")
@click.option("--job", type=int, help="The job that the prolog is about to refuse.")
@click.argument("check_options", nargs=-1)
def command(reason: str, job: int | None, check_options: tuple[str, ...]) -> None:
    """Drain this Slurm node until it is fit, from a hook.

    It starts shmguard-resume.service, which releases the job if Slurm holds it, and resumes the
    node once `shmguard check --lasting CHECK_OPTIONS` passes. Someone else's drain is left alone.

    \b
    Example, in Slurm's Prolog:
      shmguard drain --reason "/dev/shm is full" --job "$SLURM_JOB_ID" -- --need 8G
    """
    given = {"--config": options.config_file(), "--socket": options.socket()}
    common = [f"{flag}={path.absolute()}" for flag, path in given.items() if path]
    drain.drain(reason, job, [*check_options, *common])


@click.command("resume")
@click.option("--wait", is_flag=True, help="Go on until the node is back and no job is held.")
def resume_command(wait: bool) -> None:
    """Resume this Slurm node, if shmguard drained it and it is fit.

    It also releases the jobs that Slurm holds because shmguard's prolog refused them.
    shmguard-resume.service and the health check run this for you. It exits with 1 if the node
    is still unfit.

    \b
    Example:
      sudo shmguard resume
    """
    drain.resume(output.say, wait=wait)
