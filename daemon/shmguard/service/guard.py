"""Polls logind, whose setting changes with no signal, and keeps the guard as it is wanted."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import trio

from shmguard import clock
from shmguard.act import files, guard, sweep
from shmguard.commands.guard import is_unused
from shmguard.errors import ShmguardError
from shmguard.linux.changes import Changes
from shmguard.logind import conffiles
from shmguard.logind.bus import NO_ANSWER, ask_logind, ask_remove_ipc
from shmguard.model.records import Guard, GuardState, Logind
from shmguard.policy import exposure
from shmguard.policy import guard as policy
from shmguard.policy.guard import Facts, Plan
from shmguard.service.duties import Alarm, in_thread, until_tick
from shmguard.service.node import Node

_POLL_SECONDS = 2.0
_FULL_LOOK_SECONDS = 60.0
_LOCK_SECONDS = 5.0
_RETRY_SECONDS = 5.0
_RETRY_IGNORED_SECONDS = 300.0  # more reloads will not help a logind that has ignored one
_LONGEST_RETRY_SECONDS = 3600.0

_NEWSWORTHY = {GuardState.PROTECTING, GuardState.FAILED}
_NOT_OURS = "Another shmguard turned the guard on. This one only observes, and does not sweep."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Failure:
    reason: str
    circumstances: object  # if these change, it is worth trying again at once
    pause: float
    at: float


class GuardKeeper:
    def __init__(self, node: Node, on_change: Callable[[], None]) -> None:
        self._node, self._view, self._on_change = node, node.view, on_change
        self._node_lock, self._reporter = node.lock, node.reporter
        self._failure: _Failure | None = None
        self._unwanted_since: float | None = None
        self._logind_pid: int | None = None
        self._own_files: object = None  # as of the last look; None after our own change
        self._own_files_now: object = None  # as of this look's facts
        self._changes, self.tried = Changes(), trio.Event()

    async def keep(self) -> None:
        """A full look costs as much as all else that an idle daemon does, so it needs a reason."""
        view, alarm = self._view, Alarm(self._node.reloaded, self._node.logind_spoke)
        in_step = False  # logind runs with what its files say, so a reload changes nothing
        while True:
            try:
                mode, signs = view.config.guard_mode, await in_thread(self._signs, in_step)
                facts, obstacle = await in_thread(self._look, mode)
                wanted = policy.is_wanted(facts.override, mode)
                self._publish(facts.logind, policy.describe(facts, obstacle, wanted=wanted))
            except Exception:  # the last state must not pass for the present one
                view.guard = Guard(GuardState.UNKNOWN, "the guard fails. See the log.")
                raise
            finally:
                self.tried.set()
            self._node.guard_looked.tell()

            is_gone = facts.logind.absent not in (None, NO_ANSWER)  # its return will be heard
            in_step = is_gone or facts.logind.remove_ipc is (facts.on_disk is not False)
            has_failed = obstacle not in (None, _NOT_OURS, policy.STILL_ON)  # may end with no sign
            due = clock.now() + (0 if has_failed else _FULL_LOOK_SECONDS - _POLL_SECONDS / 2)
            while not await alarm.wait(until_tick(_POLL_SECONDS)) and clock.now() < due:
                is_polled = not in_step or self._unwanted_since or self._changes.has_news()
                if is_polled and await in_thread(self._signs, in_step) != signs:
                    break

    def _signs(self, in_step: bool) -> object:
        census = self._view.census
        self._changes.watch(guard.sources())
        return (
            conffiles.fingerprint(guard.sources()),
            None if in_step else ask_remove_ipc(),
            census.started if census and self._unwanted_since else None,
        )

    def _read_facts(self) -> Facts:
        # Together, since a command may change both as soon as the lock is free.
        self._own_files_now = conffiles.fingerprint([str(guard.OVERRIDE), str(guard.MARKER)])
        return guard.read_facts(ask_logind())

    def _look(self, mode: str) -> tuple[Facts, str | None]:
        """The facts after any change, and why the guard is not as it is wanted."""
        if not self._node_lock.guards():
            self._failure = self._unwanted_since = None
            facts = self._read_facts()
            if not policy.is_wanted(facts.override, mode):
                return facts, _NOT_OURS
            return facts, self._node_lock.obstacle() if facts.logind.remove_ipc else None
        try:
            # All under the lock, or a command's half-made change would be reported as a state.
            with files.changing_logind(_LOCK_SECONDS):
                return self._act(self._read_facts(), mode)
        except ShmguardError as error:
            return self._read_facts(), str(error)

    def _act(self, facts: Facts, mode: str) -> tuple[Facts, str | None]:
        keep_on, obstacle = policy.is_wanted(facts.override, mode), None
        if keep_on:
            self._unwanted_since = None
        elif self._jobs_need_it(facts):
            keep_on, obstacle = True, policy.STILL_ON
        if not (plan := policy.decide(facts, wanted=keep_on)):
            self._failure = None
            return facts, obstacle
        asked_by = f"`shmguard guard {facts.override}`" if facts.override else f"guard.mode: {mode}"
        failure = self._try(facts, plan, asked_by)
        if not (keep_on or failure):
            sweep.cancel_all()
        return self._read_facts(), failure or obstacle

    def _jobs_need_it(self, facts: Facts) -> bool:
        """A change to `observe` ends the guard only once a later census shows no job at risk."""
        if not policy.may_protect(facts):
            return False
        if self._unwanted_since is None:
            self._unwanted_since = clock.now()
            trio.from_thread.run_sync(self._on_change)
        census = self._view.census
        if census is None or census.started < self._unwanted_since:
            return True
        return not is_unused(census)

    def _try(self, facts: Facts, plan: Plan, asked_by: str) -> str | None:
        """Returns why it failed. A refusal changes nothing, so it leaves no record."""
        circumstances = plan, facts.logind.pid, guard.config_with(facts.logind, None)
        last, pause = self._failure, _RETRY_SECONDS
        if last and last.circumstances != circumstances:
            last = None
        if last and clock.now() < last.at + last.pause:
            return last.reason
        try:
            guard.check(facts, plan)
            if last:  # each try from here on is on record, so they must become rare
                pause = min(2 * last.pause, _LONGEST_RETRY_SECONDS)
            guard.apply(facts, plan, self._reporter.trail(asked_by))
        except (ShmguardError, OSError) as error:
            if isinstance(error, guard.ReloadIgnoredError):
                pause = max(pause, _RETRY_IGNORED_SECONDS)
            self._failure = _Failure(str(error), circumstances, pause, clock.now())
            return str(error)
        self._failure = self._own_files = None  # so that `_publish` does not report it again
        return None

    def _publish(self, logind: Logind, after: Guard) -> None:
        view, before = self._view, self._view.guard
        earlier, view.logind, view.guard = view.logind, logind, after
        self._follow_logind(earlier, logind)
        is_blind = logind.absent == NO_ANSWER or after.state is GuardState.UNKNOWN
        view.set_blind_spot("logind", f"logind's setting: {logind}" if is_blind else None)
        for note in after.notes:
            if note not in before.notes:
                log.warning("Guard: %s", note)
        states = {before.state, after.state}  # losing sight of logind is no change of the guard
        matters = states & _NEWSWORTHY and GuardState.UNKNOWN not in states
        # Whoever changes the guard's own files has put that change on record.
        is_news = matters and self._own_files_now == self._own_files
        self._own_files = self._own_files_now
        if after != before:
            if is_news and (news := policy.state_change(before, after)):
                self._reporter.report(policy.changed(news))
            self._reporter.set_problems("guard", exposure.to_failed_guard(after))

    def _follow_logind(self, earlier: Logind, logind: Logind) -> None:
        if earlier != Logind() and str(earlier) != str(logind):
            log.info("Now %s.", logind)
        if logind.pid and self._logind_pid not in (None, logind.pid):
            log.info("logind has restarted, and is now pid %d.", logind.pid)
        self._logind_pid = logind.pid or self._logind_pid
        if (earlier.remove_ipc, earlier.logged_in) != (logind.remove_ipc, logind.logged_in):
            self._on_change()
