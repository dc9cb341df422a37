"""Each job on a mount that runs out is told its own part, and nothing of the other's."""

import json
import re
from dataclasses import replace

import pytest

from shmguard.config import Config
from shmguard.model import wording
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Left, Process, Segment, Space, Stamp, State, Workload
from shmguard.policy import advice, fillers, notices, refusals, space
from shmguard.publish import report
from support.incidents import ALICE, MIB, NODE

BOB, SIZE = 1501, 1000 * MIB
HERS = Process(700001, comm="train", uid=ALICE, workload=Workload("slurm:424242"))
HIS = Process(800001, comm="infer", uid=BOB, workload=Workload("slurm:737373"))
WORKERS = [replace(HERS, pid=HERS.pid + n, parent=HERS.pid) for n in (1, 2)]


def held(name, mib, *holders, count=1):
    stamp, size = Stamp(1, holders[0].uid, 0, 0, 0, 0), count * mib * MIB
    return Segment(NODE, name, "", stamp, 0, size, size, State.HELD, holders, count=count)


def tensors(maker, count, *holders):
    return held(f"torch_{maker.pid}_123456789_0", 10, *holders, count=count)


def from_each_worker(count, *holders):
    return [tensors(one, count, *(holders or [one])) for one in WORKERS]


HOARD = [*from_each_worker(45, HERS), *from_each_worker(2)]


def refused(victim, mib, segments, mount=NODE):
    incident = Incident(
        Kind.REFUSED,
        Severity.WARNING,
        [wording.process(victim), " was refused."],
        advice.enlarge(mount, SIZE, SIZE),
        uid=victim.uid,
        mount=mount,
        victims=(victim,),
        cause="allocation",
        figures={"size_bytes": SIZE, "requested_bytes": mib * MIB},
    )
    return fillers.add_to(incident, segments)


def told(incident, process):
    finding = notices.Finding.of(incident)
    return notices.for_job([process.workload.name], process.uid, [finding], None)


@pytest.mark.parametrize(
    ("segments", "kept"),
    [
        pytest.param(HOARD, 90, id="kept"),
        pytest.param(from_each_worker(45, HERS, *WORKERS), 90, id="inherited in the next epoch"),
        pytest.param([tensors(WORKERS[0], 1, HERS), *from_each_worker(45)], 0, id="fetched ahead"),
        pytest.param(from_each_worker(3, HERS), 0, id="waiting for a slow worker"),
        pytest.param([tensors(WORKERS[0], 90, HERS)], 0, id="one batch of many tensors"),
        pytest.param([tensors(HERS, 90, HERS, *WORKERS)], 0, id="a shared data set"),
        pytest.param(from_each_worker(45, *WORKERS), 0, id="shared by ranks"),
        pytest.param([*from_each_worker(9, HERS), held("data", 800, HERS)], 0, id="mostly data"),
    ],
)
def test_only_evidence_says_that_a_job_keeps_its_batches(segments, kept):
    assert refused(HIS, 99, segments).fill.kept_tensors == kept


@pytest.mark.parametrize(
    ("victim", "mib", "segments", "hers", "his"),
    [
        (HIS, 99, HOARD, "not this one. This job keeps its", "Another job was to blame"),
        (HERS, 99, HOARD, "refused. This job keeps its batches", None),
        (HIS, 200, [held("a", 900, HERS)], "largest share", "to blame: it had 90%"),
        (HIS, 300, [held("a", 400, HERS), held("b", 350, HIS)], None, "Other work had the largest"),
        (HERS, 300, [held("a", 400, HERS), held("b", 350, HIS)], "This job had the largest", None),
        (HIS, 800, [held("a", 300, HERS)], None, "asked for more than any other"),
        (HERS, 99, [held("a", 950, HERS), held("b", 1, HIS)], "too small for this job", None),
        (HIS, 700, [held("a", 600, HERS)], "largest share", "Another job was to blame"),
        (HIS, 2000, [held("a", 900, HERS)], None, "too small for this job"),
        (HIS, 2000, [], None, "too small for this job"),
    ],
)
def test_each_owner_hears_their_own_cause_with_a_fix_of_their_own(victim, mib, segments, hers, his):
    incident = refused(victim, mib, segments)
    for reader, other, cause in ((HERS, HIS, hers), (HIS, HERS, his)):
        found = told(incident, reader)
        assert len(found) == bool(cause)
        for one in found:
            assert cause in one.message
            assert one.needs_root == ("sudo" in one.advice) == ("too small" in cause)
            assert one.advice.startswith(("Keep copies", "Have it use less", "Nothing in this job"))
            assert not any(
                str(word) in str(one) for word in (other.workload, other.pid, other.comm)
            )


def test_a_count_from_before_the_fill_blames_nobody():
    incident = refused(HIS, 10, [held("a", 1, HERS)])
    assert told(incident, HERS) == []
    assert told(incident, HIS)[0].message == incident.to_json()["message"]


def test_a_large_request_is_not_the_whole_cause_on_a_mount_whose_users_are_not_known():
    incident = refused(HIS, 600, [])
    assert "too small" in told(incident, HIS)[0].message
    crowded = replace(incident, figures={**incident.figures, "used_bytes": 900 * MIB})
    assert told(crowded, HIS)[0].message == incident.to_json()["message"]


def test_a_record_that_a_user_gets_has_neither_anothers_name_nor_its_habit():
    record = refused(HIS, 99, HOARD).to_record()
    assert report.record_for(0, record)["words"]["filler"] == "slurm:424242"
    for seen in (report.record_for(BOB, record), report.record_for(7, record, "Refused.")):
        assert "424242" not in json.dumps(seen)
        assert not {ALICE, 90} & set(seen["words"]["fill"])
    explained = wording.for_job(["slurm:737373"], report.record_for(BOB, record))
    assert explained["message"] == told(refused(HIS, 99, HOARD), HIS)[0].message


def test_a_neighbour_is_not_given_the_command_that_names_the_job_which_left_the_mount_full():
    left = [replace(held("a", 990, HERS), holders=(), creator=HERS, left=Left.REAPABLE)]
    death = fillers.add_to(space.sigbus(NODE, Gauge(Space(SIZE, SIZE, 0, 0), 0), HIS), left)
    death = space.with_leftovers(death, SIZE, left, Config())
    assert "slurm:424242" in death.to_json()["advice"]
    assert "424242" not in str(told(death, HIS))


def test_a_pod_keeps_the_advice_for_its_own_mount_unless_it_keeps_its_batches():
    pod = Workload("pod:a", runtime="kubernetes")
    mount, main = replace(NODE, scope="pod:a", workload=pod), replace(HERS, workload=pod)

    def fix(*segments):
        finding = notices.Finding.of(refused(main, 99, segments, mount))
        return notices.notice(finding, ["pod:a"], whole=True).advice

    assert "emptyDir" in fix(held("a", 950, main))
    assert "clone()" in fix(*from_each_worker(45, main))


def really_refused(victim, mib, segments):
    now = Space(SIZE, sum(one.allocated for one in segments), 0, 0)
    victims = {one.pid: one for one in (victim, replace(victim, pid=9))}
    failure = refusals.Failure("allocation", 0, mib * MIB, NODE, now, victims=victims)
    return refusals.refused(replace(failure, segments=segments), Config())


def died(victim, _, segments):
    return fillers.add_to(space.sigbus(NODE, Gauge(Space(SIZE, SIZE, 0, 0), 0), victim), segments)


@pytest.mark.parametrize("blow", [really_refused, died])
def test_a_blow_names_who_had_the_room_to_those_who_may_know(blow):
    crowded = [held("a", 900, HERS), held("b", 55, HIS)]
    roots, his = (report.record_for(uid, blow(HIS, 99, crowded).to_record()) for uid in (0, BOB))
    assert f"largest user was slurm:424242 (user {ALICE}), with 900.0 MiB." in roots["message"]
    assert "largest user was another workload, with 900.0 MiB." in his["message"]
    assert "424242" not in json.dumps(his)
    assert his["advice"].startswith("Other work had the room")
    assert "needs more" not in his["advice"]
    assert "Other work" not in blow(HERS, 99, crowded).advice
    for alone in ([held("b", 950, HIS)], [held("counted before the fill", 1, HERS)]):
        assert not re.search("largest|Other work", str(blow(HIS, 99, alone).to_json()))


def test_a_refusal_reads_plainly_and_its_command_ends_the_line():
    incident = replace(really_refused(HIS, 2000, []), offers={"grow": "grown it"})
    (notice,) = told(incident, HIS)
    assert re.search("a request by slurm:737373 .* and 1 other process for 2.0 GiB", notice.message)
    line = notices.as_one_line(notice)
    assert re.search("with sudo are for .* Fix: .*grown it.* sudo shmguard fix .* --apply$", line)


def test_a_neighbour_is_to_run_again_only_if_it_failed():
    (notice,) = told(refused(HIS, 99, HOARD), HIS)
    assert "If it failed, run it again" in notice.advice
