"""How many Events are sent, and which first. The clock and the API server are fakes."""

from dataclasses import replace
from types import SimpleNamespace as Fake

import pytest

from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.label import Label
from shmguard.model.records import Process, Workload
from shmguard.publish import kubernetes
from shmguard.service.loop import Parts
from shmguard.service.pod_events import BURST, MOST_WAITING, REFILL_SECONDS, PodEvents
from support.incidents import NODE


def process(number, *, named=True):
    label = Label(f"team-{number}/trainer" if named else None)
    return Process(number, workload=Workload(f"pod:{number}", runtime="kubernetes", label=label))


def incident(*victims, severity=Severity.WARNING):
    message = f"rm hurt {', '.join(map(str, victims))}."
    details = {"uid": 0, "mount": NODE, "victims": victims, "cause": "cleaner"}
    return Incident(Kind.FOREIGN_UNLINK, severity, message, "Stop it.", **details)


class Rig:
    def __init__(self):
        self.now, self.requests, self.failure, self.warnings = 0.0, [], None, []
        self.view = Fake(config=Config(pod_events=True))
        self.events = PodEvents(Parts({}), self.view, self.warnings.append, lambda: self.now)

    def create(self, body):
        self.requests.append(body)
        if self.failure:
            raise self.failure

    def run(self, seconds):
        until = self.now + seconds
        while self.now < until:
            self.now = min(until, self.now + max(self.events.step(), 1e-6))


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(kubernetes, "ApiServer", lambda: rig)
    return rig


def test_a_storm_is_bounded_and_the_gravest_goes_first(rig):
    for number in range(1000):
        rig.events.take(incident(process(number)))
    rig.events.take(incident(process(1000), severity=Severity.CRITICAL))
    rig.run(61)
    assert len(rig.requests) == BURST + 60 / REFILL_SECONDS
    assert rig.requests[0]["metadata"]["namespace"] == "team-1000"
    rig.run(3600)
    assert len(rig.requests) == MOST_WAITING


def test_a_pod_hears_the_same_once_in_ten_minutes(rig):
    for _ in range(15):
        rig.events.take(incident(process(1)))
        rig.run(60)
    assert len(rig.requests) == 2


def test_a_dead_server_is_asked_ever_less_and_a_refusal_is_not_repeated(rig):
    rig.failure = ShmguardError("no answer")
    rig.events.take(incident(process(1)))
    rig.run(600)
    assert len(rig.requests) == 10
    rig.failure = kubernetes.RefusedError("forbidden")
    rig.run(600)
    assert len(rig.requests) == 11
    assert [warning.split(": ")[1] for warning in rig.warnings] == ["no answer", "forbidden"]


def test_nothing_is_sent_unless_it_is_on(rig):
    rig.view.config = Config()
    rig.events.take(incident(process(1)))
    rig.run(60)
    assert rig.requests == []


def test_an_event_waits_for_its_pods_name(rig):
    victim = process(1, named=False)
    rig.events.take(incident(victim))
    rig.run(10)
    victim.workload.label.set_pod_name("ml", "late")
    rig.run(10)
    assert [body["involvedObject"]["name"] for body in rig.requests] == ["late"]


def test_a_pod_is_told_nothing_of_another(rig):
    rig.events.take(incident(process(1), process(2)))
    rig.run(1)
    assert [body["metadata"]["namespace"] for body in rig.requests] == ["team-1", "team-2"]
    for body in rig.requests:
        assert "team-" not in body["message"]
        assert "such as `rm`" in body["message"]


def test_a_long_message_leaves_room_for_the_fix(rig):
    rig.events.take(replace(incident(process(1)), message="x" * 5000))
    rig.run(1)
    assert len(rig.requests[0]["message"]) == 1024
    assert rig.requests[0]["message"].endswith("... Fix: Stop it.")


@pytest.mark.parametrize("cause", ["logind", "unit_purge"])
def test_an_event_says_whom_a_root_command_is_for(rig, cause):
    rig.events.take(replace(incident(process(1)), kind=Kind.IPC_PURGE, cause=cause))
    rig.run(1)
    assert ("administrator" in rig.requests[0]["message"]) == (cause == "logind")
