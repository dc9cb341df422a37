"""A command running in the background. Its output goes to files, so it never blocks on a pipe."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from support.waiting import TIMEOUT_SECONDS, wait_for

POPEN = functools.partial(subprocess.Popen, cwd="/", umask=0o022, start_new_session=True)


def children(pid):
    try:
        return [
            int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        ]
    except (FileNotFoundError, ProcessLookupError):
        return []


class Running:
    """What a Process and a node's Job share. They supply `output` and `running`."""

    def wait_for_output(self, text, timeout=TIMEOUT_SECONDS):
        wait_for(
            lambda: text in self.output or not self.running,
            timeout,
            what=lambda: f"{text!r} in:\n{self.output[-4000:]}",
        )
        assert text in self.output, f"ended without printing {text!r}:\n{self.output[-4000:]}"

    def wait(self, timeout=TIMEOUT_SECONDS):
        """Return the exit status."""
        wait_for(
            lambda: not self.running,
            timeout,
            what=lambda: f"the end of a process that printed:\n{self.output[-4000:]}",
            interval=0.01,
        )
        return self.returncode


class Process(Running):
    def __init__(self, command, *, directory, env, forks=False, stdin=subprocess.PIPE, start=POPEN):
        """`forks` says that the real command is the child of `command`, as under nsenter --pid."""
        self._forks = forks
        self._stdout, self._stderr = (
            Path(tempfile.mkdtemp(dir=directory), "text") for _ in range(2)
        )
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self._popen = start(command, env=env, stdin=stdin, stdout=stdout, stderr=stderr)

    @property
    def host_pid(self):
        """The pid as the test sees it."""
        if not self._forks:
            return self._popen.pid
        wait_for(lambda: children(self._popen.pid) or not self.running, interval=0.005)
        for child in children(self._popen.pid):
            return child
        raise ProcessLookupError(f"the process has ended:\n{self.output}")

    @property
    def pid(self):
        """The pid as a daemon beside it sees it. In a pid namespace, ask while it runs."""
        if not self._forks:
            return self._popen.pid
        status = Path(f"/proc/{self.host_pid}/status").read_text()
        return int(status.partition("NSpid:")[2].splitlines()[0].split()[-1])

    @property
    def stdout(self):
        return self._stdout.read_bytes().decode(errors="surrogateescape")

    @property
    def stderr(self):
        return self._stderr.read_bytes().decode(errors="surrogateescape")

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    def send(self, line=""):
        self._popen.stdin.write(os.fsencode(line + "\n"))
        self._popen.stdin.flush()

    def close_stdin(self):
        if self._popen.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._popen.stdin.close()

    def signal(self, number):
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.host_pid, number)

    def stop(self, timeout=TIMEOUT_SECONDS):
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()
