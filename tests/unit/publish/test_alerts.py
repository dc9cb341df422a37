"""The shipped rules, and the pages that describe rules and metrics."""

import re

from shmguard.model.kinds import Kind
from shmguard.publish.metrics import DEFINITIONS
from support.alert_cases import ALERTS, CASES, labelled
from support.cache import CHECKOUT
from support.prometheus import RULES


def test_each_alert_has_a_case_that_fires_it_and_one_that_must_not():
    fired = {name for case in CASES.values() for names in case["at"].values() for name in names}
    tempted = {name for case in CASES.values() for name in case.get("tempts", ())}
    assert fired == tempted == ALERTS.keys()


def test_each_alert_has_a_severity_a_summary_a_first_step_and_a_section_in_the_runbook():
    _, *parts = re.split(
        r"^## (\w+)\n", (CHECKOUT / "docs/runbook.md").read_text(), flags=re.MULTILINE
    )
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert sections.keys() == ALERTS.keys()
    link = ALERTS["ShmFull"]["annotations"]["runbook"].removesuffix("shmfull")
    for name, rule in ALERTS.items():
        assert rule["annotations"]["summary"]
        assert rule["annotations"]["action"]
        assert rule["annotations"]["runbook"] == link + name.lower()
        is_about_jobs = not name.startswith(("Shmguard", "ShmUnguarded", "ShmNodeDrained"))
        assert ("description" in rule["annotations"]) == is_about_jobs, name
        for words in (f"**{rule['labels']['severity'].title()}.**", "- Confirm:", "- Fix:"):
            assert words in sections[name], name


def test_the_rules_and_their_cases_use_only_metrics_labels_and_kinds_that_exist():
    known = {definition.name: set(definition.labels) for definition in DEFINITIONS}
    assert set(re.findall(r"shmguard_(\w+)", RULES.read_text())) <= known.keys()
    assert set(re.findall(r'kind="(\w+)"', RULES.read_text())) <= set(map(str, Kind))
    for case in CASES.values():
        for name, labels in map(labelled, case.get("series", ())):
            assert labels.keys() - {"job", "instance"} <= known.get(name, set()), name


def rows():
    for name, labels, help_text, _ in DEFINITIONS:
        yield (
            f"shmguard_{name}",
            "counter" if name.endswith("_total") else "gauge",
            labels,
            help_text,
        )


def test_the_reference_lists_every_metric_as_the_code_has_it():
    lines = (CHECKOUT / "docs/metrics.md").read_text().splitlines()
    assert [line for line in lines if line.startswith("| `shmguard_")] == [
        f"| `{name}` | {kind} | {', '.join(labels)} | {help_text} |"
        for name, kind, labels, help_text in rows()
    ]
