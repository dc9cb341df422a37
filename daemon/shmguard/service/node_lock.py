"""The node-wide lock. Only its holder guards, sweeps, reaps or remedies unasked."""

import logging
import os
import threading

from shmguard.act import files, guard
from shmguard.commands.client import is_served
from shmguard.model.kinds import Remedy
from shmguard.paths import RUN_DIR, SERVICE_SOCKET
from shmguard.watch.view import View

LOCK = RUN_DIR / "act.lock"

log = logging.getLogger(__name__)


class NodeLock:
    """It reads files, so ask it in a borrowed thread."""

    def __init__(self, view: View, *, is_service: bool) -> None:
        self._view, self._is_service = view, is_service
        self._fd: int | None = None
        self._has_guarded = self._has_warned = False
        self._deciding = threading.Lock()

    def _must_turn_guard_off(self) -> bool:
        """A guard that is left on is the service's to end, or that of the run that kept it on."""
        return (self._is_service or self._has_guarded) and guard.is_in_place()

    def _is_wanted(self) -> bool:
        config = self._view.config
        if config.guard_mode == "protect" or self._must_turn_guard_off():
            return True
        if any(getattr(config, remedy) for remedy in Remedy):
            return True
        # `guard on` is meant for the service, and not for a trial run beside it.
        return guard.override() == "on" and (self._is_service or not is_served(SERVICE_SOCKET))

    def holds(self) -> bool:
        """Takes the lock if there is work for it, and gives it up if there is none."""
        with self._deciding:
            if os.geteuid() == 0 and self._is_wanted():
                self._fd = self._fd or files.try_lock(LOCK)
            elif self._fd:
                os.close(self._fd)
                self._fd, self._has_guarded = None, False
            return self._fd is not None

    def may_remedy(self) -> bool:
        """For a remedy that is on. If it cannot act, the log says so, once."""
        holds = self.holds()
        if not (holds or self._has_warned):
            why = f"another shmguard holds {LOCK}" if os.geteuid() == 0 else "they need root"
            log.warning("The remedies are turned on, but do nothing here: %s.", why)
        self._has_warned = not holds
        return holds

    def obstacle(self) -> str | None:
        """Why this daemon may not guard, if it should."""
        if not (self._is_wanted() and guard.is_wanted(self._view.config.guard_mode)):
            return None
        if os.geteuid() != 0:
            return "it needs root."
        return None if self.holds() else f"another shmguard holds {LOCK}, and does not guard."

    def guards(self) -> bool:
        """Whether this daemon keeps the guard up and sweeps. It does until the guard is off."""
        wanted = guard.is_wanted(self._view.config.guard_mode)
        self._has_guarded = self.holds() and (wanted or self._must_turn_guard_off())
        return self._has_guarded
