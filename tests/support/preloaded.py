"""Starts shmguard in a sandbox as a fork of a process that has imported it.

Imports are most of the CPU that a command or a short-lived daemon takes. All else is as after an
exec, but for the command line that /proc shows.
"""

import contextlib
import json
import os
import socket
import subprocess

from support.cache import SYSTEM_PYTHON
from support.host import HARNESS, SOURCES, job_file


class Preloaded:
    def __init__(self, home):
        """`home` is a sandbox of its own, where its modules have the paths that all others see."""
        self._socket = home.scratch / "preloaded"
        libraries = {"PYTHONPATH": f"{SOURCES}/daemon:{HARNESS}/venv"}
        server = home.spawn(SYSTEM_PYTHON, "-P", job_file("preloaded"), self._socket, env=libraries)
        server.wait_for_output("ready", 120)

    def start(self, arguments, *, env, stdin, stdout, stderr, namespaces, **place):
        """As `subprocess.Popen`. `namespaces` are files in /proc, with any pid namespace last."""
        own_pids = namespaces[-1].endswith("/pid")
        order = {"arguments": list(map(os.fsdecode, arguments)), "env": env, "own_pids": own_pids}
        connection, to_stdin = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), None
        connection.connect(str(self._socket))
        with contextlib.ExitStack() as stack:
            if stdin == subprocess.PIPE:
                reading, writing = os.pipe()
                stdin, to_stdin = stack.enter_context(open(reading)), open(writing, "wb")  # noqa: SIM115
            files = [stdin, stdout, stderr, *(stack.enter_context(open(n)) for n in namespaces)]
            message = json.dumps(order | place).encode()
            socket.send_fds(connection, [message], [file.fileno() for file in files])
        return Fork(connection, to_stdin)


class Fork:
    """What `Process` uses of a Popen. In a pid namespace `pid` is the parent's, as nsenter's is."""

    def __init__(self, connection, stdin):
        self._connection, self.stdin, self._status = connection, stdin, None
        self.pid = int(connection.recv(16))

    def poll(self):
        if self._status is None:
            with contextlib.suppress(BlockingIOError):
                self._status = int(self._connection.recv(16, socket.MSG_DONTWAIT))
                self._connection.close()
        return self._status
