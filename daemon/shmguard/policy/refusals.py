"""Gathers what the kernel refused one workload into one incident."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shmguard import clock, text
from shmguard.config import Config
from shmguard.model import wording
from shmguard.model.census import bytes_in
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Mount, Process, Segment, Space
from shmguard.policy import advice, fillers, grow
from shmguard.policy.space import with_leftovers

ALLOCATION, PAGE_FAULT, SYSV_LIMIT = "allocation", "page_fault", "sysv_limit"

_SYSV = {
    "shmget": ("a SysV segment", "kernel.shmmni or kernel.shmall"),
    "semget": ("a set of SysV semaphores", "kernel.sem"),
    "msgget": ("a SysV queue", "kernel.msgmni"),
}


@dataclass(eq=False)
class Failure:
    """The refusals of one workload, in one place, at about one time."""

    cause: str
    at: float  # of the first, on the monotonic clock
    requested: int = 0  # by the first
    mount: Mount | None = None
    space: Space | None = None  # just after the first
    call: str = ""  # for SYSV_LIMIT
    inferred: bool = False
    victims: dict[int, Process] = field(default_factory=dict)
    names: dict[str, Process | None] = field(default_factory=dict)
    segments: Sequence[Segment] = ()  # of the mount

    def take_count(self, segments: Sequence[Segment]) -> None:
        """A job that dies takes its segments along. What is left then did not fill the mount."""
        taken = self.space.size - self.requested if self.space else 0
        if 0 < taken <= 2 * bytes_in(segments) and bytes_in(segments) >= bytes_in(self.segments):
            self.segments = segments


def _words(failure: Failure) -> tuple[str, str]:
    """What follows the victims' names, and the advice."""
    mount, space, asked = failure.mount, failure.space, text.size(failure.requested)
    if not (mount and space):
        what, sysctl = _SYSV[failure.call]
        amount = f" of {asked}" if failure.requested else ""
        fix = "`ipcs` lists what is in use, and ipcrm removes what its owner no longer needs."
        return f" {what}{amount}, at the limit {sysctl}.", f"{fix} Or raise that sysctl."
    size = text.size(space.size)
    if failure.cause == PAGE_FAULT:
        told = f" a page of {mount}, which was full at {size}, and sent SIGBUS."
    elif failure.requested > space.size:
        told = f" {asked} in {mount}, whose whole size is {size}."
    else:
        told = f" {asked} in {mount}. Just after, {text.size(space.free)} of {size} was free."
    needed = max(space.used + failure.requested, space.size)
    how = advice.resize(mount, advice.recommended_gib(needed))
    return told, f"If the job failed, enlarge the mount: {how}"


def refused(failure: Failure, config: Config) -> Incident:
    victims, space = tuple(failure.victims.values()), failure.space
    told, fix = _words(failure)
    lead = f"The kernel {'probably ' * failure.inferred}refused a request by "
    others = f" and {text.plural(len(victims) - 1, 'other process')}" if len(victims) > 1 else ""
    incident = Incident(
        Kind.REFUSED,
        Severity.WARNING,
        [lead, wording.process(victims[0]), f"{others} for{told}"],
        fix,
        uid=victims[0].uid,
        mount=failure.mount,
        inferred=failure.inferred,
        segments=failure.names,
        victims=victims,
        size=failure.requested or None,
        cause=failure.cause,
        figures={
            "requested_bytes": failure.requested or None,
            "size_bytes": space.size if space else None,
            "used_bytes": space.used if space else None,
        },
    )
    incident = replace(grow.offer(incident, config), time=clock.from_monotonic(failure.at))
    incident = fillers.add_to(incident, failure.segments)
    return with_leftovers(incident, space.size, failure.segments, config) if space else incident
