"""What somebody still wants stays, whatever its name. What a killed job left beside it goes."""

import json
import os
import signal

import pytest

from support.account import PIDFDS_TELL_EXITS, needs_endings
from support.daemon import Daemon
from support.host import ALICE, BOB, job, python
from support.puppet import MIB, Puppet, slurm
from support.reaping import AT_ONCE, names, orphans
from support.waiting import wait_for

LOOKALIKES = ["nccl-config", "nccl-output", "plasmadata01", "torch_2_11", "psm_20240101"]
EPILOG = ("--workload", "slurm:1", "--force")
CRON = "system.slice/cron.service"


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def seen(daemon, count):
    wait_for(lambda: daemon.metric("shmguard_segments_created_total") == count)


def watched(daemon, *names):
    """Returns once the kernel will tell the daemon of each open of these."""
    inodes = {f"fanotify ino:{(daemon.host.shm / name).stat().st_ino:x} " for name in names}
    script = f"cat /proc/{daemon.process.pid}/fdinfo/* || true"
    wait_for(lambda: all(map(daemon.host.sh(script).stdout.__contains__, inodes)))


@pytest.mark.parametrize("watching", [True, False])
@pytest.mark.parametrize("umask", ["022", "077"])
def test_a_users_files_with_a_librarys_names_stay(box, umask, watching):
    daemon = Daemon(box) if watching else None
    copy = f"""
        umask {umask}; cd /dev/shm; mkdir ompi.build.2024
        for name in {" ".join(LOOKALIKES)} ompi.build.2024/main.c; do cp /etc/passwd $name; done
    """
    box.sh(copy, uid=ALICE, cgroup=slurm(1))
    Puppet(box, "leave('nccl-Ab3xQ9')", cgroup=slurm(1))
    if daemon:
        seen(daemon, 7)
    box.kill_cgroup(slurm(1))
    box.run(
        "shmguard", "reap", "--now", "--apply", "--socket", daemon.socket if daemon else "/none"
    )
    assert names(box) == {*LOOKALIKES, "ompi.build.2024"}
    assert (box.shm / "ompi.build.2024/main.c").exists()


def test_who_made_it_and_how_tells_data_from_a_leftover_of_the_same_form(box):
    daemon = Daemon(box)
    script = "umask 077; echo x > /dev/shm/nccl-Sh3lL0; echo made; read _"
    box.spawn("sh", "-c", script, uid=ALICE, cgroup=slurm(1)).wait_for_output("made")
    Puppet(
        box,
        "os.fchmod(hold('nccl-0p3nT0', MIB), 0o644); leave('nccl-Ab3xQ9')",
        "leave('nccl-wordly'); leave('nccl-Run01c'); leave('torch_20240101_1200_0')",
        cgroup=slurm(1),
    )
    seen(daemon, 6)
    box.kill_cgroup(slurm(1))
    assert orphans(daemon, *EPILOG) == orphans(daemon, *AT_ONCE) == {"nccl-Ab3xQ9"}


def test_a_name_that_is_a_word_goes_only_if_it_was_mapped_and_its_maker_failed(make_sandbox):
    sandbox = make_sandbox()  # with no pid namespace, so that there are exit records
    daemon = Daemon(sandbox)
    makers = {
        name: Puppet(sandbox, f"view = mmap.mmap(hold('{name}', MIB), MIB)", cgroup=slurm(1))
        for name in ("nccl-result", "nccl-killed")
    }
    makers["nccl-killed"].do("hold('nccl-unused', MIB)")
    watched(daemon, *makers, "nccl-unused")
    wait_for(lambda: [bool(one["holders"]) for one in daemon.segments()] == [True] * 3)
    makers["nccl-result"].begin("os._exit(0)")
    makers["nccl-result"].process.wait()
    sandbox.kill_cgroup(slurm(1))
    assert wait_for(lambda: orphans(daemon, *EPILOG)) == {"nccl-killed"}
    assert orphans(daemon, *AT_ONCE) == {"nccl-killed"}


def test_a_killed_dataloaders_segments_go(box):
    daemon = Daemon(box)
    loader = box.spawn(*job("dataloader", "file_system"), uid=ALICE, cgroup=slurm(1))
    loader.wait_for_output("batch 5")
    pids = box.pids(slurm(1))
    # Its workers then fill their queues. Stopped first, so that none can clean up after another.
    os.kill(loader.host_pid, signal.SIGSTOP)
    wait_for(lambda: names(box))
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    box.kill_cgroup(slurm(1))
    left = names(box)
    assert left
    assert orphans(daemon, *EPILOG) == left


@pytest.mark.parametrize(
    ("name", "restart"),
    [("nccl-Ab3xQ9", None), ("torch_7_2871040113_0", "stop"), ("nccl-Ab3xQ9", "kill")],
)
def test_what_another_job_opened_while_its_maker_ran_outlasts_every_hurried_reap(
    box, name, restart
):
    daemon = Daemon(box)
    Puppet(box, f"leave('{name}'); leave('nccl-0wN3ds')", cgroup=slurm(1))
    watched(daemon, name, "nccl-0wN3ds")
    Puppet(box, "leave('nccl-0wN3ds')", cgroup=slurm(1))  # another rank
    Puppet(box, f"open('/dev/shm/{name}').close()", cgroup=slurm(2))
    if restart:
        saved = daemon.state_dir / "creators.json"
        wait_for(
            lambda: saved.exists() and any(n for _, n in json.loads(saved.read_text())["lives"])
        )
        getattr(daemon, restart)()
        daemon.start()
    assert orphans(daemon, *EPILOG) == {"nccl-0wN3ds"}
    box.kill_cgroup(slurm(1))
    for options in (EPILOG, EPILOG[:2], ("--now",)):
        assert orphans(daemon, *options) == {"nccl-0wN3ds"}
    assert orphans(daemon, *AT_ONCE) == {"nccl-0wN3ds", name}


def test_a_watch_for_opens_does_not_keep_a_segments_memory(box):
    daemon = Daemon(box)
    maker = Puppet(box, "leave('nccl-Ab3xQ9', 8 * MIB)")
    watched(daemon, "nccl-Ab3xQ9")
    maker.do("unlink('nccl-Ab3xQ9')")
    wait_for(lambda: maker.number("(df := os.statvfs('/dev/shm')).f_blocks - df.f_bfree") == 0)


def test_a_sysv_segment_that_another_job_attaches_outlasts_the_epilog(box):
    def makers():
        saved = daemon.state_dir / "creators.json"
        return len(json.loads(saved.read_text())["sysv"]) if saved.exists() else 0

    daemon = Daemon(box, path=None)
    maker = Puppet(box, "sysv(0, MIB); sysv(0, MIB)", cgroup=slurm(1))
    wait_for(lambda: makers() == 2)
    visitor = Puppet(box, "libc.shmdt(ctypes.c_void_p(libc.shmat(0, None, 0)))", cgroup=slurm(2))
    maker.do("sysv(0, MIB)")  # once this one is known, the visit has been seen too
    wait_for(lambda: makers() == 3)
    visitor.kill()
    maker.kill()
    assert orphans(daemon, *EPILOG) == {"sysv-shm:1", "sysv-shm:2"}


HAND_OVER = """
import os, sys
from multiprocessing import resource_tracker, shared_memory
segment = shared_memory.SharedMemory(f"psm_a{os.getpid():07x}", True, 4096)
resource_tracker.unregister(segment._name, "shared_memory")
print(segment.name, "made", flush=True)
exec(input())
"""


def test_reclaim_leaves_a_sysv_segment_whose_maker_ended_normally(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon = Daemon(box, path=None, config={"remedies": {"reclaim": True}})
    producer = Puppet(box, "sysv(0, MIB)", cgroup=slurm(1))
    killed = Puppet(box, "sysv(0, 2 * MIB)", cgroup=slurm(2))
    saved = daemon.state_dir / "creators.json"
    wait_for(lambda: saved.exists() and len(json.loads(saved.read_text())["sysv"]) == 2)
    daemon.status()
    producer.process.close_stdin()
    assert producer.process.wait() == 0
    killed.kill()
    daemon.wait_for_incident("remedied", lambda one: "slurm:2" in one["workloads"])
    assert (str(MIB) in box.run("ipcs", "--shmems").stdout) == PIDFDS_TELL_EXITS
    daemon.cli("reap", "--now", "--apply", check=True)
    assert str(MIB) not in box.run("ipcs", "--shmems").stdout


@pytest.mark.parametrize("exit_records", [True, False])
def test_what_a_job_left_for_the_next_waits_unless_its_maker_failed(make_sandbox, exit_records):
    sandbox = make_sandbox(pid_namespace=not exit_records)
    daemon, made = Daemon(sandbox), {}
    for end in ("pass", "sys.exit(1)", "os.kill(os.getpid(), 9)"):
        maker = sandbox.spawn(*python("-c", HAND_OVER), uid=BOB, cgroup=slurm(1))
        maker.wait_for_output("made")
        made[end] = maker.stdout.split()[0]
        watched(daemon, made[end])
        maker.send(end)
        maker.wait()
    sandbox.kill_cgroup(slurm(1))
    failed = set(made.values()) - {made["pass"]}
    if exit_records or PIDFDS_TELL_EXITS:
        assert orphans(daemon, "--now") == failed
    else:
        failed = set()
    assert orphans(daemon, *EPILOG) == failed
    daemon.stop()
    daemon.start()
    assert orphans(daemon, *EPILOG) == failed
    assert orphans(daemon, *AT_ONCE) == set(made.values())


@pytest.mark.parametrize("exit_records", [True, pytest.param(False, marks=needs_endings)])
def test_a_pools_worker_has_failed_only_if_its_program_has(make_sandbox, exit_records):
    """A Pool ends its workers with SIGTERM, also when all went well."""
    sandbox = make_sandbox(pid_namespace=not exit_records)
    daemon, programs = Daemon(sandbox), {}
    for number in (1, 2):
        program = sandbox.spawn(*job("hand_over", "leave", "pool"), uid=BOB, cgroup=slurm(number))
        program.wait_for_output("psm_")
        programs[program.stdout.strip()] = program
    watched(daemon, *programs)
    kept, left = programs
    programs[kept].close_stdin()
    assert programs[kept].wait() == 0
    sandbox.kill_cgroup(slurm(1))
    sandbox.kill_cgroup(slurm(2))
    assert orphans(daemon, "--now") == {left}
    daemon.stop()
    daemon.start()
    assert orphans(daemon, *EPILOG) == set()
    assert orphans(daemon, *AT_ONCE) == {kept, left}


def test_with_no_word_of_its_makers_end_only_an_administrator_hurries_it(box):
    daemon = Daemon(box)
    Puppet(box, "leave('psm_0123abcd')", cgroup=slurm(1))
    seen(daemon, 1)
    daemon.stop()
    box.kill_cgroup(slurm(1))
    daemon.start()
    assert (orphans(daemon, *EPILOG), orphans(daemon, "--now")) == (set(), {"psm_0123abcd"})


def test_a_child_that_called_setsid_does_not_end_its_services_work(box):
    daemon = Daemon(box)
    child = "os.setsid(); leave('nccl-Ab3xQ9'); os.read(gate[0], 1); os._exit(0)"
    service = Puppet(box, "gate = os.pipe()", f"if not os.fork(): {child}", cgroup=CRON)
    seen(daemon, 1)
    service.do("os.write(gate[1], b'x'); os.wait()")
    assert orphans(daemon, "--now") == orphans(daemon, *AT_ONCE) == set()
    service.kill()
    assert orphans(daemon, "--now") == {"nccl-Ab3xQ9"}
