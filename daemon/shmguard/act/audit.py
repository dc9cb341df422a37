"""The audit trail: each change to the node is on record before it is made, and its result after."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from shmguard.errors import ShmguardError
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Mount, Process


@dataclass(frozen=True)
class Intent:
    """A change that is about to be made."""

    cause: str  # reap, sweep, guard, fix, or a remedy
    what: str  # completes "shmguard is about to ...", with no full stop
    mount: Mount | None = None
    uid: int | None = None
    names: Mapping[str, Process | None] | None = None  # what it will delete, and the creators
    size: int | None = None


@dataclass(frozen=True)
class Trail:
    write: Callable[[Incident], bool]  # waits, and returns whether the incident was stored
    requested_by: str

    @contextmanager
    def change(self, intent: Intent) -> Iterator[Callable[[Incident], None]]:
        """Records the intent. Pass the result to the function that it yields, or raise an error.

        A deletion is refused if it cannot be recorded. Any other change goes ahead, because a
        full disk must not keep the guard down.
        """
        cause, asker = intent.cause, self.requested_by
        started = Incident(
            Kind.CHANGE_STARTED,
            Severity.INFO,
            f"shmguard is about to {intent.what}. Requested by {asker}.",
            "Nothing to do. If no result follows, the change was interrupted.",
            uid=intent.uid,
            mount=intent.mount,
            count=len(intent.names) if intent.names else 1,
            segments=intent.names or {},
            size=intent.size,
            cause=cause,
            requested_by=asker,
        )
        started = replace(started, change=started.id)
        if not self.write(started) and intent.names:
            raise ShmguardError(
                "nothing was removed, because neither the history nor the log can record it"
            )

        def finish(result: Incident) -> None:
            self.write(replace(result, cause=cause, requested_by=asker, change=started.id))

        try:
            yield finish
        except Exception as error:
            finish(failed(intent, str(error)))
            raise


def failed(intent: Intent, why: str) -> Incident:
    return Incident(
        Kind.CHANGE_FAILED,
        Severity.WARNING,
        f"shmguard could not {intent.what}: {why.rstrip('.')}.",
        "Remove that cause. If a command asked for the change, run it again.",
        uid=intent.uid,
        mount=intent.mount,
    )
