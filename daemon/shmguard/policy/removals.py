"""Turns all that one process deleted in one go into one incident."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from shmguard import text
from shmguard.model import wording
from shmguard.model.holders import oldest_of_each, one_each
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import NAMES_KEPT, Logind, Mount, Process, Space
from shmguard.policy import advice
from shmguard.policy.verdict import Role, Unlink

_QUIET_SECONDS = 0.4
_LOGOUT_SECONDS = 3.0  # on a busy node, the news of a logout can come this long after its purge
_LONGEST_PURGE_SECONDS = 10.0
_LONGEST_SECONDS = 1.5
_UNTRACK = (
    "Attach with SharedMemory(name, track=False), or before Python 3.13 call "
    "resource_tracker.unregister(shm._name, 'shared_memory') after attaching."
)
_USE_REAP = (
    "In that script, replace `rm` or `find -delete` with `shmguard reap --apply`, which "
    "removes only what finished jobs have left."
)


@dataclass(eq=False)
class Removal:
    """What one deleter took from one user in one go."""

    actor: Process | None
    role: Role | None
    uid: int | None
    opened: float  # on the monotonic clock, like `last`
    last: float
    time: float
    mount: Mount | None = None
    space: Space | None = None
    names: dict[str, Process | None] = field(default_factory=dict)
    segments: int = 0
    ipc_objects: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    victims: dict[int, Process] = field(default_factory=dict)
    # The owner's processes, where it is not known whose a segment was.
    maybe_hurt: list[Process] = field(default_factory=list)
    inferred: bool = False
    logout: float | None = None  # just before logind let the user go, on the monotonic clock
    probes_awaited: int = 0

    @property
    def is_purge(self) -> bool:
        return self.role in (Role.LOGIND, Role.INIT)

    def add(self, unlink: Unlink, now: float) -> None:
        self.mount, self.last = unlink.mount, now
        self.segments += 1
        self._name(unlink.name, unlink.entry.creator, unlink.family.error)

    def add_ipc(self, name: str, creator: Process | None) -> None:
        self.ipc_objects += 1
        self._name(name, creator, "Identifier removed" if "sysv" in name[:4] else "No such file")

    def _name(self, name: str, creator: Process | None, error: str) -> None:
        self.errors[error] += 1
        if len(self.names) < NAMES_KEPT:
            self.names[name] = creator

    def hurt(self, victims: Iterable[Process]) -> None:
        self.victims.update((victim.pid, victim) for victim in victims)

    def is_due(self, now: float, more_coming: bool) -> bool:
        longest = _LONGEST_PURGE_SECONDS if self.is_purge else _LONGEST_SECONDS
        pause = _LOGOUT_SECONDS if self.role is Role.LOGIND and not self.logout else _QUIET_SECONDS
        quiet = now - self.last > pause and not (self.probes_awaited or more_coming)
        return quiet or now - self.opened > longest


def _loss(removal: Removal) -> str:
    counts = {"segment": removal.segments, "IPC object": removal.ipc_objects}
    parts = [text.plural(count, noun) for noun, count in counts.items() if count]
    owner = "an unknown user" if removal.uid is None else f"uid {removal.uid}"
    where = f" from {removal.mount}" if removal.mount else ""
    return f"removed {' and '.join(parts)} of {owner}{where}"


def _consequence(removal: Removal) -> wording.Parts:
    if not removal.victims and removal.maybe_hurt:
        lead = ". Their creator is unknown, but the user was running "
        return [lead, *wording.processes(one_each(removal.maybe_hurt)), ", which may fail."]
    if not removal.victims:
        return [". Nothing that used them was running a moment later."]
    jobs, space = oldest_of_each(removal.victims.values()), removal.space
    verb = "was" if len(jobs) == 1 else "were"
    usage = f" The mount was {space.used / space.size:.0%} full." if space and space.size else ""
    return [", while ", *wording.processes(jobs), f" {verb} running.{usage}"]


def _deed(removal: Removal, logind: Logind, user: str) -> tuple[str, wording.Parts, str]:
    """Its cause, who removed what, and the fix."""
    actor, loss = removal.actor, _loss(removal)
    if removal.role is Role.INIT:
        when = "when a unit with the same uid or gid and RemoveIPC= or DynamicUser= stopped"
        return "unit_purge", [f"systemd (PID 1) {loss} {when}"], advice.UNIT_REMOVE_IPC
    if removal.role is Role.LOGIND or actor is None:
        name = "systemd-logind probably" if removal.inferred else "systemd-logind"
        logout = " after the user's last logout" if removal.logout else ""
        setting = " (RemoveIPC=yes)" if logind.remove_ipc else ""
        return "logind", [f"{name} {loss}{logout}{setting}"], advice.against_logouts(user)
    if removal.role is Role.TRACKER:
        who = wording.actor(f"CPython's resource tracker (pid {actor.pid})", actor)
        return "tracker", [who, f" {loss} when a program that had only attached exited"], _UNTRACK
    details = [f"pid {actor.pid}", f"run as {'root' if actor.uid == 0 else f'user {actor.uid}'}"]
    if actor.workload:
        details.append(f"in {actor.workload.in_words}")
    if actor.ancestors:
        details.append(f"started by {' < '.join(actor.ancestors)}")
    who = wording.actor(f"{actor.comm} ({', '.join(details)})", actor)
    return "cleaner", [who, f" {loss}"], _USE_REAP


def describe(removal: Removal, logind: Logind, user: str = advice.ANY_USER) -> Incident:
    victims = tuple(removal.victims.values() or removal.maybe_hurt)
    cause, message, fix = _deed(removal, logind, user)
    kind, severity = Kind.FOREIGN_UNLINK, Severity.WARNING
    if removal.is_purge or removal.actor is None:
        kind, severity = Kind.IPC_PURGE, Severity.CRITICAL if victims else Severity.INFO
    errors = " or ".join(f'"{error}"' for error, _ in removal.errors.most_common(2))
    return Incident(
        kind,
        severity,
        [*message, *_consequence(removal)],
        fix,
        uid=removal.uid,
        mount=removal.mount,
        count=removal.segments + removal.ipc_objects,
        inferred=removal.inferred or bool(victims and not removal.victims),
        segments=removal.names,
        actor=removal.actor,
        victims=victims,
        cause=cause,
        figures={"segments": removal.segments, "ipc_objects": removal.ipc_objects},
        forecast=f"Expect {errors} if it needs one of them again." if removal.victims else None,
        time=removal.time,
    )
