"""Real containers in a Sandbox, which keeps podman's storage and its lock in /dev/shm private."""

import itertools
import shlex
from functools import partial
from pathlib import Path

from support.enclosure import CGROUP_FS, hierarchies, remove_cgroup
from support.host import HARNESS
from support.waiting import wait_for

ROOTFS = "/run/rootfs"
IMAGE = "localhost/torch:2"
_SETTINGS = (
    *("--storage-driver=vfs", "--cgroup-manager=cgroupfs"),
    *("--events-backend=none", "--runtime=runc"),
)
PODMAN = (
    *("podman", "--root=/run/podman/root", "--runroot=/run/podman/run", "--tmpdir=/run/podman/tmp"),
    *(*_SETTINGS, "--network-config-dir=/run/podman/networks"),
)
_LIMITS = ("--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096")
_VOLUMES = ("--volume=/usr:/usr:ro", f"--volume={HARNESS}:{HARNESS}:ro")
# A relative parent keeps the container below the caller's cgroups, and so within their limits.
RUN = (
    *("run", "--rm", "--interactive", "--network=none", "--cgroup-parent=.", "--cgroups=no-conmon"),
    *_LIMITS,
    *_VOLUMES,
)


def confine_controllers(sandbox):
    """With cgroup v1, --cgroups=split starts at each controller's root, past the caller's limits.

    So the sandbox gets a cgroup below the caller's as that root.
    """
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, own = line.split(":", 2)
        if controller and not controller.startswith("name="):
            cgroup = Path(f"{CGROUP_FS}/{controller}{own}/{sandbox.scratch.name}-split")
            cgroup.mkdir()
            sandbox.before_close.insert(0, partial(remove_cgroup, cgroup))
            for name in ("cpuset.cpus", "cpuset.mems") if controller == "cpuset" else ():
                (cgroup / name).write_text((cgroup.parent / name).read_text())
            sandbox.run("mount", "--bind", cgroup, CGROUP_FS / controller)


class Podman:
    def __init__(self, sandbox):
        self._sandbox, self._numbers = sandbox, itertools.count()
        self._image = ("--rootfs", ROOTFS)
        sandbox.sh(f"""
            mount -t tmpfs tmpfs /var/lib
            mkdir -p {ROOTFS}/usr {ROOTFS}/etc {ROOTFS}/tmp
            for directory in bin sbin lib lib64; do ln -s usr/$directory {ROOTFS}/$directory; done
        """)
        sandbox.before_close.append(lambda: sandbox.run(*PODMAN, "rm", "-af", "--time=0"))

    def import_image(self, podman=PODMAN, **options):
        self._sandbox.sh(f"tar -C {ROOTFS} -c . | {shlex.join(podman)} import - {IMAGE}", **options)
        self._image = (IMAGE,)

    def prefix(self, *options):
        """Put a command after it. `id` and `scope` then name that container."""
        self._id_file = self._sandbox.scratch / f"container{next(self._numbers)}"
        return (*PODMAN, *RUN, f"--cidfile={self._id_file}", *options, *self._image)

    def split_prefix(self, *options):
        """As Quadlet runs it: conmon and the container each get a cgroup below the caller's.

        Call `confine_controllers` first.
        """
        # runc cannot show the container such a confined controller.
        words = self.prefix(*options, "--cgroups=split", f"--tmpfs={CGROUP_FS}")
        return tuple(w for w in words if w not in ("--cgroup-parent=.", "--cgroups=no-conmon"))

    def id(self):
        return wait_for(lambda: self._id_file.exists() and self._id_file.read_text())

    def scope(self):
        return f"container:{self.id()[:12]}"

    def _rootless(self, uid):
        """The user's podman, and its `run`."""
        runtime_dir = f"/run/user/{uid}"
        self._sandbox.run("install", "-d", f"--owner={uid}", runtime_dir)
        podman = ("env", f"XDG_RUNTIME_DIR={runtime_dir}", f"HOME={runtime_dir}", "podman")
        podman += _SETTINGS
        self.import_image(podman, uid=uid)
        return podman, (*podman, "run", "--network=none", *_LIMITS, *_VOLUMES)

    def rootless_run(self, uid):
        """For root. With no systemd of the user's, the container stays in the caller's cgroups."""
        user = "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"
        return *user, *self._rootless(uid)[1], "--rm", "--interactive"

    def start_rootless(self, name, uid):
        """An idle container, moved to where a user's systemd would put it. Returns its store."""
        box, (podman, run) = self._sandbox, self._rootless(uid)
        box.run(*run, "--detach", f"--name={name}", IMAGE, "sleep", "600", uid=uid)
        inspect = ("inspect", "--format={{.Id}} {{.State.Pid}}", name)
        identifier, pid = box.run(*podman, *inspect, uid=uid).stdout.split()
        for hierarchy in hierarchies():
            cgroup = hierarchy / box.scratch.name / f"user@{uid}.service/libpod-{identifier}.scope"
            box.sh(f"mkdir -p {cgroup}; echo {pid} > {cgroup}/cgroup.procs")
        return f"/run/user/{uid}/.local/share/containers/storage/vfs-containers"
