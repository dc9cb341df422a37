"""Who keeps a place at a server's limit."""

import socket

from shmguard.publish import servers


class OnePlace(servers.BoundedServer):
    address_family = socket.AF_UNIX
    most_per_peer = 1

    def peer(self, request, address):
        return "alice"


def test_a_newcomer_has_time_to_ask_before_the_next_may_take_its_place(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("shmguard.clock.now", lambda: now[0])
    first, second = socket.socketpair()
    with first, second, OnePlace("", None) as server:
        assert server.verify_request(first, None)
        now[0] += 0.01
        assert not server.verify_request(second, None)
        now[0] += 1
        assert server.verify_request(second, None)
