"""docs/try.md, typed as it stands: from a bare node to one that is guarded and alerts."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

from support import rollout
from support.cache import CHECKOUT, quietly
from support.manual import examples
from support.package import register_with_rpm
from support.rollout import typed
from support.waiting import wait_for

HEADINGS = {"deb": ("try.md", "On one node"), "rpm": ("rollout.md", "RHEL and its rebuilds")}


def documented(heading):
    return examples("try.md", heading, "sh")


def follow_the_manual(node, kind, dist):
    build, install = examples(*HEADINGS[kind], "sh")[0].splitlines()
    # On this machine, because the node cannot reach PyPI.
    settings = {**os.environ, "ARGS": f"--output {dist}", "MAKEFLAGS": ""}
    quietly("sh", "-ec", build, cwd=CHECKOUT, env=settings)
    if kind == "rpm":
        register_with_rpm(node, "python3 = 3.9.18", "python3.11")

    said = typed(node, install)
    assert "the guard is on" in said
    rollout.assert_remedies(node, said, "grow", "repair")
    assert "protecting" in typed(node, *documented("Look around"))
    typed(node, *documented("Turn on the alerts"))
    drill, ask = documented("See one fire")
    typed(node, drill)

    # apt has brought python3-systemd, which the package recommends.
    rollout.assert_it_guards(node, systemd_python=kind == "deb")
    rollout.assert_it_feeds_the_watchdog(node)

    def firing():
        answer = node.sh(ask, check=False).stdout
        alerts = json.loads(answer)["data"]["alerts"] if answer.startswith("{") else []
        return [alert["labels"] for alert in alerts if alert["state"] == "firing"]

    wait_for(lambda: "ShmFull" in str(firing()), 150, what="the alert", interval=1)
    assert {alert.get("scope") for alert in firing()} == {"unit:shm-drill.service"}


def test_by_deb_and_by_rpm(make_node, tmp_path_factory):
    """Side by side, because most of it is waiting for Prometheus."""
    paths = []
    with ThreadPoolExecutor() as threads:
        for kind in HEADINGS:
            dist = tmp_path_factory.mktemp(kind)
            dist.chmod(0o755)
            node = make_node(
                "operator", binds={"/srv/dist": dist, "/srv/config": CHECKOUT / "config"}
            )
            paths.append(threads.submit(follow_the_manual, node, kind, dist))
    for path in paths:
        path.result()
