"""Right answers on a small copy of a GPU node, where a pass over all processes takes too long."""

import json
import os
import signal

import pytest

from support import gpu_node
from support.daemon import Daemon
from support.host import ALICE, BOB, CAROL
from support.puppet import MIB, Puppet, slurm
from support.waiting import wait_for

# So large that it is not read again merely because it has run.
LARGE = "spare = [os.dup(0) for _ in range(600)]"
NO_TIMER = {"census": {"interval": "1h"}}


@pytest.fixture
def box(make_sandbox):
    box = make_sandbox(size="200m", pid_namespace=True)
    gpu_node.stage(box, processes=40, large=2, threads=20, mounts=3)
    return box


def block_maps(box, *processes):
    """Reading their mappings now waits. Each holds a pass up for two seconds."""
    binds = (f"mount --bind /run/never /proc/{process.pid}/maps" for process in processes)
    box.sh("; ".join(["test -p /run/never || mkfifo /run/never", *binds]))


def slow_down(box, *processes):
    block_maps(box, *processes)
    for process in processes:
        process.do("pass")  # it has run, so what was read of it may be out of date


def holders(daemon, **options):
    return {s["name"]: s["holders"] for s in daemon.cli_json("ls", **options)}


@pytest.mark.parametrize("unlinked", [False, True])
def test_the_first_space_low_names_who_filled_the_mount(box, unlinked):
    Puppet(box, "hold('weights', 10 * MIB)", cgroup=slurm(1))
    bystander = Puppet(box, LARGE, uid=CAROL)
    daemon = Daemon(box, config=NO_TIMER)
    filler = Puppet(box, LARGE, uid=BOB, cgroup=slurm(2))
    holders(daemon)
    slow_down(box, bystander)

    filler.do("fd = hold('torch_1_70001')", "unlink('torch_1_70001')" if unlinked else "pass")
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == 1)
    filler.do("os.posix_fallocate(fd, 0, 160 * MIB)")
    first = daemon.wait_for_incident("space_low")
    assert f"Most is used by slurm:2 (user {BOB})" in first["message"]
    assert "not yet known" not in first["message"]


def test_space_low_blames_nobody_until_it_knows_and_is_then_completed(box):
    Puppet(box, "hold('weights', 10 * MIB)", cgroup=slurm(1))
    daemon = Daemon(box, config=NO_TIMER)
    # No process shows a descriptor that is in flight.
    filler = Puppet(
        box,
        "import socket; a, b = socket.socketpair(); fd = hold('x'); unlink('x')",
        uid=BOB,
        cgroup=slurm(2),
    )
    daemon.process.signal(signal.SIGSTOP)
    filler.do(
        "os.posix_fallocate(fd, 0, 160 * MIB); socket.send_fds(a, [b'.'], [fd]); os.close(fd)"
    )
    daemon.process.signal(signal.SIGCONT)
    first = daemon.wait_for_incident("space_low")
    assert "Who uses 160.0 MiB of it is not yet known" in first["message"]
    assert f"user {ALICE}" not in first["message"]
    assert (first["victims"], first["figures"]["unknown_bytes"]) == ([], 160 * MIB)

    filler.do("socket.recv_fds(b, 1, 1)")
    holders(daemon)
    wait_for(lambda: len(daemon.incidents("space_low")) == 2)
    assert f"Most is used by slurm:2 (user {BOB})" in daemon.incidents("space_low")[1]["message"]


def test_the_removal_of_a_held_segment_is_reported_however_long_the_search(box):
    bystanders = [Puppet(box, uid=CAROL) for _ in range(4)]
    Puppet(box, "leave('nccl-Older1')", cgroup=slurm(1)).kill()
    daemon = Daemon(box, config=NO_TIMER)
    maker = Puppet(box, "leave('nccl-Ended1')", cgroup=slurm(2))
    holder, cleaner = Puppet(box, LARGE, cgroup=slurm(3)), Puppet(box, uid=0)
    holders(daemon)
    maker.kill()
    holder.do("hold('nccl-Older1'); hold('nccl-Ended1')")
    slow_down(box, *bystanders)

    cleaner.do("unlink('nccl-Older1'); unlink('nccl-Ended1')")

    def reported():
        found = daemon.incidents("foreign_unlink")
        return {(n, v["pid"]) for i in found for n in i["segments"] for v in i["victims"]}

    wait_for(lambda: reported() == {("nccl-Older1", holder.pid), ("nccl-Ended1", holder.pid)}, 60)


def test_a_search_for_holders_that_was_cut_short_is_a_blind_spot(box):
    holder = Puppet(box, "hold('nccl-Older1')", cgroup=slurm(1))
    daemon = Daemon(box, config=NO_TIMER)
    cleaner = Puppet(box, uid=0)
    slow_down(box, holder)
    cleaner.do("unlink('nccl-Older1')")
    wait_for(
        lambda: "removed lately was in use" in " ".join(daemon.cli_json("status")["blind_spots"])
    )


def test_a_users_commands_are_current_and_wait_for_no_other_users_process(box):
    bystanders = [Puppet(box, LARGE, uid=BOB) for _ in range(3)]
    daemon = Daemon(box, config=NO_TIMER)
    maker, reader = Puppet(box, LARGE), Puppet(box, LARGE)
    holders(daemon)
    slow_down(box, *bystanders)

    maker.do("hold('new', MIB)")
    reader.do("hold('new')")
    assert holders(daemon, uid=ALICE) == {"new": [maker.pid, reader.pid]}
    status = daemon.cli_json("status", uid=ALICE)
    assert status["users"] == [{"uid": ALICE, "bytes": MIB}]
    assert status["holders_time"] < status["census_start_time"]
    assert "not yet known" not in daemon.cli("ls", uid=ALICE).stderr

    # Root's must wait for them, and so is answered with what there is.
    late = daemon.cli("ls", "--json")
    assert "ago. Later changes are not yet known." in late.stderr
    assert "new" in [segment["name"] for segment in json.loads(late.stdout)]


def test_what_a_large_process_has_closed_or_grown_is_seen_without_reading_it_all(box):
    large = Puppet(box, LARGE, "kept = hold('a'); unlink('a'); closed = hold('b', MIB)")
    daemon = Daemon(box, config=NO_TIMER)

    def states():
        host = next(m for m in daemon.cli_json("status", uid=BOB)["mounts"] if m["scope"] == "host")
        return [host["bytes"][state] // MIB for state in ("held", "unlinked", "idle")]

    assert states() == [1, 0, 0]
    large.do("os.posix_fallocate(kept, 0, 2 * MIB)")
    assert states() == [1, 2, 0]
    large.do("os.close(closed)")
    assert states() == [0, 2, 1]


def test_a_reap_reads_anew_what_a_census_need_not(box):
    sleeper = Puppet(box, uid=BOB)
    Puppet(box, "leave('psm_0123abcd')").kill()
    daemon = Daemon(box, config=NO_TIMER | {"leaks": {"min_age": "0"}})
    holders(daemon)
    block_maps(box, sleeper)

    holders(daemon)
    assert daemon.metric("shmguard_census_complete") == 1
    assert "incomplete scan" in daemon.cli("reap", "--apply").stderr
    assert "psm_0123abcd" in os.listdir(box.shm)


def test_epilogs_at_once_each_take_their_own(box):
    daemon = Daemon(box, config=NO_TIMER)
    makers = [Puppet(box, f"leave('torch_{n}_70001')", cgroup=slurm(n)) for n in range(4)]
    holders(daemon)
    for maker in makers:
        maker.kill()
    reap = ("shmguard", "reap", "--socket", daemon.socket, "--apply", "--json", "--workload")
    for number, epilog in enumerate([box.spawn(*reap, f"slurm:{n}") for n in range(3)]):
        assert epilog.wait() == 0, epilog.output
        (orphan,) = json.loads(epilog.stdout)["orphans"]
        assert (orphan["name"], orphan["removed"]) == (f"torch_{number}_70001", True)
    assert [name for name in os.listdir(box.shm) if "torch" in name] == ["torch_3_70001"]
