"""The Helm chart on the cluster, installed and removed by the manual's own commands."""

import yaml

from shmguard import __version__
from support.cache import CHECKOUT
from support.manual import examples
from support.vm import container_images
from support.vm.daemons import DaemonSet
from support.vm.kubernetes import CTR

CLONE = "/srv/shmguard"
OPERATOR = "monitoring.coreos.com"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# What the plain manifests, or a run that was cut short, may have left. Helm adopts nothing.
LEFTOVERS = [
    *(f"/api/v1/namespaces/shmguard/{kind}" for kind in ("configmaps/shmguard", "secrets")),
    *(
        f"/api/v1/namespaces/shmguard/{kind}/shmguard"
        for kind in ("resourcequotas", "serviceaccounts")
    ),
    *(
        f"/apis/rbac.authorization.k8s.io/v1/{kind}/shmguard-events"
        for kind in ("clusterroles", "clusterrolebindings")
    ),
]


def _definition(kind):
    """It stands in for the Prometheus Operator's, and takes any fields."""
    plural, anything = f"{kind.lower()}s", {"x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", **anything}}
    return {
        "metadata": {"name": f"{plural}.{OPERATOR}"},
        "spec": {
            "group": OPERATOR,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


class Release(DaemonSet):
    def _install(self, cluster):
        vm, (values,) = self.host, examples("kubernetes.md", "Install", "yaml")
        for kind in ("PodMonitor", "PrometheusRule"):
            cluster.request(DEFINITIONS, "POST", _definition(kind), check=False)  # unless it exists
        for path in LEFTOVERS:
            cluster.request(path, "DELETE", check=False)
        vm.run("rm", "-rf", CLONE)
        for directory in ("config", "packaging"):
            vm.put(CHECKOUT / directory, f"{CLONE}/{directory}")
        vm.write(f"{CLONE}/CHANGELOG.md", (CHECKOUT / "CHANGELOG.md").read_text())
        vm.write(f"{CLONE}/values.yaml", values)

        # The guest has no registry, so a tag stands in for the commands that build and push.
        _, install = examples("kubernetes.md", "Install", "sh")
        image = f"{yaml.safe_load(values)['image']['repository']}:{__version__}"
        vm.run(*CTR, "images", "tag", "--force", container_images.SHMGUARD, image)
        self.printed = vm.sh(f"cd {CLONE}; {install}").stdout

    def upgrade(self):
        """The manual's command again. Returns what it printed."""
        _, install = examples("kubernetes.md", "Install", "sh")
        (command,) = (line for line in install.splitlines() if line.startswith("helm"))
        return self.host.sh(f"cd {CLONE}; {command}").stdout

    def roll_back(self):
        return self.host.sh(*examples("kubernetes.md", "Upgrade and roll back", "sh")).stdout

    def uninstall(self):
        self.host.sh(*examples("kubernetes.md", "Remove", "sh"))
