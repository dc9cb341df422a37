"""The deferred sweep after real logouts, from inside the sandboxed unit."""

import json
import os
import re
import time

import pytest

from shmguard import text
from support.guarding import (
    SITE,
    about,
    existing,
    keep,
    leave,
    log_in_and_out_together,
    next_second,
    one_of_each,
    settings,
    wait_for_guard,
    wait_for_metric,
)
from support.host import ALICE, BOB, CAROL, job, python
from support.snippets import asker, leaver
from support.waiting import wait_for

pytestmark = pytest.mark.privileged

SYSTEM_USER = 900
LISTS = "/run/shmguard/sweeps"
# Of one_of_each: two files and SysV shm, a POSIX semaphore, a message, and a POSIX queue's room.
BYTES_OF_EACH = 3 * 65536 + os.sysconf("SC_PAGE_SIZE") + 100 + 4 * 100

NEST = """
import os
os.chdir("/dev/shm")
for _ in range(10_000):
    os.mkdir("deep")
    os.chdir("deep")
open("bottom", "w")
"""


def test_leftovers_go_and_all_else_stays(node):
    node.sh(f"""
        useradd --system --uid {SYSTEM_USER} --shell /bin/sh agent
        useradd --create-home --uid 1503 dave
        loginctl enable-linger carol
    """)
    shmguard = node.install_shmguard(settings(sweep_after="2s"))
    left, reused, held, bobs, systems, carols, daves = map(one_of_each, range(1, 8))
    changed, awaited, attached = ["file:changed"], ["sem:10", "msg:10"], ["shm:11"]
    leave(node, ALICE, *left, *reused, *held, *changed, *awaited)
    for uid, objects in ((BOB, bobs), (SYSTEM_USER, systems), (CAROL, carols), (1503, daves)):
        leave(node, uid, *objects)
    node.sh("chmod 0 /dev/shm/f1 /dev/shm/d1/inner /dev/shm/d1 /dev/mqueue/1", uid=ALICE)
    keep(node, BOB, "hold", *held)
    for one in awaited:
        keep(node, BOB, "wait", one)
    last_job = keep(node, ALICE, "hold", *attached)
    next_second()

    node.log_in_and_out(CAROL, wait=False)
    log_in_and_out_together(node, SYSTEM_USER, ALICE, 1503)
    shmguard.wait_for_incident("purge_prevented", about(ALICE))
    # Not as Alice, because new work of hers would keep it all.
    leave(node, 0, *(one for one in reused if one != "mqueue:2"))
    node.sh("echo more | dd of=/dev/shm/changed conv=nocreat; cat /dev/mqueue/2")

    # Dave has no process, so his turn comes. Alice's job keeps hers off.
    shmguard.wait_for_incident("reaped", about(1503))
    assert existing(node, daves) == []
    assert existing(node, left) == left
    still_ran = time.time()
    last_job.stop()
    reaped = shmguard.wait_for_incident("reaped", about(ALICE))

    assert int(reaped["__REALTIME_TIMESTAMP"]) / 1e6 > still_ran + 2
    assert existing(node, left) == []
    for objects in (reused, held, bobs, systems, carols, changed, awaited, attached):
        assert existing(node, objects) == objects
    assert int(reaped["SHMGUARD_COUNT"]) == len(left)
    assert int(reaped["SHMGUARD_BYTES"]) == BYTES_OF_EACH
    assert {"f1", "d1", "sem.1", "mqueue:1"} < set(json.loads(reaped["SHMGUARD_SEGMENTS"]))
    wait_for_metric(shmguard, 0, "guard_sweeps_owed")
    assert len(shmguard.incidents("reaped")) == 2
    assert len(shmguard.incidents("purge_prevented")) == 1
    assert not shmguard.incidents("foreign_unlink") + shmguard.incidents("ipc_purge")


def test_owed_sweeps_outlive_the_daemon_but_not_a_bad_list_or_a_withdrawal(node):
    shmguard = node.install_shmguard(settings(sweep_after="1h"))
    owned = {uid: one_of_each(uid) for uid in (ALICE, BOB, CAROL)}
    for uid, objects in owned.items():
        leave(node, uid, *objects)
    node.sh("touch \"/dev/shm/$(printf 'odd\\377\\nname')\"", uid=ALICE)
    next_second()
    log_in_and_out_together(node, *owned)
    wait_for_metric(shmguard, 3, "guard_sweeps_owed")
    assert node.run("cat", f"{LISTS}/{ALICE}.json", uid=BOB, check=False).returncode == 1

    node.run("systemctl", "kill", "--signal=KILL", "shmguard")
    shmguard.stop()
    bobs = node.path(f"{LISTS}/{BOB}.json")
    bobs.write_text(json.dumps(json.loads(bobs.read_text()) | {"version": 2}))
    node.write(f"{LISTS}/1503.json", '{"version": 1, "files": []}')
    node.start_job("sleep", "infinity", uid=CAROL)
    shmguard.write_config(settings(sweep_after="500ms"))
    shmguard.start()

    reaped = shmguard.wait_for_incident("reaped", about(ALICE))
    assert int(reaped["SHMGUARD_COUNT"]) == len(owned[ALICE]) + 1
    assert existing(node, owned[ALICE]) == []
    wait_for_metric(shmguard, 1, "guard_sweeps_owed")

    node.write(f"{SITE}/50-site.conf", "[Login]\nRemoveIPC=no\n")
    wait_for_guard(shmguard, "not_needed")
    wait_for_metric(shmguard, 0, "guard_sweeps_owed")
    for uid in (BOB, CAROL):
        assert existing(node, owned[uid]) == owned[uid]
    assert shmguard.get("/healthz")[0] == 200


def test_the_preview_says_whose_sweep_it_is_and_when(node):
    shmguard = node.install_shmguard(settings(sweep_after="1h"))
    node.sh("touch /dev/shm/junk", uid=ALICE)
    began = time.time()
    node.log_in_and_out(ALICE)

    def shown():
        return " ".join(shmguard.cli("sweeps").stdout.split())

    wait_for(lambda: re.search(r"uid 1500 \(alice\), .* That is at \S+Z at the earliest", shown()))
    (preview,) = shmguard.cli_json("sweeps")
    assert began <= text.epoch(preview["not_before"]) - 3600 <= time.time()
    node.start_job("sleep", "infinity", uid=ALICE)
    assert "The user has 1 process now." in shown()
    assert shmguard.cli_json("sweeps")[0]["not_before"] is None
    shmguard.stop()
    assert "no daemon runs, so nothing is swept" in shmguard.cli("sweeps").stderr


def test_a_sweep_spares_what_is_kept_or_still_read_and_can_be_previewed(node):
    shmguard = node.install_shmguard(settings(sweep_after="2s") | {"leaks": {"keep": ["imagenet"]}})
    node.sh("mount -o remount,noatime /dev/shm")
    node.sh("cd /dev/shm; mkdir imagenet set; touch imagenet/a set/read set/unread junk", uid=ALICE)
    reading = "while true; do cat /dev/shm/set/read; sleep 0.2; done"
    reader = node.start_job("sh", "-c", reading, uid=BOB)
    alive = node.start_job("sleep", "infinity", uid=ALICE)
    node.log_in_and_out(ALICE)
    shmguard.wait_for_incident("purge_prevented")
    (preview,) = shmguard.cli_json("sweeps")
    assert (preview["uid"], preview["processes"]) == (ALICE, 1)
    assert "junk" in [one["name"] for one in preview["takes"]]
    assert {"name": "imagenet/a", "because": "leaks.keep matches it"} in preview["keeps"]
    alive.stop()

    first = shmguard.wait_for_incident("reaped")
    assert (first["SHMGUARD_SEGMENTS"], first["SHMGUARD_CAUSE"]) == ('["junk"]', "sweep")
    assert sorted(os.listdir(node.shm / "set")) == ["read", "unread"]
    reader.stop()
    wait_for(lambda: len(shmguard.incidents("reaped")) == 2)
    assert (os.listdir(node.shm), os.listdir(node.shm / "imagenet")) == (["imagenet"], ["a"])
    wait_for(lambda: shmguard.cli("sweeps").stdout == "No sweep is pending.\n")

    # The node is a whole system in a container, and a container within it is not.
    node.sh("umask 077; touch /dev/shm/torch_1_70001", uid=CAROL)
    reap = "shmguard reap --socket /none --min-age 0 --apply"
    assert "outside this pid" in node.sh(f"unshare -pf --mount-proc {reap}", check=False).stderr
    assert "Removed 1 orphan" in node.sh(reap).stdout


def test_a_sweep_stays_within_its_rule_in_a_hostile_tree(node):
    shmguard = node.install_shmguard(settings())
    pid = shmguard.pid
    node.run(*python("-c", NEST), uid=ALICE)
    # What is bound in lies where the unit can write.
    node.sh("""
        cd /dev/shm
        mkdir -m 777 open /run/shmguard/outside
        echo root > covered; echo bob > bobs; chown bob bobs; chmod 666 bobs
    """)
    # Nothing below `deep` is listed. The links there would pass every check if one were reached.
    node.sh(
        """
        cd /dev/shm
        mkdir plain bound deep/target
        for n in $(seq 20); do mkdir open/$n; touch $(seq -f open/$n/$n-%g 100); done
        ln open/*/* deep/target
        touch /run/shmguard/outside/file
        ln bobs plain/link-to-bobs; ln -s /dev/shm/bobs plain/symlink; ln -s ../deep plain/up
        echo twice > plain/one; ln plain/one plain/two; mkfifo plain/fifo
        """,
        uid=ALICE,
    )
    node.sh("""
        cd /dev/shm
        mount --bind /run/shmguard/outside bound
        mkdir source same-device; touch source/file; chown -R alice source
        mount --bind source same-device
        touch cover; chown alice cover; mount --bind cover covered
    """)
    alive = node.start_job("sleep", "infinity", uid=ALICE)
    node.log_in_and_out(ALICE)
    shmguard.wait_for_incident("purge_prevented")
    # As Bob, because a process of Alice's would put the sweep off.
    directories = [f"/dev/shm/open/{number}" for number in range(1, 21)]
    swapper = node.start_job(*job("swapper", "/dev/shm/deep/target", *directories), uid=BOB)
    swapper.wait_for_output("ready")
    alive.stop()

    shmguard.wait_for_incident("reaped", about(ALICE))
    assert swapper.running
    swapper.stop()
    assert os.listdir(node.shm / "plain") == ["link-to-bobs"]
    assert len(os.listdir(node.shm / "deep/target")) == 2000
    assert os.listdir(node.shm / "bound") == ["file"]
    assert (node.shm / "bobs").read_text() == "bob\n"
    assert node.sh("find /dev/shm/deep -name bottom -printf %d").stdout == "10000"
    assert node.sh("umount /dev/shm/covered; cat /dev/shm/covered").stdout == "root\n"
    node.run("mountpoint", "/dev/shm/same-device")
    assert shmguard.pid == pid
    wait_for(lambda: shmguard.get("/healthz")[0] == 200)


def test_the_preview_lists_what_only_the_users_own_job_holds(node):
    shmguard = node.install_shmguard(settings())
    own, shared = ["file:own", "mqueue:1"], ["file:shared"]
    leave(node, ALICE, *own, *shared)
    last_job = keep(node, ALICE, "hold", *own, *shared)
    keep(node, BOB, "hold", *shared)
    next_second()
    node.log_in_and_out(ALICE)
    shmguard.wait_for_incident("purge_prevented")
    (preview,) = shmguard.cli_json("sweeps")
    last_job.stop()
    swept = json.loads(shmguard.wait_for_incident("reaped")["SHMGUARD_SEGMENTS"])
    assert existing(node, own + shared) == shared
    assert sorted(one["name"] for one in preview["takes"]) == sorted(swept)
    assert preview["keeps"] == [{"name": "shared", "because": "it is in use"}]


def test_new_work_keeps_the_users_own_data_and_not_a_librarys_leftovers(node):
    shmguard = node.install_shmguard(settings(sweep_after="1h"))
    own = ["directory:ds", "file:ds/shard", "shm:1", "mqueue:1"]
    leave(node, ALICE, *own)
    leave(node, BOB, "directory:old", "file:old/shard")
    node.run(*leaver("nccl-Ab3xQ9", 1), uid=ALICE)
    next_second()
    log_in_and_out_together(node, ALICE, BOB)
    wait_for_metric(shmguard, 2, "guard_sweeps_owed")
    node.run("du", "/dev/shm")
    staging = node.start_job("sh", "-c", "test -d /dev/shm/ds && exec sleep infinity", uid=ALICE)

    def kept():
        (preview,) = shmguard.cli_json("sweeps", "--user", "alice")
        return {one["name"] for one in preview["keeps"] if "new work" in one["because"]}

    assert {"ds", "ds/shard", "mqueue:1"} < wait_for(kept)
    staging.stop()
    shmguard.stop()  # which must not forget it
    shmguard.write_config(settings(sweep_after="500ms"))
    shmguard.start()
    wait_for(lambda: not node.sh(f"ls {LISTS}").stdout)
    assert existing(node, own) == own
    assert os.listdir(node.shm) == ["ds"]


def test_a_keep_that_no_reload_has_accepted_holds_as_the_preview_says(node):
    shmguard = node.install_shmguard(settings())
    node.write("/etc/shmguard/config.d/good.yaml", "leaks.keep: [dear*]")
    node.write("/etc/shmguard/config.d/typo.yaml", "leaks.keep: [\u201cprecious*\u201d]")
    wait_for(lambda: "typo.yaml" in "".join(shmguard.cli_json("status")["warnings"]))
    node.sh("cd /dev/shm; touch dear1 precious1 scratch", uid=BOB)
    running = node.start_job("sleep", "infinity", uid=BOB)
    node.log_in_and_out(BOB)
    (preview,) = wait_for(lambda: shmguard.cli_json("sweeps"))
    assert [one["name"] for one in preview["takes"]] == ["scratch"]
    running.stop()
    shmguard.wait_for_incident("reaped", about(BOB))
    assert sorted(os.listdir(node.shm)) == ["dear1", "precious1"]
    shown = node.run(*asker("/run/shmguard/query.sock", {"op": "config"}), uid=ALICE).stdout
    assert ("sweep_after" in shown, "precious" in shown) == (True, False)
