"""/healthz, /metrics, /status and /load. Nothing here changes anything."""

import contextlib
import io
import ipaddress
import re
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

_MAX_CONNECTIONS = 32
_TIMEOUT_S = 5
_MAX_REQUEST_BYTES = 16 * 1024
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Server(socketserver.ThreadingTCPServer):
    """`health` returns what is wrong, or None. `status` and `load` return JSON, once they can."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        address: str,
        port: int,
        health: Callable[[], str | None],
        registry: CollectorRegistry,
        status: Callable[[], bytes | None],
        load: Callable[[], bytes | None] = lambda: None,
    ) -> None:
        self.health = health
        self.status = status
        self.load = load
        self.registry = registry
        self._connections: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        address = address.strip("[]") or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)
        # The default poll would wake twice a second, only to see whether to stop.
        self.thread = threading.Thread(
            target=self.serve_forever, args=(3600,), name="http", daemon=True
        )

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        # The oldest connection makes room, so that slow clients cannot fail the liveness probe.
        with self._lock:
            self._connections[request] = None
            if len(self._connections) > _MAX_CONNECTIONS:
                oldest = next(iter(self._connections))
                del self._connections[oldest]
                with contextlib.suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
        super().shutdown_request(request)


def is_on_this_node(caller: str, called: str) -> bool:
    """A connection to one of the node's own addresses comes from that address."""
    address = ipaddress.ip_address(caller)
    return caller == called or (getattr(address, "ipv4_mapped", None) or address).is_loopback


class _Handler(BaseHTTPRequestHandler):
    server: Server
    server_version = "pumice"
    sys_version = ""

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            head = self._read_head()
            self.connection.settimeout(_TIMEOUT_S)
            if isinstance(head, HTTPStatus):
                self.request_version, self.requestline, self.command = "HTTP/1.0", "", ""
                self.send_error(head)
                return
            connection, self.rfile = self.rfile, io.BytesIO(head)
            with connection:
                super().handle()

    def _read_head(self) -> bytes | HTTPStatus:
        """The request line and headers, or why they are refused."""
        # One deadline for them all: a timeout for each read would let a client drip for ever.
        deadline = time.monotonic() + _TIMEOUT_S
        head = b""
        while not _END_OF_HEAD.search(head):
            if len(head) >= _MAX_REQUEST_BYTES:
                return HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
            if (left_s := deadline - time.monotonic()) <= 0:
                return HTTPStatus.REQUEST_TIMEOUT
            self.connection.settimeout(left_s)
            with contextlib.suppress(TimeoutError):
                if not (received := self.connection.recv(_MAX_REQUEST_BYTES - len(head))):
                    break
                head += received
        return head

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/healthz":
            problem = self.server.health()
            status = HTTPStatus.INTERNAL_SERVER_ERROR if problem else HTTPStatus.OK
            self._answer(status, (problem or "ok").encode())
        elif path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._answer(HTTPStatus.OK, encode(self.server.registry), content_type)
        elif path == "/status":
            self._answer_status()
        elif path == "/load":
            self._answer_load()
        else:
            self._answer(HTTPStatus.NOT_FOUND, b"not found")

    def _answer_status(self) -> None:
        # It names pods, which not everyone who can reach the node may list.
        if not is_on_this_node(self.client_address[0], self.connection.getsockname()[0]):
            self._answer(HTTPStatus.FORBIDDEN, b"only for callers on this node")
        elif (report := self.server.status()) is None:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"waiting for the API server")
        else:
            self._answer(HTTPStatus.OK, report, "application/json")

    def _answer_load(self) -> None:
        if (load := self.server.load()) is None:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"use is not measured yet")
        else:
            self._answer(HTTPStatus.OK, load, "application/json")

    def _answer(
        self, status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8"
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
