"""Follows each job from its start to its end, and records what shared memory did to it."""

from collections import deque
from collections.abc import Iterable
from math import inf
from operator import itemgetter

from shmguard import clock, text
from shmguard.linux import procfs
from shmguard.linux.holdings import gpus_of
from shmguard.model.census import Census
from shmguard.model.gauge import PEAK_SECONDS, STEP_SECONDS, Gauge
from shmguard.model.incident import Incident, Party
from shmguard.model.kinds import Kind, Remedy
from shmguard.model.outcome import Fate, Outcome
from shmguard.model.records import Ending, Mount, Process
from shmguard.policy import outcomes as rules
from shmguard.policy.outcomes import Force, Harm, Job, Shortage
from shmguard.service.census import Censuses
from shmguard.service.duties import Alarm, in_thread, paced, until_tick
from shmguard.service.node import Node
from shmguard.watch import timed_reads
from shmguard.watch.jobs import Jobs, slurm_account
from shmguard.watch.processes import Processes
from shmguard.watch.runs import Runs

_MOST_KEPT = 256
_READ_SECONDS = 1.5
# A job's GPUs are read at these ages, because it may end before the next census.
_GPU_AGES, _MOST_READ = (0.0, 2.0, 5.0, 10.0, 20.0, 40.0), 16


def _on_monotonic(steady: float) -> float:
    return clock.now() - (clock.steady() - steady)


def _on_steady(monotonic: float) -> float:
    return clock.steady() - (clock.now() - monotonic)


def _would_have_filled(gauge: Gauge, since: float, reclaimed: Incident) -> bool:
    steps = int(gauge.read_at // STEP_SECONDS - since // STEP_SECONDS)
    peak = max([gauge.space.used, *(gauge.history[-steps:] if steps > 0 else ())])
    return gauge.read_at > since and 0 < gauge.space.size < peak + (reclaimed.size or 0)


class Account:
    def __init__(self, node: Node, started: deque[int], censuses: Censuses) -> None:
        """Another thread adds to `started` each new process that has lasted a moment."""
        self._node, self._view, self._started, self._censuses = node, node.view, started, censuses
        self.jobs, self._runs = Jobs(node.processes), Runs(node.view)
        self.alarm = Alarm(node.in_demand)
        self._makers_seen_at = -inf
        self._shortages: deque[Shortage] = deque(maxlen=_MOST_KEPT)
        self._remedied: deque[tuple[Incident, float]] = deque(maxlen=_MOST_KEPT)
        self._young: dict[Job, tuple[list[float], dict[int, None]]] = {}  # when to read which pids
        self._recorded: dict[Job, Outcome] = {}
        node.processes.on_end = self.alarm.ring
        node.reporter.listeners.append(self._note)
        node.reporter.on_resolved.append(self._resolved)
        censuses.listeners.append(self._counted)

    async def keep(self) -> None:
        budget = clock.Budget(rate=0.01, burst=1.0, longest_wait=5.0)  # users start the processes
        while True:
            async with paced(budget):
                if pids := [self._started.popleft() for _ in range(len(self._started))]:
                    running = await in_thread(Processes.running, filter(procfs.is_process, pids))
                    for process in running.values():
                        self._see(process, clock.now())
                await self._read_young()
                self.settle()
            is_waiting = self._young or self._remedied or any(j.is_unproven for j in self.jobs)
            await self.alarm.wait(until_tick() if is_waiting else inf)

    def _see(
        self, process: Process, at: float, mount: Mount | None = None, *, is_involved: bool = False
    ) -> Job | None:
        self._runs.see(process, at, mount)
        job = self.jobs.see(process, is_involved=is_involved or mount is not None)
        if job and not job.ended and (is_involved or clock.steady() < job.began + _GPU_AGES[-1]):
            _, pids = self._young.setdefault(job, ([job.began + a for a in _GPU_AGES], {}))
            if len(pids) < _MOST_READ * (1 + is_involved):
                pids |= dict.fromkeys((job.first.pid, process.pid))
        return job

    async def _read_young(self) -> None:
        for job, (dues, pids) in list(self._young.items()):
            if dues[0] <= clock.steady() and not job.ended:
                found = await in_thread(timed_reads.MEMORY.each, gpus_of, [*pids], _READ_SECONDS)
                if not job.gpus and any(found.results.values()):
                    self._censuses.note_change()
                job.gpus.update(*found.results.values())
                if job.workload.runtime == "slurm" and not job.account:
                    account = await in_thread(timed_reads.MEMORY.one, slurm_account, job.first.pid)
                    job.account = account and text.printable(account)
                dues[:] = [due for due in dues if due > clock.steady()]
            if job.ended or not dues:
                del self._young[job]

    def _see_makers(self) -> None:
        """A job that began and ended between two looks is known from the names that it made."""
        since, self._makers_seen_at = self._makers_seen_at, clock.now()
        for index in self._node.ledger.indexes.values():
            for at, maker in list(index.users.values()):
                if at >= since and (job := self._see(maker, at, index.mount)):
                    job.made_at[index.mount.id] = _on_steady(at)

    def _job_of(self, process: Process) -> Job | None:
        began = _on_monotonic(process.start_time or clock.steady())  # it may be dead by now
        return self._see(process, began, is_involved=True)

    def saved(self, who: Process | Mount, by: str, cause: str) -> None:
        """It has just been seen to need what `by` had kept or made room for."""
        self._see_makers()
        if job := self._job_of(who) if isinstance(who, Process) else self.jobs.on(who):
            job.save(by, cause)
            self.alarm.ring()

    def _note(self, incident: Incident) -> None:
        kind, cause, at = incident.kind, rules.cause_of(incident), clock.from_wall(incident.time)
        if kind is Kind.OUTGROWN and incident.mount:
            self.saved(incident.mount, Remedy.GROW, "full")
        elif kind is Kind.REMEDIED and incident.cause in (Remedy.REPAIR, Remedy.RECLAIM):
            self._remedied.append((incident, clock.now()))
        elif kind in rules.SHORTAGES:
            self._shortages += self._shortage(incident, is_new=True)
        elif cause and (kind in rules.HITS or kind is Kind.PURGE_PREVENTED):
            self._see_makers()
            for victim in incident.victims:
                if job := self._job_of(victim):
                    self.jobs.follow_task(job, victim)
                    remedy = rules.remedy_for(incident, job.workload)
                    job.harm(Harm(rules.force_of(incident), at, cause, remedy))
        else:
            return
        self.alarm.ring()

    def _resolved(self, incident: Incident) -> None:
        self._shortages += self._shortage(incident)

    def _shortage(self, incident: Incident, *, is_new: bool = False) -> list[Shortage]:
        gauge = self._view.gauges.get(incident.mount.id) if incident.mount else None
        if gauge and (incident.kind, incident.cause) == (Kind.SPACE_LOW, "full"):
            until = _on_steady(gauge.full_at)  # the incident's figures are older
        else:
            until = clock.steady() if rules.has_run_out(incident, is_new=is_new) else -inf
        if until < clock.steady() - rules.SHORTAGE_SECONDS:
            return []
        if is_new and incident.victims:
            self._see_makers()
            for victim in incident.victims:
                self._job_of(victim)
        return [Shortage(incident, until)]

    def _counted(self, census: Census) -> None:
        self._node.processes.read_exits()
        self._see_makers()
        table, began = census.holders.table, _on_steady(census.started)
        for process in table.by_pid.values():
            job, held = self._see(process, census.started), census.holders.by_pid.get(process.pid)
            if job and held:
                job.gpus |= held.gpus
            if job and job.workload.runtime == "slurm" and not job.account:
                self._young.setdefault(job, ([began], {}))
        self._runs.update(census)
        for job in self.jobs if not table.silent else ():
            for place, head in enumerate(job.heads):
                known = head.process
                is_old = known and (known.start_time or 0) < began - 1
                if known and is_old and head.at is None and not table.has(known):
                    job.heads[place] = Ending(known, at=began)  # the kernel has not told how
        self._count_stuck(census, began)
        self.jobs.prune()
        self.alarm.ring()

    def _count_stuck(self, census: Census, now: float) -> None:
        for one in self._view.conditions.active():
            if one.kind is Kind.STUCK_EXIT and one.actor and (job := self._job_of(one.actor)):
                held = census.holders.by_pid.get(one.actor.pid)
                gpus, count = held.gpus if held else set(), int(one.figures["gpus"] or 0)
                if len(gpus) < count:  # its children hold them, or it is past showing them
                    gpus = set(sorted(job.gpus | gpus)[:count])
                job.gpus |= gpus
                job.note_stuck(gpus, now - float(one.figures["seconds"] or 0), now)

    def _note_rescues(self) -> None:
        """Of those that have made a name since a remedy, and could not have without it."""
        for incident, at in list(self._remedied):
            key, is_reclaim = incident.mount and incident.mount.id, incident.cause == Remedy.RECLAIM
            index = self._node.ledger.indexes.get(key) if key in self._view.gauges else None
            is_over = not index or at < clock.now() - PEAK_SECONDS
            users = sorted(index.users.values(), key=itemgetter(0)) if index else []
            makers = [maker for made_at, maker in users if made_at > at]
            if not is_reclaim:
                makers = [one for one in makers if rules.was_shut_out(incident, one)]
            elif key and makers and _would_have_filled(self._view.gauges[key], at, incident):
                makers, is_over = makers[-1:], True  # the last straw. Others might have lived
            else:
                makers = []
            for job in filter(None, (self.jobs.see(one, is_involved=True) for one in makers)):
                if (job.ended or inf) > clock.steady() - STEP_SECONDS:
                    job.save(str(incident.cause), "full" if is_reclaim else "bad_mount")
            if is_over:
                self._remedied.remove((incident, at))

    def settle(self) -> None:
        """Records what has changed."""
        self._node.processes.read_exits()
        self._see_makers()
        self._note_rescues()
        active = (self._shortage(one) for one in self._view.conditions.active())
        shortages = [*self._shortages, *(one for some in active for one in some)]
        recorded, self._recorded = self._recorded, {}
        for job in self.jobs:
            if job.ended and job.ended > clock.steady() - rules.SHORTAGE_SECONDS:
                self._note_end(job, job.ended, shortages)
            if outcome := job.outcome():
                is_sure = outcome.fate != Fate.SAVED or not job.is_unproven
                if is_sure:
                    self._recorded[job] = outcome
                if outcome != (before := recorded.get(job)):
                    self._node.recorder.add_outcome(outcome)
                    if is_sure:
                        self._view.totals.note(outcome)
                    if outcome.fate == Fate.LOST and not (before and before.fate == Fate.LOST):
                        party = Party(job.uid, job.workload)
                        self._view.parties.note_lost(party, str(outcome.cause), clock.now())
        self._node.recorder.add_runs(self._runs.take_changed())

    def _note_end(self, job: Job, ended: float, shortages: Iterable[Shortage]) -> None:
        if not job.workload.is_pod:  # which has other containers
            self._runs.end(job.workload, _on_monotonic(ended))
        for shortage in shortages if job.has_failed else ():
            if (force := shortage.force_on(job, ended)) is not None:
                incident, cause = shortage.incident, str(rules.cause_of(shortage.incident))
                remedy = rules.remedy_for(incident, job.workload) if force > Force.NEAR else None
                job.harm(Harm(force, ended, cause, remedy))
