"""Gives a Slurm job's owner its notices: while it runs, as a task ends, and in its epilog."""

import contextlib
import logging
import sqlite3
from collections import deque
from collections.abc import Callable, Collection, Iterable
from math import inf
from socket import gethostname

import trio

from shmguard import clock, text
from shmguard.act import notify
from shmguard.errors import ShmguardError
from shmguard.model.incident import Incident, Party
from shmguard.model.kinds import Kind, row
from shmguard.model.records import HOST, Workload
from shmguard.policy import notices
from shmguard.policy.notices import Finding, Notice
from shmguard.service.duties import Alarm, in_thread
from shmguard.service.node import Node

REPEAT_SECONDS = 600.0  # before a job that runs hears the same again
GRACE_SECONDS = 3.0  # in which a job that dies of it ends, and is told by a hook

_MOST_KEPT = 500
_FAULT_SECONDS = 60.0  # a fault of the node can end with the job, or before its epilog asks
_TASK_FAULT_SECONDS = 2.0  # short, because Slurm does not say whether a task has failed
_EPILOG_WAIT_SECONDS, _TASK_WAIT_SECONDS, _POLL_SECONDS = 5.0, 2.0, 0.1

_Key = tuple[Workload, str, str | None]  # the job, and the kind and cause

log = logging.getLogger(__name__)


class JobNotices:
    def __init__(self, node: Node, is_judging: Callable[[float], bool]) -> None:
        """`is_judging` tells whether an incident can still arrive for what was so at that time."""
        self._node, self._is_judging, self._alarm = node, is_judging, Alarm()
        # The history has repeats only folded, and the latest not yet. Each with the jobs it names.
        self._lately: deque[tuple[Finding, list[Workload]]] = deque(maxlen=_MOST_KEPT)
        # From the epilog's reap, which has counted them anyway. For a workload and its user.
        self.of_own_files: deque[tuple[str, int, Notice]] = deque(maxlen=_MOST_KEPT)
        self._waiting: dict[_Key, Notice] = {}
        self._told_at: dict[_Key, float] = {}  # before its end, on the wall clock
        node.reporter.listeners.append(self.take)
        node.reporter.on_resolved.append(self.resolved)

    def take(self, incident: Incident) -> None:
        if not (finding := self._keep(incident)) or not self._node.view.config.slurm_notify:
            return
        hit = (Party(one.uid, one.workload) for one in incident.victims)
        for uid, job in dict.fromkeys(filter(None, (*hit, incident.filler))):
            if job and job.runtime == "slurm" and finding.cannot_wait([job.name]):
                # A process of root's in a job does not make root its owner.
                notice = notices.notice(finding, [job.name], uid=uid or None)
                self._waiting[job, notice.kind, notice.cause] = notice
                self._alarm.ring(GRACE_SECONDS)

    def resolved(self, incident: Incident) -> None:
        self._keep(incident, clock.wall())

    def _keep(self, incident: Incident, until: float | None = None) -> Finding | None:
        named = (*incident.workloads, incident.filler and incident.filler.workload)
        jobs = [one for one in named if one and one.runtime == "slurm"]
        if jobs or incident.uid is None or incident.kind is Kind.IPC_PURGE:
            finding = Finding.of(incident, until)
            if finding.is_for_owners or finding.is_purge_without_victim:
                self._lately.append((finding, jobs))
                return finding
        return None

    def _is_news(self, job: Workload, notice: Notice, *, at_once: bool = False) -> bool:
        told_at = self._told_at.get((job, notice.kind, notice.cause), -inf)
        return notice.until > told_at + (0 if at_once else REPEAT_SECONDS)

    def _note_told(self, job: Workload, told: Iterable[Notice]) -> None:
        now = {(job, one.kind, one.cause): clock.wall() for one in told}
        self._told_at = dict(list(self._told_at.items())[-_MOST_KEPT:]) | now

    async def tell_running_jobs(self) -> None:
        while await self._alarm.wait():
            waiting, self._waiting = self._waiting, {}
            for (job, *_), notice in waiting.items():
                if not self._is_news(job, notice):
                    continue
                said = f"{notices.MARK} on {gethostname()}, {notices.as_one_line(notice)}"
                try:
                    await in_thread(notify.tell_running_job, job.name, said)
                except ShmguardError as error:  # most often, it has ended
                    log.info("%s was not told of its %s: %s", job, notice.kind, error)
                else:
                    self._note_told(job, [notice])

    async def until_judged(self, seconds: float = _TASK_WAIT_SECONDS, since: float = -inf) -> None:
        """What killed a job a moment ago may not have been reported yet."""
        with trio.move_on_after(seconds):
            while self._is_judging(since):
                await trio.sleep(_POLL_SECONDS)

    async def _findings(self, seconds: float, since: float, job: Workload | None) -> list[Finding]:
        """Without those of an earlier job that had the id of `job`."""
        await self.until_judged(seconds, since)
        active = [Finding.of(one, clock.wall()) for one in self._node.view.conditions.active()]
        return active + [
            finding
            for finding, jobs in self._lately
            if not (job and any(one.name == job.name and not one.is_same(job) for one in jobs))
        ]

    def _for_job(
        self, names: Collection[str], uid: int, findings: list[Finding], since: float | None
    ) -> list[Notice]:
        indexes = self._node.ledger.indexes.values()
        makers = (one for i in indexes if i.mount.scope == HOST for _, one in i.users.values())
        # Of a short-lived maker, only the user may be known.
        made = any(one.workload.name in names if one.workload else one.uid == uid for one in makers)
        return notices.for_job(names, uid, findings, since, made_segments=made)

    async def ask_for_task(self, pid: int, uid: int) -> list[Notice]:
        """What the job of this process of that user's has not been told yet."""
        asker = (await in_thread(self._node.processes.running, [pid])).get(pid)
        if not (asker and asker.uid == uid and (job := asker.workload) and job.runtime == "slurm"):
            raise ShmguardError("this is for Slurm's TaskEpilog, and no job of yours runs it")
        findings = await self._findings(_TASK_WAIT_SECONDS, -inf, job)
        since = clock.wall() - _TASK_FAULT_SECONDS
        found = notices.of_this_run(self._for_job([job.name], uid, findings, since), 0)
        news = [
            one for one in found if self._is_news(job, one, at_once="lasts" not in row(one.kind))
        ]
        self._note_told(job, news)
        return news

    async def ask(self, names: Collection[str], uid: int, failed: bool) -> list[Notice]:
        # Only a job that failed is told of the node's faults, so no other waits for a new look.
        findings = await self._findings(_EPILOG_WAIT_SECONDS, clock.now() if failed else -inf, None)
        with contextlib.suppress(sqlite3.Error):
            for name in names:
                stored = await in_thread(self._node.recorder.history.mentioning, name, _MOST_KEPT)
                findings += (
                    Finding(one.incident, one.summary, text.epoch(one.incident["time"]))
                    for one in stored
                )
        own = [one for job, user, one in self.of_own_files if job in names and user == uid]
        since = clock.wall() - _FAULT_SECONDS if failed else None
        return self._for_job(names, uid, findings, since) + own[::-1]
