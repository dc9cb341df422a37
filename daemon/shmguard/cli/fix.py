import sys

import click

from shmguard.cli import options, output
from shmguard.commands import fix
from shmguard.commands.client import load_settings

_LABELS = {"planned": "Would do", "done": "Done", "refused": "Will not do", "failed": "Failed"}


@click.command("fix")
@click.option(
    "--only",
    multiple=True,
    type=options.one_of(fix.REPAIRS),
    help="Make only this repair. Repeatable.",
)
@options.paths
@click.option("--size", type=options.SIZE, help="Resize the mount to this, such as 256G.")
@options.apply
@options.as_json
def command(
    only: tuple[str, ...], paths: tuple[str, ...], size: int | None, apply: bool, as_json: bool
) -> None:
    """Repair a mount's mode or size, or turn RemoveIPC off.

    It changes only what --only or --size names. With neither, it repairs the mode, and says so
    if logouts delete shared memory. --apply needs root, and exits with 1 if a repair is not made.

    \b
    mode       sets the mount's mode to 1777, until it is next mounted
    size       resizes it to --size, until it is next mounted
    removeipc  stops logind's deletions at logout, also after a reboot

    For the node's own mount, it prints the line for /etc/fstab that keeps a size over a reboot.
    To resize a container's mount takes Linux 5.2. With --path, logind is left alone. After
    removeipc nothing cleans up at a logout, not the guard either.

    \b
    Examples:
      sudo shmguard fix
      sudo shmguard fix --only mode --apply
      sudo shmguard fix --only size --size 256G --apply
      sudo shmguard fix --only size --size 8G --path /proc/4211/root/dev/shm --apply
    """
    config_file, socket = options.config_file(), options.socket()
    if only and (fix.SIZE in only) != (size is not None):
        raise click.UsageError("--only size and --size go together")
    if paths and fix.REMOVE_IPC in only:
        raise click.UsageError("--only removeipc concerns the whole node, and takes no --path")
    load_settings(config_file, socket)  # it needs none, but a bad file is named by every command
    repairs, no_logind = fix.plan(paths, only, size)
    results = [fix.carry_out(repair, socket, apply=apply) for repair in repairs]
    if as_json:
        output.dump({"applied": apply, "repairs": results})
    else:
        if no_logind:
            output.say(f"RemoveIPC is left alone: {no_logind}.")
        for result in results:
            output.say(f"{_LABELS[result['outcome']]}: {result['what']}")
            output.paragraph(result["note"])
            if result["fstab_line"]:  # never wrapped, so that it can be copied
                output.say(f"    {result['fstab_line']}")
        if not results:
            output.say("Nothing to fix.")
        elif any(result["outcome"] == "planned" for result in results):
            output.say("A dry run. --apply makes the changes.")
    if apply and any(result["outcome"] != "done" for result in results):
        sys.exit(1)
