"""Sends requests at a fixed rate, whether or not the earlier ones have been answered.

A request's time ends when the kernel receives its answer. So the client need not be awake then,
and its own wait for a CPU is not counted.
"""

import socket
import struct
import time
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from lab.errors import LabError

_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("qq")
_CONNECTIONS = 16  # Each has one request under way at most.
_TIMEOUT_S = 10


@dataclass(frozen=True)
class Request:
    text: bytes
    answer_ends: bytes


class Client:
    def __init__(self, host: str, port: int) -> None:
        self._connections = []
        for _ in range(_CONNECTIONS):
            connection = socket.create_connection((host, port), _TIMEOUT_S)
            connection.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connections.append(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _: type[BaseException] | None, __: BaseException | None, ___: TracebackType | None
    ) -> None:
        for connection in self._connections:
            connection.close()

    def run(self, request: Request, interval_us: int, duration_s: float) -> list[int]:
        """The latencies, in microseconds."""
        return [latency_us for _, latency_us in self.trace(request, interval_us, duration_s)]

    def trace(self, request: Request, interval_us: int, duration_s: float) -> list[tuple[int, int]]:
        """For each request, `time.time_ns()` as it was sent, and its latency in microseconds."""
        sent_at_ns: dict[socket.socket, int] = {}
        done, due_ns = [], time.monotonic_ns()
        for number in range(max(1, int(duration_s * 1e6 / interval_us))):
            connection = self._connections[number % _CONNECTIONS]
            # A client that is late skips nothing, but neither does it send a burst of its own.
            due_ns = max(due_ns + interval_us * 1000, time.monotonic_ns() + interval_us * 500)
            time.sleep(max(0, due_ns - time.monotonic_ns()) / 1e9)
            if at_ns := sent_at_ns.get(connection):
                done.append((at_ns, _latency_us(connection, request, at_ns)))
            sent_at_ns[connection] = time.time_ns()
            connection.sendall(request.text)
        time.sleep(interval_us / 1e6)
        return done + [(at_ns, _latency_us(c, request, at_ns)) for c, at_ns in sent_at_ns.items()]


def _latency_us(connection: socket.socket, request: Request, sent_at_ns: int) -> int:
    answer = b""
    while not answer.endswith(request.answer_ends):
        data, stamps, _, _ = connection.recvmsg(2**20, socket.CMSG_SPACE(_TIMESPEC.size))
        if not data:
            raise LabError(f"the service closed a connection, after {answer[:200]!r}")
        answer += data
    # The kernel turns its stamps on a moment after the first socket asks for them.
    seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2]) if stamps else (0, time.time_ns())
    return int(seconds * 10**9 + nanoseconds - sent_at_ns) // 1000
