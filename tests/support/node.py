"""Debian 12 with real systemd, logind, journald and D-Bus, booted on a throw-away overlay."""

import contextlib
import ctypes
import os
import socket
from concurrent.futures import ThreadPoolExecutor

from support import images, trio_library
from support.cache import cached
from support.daemon import Service
from support.enclosure import members
from support.host import USERS, read_only_binds
from support.systemd_host import SystemdHost
from support.waiting import wait_for

CLONE_NEWNET = 0x40000000
BOOT_SECONDS = 90

# All that the node writes lies on this private tmpfs, nspawn's own files under /run included.
BOOT = """
options=$1; shift
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/root /run/upper /run/work
mount -t overlay overlay -o "$options" /run/root
exec systemd-nspawn --directory=/run/root --machine=node --boot --register=no --keep-unit \\
    --private-network --console=passive --link-journal=no --resolv-conf=off --capability=all \\
    --system-call-filter='fanotify_init fanotify_mark' "$@"
"""
# The kernel is this machine's, so the node must load no module. The rest would only slow the boot.
MASKED = """
systemd-modules-load.service modprobe@.service systemd-sysctl.service systemd-remount-fs.service
dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount sys-fs-fuse-connections.mount
e2scrub_reap.service console-getty.service systemd-update-utmp.service
systemd-update-utmp-runlevel.service timers.target
"""
SET_UP = "\n".join(
    [
        *(f"useradd --create-home --shell /bin/bash -u {uid} {USERS[uid]}" for uid in USERS),
        *(f"ln -sf /dev/null /etc/systemd/system/{unit}" for unit in MASKED.split()),
        "printf '[Login]\\nUserStopDelaySec=1\\n' |",
        "    install -D -m 644 /dev/stdin /usr/lib/systemd/logind.conf.d/00-test-node.conf",
    ]
)


def _layers(image):
    below = images.layers(image)
    if images.layers("default")[0] in below:
        below.insert(0, trio_library.layer())

    def set_up(directory):
        images.run_in_layer(directory, below, "sh", "-ec", SET_UP)

    return [cached("node", (below, SET_UP), set_up), *below]


class Node(SystemdHost):
    _namespaces = ("--mount", "--ipc", "--pid", "--net", "--uts", "--cgroup")
    _cgroup_root = "payload/"  # where nspawn puts the node
    _default_cgroup = "harness"

    def __init__(self, image="default", *, binds=None, freezer=False, cgroup_v2=False):
        """`binds` maps paths in the node to files or directories of this machine, read-only.

        With `freezer`, the node's view of the v1 freezer hierarchy is a subtree of its own.
        With `cgroup_v2`, it sees only the unified hierarchy, whatever this machine has.
        """
        self._freezer = freezer
        self._settings = ["SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1"] if cgroup_v2 else []
        self._layers = _layers(image)
        self._binds = {**read_only_binds(), **(binds or {})}
        super().__init__()

    def install_shmguard(self, config=None, *, start=True):
        """`config` is a mapping or YAML text, and replaces the packaged file."""
        service = Service(self)
        service.install(config)
        if start:
            service.start()
        return service

    def surely_runs(self, pid):
        with contextlib.suppress(OSError):
            os.readlink(self.path(f"/proc/{pid}/exe"))  # which a zombie lacks
            return True
        return False

    def _start(self):
        if self._freezer:
            self._enclosure.add_freezer()
        overlay = images.overlay_options(self._layers, "/run/upper", "/run/work")
        binds = [f"--bind-ro={source}:{target}" for target, source in self._binds.items()]
        nspawn = self._launch(
            [
                *("env", *self._settings),
                "unshare",
                "--mount",
                "sh",
                "-ec",
                BOOT,
                "sh",
                overlay,
                *binds,
                f"--bind={self.scratch}",
            ]
        )
        init_scope = self._enclosure.cgroups("payload/init.scope")[0]

        def bus_is_up():
            assert nspawn.running, f"the node did not boot:\n{nspawn.output}"
            self.init_pid = next(filter(_is_init, members(init_scope)), None)
            return self.init_pid and self.path("/run/dbus/system_bus_socket").exists()

        wait_for(bus_is_up, BOOT_SECONDS, what=lambda: f"the node to boot:\n{nspawn.output}")
        self.sh(
            "systemctl is-system-running --wait || { systemctl --failed; exit 1; }",
            timeout=BOOT_SECONDS,
        )

    def _socket(self):
        # A socket stays in the network namespace of the thread that made it.
        def make():
            with open(f"/proc/{self.init_pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()


def _is_init(pid):
    try:
        with open(f"/proc/{pid}/status") as status:
            return any(line.startswith("NSpid:") and line.endswith("\t1\n") for line in status)
    except (FileNotFoundError, ProcessLookupError):
        return False
