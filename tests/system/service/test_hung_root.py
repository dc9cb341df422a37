"""A container whose root filesystem hangs, as one on squashfuse or fuse-overlayfs can."""

import pytest

from support.daemon import Daemon
from support.host import job
from support.puppet import MIB, Puppet, by_scope, docker, private_shm
from support.waiting import wait_for

SICK, HEALTHY = (f"container:{digit * 12}" for digit in "12")
# The search for stuck exits reads the C library of whoever holds a segment.
MAP_LIBC = (
    "fd = os.open('/libc.so.6', os.O_RDONLY); "
    "code = mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)"
)


class FuseRoot:
    def __init__(self, box, path):
        self._box, self._path, self._modes = box, path, 0
        self._server = box.spawn(*job("fuse_root", path))
        box.before_close.append(self._server.kill)
        self._server.wait_for_output("mounted")

    def set(self, mode):
        self._modes += 1
        self._server.send(mode)
        self._server.wait_for_output(f"mode {self._modes};")

    def container(self, cgroup, *lines):
        script = f'mount -t tmpfs -o size=100m shm {self._path}/dev/shm; exec "$@"'
        prefix = "unshare", "--mount", "sh", "-ec", script, "sh"
        chroot = f"os.chroot('{self._path}')"
        return Puppet(self._box, chroot, *lines, prefix=prefix, cgroup=cgroup)


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(size="64m", pid_namespace=True)


def blind_spots(daemon):
    return " ".join(daemon.cli_json("status")["blind_spots"])


def used(daemon, scope):
    return daemon.metric("shmguard_mount_used_bytes", scope=scope)


def wait_until_watched(daemon, size):
    """The loop gives even a healthy FUSE server only 0.1 s, and then tries again later."""
    wait_for(lambda: used(daemon, SICK) == size and "not answer" not in blind_spots(daemon))


@pytest.mark.parametrize("hang", ["ignore", "take"])
def test_all_else_is_watched_and_the_daemon_can_be_replaced(box, hang):
    root = FuseRoot(box, "/run/root")
    sick = root.container(docker(1), "held = hold('data', MIB)", MAP_LIBC)
    daemon = Daemon(box, path=None)
    wait_until_watched(daemon, MIB)

    root.set(hang)
    wait_for(lambda: f"how full /dev/shm of {SICK}" in blind_spots(daemon))
    assert f"the segments in /dev/shm of {SICK}" in blind_spots(daemon)
    Puppet(box, "hold('weights', 63 * MIB)")
    assert daemon.wait_for_incident("space_low")["scope"] == "host"
    Puppet(box, "hold('batch', 2 * MIB)", prefix=private_shm(), cgroup=docker(2))
    wait_for(lambda: used(daemon, HEALTHY) == 2 * MIB)
    assert by_scope(daemon.cli_json("status"))[HEALTHY]["bytes"]["held"] == 2 * MIB

    daemon.cli_json("peaks")  # which waits for the history's writer
    daemon.kill()
    daemon.start()  # with the same port, socket and history
    assert daemon.cli_json("events", "--kind=space_low")
    assert "their root filesystem does not answer" in blind_spots(daemon)

    root.set("answer")
    sick.do("hold('more', MIB)")
    wait_for(lambda: used(daemon, SICK) == 2 * MIB)
    wait_for(lambda: "not answer" not in blind_spots(daemon))
    daemon.stop()
    wait_for(lambda: not box.pids("shmguard"), what="both daemons' helpers to end")


def test_a_mount_is_watched_again_when_its_root_answers_again(box):
    root = FuseRoot(box, "/run/root")
    sick = root.container(docker(1), "shm = os.open('/dev/shm', os.O_PATH)")
    daemon = Daemon(box, path=None, backend="inotify")
    wait_until_watched(daemon, 0)
    root.set("take")
    wait_for(lambda: "how full" in blind_spots(daemon))
    sick.do("os.mkdir('made-meanwhile', dir_fd=shm)", "os.mknod('nccl-Ab3xQ9', dir_fd=shm)")
    wait_for(lambda: daemon.metric("shmguard_segments_created_total", family="nccl"))

    root.set("answer")
    wait_for(lambda: SICK not in blind_spots(daemon))

    # A name that is there before its directory is followed passes for an old one.
    def directory_is_followed():
        sick.do("leave('made-meanwhile/file', 0); unlink('made-meanwhile/file')")
        return daemon.metric("shmguard_segments_created_total", family="other")

    wait_for(directory_is_followed)
    sick.do("hold('made-meanwhile/weights', MIB)")
    wait_for(lambda: used(daemon, SICK) == MIB)


def test_an_ordinary_container_needs_no_helper_under_the_unit(node):
    """Mounts elsewhere on the machine can make the daemon ask a helper, so this one is useless."""
    shmguard = node.install_shmguard({}, start=False)
    helper = node.path("/usr/lib/python3/dist-packages/shmguard/linux/helper_process.py")
    helper.write_text(f"assert __name__ != '__main__'\n{helper.read_text()}")
    shmguard.start()
    fill = "fallocate -l 1M /dev/shm/data; exec sleep infinity"
    scope = node.start_job(*private_shm(), "sh", "-c", fill, uid=0).workload
    wait_for(lambda: used(shmguard, scope) == MIB, what=lambda: shmguard.output)
    wait_for(lambda: [one["name"] for one in shmguard.cli_json("ls")] == ["data"])
