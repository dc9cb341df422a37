"""The shipped rules under promtool, which only root's set-up can install."""

import subprocess
from collections import Counter

import pytest
import yaml

from support import debian
from support.alert_cases import ALERTS, CASES, DATA, labelled, with_severity
from support.prometheus import RULES

pytestmark = pytest.mark.privileged


def promtool(*arguments):
    done = subprocess.run(
        [debian.program("promtool"), *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


def selector(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def promtool_case(case):
    series = []
    for short, values in (DATA["healthy"] | case.get("series", {})).items():
        name, labels = labelled(short)
        full_name = name if name in ("up", "shmguard:runbook") else f"shmguard_{name}"
        series.append({"series": selector(full_name, labels), "values": values})
    firing = [
        {
            "expr": 'count by (alertname, severity) (ALERTS{alertstate="firing"})',
            "eval_time": time,
            "exp_samples": [
                {"labels": selector("", {"alertname": name, "severity": severity}), "value": count}
                for (name, severity), count in Counter(map(with_severity, names)).items()
            ],
        }
        for time, names in case["at"].items()
    ]
    return {"interval": "15s", "input_series": series, "promql_expr_test": firing}


def summary_check(case):
    """The first alert of a case, with all its labels and its text."""
    time, (short,) = next(item for item in case["at"].items() if item[1])
    name, severity = with_severity(short)
    labels = labelled("up")[1] | case["labels"] | {"severity": severity}
    rule = next(r for r in ALERTS if r["alert"] == name and r["labels"].items() <= labels.items())
    return {
        "alertname": name,
        "eval_time": time,
        "exp_alerts": [
            {
                "exp_labels": labels,
                "exp_annotations": rule["annotations"]
                | {
                    "summary": case["summary"],
                    "description": case.get("description", ""),
                    "runbook": f"{case.get('runbook', 'http://gpu1:9999/runbook')}#{name.lower()}",
                },
            }
        ],
    }


@pytest.mark.parametrize("name", CASES)
def test_just_the_expected_alerts_fire(name, tmp_path):
    case = CASES[name]
    test = promtool_case(case)
    if "summary" in case:
        test["alert_rule_test"] = [summary_check(case)]
    suite = {"rule_files": [str(RULES)], "evaluation_interval": "15s", "tests": [test]}
    # Otherwise it is random, and some rules read what another group records.
    suite["group_eval_order"] = [
        group["name"] for group in yaml.safe_load(RULES.read_text())["groups"]
    ]
    (tmp_path / "case.yaml").write_text(yaml.safe_dump(suite))
    promtool("test", "rules", tmp_path / "case.yaml")


def test_the_rules_pass_promtools_lint():
    promtool("check", "rules", "--lint=all", "--lint-fatal", RULES)
