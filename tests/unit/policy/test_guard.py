"""The guard's decision, over all its states."""

from dataclasses import replace
from itertools import product

import pytest

from shmguard.model.records import Line, Logind
from shmguard.policy.guard import Facts, decide, describe, is_wanted, prevents_purge

LOGINDS = {
    "yes": {"logind": Logind(None, 1, 252, True)},
    "no": {"logind": Logind(None, 1, 252, False)},
    "old": {"logind": Logind(None, 1, 219, None)},
    "silent": {"logind": Logind("no answer"), "silent": True},
    "absent": {"logind": Logind("not running")},
}
FILES = {
    "none": {},
    "intact": {"drop_in": True, "intact": True, "marker": True},
    "edited": {"drop_in": True, "marker": True},
    "deleted": {"marker": True},
}
SITES = {"yes": True, "no": False, "unset": None}

# logind, the guard's files, the site's files | the state | the plan if wanted | and if not
TABLE = """
    yes,old  none                  yes,unset    | off        | write+reload  | -
    yes,old  none                  no           | off        | remove+reload | -
    yes,old  intact,edited,deleted yes,unset    | off        | write+reload  | remove
    yes,old  intact,edited,deleted no           | off        | remove+reload | remove
    no       none                  yes,no,unset | not_needed | -             | -
    no       intact                yes,unset    | protecting | -             | remove+reload
    no       edited,deleted        yes,unset    | protecting | write         | remove+reload
    no       intact,edited,deleted no           | not_needed | remove        | remove
    silent   none                  yes,unset    | off        | write+reload  | -
    silent   none                  no           | off        | remove+reload | -
    silent   deleted               yes,unset    | off        | write+reload  | remove+reload
    silent   deleted               no           | off        | remove+reload | remove
    silent   intact,edited         yes,unset    | unknown    | -             | remove+reload
    silent   intact,edited         no           | unknown    | -             | remove
    absent   none                  yes,no,unset | off        | -             | -
    absent   deleted               yes,no,unset | off        | -             | remove
    absent   intact,edited         yes,unset    | unknown    | -             | remove
    absent   intact,edited         no           | unknown    | -             | remove
"""
CASES = [
    (case, tuple(cell.strip() for cell in expected))
    for given, *expected in (line.split("|") for line in TABLE.strip().splitlines())
    for case in product(*(words.split(",") for words in given.split()))
]


def facts_of(logind, files, site, **others):
    return Facts(**LOGINDS[logind], **FILES[files], site=SITES[site], **others)


def in_short(plan):
    if plan is None:
        return "-"
    return ("write" if plan.drop_in else "remove") + "+reload" * plan.reload


def test_the_table_has_each_state_once():
    assert sorted(case for case, _ in CASES) == sorted(product(LOGINDS, FILES, SITES))


@pytest.mark.parametrize(("case", "expected"), CASES, ids=["-".join(case) for case, _ in CASES])
def test_state_and_plan(case, expected):
    facts = facts_of(*case)
    plans = [in_short(decide(facts, wanted=wanted)) for wanted in (True, False)]
    assert (describe(facts).state, *plans) == expected


def test_an_override_outranks_the_mode():
    wanted = {
        pair for pair in product(("on", "off", None), ("protect", "observe")) if is_wanted(*pair)
    }
    assert wanted == {("on", "protect"), ("on", "observe"), (None, "protect")}


@pytest.mark.parametrize(
    ("site", "seen", "distribution", "known"),
    [
        ("yes", False, "rhel", True),
        ("unset", True, "fedora", True),
        ("unset", False, "ubuntu debian", True),  # an earlier release's marker is empty
        ("unset", False, "amzn", False),
        ("unset", False, "rocky rhel", False),
        ("unset", True, "rocky rhel", False),  # a line was removed, and not yet applied
    ],
)
def test_a_default_that_nobody_saw_is_not_a_yes(site, seen, distribution, known):
    facts = facts_of(
        "no", "intact", site, seen_default_yes=seen, distribution=frozenset(distribution.split())
    )
    assert prevents_purge(facts) is known
    assert decide(facts, wanted=False).remove_ipc is (True if known else None)
    assert any("Nothing is swept" in note for note in describe(facts).notes) is not known


def test_a_purge_is_prevented_only_while_the_guard_alone_is_seen_to_stop_it():
    cases = product(LOGINDS, FILES, ("yes", "no"))
    assert {case for case in cases if prevents_purge(facts_of(*case))} == {
        ("no", files, "yes") for files in ("intact", "edited", "deleted")
    }


def test_an_obstacle_is_a_failure_only_while_jobs_are_unprotected_against_the_wish():
    exposed, safe = facts_of("yes", "none", "yes"), facts_of("no", "deleted", "yes")
    failed = describe(exposed, "why")
    assert (failed.state, failed.reason) == ("failed", "why")
    assert describe(exposed, "why", wanted=False).state == "off"
    assert (describe(safe, "why").state, describe(safe, "why").notes) == ("protecting", ("why",))


def test_nothing_is_concluded_from_a_containers_own_files():
    facts = replace(facts_of("yes", "none", "no"), on_disk=False, on_disk_line=Line("/x", 2, ""))
    guard = describe(replace(facts, other_files=True))
    assert (guard.decided_by, guard.sees_files) == (None, False)
    assert [note.split(".")[0] for note in guard.notes] == [
        "logind's files are not visible in this container"
    ]


def test_an_edit_that_logind_has_not_applied_is_noted():
    facts = replace(facts_of("yes", "none", "no"), on_disk=False, on_disk_line=Line("/x", 2, ""))
    assert describe(facts).notes[0].startswith("/x:2 is edited but not applied")
