"""Finds the jobs that a purge would hit, before it comes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from shmguard import text
from shmguard.model import wording
from shmguard.model.census import Census
from shmguard.model.holders import ProcessTable, oldest_of_each
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import (
    DEV_SHM,
    HOST,
    NAMES_KEPT,
    Guard,
    GuardState,
    Line,
    Mount,
    Process,
    Segment,
    State,
)
from shmguard.policy import advice


@dataclass(frozen=True)
class LiveObject:
    """Something that a purge would remove, and a running process that needs it."""

    name: str
    uid: int
    gid: int
    user: Process
    mount: Mount | None = None
    count: int = 1  # of alike ones


def is_purgeable(mount: Mount) -> bool:
    return mount.scope == HOST and mount.path == DEV_SHM


def outliving_logins(table: ProcessTable, uid: int) -> list[Process]:
    """A user's processes, but for their service manager and its children.

    That manager outlasts the last session by some seconds, and ends before any purge.
    """
    managed: set[int | None] = set()
    processes = table.by_uid.get(uid, [])
    for process in processes:  # oldest first, so a parent comes before its children
        is_manager = (process.comm, process.parent) == ("systemd", 1)
        if is_manager or process.comm == "(sd-pam)" or process.parent in managed:
            managed.add(process.pid)
    return [process for process in processes if process.pid not in managed]


def is_in_login(process: Process) -> bool:
    return bool(process.workload and process.workload.name.startswith("session:"))


def _most_lasting(users: Iterable[Process]) -> Process:
    return min(users, key=lambda one: (is_in_login(one), one.start_time or 0))


def files_in_use(census: Census) -> Iterator[tuple[Segment, Sequence[Process]]]:
    """Each file that a purge would remove, with its holders, or else its maker's workload.

    An unlinked segment counts: each of its kind has a name for a moment.
    """
    main_process = cache(census.holders.table.main_process)
    for segment in census.summary:
        if is_purgeable(segment.mount):
            maker = segment.creator and segment.creator.workload
            if users := segment.holders or (main_process(maker) if maker else []):
                yield segment, users


def users_of_files(census: Census, uid: int) -> list[Process]:
    """Those who hold one of this user's names, or whose workload made one that nobody holds."""
    return [
        user
        for segment, users in files_in_use(census)
        if segment.uid == uid and segment.state is not State.UNLINKED
        for user in users
    ]


def live_objects(census: Census) -> list[LiveObject]:
    table = census.holders.table
    found = [
        LiveObject(one.name, one.uid, one.gid, _most_lasting(users), one.mount, one.count)
        for one, users in files_in_use(census)
    ]
    of_owner = cache(partial(outliving_logins, table))
    for item in census.ipc:
        users = [table.by_pid[pid] for pid in item.pids if pid in table.by_pid]
        # The kernel does not say who uses a semaphore or a queue, so any process of its owner may.
        users = users or (of_owner(item.uid) if item.kind != "shm" else [])
        if users and not item.attached:
            found.append(LiveObject(item.name, item.uid, item.gid, _most_lasting(users)))
    return found


def jobs_by_name(census: Census) -> dict[str, list[Process]]:
    """For each file that a purge would remove, the oldest process of each job that needs it."""
    lasting = cache(lambda uid: {one.pid for one in outliving_logins(census.holders.table, uid)})
    in_use, jobs = list(files_in_use(census)), dict[int, list[Process]]()
    for key, users in {id(users): users for _, users in in_use}.items():  # files share these
        in_jobs = (one for one in users if one.pid in lasting(one.uid) and not is_in_login(one))
        jobs[key] = oldest_of_each(in_jobs)
    return {segment.name: jobs[id(users)] for segment, users in in_use}


def jobs_needing_guard(census: Census) -> list[tuple[int, str, str]]:
    """The uid whose logout would hit a job, a key for that job, and its description.

    A login is no shelter, since it will end. But it cannot end under a job that runs inside it.
    """
    users = {
        (item.uid, str(item.user.workload or item.user.pid)): item.user
        for item in live_objects(census)
        if not (is_in_login(item.user) and item.user.uid == item.uid)
    }
    return [(uid, key, str(process)) for (uid, key), process in users.items()]


def _exposed(objects: list[LiveObject], cause: str, threat: str, fix: str) -> Incident:
    users = tuple({item.user.workload: item.user for item in objects}.values())
    uids, count = {item.uid for item in objects}, sum(item.count for item in objects)
    owner = uids.pop() if len(uids) == 1 else None
    whose = "" if owner is None else f" of uid {owner}"
    what = text.plural(count, "shared memory object") + whose
    return Incident(
        Kind.EXPOSED,
        Severity.WARNING,
        [*wording.processes(users), f" uses {what}. {threat}"],
        fix,
        uid=owner,
        mount=next((item.mount for item in objects if item.mount), None),
        count=count,
        segments={item.name: item.user for item in objects[:NAMES_KEPT]},
        victims=users,
        cause=cause,
    )


def to_logout(
    objects: Iterable[LiveObject],
    is_safe: Callable[[int], bool],
    name_of: Callable[[int], str] = str,
) -> Problems:
    """Who is exposed if logind purges. A user is safe by a session, linger or a system uid."""
    by_uid: dict[int, list[LiveObject]] = {}
    for item in objects:
        if not is_safe(item.uid):
            by_uid.setdefault(item.uid, []).append(item)
    threat = (
        "The user has no login session and no linger, so logind will remove them the next time "
        "the user logs in and out, by ssh or cron (RemoveIPC=yes)."
    )
    return {
        ("user", uid): _exposed(items, "logout", threat, advice.against_logouts(name_of(uid)))
        for uid, items in by_uid.items()
    }


def to_units(objects: list[LiveObject], units: Mapping[str, tuple[int, int]]) -> Problems:
    """`units` maps each workload after which PID 1 purges to the uid and gid that it purges.

    One that starts and ends between two censuses is missed.
    """
    found: Problems = {}
    for unit, (uid, gid) in units.items():
        purged = (item for item in objects if item.uid == uid != 0 or item.gid == gid != 0)
        if outside := [item for item in purged if str(item.user.workload) != unit]:
            threat = (
                f"{unit} has the same uid or gid and RemoveIPC= or DynamicUser=, so PID 1 will "
                "remove them when the last unit with that id stops."
            )
            found["unit", unit] = _exposed(outside, "unit_stop", threat, advice.UNIT_REMOVE_IPC)
    return found


def _node_wide(severity: Severity, cause: str, message: str, fix: str) -> Incident:
    return Incident(Kind.EXPOSED, severity, message, fix, summary=message, cause=cause)


def to_ageing(rules: Iterable[Line]) -> Problems:
    return {
        ("tmpfiles", rule.path, rule.text): _node_wide(
            Severity.WARNING,
            "tmpfiles",
            f"{rule} ({rule.text}) makes systemd-tmpfiles remove old files from {DEV_SHM}, "
            "even those that running jobs use.",
            "Remove the age from that rule. remedies.reclaim: true cleans up after ended jobs.",
        )
        for rule in rules
    }


def to_failed_guard(guard: Guard) -> Problems:
    if guard.state is not GuardState.FAILED:
        return {}
    message = f"The guard cannot protect jobs from logouts: {guard.reason}"
    fix = "Remove that cause, and the guard turns itself on. `shmguard guard status` shows more."
    return {("guard", guard.reason): _node_wide(Severity.CRITICAL, "guard_failed", message, fix)}
