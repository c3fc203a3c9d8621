"""The HTTP server of all three programs, which keeps only so many connections open.

Each connection has buffers, with TLS even before its handshake, and aiohttp sets no limit. At the
limit the oldest connection of the busiest port ends. To refuse the newest instead would let idle
connections lock out the control plane and the probes.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Middleware
from click import ClickException

from kube.serving.tls import Tls

_IDLE_TIMEOUT_S = 120  # Longer than Go's client keeps a connection.


class Server:
    """`limits` are options of aiohttp's request handler."""

    def __init__(
        self,
        most_connections: int,
        max_body_bytes: int = 2**20,
        middlewares: Iterable[Middleware] = (),
        **limits: Any,
    ) -> None:
        self._most, self._max_body_bytes = most_connections, max_body_bytes
        self._middlewares, self._limits = tuple(middlewares), limits
        self._runners: list[web.AppRunner] = []
        self._by_port: dict[int, list[socket.socket]] = {}  # Oldest first.

    async def listen(
        self, address: str, port: int, routes: Iterable[web.RouteDef], tls: Tls | None = None
    ) -> int:
        """An empty address is everywhere. Returns the port, which the kernel chooses for 0."""
        app = web.Application(client_max_size=self._max_body_bytes, middlewares=self._middlewares)
        app.add_routes(routes)
        runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=_IDLE_TIMEOUT_S,
            lingering_time=1,
            shutdown_timeout=3,
            **self._limits,
        )
        await runner.setup()
        self._runners.append(runner)
        try:
            listeners = await self._listeners(address.strip("[]") or None, port)
        except OSError as error:
            raise ClickException(f"cannot listen on {address}:{port}: {error.strerror}") from None
        for listener in listeners:
            await web.SockSite(runner, listener, ssl_context=tls.context if tls else None).start()
        return int(listeners[0].getsockname()[1])

    async def close(self) -> None:
        """Lets the requests that are under way end first."""
        await asyncio.gather(*(runner.cleanup() for runner in self._runners))

    def admit(self, port: int, connection: socket.socket) -> None:
        for own in self._by_port.values():
            own[:] = [each for each in own if each.fileno() >= 0]
        if sum(map(len, self._by_port.values())) >= self._most:
            oldest = max(self._by_port.values(), key=len).pop(0)
            with contextlib.suppress(OSError):  # The peer may have ended it already.
                oldest.shutdown(socket.SHUT_RDWR)  # asyncio sees that, and closes it.
        self._by_port.setdefault(port, []).append(connection)

    async def _listeners(self, address: str | None, port: int) -> list[socket.socket]:
        """Binds as asyncio does: one socket for each family that the address has."""
        loop = asyncio.get_running_loop()
        bound = await loop.create_server(asyncio.Protocol, address, port, start_serving=False)
        with contextlib.closing(bound):
            return [_Listener(os.dup(each.fileno()), self) for each in bound.sockets]


class _Listener(socket.socket):
    def __init__(self, descriptor: int, server: Server) -> None:
        super().__init__(fileno=descriptor)
        self._server = server

    def accept(self) -> tuple[socket.socket, Any]:
        connection, peer = super().accept()
        self._server.admit(self.getsockname()[1], connection)
        return connection, peer
