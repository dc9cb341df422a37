"""The unit outlives faults of systemd's own parts, and its own death."""

import os
import re
import time

from support.churn import churn
from support.guarding import about, settings, wait_for_guard, wait_for_metric
from support.host import ALICE, BOB
from support.snippets import holder, program, start_job
from support.waiting import wait_for

OBSERVE = {"guard": {"mode": "observe"}}
UNIT = "shmguard.service"
FILL_JOURNAL = """
import socket
s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
s.setblocking(False)
s.setsockopt(socket.SOL_SOCKET, 32, 1 << 26)
while True:
    s.sendto(b"MESSAGE=filler", "/run/systemd/journal/socket")
"""


def signal_unit(node, unit, name):
    node.run("systemctl", "kill", "--kill-who=main", f"--signal={name}", unit)


def purge_is_reported(node, shmguard, name):
    job = start_job(node, holder(name), uid=ALICE)
    node.log_in_and_out(ALICE)
    purge = shmguard.wait_for_incident("ipc_purge", lambda one: name in one["SHMGUARD_SEGMENTS"])
    assert job.workload in purge["MESSAGE"]
    job.stop()
    return purge


def blind_spots(shmguard):
    return " ".join(shmguard.cli_json("status")["blind_spots"])


def test_journald_frozen_past_the_watchdog_and_then_restarted(node):
    node.write(f"/etc/systemd/system/{UNIT}.d/quick.conf", "[Service]\nWatchdogSec=10")
    shmguard = node.install_shmguard(OBSERVE)
    pid = shmguard.pid
    start_job(node, holder("nccl-Ab3xQ9"), uid=BOB)

    signal_unit(node, "systemd-journald", "STOP")
    fed_before = node.unit_property(UNIT, "WatchdogTimestampMonotonic")
    assert "BlockingIOError" in node.run("python3", "-c", FILL_JOURNAL, check=False).stderr
    # It stays, because a node gets no exit records to name it by.
    node.spawn("python3", "-c", "import os; os.unlink('/dev/shm/nccl-Ab3xQ9'); input()")
    wait_for(lambda: shmguard.cli_json("events", "--kind=foreign_unlink"))
    wait_for_metric(shmguard, 0, "part_up", part="log")
    two_periods_on = int(fed_before) + 20 * 10**6
    wait_for(
        lambda: int(node.unit_property(UNIT, "WatchdogTimestampMonotonic")) > two_periods_on,
        60,
        interval=1,
    )

    signal_unit(node, "systemd-journald", "KILL")
    node.run("systemctl", "restart", "systemd-journald")
    shmguard.wait_for_incident("foreign_unlink")
    purge_is_reported(node, shmguard, "nccl-Later1")
    wait_for_metric(shmguard, 1, "part_up", part="log")
    assert shmguard.pid == pid


def test_the_bus_and_logind_absent_hung_and_restarted(node):
    node.run("systemctl", "mask", "--runtime", "--now", "dbus.socket", "dbus", "systemd-logind")
    shmguard = node.install_shmguard(OBSERVE)
    pid = shmguard.pid
    wait_for(lambda: "there is no system D-Bus" in shmguard.output)

    node.run("systemctl", "unmask", "--runtime", "dbus.socket", "dbus", "systemd-logind")
    node.run("systemctl", "start", "dbus.socket", "dbus")
    wait_for(lambda: "Now logind is not running" in shmguard.output)
    wait_for(lambda: "Listening for logouts" in shmguard.output)
    node.run("systemctl", "start", "systemd-logind")
    wait_for_metric(shmguard, 1, "logind_remove_ipc")
    assert "last logout" in purge_is_reported(node, shmguard, "nccl-First1")["MESSAGE"]

    signal_unit(node, "systemd-logind", "STOP")
    shmguard.systemctl("reload")  # rather than wait for its next look
    wait_for(lambda: "logind does not answer" in blind_spots(shmguard))
    assert shmguard.metric("shmguard_logind_remove_ipc") is None
    signal_unit(node, "systemd-logind", "CONT")
    wait_for_metric(shmguard, 1, "logind_remove_ipc")

    node.run("systemctl", "restart", "dbus")
    node.run("systemctl", "restart", "systemd-logind")
    wait_for(lambda: shmguard.output.count("Listening for logouts") == 2)
    assert "The system bus has gone" in shmguard.output
    assert "last logout" in purge_is_reported(node, shmguard, "nccl-Again1")["MESSAGE"]
    assert shmguard.pid == pid


def test_a_purge_whose_events_were_lost_while_the_daemon_was_frozen(node):
    shmguard = node.install_shmguard(OBSERVE)
    job = start_job(node, holder("nccl-Ab3xQ9"), uid=ALICE)
    wait_for_metric(shmguard, 1, "segments_created_total")
    time.sleep(1)  # a name that has lasted no longer may have gone by itself
    signal_unit(node, UNIT, "STOP")
    made = 0
    while made < 20_000:
        made += int(node.run(*churn(node, 0.5), uid=BOB).stdout)
    node.log_in_and_out(ALICE)
    signal_unit(node, UNIT, "CONT")

    shmguard.wait_for_incident("events_lost")
    purge = shmguard.wait_for_incident("ipc_purge", about(ALICE))
    assert (purge["SHMGUARD_SEVERITY"], purge["SHMGUARD_INFERRED"]) == ("critical", "true")
    assert job.workload in purge["MESSAGE"]


def test_killed_in_the_middle_of_a_sweep(node):
    shmguard = node.install_shmguard(settings())
    files = 12_000
    start_job(node, program(f"[os.mknod(f'left{{n}}') for n in range({files})]"), uid=ALICE).stop()
    start_job(node, holder("nccl-Ab3xQ9"), uid=BOB)
    inodes, pid, outer_pid = os.statvfs(node.shm).f_ffree, shmguard.pid, shmguard.outer_pid
    node.log_in_and_out(ALICE)
    wait_for(lambda: os.statvfs(node.shm).f_ffree > inodes, interval=0.002)
    os.kill(outer_pid, 9)
    assert len(os.listdir(node.shm)) > 1, "the sweep was over too soon"
    assert not node.remove_ipc()

    wait_for(lambda: len(os.listdir(node.shm)) == 1, 180, interval=1)
    reaped = shmguard.wait_for_incident("reaped")
    assert shmguard.pid != pid
    gone = int(re.search(r"(\d+) had gone already", reaped["MESSAGE"])[1])
    assert gone + int(reaped["SHMGUARD_COUNT"]) == files
    assert os.listdir(node.shm) == ["nccl-Ab3xQ9"]
    killed, resumed = filter(about(ALICE), shmguard.incidents("change_started"))
    assert int(killed["SHMGUARD_COUNT"]) == files
    assert resumed["SHMGUARD_ID"] == reaped["SHMGUARD_CHANGE"]


def test_a_second_instance_takes_nothing_from_the_first(node):
    shmguard = node.install_shmguard()
    pid = shmguard.pid
    other_port = "--web.listen-address=127.0.0.1:10078"
    for options, words in (
        ((), "Address already in use"),
        ((other_port, "--socket=/run/shmguard/query.sock"), "another shmguard serves"),
    ):
        refused = node.run("shmguard", "run", *options, check=False)
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
        assert words in refused.stderr

    second = node.spawn("shmguard", "run", other_port, "--state-dir=/var/lib/shmguard")
    second.wait_for_output("another shmguard is using it")
    second.wait_for_output("Metrics:")
    assert second.stop() == 0
    wait_for_guard(shmguard, "protecting")
    assert (shmguard.pid, node.remove_ipc()) == (pid, False)
    kinds = [one["kind"] for one in shmguard.cli_json("events")]
    assert kinds == ["change_started", "guard_changed"]
