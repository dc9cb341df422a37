"""What can be shown of the DaemonSet without a cluster."""

import re

from shmguard import __version__
from support.cache import CHECKOUT, read_list
from support.daemonset import CONTAINER, CONTAINERFILE, LAST_STAGE, OBJECTS, POD


def test_the_objects_fit_together():
    daemonset, monitor = OBJECTS["DaemonSet"]["spec"], OBJECTS["PodMonitor"]["spec"]
    labels = daemonset["template"]["metadata"]["labels"]
    assert daemonset["selector"]["matchLabels"] == monitor["selector"]["matchLabels"] == labels
    (port,), (endpoint,) = CONTAINER["ports"], monitor["podMetricsEndpoints"]
    assert port["name"] == endpoint["port"] == CONTAINER["readinessProbe"]["tcpSocket"]["port"]
    namespaces = {one["metadata"].get("namespace") for one in OBJECTS.values()}
    assert namespaces == {OBJECTS["Namespace"]["metadata"]["name"], None}


def test_the_image_has_the_libraries_that_the_pod_is_tested_with():
    tested = {
        p for p in read_list(CHECKOUT / "tests/images/default.txt") if p.startswith("python3")
    }
    assert set(re.findall(r"python3-[\w-]+", LAST_STAGE.partition("\nRUN ")[2])) == tested - {
        "python3-systemd"
    }


def test_the_image_is_tagged_with_the_packages_version():
    manual = (CHECKOUT / "docs/kubernetes.md").read_text()
    built = {re.search(r"podman build .* -t (\S+)", text)[1] for text in (CONTAINERFILE, manual)}
    assert built == {CONTAINER["image"]} == {f"shmguard:{__version__}"}


def test_a_quota_names_the_pods_priority_class():
    (scope,) = OBJECTS["ResourceQuota"]["spec"]["scopeSelector"]["matchExpressions"]
    assert (scope["scopeName"], scope["values"]) == ("PriorityClass", [POD["priorityClassName"]])
