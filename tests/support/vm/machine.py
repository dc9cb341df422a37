"""The virtual machine: booted for this run, or one that `make vm` keeps up."""

import fcntl
import io
import math
import os
import shlex
import socket
import subprocess
import tarfile
import time
from pathlib import Path

from support.cache import CHECKOUT
from support.host import SOURCES, USERS
from support.systemd_host import SystemdHost
from support.vm import container_images, disk
from support.vm.channel import Channel
from support.waiting import wait_for

# Emulation is about 20 times slower than this machine, and a busy machine slower again.
PATIENCE_SECONDS = 600

KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off no_timer_check tsc=reliable"
)
CLEAN = """
ls /run/systemd/transient | grep '[.]service$' | grep -v -e ^kube -e ^etcd |
    xargs --no-run-if-empty systemctl stop
rm -rf /etc/systemd/logind.conf.d /var/lib/systemd/linger/*
systemctl kill --kill-who=main --signal=HUP systemd-logind
systemctl reset-failed
find /dev/shm /dev/mqueue -mindepth 1 -delete
ipcrm --all
"""


def _qemu(files, sockets):
    return [
        *("qemu-system-x86_64", "-accel", "tcg", "-nodefaults", "-no-reboot"),
        # While the guest works, its clock counts instructions. So a busy host trips none of the
        # guest's timeouts, and periodic work cannot crowd out the rest. This needs a single CPU.
        *("-icount", "shift=0,sleep=on", "-smp", "1"),
        *("-m", "4G", "-nic", "none", "-display", "none"),
        *("-kernel", files / "kernel", "-initrd", files / "initrd", "-append", KERNEL_ARGUMENTS),
        *("-drive", f"file={files}/disk,format=raw,if=virtio,snapshot=on"),
        *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci"),
        *("-chardev", f"socket,id=agent,path={sockets}/agent,server=on,wait=off"),
        *("-device", "virtserialport,chardev=agent,name=harness"),
        *("-qmp", f"unix:{sockets}/monitor,server=on,wait=off"),
        *("-serial", f"file:{sockets}/console"),
    ]


class GuestPath:
    """As much of a Path as the harness needs."""

    def __init__(self, machine, path):
        self._machine, self._path = machine, path

    def exists(self):
        return self._machine.run("test", "-e", self._path, check=False).returncode == 0

    def read_text(self, **_):
        return self._machine.read(self._path)


class VirtualMachine(SystemdHost):
    """Like a Node, but it shares no file or process with the test: there is no `spawn` or `shm`."""

    patience = PATIENCE_SECONDS
    poll_interval = 2  # each look costs the guest its one CPU

    def __init__(self, kernel=disk.ROOT, *, root=disk.ROOT, attach=None):
        """`attach` is the `directory` of a machine that is already up."""
        self._images, self.directory = (kernel, root), attach and Path(attach)
        super().__init__()

    def run(self, *command, input="", check=True, timeout=PATIENCE_SECONDS, uid=0, env=None):  # noqa: A002
        """Run a command to its end, outside any login. Returns a CompletedProcess."""
        words = list(map(os.fsdecode, (w if isinstance(w, bytes) else str(w) for w in command)))
        settings = dict(env or {})
        if uid:
            name = USERS.get(uid, str(uid))
            settings = {"HOME": f"/home/{name}", "USER": name, **settings}
            words = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *words]
        if settings:
            words = ["env", *(f"{key}={value}" for key, value in settings.items()), *words]
        reply = self._channel.call(words, os.fsencode(input), timeout)
        status, output = reply["status"], (reply["stdout"] + reply["stderr"])[-4000:]
        if status is None:
            raise TimeoutError(f"waited {timeout} s for {shlex.join(words)}:\n{output}")
        if check and status:
            raise AssertionError(f"{shlex.join(words)} exited with {status}:\n{output}")
        return subprocess.CompletedProcess(command, status, reply["stdout"], reply["stderr"])

    def spawn(self, *command, **options):
        raise NotImplementedError("in the virtual machine, use start_job")

    def path(self, inside):
        return GuestPath(self, inside)

    def get(self, port, path, address="127.0.0.1"):
        url = f"http://{address}:{port}{path}"
        done = self.run("curl", "--silent", "--write-out", "%{http_code}", url, check=False)
        return (None, "") if done.returncode else (int(done.stdout[-3:]), done.stdout[:-3])

    def put(self, source, target):
        """Copy a file or directory of this machine into the guest."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(source, str(target))
        self.run("tar", "--extract", "--no-same-owner", "--directory=/", input=archive.getvalue())

    def clean(self):
        """End the jobs and logins of tests, and undo their usual changes."""
        self.sh(CLEAN)

    def let_go(self):
        """Pause the guest, so that it costs no CPU, and let the next run attach."""
        if not self._turn.closed:
            self._tell_qemu("stop")
            self._channel.close()
            self._turn.close()

    def wait_for_exit(self):
        wait_for(lambda: not self._qemu.running, math.inf, interval=1)

    def _start(self):
        if not self.directory:
            self._boot()
        elif not (self.directory / "agent").exists():
            raise FileNotFoundError(f"no virtual machine is up in {self.directory}: run `make vm`")
        self._take_turn()
        try:
            self.run("systemctl", "is-system-running", "--wait", check=False)
        except OSError as error:
            console = (self.directory / "console").read_text(errors="replace")
            raise RuntimeError(f"the guest is not up. Its console:\n{console[-4000:]}") from error
        self.run("date", f"--set=@{time.time()}")  # a paused guest's clock stands still
        self.run("install", "-d", "-m", "1777", self.scratch)
        self.put(CHECKOUT / "tests/jobs", SOURCES / "tests/jobs")
        self.put(container_images.programs() / "bin/work", "/usr/local/bin/work")

    def _boot(self):
        self.directory = self.scratch / "vm"
        self.directory.mkdir(mode=0o700)
        qemu = self._qemu = self._launch(_qemu(disk.boot_files(*self._images), self.directory))
        # QEMU opens the console after its sockets.
        self.wait_for(lambda: (self.directory / "console").exists() or not qemu.running, "QEMU")
        assert qemu.running, qemu.output

    def _take_turn(self):
        """Each run installs its own code, so runs that share a machine go one after another."""
        self._turn = open(self.directory / "turn", "w")  # noqa: SIM115
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        self._tell_qemu("cont")
        self._channel = Channel(self.directory / "agent")
        self.before_close.append(self.let_go)

    def _tell_qemu(self, command):
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.settimeout(PATIENCE_SECONDS)
            monitor.connect(str(self.directory / "monitor"))
            with monitor.makefile() as replies:
                for name in ("qmp_capabilities", command):
                    monitor.sendall(b'{"execute": "%s"}\n' % name.encode())
                    next(line for line in replies if line.startswith('{"return"'))
