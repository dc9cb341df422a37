"""Containers whose cgroups lie elsewhere: in a unit, under ECS, or in a batch job."""

import json
import re

import pytest

from support.daemon import Daemon
from support.enclosure import hierarchies
from support.host import BOB
from support.memory import MemoryCgroup
from support.podman import IMAGE, Podman, confine_controllers
from support.puppet import MIB, Puppet, by_scope, private_shm, slurm
from support.waiting import wait_for

GROW = {"remedies": {"grow": True, "grow_limit": "1G", "grow_start": "1G"}}
FILL = "hold('data', 60 * MIB)"


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def name_of(daemon, scope):
    return by_scope(daemon.status()).get(scope, {}).get("scope_name")


def test_podman_as_quadlet_starts_it(box):
    confine_controllers(box)
    podman, daemon = Podman(box), Daemon(box, path=None, config="")
    podman.import_image()

    def start(name, *options):
        unit = f"system.slice/{name}.service"
        return Puppet(box, prefix=podman.split_prefix(f"--name={name}", *options), cgroup=unit)

    trainer = start("trainer")
    wait_for(lambda: name_of(daemon, podman.scope()) == "trainer")
    assert by_scope(daemon.status())[podman.scope()]["scope_image"] == IMAGE
    trainer.do(FILL)
    advice = daemon.wait_for_incident("space_low")["advice"]
    advised = re.search(r"\.container file, add PodmanArgs=(\S+)", advice)[1]
    assert start("advised", advised).shm_size == 1024 * MIB
    daemon.reload(GROW)
    wait_for(lambda: trainer.shm_size == 1024 * MIB)


@pytest.fixture
def in_a_job(box):
    memory = MemoryCgroup(box, slurm(7).partition("/step")[0], 300 * MIB)
    return lambda *prefix: Puppet(box, FILL, prefix=(*memory.prefix, *prefix), cgroup=slurm(7))


def test_a_users_podman_in_a_slurm_job_is_told_its_flag_and_the_jobs_limit(box, in_a_job):
    run, daemon = Podman(box).rootless_run(BOB), Daemon(box, path=None, config=GROW)
    trainer = in_a_job(*run, IMAGE)
    incident = daemon.wait_for_incident("space_low")
    advice = "start the container with --shm-size=1g. Also submit the job with --mem=1324M"
    assert (incident["scope"], advice in incident["advice"]) == ("slurm:7", True)

    pid = box.run("pgrep", "--full", "^[^ ]*python[^ ]* -IS .*puppet").stdout.strip()
    check = "shmguard", "check", "--need=100M", f"--path=/proc/{pid}/root/dev/shm"
    assert advice in " ".join(box.run(*check, check=False).stdout.split())
    assert trainer.shm_size < 64 * MIB
    assert Puppet(box, prefix=(*run, "--shm-size=1g", IMAGE)).shm_size >= 10**9


def test_a_containers_own_limit_in_a_slurm_job_is_not_taken_for_the_jobs(box, in_a_job):
    podman, daemon = Podman(box), Daemon(box, path=None)
    in_a_job(*podman.prefix("--memory=200m"))
    assert "--shm-size=1g --memory=1224m" in daemon.wait_for_incident("space_low")["advice"]


def test_a_user_who_copies_a_containers_id_gets_neither_its_name_nor_a_remedy(box):
    identifier, scope = "1" * 64, f"container:{'1' * 12}"
    box.sh("mount -t tmpfs tmpfs /var/lib")
    record = {"Name": "/trainer", "Config": {"Image": "torch:3"}}
    box.write(f"/var/lib/docker/containers/{identifier}/config.v2.json", json.dumps(record))
    # As systemd leaves it for a unit with User= and Delegate=yes.
    for hierarchy in hierarchies():
        unit = hierarchy / box.scratch.name / "system.slice/bobs.service"
        box.run("install", "-d", f"--owner={BOB}", unit)
        box.run("mkdir", unit / identifier, uid=BOB)
    copy = Puppet(
        box, prefix=private_shm(uid=BOB), cgroup=f"system.slice/bobs.service/{identifier}"
    )
    daemon = Daemon(box, path=None, config=GROW)
    wait_for(lambda: daemon.metric("shmguard_mount_size_bytes", scope=scope))

    real = Puppet(box, prefix=private_shm(), cgroup=f"ecs/0123456789abcdef/{identifier}")
    wait_for(lambda: real.shm_size == 1024 * MIB)
    wait_for(lambda: name_of(daemon, f"{scope}#2") == "trainer")
    assert (name_of(daemon, scope), copy.shm_size) == (None, 64 * MIB)
