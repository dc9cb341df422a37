"""`shmguard drain` and `resume`."""

from collections.abc import Callable, Sequence

from shmguard import clock
from shmguard.act import drain as act
from shmguard.errors import ShmguardError

_PAUSE_SECONDS = 10.0


def drain(finding: str, job: int | None, options: Sequence[str]) -> None:
    try:
        act.drain(finding, job, options)
    except OSError as error:
        raise ShmguardError(f"cannot record the drain: {error}") from None


def resume(say: Callable[[str], None], *, wait: bool) -> None:
    while not act.resume(say, say_why_not=not wait) and wait:
        clock.sleep(_PAUSE_SECONDS)
    if wait:
        act.forget_hook()  # its PATH may be out of date by the next boot
