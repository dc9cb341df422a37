"""Rewrites the plain Kubernetes manifests from the Helm chart."""

import re

from support import helm
from support.cache import CHECKOUT

DIRECTORY = CHECKOUT / "packaging/kubernetes"
# Each has the name of its template, and is made with these values.
MANIFESTS = {
    "daemonset.yaml": (),
    "events.yaml": ("--set=podEvents.enabled=true",),
    "podmonitor.yaml": ("--set=podMonitor.enabled=true",),
}
# `kubectl apply` cannot tell an install from an upgrade, so these are left to the reader.
HINTS = {
    "grow": "set to true, to raise a pod's /dev/shm from its default 64 MiB",
    "repair": "set to true, to put back the mode that a mount was given",
}


def explain(line):
    return f"{line[0]} # {HINTS[line[1]]}"


def generated():
    files = {}
    for name, options in MANIFESTS.items():
        text = helm.template(f"--show-only=templates/{name}", *options)
        documents = re.split(r"---\n# Source: .*\n", text)[1:]
        if name == "daemonset.yaml":  # Helm keeps a release in its namespace, so cannot make it
            documents.insert(0, (DIRECTORY / "namespace.yaml").read_text())
            documents = [re.sub(r"(?m)^ +(grow|repair): false$", explain, one) for one in documents]
        note = f"# Written by `make generate` from packaging/helm/shmguard/templates/{name}.\n"
        files[DIRECTORY / name] = note + "---\n".join(f"{one.strip()}\n" for one in documents)
    return files


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
