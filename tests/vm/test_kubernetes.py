"""Pods of a real kubelet and containerd, and the Helm chart."""

import yaml

from support.host import ALICE
from support.prometheus import RULES
from support.vm.kubernetes import container

MIB = 1 << 20


def assert_finds_a_pod(shmguard, kubernetes, size=64 * MIB):
    limits = {"limits": {"memory": "256Mi"}}
    main = container("work", "map", "torch_1_2_3", 3, "hold", resources=limits)
    pod = kubernetes.start_pod("trainer", main, namespace="ml")
    pod.wait_for_output("ready")
    shmguard.wait_for(lambda: shmguard.wait_for_mount(pod.scope) == size, f"a size of {size}")
    names = {"scope": pod.scope, "pod_namespace": "ml", "pod_name": "trainer"}
    shmguard.wait_for(lambda: shmguard.metric("shmguard_mount_pod_info", **names), "its name")
    shmguard.wait_for(
        lambda: shmguard.metric("shmguard_mount_used_bytes", scope=pod.scope) == 3 * MIB,
        "the segment's bytes",
    )


def test_the_unit_finds_a_pods_mount_and_name(kubernetes, shmguard):
    assert_finds_a_pod(shmguard, kubernetes)


def test_the_manuals_helm_commands_give_a_daemonset_that_grows_and_deletes(vm, kubernetes, release):
    assert "successfully rolled out" in release.printed
    assert release.metric("shmguard_build_info", backend="fanotify") == 1
    for printed in (release.printed, release.upgrade()):  # its values name neither remedy
        assert "remedies.grow is on.\nremedies.repair is on." in printed
    assert "Rollback was a success" in release.roll_back()
    assert release.metric("shmguard_config_info", remedies_grow="true", remedies_repair="true") == 1
    vm.start_job("work", "map", "psm_0123abcd", 1, uid=ALICE)
    assert_finds_a_pod(release, kubernetes, size=128 * MIB)  # half its memory limit
    assert release.cli_json("status")["blind_spots"] == []
    release.wait_for(
        lambda: release.cli_json("reap", "--min-age=0", "--apply")["freed_bytes"], "a reap"
    )
    assert not vm.path("/dev/shm/psm_0123abcd").exists()
    rules = "/apis/monitoring.coreos.com/v1/namespaces/shmguard/prometheusrules/shmguard"
    assert kubernetes.get(rules)["spec"] == yaml.safe_load(RULES.read_text())


def test_a_pod_has_only_the_rights_of_its_service_account(kubernetes):
    """What the cluster must enforce for a test of the DaemonSet's rights to mean anything."""
    pod = kubernetes.start_pod("plain", container("work", "hold"))
    pod.wait_until_ready()
    token = pod.exec("cat", "/var/run/secrets/kubernetes.io/serviceaccount/token").stdout
    refused = kubernetes.kubectl(f"--token={token}", "get", "pods", check=False)
    assert 'User "system:serviceaccount:default:default" cannot list' in refused.stderr
