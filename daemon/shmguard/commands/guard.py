"""What `shmguard guard` does."""

import contextlib
import os
from dataclasses import asdict
from itertools import filterfalse

from shmguard import clock, text
from shmguard.act import files, guard, sweep
from shmguard.commands.client import FRESH_SECONDS, Client
from shmguard.commands.trail import open_trail
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.logind.bus import ask_lingering, ask_logind
from shmguard.model.census import Census
from shmguard.model.records import DEV_SHM, GuardState, Json
from shmguard.policy import advice
from shmguard.policy import guard as policy
from shmguard.policy.exposure import is_purgeable, jobs_needing_guard
from shmguard.watch.census import take_census
from shmguard.watch.mounts import MountFinder
from shmguard.watch.users import is_system_user, name_or_uid

_CENSUS_SECONDS = 20.0
_NOTICE_SECONDS = 5.0
_JOBS_NAMED = 10  # of each user


def _count(settings: Config) -> Census:
    mounts = MountFinder([DEV_SHM]).find().mounts.values()
    return take_census(mounts, settings, seconds=_CENSUS_SECONDS)


def _sees_all(census: Census) -> bool:
    return census.complete and any(is_purgeable(one.mount) for one in census.mounts.values())


def _threats(census: Census, daemon: Client | None) -> list[str]:
    """For each user whose next logout would hit a job, the jobs and the way to keep them safe."""
    jobs = jobs_needing_guard(census)
    # Only the daemon knows whose job made a file that nobody holds at this moment.
    with contextlib.suppress(ShmguardError):
        jobs += daemon.ask("needing_guard", wait=FRESH_SECONDS) if daemon else []
    by_uid: dict[int, dict[str, str]] = {}
    for uid, key, job in jobs:
        by_uid.setdefault(uid, {})[key] = job
    ordinary = filterfalse(is_system_user, by_uid.keys() - ask_lingering())
    return [
        f"With the guard off, a logout of {name} deletes the shared memory of "
        f"{text.listing(by_uid[uid].values(), _JOBS_NAMED)}. "
        f"`{advice.linger_command(name)}` prevents that."
        for name, uid in sorted((name_or_uid(uid), uid) for uid in ordinary)
    ]


def is_unused(census: Census) -> bool:
    """Whether the guard may go off without `guard off`."""
    return _sees_all(census) and all(is_system_user(uid) for uid, *_ in jobs_needing_guard(census))


def _may_turn_off(settings: Config, daemon: Client | None, override: str | None) -> bool:
    """`guard off` gets an error for a no. `guard auto` leaves the rest to the service."""
    if not policy.may_protect(guard.read_facts(ask_logind())):
        return True
    census = _count(settings)
    if not override:
        return is_unused(census) and not _threats(census, daemon)
    if threats := _threats(census, daemon):
        raise ShmguardError(
            f"a running job needs the guard. {' '.join(threats)} "
            "--force turns the guard off anyway."
        )
    if not _sees_all(census):
        raise ShmguardError(
            "cannot tell whether a running job needs the guard, because shmguard cannot see "
            f"{'; '.join(census.blind_spots) or DEV_SHM}. --force turns the guard off anyway."
        )
    return True


def warnings(settings: Config, daemon: Client | None) -> list[str]:
    """For whoever has turned the guard off whatever the jobs need."""
    return _threats(_count(settings), daemon) if ask_logind().remove_ipc else []


def switch(action: str, settings: Config, daemon: Client | None, *, force: bool) -> None:
    """`action` is on, off or auto."""
    if os.geteuid() != 0:
        raise ShmguardError(f"guard {action} needs root")
    override = None if action == "auto" else action
    mode = daemon.ask("guard")["mode"] if daemon else settings.guard_mode
    wanted = policy.is_wanted(override, mode)
    may_change = wanted or force or _may_turn_off(settings, daemon, override)
    try:
        with files.changing_logind():
            facts = guard.read_facts(ask_logind())
            plan = policy.decide(facts, wanted=wanted) if may_change else None
            if plan or override != facts.override:
                guard.set_override(override, facts, plan, open_trail(daemon))
            if may_change and not wanted:
                sweep.cancel_all()
    except (ShmguardError, OSError) as error:
        outcome = "cannot protect" if wanted else "was not turned off"
        raise ShmguardError(f"the guard {outcome}: {error}") from None
    if plan and daemon:
        _wait_for(daemon)


def _wait_for(daemon: Client) -> None:
    """The daemon polls. Its metrics and `status` should agree once this command has ended."""
    state, deadline = guard.inspect(ask_logind()).state, clock.now() + _NOTICE_SECONDS
    while daemon.ask("guard")["state"] != state and clock.now() < deadline:
        clock.sleep(0.1)


def status(settings: Config, daemon: Client | None) -> Json:
    running = daemon.ask("guard") if daemon else None
    mode = running["mode"] if running else settings.guard_mode
    facts = guard.read_facts(ask_logind())
    wanted = policy.is_wanted(facts.override, mode)
    state = policy.describe(facts, None if wanted else policy.STILL_ON, wanted=wanted)
    # Only the daemon knows that it has tried and failed.
    should_be_on = wanted and state.state is GuardState.OFF
    if should_be_on and running and running["state"] == GuardState.FAILED:
        state = policy.describe(facts, running["reason"])
    return asdict(state) | {
        "mode": mode,
        "remove_ipc": facts.logind.remove_ipc,
        "sweeps_owed": len(sweep.owed()),
        "daemon": running is not None,
    }
