"""Tells each pod of its incidents, as Kubernetes Events."""

from dataclasses import dataclass
from functools import partial

import trio

from shmguard import clock
from shmguard.errors import ShmguardError
from shmguard.model.incident import Incident
from shmguard.model.kinds import Severity
from shmguard.model.records import Json, Workload
from shmguard.policy import notices
from shmguard.policy.notices import Finding, Notice
from shmguard.publish import kubernetes
from shmguard.service.duties import Alarm, in_thread
from shmguard.service.node import Node

BURST, REFILL_SECONDS = 20, 5.0  # requests of the whole node, failed ones too
REPEAT_SECONDS = 600.0  # before a pod hears the same again
MOST_WAITING = 256

_LONGEST_WAIT_SECONDS = 3600.0  # Kubernetes keeps an Event no longer
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 120.0
_NAME_SECONDS = 2.0  # between looks at whether a pod's name has been read
_FAILED = "kubernetes.events failed at the last try: "

_Key = tuple[str, str, str | None, str]  # the pod, and the kind, cause and severity


@dataclass
class _Waiting:
    pod: Workload
    notice: Notice
    since: float
    body: Json | None = None

    @property
    def urgency(self) -> tuple[int, float]:
        return Severity(self.notice.severity).rank, -self.since


class PodEvents:
    def __init__(self, node: Node) -> None:
        self._view, self._alarm = node.view, Alarm(node.reloaded)
        self._warn = partial(node.reporter.warn, "pod_events")
        self._waiting: dict[_Key, _Waiting] = {}
        self._sent_at: dict[_Key, float] = {}
        node.reporter.listeners.append(self.take)

    def take(self, incident: Incident) -> None:
        workloads, filler = incident.workloads, incident.filler and incident.filler.workload
        pods = {one.name: one for one in (filler, *workloads) if one and one.is_pod}
        if not (pods and self._view.config.pod_events):
            return
        finding = Finding.of(incident)
        for pod in pods.values() if finding.is_for_owners else ():
            if not (finding.mentions([pod.name]) or finding.is_caused_by([pod.name])):
                continue
            # Pods share uids, so a uid does not tell whose an incident is.
            alone = workloads == [pod] and not finding.is_of_the_node
            notice = notices.notice(finding, [pod.name], whole=alone)
            key = pod.name, notice.kind, notice.cause, notice.severity
            if key not in self._sent_at:
                self._waiting.setdefault(key, _Waiting(pod, notice, clock.now()))
            if len(self._waiting) > MOST_WAITING:
                del self._waiting[min(self._waiting, key=lambda k: self._waiting[k].urgency)]
        self._alarm.ring()

    async def send(self) -> None:
        budget, retry = clock.Budget(1 / REFILL_SECONDS, BURST), 0.0
        while True:
            while not self._view.config.pod_events:
                self._waiting.clear()
                self._warn(None)
                await self._alarm.wait()
            await trio.sleep(budget.seconds_until(1))
            try:
                # Also with nothing to send, so that a fault shows early.
                server = await in_thread(kubernetes.ApiServer)
                if key := self._most_urgent():
                    budget.spend(1)
                    await self._send(server, key)
                    retry = 0.0
            except ShmguardError as error:
                self._warn(f"{_FAILED}{error}")
                retry = min(max(2 * retry, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
                await trio.sleep(retry)
                continue
            if not key:
                await self._alarm.wait(_NAME_SECONDS if self._waiting else REPEAT_SECONDS)

    def _most_urgent(self) -> _Key | None:
        """Of those whose pod's name has been read."""
        now, waiting = clock.now(), self._waiting.items()
        self._sent_at = {key: at for key, at in self._sent_at.items() if now - at < REPEAT_SECONDS}
        self._waiting = {k: one for k, one in waiting if now - one.since < _LONGEST_WAIT_SECONDS}
        named = (key for key, one in self._waiting.items() if one.pod.known_as)
        return max(named, key=lambda key: self._waiting[key].urgency, default=None)

    async def _send(self, server: kubernetes.ApiServer, key: _Key) -> None:
        one = self._waiting[key]
        pod, uid = str(one.pod.known_as), one.pod.name.removeprefix("pod:")
        one.body = one.body or kubernetes.event(pod, uid, one.notice)
        try:
            await in_thread(server.create, one.body)
            self._warn(None)
        except kubernetes.RefusedError as error:
            self._warn(f"{_FAILED}{error}")
        self._waiting.pop(key, None)
        self._sent_at[key] = clock.now()
