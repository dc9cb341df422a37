"""Who keeps a place at a server's limit."""

import contextlib
import os
import resource
import socket

import pytest

from shmguard.service.query_socket import QueryServer
from support.snippets import request_line


@pytest.fixture
def server(tmp_path, time_):
    def answer(request, _):
        time_.compute(request.get("cost", 0))
        yield object() if request["op"] == "odd" else "done"
        while request["op"] == "trace":
            yield None

    server = QueryServer(tmp_path / "s", answer)
    with contextlib.ExitStack() as stack, server.listener:

        def connect(**request):
            client = stack.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(str(server.path))
            client.setblocking(False)
            if request:
                client.send(request_line(request))
            return client

        server.connect = connect
        yield server


def heard(client):
    with contextlib.suppress(BlockingIOError):
        return client.recv(65536).decode() or "a hang-up"
    return ""


async def test_a_newcomer_has_time_to_ask_before_the_next_may_take_its_place(time_, server):
    server.most_per_peer = 1
    time_.start(server.serve)
    first, second = server.connect(), server.connect()
    await time_.passes(1)
    assert (heard(first), "limit of 1 clients" in heard(second)) == ("", True)
    third = server.connect(op="status")
    await time_.passes()
    assert ("busy" in heard(first), "done" in heard(third)) == (True, True)


async def test_a_client_that_is_being_served_keeps_its_place(time_, server):
    server.most_per_peer = 1
    time_.start(server.serve)
    tracer = server.connect(op="trace")
    await time_.passes(2)
    late = server.connect(op="status")
    await time_.passes(1)
    assert ("busy" in heard(tracer), "busy" in heard(late)) == (False, True)


async def test_a_silent_client_is_hung_up_on(time_, server):
    time_.start(server.serve)
    client = server.connect()
    await time_.passes(4)
    assert heard(client) == ""
    await time_.passes(2)
    assert heard(client) == "a hang-up"


@pytest.mark.parametrize(("uid", "waits"), [(1500, True), (0, False)])
async def test_a_user_who_asks_too_much_is_slowed_down(time_, server, uid, waits):
    server.peer = lambda _: uid
    time_.start(server.serve)
    server.connect(op="ls", cost=4)
    await time_.passes()
    client = server.connect(op="ls")
    await time_.passes(9)
    assert ("done" not in heard(client)) == waits
    await time_.passes(2)
    assert ("done" in heard(client)) == waits


async def test_a_server_with_no_descriptor_left_waits_and_keeps_the_client(time_, server):
    limits, client = resource.getrlimit(resource.RLIMIT_NOFILE), server.connect(op="status")
    os.close(lowest_free := os.dup(0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        time_.start(server.serve)
        await time_.passes(5)  # which would never return if it tried without pause
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert heard(client) == ""
    await time_.passes(1)
    assert "done" in heard(client)


async def test_an_answer_that_fails_ends_no_other_and_is_seldom_logged(time_, server, caplog):
    time_.start(server.serve)
    tracer = server.connect(op="trace")
    failed = [server.connect(op="odd") for _ in range(3)]
    await time_.passes(1)
    heard(tracer)
    await time_.passes(1)
    assert ([*map(heard, failed)], "{}" in heard(tracer)) == (["a hang-up"] * 3, True)
    assert caplog.messages == ["A request failed."]
