"""Hears of logouts from logind, and passes each to the part that deals with it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shmguard.logind import signals
from shmguard.logind.bus import ask_logind
from shmguard.model.records import Logind
from shmguard.service.loop import Parts, Worker
from shmguard.watch.users import is_system_user
from shmguard.watch.view import View

log = logging.getLogger(__name__)


@dataclass
class LogoutListener:
    parts: Parts
    view: View
    session_ended: Callable[[], None]
    purged: Callable[[int, float], None]  # with the uid, and a time just before logind acted
    not_purged: Callable[[int, float, Logind], None]
    any_signal: Callable[[], None]

    def __post_init__(self) -> None:
        self._signals = signals.listen(self.view.countdown)
        self.worker = Worker(self.parts, "logind", self._step)

    def _step(self) -> float:
        """One signal at a time, so that the worker sees a listener that fails or hangs."""
        try:
            heard = next(self._signals)
        except Exception:
            self._signals = signals.listen(self.view.countdown)
            raise
        if heard:
            self.parts.run("logind", partial(self._pass_on, *heard))
        return 0.0

    def _pass_on(self, name: str, uid: int, not_before: float) -> None:
        # A logout may have come just before the connection, and a short login ends at once.
        if name in ("SessionRemoved", "Connected", "SessionNew"):
            self.view.countdown.start(self.view.logind.stop_delay)
        if name == "Lost":
            log.warning("The system bus has gone. Until it is back, no logout is heard or swept.")
        elif name == "Connected":
            log.info("Listening for logouts.")
        elif name == "SessionRemoved":
            self.session_ended()
        elif name == "UserRemoved" and not is_system_user(uid):
            logind = ask_logind()
            if logind.remove_ipc:
                self.purged(uid, not_before)
            elif logind.remove_ipc is False:
                self.not_purged(uid, not_before, logind)
        self.any_signal()
