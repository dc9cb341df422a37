"""`shmguard explain` on the output of jobs that really failed."""

import json
import re
import signal

from support.daemon import Daemon
from support.host import ALICE, BOB, SOURCES, job, python
from support.snippets import asker
from support.waiting import wait_for

JOB_LOG = SOURCES / "tests/data/job.log"
SHARED_MEMORY = "from multiprocessing.shared_memory import SharedMemory as S; "
HOLD = "import sys; f = open(sys.argv[1], 'w'); print('holding'); input()"
# Its segments go with it, so it stays after the failure until it is told to end.
HOG = """
import torch
samples, kept = [torch.ones(100000, dtype=torch.uint8)] * 1000, []
try:
    kept.extend(torch.utils.data.DataLoader(samples, num_workers=1))
finally:
    input()
"""


def missing(name):
    return f"FileNotFoundError: [Errno 2] No such file or directory: '/dev/shm/{name}'"


def alone(host, *arguments, **options):
    """With no daemon."""
    return json.loads(host.run("shmguard", "explain", "--json", *arguments, **options).stdout)


def remove_under_a_job(daemon, name):
    holder = daemon.host.spawn(*python("-c", HOLD, f"/dev/shm/{name}"), uid=ALICE)
    holder.wait_for_output("holding")
    daemon.host.run("rm", f"/dev/shm/{name}")
    return holder, daemon.wait_for_incident("foreign_unlink")


def test_logind_is_named_after_a_restart(node):
    shmguard = node.install_shmguard({"guard": {"mode": "observe"}})
    loader = node.start_job(*job("dataloader", "file_system"), uid=ALICE, name="train")
    loader.wait_for_output("batch 5")
    node.log_in_and_out(ALICE)
    loader.wait_for_output("could not unlink the shared memory file")
    shmguard.wait_for_incident("ipc_purge")
    shmguard.systemctl("restart")
    (purge,) = shmguard.cli_json("events", "--kind", "ipc_purge")
    log = loader.output

    for uid in (0, ALICE):
        answer = shmguard.cli_json("explain", input=log, uid=uid)
        assert (answer["symptom"], answer["confirmed"]) == ("name_missing", True), answer
        for words in ("systemd-logind", purge["time"], "logout", "unit:train.service"):
            assert words in answer["cause"]
        assert "guard on" in answer["advice"]
        assert answer["evidence"][0]["incident"] == purge["id"]
    shown = shmguard.cli("explain", "-", input=log, uid=ALICE).stdout
    for words in ("cause confirmed", "systemd-logind", purge["time"], "enable-linger"):
        assert words in shown
    assert "sudo are for the node's administrator" in shown
    assert "administrator" not in shmguard.cli("explain", "-", input=log).stdout
    stranger = shmguard.cli("explain", input=log, uid=BOB).stdout
    assert "cause unconfirmed" in stranger
    assert not [words for words in ("alice", "train", purge["time"]) if words in stranger]

    shmguard.stop()
    assert purge["time"] in alone(node, input=log)["cause"]
    assert not alone(node, input=log, uid=ALICE)["confirmed"]


def test_a_dataloader_that_fills_the_mount(make_sandbox):
    sandbox = make_sandbox(size="16m")
    daemon = Daemon(sandbox)
    hog = sandbox.spawn(*python("-c", HOG), uid=ALICE)
    daemon.wait_for_incident("space_low", lambda one: one["severity"] == "critical")
    hog.send()
    hog.wait()
    answer = daemon.cli_json("explain", input=hog.output, uid=ALICE)
    assert (answer["symptom"], answer["confirmed"]) == ("no_space", True), answer
    assert re.search("refused .* of 16.0 MiB was free|% full", answer["cause"])


def test_a_bus_error_in_a_full_mount(make_sandbox):
    sandbox = make_sandbox(size="16m")
    daemon = Daemon(sandbox)
    # SharedMemory only truncates, so the pages are refused when they are first written.
    script = SHARED_MEMORY + "m = S(create=True, size=2**25); input(); m.buf[:] = bytes(2**25)"
    writer = sandbox.spawn("bash", "-c", '"$@"; true', "job", *python("-c", script), uid=ALICE)
    (segment,) = wait_for(lambda: list(sandbox.shm.glob("psm_*")))
    with segment.open():  # or the resource tracker may empty the mount before it is seen full
        writer.send()
        writer.wait_for_output("Bus error")
        sigbus = daemon.wait_for_incident(
            "sigbus", lambda one: f" {one['victims'][0]['pid']} " in writer.output
        )
    daemon.stop()
    daemon.start()

    for uid in (0, ALICE):
        answer = daemon.cli_json("explain", input=writer.output, uid=uid)
        assert (answer["symptom"], answer["confirmed"]) == ("bus_error", True), answer
        assert f"At {sigbus['time']}" in answer["cause"]
        assert "was full" in answer["cause"]
        assert "--size" in answer["advice"]
        assert ("Without root" in answer["advice"]) == (uid != 0)
    stranger = daemon.cli_json("explain", input=writer.output, uid=BOB)
    assert not stranger["confirmed"]
    assert "SIGBUS" not in json.dumps([stranger["cause"], stranger["evidence"]])


def test_permission_denied_by_the_mounts_mode(make_sandbox):
    sandbox = make_sandbox(mode=0o755)
    script = SHARED_MEMORY + "S(create=True, size=1)"
    log = sandbox.run(*python("-c", script), uid=ALICE, check=False).stderr
    without_daemon = alone(sandbox, input=log, uid=ALICE)
    daemon = Daemon(sandbox)
    fault = daemon.wait_for_incident("bad_mount")

    for answer in (without_daemon, daemon.cli_json("explain", input=log, uid=ALICE)):
        assert (answer["symptom"], answer["confirmed"]) == ("permission", True), answer
        assert "mode 0755" in answer["cause"]
        assert "shmguard fix" in answer["advice"]

    sandbox.run("chmod", "1777", "/dev/shm")
    daemon.stop()
    daemon.start()
    repaired = daemon.cli_json("explain", input=log, uid=ALICE)
    assert not repaired["confirmed"]
    assert "mode 0755" in repaired["cause"]
    assert daemon.cli_json("explain", "--at", fault["time"], input=log, uid=ALICE)["confirmed"]


def test_the_open_file_limit_is_not_blamed_on_the_mount(sandbox):
    limited = "prlimit", "--nofile=64:64"
    script = SHARED_MEMORY + "[S(create=True, size=1) for _ in range(99)]"
    log = sandbox.run(*limited, *python("-c", script), uid=ALICE, check=False).stderr
    done = sandbox.run(*limited, "shmguard", "explain", "--json", input=log, uid=ALICE)
    answer = json.loads(done.stdout)
    assert (answer["symptom"], answer["confirmed"]) == ("fd_limit", True), log
    assert "ulimit -n" in answer["advice"]
    facts = " ".join(one["message"] for one in answer["evidence"])
    assert "64 files" in facts
    assert "of 256.0 MiB (0%)" in facts


def test_a_guessed_name_tells_another_user_nothing(sandbox):
    daemon = Daemon(sandbox)
    holder, incident = remove_under_a_job(daemon, "secret")
    sandbox.sh("echo > /dev/shm/passed; rm /dev/shm/passed; echo > /dev/shm/living", uid=ALICE)

    def ask(words, uid):
        return daemon.cli("explain", "--json", words, uid=uid, check=True).stdout

    own = json.loads(ask("secret", ALICE))
    assert (own["symptom"], own["confirmed"]) == ("name_missing", True)
    for words in (f"made by pid {holder.pid}", f"pid {incident['actor']['pid']}"):
        assert words in own["cause"]
    assert json.loads(ask("/dev/shm/living", ALICE))["symptom"] == "name_exists"
    never = ask(missing("unused"), BOB)
    assert not json.loads(never)["confirmed"]
    for name in ("secret", "passed", "living"):
        assert ask(missing(name), BOB).replace(name, "unused") == never
    assert "only root" in daemon.cli("explain", "--user=alice", "secret", uid=BOB).stderr
    assert not daemon.cli_json("explain", "--user=bob", "secret")["confirmed"]

    for uid, expected in ((None, '"result"'), (0, '"result"'), (ALICE, "only root")):
        asked = {"op": "evidence", "uid": uid, "names": ["secret", "passed", "living"]}
        reply = sandbox.run(*asker(daemon.socket, asked), uid=BOB).stdout
        assert expected in reply
        assert not [name for name in ("secret", "passed", "living") if name in reply]


def test_a_name_that_its_creator_removed(sandbox):
    daemon = Daemon(sandbox)
    script = SHARED_MEMORY + "m = S('mine', True, 1); print('made'); input(); m.unlink(); S('mine')"
    program = sandbox.spawn(*python("-c", script), uid=ALICE)
    wait_for(lambda: "mine" in daemon.cli("ls", uid=ALICE).stdout)
    program.send()
    program.wait()
    wait_for(lambda: daemon.metric("shmguard_segments_unlinked_total", verdict="own"))
    answer = daemon.cli_json("explain", input=program.stderr, uid=ALICE)
    assert (answer["symptom"], answer["confirmed"]) == ("name_missing", True)
    assert f"its own creator, pid {program.pid}" in answer["cause"]


def test_a_user_learns_which_of_the_systems_processes_removed_her_idle_file(sandbox):
    daemon = Daemon(sandbox)
    sandbox.sh("echo > /dev/shm/idle", uid=ALICE)
    wait_for(lambda: "idle" in daemon.cli("ls", uid=ALICE).stdout)
    cleaner = sandbox.spawn(*python("-c", "import os; os.unlink('/dev/shm/idle'); input()"))
    wait_for(lambda: daemon.metric("shmguard_segments_unlinked_total", verdict="cleanup"))
    answer = daemon.cli_json("explain", missing("idle"), uid=ALICE)
    assert f"pid {cleaner.pid} " in answer["cause"]


def test_the_history_is_read_without_a_daemon_and_never_changed(sandbox):
    daemon = Daemon(sandbox)
    _, incident = remove_under_a_job(daemon, "weights")
    daemon.stop()
    history, options = daemon.state_dir / "history.db", ("--state-dir", daemon.state_dir)
    whole = history.read_bytes()
    assert incident["time"] in alone(sandbox, *options, missing("weights"))["cause"]
    assert history.read_bytes() == whole

    history.write_bytes(b"damaged" * 1000)
    answer = alone(sandbox, *options, missing("weights"))
    assert not answer["confirmed"]
    assert "cannot be read" in answer["blind_spots"][0]
    assert history.read_bytes() == b"damaged" * 1000


def test_no_evidence_and_no_symptom(sandbox):
    answer = alone(sandbox, "--file", JOB_LOG)
    assert (answer["symptom"], answer["confirmed"]) == ("name_missing", False)
    assert "unconfirmed" in answer["cause"]
    assert answer["line_number"] == 12
    other = alone(sandbox, "OSError: [Errno 28] No space left on device: '/scratch/a.pt'")
    assert (other["symptom"], other["evidence"]) == ("unrecognised", [])
    assert "--file" in sandbox.run("shmguard", "explain", JOB_LOG).stderr


def test_a_log_that_cannot_be_read(sandbox):
    sandbox.sh(f"tar -czf /run/logs.tgz {JOB_LOG}")
    for path, words in {
        "/run/none": "No such",
        "/run": "directory",
        "/run/logs.tgz": "tar archive",
    }.items():
        done = sandbox.run("shmguard", "explain", "--file", path, check=False)
        assert done.returncode == 1
        assert words in done.stderr
        assert "Traceback" not in done.stderr


def test_a_closed_pipe_and_ctrl_c_end_quietly(sandbox):
    assert sandbox.sh(f"shmguard explain --file {JOB_LOG} | true").stderr == ""
    reader = sandbox.spawn("env", "--default-signal=INT", "shmguard", "explain")
    reader.send("x" * 2**18)  # more than a pipe holds, so it has begun to read
    reader.signal(signal.SIGINT)
    reader.close_stdin()
    assert (reader.wait(), reader.output) == (130, "")


def test_a_long_log_has_a_progress_bar_on_a_terminal_only(sandbox):
    sandbox.sh(f"{{ yes step 1200 loss 2.28 | head -c 10M; cat {JOB_LOG}; }} > /run/long.log")
    command = "shmguard explain --json --file /run/long.log > /run/answer"
    terminal = sandbox.run("script", "-qec", command, "/dev/null", env={"TERM": "xterm"})
    assert "Reading" in terminal.stdout
    assert json.loads(sandbox.read("/run/answer"))["symptom"] == "name_missing"
    assert sandbox.sh(command).stderr == ""
