"""Whatever one user does, the daemon stays within its memory and reports another's purge."""

import re

import pytest

from shmguard.watch.names import MAX_NAMES_PER_USER
from support.guarding import about
from support.host import ALICE, BOB
from support.snippets import holder, program, start_job
from support.waiting import wait_for

# Each goes on in a child while the purge comes.
TOO_MANY_FILES = f"""
    [os.mknod(f"torch_1_{{n}}") for n in range({MAX_NAMES_PER_USER + 20_000})]
"""
ENDLESS_NESTING = """
    for _ in range(10_000):
        os.mkdir("d"), os.chdir("d")
    if os.fork() == 0:
        while True:
            os.mkdir("d"), os.chdir("d"), time.sleep(0.001)
"""
MOUNT_NAMESPACES = """
    libc, uid = ctypes.CDLL(None), os.getuid()
    assert libc.unshare(0x10000000) == 0  # a user namespace, in which anyone may mount
    for name, line in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {uid} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(line)
    for _ in range(200):
        if os.fork() == 0:
            assert libc.unshare(0x20000) == libc.mount(b"shm", b"/dev/shm", b"tmpfs", 0, None) == 0
            os.execvp("sleep", ["sleep", "infinity"])
"""
ENDLESS_INCIDENTS = """
    if os.fork() == 0:
        import itertools
        for n in itertools.count():
            held = [open(f"psm_{n:06x}{m:02x}", "w") for m in range(20)]
            if os.fork() == 0:
                os.setsid()
                ctypes.CDLL(None).prctl(15, b"rm")
                [os.unlink(file.name) for file in held]
                time.sleep(0.02)
                os._exit(0)
            os.wait()
            kept = [*globals().get("kept", [])[-20:], held]
"""


@pytest.mark.parametrize(
    ("abuse", "told"),
    [
        (TOO_MANY_FILES, "more names than are tracked"),
        (ENDLESS_NESTING, "nested too deep"),
        (MOUNT_NAMESPACES, "there are more than are watched"),
        (ENDLESS_INCIDENTS, "like it, which cover"),
    ],
    ids=["too many files", "endless nesting", "mount namespaces", "endless incidents"],
)
def test_anothers_purge_is_still_reported(node, abuse, told):
    node.run("mount", "-o", "remount,nr_inodes=2m", "/dev/shm")
    shmguard = node.install_shmguard({"guard": {"mode": "observe"}})
    pid = shmguard.pid
    abuser = node.start_job(*program(abuse), uid=BOB, properties=["TasksMax=infinity"])
    abuser.wait_for_output("ready", 180)
    wait_for(lambda: told in shmguard.cli("status").stdout + shmguard.output, 90, what=told)

    job = start_job(node, holder("nccl-Ab3xQ9"), uid=ALICE)
    wait_for(lambda: shmguard.metric("shmguard_segments_created_total", family="nccl"))
    node.log_in_and_out(ALICE)
    purge = shmguard.wait_for_incident("ipc_purge", about(ALICE))
    assert purge["SHMGUARD_SEVERITY"] == "critical"
    assert job.workload in purge["MESSAGE"]

    peak = int(re.search(r"VmHWM:\s*(\d+) kB", node.read(f"/proc/{pid}/status"))[1]) * 1024
    print(f"peak memory: {peak >> 20} MiB")
    assert peak < int(node.unit_property("shmguard.service", "MemoryMax"))
    assert (shmguard.pid, shmguard.get("/healthz")[0]) == (pid, 200)
    assert "Traceback" not in abuser.output
    assert len(shmguard.incidents()) < 100
