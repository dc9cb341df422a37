"""Says that a mount's mode was put back, and when to stop doing so."""

from dataclasses import dataclass, field

from shmguard import text
from shmguard.model import wording
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.model.records import MountFacts, Process

MOST_REPAIRS = 3
CALM_SECONDS = 600.0


@dataclass
class RecentRepairs:
    """Of one mount. Two programs that undo each other's work help nobody."""

    repairs: list[float] = field(default_factory=list)
    wrong_at: float = float("-inf")
    given_up: bool = False

    def may_repair(self, now: float) -> bool:
        """Ask each time that the mode is seen wrong. Only a calm spell ends a refusal."""
        self.repairs = [at for at in self.repairs if now - at < CALM_SECONDS]
        still = self.given_up and now - self.wrong_at < CALM_SECONDS
        self.wrong_at, self.given_up = now, still or len(self.repairs) >= MOST_REPAIRS
        if not self.given_up:
            self.repairs.append(now)
        return not self.given_up


def _who(actor: Process | None) -> wording.Parts:
    if actor is None:
        return [" Who set that mode was not seen."]
    chain = f", started by {' < '.join(actor.ancestors)}" if actor.ancestors else ""
    user = "" if actor.uid is None else f" of uid {actor.uid}"
    return [" That mode was set by ", wording.actor(f"{actor}{user}{chain}", actor), "."]


def repaired(facts: MountFacts, mode: int, actor: Process | None) -> Incident:
    done = f"shmguard put the mode of {facts.mount} back from {facts.mode:04o} to {mode:04o}."
    return Incident(
        Kind.REMEDIED,
        Severity.INFO,
        [done, *_who(actor)],
        "Jobs can use it again. Correct what set that mode, or it may do so again.",
        mount=facts.mount,
        actor=actor,
        cause=Remedy.REPAIR,
        figures={"mode": f"{facts.mode:04o}"},
    )


def given_up(facts: MountFacts, mode: int, actor: Process | None) -> Incident:
    calm = text.span(CALM_SECONDS)
    stopped = (
        f"shmguard has stopped repairing {facts.mount}, because something keeps changing its "
        f"mode. After {MOST_REPAIRS} repairs in {calm} it is {facts.mode:04o}."
    )
    return Incident(
        Kind.CHANGE_FAILED,
        Severity.WARNING,
        [stopped, *_who(actor)],
        "Stop what changes it, often configuration management or a cron job, and set the mode to "
        f"{mode:04o}. Repairs resume once it has stayed so for {calm}.",
        mount=facts.mount,
        actor=actor,
        cause=Remedy.REPAIR,
        requested_by="remedies.repair",
    )
