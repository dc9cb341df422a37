"""The query socket. A client sends one line of JSON, and gets one line for each result.

The kernel says which user the client is. Each client has its own thread and reads finished
state, so a slow one holds up nothing.
"""

import contextlib
import json
import socket
import socketserver
import struct
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

from shmguard import clock
from shmguard.errors import ShmguardError
from shmguard.model.records import Json
from shmguard.publish import protocol
from shmguard.publish.servers import BoundedServer

MAX_REQUEST_BYTES = 64 * 1024
_CHUNK_BYTES = 32 * 1024
_REQUEST_SECONDS = 5
_REPLY_SECONDS = 10
_CPU_SHARE = 0.2  # of one CPU, for each user but root
_BURST_SECONDS = 10.0

# From a request and the client's uid to its results. None is a pause in an endless stream.
Answer = Callable[[Json, int], Iterator[Any]]


def _peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[1])


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except (BlockingIOError, TimeoutError):
            return True  # busy
        except OSError:
            return False
    return True


class _Handler(socketserver.StreamRequestHandler):
    server: "QueryServer"
    timeout = _REQUEST_SECONDS

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            if line := self.rfile.readline(MAX_REQUEST_BYTES + 1):
                with self.server.working_for(self.request):
                    self._serve(line, _peer_uid(self.connection))

    def _serve(self, line: bytes, uid: int) -> None:
        spent, unsent = 0.0, bytearray()
        self.server.charge(uid, 0)
        for reply in self._replies(line, uid):
            unsent += json.dumps(reply).encode() + b"\n"
            if "result" not in reply or len(unsent) > _CHUNK_BYTES:
                before, spent = spent, clock.thread_cpu()
                self.server.charge(uid, spent - before)  # first, as the client may have hung up
                self.wfile.write(unsent)
                unsent.clear()

    def _replies(self, line: bytes, uid: int) -> Iterator[Json]:
        try:
            if len(line) > MAX_REQUEST_BYTES:
                raise ShmguardError(f"a request may have {MAX_REQUEST_BYTES} bytes")
            protocol.require_same(command=(wrapped := json.loads(line)))
            request = wrapped["request"]
            # The reader of a stream may be a pager. Any other that stalls would pin a census.
            streams = request["op"] in ("trace", "events")
            self.connection.settimeout(None if streams else _REPLY_SECONDS)
            for result in self.server.answer(request, uid):
                # The empty line of a pause finds out whether the client is still there.
                yield {} if result is None else {"result": result}
            yield {"end": True}
        except (ShmguardError, protocol.MismatchError) as error:
            yield {"error": str(error), **protocol.OURS}
        except Exception as error:  # not logged: any user could fill the journal that way
            yield {"error": f"the daemon cannot answer this request ({error!r})", **protocol.OURS}


class QueryServer(BoundedServer):
    address_family = socket.AF_UNIX

    def __init__(self, path: Path, answer: Answer) -> None:
        self.path, self.answer = path, answer
        self._paid_until: dict[int, float] = {}
        if is_served(path):
            raise ShmguardError(f"another shmguard serves {path}. Choose another with --socket.")
        try:
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            if path.is_socket():
                path.unlink()
            super().__init__(str(path), _Handler)
            path.chmod(0o666)
        except OSError as error:
            raise ShmguardError(f"cannot listen on {path}: {error.strerror or error}") from None

    def peer(self, request: socket.socket, address: Any) -> Hashable:
        return _peer_uid(request)

    def turn_away(self, request: socket.socket, limit: str) -> None:
        error = f"the daemon is at its limit of {limit}. Try again when some have finished."
        with contextlib.suppress(OSError):
            request.setblocking(False)
            # "busy" promises that nothing was done, so that the client may ask again.
            request.send(json.dumps({"error": error, "busy": True}).encode() + b"\n")

    def charge(self, uid: int, cpu_seconds: float) -> None:
        """Slows down a user who asks too much: answering shares one interpreter with watching."""
        if uid != 0:
            now = clock.now()
            until = max(now, self._paid_until.get(uid, now)) + cpu_seconds / _CPU_SHARE
            self._paid_until[uid] = until
            if until - now > _BURST_SECONDS:
                clock.sleep(until - now - _BURST_SECONDS)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
