"""remedies.grow. A pid namespace keeps each daemon from this machine's other containers."""

import os
import signal

import pytest

from support.daemon import Daemon
from support.daemonset import DaemonPod
from support.enclosure import hierarchies
from support.host import ALICE, BOB, job
from support.memory import MemoryCgroup
from support.podman import PODMAN, Podman
from support.puppet import MIB, Puppet, as_user, bound_shm, by_scope, docker, private_shm, slurm
from support.waiting import wait_for

FIRST, LIMIT = 200 * MIB, 1024 * MIB  # what any machine can spare
PODMANS_DEFAULT = 64_000 * 1024
SIZES = {"grow": True, "grow_start": "200M", "grow_limit": "1G"}
GROW = {"remedies": SIZES}
BIG_BATCHES = job("dataloader", "file_descriptor", "--batches=6", f"--tensor-bytes={10 * MIB}")
DEFAULT = "-t tmpfs -o size=64m,mode=1777 shm"


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(size="64m", pid_namespace=True)


def settle(daemon, watched, digit=9):
    """Waits until all mounts have been judged: they are watched, and a later one has been grown."""
    wait_for(lambda: daemon.metric("shmguard_mounts_watched") == watched, what=daemon.exposition)
    marker = Puppet(daemon.host, prefix=private_shm(), cgroup=docker(digit))
    wait_for(lambda: marker.shm_size > 64 * MIB, what=lambda: daemon.output)
    marker.kill()
    wait_for(lambda: daemon.metric("shmguard_mounts_watched") == watched)


def pod(digit):
    uid = "-".join(str(digit) * length for length in (8, 4, 4, 4, 12))
    return uid, f"kubepods/besteffort/pod{uid}/{str(digit) * 64}"


def test_a_dataloader_dies_in_a_default_container_until_the_offered_line_is_added(box):
    podman, daemon = Podman(box), Daemon(box, path=None, config="")
    died = box.run(*podman.prefix(), *BIG_BATCHES, check=False)
    assert died.returncode != 0
    assert "shared memory" in died.stderr or "No space left" in died.stderr
    advice = daemon.wait_for_incident("undersized")["advice"]
    assert "would have raised it to 50% of the node's free memory" in advice
    would = daemon.wait_for_incident("would_remedy")
    assert (would["cause"], would["scope"]) == ("grow", podman.scope())
    assert would["bytes"] > PODMANS_DEFAULT
    box.run(*podman.prefix(), "sleep", "1")  # which needs no remedy, and so counts for nothing
    assert daemon.metric("shmguard_remedies_total", remedy="grow") == 0

    daemon.reload(advice.split("`")[-2])
    assert "done" in box.run(*podman.prefix(), *BIG_BATCHES).stdout
    outgrown = daemon.wait_for_incident("outgrown")
    started, result, *_ = (one for one in daemon.incidents() if one["scope"] == podman.scope())
    assert (started["kind"], started["requested_by"]) == ("change_started", "remedies.grow")
    assert (result["kind"], result["cause"]) == ("remedied", "grow")
    assert (result["change"], result["figures"]["default_bytes"]) == (
        started["id"],
        PODMANS_DEFAULT,
    )
    assert result["figures"]["size_bytes"] < 2_000_000_000
    assert outgrown["severity"] == "info"
    assert "podman run --shm-size=" in outgrown["message"]
    assert daemon.metric("shmguard_remedies_total", remedy="grow") >= 1
    assert daemon.metric("shmguard_would_remedy_total", remedy="grow") == 1


def test_the_second_step_comes_with_a_need_also_after_a_restart(box):
    daemon = Daemon(box, path=None, config=GROW)
    chooser, trainer, filler, mixed = jobs = [
        Puppet(box, prefix=private_shm(), cgroup=docker(digit)) for digit in range(1, 5)
    ]
    wait_for(lambda: [one.shm_size for one in jobs] == [FIRST] * 4)
    chooser.do("leave('sem.loky-1-abcdefgh'); leave('psm_0123abcd'); hold('data', 60 * MIB)")
    trainer.do("leave('torch_1_70001'); unlink('torch_1_70001')")
    wait_for(lambda: trainer.shm_size == LIMIT)

    daemon.stop()
    daemon.start()
    filler.do("hold('data', 70 * MIB)")
    mixed.do("hold('nccl-Ab3xQ1')")
    wait_for(lambda: filler.shm_size == mixed.shm_size == LIMIT)
    assert chooser.shm_size == FIRST


def test_the_second_step_goes_by_the_limit_of_the_container_that_needs_it(box):
    uid, in_sidecar = pod(1)
    sandbox = f"/run/containerd/sandboxes/{'1' * 64}/shm"
    box.sh(f"mount --mkdir {DEFAULT} {sandbox}")
    Daemon(box, path=None, config={"remedies": {"grow": True, "grow_start": "100M"}})
    sidecar = Puppet(box, prefix=bound_shm(sandbox), cgroup=in_sidecar)
    wait_for(lambda: sidecar.shm_size == 100 * MIB)
    in_worker = f"kubepods/besteffort/pod{uid}/{'2' * 64}"
    limited = MemoryCgroup(box, in_worker, 400 * MIB)
    Puppet(
        box,
        "hold('torch_1_70001')",
        prefix=(*limited.prefix, *bound_shm(sandbox)),
        cgroup=in_worker,
    )
    assert wait_for(lambda: sidecar.shm_size - 100 * MIB) == 100 * MIB


def test_leakers_get_only_what_their_node_can_spare_and_less_as_it_fills(box):
    node = MemoryCgroup(box, "node", 1000 * MIB)
    daemon = Daemon(box, path=None, config={"remedies": {"grow": True}})
    leaker = Puppet(box, prefix=(*node.prefix, *private_shm()), cgroup=docker(1))
    leaker.do("hold('torch_1_70001')")
    wait_for(lambda: 400 * MIB < leaker.shm_size < 500 * MIB)

    neighbour = Puppet(box, "heap = b'1' * (600 * MIB)", prefix=node.prefix, cgroup=slurm(2))
    wait_for(lambda: leaker.shm_size < 250 * MIB)
    daemon.wait_for_incident("remedied", lambda one: "short of memory" in one["message"])
    assert leaker.number("os.system('cat /dev/zero > /dev/shm/leak')") != 0
    neighbour.do("del heap")
    wait_for(lambda: leaker.shm_size > 400 * MIB)


@pytest.mark.parametrize("start", ["hold('torch_1_70001')", "pass"])
def test_leakers_that_outrun_the_daemon_altogether_kill_no_neighbour(box, start):
    node = MemoryCgroup(box, "node", 1500 * MIB)
    daemon = Daemon(box, path=None, config={"remedies": {"grow": True}})
    leakers = [
        Puppet(box, start, prefix=(*node.prefix, *private_shm()), cgroup=docker(digit))
        for digit in range(1, 4)
    ]
    wait_for(lambda: min(one.shm_size for one in leakers) > 200 * MIB)
    neighbour = Puppet(box, "heap = b'1' * (900 * MIB)", prefix=node.prefix, cgroup=slurm(2))
    wait_for(lambda: sum(one.shm_size for one in leakers) < 525 * MIB, what=lambda: daemon.output)

    os.kill(daemon.process.host_pid, signal.SIGSTOP)
    for one in leakers:
        assert one.number("os.system('cat /dev/zero > /dev/shm/leak')") == 1 << 8
    assert neighbour.number("len(heap)") == 900 * MIB


def test_the_mount_of_a_container_that_has_ended_is_not_raised(box):
    """Its runtime is about to unmount it, and fails if the daemon has it open."""
    sandbox = f"/run/containerd/sandboxes/{'1' * 64}/shm"
    box.sh(f"mount --mkdir {DEFAULT} {sandbox}")
    daemon = Daemon(box, path=None, config=GROW)
    ended = Puppet(box, prefix=bound_shm(sandbox), cgroup=pod(1)[1])
    wait_for(lambda: ended.shm_size == FIRST)
    running = Puppet(box, prefix=private_shm(), cgroup=docker(2))
    wait_for(lambda: running.shm_size == FIRST)
    ended.kill()
    daemon.reload({"remedies": {**SIZES, "grow_start": "1G"}})
    wait_for(lambda: running.shm_size == LIMIT)
    settle(daemon, watched=3)
    assert os.statvfs(box.path(sandbox)).f_blocks * os.sysconf("SC_PAGE_SIZE") == FIRST


def test_only_podmans_default_is_grown_and_again_after_a_restart(box):
    podman = Podman(box)
    daemon = Daemon(
        box,
        path=None,
        config={"remedies": {"grow": True, "grow_start": "200M", "exclude": ["DB-*"]}},
    )
    expected = {
        (): FIRST,
        ("--memory=300m",): 150 * MIB,
        ("--memory=100m",): PODMANS_DEFAULT,  # half of that would shrink it
        ("--shm-size=64m",): 64 * MIB,
        ("--tmpfs=/dev/shm:size=64000k",): PODMANS_DEFAULT,
        ("--name=DB-1",): PODMANS_DEFAULT,
        ("--ipc=host",): 64 * MIB,
    }
    puppets = {options: Puppet(box, prefix=podman.prefix(*options)) for options in expected}

    # It has no name to tell it from an excluded one, so it is a real container that comes last.
    run = [word for word in podman.prefix("--name=last", "--detach") if word != "--rm"]
    box.run(*run, "sleep", "600")
    scope = podman.scope()

    def times_grown():
        return sum(one["workloads"] == [scope] for one in daemon.incidents("remedied"))

    wait_for(lambda: times_grown() == 1)
    box.run(*PODMAN, "stop", "--time=0", "last")
    box.run(*PODMAN, "start", "last")
    wait_for(lambda: times_grown() == 2)
    podman.start_rootless("rootless", ALICE)
    daemon.wait_for_incident("remedied", lambda one: one["scope_name"] == "rootless")
    assert {options: puppet.shm_size for options, puppet in puppets.items()} == expected
    assert daemon.incidents("outgrown") == daemon.incidents("change_failed") == []


def test_sizes_that_someone_chose_stay_even_if_they_are_the_default(box):
    (plain, in_plain), (limited, in_limited) = pod(1), pod(2)
    sandbox = f"/run/containerd/sandboxes/{'1' * 64}/shm"
    volume = f"/run/kubelet/pods/{limited}/volumes/kubernetes.io~empty-dir/dshm"
    box.sh(f"for at in {sandbox} {volume} /run/mine; do mount --mkdir {DEFAULT} $at; done")
    chosen = [
        Puppet(box, prefix=bound_shm(volume), cgroup=in_limited),
        Puppet(box, prefix=bound_shm("/run/mine"), cgroup=docker(3)),
        Puppet(box, prefix=private_shm("-t tmpfs -o size=64m tmpfs"), cgroup=docker(4)),
        Puppet(box, prefix=private_shm(), cgroup="system.slice/db.service"),
        Puppet(box),
    ]
    default = Puppet(box, prefix=bound_shm(sandbox), cgroup=in_plain)
    daemon = Daemon(box, path=None, config=GROW)
    wait_for(lambda: default.shm_size == FIRST)
    assert by_scope(daemon.status()).keys() > {f"pod:{plain}", f"pod:{limited}"}

    box.run("mount", "-o", "remount,size=64m", sandbox)
    default.do("hold('torch_1_70001')")
    settle(daemon, watched=6)
    daemon.stop()
    daemon.start()
    settle(daemon, watched=6)
    assert daemon.incidents("change_failed") == []
    assert [one.shm_size for one in (*chosen, default)] == [64 * MIB] * 6


def test_with_a_default_of_the_sites_no_docker_container_is_grown(box):
    box.sh("""
        cp -a /etc /run/etc; mount --bind /run/etc /etc; mkdir -p /etc/docker
        echo '{"default-shm-size": "1G"}' > /etc/docker/daemon.json
    """)
    chosen = Puppet(box, prefix=private_shm(), cgroup=docker(1))
    daemon = Daemon(box, path=None, config=GROW)
    later = Puppet(box, prefix=private_shm(), cgroup=pod(2)[1])
    wait_for(lambda: later.shm_size == FIRST)
    wait_for(lambda: daemon.metric("shmguard_mounts_watched") == 3)  # growing does not wait for it
    assert chosen.shm_size == 64 * MIB


def test_a_user_who_imitates_a_container_gets_only_what_they_could_take(box):
    def delegated(digit):
        return f"user.slice/user@{ALICE}.service/docker-{str(digit) * 64}.scope"

    # Root made these for the user, outside the host's mount table, and with a runtime's looks.
    roots = private_shm(f"-t tmpfs -o size=64m,uid={ALICE},gid={ALICE} shm")
    mine = f"system.slice/mine.service/docker-{'3' * 64}.scope"
    for hierarchy in hierarchies():
        box.run("install", "-d", f"--owner={BOB}", hierarchy / box.scratch.name / mine)
    imitations = [
        Puppet(box, prefix=(*roots, *as_user(ALICE, "true")), cgroup=delegated(1)),
        Puppet(box, prefix=private_shm(uid=ALICE), cgroup=delegated(2)),
        Puppet(box, prefix=private_shm(uid=BOB), cgroup=mine),
    ]
    own = Puppet(box, prefix=as_user(ALICE, f"mount {DEFAULT} /dev/shm"), cgroup=delegated(4))
    daemon = Daemon(box, path=None, config=GROW)
    settle(daemon, watched=5)
    assert all(
        scope == "host" or scope.startswith("container:") for scope in by_scope(daemon.status())
    )
    assert [one.shm_size for one in imitations] == [64 * MIB] * 3
    assert own.shm_size == FIRST


def test_the_daemonsets_pod_grows_and_repairs(box):
    shmguard = DaemonPod(box, config="remedies: {grow: true, grow_start: 200M, repair: true}")
    sandbox = f"/run/containerd/sandboxes/{'1' * 64}/shm"
    box.sh(f"mount --mkdir {DEFAULT} {sandbox}")
    trainer = Puppet(box, prefix=bound_shm(sandbox), cgroup=pod(1)[1])
    wait_for(lambda: trainer.shm_size == FIRST, what=lambda: shmguard.output)
    box.sh(f"chown {BOB} {sandbox}; chmod 755 {sandbox} /dev/shm")
    wait_for(lambda: box.run("stat", "-c%a", sandbox, "/dev/shm").stdout.split() == ["1777"] * 2)


def test_the_unit_grows_and_repairs(node):
    shmguard = node.install_shmguard({"remedies": {**SIZES, "repair": True}})
    scope = ("systemd-run", "--quiet", "--scope", f"--unit=docker-{'1' * 64}.scope")
    container = Puppet(node, prefix=(*scope, *private_shm()))
    wait_for(lambda: container.shm_size == FIRST, what=lambda: shmguard.output)
    container.do(f"os.chown('/dev/shm', {BOB}, {BOB}); os.chmod('/dev/shm', 0o755)")
    node.run("chmod", "755", "/dev/shm")
    wait_for(lambda: shmguard.metric("shmguard_remedies_total", remedy="repair") == 2)
    assert container.shm_mode == 0o1777
    node.run("touch", "/dev/shm/mine", uid=ALICE)
