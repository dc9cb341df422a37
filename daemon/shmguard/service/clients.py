"""What the HTTP port and the query socket share: any local user can connect to both."""

import contextlib
import logging
import socket
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from math import inf

import trio

from shmguard import clock
from shmguard.service.duties import unsupervised

BACKLOG = 1024

# For a newcomer's request to come and be read. A full backlog of silent clients passes in 3 s.
_ASK_SECONDS = 0.1
_REPLY_SECONDS = 0.25  # to take a finished answer, before a client counts as idle again
_RETRY_SECONDS, _ROOM_SECONDS = 0.25, 0.005

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Client:
    socket: socket.socket
    peer: Hashable
    busy_until: float = inf
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)

    @contextlib.contextmanager
    def being_served(self) -> Iterator[None]:
        """It keeps its place meanwhile, or threads at work could pile up without bound."""
        self.busy_until = inf
        yield
        self.busy_until = clock.now() + _REPLY_SECONDS


async def receive(stream: trio.abc.ReceiveStream, ends: tuple[bytes, ...], most: int) -> bytes:
    """Up to one of the `ends`, or the stream's. It is longer than `most` only if the request is."""
    data = b""
    while len(data) <= most and not any(end in data for end in ends):
        if not (more := await stream.receive_some(most + 1 - len(data))):
            break
        data += more
    return data


class Server:
    """A task for each client, but only so many for each peer and in all.

    At a limit, a newcomer takes the place of a client that is only being waited for.
    """

    most_per_peer = 32
    most = 128
    patience = 0.0  # how many seconds a newcomer waits, if all that it could replace are at work

    def __init__(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self.listener = listener
        self._clients: list[Client] = []  # the oldest first
        self._complaints = clock.Budget(rate=1 / 300, burst=1)  # or a user could fill the journal

    def peer(self, connection: socket.socket) -> Hashable:
        raise NotImplementedError

    async def answer(self, client: Client, stream: trio.abc.Stream) -> None:
        raise NotImplementedError

    def turn_away(self, client: Client, limit: str) -> None:
        """May tell a client which limit it has met, just before the hang-up. It must not block."""

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(self.listener)
                try:
                    connection, _ = self.listener.accept()
                except OSError:  # out of descriptors. The client stays queued
                    await trio.sleep(_RETRY_SECONDS)
                    continue
                connection.setblocking(False)
                client = Client(connection, self.peer(connection))
                if await self._admit(client):
                    nursery.start_soon(self._serve, client)
                else:
                    self._refuse(client)
                    connection.close()

    async def _admit(self, client: Client) -> bool:
        deadline = clock.now() + self.patience
        while not self._make_room(client.peer):
            if clock.now() >= deadline:
                return False
            await trio.sleep(_ROOM_SECONDS)
        client.busy_until = clock.now() + _ASK_SECONDS
        self._clients.append(client)
        return True

    def _make_room(self, peer: Hashable) -> bool:
        rivals = Counter(client.peer for client in self._clients)
        if rivals[peer] >= self.most_per_peer:
            rivals = Counter({peer: rivals[peer]})
        elif len(self._clients) < self.most or peer == 0:  # other users cannot crowd root out
            return True
        now = clock.now()
        idle = [one for one in self._clients if one.peer in rivals and one.busy_until < now]
        if idle:
            oldest = max(idle, key=lambda one: rivals[one.peer])  # of the peer that has the most
            self._refuse(oldest)
            self._clients.remove(oldest)
            oldest.scope.cancel()
        return bool(idle)

    def _refuse(self, client: Client) -> None:
        if sum(one.peer == client.peer for one in self._clients) >= self.most_per_peer:
            self.turn_away(client, f"{self.most_per_peer} clients for each user")
        else:
            self.turn_away(client, f"{self.most} clients in all")

    async def _serve(self, client: Client) -> None:
        unsupervised()
        try:
            connection = trio.socket.from_stdlib_socket(client.socket)
            with connection, client.scope:
                await self.answer(client, trio.SocketStream(connection))
                connection.shutdown(socket.SHUT_WR)  # or what it sent unread would reset the answer
        except (OSError, trio.BrokenResourceError, trio.TooSlowError):
            pass  # it has gone, or is too slow
        except Exception:  # it must not end the other clients' tasks
            if self._complaints.take():
                log.exception("A request failed.")
        finally:
            if client in self._clients:
                self._clients.remove(client)
