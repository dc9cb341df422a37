"""No number or owner that a user chooses stops the history, the metrics, a command or the watch."""

import pytest

from support.daemon import Daemon
from support.host import ALICE, BOB
from support.puppet import Puppet, as_user, slurm
from support.snippets import asker
from support.waiting import wait_for

EIB, LAST_ID = 2**60, 2**32 - 2
# struct semid_ds, shmid_ds and msqid_ds all begin with the key, the uid and the gid.
IPC_CHOWN = "owner = lambda uid: (ctypes.c_uint * 64)(0, uid, uid, 0, 0, 0o666)"


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(size="16m", pid_namespace=True)


def assert_all_works(daemon):
    """A full /dev/shm is reported and stored, and each command answers."""
    Puppet(daemon.host, "hold('weights', 15 * MIB)", cgroup=slurm(9))
    reported = daemon.wait_for_incident("space_low", lambda one: one["scope"] == "host")
    for command in ("peaks", "status", "ls", "top", "events", "reap"):
        daemon.cli(command, check=True)
    assert [daemon.get(path)[0] for path in ("/", "/metrics", "/healthz")] == [200] * 3
    daemon.stop()
    assert [one for one in daemon.logs() if one["level"] == "error"] == []
    stored = daemon.cli_json("events", "--state-dir", daemon.state_dir)
    assert reported["id"] in [one["id"] for one in stored]


def test_a_users_mount_of_nine_exbibytes(box):
    daemon = Daemon(box, path=None)
    mount = as_user(BOB, "mount -t tmpfs -o size=9E shm /dev/shm")
    job = Puppet(box, "hold('data', 4096)", prefix=mount, cgroup=slurm(1))
    wait_for(lambda: daemon.metric("shmguard_mount_size_bytes", scope="slurm:1") == 9 * EIB)
    assert "9.0 EiB" in daemon.cli("status").stdout
    wait_for(lambda: {one["size"] for one in daemon.cli_json("peaks")} == {9 * EIB})
    job.kill()
    assert daemon.cli_json("explain", "1")["job"]["size_bytes"] == 9 * EIB
    assert_all_works(daemon)


def test_a_semaphore_that_changes_hands(box):
    daemon = Daemon(box, path=None)
    job = Puppet(box, IPC_CHOWN, "first = libc.semget(0, 1, 0o1666)", cgroup=slurm(1))

    def wait_for_a_look():
        """`notify` waits for one when its job has failed."""
        ask = {"op": "notices", "names": [], "uid": 0, "failed": True}
        assert '"end"' in box.run(*asker(daemon.socket, ask)).stdout

    for uid in (BOB, LAST_ID, ALICE):
        wait_for_a_look()
        job.do(f"assert libc.semctl(first, 0, 1, owner({uid})) == 0")
    wait_for_a_look()
    assert_all_works(daemon)


def test_the_ends_of_every_range_at_once(box, backend):
    daemon = Daemon(box, path=None, backend=backend)
    files = (
        "[hold(f'sparse{n}', 2**63 - 1, sparse=True) for n in range(3)]",
        "os.write(hold('sparse0'), b'x')",
        "[leave(name) for name in ('psm_0000000a', 'psm_0000000b', f'torch_{10**200}_1_1')]",
        "os.utime('/dev/shm/psm_0000000a', (2**63 - 1,) * 2)",
        "os.utime('/dev/shm/psm_0000000b', (-(2**63),) * 2)",
    )
    mounts = (
        f"nr_blocks={2**63 - 1},nr_inodes={2**53}",
        "size=1,nr_inodes=9",
        "size=0,nr_inodes=0",
    )
    for number, options in enumerate(mounts):
        mount = as_user(BOB, f"mount -t tmpfs -o {options} shm /dev/shm")
        Puppet(
            box, *files[: 2 if number == 1 else None], prefix=mount, cgroup=slurm(10**99 + number)
        )
    objects = (
        "shm = libc.shmget(-(2**31), ctypes.c_size_t(2**62), 0o11666)",  # with SHM_NORESERVE
        f"assert libc.shmctl(shm, 1, owner({LAST_ID})) == 0",
        f"assert libc.msgctl(libc.msgget(-1, 0o1666), 1, owner({LAST_ID})) == 0",
    )
    left = Puppet(box, IPC_CHOWN, *files, *objects, uid=LAST_ID, cgroup=slurm(2**64))
    wait_for(lambda: daemon.metric("shmguard_mounts_watched") == 4)
    assert {one["uid"] for one in daemon.cli_json("ls")} == {BOB, LAST_ID}
    left.kill()
    for seconds in (2**62, -(2**62)):
        box.sh(f"echo 'Bus error' > /dev/shm/log; touch -d @{seconds // 2**16} /dev/shm/log")
        assert daemon.cli_json("explain", "--file", "/dev/shm/log")["line"] == "Bus error"
    daemon.cli("explain", f"torch_{10**200}_1_1", check=True)
    daemon.cli("explain", str(2**64), check=True)
    assert_all_works(daemon)


def test_a_damaged_byte_costs_its_incident_and_is_counted(box):
    daemon = Daemon(box)
    for name in ("first", "second"):
        Puppet(box, f"hold('{name}')", cgroup=slurm(1))
        Puppet(box, f"unlink('{name}')", uid=0)
        daemon.wait_for_incident("foreign_unlink", lambda one, n=name: one["segments"] == [n])
    assert daemon.metric("shmguard_history_damaged_rows") == 0
    daemon.stop()
    file = daemon.state_dir / "history.db"
    file.write_bytes(file.read_bytes().replace(b'["first"]', b'["f\xffrst"]'))
    without_daemon = daemon.cli_json("events", "--state-dir", daemon.state_dir)
    assert [one["segments"] for one in without_daemon] == [["second"]]
    daemon.start()
    wait_for(lambda: daemon.metric("shmguard_history_damaged_rows") == 1)
    assert daemon.cli_json("events") == without_daemon
    assert daemon.cli_json("explain", "second")["confirmed"]
    assert daemon.metric("shmguard_history_damaged_rows") == 1
