import os

import click

from shmguard.cli import options, output
from shmguard.commands.client import need_daemon


@click.command("notify")
@click.option("--task", is_flag=True, help="From the TaskEpilog: only print this job's notices.")
def command(task: bool) -> None:
    """Tell a job's owner of its incidents, from the epilog.

    The cause and the fix go to the end of the job's error output, written as the job's user, and
    one line to its AdminComment. For a job with no incident, Slurm is not called at all.
    It needs the daemon, and root unless you give --task.

    \b
    Example, in Slurm's Epilog:
      timeout 30 shmguard notify || true
    """
    if task:
        lines = need_daemon(options.socket()).stream("task_notices", pid=os.getpid())
    else:
        from shmguard.commands import notify  # a task would pay for it in time and memory

        lines = notify.run(options.socket())
    for line in lines:
        output.say(line)
