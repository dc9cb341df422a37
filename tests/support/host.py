"""What a Node and a Sandbox share: a place to run commands that is not this machine."""

import http.client
import os
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

from support import debian, job_libraries
from support.cache import CHECKOUT, SOURCE, SYSTEM_PYTHON
from support.enclosure import Enclosure, members
from support.process import Process
from support.waiting import TIMEOUT_SECONDS

ALICE, BOB, CAROL = 1500, 1501, 1502
USERS = {ALICE: "alice", BOB: "bob", CAROL: "carol"}

# Inside a host. The checkout itself may lie in a directory that the test users cannot enter.
HARNESS = Path("/run/harness")
SOURCES = HARNESS / "checkout"
JOB_LIBRARIES = HARNESS / "libraries"
UNPACKED = HARNESS / "unpacked"
# The first line of a script that imports shmguard in a sandbox.
FIND_SHMGUARD = f"import sys; sys.path[:0] = ['{SOURCES}/daemon', '{HARNESS}/venv']\n"

SEARCH_PATH = f"{HARNESS}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def python(*arguments):
    """The command line of a Python that can import torch, numpy and joblib."""
    settings = (f"PYTHONPATH={JOB_LIBRARIES}", "OMP_NUM_THREADS=1")
    return ["env", *settings, SYSTEM_PYTHON, "-u", *arguments]


def job_file(name):
    return SOURCES / f"tests/jobs/{name}.py"


def job(name, *arguments):
    """The command line of tests/jobs/NAME.py."""
    return python(job_file(name), *arguments)


def read_only_binds():
    """Where things appear inside a host, and where they come from."""
    binds = {JOB_LIBRARIES: job_libraries.site_packages(), UNPACKED: debian.unpacked()}
    # One by one, because the checkout's top directory can be closed to other users too.
    for directory in CHECKOUT.iterdir():
        if directory.is_dir() and not directory.name.startswith("."):
            binds[SOURCES / directory.name] = directory
    return binds | {SOURCES / name: SOURCE / name for name in ("config", "daemon", "systemd")}


def launcher(*search_path):
    """The text of an executable `shmguard`."""
    return (
        f"#!{SYSTEM_PYTHON}\nimport sys\nsys.path[:0] = {list(map(str, search_path))}\n"
        "from shmguard.cli import main\nsys.exit(main())\n"
    )


def free_port():
    """Left in TIME_WAIT, so that for a minute the kernel gives it to no other test."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()),
    ):
        server.accept()[0].close()
        return server.getsockname()[1]


class Host:
    """A subclass starts a process in new namespaces in `_start` and sets `init_pid` to it."""

    _namespaces = ()
    _cgroup_root = ""
    _default_cgroup = ""

    def __init__(self):
        self._enclosure = Enclosure()
        self._processes = []
        self.scratch = self._enclosure.scratch  # the same path inside, and writable by anyone
        self.before_close = []
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        try:
            while self.before_close:
                self.before_close.pop()()
        finally:
            self._enclosure.close()
            for process in self._processes:
                process.close_stdin()
                process.wait()

    def path(self, inside):
        """The test's own way to a file. An absolute symlink on the way would lead back out."""
        return Path(f"/proc/{self.init_pid}/root/{inside}")

    @property
    def shm(self):
        return self.path("/dev/shm")

    def pids(self, cgroup):
        """The processes in a named cgroup, as the test sees them."""
        return members(self._enclosure.cgroups(self._cgroup_root + cgroup)[0])

    def spawn(self, *command, uid=0, cgroup=None, env=None, stdin=subprocess.PIPE):
        """Start a command, in a POSIX session of its own and optionally in a named cgroup."""
        forks = "--pid" in self._namespaces
        enter = ["nsenter", f"--target={self.init_pid}", *self._namespaces]
        if forks:
            enter.append("setsid")  # nsenter's own session has no number in the pid namespace
        if uid:
            enter += ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        settings = self._home(uid) | (env or {})
        enter += ["env", *(f"{key}={value}" for key, value in settings.items())]
        place = self._cgroup_root + (cgroup or self._default_cgroup)
        return self._launch([*enter, *command], place, forks=forks, stdin=stdin)

    def run(self, *command, input="", check=True, timeout=60, **options):  # noqa: A002
        """Run a command to its end, with the options of `spawn`. Returns a CompletedProcess."""
        with tempfile.TemporaryFile() as stdin:
            stdin.write(os.fsencode(input))
            stdin.seek(0)
            process = self.spawn(*command, stdin=stdin, **options)
        status = process.wait(timeout)
        if check and status:
            shown = shlex.join(map(str, command))
            raise AssertionError(f"{shown} exited with {status}:\n{process.output[-4000:]}")
        return subprocess.CompletedProcess(command, status, process.stdout, process.stderr)

    def move(self, process, cgroup):
        self._enclosure.move(process.host_pid, cgroup)

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def write(self, path, content, *, mode=0o644, uid=0):
        script = 'mkdir -p "$(dirname "$1")"; cat > "$1"; chmod "$2" "$1"'
        self.run("sh", "-ec", script, "sh", path, f"{mode:o}", input=content, uid=uid)

    def read(self, path):
        return self.run("cat", path).stdout

    def get(self, port, path):
        """The status and body of a GET on this host's loopback; (None, "") if nobody listens."""
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.sock = self._socket()
        try:
            connection.sock.settimeout(TIMEOUT_SECONDS)
            connection.sock.connect(("127.0.0.1", port))
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return None, ""
        finally:
            connection.close()

    def _socket(self):
        return socket.socket()

    def _home(self, uid):
        name = USERS.get(uid, str(uid)) if uid else "root"
        return {"HOME": str(self.scratch / name), "USER": name}

    def _launch(self, command, cgroup="", **options):
        return self._start_process([*self._enclosure.joining(cgroup), *command], {}, **options)

    def _start_process(self, arguments, env, **options):
        process = Process(
            [word if isinstance(word, bytes) else str(word) for word in arguments],
            directory=self.scratch,
            env={"PATH": SEARCH_PATH, "LANG": "C.UTF-8", **env},
            **options,
        )
        self._processes.append(process)
        return process
