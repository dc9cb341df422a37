"""The guard against a real logind, from inside the sandboxed unit."""

import json

import pytest

from support.daemon import Daemon
from support.guarding import (
    DROP_IN,
    SITE,
    about,
    existing,
    keep,
    leave,
    next_second,
    one_of_each,
    saying,
    set_stop_delay,
    settings,
    wait_for_census,
    wait_for_guard,
    wait_for_metric,
)
from support.host import ALICE, BOB, CAROL, job
from support.systemd_host import LOGIND
from support.waiting import wait_for

pytestmark = pytest.mark.privileged

PERMANENT = f"{SITE}/zz-shmguard-permanent.conf"
KILL = "[Login]\nKillUserProcesses=yes\n"


def logind_pid(node):
    return node.unit_property("systemd-logind", "MainPID")


def reloads(node):
    node.run("journalctl", "--sync")
    return len(node.journal("--unit=systemd-logind", "MESSAGE=Config file reloaded."))


def kills_user_processes(node):
    return node.run("busctl", "get-property", *LOGIND, "KillUserProcesses").stdout == "b true\n"


def config_files(node):
    script = "find /etc/systemd /run/systemd -path '*logind.conf*' -type f -exec md5sum {} +"
    return sorted(node.sh(script).stdout.splitlines())


def rewrite(node, path, text):
    """In one step. A daemon that saw the file empty would find nothing in its way."""
    node.write(f"{path}.new", text)
    node.path(f"{path}.new").replace(node.path(path))


def trail(shmguard):
    """The guard's records, as pairs of a start and its result."""
    records = [one for one in shmguard.cli_json("events") if one["cause"] == "guard"]
    changes = {one["change"]: {} for one in records}
    for one in records:
        changes[one["change"]][one["kind"]] = one["requested_by"]
    assert len(records) == 2 * len(changes)
    return list(changes.values())


def assert_advances(*jobs):
    for one in jobs:
        lines = one.output.count("\n")
        wait_for(lambda one=one, lines=lines: one.output.count("\n") > lines + 5 or not one.running)
        assert one.running, one.output[-2000:]
        assert "Error" not in one.output


def test_jobs_survive_logouts_and_whatever_befalls_the_daemon(node):
    set_stop_delay(node, "0")
    logind = logind_pid(node)
    slowly = job("dataloader", "file_system", "--workers=1", "--step-seconds=0.1")
    loader = node.start_job(*slowly, uid=ALICE, name="train")
    shmguard = node.install_shmguard(settings())
    assert not node.remove_ipc(), "the guard is up by the time that the unit has started"
    worker = keep(node, ALICE, "work", "sem:1", name="worker")
    loader.wait_for_output("batch 5")

    for count in range(1, 4):
        node.log_in_and_out(ALICE)
        wait_for_metric(shmguard, count, "incidents_total", kind="purge_prevented")
    assert_advances(loader, worker)
    prevented = shmguard.wait_for_incident("purge_prevented", about(ALICE))
    saved = {victim["workload"] for victim in json.loads(prevented["SHMGUARD_VICTIMS"])}
    assert saved == {loader.workload, worker.workload}
    assert loader.workload in prevented["MESSAGE"]

    killed = shmguard.pid
    node.run("kill", "-9", killed)
    node.log_in_and_out(ALICE)
    wait_for(lambda: shmguard.pid not in (0, killed), what="systemd to restart the daemon")
    for action in ("start", "stop", "restart"):
        shmguard.systemctl(action)
        node.log_in_and_out(ALICE)
    assert_advances(loader, worker)
    assert logind_pid(node) == logind
    assert len(shmguard.incidents("guard_changed")) == 1
    assert not shmguard.incidents("ipc_purge") + shmguard.incidents("exposed")

    # The same jobs, without the guard.
    refused = shmguard.cli("guard", "off")
    assert refused.returncode == 1
    assert loader.workload in refused.stderr
    assert "--force" in refused.stderr
    assert not node.remove_ipc()
    assert loader.workload in shmguard.cli("guard", "off", "--force", check=True).stderr
    node.log_in_and_out(ALICE)
    loader.wait_for_output("could not unlink the shared memory file")
    worker.wait_for_output("OSError")


def test_guard_off_names_each_user_whose_logout_would_hit_a_job(node):
    shmguard = node.install_shmguard(settings())
    node.log_in(ALICE, *job("ipc_objects", "--hold", "file:tmux")).wait_for_output("ready")
    shmguard.cli("guard", "off", check=True)  # a job in a session keeps that session open
    shmguard.cli("guard", "auto", check=True)

    beside_a_login = keep(node, ALICE, "hold", "file:tmux")
    script = "echo > /dev/shm/closed; echo ready; exec sleep infinity"
    reopening = node.start_job("sh", "-c", script, uid=BOB)
    reopening.wait_for_output("ready")
    several = [keep(node, CAROL, "hold", f"file:{number}") for number in range(4)]

    refused = shmguard.cli("guard", "off")
    assert refused.returncode == 1
    for said in (refused.stderr, shmguard.cli("guard", "off", "--force", check=True).stderr):
        for name, jobs in (("alice", [beside_a_login]), ("bob", [reopening]), ("carol", several)):
            assert f"loginctl enable-linger {name}" in said
            assert all(one.workload in said for one in jobs)

    shmguard.cli("guard", "auto", check=True)
    node.run("loginctl", "enable-linger", "alice", "bob", "carol")
    shmguard.cli("guard", "off", check=True)


def test_it_mends_drift_follows_a_restart_and_withdraws(node):
    set_stop_delay(node, "0")
    shmguard = node.install_shmguard(settings())
    written = node.read(DROP_IN)
    assert shmguard.metric("shmguard_logind_remove_ipc") == 0
    assert shmguard.cli_json("guard", "status")["decided_by"] == f"{DROP_IN}:3"

    node.path(DROP_IN).write_bytes(b"\xff")
    shmguard.wait_for_incident("guard_changed", saying("put back"))
    assert node.read(DROP_IN) == written

    # Under its lock, or the daemon could put the file back before logind has missed it.
    before = logind_pid(node)
    node.sh(f"""
        flock /run/shmguard/logind.lock sh -ec 'rm {DROP_IN}; systemctl restart systemd-logind
            busctl get-property {" ".join(LOGIND)} RemoveIPC | grep true'
    """)
    wait_for(lambda: not node.remove_ipc())
    assert logind_pid(node) != before
    wait_for(lambda: "logind has restarted" in shmguard.output)
    node.log_in_and_out(BOB)
    running = node.start_job("sleep", "infinity", uid=ALICE)
    node.log_in_and_out(ALICE)
    shmguard.wait_for_incident("purge_prevented", saying(running.workload))
    assert len(shmguard.incidents("purge_prevented")) == 1, "Bob had nothing running"

    node.write(f"{SITE}/50-site.conf", "[Login]\nRemoveIPC=no\n")
    shmguard.wait_for_incident("guard_changed", saying(f"withdrew, because {SITE}/50-site.conf:2"))
    wait_for_guard(shmguard, "not_needed")
    assert not node.path(DROP_IN).exists()

    # Where the site has turned it off, there is nothing to guard, prevent or sweep.
    reloaded, changes = reloads(node), len(shmguard.incidents("guard_changed"))
    shmguard.systemctl("restart")
    leave(node, ALICE, "file:kept")
    node.log_in_and_out(ALICE)
    wait_for_census(shmguard)
    status = shmguard.cli_json("guard", "status")
    assert (status["state"], status["sweeps_owed"]) == ("not_needed", 0)
    assert shmguard.metric("shmguard_incidents_total", kind="purge_prevented") == 0
    assert (reloads(node), len(shmguard.incidents("guard_changed"))) == (reloaded, changes)

    node.write(f"{SITE}/50-site.conf", "[Login]\nRemoveIPC=yes\n")
    node.reload_logind()
    wait_for_guard(shmguard, "protecting")
    assert not node.remove_ipc()


def test_it_says_why_it_cannot_protect_and_never_applies_a_pending_edit(node):
    edit = f"{SITE}/zzz-site.conf"
    node.write(edit, KILL)
    files = config_files(node)
    shmguard = node.install_shmguard(settings())

    def assert_refuses(reason):
        exposed = shmguard.wait_for_incident("exposed", saying(reason))
        assert exposed["SHMGUARD_SEVERITY"] == "critical"
        status = shmguard.cli_json("guard", "status")
        assert (status["state"], status["remove_ipc"]) == ("failed", True)
        assert reason in status["reason"]
        assert shmguard.metric("shmguard_guard_state", state="failed") == 1

    assert_refuses(f"{edit}:2 has KillUserProcesses=yes")
    for command in (("guard", "on"), ("fix", "--only=removeipc", "--apply")):
        done = shmguard.cli(*command)
        assert done.returncode == 1
        assert "KillUserProcesses=yes" in done.stdout + done.stderr
    assert config_files(node) == files

    rewrite(node, edit, "[Login]\nRemoveIPC=yes\n")
    assert_refuses(f"{edit}:2 wins")
    rewrite(node, edit, "[Login\n")
    assert_refuses(f"{edit}:1: logind stops reading")
    assert reloads(node) == 0
    (by_hand,) = trail(shmguard)  # the daemon's own refusals leave no record
    assert set(by_hand) == {"change_started", "change_failed"}

    node.path(edit).unlink()
    wait_for_guard(shmguard, "protecting")
    wait_for_metric(shmguard, 0, "conditions", kind="exposed")

    # Turning it off takes a reload too.
    node.write(edit, KILL)
    assert "KillUserProcesses=yes" in shmguard.cli("guard", "off", "--force").stderr
    assert not node.remove_ipc()
    assert not kills_user_processes(node)

    # Once the administrator has applied the edit, it is no obstacle.
    node.write(edit, f"{KILL}RemoveIPC=yes\nRemoveIPC=no # note\n")
    notes = " ".join(shmguard.cli_json("guard", "status")["notes"])
    assert f"{edit}:3 is edited but not applied" in notes
    assert f"{edit}:4: logind ignores" in notes
    node.reload_logind()
    shmguard.wait_for_incident("guard_changed", saying("from protecting to failed"))
    node.write(edit, KILL)
    wait_for_guard(shmguard, "protecting")
    assert kills_user_processes(node)


def test_it_reads_the_journal_to_tell_that_an_unshown_setting_was_applied(node):
    node.write(f"{SITE}/50-site.conf", "[Login]\nReserveVT=3\n")
    shmguard = node.install_shmguard(settings())
    shmguard.wait_for_incident("exposed", saying("Cannot tell whether logind has applied"))
    node.reload_logind()
    wait_for_guard(shmguard, "protecting")


def test_an_old_or_failing_logind_is_not_signalled_and_a_deaf_one_only_once(node):
    node.sh("systemctl mask --now systemd-logind")
    shmguard = node.install_shmguard(settings())
    assert shmguard.metric("shmguard_logind_remove_ipc") is None
    assert shmguard.metric("shmguard_guard_state", state="off") == 1

    for kind, reason, signals in (
        ("old", "older than v230", 0),
        ("failing", "does not answer", 0),  # so a pending edit would go unseen
        ("deaf", "after a reload", 1),
    ):
        logind = node.start_job(*job("fake_logind", kind), uid=0)
        shmguard.wait_for_incident("exposed", saying(reason))
        shmguard.systemctl("reload")
        wait_for_census(shmguard)
        assert logind.output.count("SIGHUP") == signals
        assert not node.path(DROP_IN).exists()
        logind.stop()


def test_a_slow_logind_keeps_the_drop_in_and_one_built_with_no_is_released(node):
    node.sh("systemctl mask --now systemd-logind")
    logind = node.start_job(*job("fake_logind", "slow"), uid=0)
    logind.wait_for_output("ready")
    shmguard = node.install_shmguard(settings())
    wait_for_guard(shmguard, "protecting")
    assert (node.remove_ipc(), logind.output.count("SIGHUP")) == (False, 1)
    assert not shmguard.incidents("exposed")
    logind.stop()

    # The site had RemoveIPC=yes, and removes that line while the guard is on.
    node.path("/etc/os-release").unlink()
    node.write("/etc/os-release", 'ID="rocky"\nID_LIKE="rhel centos fedora"\n')
    node.write(f"{SITE}/50-site.conf", "[Login]\nRemoveIPC=yes\n")
    node.start_job(*job("fake_logind", "built-off"), uid=0).wait_for_output("SIGHUP")
    assert shmguard.cli_json("guard")["notes"] == []
    node.path(f"{SITE}/50-site.conf").unlink()
    assert "Nothing is swept" in shmguard.cli("guard").stdout
    assert shmguard.cli_json("guard", "off")["state"] == "not_needed"


def test_auto_and_a_change_to_observe_turn_it_off_once_no_job_needs_it(node):
    # As where systemd's filter is older than the call.
    old_filter = "[Service]\nSystemCallFilter=~pidfd_send_signal\n"
    node.write("/etc/systemd/system/shmguard.service.d/old.conf", old_filter)
    shmguard = node.install_shmguard(settings("protect", "1h"))
    assert shmguard.cli_json("guard", "off")["state"] == "off"
    status = shmguard.cli_json("guard", "auto")
    assert (status["state"], status["override"]) == ("protecting", None)
    shmguard.cli("guard", "auto", check=True)  # nothing to do, so nothing to record

    node.start_job("sleep", "infinity", uid=BOB)
    weaker = ("setpriv", "--bounding-set=-sys_ptrace,-dac_override,-dac_read_search")
    blind = node.run(*weaker, "shmguard", "guard", "off", check=False)
    assert blind.returncode == 1
    assert "cannot tell whether a running job needs the guard" in blind.stderr

    # A stopped service, with an earlier release's empty marker. A trial run leaves it alone.
    shmguard.stop()
    node.write("/run/shmguard/guard-active", "")
    shmguard.write_config("guard: [")
    assert "not valid YAML" in shmguard.cli("guard", "auto").stderr
    trial = Daemon(node, config=settings("observe"))
    wait_for_census(trial)
    trial.process.wait_for_output("does not sweep")
    assert (trial.stop(), node.remove_ipc()) == (0, False)

    running = keep(node, ALICE, "hold", "file:held")
    leave(node, ALICE, "file:left")
    shmguard.write_config(settings("observe", "1h"))
    shmguard.start()
    next_second()
    node.log_in_and_out(ALICE)
    wait_for_metric(shmguard, 1, "guard_sweeps_owed")
    status = shmguard.cli_json("guard", "auto")
    assert status["state"] == "protecting"
    assert "the guard is still on" in status["notes"][0]

    running.stop()
    wait_for_guard(shmguard, "off")
    assert (node.remove_ipc(), shmguard.cli_json("guard")["sweeps_owed"]) == (True, 0)
    asked_by = [one["guard_changed"].partition(" (")[0] for one in trail(shmguard)]
    assert asked_by == ["guard.mode: protect", "root", "root", "guard.mode: observe"]
    node.run("journalctl", "--sync")
    assert len(shmguard.incidents("guard_changed")) == 4


def test_it_says_when_it_lacks_root_its_directory_or_its_lock(node):
    shmguard = node.install_shmguard(settings(), start=False)
    trial = Daemon(node, config=settings(), uid=ALICE)
    assert "it needs root" in trial.wait_for_incident("exposed")["message"]
    trial.stop()

    shmguard.start()
    # Under its lock, or the daemon could put the file back before the directory has gone.
    node.sh("flock /run/shmguard/logind.lock rm -r /run/systemd/logind.conf.d")
    node.reload_logind()
    shmguard.wait_for_incident("exposed", saying("Restart shmguard.service"))

    shmguard.stop()
    rival = node.start_job(
        "flock", "/run/shmguard/act.lock", "sh", "-c", "echo held; sleep 1h", uid=0
    )
    rival.wait_for_output("held")
    shmguard.start()
    shmguard.wait_for_incident("exposed", saying("another shmguard holds"))
    assert node.remove_ipc()
    rival.stop()
    wait_for_guard(shmguard, "protecting")

    shmguard.stop()
    stuck = node.start_job(
        "flock", "/run/shmguard/logind.lock", "sh", "-c", "echo held; sleep 1h", uid=0
    )
    stuck.wait_for_output("held")
    shmguard.start()
    wait_for(lambda: "another process holds /run/shmguard/logind.lock" in shmguard.output)


def test_observe_changes_nothing_and_the_daemon_obeys_on_and_off(node):
    found = config_files(node), logind_pid(node)
    shmguard = node.install_shmguard(settings("observe"))
    trial = Daemon(node, config=settings("observe", "100ms"))
    assert (config_files(node), logind_pid(node), reloads(node)) == (*found, 0)
    assert "needs root" in shmguard.cli("guard", "on", uid=ALICE).stderr
    assert node.remove_ipc()

    # The service guards by hand. The trial beside it would sweep much sooner, if it swept.
    shmguard.write_config(settings("observe", "1h"))
    shmguard.systemctl("reload")
    status = shmguard.cli_json("guard", "on")
    assert (status["state"], status["mode"], status["override"]) == ("protecting", "observe", "on")
    leave(node, ALICE, *one_of_each(1))
    next_second()
    node.log_in_and_out(ALICE)
    wait_for_metric(shmguard, 1, "guard_sweeps_owed")
    wait_for_guard(trial, "protecting")
    wait_for_census(trial)
    assert trial.stop() == 0
    assert existing(node, one_of_each(1)) == one_of_each(1)
    assert (node.remove_ipc(), reloads(node)) == (False, 1)
    assert shmguard.cli_json("guard", "status", uid=BOB)["sweeps_owed"] == 1

    # Nothing runs, so this needs no --force. It outranks the mode, also after a restart.
    shmguard.write_config(settings("protect", "1h"))
    shmguard.systemctl("reload")
    status = shmguard.cli_json("guard", "off")
    assert (status["state"], status["sweeps_owed"]) == ("off", 0)
    shmguard.wait_for_incident("guard_changed", saying("from protecting to off"))
    assert len(shmguard.incidents("guard_changed")) == 2
    shmguard.systemctl("restart")
    assert (config_files(node), logind_pid(node), node.remove_ipc()) == (*found, True)
    assert existing(node, one_of_each(1)) == one_of_each(1)

    # With no daemon, the command leaves the record itself.
    shmguard.stop()
    assert shmguard.cli_json("guard", "on")["state"] == "protecting"
    wait_for(lambda: len(node.journal("SHMGUARD_KIND=guard_changed")) == 3)


@pytest.mark.parametrize("mode", ["observe", "protect"])
def test_fix_turns_purging_off_for_good_and_twice_is_the_same_as_once(node, mode):
    shmguard = node.install_shmguard(settings(mode))
    files = config_files(node)
    planned = " ".join(shmguard.cli("fix", "--only=removeipc", check=True).stdout.split())
    for words in (PERMANENT, "nothing cleans up after users", "shmguard reap", "A dry run"):
        assert words in planned
    fix = "fix", "--only=removeipc", "--apply"
    assert shmguard.cli(*fix, uid=ALICE).returncode == 1
    assert config_files(node) == files

    (repair,) = shmguard.cli_json(*fix)["repairs"]
    assert repair["outcome"] == "done"
    assert not node.remove_ipc()
    wait_for_guard(shmguard, "not_needed")
    assert not node.path(DROP_IN).exists()

    once = config_files(node), reloads(node)
    assert shmguard.cli_json(*fix)["repairs"] == []
    assert (config_files(node), reloads(node)) == once
    node.run("systemctl", "restart", "systemd-logind")
    assert not node.remove_ipc()


def test_with_another_etc_than_loginds_it_says_so_and_changes_nothing(node):
    node.install_shmguard(start=False)
    as_in_a_pod = "cp -a /etc /tmp/etc; mount --bind /tmp/etc /etc; exec shmguard "
    for command in ("guard status", "guard on", "fix --only removeipc --apply"):
        done = node.run("unshare", "--mount", "sh", "-c", as_in_a_pod + command, check=False)
        assert "on the node itself" in " ".join((done.stdout + done.stderr).split())
    assert node.remove_ipc()
    assert "on the node itself" not in node.run("shmguard", "guard", "status").stdout
