"""Imports shmguard once, and forks to run it for each client. See support/preloaded.py."""

import ctypes
import gc
import json
import os
import pkgutil
import signal
import socket
import sys
from importlib import import_module
from pathlib import Path

import shmguard
from shmguard import cli, paths

PR_SET_DUMPABLE, PR_SET_NAME = 4, 15
libc = ctypes.CDLL(None, use_errno=True)


def enter(namespace):
    if libc.setns(namespace, 0):
        raise OSError(ctypes.get_errno(), "setns")
    os.close(namespace)


def become(order, streams, namespaces):
    """What nsenter, setpriv and env do for any other command."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for cgroup in order["cgroups"]:
        Path(cgroup, "cgroup.procs").write_text("0")
    for namespace in namespaces:
        enter(namespace)
    os.setsid()
    if uid := order["uid"]:
        os.setgroups([])
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        libc.prctl(PR_SET_DUMPABLE, 1)  # as after an exec
    libc.prctl(PR_SET_NAME, b"shmguard")
    os.environ.clear()
    os.environ.update(order["env"])
    sys.argv = order["arguments"]


def run_for(client):
    """Returns in the process that is to be shmguard. Its parent stays to tell how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    message, fds, _, _ = socket.recv_fds(client, 2**17, 6)
    order, streams, namespaces = json.loads(message), fds[:3], fds[3:]
    if order["own_pids"]:
        # All of them now, or the daemon there would see a child with this process's /dev/shm.
        while namespaces:
            enter(namespaces.pop())
    if (child := os.fork()) == 0:
        client.close()
        return become(order, streams, namespaces)
    for fd in (*streams, *namespaces):
        os.close(fd)
    try:
        client.send(b"%d" % (os.getpid() if order["own_pids"] else child))
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)


def serve(path):
    for module in pkgutil.walk_packages(shmguard.__path__, "shmguard."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    import_module("elftools.elf.elffile")
    paths.read_data("kinds.yaml")
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(path)
        server.listen()
        print("ready", flush=True)
        while True:
            client, _ = server.accept()
            if os.fork() == 0:
                break
            client.close()
    run_for(client)


serve(sys.argv[1])
sys.exit(cli.main())
