import os
import sys
import time

import click

from shmguard import text
from shmguard.cli import options, output
from shmguard.commands import check
from shmguard.commands.client import find_daemon, load_settings, log
from shmguard.errors import ShmguardError
from shmguard.model.kinds import Severity
from shmguard.model.records import DEV_SHM, Json
from shmguard.policy.fitness import SHORTAGES
from shmguard.publish.protocol import MismatchError
from shmguard.watch.named import checked_paths

_UNKNOWN = 3  # to Nagios and node-problem-detector alike
_EXITS = "It exits with 0 if all is well, and with 3 if the check itself fails or is misused."
_NPD_BYTES = 80
_DAEMON_SECONDS = 0.3
_CENSUS_SECONDS = 4.0
_SETTLE_SECONDS = 5.0  # for an epilog or a remedy that is already at work


class _Check(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            sys.exit(_UNKNOWN)  # click's 2 would read as critical


def _ask_daemon(
    directories: list[str], op: str = "conditions", seconds: float = _DAEMON_SECONDS
) -> Json | None:
    try:
        daemon = find_daemon(options.socket(), directories or [os.path.realpath(DEV_SHM)], seconds)
        if daemon:
            return dict(daemon.ask(op, seconds, wait=seconds / 2))
    except ShmguardError:
        pass  # a daemon that hangs must not hang the check
    except MismatchError as error:  # a check that failed for this could drain a healthy node
        log.warning("checked without the daemon: %s", error)
    return None


def _headline(result: Json) -> str:
    if result["findings"] and result["findings"][0]["severity"] != Severity.INFO:
        return str(result["findings"][0]["message"])
    free = (
        f"{m['mount']} has {text.size(m['size_bytes'] - m['used_bytes'])} free"
        if m["size_bytes"]
        else f"{m['mount']} has no size limit"
        for m in result["mounts"]
    )
    return text.printable(", ".join(free))


def _nagios(result: Json, worst: Severity) -> int:
    data = " ".join(
        f"'{''.join(c if c.isalnum() or c == '/' else '_' for c in m['mount'])}'="
        f"{m['used_bytes']}B;;;0;{m['size_bytes']}"
        for m in result["mounts"]
    )
    word = "OK" if worst is Severity.INFO else worst.upper()
    # A bar would start the performance data.
    output.say(f"SHM {word} - {_headline(result).replace('|', '/')} | {data}")
    details = [
        f"{one['severity']}: {one['message']} Fix: {one['advice']}" for one in result["findings"]
    ]
    for line in (*details, *(f"cannot see {blind_spot}" for blind_spot in result["blind_spots"])):
        output.say(line.replace("|", "/"))
    return worst.rank


def _npd(result: Json, worst: Severity) -> int:
    output.say(_headline(result).encode()[: _NPD_BYTES - 1].decode(errors="ignore"))
    return int(worst is Severity.CRITICAL)


def _text(result: Json, worst: Severity) -> int:
    for finding in result["findings"]:
        output.finding(finding)
    if worst is Severity.INFO:
        output.say(f"OK: {_headline(result)}.")
    output.blind_spots(result["blind_spots"])
    return int(worst is Severity.CRITICAL)


_FORMATS = {"text": _text, "nagios": _nagios, "npd": _npd}


@click.command("check", cls=_Check, epilog=_EXITS)
@options.paths
@click.option("--need", type=options.SIZE, help="Fail unless this much is free, such as 8G.")
@click.option("--lasting", is_flag=True, help="Fail only on a fault that lasts, not a brief fill.")
@click.option("--format", "style", type=options.one_of(_FORMATS), default="text", help="See above.")
@options.as_json
def command(
    paths: tuple[str, ...], need: int | None, lasting: bool, style: str, as_json: bool
) -> None:
    """Tell whether this node or container is fit for a job.

    It checks the /dev/shm that it runs in: its type, mode and free space, a trial allocation,
    and SysV limits. It also looks for orphans and stuck exits.

    A finding is critical if a job would fail now: the mount is unusable or past space.critical,
    less is free than --need, or a SysV limit is reached. That logouts delete shared memory is
    only a warning, so that one setting cannot drain a whole fleet.

    \b
    --format  Exits for a warning  If critical  Prints
    text      0                    1            each finding and its fix
    nagios    1                    2            a status line, then those
    npd       0                    1            a line for Node Problem Detector

    \b
    Examples:
      shmguard check --need 16G
      shmguard check --format nagios
    """
    try:
        settings = load_settings(options.config_file(), options.socket(), patience=_DAEMON_SECONDS)
        directories = checked_paths(paths)
        result = check.check(settings, directories, need, _ask_daemon(directories))
        if lasting and check.has_critical(result):
            time.sleep(_SETTLE_SECONDS)
            result = check.check(settings, directories, need, _ask_daemon(directories))
        if lasting and check.has_critical(result, SHORTAGES):
            status = _ask_daemon(directories, "status", _CENSUS_SECONDS)
            passing = check.passing_shortages(settings, directories, need, status)
            result = check.check(settings, directories, need, _ask_daemon(directories), passing)
    except (ShmguardError, OSError) as error:
        (output.note if style == "text" else output.say)(f"SHM UNKNOWN - {error}")
        sys.exit(_UNKNOWN)
    worst = Severity(result["findings"][0]["severity"]) if result["findings"] else Severity.INFO
    if as_json:
        output.dump(result)
        sys.exit(int(worst is Severity.CRITICAL))
    sys.exit(_FORMATS[style](result, worst))
