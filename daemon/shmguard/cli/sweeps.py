import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands import sweeps
from shmguard.commands.client import find_daemon, load_settings
from shmguard.errors import ShmguardError
from shmguard.model.records import Json


def _show(sweep: Json, wait: str) -> None:
    name = f" ({text.printable(sweep['user'])})" if sweep["user"] else ""
    output.heading(f"uid {sweep['uid']}{name}, who logged out at {sweep['logout']}")
    state = f"The user has {text.plural(sweep['processes'], 'process')} now."
    if sweep["not_before"]:
        state = f"That is at {sweep['not_before']} at the earliest."
    output.paragraph(
        f"The guard will remove {text.plural(len(sweep['takes']), 'object')} "
        f"({text.size(sweep['bytes'])}) once the user has had no process for {wait}. {state} "
        "What is used meanwhile stays, and so does the user's own data if they start new work.",
        "",
    )
    rows = [["remove", text.size(one["bytes"]), one["name"]] for one in sweep["takes"]]
    rows += (["keep", None, f"{one['name']} ({one['because']})"] for one in sweep["keeps"])
    output.table(["ACTION", ">SIZE", "NAME"], rows)


@click.command("sweeps")
@click.option("--user", type=options.USER, help="Only this user's.")
@options.as_json
def command(user: int | None, as_json: bool) -> None:
    """Show what the guard will delete after users' logouts.

    The guard keeps logind from deleting a user's files at logout. It deletes them itself once the
    user has had no process for guard.sweep_after. This command changes nothing, and needs root.

    \b
    Example:
      sudo shmguard sweeps --user alice
    """
    socket = options.socket()
    config = load_settings(options.config_file(), socket)
    try:
        due, trouble = sweeps.ask_when(find_daemon(socket)), None
    except ShmguardError as error:
        due, trouble = {}, error
    owed = list(sweeps.preview(config, user, due))
    if owed and trouble:
        output.note(f"Warning: {trouble}.")
    if as_json:
        output.dump(owed)
        return
    for sweep in owed:
        _show(sweep, text.span(config.sweep_after))
    if not owed:
        output.say("No sweep is pending.")
