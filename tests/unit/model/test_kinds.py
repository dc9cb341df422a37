"""The table of kinds, and what is made from it."""

import re
import runpy

import pytest

from shmguard.cli import output
from shmguard.explain.evidence import CAUSES, SYMPTOMS
from shmguard.model.kinds import Kind, Severity, row
from shmguard.paths import read_data
from support import incidents
from support.cache import CHECKOUT

REQUIRED = {"severities", "raised_when", "subject", "catalog", "causes"}
OF_A_CAUSE = {
    "means",
    "forecast",
    "explained_as",
    "explains",
    "only_warns",
    "calls",
    "error",
}


def test_the_generated_files_are_up_to_date():
    for path, content in runpy.run_path(CHECKOUT / "scripts/generate.py")["generated"]().items():
        assert path.read_text() == content, "run `make generate`"


def test_the_catalog_explains_every_kind():
    catalog = (CHECKOUT / "systemd/shmguard.catalog").read_text()
    assert re.findall(r"^-- (\w+)$", catalog, re.MULTILINE) == [kind.message_id for kind in Kind]
    assert Kind.IPC_PURGE.message_id == "f81371325afd59fea364c3f8f2df275a"


def test_each_kind_has_one_row():
    assert list(read_data("kinds.yaml")) == list(Kind)


@pytest.mark.parametrize("kind", Kind)
def test_a_row_is_whole_and_names_only_what_exists(kind):
    assert REQUIRED <= row(kind).keys() <= REQUIRED | {"lasts", "figures"}
    assert set(row(kind)["severities"]) <= set(Severity)
    for cause in row(kind)["causes"].values():
        assert cause.keys() <= OF_A_CAUSE
        assert cause["means"].endswith(".")
        assert cause.get("explained_as") in (None, *CAUSES)
        assert cause.get("error") in (None, *read_data("signatures.yaml")["errors"])
        assert set(cause.get("explains", ())) <= SYMPTOMS.keys()
        assert "explained_as" in cause or "explains" not in cause


def test_the_rules_give_the_causes_and_figures_of_the_table():
    made = {}
    for expected, incident in (*incidents.from_every_rule(), *incidents.filled_by_own_files()):
        shown = incident.to_json()
        assert shown["cause"] == expected
        assert incident.severity in row(incident.kind)["severities"]
        assert (shown["forecast"] or "") in shown["message"]
        assert ("Expect" in shown["message"]) == bool(shown["forecast"])
        causes, figures = made.setdefault(incident.kind, (set(), set()))
        causes.add(shown["cause"])
        figures.update(shown["figures"])
    for kind, found in made.items():
        assert found == (set(row(kind)["causes"]), set(row(kind).get("figures", ()))), kind


def test_a_message_says_what_a_posix_session_is():
    messages = [
        incident.to_json()["message"] for _, incident in incidents.from_every_rule("sid:2324")
    ]
    assert [message for message in messages if "sid:" in message] == []
    assert sum("POSIX session 2324" in message for message in messages) > 10


@pytest.mark.parametrize(
    ("kind", "severity", "shown"),
    [
        ("reaped", "info", False),
        ("ipc_purge", "info", True),
        ("leak", "warning", True),
        ("from_a_newer_release", "info", True),
    ],
)
def test_the_kind_decides_whether_a_fix_is_printed(capsys, kind, severity, shown):
    for advice in ("Nothing to do.", "Act."):
        output.finding({"kind": kind, "severity": severity, "message": "m", "advice": advice})
        assert ("Fix:" in capsys.readouterr().out) == shown
