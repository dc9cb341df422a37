"""Decides what the guard does next, and what state it is in."""

from dataclasses import dataclass

from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Guard, GuardState, Line, Logind

STILL_ON = (
    "guard.mode is observe, but the guard is still on. The service turns it off once no running "
    "job uses shared memory that a logout would delete. `shmguard guard off --force` does it now."
)
OTHER_FILES = "logind's files are not visible in this container. Run shmguard on the node itself."


@dataclass(frozen=True)
class Facts:
    logind: Logind
    silent: bool = False  # logind may be running, but does not answer
    override: str | None = None  # "on" or "off"
    drop_in: bool = False  # the file exists
    intact: bool = False  # and has the guard's text
    marker: bool = False  # the guard has been turned on, even if its drop-in is gone
    site: bool | None = None  # RemoveIPC by the files but the drop-in; None if none sets it
    site_line: Line | None = None
    on_disk: bool | None = None  # RemoveIPC by all files
    on_disk_line: Line | None = None
    seen_default_yes: bool = False  # since boot, logind ran with yes while no file set it
    distribution: frozenset[str] = frozenset()  # ID and ID_LIKE of os-release
    ignored_lines: tuple[str, ...] = ()
    other_files: bool = False  # the files that were read are a container's, and not logind's

    @property
    def in_place(self) -> bool:
        return self.drop_in or self.marker


@dataclass(frozen=True)
class Plan:
    what: str  # completes "shmguard is about to ..."
    done: str
    drop_in: bool  # whether it exists afterwards
    reload: bool = False
    remove_ipc: bool | None = False  # what logind must show after the reload; None if unknown
    keep_marker: bool = False  # logind goes on with the guard's "no", though the drop-in is gone


def is_wanted(override: str | None, mode: str) -> bool:
    return override == "on" if override else mode == "protect"


def purges_unguarded(facts: Facts) -> bool | None:
    """logind's RemoveIPC without the drop-in. None if that is a built-in default nobody saw.

    The guard sweeps only if this is True, so that it deletes nothing that logind would have left.
    """
    if facts.site is not None:
        return facts.site
    if "rhel" in facts.distribution:  # built with no, so a yes came from a line since removed
        return None
    return True if facts.seen_default_yes or "debian" in facts.distribution else None


def prevents_purge(facts: Facts) -> bool:
    return facts.in_place and facts.logind.remove_ipc is False and purges_unguarded(facts) is True


def may_protect(facts: Facts) -> bool:
    """Whether turning the guard off could expose a job."""
    return describe(facts).state in (GuardState.PROTECTING, GuardState.UNKNOWN)


def decide(facts: Facts, *, wanted: bool) -> Plan | None:
    """None if there is nothing to do."""
    return _to_protect(facts) if wanted else _to_release(facts)


def _to_protect(facts: Facts) -> Plan | None:
    if facts.logind.absent and (facts.drop_in or not facts.silent):
        return None
    purging = facts.logind.remove_ipc is not False
    if purging and facts.site is False:
        return Plan(
            f"have logind apply RemoveIPC=no from {facts.site_line}",
            f"The guard had logind apply RemoveIPC=no from {facts.site_line}.",
            drop_in=False,
            reload=True,
        )
    if purging:
        return Plan(
            "turn logind's RemoveIPC off",
            "The guard turned logind's RemoveIPC off, with a drop-in under /run.",
            drop_in=True,
            reload=True,
        )
    if facts.in_place and facts.site is False:
        return Plan(
            "remove the guard's drop-in, which is no longer needed",
            f"The guard withdrew, because {facts.site_line} turns RemoveIPC off.",
            drop_in=False,
        )
    if facts.in_place and not facts.intact:
        return Plan(
            "restore the guard's drop-in",
            "The guard put back its drop-in, which someone had changed or removed.",
            drop_in=True,
        )
    return None


def _to_release(facts: Facts) -> Plan | None:
    if not facts.in_place:
        return None
    may_be_off = facts.silent or facts.logind.remove_ipc is False
    return Plan(
        "turn the guard off",
        "The drop-in was removed.",
        drop_in=False,
        reload=may_be_off and facts.site is not False,
        remove_ipc=purges_unguarded(facts),
    )


def describe(facts: Facts, obstacle: str | None = None, *, wanted: bool = True) -> Guard:
    """`obstacle` is why the guard is not as it is wanted, if that is known."""
    logind, notes = facts.logind, list(facts.ignored_lines)
    if {facts.on_disk, logind.remove_ipc} == {True, False}:
        notes.append(f"{facts.on_disk_line} is edited but not applied: {logind}.")
    state, reason = GuardState.OFF, f"{logind}."
    if logind.absent and facts.drop_in:  # no file proves what the running logind has read
        state = GuardState.UNKNOWN
        if facts.on_disk:
            reason += f" {facts.on_disk_line} wins over shmguard's drop-in."
    elif facts.in_place and logind.remove_ipc is False and facts.site is not False:
        state = GuardState.PROTECTING
        if purges_unguarded(facts) is None:
            notes.append(
                "Nothing is swept, because no file sets RemoveIPC and logind may be built with no. "
                "`shmguard guard off`, then `shmguard guard auto`, finds out."
            )
    elif logind.remove_ipc is False:
        state = GuardState.NOT_NEEDED
    elif obstacle and wanted:
        state, reason = GuardState.FAILED, obstacle
    if obstacle and state in (GuardState.PROTECTING, GuardState.UNKNOWN):
        notes.append(obstacle)  # no job is known to be exposed, so this is no failure
    if facts.other_files:
        return Guard(state, reason, facts.override, None, (OTHER_FILES,), sees_files=False)
    decided_by = str(facts.on_disk_line) if facts.on_disk_line else None
    return Guard(state, reason, facts.override, decided_by, tuple(notes))


def state_change(before: Guard, after: Guard) -> str:
    """A sentence, or nothing if the state is the same."""
    if before.state is after.state:
        return ""
    return f"The guard went from {before.state} to {after.state}: {after.reason}"


def changed(message: str) -> Incident:
    fix = "Nothing to do. `shmguard guard status` shows the state."
    return Incident(Kind.GUARD_CHANGED, Severity.INFO, message, fix, summary=message, cause="guard")
