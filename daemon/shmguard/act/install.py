"""Makes a pip or pipx install a systemd service, and takes it away again.

Planning changes nothing, and finds nothing to do the second time.
"""

import contextlib
import json
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shmguard import config
from shmguard.act import files, guard
from shmguard.act.audit import Trail
from shmguard.config import sources
from shmguard.errors import ShmguardError
from shmguard.linux.programs import run
from shmguard.logind.bus import ask_logind
from shmguard.paths import RUN_DIR, SERVICE_STATE_DIR
from shmguard.policy.guard import decide

SERVICE = "shmguard.service"
UNIT = Path("/etc/systemd/system", SERVICE)
RESUME_UNIT = UNIT.with_name("shmguard-resume.service")
TMPFILES = Path("/etc/tmpfiles.d/shmguard.conf")
CATALOG = Path("/usr/local/lib/systemd/catalog/shmguard.catalog")
CONFIG = config.DEFAULT_FILE
INSTALLED = CONFIG.with_name(sources.INSTALLED)
HEADER = "# Written by `shmguard install`, which overwrites any edit.\n"

_PACKAGE = Path(__file__).resolve().parents[1]
_SOURCES = {
    UNIT: SERVICE,
    RESUME_UNIT: RESUME_UNIT.name,
    TMPFILES: "shmguard.tmpfiles",
    CATALOG: "shmguard.catalog",
}
_PACKAGED_UNITS = (Path("/usr/lib/systemd/system", SERVICE), Path("/lib/systemd/system", SERVICE))
_PACKAGED_PROGRAM = "=/usr/bin/shmguard "  # in ExecStart= and ExecReload=
_HIDDEN_DIRECTORIES = ("/tmp", "/var/tmp")  # by the unit's PrivateTmp=

_PROBE = """
import importlib.util, json, sys
del sys.path[0]
package = importlib.util.find_spec("shmguard")
print(json.dumps([package and package.origin, sys.path]))
"""


@dataclass(frozen=True)
class Step:
    what: str
    apply: Callable[[], str | None]  # may return a note for the administrator


def _command(*command: str) -> Step:
    def apply() -> None:
        run(*command, seconds=None)

    return Step(f"Run {' '.join(command)}.", apply)


def _unit_property(name: str) -> str:
    with contextlib.suppress(ShmguardError):  # a user's dry run may not reach systemd
        return run("systemctl", "show", "--value", f"--property={name}", SERVICE).strip()
    return ""


def _is_ours(path: Path) -> bool:
    return (files.read(path) or "").startswith(HEADER)


def _has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def _check_not_packaged(instead: str) -> None:
    for unit in _PACKAGED_UNITS:
        if unit.exists():
            raise ShmguardError(f"{unit} belongs to a system package of shmguard. {instead}")


def _program() -> list[str]:
    """The script where there is one, so that the daemon is called shmguard in ps."""
    script = Path(sys.argv[0]).resolve()
    if script.name == "shmguard" and script.is_file() and os.access(script, os.X_OK):
        return [str(script)]
    return [sys.executable, "-m", "shmguard"]


def _search_path() -> list[Path]:
    """Where the service will import from. It has neither our environment nor our directory."""
    probe = subprocess.run(
        [sys.executable, "-c", _PROBE], env={}, cwd="/", capture_output=True, check=False
    )
    origin, directories = json.loads(probe.stdout or "[null, null]")
    if not origin or Path(origin).resolve().parent != _PACKAGE:
        raise ShmguardError(
            f"as a service, {sys.executable} would not find this shmguard ({_PACKAGE}). "
            "Install it with pip or pipx, as root."
        )
    return [Path(directory) for directory in directories]


def _ways_to(path: Path) -> Iterator[Path]:
    """Whoever can change one of these can put something else at `path`."""
    for part in (*reversed(path.parents), path):
        yield part
        if part.is_symlink() and part.exists():
            yield from _ways_to(part.parent.resolve() / part.readlink())


def _contents(directory: Path) -> Iterator[Path]:
    for parent, directories, names in os.walk(directory):
        for path in (Path(parent, name) for name in (*directories, *names)):
            yield from _ways_to(path) if path.is_symlink() else [path]


def _has_acl(path: Path) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


def _others_can_write(path: Path) -> bool:
    try:
        info = path.lstat()
    except OSError:
        return False
    if stat.S_ISLNK(info.st_mode):
        return False  # its directory decides
    # With an ACL, the group's bits stand for the users that it names too.
    by_group = info.st_mode & stat.S_IWGRP and (info.st_gid != 0 or _has_acl(path))
    return bool(info.st_uid != 0 or by_group or info.st_mode & stat.S_IWOTH)


def _code(program: Path, search_path: Iterable[Path]) -> Iterator[Path]:
    beside = program.parent.glob("*.py")  # where a script's imports are looked for first
    for path in (program, Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"), *beside):
        yield from _ways_to(path)
    for directory in (_PACKAGE, *search_path):
        yield from _ways_to(directory)
        yield from _contents(directory)


def _check_code(program: Path, *, trust: bool) -> None:
    search_path = _search_path()
    for directory in _HIDDEN_DIRECTORIES:
        if program.is_relative_to(directory) or _PACKAGE.is_relative_to(directory):
            raise ShmguardError(f"the service cannot see {directory}. Install shmguard under /opt.")
    if not trust and (path := next(filter(_others_can_write, _code(program, search_path)), None)):
        raise ShmguardError(
            f"a user other than root can change {path}, and so what the service runs as root. "
            "Install shmguard as root under /opt, or accept that with --trust-owner."
        )


def _in_unit_syntax(program: list[str]) -> str:
    if not program[0].isprintable() or set(program[0]) & set("\"'\\$"):
        raise ShmguardError(f"systemd cannot start a program with the path {program[0]!r}.")
    words = " ".join(f'"{word}"' if " " in word else word for word in program)
    return f"={words.replace('%', '%%')} "


def _packaged(name: str) -> str:
    return (_PACKAGE / "data" / name).read_text()


def is_new_node() -> bool:
    return not any(map(os.path.lexists, (INSTALLED, UNIT, SERVICE_STATE_DIR)))


def runs_older_code() -> bool:
    """pip writes every file anew, and a change time cannot be set back."""
    try:
        started = (RUN_DIR / "query.sock").stat().st_ctime_ns
    except OSError:
        return True
    return any(path.stat().st_ctime_ns > started for path in _PACKAGE.rglob("*.py"))


def installation(*, trust: bool) -> list[Step]:
    """`trust` accepts code that a user other than root can change."""
    if not _has_systemd():
        raise ShmguardError("systemd is not running here. `shmguard run` works without it.")
    _check_not_packaged("Use that one, or remove it first.")
    for path in _SOURCES:
        if os.path.lexists(path) and not _is_ours(path):
            raise ShmguardError(f"{path} was not written by `shmguard install`. Move it away.")
    program = _program()
    _check_code(Path(program[0]), trust=trust)
    config.load(None)  # a running daemon must not be restarted into a config that it will refuse

    wanted = {
        path: HEADER + _packaged(name).replace(_PACKAGED_PROGRAM, _in_unit_syntax(program))
        for path, name in _SOURCES.items()
    }
    changed = {path: content for path, content in wanted.items() if files.read(path) != content}
    if not os.path.lexists(CONFIG):
        changed[CONFIG] = _packaged("config.yaml")
    if is_new_node():
        # Before the unit, or an install that was cut short would pass for an earlier one.
        changed = {INSTALLED: _packaged(INSTALLED.name), **changed}
    steps = [Step(f"Write {to}.", partial(files.write, to, text)) for to, text in changed.items()]
    if changed or _unit_property("ActiveState") != "active" or runs_older_code():
        steps += [
            _command("systemd-tmpfiles", "--create", str(TMPFILES)),
            _command("journalctl", "--update-catalog"),
            _command("systemctl", "daemon-reload"),
            _command("systemctl", "restart", SERVICE),
        ]
    if _unit_property("UnitFileState") != "enabled":
        steps.append(_command("systemctl", "enable", SERVICE))
    return steps


def _end_guard(trail: Trail) -> str | None:
    with files.changing_logind():
        facts = guard.read_facts(ask_logind())
        if not (plan := decide(facts, wanted=False)):
            return None
        try:
            guard.check(facts, plan)
        except ShmguardError as error:
            done = (
                f"{guard.DROP_IN} is removed, but logind keeps RemoveIPC=no until its next "
                f"reload or a reboot: {error}"
            )
            plan = replace(plan, reload=False, keep_marker=True, done=done)
        try:
            return guard.apply(facts, plan, trail)
        except ShmguardError as error:
            return f"{guard.DROP_IN} is removed, but {error}"


def _clear_run_dir() -> None:
    """A later install must not inherit `guard off` or the sweeps. It needs the marker, if any."""
    marker = files.read(guard.MARKER)
    shutil.rmtree(RUN_DIR)
    if marker is not None:
        files.write(guard.MARKER, marker)


def removal(trail: Trail) -> list[Step]:
    ours = [path for path in _SOURCES if _is_ours(path)]
    if not ours:
        _check_not_packaged("Remove it with the package manager, such as `apt remove shmguard`.")
        return []
    removals = [Step(f"Remove {path}.", path.unlink) for path in ours]
    if not _has_systemd():
        return [_command("systemctl", "disable", SERVICE)] * (UNIT in ours) + removals
    # The files go last, so that a removal that was cut short can be run again.
    return [
        *[_command("systemctl", "disable", "--now", SERVICE)] * (UNIT in ours),
        Step(
            "Turn the guard off, and restore the node's own RemoveIPC setting.",
            partial(_end_guard, trail),
        ),
        Step(f"Clear {RUN_DIR}.", _clear_run_dir),
        *removals,
        _command("systemctl", "daemon-reload"),
        _command("journalctl", "--update-catalog"),
    ]
