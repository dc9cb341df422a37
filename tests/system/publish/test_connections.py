"""Idle, slow, greedy and oversized clients, on the HTTP port and the query socket alike."""

import contextlib
import json
import os
import resource
import socket
import threading

import pytest

from shmguard.service import query_socket, web
from shmguard.service.clients import Server
from support.daemon import Daemon
from support.host import ALICE, FIND_SHMGUARD, python
from support.snippets import request_line

CLIENTS = 1000


@pytest.fixture
def daemon(sandbox):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return Daemon(sandbox)


def to_port(daemon):
    return socket.create_connection(("127.0.0.1", daemon.port), 30)


def to_socket(daemon):
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(daemon.socket))
    client.settimeout(30)
    return client


def assert_answers(daemon):
    assert "shmguard_build_info" in daemon.exposition()
    for uid in (0, ALICE):
        assert daemon.cli_json("status", uid=uid)["daemon"]
    assert [one for one in daemon.logs() if one["level"] == "error"] == []


def test_a_thousand_idle_or_slow_clients_on_each(daemon):
    with contextlib.ExitStack() as stack:
        for connect in (to_port, to_socket):
            for sent in (b"", b"GET /met") * (CLIENTS // 2):
                with contextlib.suppress(ConnectionError):
                    stack.enter_context(connect(daemon)).sendall(sent)
        assert_answers(daemon)
        assert len(os.listdir(f"/proc/{daemon.process.pid}/task")) < Server.most_per_peer


def test_clients_that_scrape_without_pause_from_the_scrapers_own_address(daemon):
    done = threading.Event()

    def scrape():
        while not done.is_set():
            with contextlib.suppress(ConnectionError), to_port(daemon) as client:
                client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
                client.recv(1)

    threads = [threading.Thread(target=scrape) for _ in range(2 * Server.most_per_peer)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(5):
            assert "shmguard_build_info" in daemon.exposition()
    finally:
        done.set()
        for thread in threads:
            thread.join()


def test_an_oversized_request_is_refused_with_the_limit(daemon):
    for head in (b"GET /" + b"x" * 20_000, b"GET / HTTP/1.1\r\n" + b"A: %s\r\n" % bytes(1000) * 20):
        with to_port(daemon) as client:
            client.sendall(head)
            answer = client.makefile("rb").read().decode()
        assert answer.startswith("HTTP/1.0 431")
        assert f"may have {web.MAX_REQUEST_BYTES} bytes" in answer
    with to_socket(daemon) as client:
        client.sendall(b"x" * (query_socket.MAX_REQUEST_BYTES + 1))
        error = json.loads(client.makefile().readline())["error"]
    assert f"may have {query_socket.MAX_REQUEST_BYTES} bytes" in error

    for connect in (to_port, to_socket):
        with connect(daemon) as client, pytest.raises(ConnectionError):
            client.sendall(bytes(100 * 2**20))
    assert_answers(daemon)


# What `shmguard status` does, without fifty interpreters to start.
STATUS_CALLS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shmguard.commands.client import need_daemon

def status(_):
    return need_daemon(Path(sys.argv[1])).ask("status", float(sys.argv[2]), wait=0.3)

calls = int(sys.argv[3])
print(sum(bool(one["mounts"]) for one in ThreadPoolExecutor(calls).map(status, range(calls))))
"""


def status_calls(daemon, calls, seconds, uid):
    command = python("-c", FIND_SHMGUARD + STATUS_CALLS, daemon.socket, seconds, calls)
    return daemon.host.run(*command, uid=uid, check=False)


@pytest.mark.parametrize("uid", [ALICE, 0])
def test_fifty_status_calls_at_once_are_all_answered(daemon, uid):
    done = status_calls(daemon, 50, 15, uid)
    assert (done.stdout, done.stderr) == ("50\n", "")


def test_a_call_past_the_limit_is_refused_with_the_limits_name(daemon):
    with contextlib.ExitStack() as stack:
        for _ in range(Server.most_per_peer):
            tracer = stack.enter_context(to_socket(daemon))
            tracer.sendall(request_line({"op": "trace"}))
            assert tracer.recv(1)
        assert "limit of 32 clients for each user" in status_calls(daemon, 1, 0.5, uid=0).stderr
        assert status_calls(daemon, 1, 15, uid=ALICE).stdout == "1\n"
