"""What fails and goes on failing is tried again after a pause, never at once."""

import errno
import os
import resource
import socket
import threading
import time
from itertools import pairwise

import pytest

from shmguard.publish import servers
from shmguard.service import loop
from support.waiting import wait_for

PAUSE = 0.2


def fails(times):
    times.append(time.monotonic())
    raise OSError(errno.EMFILE, "Too many open files")


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def test_a_server_that_cannot_accept_waits_and_keeps_the_client(tmp_path):
    class Server(servers.BoundedServer):
        address_family = socket.AF_UNIX

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Server(str(tmp_path / "s"), None) as server, socket.socket(socket.AF_UNIX) as client:
        client.connect(str(tmp_path / "s"))
        began = time.monotonic()
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            with pytest.raises(OSError, match="Too many open files"):
                server.get_request()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert time.monotonic() - began >= PAUSE
        server.get_request()[0].close()


def test_a_descriptor_whose_read_keeps_failing():
    events, times, fd = loop.Loop(loop.Parts({})), [], os.eventfd(1)

    def drain():
        if len(times) < 3:
            fails(times)
        events.stop()
        return 0.0

    events.on_readable("events", fd, drain)
    events.timer("loop", lambda: 3600)
    events.run()
    os.close(fd)
    assert gaps(times)[-1] >= PAUSE
    assert events.parts.up["events"]


def test_a_worker_that_is_woken_while_it_keeps_failing():
    times, worked = [], threading.Event()

    def step():
        if len(times) < 3:
            worker.wake(urgent=True)
            fails(times)
        worked.set()
        return 3600

    worker = loop.Worker(loop.Parts({}), "census", step)
    worker.start()
    wait_for(worked.is_set)
    assert min(gaps(times)) >= PAUSE
