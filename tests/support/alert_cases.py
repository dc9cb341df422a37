"""The cases for the shipped alert rules."""

import re

import yaml

from support.cache import CHECKOUT
from support.prometheus import shipped_alerts

# BaseLoader, or YAML reads 0x60 as a number.
DATA = yaml.load((CHECKOUT / "tests/data/alert_cases.yaml").read_text(), yaml.BaseLoader)
CASES, ALERTS = DATA["cases"], shipped_alerts()
NAMES = {rule["alert"] for rule in ALERTS}


def with_severity(short):
    """A case gives an alert's severity only if its name has several."""
    name, _, severity = short.partition(" ")
    if not severity:
        (severity,) = {rule["labels"]["severity"] for rule in ALERTS if rule["alert"] == name}
    return name, severity


def labelled(short):
    """A case's series in full, on a target whose job and port do not give shmguard away."""
    name, _, rest = short.removesuffix("}").partition("{")
    labels = {"job": "nodes", "instance": "gpu1:9999"}
    if name.startswith("mount_"):
        labels |= {"mount": "/dev/shm", "scope": "host"}
    return name, labels | dict(re.findall(r'(\w+)="([^"]*)"', rest))
