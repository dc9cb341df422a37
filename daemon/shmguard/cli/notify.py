import click

from shmguard.cli import options, output
from shmguard.commands import notify


@click.command("notify")
def command() -> None:
    """Tell a Slurm job's owner of its incidents, from the epilog.

    The cause and the fix go to the end of the job's error output, written as the job's user, and
    one line to its AdminComment. For a job with no incident, Slurm is not called at all.

    \b
    Example, in Slurm's Epilog:
      timeout 30 shmguard notify || true
    """
    for done in notify.run(options.socket()):
        output.say(done)
