"""The HTTP port: /metrics, /healthz, /runbook and a status page. None shows a segment's name."""

import contextlib
import gzip
import re
import socket
from collections.abc import Callable
from http import HTTPStatus
from math import inf

import trio
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from shmguard import clock
from shmguard.errors import ShmguardError
from shmguard.publish import page, report
from shmguard.publish.metrics import ShmguardCollector
from shmguard.publish.tls import tls_context
from shmguard.service.clients import BACKLOG, Client, Server, receive
from shmguard.service.duties import in_thread
from shmguard.watch.view import View

MAX_REQUEST_BYTES = 16 * 1024

_TIMEOUT_SECONDS = 10
_TEXT = "text/plain; charset=utf-8"
_HTML = "text/html; charset=utf-8"
_REQUEST = re.compile(rb"(GET|HEAD) ([^\s?]*)\S* HTTP/1\.\d\r?\n")
_TAKES_GZIP = re.compile(rb"^accept-encoding:.*gzip", re.IGNORECASE | re.MULTILINE)


class _Shared:
    """Makes one answer for all who are waiting, so that many clients cost no more than one."""

    def __init__(self, make: Callable[[], bytes]) -> None:
        self._make, self._lock = make, trio.Lock()
        self._begun_at, self._body = -inf, b""

    async def __call__(self) -> bytes:
        asked_at = clock.now()
        async with self._lock:
            if self._begun_at < asked_at:
                self._begun_at, self._body = clock.now(), await in_thread(self._make)
            return self._body


def _listen(host: str, port: int) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    listener = socket.socket(family)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if both:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind((host, port))
        listener.listen(BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener


class WebServer(Server):
    patience = _TIMEOUT_SECONDS  # or any local user could shut out a Prometheus on the same address

    def __init__(self, view: View) -> None:
        self._view, self.tls = view, tls_context(view.config)
        registry = CollectorRegistry()
        registry.register(ShmguardCollector(view))
        ProcessCollector(registry=registry)
        self._metrics = _Shared(lambda: generate_latest(registry))
        self._page = _Shared(lambda: page.render(report.totals(view)).encode())
        self.address = host, port = view.config.listen
        try:
            super().__init__(_listen(host, port))
        except OSError as error:
            raise ShmguardError(
                f"cannot listen on {host}:{port}: {error.strerror}. "
                "Free the port, or choose another with web.listen_address or --web.listen-address."
            ) from None

    @property
    def url(self) -> str:
        host, port = self.listener.getsockname()[:2]
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    def peer(self, connection: socket.socket) -> str:
        with contextlib.suppress(OSError):  # it has hung up already
            return str(connection.getpeername()[0])
        return ""

    async def answer(self, client: Client, stream: trio.abc.Stream) -> None:
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True)
        with trio.fail_after(_TIMEOUT_SECONDS):
            head = await receive(stream, (b"\n\r\n", b"\n\n"), MAX_REQUEST_BYTES)
        with client.being_served():
            status, content_type, body = await self._content(head)
            if is_compressed := bool(_TAKES_GZIP.search(head)):
                body = await in_thread(gzip.compress, body, 1)
        lines = [
            f"HTTP/1.0 {status.value} {status.phrase}",
            f"Content-Type: {content_type}",
            "Content-Security-Policy: default-src 'none'; style-src 'unsafe-inline'",
        ]
        if is_compressed:
            lines.append("Content-Encoding: gzip")
        reply = "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode()
        with trio.fail_after(_TIMEOUT_SECONDS):
            await stream.send_all(reply if head.startswith(b"HEAD ") else reply + body)

    async def _content(self, head: bytes) -> tuple[HTTPStatus, str, bytes]:
        if len(head) > MAX_REQUEST_BYTES:
            why = f"A request may have {MAX_REQUEST_BYTES} bytes.\n"
            return HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, _TEXT, why.encode()
        if not (request := _REQUEST.match(head)):
            return HTTPStatus.BAD_REQUEST, _TEXT, b"Only GET and HEAD of HTTP/1 are served.\n"
        if request[2] == b"/metrics":
            return HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", await self._metrics()
        if request[2] == b"/healthz":
            if failing := ", ".join(part for part, up in self._view.parts_up.items() if not up):
                return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, f"failing: {failing}\n".encode()
            return HTTPStatus.OK, _TEXT, b"ok\n"
        if request[2] == b"/":
            return HTTPStatus.OK, _HTML, await self._page()
        if request[2] == b"/runbook":
            return HTTPStatus.OK, _HTML, page.RUNBOOK
        return HTTPStatus.NOT_FOUND, _TEXT, b"Try /, /metrics, /healthz or /runbook.\n"
