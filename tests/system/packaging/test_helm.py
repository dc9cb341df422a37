"""What the chart renders, and what an upgrade keeps. tests/vm/test_kubernetes.py runs its pod."""

import json
import re
import runpy
from pathlib import Path

import pytest
import yaml

from shmguard import __version__, config
from support import conda, helm
from support.api_server import ApiServer
from support.cache import CHECKOUT, quietly
from support.manual import examples
from support.prometheus import RULES
from support.releases import RELEASES
from support.revision import files_of

pytestmark = pytest.mark.skipif(not conda.available(), reason="needs micromamba, for Helm")


def render(*options, **keywords):
    """By kind. Other objects than the one named shmguard have their names after it."""
    objects = filter(None, yaml.safe_load_all(helm.template(*options, **keywords)))
    return {one["kind"] + one["metadata"]["name"].removeprefix("shmguard"): one for one in objects}


def settings(objects):
    return config.parse(objects["ConfigMap"]["data"]["config.yaml"].encode(), Path("config.yaml"))


def pod(objects):
    return objects["DaemonSet"]["spec"]["template"]


def test_the_plain_manifests_are_up_to_date():
    for path, content in runpy.run_path(CHECKOUT / "scripts/manifests.py")["generated"]().items():
        assert path.read_text() == content, "edit the chart, and run `make generate`"


def test_without_a_cluster_it_changes_nothing_and_needs_no_operator():
    objects = render()
    assert objects.keys() == {"ConfigMap", "DaemonSet", "ResourceQuota"}
    assert settings(objects) == config.Config()
    assert pod(objects)["spec"]["automountServiceAccountToken"] is False
    chart, values = (
        yaml.safe_load((helm.CHART / name).read_text()) for name in ("Chart.yaml", "values.yaml")
    )
    assert chart["version"] == chart["appVersion"] == __version__
    remedies = {key for key in config.SETTINGS if key.startswith("remedies.")}
    assert {f"remedies.{key}" for key in values["remedies"]} == remedies


def test_packaged_with_the_manuals_values_it_has_the_shipped_rules_and_dashboard(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text(*examples("kubernetes.md", "Install", "yaml"))
    quietly(helm.program(), "lint", "--strict", helm.CHART, "--values", values)
    quietly(helm.program(), "package", helm.CHART, "--destination", tmp_path)
    objects = render("--values", values, chart=tmp_path / f"shmguard-{__version__}.tgz")

    assert objects["PrometheusRule"]["spec"] == yaml.safe_load(RULES.read_text())
    dashboard = objects["ConfigMap-dashboard"]
    shipped = json.loads((CHECKOUT / "config/dashboard.json").read_text())
    assert json.loads(dashboard["data"]["shmguard.json"]) == shipped
    assert dashboard["metadata"]["labels"] == {"grafana_dashboard": "1"}
    for kind in ("PodMonitor", "PrometheusRule"):
        assert objects[kind]["metadata"]["labels"] == {"release": "kube-prometheus-stack"}
    assert settings(objects) == config.Config(reclaim=True, pod_events=True)


def test_the_runbooks_address_becomes_the_rule_that_the_manual_shows():
    (site,) = yaml.safe_load(*examples("monitoring.md", "What a page says", "yaml"))["groups"]
    url = site["rules"][0]["labels"]["url"]
    objects = render(f"--set=alerts.enabled=true,runbookUrl={url}")
    assert objects["PrometheusRule"]["spec"]["groups"][-1] == site


def test_other_values_reach_their_places():
    objects = render(
        "--namespace=ops",
        "--set=image.repository=a/b,image.tag=v2,image.pullSecrets={key},podEvents.enabled=true",
        "--set=remedies.grow_limit=8G,remedies.exclude={kube-system/*},nodeSelector.gpu=h100",
        "--set=remedies.grow=true,remedies.grow_start=2G,remedies.raise_limits=true",
        "--set=stateHostPath=/srv/state",
        '--set-json=config={"space": {"warning": "85%"}, "history.max_size": 134217728}',
    )
    assert settings(objects) == config.Config(
        grow=True,
        grow_limit=8 << 30,
        grow_start=2 << 30,
        raise_limits=True,
        remedies_exclude=("kube-system/*",),
        pod_events=True,
        space_warning=0.85,
        history_max_size=128 << 20,
    )
    spec = pod(objects)["spec"]
    assert spec["containers"][0]["image"] == "a/b:v2"
    assert spec["volumes"][-1]["hostPath"]["path"] == "/srv/state"
    assert spec["imagePullSecrets"] == [{"name": "key"}]
    assert spec["nodeSelector"] == {"kubernetes.io/os": "linux", "gpu": "h100"}
    assert spec["automountServiceAccountToken"] is True
    (subject,) = objects["ClusterRoleBinding-events"]["subjects"]
    assert (subject["namespace"], subject["name"]) == ("ops", spec["serviceAccountName"])
    assert {one["metadata"].get("namespace") for one in objects.values()} == {"ops", None}
    assert pod(objects)["metadata"]["annotations"] != pod(render())["metadata"]["annotations"]


TO_DELETE = {"DAC_OVERRIDE", "LEASE", "IPC_OWNER"}


@pytest.mark.parametrize(
    ("value", "needed"),
    [
        ("remedies.reclaim", TO_DELETE),
        ("remedies.raise_limits", {"SETUID", "SETGID"}),
    ],
)
def test_the_pod_gets_further_rights_only_when_it_needs_them(value, needed):
    def rights(setting):
        (container,) = pod(render(f"--set={value}={setting}"))["spec"]["containers"]
        return set(container["securityContext"]["capabilities"]["add"])

    assert rights("true") - rights("false") == needed


def test_a_new_release_has_grow_and_repair_on_and_an_upgrade_keeps_what_it_had(sandbox):
    cluster, both, charts = ApiServer(sandbox), {"grow", "repair"}, []
    old_chart = files_of(RELEASES[-1]) / "packaging/helm/shmguard"

    def turned_on(*options, chart=helm.CHART):
        notes = cluster.helm("upgrade", "--install", "shmguard", chart, *options)
        made = json.loads(cluster.kubectl("get", "configmap/shmguard", "--output=json"))
        on = {name for name in both if getattr(settings({"ConfigMap": made}), name)}
        if chart != old_chart:
            assert set(re.findall(r"remedies\.(\w+) is on\.", notes)) == on
            assert ("To turn one off" in notes) == ("Installing it now" in notes)
            assert (f"New in {__version__}\n\n- " in notes) == (charts[-1:] == [old_chart])
        charts.append(chart)
        return on

    def assert_upgrades_keep(expected, *first, chart):
        for option in ([], ["--reuse-values"], ["--reset-values"], ["--reset-then-reuse-values"]):
            assert turned_on("--create-namespace", *first, chart=chart) == expected
            assert turned_on(*option) == expected, option
            cluster.helm("uninstall", "shmguard")

    assert_upgrades_keep(both, chart=helm.CHART)
    assert_upgrades_keep(set(), chart=old_chart)
    assert_upgrades_keep({"repair"}, "--set=remedies.repair=true", chart=old_chart)

    assert turned_on("--set=remedies.grow=false") == {"repair"}
    assert turned_on("--reset-values") == {"repair"}
    assert turned_on("--set=remedies.grow=true,remedies.repair=false") == {"grow"}
    cluster.helm("uninstall", "shmguard")

    cluster.kubectl(
        "apply", "--server-side", "-f", CHECKOUT / "packaging/kubernetes/daemonset.yaml"
    )
    assert turned_on("--take-ownership", "--force-conflicts") == set()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("remedies.gorw=true", "gorw"),
        ("remedies.grow_limit=half", "grow_limit"),
        ("remedies.grow_start=some", "grow_start"),
        ("remedies.grow=off", "grow"),
        ("podmonitor.enabled=true", "podmonitor"),
        ("config.remedies.grow=true", "use the values remedies and podEvents"),
        ("config.guard.mode=protect", "Install the package on the node"),
        ("config.web.listen_address=127.0.0.1:9999", "port 10077 of the node"),
        (r"config.web\.listen_address=127.0.0.1:9999", "port 10077 of the node"),
    ],
)
def test_a_value_that_would_do_nothing_is_refused(value, words):
    with pytest.raises(RuntimeError, match=words):
        helm.template(f"--set={value}")
