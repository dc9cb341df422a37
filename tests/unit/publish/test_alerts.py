"""The shipped rules, and the runbook that they link to."""

import re
import runpy

from shmguard.model.kinds import Kind
from shmguard.publish.metrics import DEFINITIONS
from support.alert_cases import ALERTS, CASES, NAMES, labelled, with_severity
from support.cache import CHECKOUT
from support.prometheus import RULES
from support.runbook import ENTRIES


def test_each_alert_has_a_case_that_fires_it_and_one_that_must_not():
    fired = {name for case in CASES.values() for names in case["at"].values() for name in names}
    tempted = {name for case in CASES.values() for name in case.get("tempts", ())}
    shipped = {(rule["alert"], rule["labels"]["severity"]) for rule in ALERTS}
    assert set(map(with_severity, fired)) == set(map(with_severity, tempted)) == shipped
    assert len(NAMES) <= 16


def test_each_alert_has_a_summary_a_first_step_and_an_entry_in_the_runbook():
    assert ENTRIES.keys() == NAMES
    link = ALERTS[0]["annotations"]["runbook"].removesuffix("shmfull")
    for rule in ALERTS:
        name = rule["alert"]
        assert rule["annotations"]["summary"]
        assert rule["annotations"]["action"]
        assert rule["annotations"]["runbook"] == link + name.lower()
        is_about_jobs = not name.startswith(("Shmguard", "ShmNodeDrained"))
        assert ("description" in rule["annotations"]) == is_about_jobs, name
        assert f"**{rule['labels']['severity'].title()}:**" in ENTRIES[name], name


def test_each_entry_stands_alone_and_ends_with_the_node_back_in_service():
    for name, entry in ENTRIES.items():
        steps = re.findall(r"(?m)^\d\. \*\*(.*?)\.\*\*", entry)
        assert steps == ["Confirm", "Fix", "Back in service"], name
        assert not re.search(r"(?i)\bas for\b|\]\(", entry), name
        assert not NAMES & set(re.findall(r"\w+", entry)), name


def test_the_served_runbook_is_up_to_date_and_has_each_alerts_anchor():
    ((path, content),) = runpy.run_path(CHECKOUT / "scripts/runbook.py")["generated"]().items()
    assert path.read_text() == content, "run `make generate`"
    assert set(re.findall(r' id="(\w+)"', content)) == set(map(str.lower, NAMES))


def test_the_rules_and_their_cases_use_only_metrics_labels_and_kinds_that_exist():
    known = {definition.name: set(definition.labels) for definition in DEFINITIONS}
    known["shmguard:runbook"] = {"url"}
    assert set(re.findall(r"shmguard_(\w+)", RULES.read_text())) <= known.keys()
    assert set(re.findall(r'kind="(\w+)"', RULES.read_text())) <= set(map(str, Kind))
    for case in CASES.values():
        for name, labels in map(labelled, case.get("series", ())):
            assert labels.keys() - {"job", "instance"} <= known.get(name, set()), name
