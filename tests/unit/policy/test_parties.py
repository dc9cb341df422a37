"""Who is named in the metrics."""

from shmguard.config import Config
from shmguard.model.incident import Incident, Party
from shmguard.model.kinds import Kind, Severity
from shmguard.model.label import Label
from shmguard.model.own_cause import Fill
from shmguard.model.records import Mount, Process, Workload
from shmguard.policy.parties import JOB_LOST, MAX_PARTIES, RECENT_SECONDS, Parties
from shmguard.publish.metrics import ShmguardCollector
from shmguard.watch.mounts import Found
from shmguard.watch.view import View

HOST = Mount((1, 1, 1), "/dev/shm", "host", ())


def process(uid, name, life=1):
    return Process(10, 1.0, "python", uid, Workload(name, life))


def own_mount(workload):
    return Mount((2, 1, 1), "/dev/shm", workload.name, (), workload)


def incident(kind, *victims, severity=Severity.CRITICAL, **fields):
    return Incident(kind, severity, "", "", victims=victims, **fields)


def roles(one):
    return {
        (part.party.uid, str(part.party.workload)): part.role
        for part in Parties().parts(one, 0)
        if part.party.uid
    }


def filled_by(who, *others, amount=100, kind=Kind.SPACE_LOW, **fields):
    fill = Fill(who.uid, is_job=True, amount=amount, counted=amount)
    fields = {"cause": "full", "mount": HOST, "figures": {"size_bytes": 100}, **fields}
    return incident(kind, *others, filler=Party(who.uid, who.workload), fill=fill, **fields)


def shown(parties, now, *active, kind=Kind.SPACE_LOW):
    """What a page may name."""
    return [
        (state, part.role, part.party.workload and part.party.workload.name)
        for part, state, _ in parties.recent(active, now)
        if state != "earlier" and part.kind == kind
    ]


def counts(parties, now, *active):
    return [times for _, _, times in parties.recent(active, now)]


def test_only_who_brought_it_about_is_blamed():
    hers, his = process(1500, "slurm:1"), process(1501, "slurm:2")
    hit, both = {(1500, "slurm:1"): "victim"}, {(1500, "slurm:1"): "both"}
    blamed = {(1501, "slurm:2"): "culprit"}
    assert roles(incident(Kind.FOREIGN_UNLINK, hers, actor=his)) == hit | blamed
    assert roles(incident(Kind.SPACE_LOW, hers, filler=Party(1501, his.workload))) == hit | blamed
    assert roles(incident(Kind.LEAK, uid=1501, segments={"a": his})) == blamed
    assert roles(incident(Kind.EXPOSED, hers)) == hit
    assert roles(incident(Kind.SIGBUS, hers, cause="full", mount=HOST)) == hit
    assert roles(incident(Kind.SIGBUS, hers, cause="full", mount=own_mount(hers.workload))) == both
    assert roles(incident(Kind.IPC_PURGE, hers, severity=Severity.INFO)) == {}


def test_a_sole_filler_is_the_culprit_and_no_victim():
    hers, both = process(1500, "slurm:1"), {(1500, "slurm:1"): "both"}
    assert roles(filled_by(hers, hers)) == both
    assert roles(filled_by(hers, process(1500, "slurm:1", life=None))) == both
    unseen = Process(10, uid=1500)  # it made its file, and ended too soon to be read
    assert roles(filled_by(unseen, mount=own_mount(hers.workload), uid=1500)) == both


def test_a_small_user_is_not_blamed_for_what_another_asked_for_or_took_with_it():
    hers, his = process(1500, "slurm:1"), process(1501, "slurm:2")
    asked = {"cause": "allocation", "figures": {"size_bytes": 100, "requested_bytes": 200}}
    assert roles(filled_by(his, hers, kind=Kind.REFUSED, **asked)) == {(1500, "slurm:1"): "both"}
    parties = Parties()
    parties.note(filled_by(hers, hers, his), 0)
    parties.note(filled_by(his, hers, kind=Kind.SIGBUS, amount=1), 1)
    assert shown(parties, 2, kind=Kind.SIGBUS) == [("latest", "both", "slurm:1")]


def test_a_kernel_limit_is_put_down_to_who_has_the_most():
    first = {"sysv-shm:1": process(1500, "slurm:1")}
    at_limit = incident(Kind.IPC_LIMIT, segments=first, figures={"owner_uid": 1501})
    assert roles(at_limit) == {(1501, "None"): "culprit"}


def test_only_the_parties_to_the_present_fault_are_shown():
    ended, hers, his = (process(1500 + n, f"slurm:{n}") for n in range(3))
    parties, now_full = Parties(), filled_by(his, hers, his)
    parties.note(filled_by(ended, ended), 0)
    parties.note(filled_by(his, his, ended, severity=Severity.WARNING), 10)
    parties.note(now_full, 20)
    for state, active in (("active", [now_full]), ("latest", [])):
        expected = [(state, "both", "slurm:2"), (state, "victim", "slurm:1")]
        assert shown(parties, 30, *active) == expected


def test_a_culprit_keeps_its_series_among_many_victims():
    victims = [process(2000 + n, f"slurm:{n}") for n in range(20)]
    full = filled_by(process(1500, "slurm:99"), *victims)
    assert shown(Parties(), 0, full)[0] == ("active", "culprit", "slurm:99")


def test_a_lost_job_is_shown_with_who_hit_it_and_not_with_an_earlier_death():
    earlier, hers, his, spared = (process(1500 + n, f"slurm:{n}") for n in range(4))
    parties = Parties()
    parties.note_lost(Party(earlier.uid, earlier.workload), "full", 0)
    parties.note(filled_by(his, hers, spared), 300)
    parties.note(filled_by(spared, spared, mount=own_mount(spared.workload)), 301)
    parties.note_lost(Party(hers.uid, hers.workload), "full", 302)
    expected = [("latest", "culprit", "slurm:2"), ("latest", "victim", "slurm:1")]
    assert shown(parties, 303, kind=JOB_LOST) == expected


def test_a_broken_mount_has_its_cause_and_who_set_its_mode():
    parties, script = Parties(), process(0, "unit:harden.service")
    parties.note(incident(Kind.CHANGE_FAILED, actor=script, cause="repair", mount=HOST), 0)
    for cause, who in (("mode_denies", "unit:harden.service"), ("read_only", None)):
        broken = incident(Kind.BAD_MOUNT, cause=cause, mount=HOST)
        assert shown(parties, 1, broken, kind=Kind.BAD_MOUNT) == [("active", "culprit", who)]
    assert "read-only" in parties.parts(broken, 1)[0].meaning


def test_a_flood_stays_within_the_cap_and_hides_nobody():
    parties = Parties()
    parties.note(incident(Kind.EXPOSED, process(1500, "slurm:1"), severity=Severity.WARNING), 0)
    for number in range(5000):
        parties.note(incident(Kind.OOM_KILL, process(1501, f"unit:{number}")), number / 100)
    named = {str(part.party.workload) for part, _, _ in parties.recent([], 50)}
    assert len(named) == MAX_PARTIES
    assert {"slurm:1", "unit:4999"} < named


def test_a_series_lasts_while_it_is_recent_or_active_and_its_count_a_while_longer():
    parties, one = Parties(), incident(Kind.OOM_KILL, process(1500, "slurm:1"))
    parties.note(one, 0)
    assert counts(parties, RECENT_SECONDS - 1) == [1]
    assert counts(parties, RECENT_SECONDS) == []
    parties.note(one, RECENT_SECONDS + 1)
    assert counts(parties, RECENT_SECONDS + 1) == [2]
    assert counts(parties, 9 * RECENT_SECONDS, one) == [0]


def test_the_labels_name_a_pod_hold_no_pid_and_never_repeat():
    pod = Workload("pod:1f", 1, "kubernetes", Label("ml/trainer", "torch:2"))
    users = [Process(1, uid=0, workload=pod), process(0, "sid:812")]
    users += [process(0, "unit:a\n", life) for life in (1, 2)]
    view = View(Config(), Found({}, (), ()))
    view.conditions.update("all", {"one": incident(Kind.EXPOSED, *users)})
    (metric,) = (
        m for m in ShmguardCollector(view).collect() if m.name.endswith("recent_incidents")
    )
    keys = "user", "workload", "workload_name", "pod_namespace", "image"
    assert [tuple(sample.labels[key] for key in keys) for sample in metric.samples] == [
        ("", "", "", "", ""),
        ("root", "pod:1f", "ml/trainer", "ml", "torch:2"),
        ("root", "", "", "", ""),
        ("root", "unit:a\\n", "", "", ""),
    ]
