import click

from shmguard.cli import options, output
from shmguard.commands import guard
from shmguard.commands.client import find_daemon, load_settings
from shmguard.config import accepted
from shmguard.model.records import Json
from shmguard.paths import SERVICE_STATE_DIR


def _show(state: Json) -> None:
    mode = state["mode"]
    if state["override"]:
        mode += f", overridden to {state['override']} until reboot or `shmguard guard auto`"
    waiting = "" if state["daemon"] else " (no daemon runs, so nothing is swept)"
    output.say(f"Guard:       {state['state']}: {state['reason']}")
    output.say(f"Mode:        {mode}")
    no_line = "no file; logind has its built-in default" if state["sees_files"] else "unknown"
    output.say(f"Decided by:  {state['decided_by'] or no_line}")
    output.say(f"Sweeps owed: {state['sweeps_owed']}{waiting}")
    for note in state["notes"]:
        output.say(f"Note:        {note}")


@click.command("guard")
@click.argument("action", type=click.Choice(["status", "on", "off", "auto"]), default="status")
@click.option("--force", is_flag=True, help="Turn it off even if a running job may need it.")
@options.as_json
def command(action: str, force: bool, as_json: bool) -> None:
    """Show the guard, or turn it on or off.

    The guard stops a logout from deleting a job's shared memory.

    `on` and `off` override guard.mode until reboot, and `auto` ends the override. They need root.
    `off` is refused while a running job needs the guard. It also cancels the pending sweeps: the
    cleanups after a logout that the guard has postponed.

    \b
    Examples:
      shmguard guard status
      sudo shmguard guard on
      sudo shmguard guard auto
    """
    config_file, socket = options.config_file(), options.socket()
    settings, daemon = load_settings(config_file, socket), find_daemon(socket)
    if action == "auto" and not daemon:
        # A bad file must not pass for mode observe.
        settings = accepted.load_current(config_file, SERVICE_STATE_DIR)
    if action != "status":
        guard.switch(action, settings, daemon, force=force)
    for warning in guard.warnings(settings, daemon) if force else ():
        output.note(warning)
    state = guard.status(settings, daemon)
    output.dump(state) if as_json else _show(state)
