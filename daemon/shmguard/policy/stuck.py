"""Finds processes that pin shared memory or a GPU and do not finish exiting."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from shmguard import text
from shmguard.model import wording
from shmguard.model.census import Census, Exiting, Work
from shmguard.model.holders import ProcessTable
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import NAMES_SHOWN, Mount, Process, Workload

_FORMS = {
    "exit_handlers": "has not returned from its exit handlers",
    "python_exit": "cannot exit: its program has ended or crashed, and Python still waits for an "
    "idle thread, child or atexit handler",
    "orphaned_worker": "is a forked worker whose parent has gone, and does no work",
    "zombie_leader": "has lost its main thread, but its other threads still run",
    "kernel": "is exiting in the kernel",
    "outlives_job": "outlives its job, which has ended",
}
_FIXES = {
    "kernel": "No signal will end it. Read /proc/{pid}/stack; it may take a reboot.",
    "orphaned_worker": "Nothing will give it work again. Free the GPU: {kill}",
    "python_exit": "See what it waits for (py-spy dump --pid {pid}), then free the memory: {kill}",
}
_USUAL_FIX = "Get its stack (gdb -p {pid}), then free the memory: {kill}"
_STEP_DAEMON = "slurmstepd"
# Less than this is what polling a queue, a heartbeat or a line of log takes.
_WORK_CPU_SHARE, _WORK_BYTES_A_SECOND = 0.05, 10 * 1024
_MOST_PIDS_SHOWN = 200

_Key = tuple[int, float | None]  # a pid and its start time


@dataclass
class _Pins:
    """What one process held at a census."""

    process: Process
    gpus: set[str]
    mount: Mount | None = None
    size: int = 0
    count: int = 0
    names: dict[str, Process | None] = field(default_factory=dict)
    others: list[int] = field(default_factory=list)  # must end too, to free it all

    def __str__(self) -> str:
        memory = f"{text.size(self.size)} in {text.plural(self.count, 'segment')}"
        return ", ".join([memory] * (self.count > 0 or not self.gpus) + sorted(self.gpus))


def _key(process: Process) -> _Key:
    return process.pid, process.start_time


def _pinning(census: Census) -> dict[_Key, _Pins]:
    processes, holdings = census.holders.table.by_pid, census.holders.by_pid
    found = {pid: _Pins(processes[pid], held.gpus) for pid, held in holdings.items() if held.pins}
    for pid, how in census.exiting.items():
        if others := [one for one in (how.work.pids[1:] if how.work else ()) if one in found]:
            gpus = holdings[pid].gpus.union(*(holdings[one].gpus for one in others))
            found[pid] = _Pins(processes[pid], gpus, others=others)
    for segment in census.summary:
        for pins in (found[holder.pid] for holder in segment.holders):
            pins.mount = pins.mount or segment.mount
            pins.size += segment.allocated
            pins.count += segment.count
            if len(pins.names) < NAMES_SHOWN:
                pins.names[segment.name] = segment.creator
    return {_key(pins.process): pins for pins in found.values()}


def _are_ranks(census: Census, one: Process, other: Process) -> bool:
    """Whether they have one launcher or share a segment, and `other` is not that launcher."""
    if one.parent == other.pid or one.workload != other.workload:
        return False
    mine, theirs = (census.holders.by_pid[process.pid].inodes for process in (one, other))
    shared = (not set(mine[device]).isdisjoint(theirs[device]) for device in mine.keys() & theirs)
    return one.parent == other.parent or any(shared)


def _stuck_or_slow(census: Census) -> set[int]:
    """The pids that are exiting, but for ranks that wait for one that may yet come."""
    table, held = census.holders.table.by_pid, census.holders.by_pid
    waiting = {pid: how for pid, how in census.exiting.items() if how.awaits_ranks}
    # A waiting rank's child, such as a data loader, has its segments but is no rank.
    others = [
        table[p] for p in held.keys() - waiting if held[p].pins and table[p].parent not in waiting
    ]
    return census.exiting.keys() - {
        pid
        for pid, how in waiting.items()
        if how.remote_ranks or any(_are_ranks(census, table[pid], other) for other in others)
    }


def _describe(census: Census, pins: _Pins, how: Exiting | None, seconds: float | None) -> Incident:
    """`seconds` is None where the process was seen only once, and may yet finish."""
    process, cause = pins.process, how.form if how else "outlives_job"
    state = f" of uid {process.uid} {_FORMS[cause]}"
    if how and (place := how.library or (cause == "kernel" and how.wchan)):
        state += f", waiting in {place}"
    if how and how.awaits_ranks:
        state += ". It is a rank, and no working rank is left for it to wait for"
    held = f"pins {pins}" if census.holders.by_pid[process.pid].pins else f"last held {pins}"
    if pins.others and cause != "kernel":
        held = f"pins {pins}, with {text.plural(len(pins.others), 'other process')}"
    lasted = "Only the daemon can tell for how long"
    if seconds is not None:
        lasted = f"This has lasted {text.span(seconds)}"
    kill = " ".join(map(str, ["kill -9", process.pid, *pins.others[:_MOST_PIDS_SHOWN]]))
    return Incident(
        Kind.STUCK_EXIT,
        Severity.INFO if seconds is None else Severity.WARNING,
        [wording.process(process), f"{state}. {lasted}. It {held}."],
        _FIXES.get(cause, _USUAL_FIX).format(pid=process.pid, kill=kill),
        uid=process.uid,
        mount=pins.mount,
        inferred=seconds is None,
        segments=pins.names,
        actor=process,
        victims=(process,),
        summary=f"Another user's process is stuck in exit, and {held}.",
        size=pins.size,
        cause=cause,
        figures={"seconds": seconds, "segments": pins.count, "gpus": len(pins.gpus)},
    )


def exiting_now(census: Census) -> Problems:
    """All that one census can tell, which is not whether a process works."""
    exiting = {pid for pid in _stuck_or_slow(census) if not census.exiting[pid].work}
    leaving = (item for item in _pinning(census).items() if item[0][0] in exiting)
    return {key: _describe(census, pins, census.exiting[key[0]], None) for key, pins in leaving}


@dataclass
class _Wait:
    """For one process to finish exiting. It starts again with each sign of work."""

    since: float
    before: Work | None = None  # an earlier reading, to compare with

    def note(self, now: Work, at_least: float) -> None:
        """The rates are taken over `at_least` seconds, so that a burst of polling is no work."""
        before = self.before
        seconds = max(now.at - before.at, at_least) if before else 0
        if (
            before is None
            or now.engaged
            or now.queues != before.queues
            or abs(now.cpu_seconds - before.cpu_seconds) > _WORK_CPU_SHARE * seconds
            or abs(now.io_bytes - before.io_bytes) > _WORK_BYTES_A_SECOND * seconds
        ):
            self.since, self.before = now.at, now
        elif now.at - before.at >= at_least:
            self.before = now


class StuckExits:
    def __init__(self) -> None:
        self._waits: dict[_Key, _Wait] = {}
        self._pins: dict[_Key, _Pins] = {}
        self._problems: Problems = {}
        self._supervised: set[Workload] = set()
        self._ended: set[Workload] = set()
        self._now = 0.0

    def note_ended(self, workloads: Iterable[Workload]) -> None:
        """An epilog has said so."""
        self._ended.update(workloads)

    def _ended_jobs(self, table: ProcessTable) -> set[Workload]:
        """A Slurm job has ended when it had a step daemon, and has none any more."""
        present, supervised = set(), set()
        for process in table.by_pid.values():
            parent = table.by_pid.get(process.parent or 0)
            if process.workload:
                present.add(process.workload)
                stepd = any(p and (p.comm, p.uid) == (_STEP_DAEMON, 0) for p in (process, parent))
                if stepd and process.workload.runtime == "slurm":
                    supervised.add(process.workload)
        self._supervised = (self._supervised | supervised) & present
        self._ended &= present
        return self._ended | (self._supervised - supervised)

    def next_due(self, after: float) -> float:
        """Seconds from the last census until a process that is exiting now would be stuck."""
        waits = (one.since + after - self._now for one in self._waits.values())
        return min((wait for wait in waits if wait > 0), default=float("inf"))

    def update(self, census: Census, after: float) -> Problems:
        table, now = census.holders.table, census.started
        self._now, ended = now, self._ended_jobs(table)
        # The kernel empties a process's /proc entry before it closes the files, which is where a
        # driver hangs. So what it held at the census before still counts.
        silent = {_key(table.by_pid[pid]) for pid in census.unanswered if pid in table.by_pid}
        unseen = silent | {_key(table.by_pid[pid]) for pid in census.exiting}
        self._pins = {key: self._pins[key] for key in unseen & self._pins.keys()} | _pinning(census)
        exiting = _stuck_or_slow(census)
        leaving = {
            key
            for key, held in self._pins.items()
            if key not in silent and (key[0] in exiting or held.process.workload in ended)
        }
        # One that did not answer this time keeps its clock, and its incident.
        waiting = leaving | (silent & self._waits.keys())
        self._waits = {key: self._waits.get(key, _Wait(now)) for key in waiting}
        self._problems = {key: one for key, one in self._problems.items() if key in silent}
        stuck: dict[object, tuple[_Key, Exiting | None, float]] = {}
        for key in sorted(leaving):
            held, how, seen_at = self._pins[key], census.exiting.get(key[0]), now
            if how and how.work and held.process.workload in ended:
                how = None  # at work or not, it outlives its job
            if how and how.work:
                self._waits[key].note(how.work, after)
                seen_at = how.work.at
            if (seconds := seen_at - self._waits[key].since) >= after:
                # A killed rank leaves all its workers, and they are one incident.
                are_many = how and how.form == "orphaned_worker"
                group = (held.process.uid, held.process.workload, *sorted(held.gpus))
                first, *_ = stuck.setdefault(group if are_many else key, (key, how, seconds))
                self._pins[first].others += [key[0], *held.others] if first != key else ()
        for key, how, seconds in stuck.values():
            self._problems[key] = _describe(census, self._pins[key], how, seconds)
        return self._problems
