from typing import Any

import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands import ask_reap
from shmguard.commands.client import load_settings
from shmguard.model import spelling
from shmguard.model.order import Order
from shmguard.model.plain import Json


def _row(orphan: Json) -> list[object]:
    scope, workload = (spelling.shown(orphan, key) for key in ("scope", "workload"))
    return [scope, text.size(orphan["allocated_bytes"]), orphan["uid"], workload, orphan["name"]]


def _show(report: Json, workload: str | None, noun: str) -> None:
    orphans = report["orphans"]
    # Not as a note: an epilog logs those, and most jobs leave nothing by which to know them.
    if workload and report.get("workload", workload) is None:
        output.say(f"No orphans. {spelling.unknown(workload)}")
        output.say("A workload that has ended is known only for as long as it has segments left.")
        return
    if not orphans:
        output.say("Nothing is due for removal." if report["leftovers"] else "No orphans.")
        return
    output.table(["SCOPE", ">ALLOCATED", ">UID", "WORKLOAD", "NAME"], map(_row, orphans))
    for orphan in orphans:
        if orphan["kept_because"]:
            output.say(f"Kept {orphan['name']}: {orphan['kept_because']}.")
    if report["applied"]:
        removed = text.plural(sum(orphan["removed"] for orphan in orphans), noun)
        output.say(f"Removed {removed}, and freed {text.size(report['freed_bytes'])}.")
    else:
        size = text.size(sum(orphan["allocated_bytes"] for orphan in orphans))
        output.say(f"A dry run. --apply removes {text.plural(len(orphans), noun)} ({size}).")


@click.command("reap")
@options.paths
@click.option("--user", "uid", type=options.USER, help="Only this user's.")
@options.workload("Only what this ended job left, without waiting for leaks.min_age.")
@click.option(
    "--force",
    is_flag=True,
    help="With --workload: treat the job as ended even if it has processes. What they hold stays.",
)
@click.option(
    "--now",
    is_flag=True,
    help="Do not wait for leaks.min_age. What is shared or was left on purpose still waits.",
)
@click.option(
    "--own-files",
    is_flag=True,
    help="With --workload: also the user's data that this job made and no other has opened.",
)
@click.option(
    "--min-age", type=options.DURATION, help="Overrides leaks.min_age. With 0, nothing waits."
)
@options.apply
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **asked: Any) -> None:
    """List or delete what ended jobs have left behind.

    It takes orphans. An orphan is a library's segment whose job has ended, and that has been
    unused for leaks.min_age (1h by default). What is open, or matches leaks.keep, always stays.
    So does a user's own data, unless you give --own-files.

    It needs root. --workload needs a daemon with fanotify that ran while the job did, and is
    refused while the job has a process, except with --now or --force. --path leaves out SysV
    segments. It exits with 0 even if a segment had to stay: in --json, kept_because says why.

    \b
    Examples:
      sudo shmguard reap
      sudo shmguard reap --now --apply
      sudo shmguard reap --workload slurm:4211 --own-files
      sudo shmguard reap --workload "slurm:$SLURM_JOB_ID" --apply
    """
    order, config_file, socket = Order(**asked), options.config_file(), options.socket()
    if order.workload == "":  # an unset variable in an epilog must not widen the reap to everyone
        raise click.BadParameter("expected a workload, such as slurm:4211", param_hint="--workload")
    if (order.force or order.own_files) and not order.workload:
        flag = "--force" if order.force else "--own-files"
        raise click.UsageError(f"{flag} goes with --workload")
    config, directories = load_settings(config_file, socket, deletes=order.apply), list[str]()
    if paths:
        from shmguard.watch.named import checked_paths  # an epilog need not pay for it

        directories = checked_paths(paths)
    if order.min_age is None and config_file:
        order = order._replace(min_age=config.leak_min_age)
    force = order.force or ask_reap.is_own_epilog(order.workload)
    order = order._replace(keep=config.leak_keep, force=force)
    report = ask_reap.ask(socket, directories, config, order)
    for note in report["notes"]:
        output.note(note)
    if as_json:
        output.dump(report | {"orphans": list(report["orphans"])})
    else:
        _show(report, order.workload, "path" if order.own_files else "orphan")
        output.leftovers(report["leftovers"])
