"""Debian's Prometheus, on the loopback of a Sandbox or a Node."""

import json
import re
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import yaml

from support.cache import CHECKOUT
from support.host import UNPACKED, free_port
from support.waiting import TIMEOUT_SECONDS, wait_for

RULES = CHECKOUT / "config/alerts.yaml"


def shipped_alerts():
    rules = (rule for g in yaml.safe_load(RULES.read_text())["groups"] for rule in g["rules"])
    return [rule for rule in rules if "alert" in rule]


def with_hasty_alerts(host):
    """Prometheus's settings for the shipped rules, with no wait before an alert fires."""
    rules = re.sub(r"(?m)^ +(for|interval): .*\n", "", RULES.read_text())
    (host.scratch / "hasty.yaml").write_text(rules)
    return {"rule_files": [str(host.scratch / "hasty.yaml")]}


class Prometheus:
    def __init__(self, host, *ports, config=None):
        """Scrape these ports every second. The keys of `config` replace those of the default."""
        self.host, self.port = host, free_port()
        targets = [f"127.0.0.1:{port}" for port in ports]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [{"job_name": "shmguard", "static_configs": [{"targets": targets}]}],
            **(config or {}),
        }
        directory = Path(tempfile.mkdtemp(dir=host.scratch))
        (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
        self.process = host.spawn(
            UNPACKED / "usr/bin/prometheus",
            f"--config.file={directory}/prometheus.yml",
            f"--storage.tsdb.path={directory}/data",
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--scrape.discovery-reload-interval=200ms",  # brings the first scrape forward
        )
        self.process.wait_for_output("Server is ready to receive web requests")

    def api(self, endpoint, **parameters):
        status, body = self.host.get(self.port, f"/api/v1/{endpoint}?{urlencode(parameters)}")
        assert status == 200, body or self.process.output
        return json.loads(body)["data"]

    def query(self, expression):
        """An instant vector, as pairs of labels and value."""
        result = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def value(self, expression):
        """The value of an expression that gives one series, or None if it gives none."""
        result = self.query(expression)
        assert len(result) <= 1, result
        return result[0][1] if result else None

    def wait_for_value(self, expression, expected, timeout=TIMEOUT_SECONDS):
        wait_for(
            lambda: self.value(expression) == expected,
            timeout,
            what=lambda: f"{expression} to be {expected}; it is {self.value(expression)}",
            interval=0.2,
        )

    def firing(self, name, **labels):
        wanted = {"alertname": name, **labels}.items()
        return [
            one
            for one in self.api("alerts")["alerts"]
            if wanted <= one["labels"].items() and one["state"] == "firing"
        ]

    def wait_for_alert(self, name, *words, **labels):
        """The annotations of one that has these labels, once its description has these words."""

        def found():
            every = (one["annotations"] for one in self.firing(name, **labels))
            return next((a for a in every if all(w in a["description"] for w in words)), None)

        return wait_for(found, what=lambda: f"{name} in {self.api('alerts')}", interval=0.3)
