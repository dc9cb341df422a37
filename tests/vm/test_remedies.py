"""The remedies on real Docker containers and pods."""

import re

import pytest

from support.vm.kubernetes import container

MIB = 1 << 20
GROW = {"remedies": {"grow": True, "repair": True}}
# It waits for the size, because no speed can be relied on here.
WAIT = "until [ $(stat -fc %b /dev/shm) -gt 16384 ]; do sleep 1; done"
NEEDS_MORE = ("sh", "-c", f"{WAIT}; exec work allocate nccl-a 40 allocate nccl-b 40 hold")


def sizes(shmguard):
    mounts = shmguard.cli_json("status")["mounts"]
    return {one["scope"]: one["size_bytes"] // MIB for one in mounts if one["scope"] != "host"}


def remedied(shmguard):
    return [
        (one["SHMGUARD_SCOPE"], one["SHMGUARD_CAUSE"]) for one in shmguard.incidents("remedied")
    ]


@pytest.mark.config(GROW)
def test_dockers_default_is_grown_and_a_chosen_size_is_not(docker, shmguard):
    chosen = docker.run("work", "hold", options=["--tmpfs=/dev/shm:size=64m,mode=755"])
    default = docker.run(*NEEDS_MORE, options=["--memory=512m"])
    assert "docker run --shm-size=1g" in shmguard.wait_for_incident("outgrown")["MESSAGE"]
    default.wait_for_output("ready")
    chosen.exec("chmod", "500", "/dev/shm")
    expected = {(default.scope, "grow"), (chosen.scope, "repair")}
    shmguard.wait_for(lambda: set(remedied(shmguard)) == expected, expected)
    assert sizes(shmguard) == {chosen.scope: 64, default.scope: 256}
    assert chosen.exec("stat", "-c%a", "/dev/shm").stdout == "755\n"


def memory(vm, file, name):
    return int(re.search(rf"(?m)^{name}:? +(\d+)", vm.run("cat", f"/proc/{file}").stdout)[1])


@pytest.mark.config(GROW)
def test_a_container_that_leaks_into_its_raised_mount_kills_no_neighbour(vm, docker, shmguard):
    kills, free = memory(vm, "vmstat", "oom_kill"), memory(vm, "meminfo", "MemAvailable") // 1024
    leaker = docker.run("work", "allocate", "torch_1_70001", "1", "hold")
    shmguard.wait_for(lambda: sizes(shmguard).get(leaker.scope, 0) > 0.4 * free, "the second step")
    neighbour = docker.run("work", "heap", str(int(0.7 * free)), "hold")
    neighbour.wait_for_output("ready")
    shmguard.wait_for(lambda: sizes(shmguard)[leaker.scope] < 0.25 * free, "a lower ceiling")
    assert "No space left" in leaker.exec("work", "write", "leak", str(free), check=False).stderr
    assert neighbour.state["Running"]
    assert memory(vm, "vmstat", "oom_kill") == kills


def test_the_unit_raises_the_limits_of_the_node_and_of_a_container(vm, docker, shmguard):
    names = "vm.max_map_count", "kernel.shmmni", "kernel.msgmax", "kernel.msgmnb", "fs.mqueue"
    before = vm.run("sysctl", *names).stdout
    try:
        shmguard.start_afresh({"remedies": {"raise_limits": True}})
        started = docker.run("work", "hold", options=["--sysctl=kernel.msgmax=9000"])
        expected = {("host", "raise_limits"), (started.scope, "raise_limits")}
        shmguard.wait_for(lambda: set(remedied(shmguard)) == expected, expected)
        assert vm.run("sysctl", "-n", *names[:3]).stdout.split() == ["1048576", "32768", "65536"]
        inside = started.exec("cat", "/proc/sys/kernel/shmmni", "/proc/sys/kernel/msgmax")
        assert inside.stdout.split() == ["32768", "9000"]
    finally:
        vm.run("sysctl", "--load=-", input=before)
        vm.run("python3", "-c", "import os; os.removexattr('/dev/shm', 'trusted.shmguard.limits')")


@pytest.mark.config(GROW)
def test_a_pods_default_is_grown_and_an_empty_dir_of_that_size_is_not(vm, kubernetes, shmguard):
    limits = {"limits": {"memory": "512Mi"}}
    mounts = [{"name": "cache", "mountPath": "/dev/shm"}]
    volumes = [{"name": "cache", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}}]
    chosen = kubernetes.start_pod(
        "chosen", container("work", "hold", volumeMounts=mounts), volumes=volumes
    )
    default = kubernetes.start_pod("default", container(*NEEDS_MORE, resources=limits))
    assert "emptyDir" in shmguard.wait_for_incident("outgrown")["MESSAGE"]
    for pod in (chosen, default):
        pod.wait_for_output("ready")
    expected = {chosen.scope: 64, default.scope: 256}
    shmguard.wait_for(lambda: sizes(shmguard) == expected, expected)
    assert set(remedied(shmguard)) == {(default.scope, "grow")}

    # The note on the mount is written although the pod's first process sees it read-only.
    sandbox = vm.sh("findmnt -rno TARGET,SIZE | sed -n 's/ 256M$//p'").stdout.strip()
    note = f"import os; print(int(os.getxattr({sandbox!r}, 'trusted.shmguard.size')))"
    assert int(vm.run("python3", "-c", note).stdout) == 256 * MIB
