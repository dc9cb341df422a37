"""What the HTTP port and the query socket share: any local user can connect to both."""

import contextlib
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

from shmguard import clock

# For a newcomer's request to come and be read. A full backlog of silent clients passes in 3 s.
_ASK_SECONDS = 0.1
_REPLY_SECONDS = 0.25  # to take a finished answer, before a client counts as idle again
_RETRY_SECONDS = 0.25


class BoundedServer(socketserver.ThreadingMixIn, socketserver.TCPServer):
    """A thread per client, but only so many for each peer and in all.

    At a limit, a newcomer takes the place of a client that is only being waited for.
    """

    daemon_threads = True
    block_on_close = False
    request_queue_size = 1024
    most_per_peer = 32
    most = 128
    patience = 0.0  # how many seconds a newcomer waits, if all that it could replace are at work

    def __init__(self, address: Any, handler: type[socketserver.BaseRequestHandler]) -> None:
        self._clients: dict[socket.socket, Hashable] = {}
        self._busy_until: dict[socket.socket, float] = {}
        self._lock = threading.Lock()
        super().__init__(address, handler)

    def peer(self, request: socket.socket, address: Any) -> Hashable:
        raise NotImplementedError

    def turn_away(self, request: socket.socket, limit: str) -> None:
        """May tell a client which limit it has met, just before the hang-up. It must not block."""

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return super().get_request()
        except OSError:  # out of descriptors. The client stays queued, so poll would never wait
            clock.sleep(_RETRY_SECONDS)
            raise

    def _limit_for(self, peer: Hashable) -> str:
        if list(self._clients.values()).count(peer) >= self.most_per_peer:
            return f"{self.most_per_peer} clients for each user"
        return f"{self.most} clients in all"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        peer = self.peer(request, client_address)
        deadline = clock.now() + self.patience
        while True:
            with self._lock:
                if self._make_room(peer):
                    self._clients[request] = peer
                    self._busy_until[request] = clock.now() + _ASK_SECONDS
                    return True
                if clock.now() >= deadline:
                    self.turn_away(request, self._limit_for(peer))
                    return False
            clock.sleep(0.002)

    def _make_room(self, peer: Hashable) -> bool:
        counts = Counter(self._clients.values())
        if counts[peer] >= self.most_per_peer:
            return self._drop_one(Counter({peer: counts[peer]}))
        # Other users cannot crowd root out.
        return len(self._clients) < self.most or peer == 0 or self._drop_one(counts)

    def _drop_one(self, rivals: Counter[Hashable]) -> bool:
        """Hangs up on the oldest idle client of the peer that has the most."""
        now, clients = clock.now(), self._clients.items()
        idle = [c for c, peer in clients if peer in rivals and self._busy_until[c] < now]
        if not idle:
            return False
        oldest = max(idle, key=lambda client: rivals[self._clients[client]])
        self.turn_away(oldest, self._limit_for(self._clients[oldest]))
        del self._clients[oldest]
        with contextlib.suppress(OSError):
            # Below any TLS, whose state belongs to the client's thread. That wakes and ends.
            socket.socket.shutdown(oldest, socket.SHUT_RDWR)
        return True

    @contextlib.contextmanager
    def working_for(self, request: socket.socket) -> Iterator[None]:
        """A client keeps its place meanwhile, or threads at work could pile up without bound."""
        with self._lock:
            if request not in self._clients:
                raise ConnectionAbortedError
            self._busy_until[request] = float("inf")
        try:
            yield
        finally:
            with self._lock:
                self._busy_until[request] = clock.now() + _REPLY_SECONDS

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
            self._busy_until.pop(request, None)
        super().shutdown_request(request)

    def start(self, name: str) -> None:
        # No poll interval: the thread is not stopped, it ends with the process.
        threading.Thread(target=self.serve_forever, args=(3600,), name=name, daemon=True).start()
