"""The names that people know their containers, pods and jobs by: shown, and taken by --workload."""

import json
import os

import pytest

from shmguard.linux import bolt
from shmguard.model.workloads import Placement
from shmguard.watch.labels import of as label_of
from shmguard.watch.runtimes import LARGEST_FILE
from support.daemon import Daemon
from support.host import ALICE, BOB
from support.podman import IMAGE, PODMAN, Podman
from support.puppet import MIB, Puppet, by_scope, docker, private_shm, slurm
from support.waiting import wait_for

LISTING = "/run/podman/root/vfs-containers/containers.json"
UNKNOWN = "No workload called"
# Covers a file with a filesystem whose server never answers.
HANG = """
    exec 3<> /dev/fuse
    mount -i -t fuse -o fd=3,rootmode=100000,user_id=0,group_id=0 hung "$1"
    echo hung; exec sleep 600
"""


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


@pytest.fixture
def podman(box):
    podman = Podman(box)
    podman.import_image()
    return podman


def labels(status):
    return {(one["scope_name"], one["scope_image"]) for one in status["mounts"]} - {(None, None)}


def test_a_container_is_shown_and_found_by_name_also_after_it_is_removed(box, podman):
    daemon = Daemon(box, path=None)
    trainer = Puppet(box, prefix=podman.prefix("--name=trainer-a"))
    # They are read in the background, and an incident waits only a moment for them.
    wait_for(lambda: ("trainer-a", IMAGE) in labels(daemon.status()))
    trainer.do(f"hold('torch_1_70002', {MIB})")
    incident = daemon.wait_for_incident("undersized")
    assert f"/dev/shm of {podman.scope()} (trainer-a) has" in incident["message"]
    assert f"trainer-a runs {IMAGE}" in incident["message"]
    assert (incident["scope"], incident["scope_name"]) == (podman.scope(), "trainer-a")
    assert (incident["workload_names"], incident["workload_images"]) == (["trainer-a"], [IMAGE])

    mount = by_scope(daemon.status())[podman.scope()]
    assert (mount["scope_name"], mount["scope_image"], mount["pod"]) == ("trainer-a", IMAGE, None)
    (segment,) = (one for one in daemon.segments() if one["name"] == "torch_1_70002")
    assert (segment["workload"], segment["workload_name"]) == (podman.scope(), "trainer-a")
    for command in ("status", "ls", "top", "peaks"):
        lines = daemon.cli(command, check=True, env={"COLUMNS": "250"}).stdout.splitlines()
        rows = [line for line in lines if "1.0 MiB" in line]
        assert any("trainer-a" in row and IMAGE in row for row in rows), lines
    assert "trainer-a" in daemon.get("/")[1]

    trainer.begin("os._exit(0)")
    trainer.process.wait()
    assert json.loads(box.read(LISTING)) == []
    wait_for(lambda: daemon.metric("shmguard_mounts_watched") == 1)
    assert "trainer-a" in daemon.cli("peaks").stdout
    for _ in ("with the daemon", "and without"):
        events = ("events", "--state-dir", daemon.state_dir, "--workload")
        for typed in ("trainer-a", podman.id()):
            assert incident["id"] in [one["id"] for one in daemon.cli_json(*events, typed)]
        assert UNKNOWN in daemon.cli(*events, "trainer-b", check=True).stderr
        assert UNKNOWN not in daemon.cli(*events, "trainer-a", "--kind=sigbus").stderr
        daemon.stop()


def test_reap_takes_a_removed_containers_name_after_a_restart_and_4211_is_the_job(box, podman):
    def reaped(typed):
        report = daemon.cli_json("reap", "--workload", typed, "--apply")
        return report["workload"], [one["name"] for one in report["orphans"]]

    daemon = Daemon(box, path=None)
    shared = podman.prefix("--name=4211", "--ipc=host")
    container = Puppet(box, "leave('torch_1_70001')", prefix=shared)
    wait_for(lambda: "container:4211" in daemon.cli("ls").stdout)
    container.begin("os._exit(0)")
    container.process.wait()
    daemon.stop()
    daemon.start()

    said = daemon.cli("reap", "--workload", "4211", "--apply", check=True)
    assert (UNKNOWN in said.stdout, said.stderr) == (True, "")
    job = Puppet(box, "leave('torch_2_70001')", cgroup=slurm(4211))
    wait_for(lambda: "slurm:4211" in daemon.cli("ls").stdout)
    assert UNKNOWN not in daemon.cli("events", "--workload", "4211").stderr
    assert UNKNOWN in daemon.cli("events", "--workload", "4211", uid=BOB).stderr
    job.kill()
    assert reaped("4211") == ("slurm:4211", ["torch_2_70001"])
    assert reaped("container:4211") == (podman.scope(), ["torch_1_70001"])


def test_a_rootless_container_is_named_whatever_its_user_makes_of_its_files(box):
    def label():
        (found,) = labels(json.loads(box.run("shmguard", "status", "--json").stdout))
        return found

    store = Podman(box).start_rootless("mine", ALICE)
    assert label() == ("mine", IMAGE)
    box.sh(f"cd {store}; mv containers.json good; cp good /run/roots; chmod 600 /run/roots")
    for make in (
        "mkfifo $f",
        "ln -s /run/roots $f",
        f"{{ cat good; head -c {LARGEST_FILE} /dev/zero | tr '\\0' ' '; }} > $f",
        "head -c 100000 /dev/zero | tr '\\0' [ > $f",
    ):
        box.sh(f"cd {store}; f=containers.json; rm -f $f; {make}", uid=ALICE)
        assert label() == ("mine", None), make


def test_a_container_is_named_if_runc_has_ended_since_it_was_its_parent(make_sandbox):
    box = make_sandbox()
    podman, runc = Podman(box), box.spawn("true")
    Puppet(box, prefix=podman.prefix("--name=trainer-a"))
    pid = int(box.run(*PODMAN, "inspect", "--format={{.State.Pid}}", "trainer-a").stdout)
    runc.wait()
    label = label_of(Placement(podman.scope(), "", "podman", podman.id()), None, pid, runc.pid)
    wait_for(lambda: label.is_read)
    assert label.name == "trainer-a"


def test_a_store_that_hangs_costs_only_the_image(box, podman):
    trainer = Puppet(box, prefix=podman.prefix("--name=trainer-a"))
    hung = box.spawn("sh", "-ec", HANG, "sh", LISTING)
    hung.wait_for_output("hung")
    box.before_close += [lambda: box.run("umount", "--lazy", LISTING), hung.kill]
    daemon = Daemon(box, path=None)
    trainer.do("hold('torch_1_70002')")
    incident = daemon.wait_for_incident("undersized")
    assert (incident["scope_name"], incident["scope_image"]) == ("trainer-a", None)

    # A container whose shim is gone, in a data root that only Docker's configuration tells.
    box.sh("mkdir -p /run/etc/docker /run/work")
    box.sh("mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work overlay /etc")
    box.write("/etc/docker/daemon.json", '{"data-root": "/run/data"}')
    record = {"Name": "/other", "Config": {"Image": "torch:3"}}
    box.write(f"/run/data/containers/{'1' * 64}/config.v2.json", json.dumps(record))
    Puppet(box, prefix=private_shm(), cgroup=docker(1))
    wait_for(lambda: ("other", "torch:3") in labels(daemon.status()))


def test_a_real_bolt_file_is_read_and_a_cut_one_refused(box, podman, tmp_path):
    Puppet(box, prefix=podman.prefix("--name=trainer-a"))
    content = box.path("/run/podman/root/libpod/bolt_state.db").read_bytes()
    with open(tmp_path / "db", "w+b", buffering=0) as file:
        file.write(content)
        assert bolt.look_up(file.fileno(), "name-registry", "trainer-a") == podman.id().encode()
        config = json.loads(bolt.look_up(file.fileno(), "ctr", podman.id(), "config"))
        assert config["name"] == "trainer-a"
        with pytest.raises(KeyError):
            bolt.look_up(file.fileno(), "name-registry", "trainer-b")
        os.truncate(file.fileno(), 8192)
        with pytest.raises(ValueError, match="damaged"):
            bolt.look_up(file.fileno(), "name-registry", "trainer-a")
