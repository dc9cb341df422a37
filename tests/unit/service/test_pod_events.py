"""How many Events are sent, and which first. The API server is a fake."""

from dataclasses import replace

import pytest

from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.label import Label
from shmguard.model.records import Process, Workload
from shmguard.publish import kubernetes
from shmguard.service.pod_events import BURST, MOST_WAITING, REFILL_SECONDS, PodEvents
from support.incidents import NODE


def process(number, *, named=True):
    label = Label(f"team-{number}/trainer" if named else None)
    return Process(number, workload=Workload(f"pod:{number}", runtime="kubernetes", label=label))


def incident(*victims, severity=Severity.WARNING):
    message = f"rm hurt {', '.join(map(str, victims))}."
    details = {"uid": 0, "mount": NODE, "victims": victims, "cause": "cleaner"}
    return Incident(Kind.FOREIGN_UNLINK, severity, message, "Stop it.", **details)


class Cluster:
    def __init__(self, rig):
        self.time, self.view, self.is_started = rig.time, rig.view, False
        self.requests, self.failure, self.warnings = [], None, []
        self.view.config = Config(pod_events=True)
        rig.node.reporter.warn = lambda _, warning: self.warnings.append(warning)
        self.events = PodEvents(rig.node)

    def create(self, body):
        self.requests.append(body)
        if self.failure:
            raise self.failure

    async def run(self, seconds):
        if not self.is_started:
            self.is_started = True
            self.time.start(self.events.send)
        await self.time.passes(seconds)


@pytest.fixture
def cluster(rig, monkeypatch):
    cluster = Cluster(rig)
    monkeypatch.setattr(kubernetes, "ApiServer", lambda: cluster)
    return cluster


async def test_a_storm_is_bounded_and_the_gravest_goes_first(cluster):
    for number in range(1000):
        cluster.events.take(incident(process(number)))
    cluster.events.take(incident(process(1000), severity=Severity.CRITICAL))
    await cluster.run(61)
    assert len(cluster.requests) == BURST + 60 / REFILL_SECONDS
    assert cluster.requests[0]["metadata"]["namespace"] == "team-1000"
    await cluster.run(3600)
    assert len(cluster.requests) == MOST_WAITING


async def test_a_pod_hears_the_same_once_in_ten_minutes(cluster):
    for _ in range(15):
        cluster.events.take(incident(process(1)))
        await cluster.run(60)
    assert len(cluster.requests) == 2


async def test_a_dead_server_is_asked_ever_less_and_a_refusal_is_not_repeated(cluster):
    cluster.failure = ShmguardError("no answer")
    cluster.events.take(incident(process(1)))
    await cluster.run(600)
    assert len(cluster.requests) == 10
    cluster.failure = kubernetes.RefusedError("forbidden")
    await cluster.run(600)
    assert len(cluster.requests) == 11
    assert [warning.split(": ")[1] for warning in dict.fromkeys(cluster.warnings)] == [
        "no answer",
        "forbidden",
    ]


async def test_nothing_is_sent_unless_it_is_on(cluster):
    cluster.view.config = Config()
    cluster.events.take(incident(process(1)))
    await cluster.run(60)
    assert cluster.requests == []


async def test_an_event_waits_for_its_pods_name(cluster):
    victim = process(1, named=False)
    cluster.events.take(incident(victim))
    await cluster.run(10)
    victim.workload.label.set_pod_name("ml", "late")
    await cluster.run(10)
    assert [body["involvedObject"]["name"] for body in cluster.requests] == ["late"]


async def test_a_pod_is_told_nothing_of_another(cluster):
    cluster.events.take(incident(process(1), process(2)))
    await cluster.run(1)
    assert [body["metadata"]["namespace"] for body in cluster.requests] == ["team-1", "team-2"]
    for body in cluster.requests:
        assert "team-" not in body["message"]
        assert "such as `rm`" in body["message"]


async def test_a_long_message_leaves_room_for_the_fix(cluster):
    cluster.events.take(replace(incident(process(1)), message="x" * 5000))
    await cluster.run(1)
    assert len(cluster.requests[0]["message"]) == 1024
    assert cluster.requests[0]["message"].endswith("... Fix: Stop it.")


@pytest.mark.parametrize(
    ("cause", "fix"), [("logind", "sudo shmguard guard on"), ("unit_purge", "Set RemoveIPC=no.")]
)
async def test_an_event_says_whom_a_root_command_is_for(cluster, cause, fix):
    purge = replace(incident(process(1)), kind=Kind.IPC_PURGE, cause=cause, advice=fix)
    cluster.events.take(purge)
    await cluster.run(1)
    assert ("administrator" in cluster.requests[0]["message"]) == (cause == "logind")
