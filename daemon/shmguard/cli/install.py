import click

from shmguard import paths
from shmguard.cli import options, output
from shmguard.commands.install import install, uninstall
from shmguard.config import DEFAULT_FILE
from shmguard.errors import ShmguardError

dry_run = click.option("--dry-run", is_flag=True, help="Show the steps, and change nothing.")


@click.command("install")
@dry_run
@click.option(
    "--trust-owner",
    is_flag=True,
    help="Install even if a user other than root can change the code.",
)
def command(dry_run: bool, trust_owner: bool) -> None:
    """Set up a pip or pipx install as a service, with the guard on.

    It writes the unit, the journal catalog and, if there is none, the configuration. A first
    install also turns on the remedies grow and repair. Run it again after an upgrade, which changes
    no setting. The packages do not need it.

    \b
    Examples:
      shmguard install --dry-run
      sudo /opt/shmguard/bin/shmguard install
    """
    config_file, socket = options.config_file(), options.socket()
    if config_file not in (None, DEFAULT_FILE) or socket not in (None, paths.SERVICE_SOCKET):
        raise ShmguardError(
            f"the service uses {DEFAULT_FILE} and {paths.SERVICE_SOCKET}. "
            "For other paths, run `systemctl edit shmguard` after the install."
        )
    for line in install(dry_run=dry_run, trust_owner=trust_owner):
        output.paragraph(line, "")


@click.command("uninstall")
@dry_run
def uninstall_command(dry_run: bool) -> None:
    """Remove the service that `install` made, and turn the guard off.

    logind's RemoveIPC goes back to the node's own setting, so a logout may again break running
    jobs. To prevent that, run `shmguard fix --only removeipc --apply` first.
    The configuration and the history stay.

    \b
    Examples:
      shmguard uninstall --dry-run
      sudo /opt/shmguard/bin/shmguard uninstall
    """
    for line in uninstall(dry_run=dry_run):
        output.paragraph(line, "")
