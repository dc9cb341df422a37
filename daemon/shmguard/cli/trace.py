import click

from shmguard.cli import options, output
from shmguard.commands.client import need_daemon
from shmguard.model.records import Json
from shmguard.model.spelling import shown

_LINE = "{:12}  {:>8}  {:15}  {:6}  {:7}  {:22}  {}"
_HEADER = _LINE.format("TIME (UTC)", "PID", "COMMAND", "OP", "VERDICT", "WORKLOAD", "NAME")


def _line(change: Json) -> str:
    process = change["process"] or {}
    name = f"{change['old_name']} -> {change['name']}" if change["old_name"] else change["name"]
    return _LINE.format(
        change["time"][11:23],
        f"{change['pid'] or '-'}{'?' if change['inferred'] else ''}",
        process.get("comm") or "-",
        change["op"],
        change["verdict"] or "-",
        (process and shown(process, "workload")) or "-",
        name,
    )


@click.command("trace")
@click.option("--pid", type=int, help="Only what this process does.")
@click.option("--user", type=options.USER, help="Only what this user does, or what is theirs.")
@options.as_json
def command(pid: int | None, user: int | None, as_json: bool) -> None:
    """Show each create, unlink and rename as it happens.

    It needs the daemon. A pid with a question mark is a guess. If you read too slowly, it says
    how many changes you missed. With --json, it prints one object a line.

    \b
    Examples:
      sudo shmguard trace --user alice
      sudo shmguard trace --json | jq 'select(.verdict == "foreign")'
    """
    for change in need_daemon(options.socket()).stream("trace", pid=pid, uid=user):
        if change["op"] == "lost":
            output.note(f"Missed {change['count']} changes: the reader is too slow.")
        elif change["op"] != "start":
            output.dump_line(change) if as_json else output.say(_line(change))
        else:
            output.note(f"Tracing, with {change['backend']}. Ctrl-C stops.")
            if not as_json:
                output.say(_HEADER)
