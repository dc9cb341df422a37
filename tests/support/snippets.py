"""Small Python programs that stay alive after their last line, as a job would."""

import json
import textwrap

from support.host import python

PRELUDE = "import ctypes, mmap, os, signal, sys, time\nos.chdir('/dev/shm')\n"
EPILOGUE = "\nos.chdir('/')\nprint('ready', flush=True)\nsignal.pause()\n"
ASK = """
import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); s.sendall(sys.argv[2].encode() + b"\\n")
print(s.makefile().read())
"""


def program(code):
    return python("-c", PRELUDE + textwrap.dedent(code) + EPILOGUE)


def holder(*names):
    """A program that makes these segments and keeps them open."""
    return program(f"os.umask(0o077); files = [open(name, 'w+b') for name in {names!r}]")


def leaver(name, size):
    """A program that makes a segment as a library does, and ends."""
    made = f"os.open('/dev/shm/{name}', os.O_RDWR | os.O_CREAT, 0o600)"
    return python("-c", f"import os; os.posix_fallocate({made}, 0, {size})")


def request_line(request):
    from shmguard.publish import protocol  # here, as a benchmark's other revision may lack it

    return json.dumps(protocol.wrap(request)).encode() + b"\n"


def asker(socket, request):
    """A program that sends the daemon one request, prints the answer as it comes, and ends."""
    return python("-c", ASK, socket, request_line(request).decode().rstrip())


def start(host, command, **options):
    process = host.spawn(*command, **options)
    process.wait_for_output("ready")
    return process


def start_job(node, command, **options):
    started = node.start_job(*command, **options)
    started.wait_for_output("ready")
    return started
