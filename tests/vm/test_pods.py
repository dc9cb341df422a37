"""Healthy and faulty pods and containers. A test starts all of its own together, to save time."""

from support.vm.kubernetes import container

MIB = 1 << 20
# An emulated guest may not run the daemon at all during a container's life of a second.
DIE_WHEN_TOLD = "sh", "-c", "until test -e /dev/shm/go; do sleep 1; done; exec work map data 100"


def with_volume(*command, name="dshm", size="1Gi", read_only=False):
    """The arguments of `start_pod` for a container with a memory emptyDir on /dev/shm."""
    mounts = [{"name": name, "mountPath": "/dev/shm", "readOnly": read_only}]
    volumes = [{"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}]
    return container(*command, volumeMounts=mounts), volumes


def tell_to_die(shmguard, dying):
    shmguard.wait_for_mount(dying.scope)
    dying.exec("touch", "/dev/shm/go", check=False)  # the container may end first


def raised(shmguard):
    found = (one for one in shmguard.incidents() if one["SHMGUARD_SEVERITY"] != "info")
    return {(one["SHMGUARD_SCOPE"], one["SHMGUARD_KIND"]) for one in found}


def sizes(shmguard):
    mounts = shmguard.cli_json("status")["mounts"]
    return {one["scope"]: one["size_bytes"] // MIB for one in mounts if one["scope"] != "host"}


def test_of_dockers_containers_only_the_faulty_are_reported(docker, shmguard):
    plain = docker.run("work", "map", "data", 3, "hold")
    sized = docker.run("work", "gpu", "map", "torch_1_2", 3, "hold", options=["--shm-size=1g"])
    closed = docker.run("work", "hold", options=["--tmpfs=/dev/shm:mode=755,size=8m"])
    dying = docker.run(*DIE_WHEN_TOLD)
    tell_to_die(shmguard, dying)
    shmguard.wait_for_incident("sigbus")
    shmguard.wait_for_incident("bad_mount")
    expected = {plain.scope: 64, sized.scope: 1024, closed.scope: 8}
    shmguard.wait_for(lambda: sizes(shmguard) == expected, expected)
    assert raised(shmguard) - {(dying.scope, "space_low")} == {
        (closed.scope, "bad_mount"),
        (dying.scope, "sigbus"),
    }


def test_of_pods_only_the_faulty_are_reported_and_reap_works_in_one(kubernetes, shmguard):
    start = kubernetes.start_pod
    monitor = start("monitor", container("work", "gpu", "hold"))
    main, volumes = with_volume("work", "gpu", "map", "torch_1_2", 3, "hold", name="cache")
    init = container("work", "sleep", 1, name="init")
    trainer = start("trainer", main, volumes=volumes, initContainers=[init])
    once = "cd /dev/shm; test -e ran && exec work hold; touch ran; work map psm_4567abcd 1; exit 1"
    restarting = start("restarting", container("sh", "-c", once), restartPolicy="OnFailure")

    main, volumes = with_volume("work", "hold", read_only=True)
    unwritable = start("unwritable", main, volumes=volumes)
    small = start("small", container("work", "gpu", "write", "torch_1_2", 63, "hold"))
    main, volumes = with_volume(*DIE_WHEN_TOLD, size="32Mi")
    dying = start("dying", main, volumes=volumes)

    for pod in (monitor, trainer, restarting, unwritable, small):
        pod.wait_for_output("ready")
    dying.wait_until_ready()
    tell_to_die(shmguard, dying)
    faults = {
        (unwritable.scope, "bad_mount"),
        (small.scope, "space_low"),
        (small.scope, "undersized"),
        (dying.scope, "sigbus"),
    }
    shmguard.wait_for(lambda: faults <= raised(shmguard), faults)
    listed = sizes(shmguard)
    assert [scope for scope in listed if "#" in scope] == []
    assert [listed[pod.scope] for pod in (monitor, trainer, restarting)] == [64, 1024, 64]
    assert raised(shmguard) - {(dying.scope, "space_low")} == faults

    # Only what a failed run has left goes, also if no daemon saw who made the other.
    shmguard.stop()
    monitor.exec("sh", "-c", "work write psm_0123abcd 1 && chown 4242 /dev/shm/psm_0123abcd")
    shmguard.start()
    orphans = shmguard.cli_json("reap", "--min-age=0", "--apply")["orphans"]
    assert [(one["name"], one["removed"]) for one in orphans] == [("psm_4567abcd", True)]
