"""Plans a sweep: the cleaning that logind would have done at a logout, later and with more care."""

import stat
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shmguard import text
from shmguard.model import wording
from shmguard.model.deletion import Deletion, Outcome, Sweep, keeps_file, keeps_ipc, trees
from shmguard.model.families import Families
from shmguard.model.holders import one_each
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import NAMES_KEPT, Entry, IpcObject, Mount, Origin, Process, Stamp
from shmguard.policy import advice
from shmguard.policy.origin import origin
from shmguard.policy.orphans import IPC_PRIVATE

MOST_TRIES = 3

_KEEP = "leaks.keep matches it"
_NEW_WORK = "its owner has started new work since the logout, or may have"


def is_left_file(stamp: Stamp, uid: int, logout: float) -> bool:
    return stamp.uid == uid and max(stamp.last_used, stamp.ctime_ns / 1e9) < logout


def is_left_ipc(item: IpcObject, uid: int, logout: float) -> bool:
    # The kernel rounds these times down to whole seconds. An mq_open or a *get alone moves none.
    return item.uid == uid and not item.attached and int(max(item.times)) + 1 <= logout


def after_new_work(sweep: Sweep, families: Families, entries: Mapping[str, Entry]) -> Sweep:
    """Plain logind would have deleted it all at the logout, and a later job would have made what
    it needs anew. Now that job may have found the old copy, and even a `test -d` leaves no trace.
    So only what nobody looks for by name may still go.
    """

    def is_leftover(name: str) -> bool:
        stamp, entry = sweep.files[name], entries.get(name)
        family = families.match(name, stat.S_ISDIR(stamp.mode))
        entry = entry if entry and entry.inode in (0, stamp.inode) else None
        return origin(family, families.signs.get(family.name), name, stamp, entry) is Origin.LIBRARY

    wanted = [group[0] for group in trees(sweep.files) if not all(map(is_leftover, group))]
    wanted += (item.name for item in sweep.ipc if item.key != IPC_PRIVATE)
    return replace(sweep, wanted=frozenset(wanted))


@dataclass(frozen=True)
class Plan:
    now: Deletion
    later: Sweep  # what was opened lately, and so waits again
    exempt: dict[str, str]  # name: why


def plan(sweep: Sweep, mount: Mount | None, keep: Sequence[str], opened: Collection[int]) -> Plan:
    """`opened` has the inodes whose wait is not over. A directory follows any file in it."""
    now, later, wanted = dict[str, Stamp](), dict[str, Stamp](), sweep.wanted or ()
    exempt = {item.name: _NEW_WORK for item in sweep.ipc if item.name in wanted}
    exempt |= {item.name: _KEEP for item in sweep.ipc if keeps_ipc(keep, item)}
    for group in trees(sweep.files):
        stamps = {name: sweep.files[name] for name in group}
        if mount and any(keeps_file(keep, mount, name) for name in group):
            exempt |= dict.fromkeys(group, _KEEP)
        elif group[0] in wanted:
            exempt |= dict.fromkeys(group, _NEW_WORK)
        elif any(stamp.inode in opened for stamp in stamps.values()):
            later |= stamps
        else:
            now |= stamps
    objects = [item for item in sweep.ipc if item.name not in exempt]
    deletion = Deletion("sweep", sweep.uid, mount, now, objects)
    return Plan(deletion, replace(sweep, files=later, ipc=[]), exempt)


def still_owed(later: Sweep, outcome: Outcome) -> Sweep:
    """What is opened just as it is to go, time after time, is in use. It stays."""
    if not outcome.interrupted or later.tries + 1 >= MOST_TRIES:
        return later
    return replace(later, files=later.files | outcome.interrupted, tries=later.tries + 1)


def swept(
    deletion: Deletion, logout: float, outcome: Outcome, user: str = advice.ANY_USER
) -> Incident:
    removed, kept = outcome.removed, outcome.kept
    rest = f" Of what was due, {len(kept)} stayed, as in use or changed." if kept else ""
    if gone := len(deletion.files) + len(deletion.ipc) - len(removed) - len(kept):
        rest += f" {gone} had gone already."
    return Incident(
        Kind.REAPED,
        Severity.INFO,
        f"The guard removed {text.plural(len(removed), 'object')} "
        f"({text.size(outcome.freed)}) that uid {deletion.uid} had left at the logout of "
        f"{text.timestamp(logout)}: {text.listing(removed)}.{rest}",
        "Nothing to do. To keep data in /dev/shm between logins, add its name to leaks.keep, or "
        f"run: {advice.linger_command(user)}",
        uid=deletion.uid,
        mount=deletion.mount,
        count=len(removed),
        segments=dict.fromkeys(removed),
        size=outcome.freed,
    )


def prevented(
    sweep: Sweep, running: Sequence[Process], users: Sequence[Process], mount: Mount | None
) -> Incident:
    """`running` are the user's processes, and `users` those that the purge would have hit."""
    spared = tuple(one_each(users))
    if spared:
        outcome = ["The guard kept it. It was in use by ", *wording.processes(spared), "."]
    else:
        jobs = wording.processes(one_each(running))
        outcome = ["The user runs ", *jobs, ", but none was seen in use."]
    purge = f"logind would have purged the shared memory of uid {sweep.uid} after a logout. "
    names = [*sweep.files, *(item.name for item in sweep.ipc)]
    return Incident(
        Kind.PURGE_PREVENTED,
        Severity.INFO,
        [purge, *outcome],
        "Nothing to do. What is left unused goes once the user's last process has ended.",
        uid=sweep.uid,
        mount=mount,
        count=len(names),
        segments=dict.fromkeys(names[:NAMES_KEPT]),
        victims=spared,
        cause="logout",
    )
