"""Which incidents reach a job's owner, and in what words."""

import re
from dataclasses import replace

import pytest

from shmguard.config import Config
from shmguard.linux import slurm
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Remedy, Severity, cause_row
from shmguard.model.records import Workload
from shmguard.model.wording import FOR_ADMINISTRATOR
from shmguard.policy import leftovers, notices, remedies
from shmguard.policy.notices import Finding
from support.incidents import ALICE, filled_by_own_files, from_every_rule

JOB = "slurm:4211"
ALL = [incident for _, incident in from_every_rule(JOB)]
HARMFUL = [one for one in ALL if "explained_as" in cause_row(one.to_json())]


def first(kind):
    return next(one for one in ALL if one.kind is kind)


def told(*incidents, job=JOB, uid=ALICE, failed_since=None, made_segments=False):
    findings = map(Finding.of, incidents)
    return notices.for_job([job], uid, findings, failed_since, made_segments=made_segments)


@pytest.mark.parametrize("incident", HARMFUL, ids=lambda one: f"{one.kind}-{one.cause}")
def test_each_cause_reaches_a_job_that_failed_with_its_fix(incident):
    if incident.cause == "quota":  # the scene gives it no holder
        incident = replace(incident, victims=first(Kind.SIGBUS).victims)
    if "ended_workload" in incident.figures:  # the scene has only one job
        incident = replace(incident, figures={**incident.figures, "ended_workload": "slurm:7"})
    found = told(incident, failed_since=0)
    output, comment = notices.as_output(found, "4211", "n1"), notices.as_comment(found, "n1", "")
    assert incident.to_json()["message"][:30] in output
    assert "Expect" not in output
    assert f"Fix: {found[0].advice}\n" in output
    if incident.kind is Kind.STUCK_EXIT:  # by now that pid is dead
        assert "5012" not in found[0].advice + comment
    elif not incident.filler:
        assert found[0].advice == incident.to_json()["advice"]
    assert re.fullmatch(rf"shmguard: {incident.kind} on n1: .+ Fix: [^'\"\\|\n]+", comment)
    assert len(comment) <= 500
    assert (FOR_ADMINISTRATOR in output) == ("sudo " in found[0].advice)


def test_a_notice_speaks_of_sudo_only_if_its_fix_has_it():
    output = notices.as_output(told(first(Kind.SIGBUS), uid=ALICE + 1), "4211", "n1")
    assert ("sudo shmguard" in output, FOR_ADMINISTRATOR in output) == (True, True)
    unadvised = notices.notice(Finding.of(first(Kind.IPC_PURGE)), ["slurm:7"], uid=ALICE + 1)
    assert unadvised.advice == "Tell the node's administrator."
    assert FOR_ADMINISTRATOR not in notices.as_one_line(unadvised)


def test_a_job_that_nothing_harmed_is_told_nothing():
    assert told(*ALL, job="slurm:42") == []
    assert (
        told(
            *(one for one in ALL if one not in HARMFUL and one.kind is not Kind.OUTGROWN),
            failed_since=0,
        )
        == []
    )


def test_a_full_mount_reaches_a_bystander_only_if_it_used_the_mount_and_failed_just_then():
    full, bystander = first(Kind.SPACE_LOW), {"job": "slurm:42", "uid": 7, "made_segments": True}
    (one,) = told(full, **bystander, failed_since=full.time - 1)
    assert "4211" in full.to_json()["message"]
    assert one.message == (
        f"{full.summary} Another job was to blame: it had 78% of the mount. "
        f"Jobs that have ended left 50.0 MiB. {notices.PERHAPS}"
    )
    assert told(full, **bystander) == []
    assert told(full, **bystander, failed_since=full.time + 1) == []
    assert told(full, job="slurm:42", failed_since=0) == []
    assert told(replace(full, severity=Severity.WARNING), **bystander, failed_since=0) == []


def test_of_two_reports_of_one_shortage_a_job_gets_the_one_that_knows_who_filled_the_mount():
    full = first(Kind.SPACE_LOW)
    hasty = replace(full, filler=None, fill=None, time=full.time + 1)
    found = told(full, hasty, job="slurm:42", uid=7, failed_since=0, made_segments=True)
    (one,) = notices.of_this_run(found, 0)
    assert "Another job was to blame" in one.message


def test_a_job_that_hung_is_told_of_that_and_of_nothing_that_only_happened_meanwhile():
    hung = next(one for _, one in from_every_rule("slurm:42") if one.kind is Kind.STUCK_EXIT)
    of_the_node = [one for one in ALL if Finding.of(one).is_of_the_node]
    job = {"job": "slurm:42", "failed_since": 0, "made_segments": True}
    assert "space_low" in {one.kind for one in told(*of_the_node, **job)}
    assert [one.kind for one in told(hung, *of_the_node, **job)] == ["stuck_exit"]


@pytest.mark.parametrize(("status", "failed"), [("0", False), ("15", False), ("256", True)])
def test_a_job_that_was_cancelled_has_not_failed(status, failed):
    env = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_JOB_GID"), "7")
    assert slurm.ended_job(env | {"SLURM_JOB_EXIT_CODE": status}).failed is failed


def test_a_job_that_still_hangs_is_told_how_to_end_it():
    one = notices.notice(Finding.of(first(Kind.STUCK_EXIT)), [JOB], uid=ALICE)
    assert "scancel" in one.advice
    assert "-p 5012" in one.advice


def test_a_refusal_comes_first_and_does_not_say_that_the_job_failed():
    refusal = replace(first(Kind.SIGBUS), kind=Kind.REFUSED, cause="allocation", message="Refused.")
    refusal = replace(refusal, severity=Severity.WARNING, leftovers=(), figures={}, offers={})
    found = told(first(Kind.SPACE_LOW), refusal, failed_since=0)
    assert [one.kind for one in found] == ["refused", "space_low"]
    (lived,) = told(refusal)
    assert not re.search("fail|died", lived.message + lived.comment)
    assert told(replace(refusal, victims=()), failed_since=0) == []


@pytest.mark.parametrize("kind", [Kind.SPACE_LOW, Kind.SIGBUS])
@pytest.mark.parametrize("reapable", [[True], [False], [True, False]])
def test_a_job_that_filled_the_mount_is_not_told_that_ended_jobs_did(kind, reapable):
    plain = replace(first(kind), message="It is full.", advice="Enlarge it", figures={})
    plain, job = replace(plain, filler=None), {"failed_since": 0}
    plain = replace(plain, summary=plain.summary and "Full.", leftovers=(), offers={})

    def left_by(name):
        left = [
            leftovers.Leftover(plain.mount, Workload(name), ALICE, one, 2**25) for one in reapable
        ]
        return leftovers.add_to(plain, left, Config())

    assert told(left_by(JOB), **job) == told(plain, **job)
    (one,) = told(left_by("slurm:7"), **job)
    assert "ended" in one.message
    assert ("reap --workload slurm:7" in one.advice) == any(reapable)


@pytest.mark.parametrize("incident", [one for _, one in filled_by_own_files()])
def test_no_job_is_advised_to_have_the_data_of_another_deleted(incident):
    assert "slurm:7 --own-files" in incident.to_json()["advice"]
    (one,) = told(incident, failed_since=0)
    assert "may still be wanted" in one.advice
    assert "--own-files" not in one.advice + one.comment


def test_a_purge_whose_victim_was_not_seen_reaches_the_maker_if_it_failed():
    purge = replace(first(Kind.IPC_PURGE), severity=Severity.INFO, victims=(), message="Nobody.")
    assert told(purge) == []
    assert "logind removed them" in told(purge, failed_since=0)[0].message


def test_such_a_purge_reaches_its_users_other_jobs_only_if_they_failed_just_then():
    purge = replace(first(Kind.IPC_PURGE), severity=Severity.INFO, victims=(), time=100)
    (one,) = told(purge, job="slurm:7", failed_since=99)
    assert one.message.endswith(notices.PERHAPS)
    assert told(purge, job="slurm:7") == []
    assert told(purge, job="slurm:7", failed_since=101) == []
    assert told(purge, job="slurm:7", uid=ALICE + 1, failed_since=99) == []


def test_a_mount_that_had_to_grow_is_told_of():
    outgrown = first(Kind.OUTGROWN)
    assert [one.message for one in told(outgrown, job=outgrown.mount.scope)] == [outgrown.message]


def test_a_remedy_is_told_after_what_was_graver():
    death = first(Kind.SIGBUS)
    remedy = Incident(Kind.REMEDIED, Severity.INFO, "Freed.", "", ALICE, victims=death.victims)
    found = told(remedy, first(Kind.SPACE_LOW), death)
    assert [one.kind for one in found] == ["sigbus", "space_low", "remedied"]


def test_a_requeued_job_hears_of_this_run_only_and_of_each_cause_once():
    earlier = replace(first(Kind.FOREIGN_UNLINK), time=100, severity=Severity.CRITICAL)
    later = [replace(first(Kind.FOREIGN_UNLINK), time=time) for time in (300, 400)]
    assert [one.until for one in notices.of_this_run(told(earlier, *later), 200)] == [400]
    assert notices.of_this_run(told(earlier), 200) == []


def test_names_stay_text():
    odd = "a'; DROP TABLE x; --\n\x1b[2J|\"\\"
    found = told(replace(first(Kind.SIGBUS), message=odd, advice=odd))
    assert not set("'\"\\|\n\x1b") & set(notices.as_comment(found, odd, ""))
    lines = notices.as_output(found, "1", "n1").split("\n")[1:-1]
    assert all(line.isprintable() and line.startswith("shmguard: ") for line in lines)


def test_a_command_in_a_comment_does_not_run_into_the_next_sentence():
    offered = remedies.offer(
        replace(first(Kind.SIGBUS), advice="sudo x --apply"), Remedy.GROW, Config(), "grown it"
    )
    assert "would have grown it. sudo x --apply" in notices.as_comment(told(offered), "n1", "")


def test_a_comment_that_is_there_is_never_damaged():
    grave, mild = told(first(Kind.SIGBUS)), told(first(Kind.FOREIGN_UNLINK))
    assert notices.as_comment(grave, "n1", "ticket 12").startswith("ticket 12 shmguard: sigbus")
    assert notices.as_comment(grave, "n1", "JS1:H4sI") is None
    assert notices.as_comment(grave, "n1", '{"a": 1}') is None
    of_another_node = notices.as_comment(mild, "n2", "")
    assert notices.as_comment(mild, "n1", of_another_node) is None
    assert notices.as_comment(grave, "n1", of_another_node) == notices.as_comment(grave, "n1", "")


@pytest.mark.parametrize(
    ("head", "accounting_id"),
    [
        ("JobName=x ArrayJobId=1 ArrayTaskId=2 y", "7"),
        ("ArrayJobId=5 ArrayTaskId=2 JobName=x", "5_2"),
        ("HetJobId=6 HetJobOffset=1 JobName=x", "6+1"),
    ],
)
def test_a_jobs_own_record_is_found(head, accounting_id):
    job = slurm.ended_job({"SLURM_JOB_ID": "7", "SLURM_JOB_UID": "1", "SLURM_JOB_GID": "1"})
    shown = (
        "JobId=70 JobName=x\n   StdErr=/other\n\n"
        f"JobId=7 {head}\n   StartTime=100 EndTime=200\n"
        "   BatchHost=far\n   StdErr=/a b/%N-%3J-%%\n"
    )
    files = "/a b/far-007-%", "/a b/%N-%3J-%%"
    assert slurm.parse_details(job, shown) == slurm.Details(accounting_id, 100, files)
