"""A rollback on a kernel with kprobes, which the last release knows nothing of."""

import pytest

from support import package
from support.package import documented
from support.vm.machine import VirtualMachine

pytestmark = pytest.mark.privileged

PROBES = "cd /sys/kernel/tracing; cat kprobe_events; ls instances"


def test_it_leaves_no_probe(tmp_path):
    package.build_beside_last_release(tmp_path, "deb")
    with VirtualMachine() as vm:
        vm.put(tmp_path, "/srv/dist")

        def follow(heading):
            vm.sh("cd /srv; " + documented(heading, "apt").removeprefix("sudo "))

        follow("Upgrade")
        vm.wait_for(lambda: "shmguard" in vm.sh(PROBES).stdout)
        follow("Roll back")
        assert (
            package.LAST_VERSION in vm.sh("systemctl is-active shmguard; shmguard --version").stdout
        )
        assert vm.sh(PROBES).stdout == ""
