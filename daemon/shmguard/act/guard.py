"""Turns logind's RemoveIPC off and on again, with a drop-in under /run and a SIGHUP.

logind is never restarted, because a restart can itself purge. Callers that change anything hold
`files.changing_logind()`.
"""

import contextlib
import errno
import os
import signal
from pathlib import Path

from shmguard import clock
from shmguard.act import files
from shmguard.act.audit import Intent, Trail
from shmguard.errors import ShmguardError
from shmguard.linux import libc, procfs, tree
from shmguard.linux.programs import run
from shmguard.logind.bus import BUS_ERRORS, NO_ANSWER, ask, ask_logind
from shmguard.logind.config import SOURCES, LogindConfig, read_config
from shmguard.logind.pending import PROPERTIES, pending_edits
from shmguard.model.records import Guard, Logind
from shmguard.paths import RUN_DIR, SERVICE_SOCKET
from shmguard.policy import guard as policy
from shmguard.policy.guard import Facts, Plan

DROP_IN = Path("/run/systemd/logind.conf.d/zz-shmguard.conf")
DROP_IN_TEXT = "# Written by shmguard. `shmguard guard off` removes it.\n[Login]\nRemoveIPC=no\n"
OVERRIDE = RUN_DIR / "guard-override"
# With the drop-in deleted but not yet reloaded, only this tells our "no" from a built-in one.
MARKER = RUN_DIR / "guard-active"
# The marker holds this if the built-in value was seen. The drop-in hides it from then on.
_DEFAULT_YES = "default=yes\n"

_SLOW_RELOAD_SECONDS = 20.0
_READ_BACKS, _READ_BACK_SECONDS = 100, 0.05
_SYS_PIDFD_SEND_SIGNAL = 424  # a Python built on an older kernel has no wrapper for it


class ReloadIgnoredError(ShmguardError):
    """logind got its SIGHUP, kept answering, and the value did not change."""


def override() -> str | None:
    word = (files.read(OVERRIDE) or "").strip()
    return word if word in ("on", "off") else None


def is_wanted(mode: str) -> bool:
    return policy.is_wanted(override(), mode)


def is_in_place() -> bool:
    return DROP_IN.exists() or MARKER.exists()


def sources() -> list[str]:
    """The files and directories that the guard's state depends on."""
    return [str(OVERRIDE), str(MARKER), str(SERVICE_SOCKET), *SOURCES]


def config_with(logind: Logind, drop_in: str | None) -> LogindConfig:
    return read_config(version=logind.version, overlay={str(DROP_IN): drop_in})


def read_facts(logind: Logind) -> Facts:
    drop_in, on_disk = DROP_IN.exists(), read_config(version=logind.version)
    site = config_with(logind, None) if drop_in else on_disk
    shows_default_yes = site.remove_ipc is None and logind.remove_ipc is True
    return Facts(
        logind,
        silent=logind.absent == NO_ANSWER,
        override=override(),
        drop_in=drop_in,
        intact=files.read(DROP_IN) == DROP_IN_TEXT,
        marker=MARKER.exists(),
        site=site.remove_ipc,
        site_line=site.decided_by,
        on_disk=on_disk.remove_ipc,
        on_disk_line=on_disk.decided_by,
        seen_default_yes=shows_default_yes or files.read(MARKER) == _DEFAULT_YES,
        distribution=site.distribution,
        ignored_lines=tuple(filter(None, (*on_disk.ignored, on_disk.broken))),
        other_files=_has_other_files(logind),
    )


def inspect(logind: Logind) -> Guard:
    return policy.describe(read_facts(logind))


def logind_would_purge(logind: Logind) -> bool:
    """True only if it is known that the guard alone keeps logind from purging."""
    return policy.prevents_purge(read_facts(logind))


def _start_of_logind(pid: int) -> float:
    with contextlib.suppress(OSError):
        stat, (uid, _) = procfs.stat(pid), procfs.owner(pid)
        if (stat.comm, uid) == ("systemd-logind", 0):
            return stat.start_time
    raise ShmguardError("systemd-logind's process is not visible in this pid namespace.")


def _has_other_files(logind: Logind) -> bool:
    """As in a pod, which reaches the node's logind but has its own /etc."""
    with contextlib.suppress(OSError):
        return not os.path.samefile("/etc", f"/proc/{logind.pid}/root/etc")
    return False


def last_reload(pid: int) -> float:
    """Epoch seconds of the last clean reload by the logind with this pid, or 0 if none is logged.

    D-Bus does not tell. Without this, a setting that has no property stays in doubt from the
    first change of its file until logind restarts. A time before its start is an earlier boot's.
    """
    # journald itself sets the fields that start with an underscore, so no user can forge them.
    matches = f"_PID={pid}", "_UID=0", "MESSAGE=Config file reloaded."
    # Not --boot: in a container, the unit's own /proc shows another boot id than journald has.
    with contextlib.suppress(ShmguardError, ValueError):
        entry = run("journalctl", "-qn1", "--output=short-unix", *matches, seconds=3)
        return float(entry.partition(" ")[0])
    return 0


def check_reload(logind: Logind, config: LogindConfig) -> int:
    """logind's pid, if a reload of `config` would change nothing but RemoveIPC."""
    if logind.remove_ipc is None:
        too_old = "logind is older than v230, and a reload would kill it."
        raise ShmguardError(logind.absent or too_old)
    if config.broken:
        raise ShmguardError(f"logind's configuration is broken. {config.broken}")
    pid = logind.pid or 0
    started = _start_of_logind(pid)
    if _has_other_files(logind):
        raise ShmguardError(policy.OTHER_FILES)
    try:
        properties = ask(lambda bus: {name: bus.setting(name) for name in PROPERTIES})
    except BUS_ERRORS:
        raise ShmguardError(f"{NO_ANSWER}.") from None
    edits = pending_edits(config, properties, started)
    # Asking the journal starts a program, so only then.
    if edits and (edits := pending_edits(config, properties, max(last_reload(pid), started))):
        raise ShmguardError(
            f"a reload of logind would also apply someone's pending edit. {' '.join(edits)} "
            "Undo it, or apply it with: systemctl kill --kill-who=main -s HUP systemd-logind"
        )
    return pid


def check_wins(config: LogindConfig) -> None:
    if config.remove_ipc is not False and not config.broken:
        where = config.decided_by or "a file that hides shmguard's drop-in"
        raise ShmguardError(f"{where} wins over shmguard's drop-in, and leaves RemoveIPC on.")


def _send_sighup(pid: int) -> None:
    # This descriptor is a pidfd: it never reaches a later process with the same pid.
    with tree.closing(os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)) as pidfd:
        _start_of_logind(pid)
        try:
            libc.call("syscall", _SYS_PIDFD_SEND_SIGNAL, pidfd, signal.SIGHUP, None, 0)
        except OSError as error:
            # Before Linux 5.1, or under a system call filter that does not know the call.
            if error.errno not in (errno.ENOSYS, errno.EPERM):
                raise
            os.kill(pid, signal.SIGHUP)


def reload(pid: int, *, expect: bool) -> Logind:
    """logind answers nothing while it reloads, so only its answers count against it."""
    _send_sighup(pid)
    deadline, answers = clock.now() + _SLOW_RELOAD_SECONDS, 0
    while (logind := ask_logind()).remove_ipc is not expect:
        if logind.absent and clock.now() > deadline:
            raise ShmguardError(f"logind has not finished its reload: {logind}.")
        answers += not logind.absent
        if answers > _READ_BACKS:
            raise ReloadIgnoredError(f"after a reload, {logind}.")
        clock.sleep(_READ_BACK_SECONDS)
    return logind


def _write_files(facts: Facts) -> None:
    try:
        files.write(DROP_IN, DROP_IN_TEXT)
    except OSError as error:
        # The unit may write to the directory only if that very directory existed at its start.
        hint = " Restart shmguard.service." if error.errno == errno.EROFS else ""
        raise ShmguardError(f"{DROP_IN} cannot be written ({error.strerror}).{hint}") from None
    files.write(MARKER, _DEFAULT_YES if facts.seen_default_yes else "")


def check(facts: Facts, plan: Plan) -> None:
    """Raises ShmguardError if the plan's reload would be unsafe or useless."""
    if plan.reload:
        config = config_with(facts.logind, DROP_IN_TEXT if plan.drop_in else None)
        if plan.drop_in:
            check_wins(config)
        check_reload(facts.logind, config)


def _carry_out(facts: Facts, plan: Plan) -> str:
    if plan.drop_in:
        _write_files(facts)
    else:
        DROP_IN.unlink(missing_ok=True)
    if plan.reload:
        try:
            reload(facts.logind.pid or 0, expect=plan.remove_ipc is not False)
        except ReloadIgnoredError:
            if plan.remove_ipc is not None:  # otherwise logind is built with no
                DROP_IN.unlink(missing_ok=True)
                raise
    if not (plan.drop_in or plan.keep_marker):
        MARKER.unlink(missing_ok=True)  # last, so that a change that was cut short is taken up
    after = inspect(ask_logind())
    return f"{plan.done} {policy.state_change(policy.describe(facts), after)}".strip()


def apply(facts: Facts, plan: Plan, trail: Trail) -> str:
    """Carries out a plan that has passed `check`, and returns what was done."""
    with trail.change(Intent("guard", plan.what)) as finish:
        done = _carry_out(facts, plan)
        finish(policy.changed(done))
    return done


def _write_override(word: str | None) -> None:
    if word:
        files.write(OVERRIDE, f"{word}\n")
    else:
        OVERRIDE.unlink(missing_ok=True)


def set_override(word: str | None, facts: Facts, plan: Plan | None, trail: Trail) -> None:
    """Sets or clears the override and carries out the plan, as one change on the record."""
    what = f"set the guard to {word} until reboot" if word else "set the guard to follow guard.mode"
    done = f"The guard stays {word} until reboot." if word else "The guard follows guard.mode."
    with trail.change(Intent("guard", f"{what}, and so {plan.what}" if plan else what)) as finish:
        if word != "off":  # first, so that a daemon goes on trying if the plan fails
            _write_override(word)
        if plan:
            try:
                check(facts, plan)
                done = f"{_carry_out(facts, plan)} {done}"
            except ShmguardError as error:
                if word != "on":
                    raise
                raise ShmguardError(
                    f"{error} The guard is still set to on, so the daemon will go on trying. "
                    "`shmguard guard auto` ends that."
                ) from None
        if word == "off":  # last, so that a daemon goes on guarding if the plan fails
            _write_override(word)
        finish(policy.changed(done))
