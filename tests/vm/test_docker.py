"""Containers of a real Docker."""

import json
import signal

import pytest

MIB = 1 << 20
SETTINGS = "/etc/docker/daemon.json"


def test_a_containers_mount_is_found_and_forgotten(docker, shmguard):
    container = docker.run("work", "map", "data", 3, "hold", options=["--shm-size=100m"])
    container.wait_for_output("ready")
    assert shmguard.wait_for_mount(container.scope) == 100 * MIB
    shmguard.wait_for(
        lambda: shmguard.metric("shmguard_mount_used_bytes", scope=container.scope) == 3 * MIB,
        "the segment's bytes",
    )
    assert [one for one in shmguard.incidents() if one["SHMGUARD_SEVERITY"] != "info"] == []

    docker.clean()
    shmguard.wait_for(lambda: shmguard.metric("shmguard_mounts_watched") == 1, "the mount to go")


def test_a_gpu_container_with_the_default_size_is_undersized(docker, shmguard):
    container = docker.run("work", "gpu", "hold")
    incident = shmguard.wait_for_incident("undersized")
    assert incident["SHMGUARD_SCOPE"] == container.scope


def test_a_sigbus_in_a_watched_container_is_reported(docker, shmguard):
    container = docker.run("work", "hold")
    shmguard.wait_for_mount(container.scope)
    died = container.exec("work", "map", "data", 100, check=False)
    assert died.returncode == 128 + signal.SIGBUS
    assert shmguard.wait_for_incident("sigbus")["SHMGUARD_SCOPE"] == container.scope


@pytest.fixture
def with_cgroupfs(vm, docker):
    """With the systemd driver a parent must be a slice, and the container's own name is as ever."""

    def configure(text):
        docker.clean()
        vm.write(SETTINGS, text)
        vm.run("systemctl", "restart", "docker.service")

    before = vm.read(SETTINGS)
    configure(json.dumps(json.loads(before) | {"exec-opts": ["native.cgroupdriver=cgroupfs"]}))
    yield
    configure(before)


@pytest.mark.usefixtures("with_cgroupfs")
def test_containers_under_another_cgroup_parent(docker, shmguard):
    for name, parent, advised in (
        ("in-task", "/ecs/0123456789abcdef", "linuxParameters.sharedMemorySize to 1024"),
        ("on-site", "/site/gpu", "docker run --shm-size=1g"),
    ):
        container = docker.run("work", "hold", name=name, options=[f"--cgroup-parent={parent}"])
        shmguard.wait_for_mount(container.scope)
        container.exec("work", "map", "data", 100, check=False)
        incident = shmguard.wait_for_incident(
            "sigbus", lambda one, scope=container.scope: one["SHMGUARD_SCOPE"] == scope
        )
        assert incident["SHMGUARD_SCOPE_NAME"] == name
        assert advised in incident["MESSAGE"]
