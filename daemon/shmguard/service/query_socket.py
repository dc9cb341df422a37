"""The query socket. A client sends one line of JSON, and gets one line for each result.

The kernel says which user the client is. Answers are made in borrowed threads from finished
state, a chunk at a time, so a slow client holds up nothing.
"""

import contextlib
import json
import socket
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from math import inf
from pathlib import Path
from typing import Any

import trio

from shmguard import clock
from shmguard.commands.client import is_served
from shmguard.errors import ShmguardError
from shmguard.model.records import Json
from shmguard.publish import protocol
from shmguard.service.clients import BACKLOG, Client, Server, receive
from shmguard.service.duties import metered

MAX_REQUEST_BYTES = 64 * 1024

_CHUNK_BYTES = 32 * 1024
_REQUEST_SECONDS, _REPLY_SECONDS = 5, 10
_PAUSE_SECONDS = 0.1

# From a request and the client's uid to its results. None is a pause in an endless stream.
Answer = Callable[[Json, int], Iterator[Any]]


class _Reply:
    def __init__(self, answer: Answer, line: bytes, uid: int) -> None:
        self._messages = self._make(answer, line, uid)
        self.patience: float = _REPLY_SECONDS  # a client that stalls would pin a census
        self.is_paused = self.is_over = False

    def _make(self, answer: Answer, line: bytes, uid: int) -> Iterator[Json]:
        try:
            if len(line) > MAX_REQUEST_BYTES:
                raise ShmguardError(f"a request may have {MAX_REQUEST_BYTES} bytes")
            protocol.require_same(command=(wrapped := json.loads(line.partition(b"\n")[0])))
            request = wrapped["request"]
            if request["op"] in ("trace", "events"):  # the reader of a stream may be a pager
                self.patience = inf
            for result in answer(request, uid):
                # The empty line of a pause finds out whether the client is still there.
                yield {} if result is None else {"result": result}
            yield {"end": True}
        except (ShmguardError, protocol.MismatchError) as error:
            yield {"error": str(error), **protocol.OURS}
        except Exception as error:  # not logged: any user could fill the journal that way
            yield {"error": f"the daemon cannot answer this request ({error!r})", **protocol.OURS}

    def next_chunk(self) -> bytearray:
        chunk = bytearray()
        for message in self._messages:
            chunk += json.dumps(message).encode() + b"\n"
            self.is_paused = not message
            if self.is_paused or len(chunk) > _CHUNK_BYTES:
                return chunk
        self.is_over = True
        return chunk


class QueryServer(Server):
    def __init__(self, path: Path, answer: Answer) -> None:
        self.path, self._answer = path, answer
        # Of CPU, for each user but root: answering shares one interpreter with watching.
        self._budgets = defaultdict[int, clock.Budget](lambda: clock.Budget(rate=0.2, burst=2.0))
        if is_served(path):
            raise ShmguardError(f"another shmguard serves {path}. Choose another with --socket.")
        try:
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            if path.is_socket():
                path.unlink()
            super().__init__(socket.socket(socket.AF_UNIX))
            self.listener.bind(str(path))
            self.listener.listen(BACKLOG)
            path.chmod(0o666)
        except OSError as error:
            raise ShmguardError(f"cannot listen on {path}: {error.strerror or error}") from None

    def peer(self, connection: socket.socket) -> int:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("iII", credentials)[1])

    def turn_away(self, client: Client, limit: str) -> None:
        error = f"the daemon is at its limit of {limit}. Try again when some have finished."
        with contextlib.suppress(OSError):
            # "busy" promises that nothing was done, so that the client may ask again.
            client.socket.send(json.dumps({"error": error, "busy": True}).encode() + b"\n")

    async def answer(self, client: Client, stream: trio.abc.Stream) -> None:
        with trio.fail_after(_REQUEST_SECONDS):
            line = await receive(stream, (b"\n",), MAX_REQUEST_BYTES)
        uid = self.peer(client.socket)
        reply, budget = _Reply(self._answer, line, uid), self._budgets[uid]
        with client.being_served():
            while line and not reply.is_over:
                await trio.sleep(budget.seconds_until() if uid else 0)
                chunk = await metered(budget, reply.next_chunk)
                with trio.fail_after(reply.patience):
                    await stream.send_all(chunk)
                if reply.is_paused:
                    await trio.sleep(_PAUSE_SECONDS)
