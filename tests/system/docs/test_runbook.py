"""Each entry of the runbook, from its alert to the node's return, on the real fault."""

import re
from urllib.parse import urlsplit

import pytest

from support.host import ALICE, BOB, SOURCES
from support.prometheus import Prometheus, with_hasty_alerts
from support.puppet import Puppet, docker, private_shm, slurm
from support.runbook import ENTRIES, Reader
from support.slurm import SEGMENT, Slurm
from support.snippets import holder, start_job
from support.waiting import wait_for

RESUMER = "shmguard-resume.service"
CONFIG = {"census": {"interval": "1s"}, "stuck_exit": {"after": "1s"}}
# A node follows its entries one after another, which saves boots, and shows that each left it fit.
NODES = {}


def entry(name, *, on):
    def register(follow):
        NODES.setdefault(on, {})[name] = follow
        return follow

    return register


class Site:
    def __init__(self, make_node, *, with_slurm):
        self.node = node = make_node("slurm", freezer=True) if with_slurm else make_node()
        if with_slurm:
            self.slurm = Slurm(node)
            node.write("/etc/slurm/hooks/epilog", "#!/bin/sh\n", mode=0o755)  # it would reap
        self.resize("size=100M")
        self.shmguard = node.install_shmguard(CONFIG)
        self.prometheus = Prometheus(node, self.shmguard.port, config=with_hasty_alerts(node))
        self.prometheus.wait_for_value("shmguard:runbook:served", 1)

    def resize(self, option):
        self.node.run("mount", "-o", f"remount,{option}", "/dev/shm")

    def paged(self, reader, *words, **labels):
        """The lines of the alert's description, once it fires. Its link must open the entry."""
        told = self.prometheus.wait_for_alert(reader.name, *words, **labels)
        if reader.name != "ShmguardDown":
            link = urlsplit(told["runbook"])
            assert (link.scheme, link.hostname) == ("http", "127.0.0.1")
            status, page = self.node.get(link.port, link.path)
            assert (status, f'<h2 id="{link.fragment}">{reader.name}</h2>' in page) == (200, True)
        return told.get("description", "").splitlines()

    def clears(self, reader):
        firing = lambda: self.prometheus.firing(reader.name)  # noqa: E731
        wait_for(lambda: not firing(), what=lambda: f"the end of {firing()}", interval=0.3)

    def job_that_ends(self, number, *lines, uid=ALICE):
        job = Puppet(self.node, *lines, uid=uid, cgroup=slurm(number))
        self.shmguard.status()  # which sees whose they are
        job.kill()

    def drain(self):
        """With nothing to resume it unasked, so that the entry's last resort is needed."""
        self.node.run("env", "-i", "SLURMD_NODENAME=node", "/etc/slurm/hooks/healthcheck")
        assert self.slurm.reason().startswith("shmguard: ")
        self.node.run("systemctl", "stop", RESUMER)

    def resume(self, reader):
        reader.type("shmguard check")
        assert "shmguard: " in reader.type("sinfo")
        assert "Resumed node." in reader.type("shmguard resume")
        self.is_in_service(reader)

    def is_in_service(self, reader):
        assert "node" not in reader.type("sinfo")
        assert "held" not in reader.type("squeue").lower()
        self.slurm.wait_for(lambda: self.slurm.state() == "idle")
        self.clears(reader)


@entry("ShmFull", on="slurm-full")
def full(site, reader):
    cluster = site.slurm
    ended = cluster.submit("python3", "-c", SEGMENT, "imagenet.bin", 96, uid=ALICE)
    cluster.wait_for_output(ended, "ready")
    site.job_that_ends(900, "leave('nccl-Ab3xYz', 2 * MIB)", uid=BOB)
    assert site.paged(reader, "alice", severity="critical") == [
        f"Caused by: slurm:{ended} user alice"
    ]
    site.node.run("scancel", ended)
    cluster.wait_for_end(ended)
    refused = cluster.submit("echo", "ran", uid=BOB)
    cluster.wait_for(lambda: cluster.reason().startswith("shmguard: /dev/shm is 98% full"))

    assert f"slurm:{ended}" in reader.type("shmguard status")
    assert "% full" in reader.type("shmguard events")
    reader.type("reap --now")
    assert [one.name for one in site.node.shm.iterdir()] == ["imagenet.bin"]
    still = reader.type("shmguard resume", status=1)
    assert re.search("drained for .* 98% full.* until this passes: sudo shmguard check", still)
    reader.type("--own-files", JOB=ended)
    assert not any(site.node.shm.iterdir())
    reader.type("--size", SIZE="64G")
    assert site.shmguard.status()["mounts"][0]["size_bytes"] == 64 * 2**30
    container = Puppet(site.node, "hold('a', 64 * MIB)", prefix=private_shm(), cgroup=docker(1))
    site.paged(reader, "Caused by: container:111", scope="container:111111111111")
    reader.type("/proc/PID", PID=container.pid, SIZE="8G")
    container.do("hold('b', 64 * MIB)")

    reader.type("shmguard check")
    cluster.wait_for_output(refused, "ran")
    site.is_in_service(reader)


@entry("ShmNodeDrained", on="slurm-drained")
def drained(site, reader):
    """The worst case: the prolog could not reach Slurm, so the node does not resume by itself."""
    node, cluster = site.node, site.slurm
    node.write("/usr/local/bin/sinfo", "#!/bin/sh\necho no controller; false\n", mode=0o755)
    node.run("chmod", "755", "/dev/shm")
    refused = cluster.submit("echo", "ran", uid=BOB)
    cluster.wait_for(lambda: "held" in node.run("squeue").stdout)
    node.run("systemctl", "stop", RESUMER)
    node.run("rm", "-r", "/usr/local/bin/sinfo", "/run/shmguard/refused")  # nor release the job
    site.paged(reader)

    assert "Prolog error" in reader.type("sinfo")
    node.sh(re.search(r"sudo .*--apply", reader.type("shmguard check", status=1))[0])
    assert "sudo scontrol update NodeName=node State=RESUME" in reader.type("shmguard resume")
    assert "no controller" in reader.type("journalctl")
    reader.type("State=RESUME", NODE="node")
    assert "held" in reader.type("squeue")
    reader.type("scontrol release", JOB=refused)
    node.run("systemctl", "start", RESUMER)
    cluster.wait_for_output(refused, "ran")
    site.is_in_service(reader)

    nhc = f"die() {{ :; }}; . {SOURCES}/packaging/health/shmguard.nhc"
    node.run("bash", "-c", f"{nhc}; check_shmguard --need 1T", check=False)
    site.paged(reader)
    reader.type("drained-by-nhc")
    site.clears(reader)


@entry("ShmStuckExit", on="slurm-drained")
def stuck(site, reader):
    job = Puppet(site.node, "hold('weights', MIB)", cgroup=slurm(901))
    job.begin("lose_main_thread()")
    (line,) = site.paged(reader, "alice")
    assert line.startswith("Caused by: slurm:901 user alice. ")
    site.node.run("scontrol", "update", "NodeName=node", "State=DRAIN", "Reason=Kill task failed")

    assert "stuck_exit" in reader.type("shmguard status")
    pids = re.search(r"kill -9 ([\d ]+)", reader.type("shmguard events"))[1]
    reader.type("kill", PIDS=pids)
    site.clears(reader)
    assert "stuck_exit" not in reader.type("shmguard status")
    assert "Kill task failed" in reader.type("sinfo")
    reader.type("State=RESUME", NODE="node")
    site.slurm.wait_for(lambda: site.slurm.state() == "idle")


@entry("ShmInodesFull", on="slurm-unfit")
def inodes(site, reader):
    site.resize("nr_inodes=200")
    site.job_that_ends(902, "for n in range(195): leave(f'torch_1_{70000 + n}', 0)")
    assert site.paged(reader, "alice", severity="critical") == ["Caused by: slurm:902 user alice"]
    site.drain()

    assert "slurm:902" in reader.type("shmguard status")
    reader.type("reap --now")
    assert not any(site.node.shm.iterdir())
    reader.type("nr_inodes", NUMBER=1000)
    site.node.sh("cd /dev/shm; touch $(seq 300); rm $(seq 300)")
    site.resume(reader)


@entry("ShmIpcExhausted", on="slurm-unfit")
def ipc(site, reader):
    # The limit is that of the node's own IPC namespace.
    site.node.sh("mount -o remount,bind,rw /proc/sys; sysctl -w kernel.shmmni=8")
    site.job_that_ends(903, "for _ in range(8): sysv(0, MIB, attached=True)", uid=BOB)
    (line,) = site.paged(reader, "bob", severity="critical")
    assert line.startswith("Caused by: user bob. ")
    site.drain()

    assert "kernel.shmmni" in reader.type("shmguard status")
    reader.type("reap --now")
    assert "bob" not in site.node.run("ipcs", "-m").stdout
    reader.type("sysctl", NAME="kernel.shmmni", VALUE=100)
    Puppet(site.node, "for _ in range(9): sysv(0, 4096)")
    site.resume(reader)


@entry("ShmMountBroken", on="slurm-unfit")
def broken(site, reader):
    for damage, cause, fix in (
        ("chmod 755 /dev/shm", "Its mode keeps", "--only mode"),
        ("mount -t tmpfs -o mode=1777 over /dev/shm", "Another mount hides", "umount"),
        ("umount -l /dev/shm; rmdir /dev/shm", "does not exist", "mkdir"),
        ("mount -o remount,ro /dev/shm", "read-only", "remount,rw"),
    ):
        site.clears(reader)
        site.node.sh(damage)
        (line,) = site.paged(reader, cause, severity="critical")
        assert line.startswith("Cause: ")
        assert "bad_mount" in reader.type("shmguard status")
        if fix == "remount,rw":
            site.drain()
        reader.type(fix)
    site.resume(reader)


@entry("ShmFullSoon", on="room")
def full_soon(site, reader):
    job = Puppet(site.node, "hold('start', 61 * MIB)", cgroup=slurm(1))
    job.begin("grow('more', 2**17, 6000, 0.1)")
    (line,) = site.paged(reader, "slurm:1")
    assert line.startswith("Largest user: slurm:1, with ")
    assert "slurm:1" in reader.type("shmguard top")
    reader.type("--size", SIZE="64G")
    container = Puppet(site.node, "hold('a', 40 * MIB)", prefix=private_shm(), cgroup=docker(1))
    container.begin("grow('more', 2**16, 6000, 0.1)")
    site.paged(reader, "Caused by: container:111111111111")
    reader.type("/proc/PID", PID=container.pid, SIZE="8G")
    site.clears(reader)
    assert "64.0 GiB" in reader.type("shmguard status")
    job.kill()
    container.kill()
    site.node.sh("rm /dev/shm/start /dev/shm/more")


@entry("ShmUndersized", on="room")
def undersized(site, reader):
    container = Puppet(site.node, "hold('torch_1_70002')", prefix=private_shm(), cgroup=docker(2))
    (line,) = site.paged(reader, "container:222")
    assert line.startswith("Caused by: container:222222222222")
    assert "--shm-size" in reader.type("shmguard events")
    reader.type("/proc/PID", PID=container.pid)
    assert "8.0 GiB" in reader.type("shmguard status")
    container.do("hold('batch', 70 * MIB)")
    container.kill()


@entry("ShmForeignUnlink", on="room")
def foreign(site, reader):
    start_job(site.node, holder("nccl-Ab3xQ9"), uid=ALICE, name="train")
    # It stays, because a node has no exit records by which to name an rm that has gone.
    cleaner = "import os, signal; os.unlink('/dev/shm/nccl-Ab3xQ9'); signal.pause()"
    site.node.start_job("python3", "-c", cleaner, uid=0, name="cleanup")
    culprit, victim = site.paged(reader, "Hit")
    assert culprit.startswith("Caused by: unit:cleanup.service user root. ")
    assert victim == "Hit: unit:train.service user alice"
    assert "cleanup.service" in reader.type("shmguard events")
    start_job(site.node, holder("nccl-Cd4yR0"), uid=ALICE)
    reader.type("reap --apply")
    assert (site.node.shm / "nccl-Cd4yR0").exists()
    reader.type("shmguard check")


@entry("ShmJobLost", on="room")
def lost(site, reader):
    site.resize("size=100M")
    Puppet(site.node, "hold('data', 70 * MIB)", uid=BOB, cgroup=slurm(2))
    site.job_that_ends(3, "leave('nccl-Ef5zS1', 10 * MIB)")
    job = Puppet(site.node, "fd = hold('batch', 20 * MIB)", cgroup=slurm(4))
    site.paged(Reader(site.node, "ShmFull"), "slurm:4", severity="critical")
    job.begin("hold('batch', 200 * MIB)")
    assert job.process.wait() == 1
    culprit, victim = site.paged(reader, "Hit", fault="space")
    assert culprit.startswith("Caused by: slurm:2 user bob. ")
    assert victim == "Hit: slurm:4 user alice"

    assert "100% full" in reader.type("shmguard events")
    reader.type("reap --now")
    assert not (site.node.shm / "nccl-Ef5zS1").exists()
    reader.type("--size", SIZE="64G")
    reader.type("guard on")
    assert not site.node.remove_ipc()
    reader.type("shmguard check")
    Puppet(site.node, "hold('batch', 200 * MIB)", "unlink('batch')", cgroup=slurm(5)).kill()


@entry("ShmLeak", on="room")
def leak(site, reader):
    site.resize("size=200M")
    site.shmguard.write_config(CONFIG | {"leaks": {"min_age": "1s"}})
    site.shmguard.systemctl("reload")
    site.job_that_ends(6, "leave('nccl-Gh6aT2', 30 * MIB)")
    assert site.paged(reader, "alice") == ["Caused by: slurm:6 user alice"]
    assert "slurm:6" in reader.type("shmguard status")
    assert "nccl-Gh6aT2" in reader.type("shmguard reap")
    assert (site.node.shm / "nccl-Gh6aT2").exists()
    reader.type("reap --apply")
    assert "slurm:6" not in reader.type("shmguard status")
    site.clears(reader)


def survives_a_logout(site, name):
    start_job(site.node, holder(name), uid=ALICE)
    site.node.log_in_and_out(ALICE)
    return (site.node.shm / name).exists()


@entry("ShmPurged", on="daemon")
def purged(site, reader):
    assert not survives_a_logout(site, "nccl-Ab3xQ9")
    culprit, victim = site.paged(reader, "Hit")
    assert culprit.startswith("Caused by: unit:systemd-logind.service user root. ")
    assert re.fullmatch(r"Hit: unit:job\d+.service user alice", victim)
    assert "systemd-logind" in reader.type("shmguard events")
    reader.type("guard on")
    assert "protecting" in reader.type("guard status")
    assert survives_a_logout(site, "nccl-Cd4yR0")


@entry("ShmExposed", on="daemon")
def exposed(site, reader):
    node = site.node
    site.shmguard.cli("guard", "off", "--force", check=True)
    cause, at_risk, *_ = site.paged(reader, "At risk", severity="warning")
    assert cause.startswith("Cause: logind")
    assert at_risk.split()[2] in reader.type("shmguard check")
    reader.type("guard on")
    site.clears(reader)

    later = "/etc/systemd/logind.conf.d/zzzz-site.conf"
    node.write(later, "[Login]\nRemoveIPC=yes\n")
    node.reload_logind()
    site.paged(reader, "Cause: The guard", state="failed")
    assert later in reader.type("guard status", status=None)
    reader.type("enable-linger", USER="bob")
    assert node.path("/var/lib/systemd/linger/bob").exists()
    node.run("rm", later)
    site.clears(reader)

    node.run("systemctl", "stop", "systemd-logind", "dbus.socket", "dbus")
    site.paged(reader, state="unknown")
    reader.type("systemctl start")
    site.clears(reader)
    assert "protecting" in reader.type("guard status")
    assert survives_a_logout(site, "nccl-Ef5zS1")


@entry("ShmguardConfigRejected", on="daemon")
def rejected(site, reader):
    site.node.write("/etc/shmguard/config.d/site.yaml", "guard:\n  mode: protcet\n")
    site.node.run("systemctl", "reload", "shmguard", check=False)
    site.paged(reader)
    assert "site.yaml, line 2" in reader.type("shmguard config", status=None)
    site.node.write("/etc/shmguard/config.d/site.yaml", "guard:\n  mode: protect\n")
    reader.type("reload")
    assert "mode: protect" in reader.type("shmguard config")
    site.clears(reader)


@entry("ShmguardBlind", on="daemon")
def blind(site, reader):
    drop_in = "/etc/systemd/system/shmguard.service.d/hardening.conf"
    site.node.write(drop_in, "[Service]\nCapabilityBoundingSet=~CAP_SYS_PTRACE\n")
    site.node.sh("systemctl daemon-reload; systemctl restart shmguard")
    site.paged(reader, severity="warning")
    assert "the open files of" in reader.type("shmguard status")
    assert "shmguard[" in reader.type("journalctl")
    assert drop_in in reader.type("systemctl cat")
    site.node.run("rm", drop_in)
    reader.type("daemon-reload")
    reader.type("restart")
    assert "the open files of" not in reader.type("shmguard status")
    site.prometheus.wait_for_value("shmguard_census_complete", 1)
    wait_for(lambda: not site.prometheus.firing(reader.name, severity="warning"))


@entry("ShmguardDown", on="daemon")
def down(site, reader):
    site.shmguard.stop()
    taking = "import socket; s = socket.create_server(('', 10077)); s.listen(0)"
    other = Puppet(site.node, taking)
    site.node.run("systemctl", "start", "shmguard", check=False)
    site.paged(reader, instance="127.0.0.1:10077")
    assert "Active: " in reader.type("systemctl status", status=None)
    assert "Address already in use" in reader.type("journalctl")
    other.kill()
    reader.type("restart")
    site.prometheus.wait_for_value("up", 1)
    site.clears(reader)


@pytest.mark.parametrize("which", NODES)
def test_following_an_entry_brings_the_node_back(which, make_node):
    site = Site(make_node, with_slurm=which.startswith("slurm"))
    for name, follow in NODES[which].items():
        reader = Reader(site.node, name)
        follow(site, reader)
        assert not reader.untyped, name


def test_every_entry_is_followed():
    assert sorted(name for entries in NODES.values() for name in entries) == sorted(ENTRIES)
