"""remedies.repair."""

import stat

import pytest

from support.daemon import Daemon, altered
from support.host import ALICE, BOB
from support.puppet import Puppet, as_user, docker, private_shm, slurm
from support.waiting import wait_for

REPAIR = {"remedies": {"repair": True}}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def active(daemon):
    return {(one["scope"], one["cause"]) for one in daemon.status()["conditions"]}


def test_it_is_offered_then_names_who_changed_the_mode_and_stops_if_they_go_on(sandbox):
    daemon = Daemon(sandbox, config="")
    sandbox.run("chmod", "755", "/dev/shm")
    advice = daemon.wait_for_incident("bad_mount")["advice"]
    assert "would have put the mode back" in advice
    assert "from 0755 to 1777" in daemon.wait_for_incident("would_remedy")["message"]
    assert mode(sandbox.shm) == 0o755
    daemon.reload(advice.split("`")[-2])
    assert "was not seen" in daemon.wait_for_incident("remedied")["message"]
    sandbox.run("touch", "/dev/shm/mine", uid=ALICE)

    cron = Puppet(sandbox, uid=0, cgroup="system.slice/harden.service")
    for repairs in (2, 3):
        cron.do("os.system('chmod 1770 /dev/shm')")
        wait_for(lambda repairs=repairs: len(daemon.incidents("remedied")) == repairs)
        assert mode(sandbox.shm) == 0o1777
    last = daemon.incidents("remedied")[-1]
    assert (last["actor"]["comm"], last["actor"]["uid"]) == ("chmod", 0)
    assert (last["cause"], last["figures"]) == ("repair", {"mode": "1770"})

    cron.do("os.chmod('/dev/shm', 0o755)")
    stopped = daemon.wait_for_incident("change_failed")
    assert "has stopped repairing" in stopped["message"]
    assert stopped["actor"]["workload"] == "unit:harden.service"
    wait_for(lambda: ("host", "mode_denies") in active(daemon))
    assert mode(sandbox.shm) == 0o755
    assert len(daemon.incidents("change_failed")) == 1
    assert daemon.metric("shmguard_remedies_total", remedy="repair") == 3
    assert daemon.metric("shmguard_would_remedy_total", remedy="repair") == 1


SLOW_TO_HEAR = """\
import trio
from shmguard.cli import main
from shmguard.service.repair import Repair
Repair.hear_changes = staticmethod(trio.sleep_forever)
main()
"""


def test_it_names_who_changed_the_mode_also_if_it_sees_the_mode_before_the_event(sandbox):
    sandbox.run("chmod", "755", "/dev/shm")
    daemon = Daemon(sandbox, config=REPAIR, program=altered(sandbox, SLOW_TO_HEAR))
    daemon.wait_for_incident("remedied")  # so the mount is watched
    cron = Puppet(sandbox, uid=0, cgroup="system.slice/harden.service")
    cron.do("os.chmod('/dev/shm', 0o700)")
    wait_for(lambda: len(daemon.incidents("remedied")) == 2)
    assert daemon.incidents("remedied")[-1]["actor"]["workload"] == "unit:harden.service"


@pytest.mark.parametrize("given", [0o1770, 0o1733])
def test_the_host_gets_back_the_mode_that_it_was_given(make_sandbox, given):
    box = make_sandbox(mode=given)
    daemon = Daemon(box, config=REPAIR)
    assert "remedies.repair" not in daemon.wait_for_incident("bad_mount")["advice"]
    box.run("chmod", "700", "/dev/shm")
    assert daemon.wait_for_incident("remedied")["figures"] == {"mode": "0700"}
    assert mode(box.shm) == given


def test_a_host_that_was_mounted_closed_is_mended_unless_it_is_excluded(make_sandbox):
    box = make_sandbox(mode=0o755, pid_namespace=True)
    daemon = Daemon(box, path=None, config={"remedies": {"repair": True, "exclude": ["host"]}})
    job = Puppet(box, "os.chmod('/dev/shm', 0o755)", prefix=private_shm(), cgroup=slurm(1))
    wait_for(lambda: job.shm_mode == 0o1777)
    assert mode(box.shm) == 0o755
    daemon.reload(REPAIR)
    wait_for(lambda: mode(box.shm) == 0o1777)


def test_a_read_only_mount_is_left_alone_until_it_is_writable(sandbox):
    sandbox.sh("chmod 755 /dev/shm; mount -o remount,ro /dev/shm")
    daemon = Daemon(sandbox, config=REPAIR)
    wait_for(lambda: active(daemon) == {("host", "read_only"), ("host", "mode_denies")})
    assert daemon.incidents("change_started") == []
    sandbox.sh("mount -o remount,rw /dev/shm")
    daemon.wait_for_incident("remedied")
    assert daemon.incidents("change_failed") == []


def test_without_fanotify_the_mode_is_polled(sandbox):
    drop = "setpriv --bounding-set=-sys_admin"
    sandbox.write("/run/limited", f'#!/bin/sh\nexec {drop} shmguard "$@"', mode=0o755)
    daemon = Daemon(sandbox, config=REPAIR, program="/run/limited")
    sandbox.run("chmod", "755", "/dev/shm")
    assert daemon.wait_for_incident("remedied")["actor"] is None
    assert mode(sandbox.shm) == 0o1777


def test_a_daemon_that_cannot_act_says_so(sandbox):
    daemon = Daemon(sandbox, config=REPAIR, uid=ALICE)
    daemon.process.wait_for_output("do nothing here: they need root")


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def test_a_workloads_own_mount_is_repaired_and_nothing_that_a_user_binds_there(box):
    def bound_by_a_user(path):
        return as_user(ALICE, f"mount --bind {path} /dev/shm")

    closed = "-t tmpfs -o mode=755 tmpfs"
    box.sh("mount --mkdir -t tmpfs tmpfs /run/keys; chmod 755 /run/keys")
    hidden = 'mount --mkdir -t tmpfs tmpfs /run/hidden; chmod 755 /run/hidden; exec "$@"'
    in_own_namespace = ("unshare", "--mount", "sh", "-ec", hidden, "sh")
    left = [
        Puppet(box, prefix=bound_by_a_user("/run/keys"), cgroup=slurm(1)),
        Puppet(box, prefix=(*in_own_namespace, *bound_by_a_user("/run/hidden")), cgroup=docker(2)),
        Puppet(box, prefix=private_shm(closed), cgroup="system.slice/closed.service"),
        Puppet(box, "os.chmod('/dev/shm', 0o755)", prefix=private_shm(), cgroup=slurm(3)),
    ]
    daemon = Daemon(box, path=None, config={"remedies": {"repair": True, "exclude": ["slurm:3"]}})
    wait_for(lambda: len(active(daemon)) == len(left))

    job = Puppet(box, prefix=private_shm(), cgroup=slurm(4))
    wait_for(lambda: daemon.metric("shmguard_mount_size_bytes", scope="slurm:4"))
    job.do(f"os.chown('/dev/shm', {BOB}, {BOB}); os.chmod('/dev/shm', 0o755)")
    wait_for(lambda: job.shm_mode == 0o1777)
    assert [one.shm_mode for one in left] == [0o755] * len(left)

    daemon.reload(REPAIR)
    chosen = Puppet(box, prefix=private_shm(closed), cgroup=docker(5))
    wait_for(lambda: left[-1].shm_mode == 0o1777)
    wait_for(lambda: (f"container:{'5' * 12}", "mode_denies") in active(daemon))
    job.do("os.chmod('/dev/shm', 0o700)")  # as PostgreSQL wants its data directory
    chosen.do("os.chmod('/dev/shm', 0o500)")
    wait_for(lambda: chosen.shm_mode == 0o755)
    assert job.shm_mode == 0o700
    assert [one.shm_mode for one in left[:-1]] == [0o755] * 3
