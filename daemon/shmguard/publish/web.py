"""The HTTP port: /metrics, /healthz and a status page. It shows no segment name or command."""

import gzip
import io
import logging
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Hashable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, cast

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from shmguard import clock
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.publish import page, report
from shmguard.publish.metrics import ShmguardCollector
from shmguard.publish.servers import BoundedServer
from shmguard.watch.view import View

MAX_REQUEST_BYTES = 16 * 1024

_TIMEOUT_SECONDS = 10
_TEXT = "text/plain; charset=utf-8"

log = logging.getLogger(__name__)


def tls_context(config: Config) -> ssl.SSLContext | None:
    if not config.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        for key, path in (("cert", config.tls_cert), ("key", config.tls_key)):
            reading = f"web.tls_{key}_file {path}"
            open(path, "rb").close()  # ssl would not say which of the two is missing
        reading = f"web.tls_cert_file {config.tls_cert} with {reading}"
        # With a password given, an encrypted key is an error and not a prompt.
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
        if config.tls_client_ca:
            reading = f"web.tls_client_ca_file {config.tls_client_ca}"
            context.load_verify_locations(config.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        why = "expected PEM, and a key without a passphrase"
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            why = "the key does not belong to the certificate"
        raise ShmguardError(f"cannot load {reading}: {why} ({error.strerror})") from None
    except OSError as error:
        raise ShmguardError(f"cannot load {reading}: {error.strerror}") from error
    return context


class _Head:
    """Bounds a request. http.server alone would hold 100 lines of 64 KiB for each client."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self._left, self.close = file, MAX_REQUEST_BYTES, file.close

    def readline(self, _: int = -1) -> bytes:
        line = self._file.readline(self._left + 1)
        self._left -= len(line)
        if self._left < 0:
            raise _TooLargeError
        return line


class _TooLargeError(Exception):
    pass


class _Handler(BaseHTTPRequestHandler):
    server: "WebServer"
    timeout = _TIMEOUT_SECONDS

    def handle(self) -> None:
        self.rfile = cast("io.BufferedIOBase", _Head(self.rfile))
        try:
            super().handle()
        except _TooLargeError:
            self.requestline = self.request_version = self.command = ""
            why = f"A request may have {MAX_REQUEST_BYTES} bytes"
            self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, explain=why)

    def _answer(self) -> tuple[HTTPStatus, str, bytes]:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            return HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", self.server.metrics()
        if path == "/healthz":
            problem = self.server.problem()
            status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
            return status, _TEXT, f"{problem or 'ok'}\n".encode()
        if path == "/":
            return HTTPStatus.OK, "text/html; charset=utf-8", self.server.page()
        return HTTPStatus.NOT_FOUND, _TEXT, b"Try /, /metrics or /healthz.\n"

    def do_GET(self) -> None:
        with self.server.working_for(self.request):
            status, content_type, body = self._answer()
        self.send_response(status)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_: Any) -> None:
        """Anyone who can reach the port could fill the journal."""


class _Shared:
    """Makes one answer for all who are waiting, so that many clients cost no more than one."""

    def __init__(self, make: Callable[[], bytes]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._begun_at, self._body = float("-inf"), b""

    def __call__(self) -> bytes:
        asked_at = clock.now()
        with self._lock:
            if self._begun_at < asked_at:
                self._begun_at, self._body = clock.now(), self._make()
            return self._body


class WebServer(BoundedServer):
    allow_reuse_address = True
    patience = _TIMEOUT_SECONDS  # or any local user could shut out a Prometheus on the same address

    def __init__(self, view: View, problem: Callable[[], str | None]) -> None:
        self.problem = problem
        self.tls = tls_context(view.config)
        registry = CollectorRegistry()
        registry.register(ShmguardCollector(view))
        ProcessCollector(registry=registry)
        self.metrics = _Shared(lambda: generate_latest(registry))
        self.page = _Shared(lambda: page.render(report.totals(view)).encode())
        self.listen = host, port = view.config.listen
        self._dual_stack = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if self._dual_stack or ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise ShmguardError(
                f"cannot listen on {host}:{port}: {error.strerror}. "
                "Free the port, or choose another with web.listen_address or --web.listen-address."
            ) from None

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    def peer(self, request: socket.socket, address: Any) -> Hashable:
        return str(address[0])

    def get_request(self) -> tuple[socket.socket, Any]:
        request, address = super().get_request()
        request.settimeout(_TIMEOUT_SECONDS)
        if tls := self.tls:
            request = tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        return request, address

    def finish_request(self, request: Any, client_address: Any) -> None:
        # The handshake is made in the client's thread, so a silent client holds up no other.
        if isinstance(request, ssl.SSLSocket):
            request.do_handshake()
        super().finish_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            log.exception("An HTTP request failed")
