"""The query socket: who sees what, `events`, `trace`, and clients that misbehave."""

import contextlib
import json
import signal
import socket

import pytest

from support.daemon import Daemon
from support.host import ALICE, BOB
from support.puppet import Puppet, slurm
from support.snippets import asker, holder, program, request_line, start
from support.waiting import wait_for


@pytest.fixture
def daemon(make_sandbox):
    return Daemon(make_sandbox(size="64m"), config={"leaks": {"min_age": "0"}})


def follow(daemon, *arguments, **options):
    return daemon.host.spawn("shmguard", *arguments, "--socket", daemon.socket, **options)


def raw(daemon, request, uid):
    return daemon.host.run(*asker(daemon.socket, request), uid=uid).stdout


def test_one_user_cannot_get_anothers_names_from_any_command_or_port(daemon):
    sandbox = daemon.host
    streams = [follow(daemon, "trace", uid=BOB), follow(daemon, "events", "--follow", uid=BOB)]
    streams[0].wait_for_output("Tracing")
    hers = """
        ctypes.CDLL(None).prctl(15, b"secret-comm")
        files = [open(name, "w+b") for name in ("secret-held", "secret-removed")]
        os.posix_fallocate(files[0].fileno(), 0, 62 << 20)
    """
    start(sandbox, program(hers), uid=ALICE)
    leaker = Puppet(sandbox, "hold('vllm_offload_secret.mmap', MIB)", cgroup=slurm(1))
    start(sandbox, holder("bobs-held", "bobs-removed"), uid=BOB)
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 5)
    leaker.kill()
    sandbox.run("rm", "/dev/shm/secret-removed", "/dev/shm/bobs-removed")
    assert "secret-held" in daemon.cli("ls").stdout
    for kind in ("space_low", "leak"):
        daemon.wait_for_incident(kind)
    wait_for(lambda: len(daemon.incidents("foreign_unlink")) == 2)
    streams[0].wait_for_output("bobs-removed")
    streams[1].wait_for_output("foreign_unlink")

    commands = [["status"], ["ls"], ["top"], ["events"], ["check"], ["peaks"], ["reap"], ["fix"]]
    commands += [
        ["events", f"--user={ALICE}"],
        ["explain", "worker is killed by signal: Bus error"],
    ]
    seen = [stream.output for stream in streams]
    for command in commands:
        for extra in ([], ["--json"]):
            done = daemon.cli(*command, *extra, uid=BOB)
            seen.append(done.stdout + done.stderr)
    for command in ("status", "ls", "check", "reap"):  # and with no daemon
        done = sandbox.run("shmguard", command, "--json", "--path=/dev/shm", uid=BOB, check=False)
        seen.append(done.stdout + done.stderr)
    seen += [raw(daemon, {"op": op, "uid": 0, "viewer": 0}, BOB) for op in ("ls", "events")]
    seen += [daemon.get(path)[1] for path in ("/", "/metrics", "/healthz")]
    assert [output for output in seen if "secret" in output or "Traceback" in output] == []

    assert {one["name"] for one in daemon.cli_json("ls", uid=BOB)} == {"bobs-held", "bobs-removed"}
    assert [one["segments"] for one in daemon.cli_json("events", uid=BOB)] == [["bobs-removed"]]
    assert daemon.cli_json("status", uid=BOB)["mounts"][0]["used_bytes"] == 63 << 20
    assert "only root" in raw(daemon, {"op": "reap", "order": {"apply": True}}, ALICE)
    assert (sandbox.shm / "vllm_offload_secret.mmap").exists()


def test_her_own_incident_and_segments_do_not_name_who_else_held_them(daemon):
    sandbox = daemon.host
    hers = "os.umask(0); files = [open(name, 'w+b') for name in ('kept', 'removed')]"
    start(sandbox, program(hers), uid=ALICE, cgroup="slurm/uid_1500/job_7")
    his = """
        ctypes.CDLL(None).prctl(15, b"secret-comm")
        files = [open(name) for name in ("kept", "removed")]
    """
    start(sandbox, program(his), uid=BOB, cgroup="slurm/uid_1501/job_8")
    sandbox.run("rm", "/dev/shm/removed")
    assert "secret-comm" in daemon.wait_for_incident("foreign_unlink")["message"]

    commands = [["status"], ["ls"], ["top"], ["events"], ["explain", "removed"], ["explain", "7"]]
    for command in commands:
        seen = daemon.cli(*command, "--json", uid=ALICE, check=True).stdout
        assert "slurm:7" in seen
        assert "secret" not in seen
        assert "slurm:8" not in seen
    (told,) = daemon.cli_json("events", uid=ALICE)
    assert told["message"].startswith("rm (pid ")
    assert "slurm:7 (python3" in told["message"]
    assert "another workload" in told["message"]
    assert daemon.cli_json("events", "--workload", "8", uid=ALICE) == []
    holders = [daemon.cli_json("ls", uid=uid)[0]["holders"] for uid in (ALICE, 0)]
    assert list(map(len, holders)) == [1, 2]


def test_her_peaks_do_not_name_the_job_that_holds_her_file(daemon):
    sandbox = daemon.host
    sandbox.sh("umask 0; fallocate -l 1M /dev/shm/hers", uid=ALICE)
    start(sandbox, program("held = open('hers')"), uid=BOB, cgroup="slurm/uid_1501/job_8")
    wait_for(lambda: daemon.cli("ls") and "slurm:8" in daemon.cli("peaks").stdout)
    assert "slurm:8" not in daemon.cli("peaks", "--json", uid=ALICE, check=True).stdout
    assert daemon.cli_json("explain", "--workload", "8", uid=ALICE)["job"] is None


def test_events_filters_and_follows(daemon):
    sandbox = daemon.host
    start(sandbox, holder("one"), uid=ALICE, cgroup="slurm/uid_1500/job_7")
    start(sandbox, holder("two"), uid=BOB, cgroup="slurm/uid_1501/job_8")
    sandbox.run("rm", "/dev/shm/one")
    daemon.wait_for_incident("foreign_unlink")
    follower = follow(daemon, "events", "--follow", "--json")
    follower.wait_for_output('"one"')
    sandbox.run("rm", "/dev/shm/two")
    follower.wait_for_output('"two"')
    follower.signal(signal.SIGINT)
    assert (follower.wait(), follower.stderr) == (130, "")
    assert len([json.loads(line) for line in follower.stdout.splitlines()]) == 2

    def names(*filters):
        return [one["segments"][0] for one in daemon.cli_json("events", *filters)]

    assert names() == names("--since", "1h") == names("--kind", "FOREIGN_UNLINK") == ["one", "two"]
    assert names("--user", str(BOB)) == names("--workload", "slurm:8") == ["two"]
    assert names("--since", daemon.incidents()[1]["time"]) == ["two"]
    assert names("--kind", "leak") == names("--since", "2999-01-01") == []


def test_trace_filters_by_pid_and_user(daemon):
    waiting = daemon.host.spawn(*program("input(); open('chosen', 'w')"), uid=ALICE)
    traces = [follow(daemon, "trace", f) for f in (f"--pid={waiting.pid}", f"--user={ALICE}")]
    for one in traces:
        one.wait_for_output("Tracing")
    start(daemon.host, holder("unwanted"), uid=BOB)
    waiting.send()
    for one in traces:
        one.wait_for_output("chosen")
        assert "unwanted" not in one.output
        assert str(waiting.pid) in one.stdout


def test_a_reader_that_stalls_holds_nothing_up_and_is_told_what_it_missed(daemon):
    reader = follow(daemon, "trace")
    reader.wait_for_output("Tracing")
    reader.signal(signal.SIGSTOP)
    churn = """
        for n in range(40000):
            os.close(os.open(f"n{n}", os.O_CREAT))
            os.unlink(f"n{n}")
            if n % 1000 == 999:
                print(n + 1, "done", flush=True)
                if n % 5000 == 4999:
                    input()
    """
    job = daemon.host.spawn(*program(churn))
    for done in range(5000, 40001, 5000):  # in steps that the kernel's queue can hold
        wait_for(lambda done=done: daemon.metric("shmguard_segments_unlinked_total") == done)
        job.send()
    reader.signal(signal.SIGCONT)
    reader.wait_for_output("the reader is too slow")


def test_bad_requests_and_idle_clients_do_no_harm(daemon):
    with contextlib.ExitStack() as stack:
        for garbage in (b"\xff\n", b"[]\n", request_line({"op": "nope"}), b"[" * 70000):
            client = stack.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(str(daemon.socket))
            client.sendall(garbage)
            assert "error" in json.loads(client.makefile().readline())
    idle = f"""
        import socket
        clients = [socket.socket(socket.AF_UNIX) for _ in range(200)]
        for client in clients:
            client.connect({str(daemon.socket)!r})
    """
    start(daemon.host, program(idle), uid=BOB)
    assert daemon.cli_json("status", uid=ALICE)["daemon"]
    assert [one for one in daemon.logs() if one["level"] == "error"] == []
