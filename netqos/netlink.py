"""A thin rtnetlink socket for the frequent work: dumps, events, cap moves and pods' classes.

pyroute2 makes the rare changes (tc.py). For these it costs too much: tens of milliseconds
and megabytes to decode the links of a full node, and over a millisecond to move the cap.
"""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterator

CREATE, CREATE_OR_REPLACE = 0x400, 0x400 | 0x100
# struct tcmsg: family, ifindex, handle, parent, info.
TCMSG = struct.Struct("Bxxxi3I")
TCA_KIND, TCA_OPTIONS = 1, 2

_HEADER = struct.Struct("IHHII")
_ATTRIBUTE = struct.Struct("HH")
_REQUEST, _ACK, _ECHO, _DUMP_INTERRUPTED, _DUMP = 0x1, 0x4, 0x8, 0x10, 0x300
_ERROR, _DONE = 2, 3
_SOL_NETLINK, _STRICT_CHECK = 270, 12
_RECEIVE_BYTES = 65536
_DUMP_ATTEMPTS = 10

_LINK_TC_AND_ROUTE_GROUPS = 0x1 | 0x8 | 0x40 | 0x400
_ROUTE_EVENTS = (24, 25)
_NEW_CLASS_EVENT = 40
_AF_BRIDGE = 7
_SO_ATTACH_FILTER = 26


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(4 + len(value), kind) + value + bytes(-len(value) % 4)


def each_attribute(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    while offset + 4 <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        yield kind & 0x3FFF, data[offset + 4 : offset + length]
        offset += (length + 3) & ~3 or 4


def attributes(data: bytes, offset: int = 0) -> dict[int, bytes]:
    return dict(each_attribute(data, offset))


def text(value: bytes) -> str:
    return os.fsdecode(value.rstrip(b"\0"))


def integer(value: bytes, offset: int = 0) -> int:
    return int(struct.unpack_from("i", value, offset)[0])


def _messages(data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    offset = 0
    while offset < len(data):
        length, kind, flags, sequence, _ = _HEADER.unpack_from(data, offset)
        yield kind, flags, sequence, data[offset + _HEADER.size : offset + length]
        offset += (length + 3) & ~3


def _ignore_class_events(listener: socket.socket) -> None:
    """Keeps class events from waking the thread. A cap move raises one, as may a reading."""
    load_type, if_equal, keep = (0x28, 0, 0, 4), 0x15, 0x06
    steps = [load_type, (if_equal, 0, 1, socket.htons(_NEW_CLASS_EVENT))]
    steps += [(keep, 0, 0, 0), (keep, 0, 0, 0xFFFFFFFF)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


class Netlink:
    """Requests and their replies. A refusal is an OSError."""

    def __init__(self, protocol: int = socket.NETLINK_ROUTE) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self._sequence = 0
        try:
            # Without it the kernel ignores IFA_TARGET_NETNSID and lists the node's addresses.
            self._socket.setsockopt(_SOL_NETLINK, _STRICT_CHECK, 1)
        except OSError as error:
            self.close()
            raise OSError(error.errno, "strict netlink checking needs Linux 4.20") from error

    def get(self, kind: int, body: bytes) -> bytes:
        return self._exchange(kind, body, _ECHO)[0][0]

    def change(self, kind: int, body: bytes, flags: int = 0) -> None:
        self._exchange(kind, body, flags | _ACK)

    def dump(self, kind: int, body: bytes) -> list[bytes]:
        for _ in range(_DUMP_ATTEMPTS):
            replies, consistent = self._exchange(kind, body, _DUMP)
            if consistent:
                return replies
        raise OSError(errno.EAGAIN, "the network kept changing while it was read")

    def close(self) -> None:
        self._socket.close()

    def _exchange(self, kind: int, body: bytes, flags: int) -> tuple[list[bytes], bool]:
        self._sequence = (self._sequence + 1) % 2**32
        header = _HEADER.pack(_HEADER.size + len(body), kind, flags | _REQUEST, self._sequence, 0)
        self._socket.send(header + body)
        replies: list[bytes] = []
        consistent = True
        while True:
            for reply, marks, sequence, payload in _messages(self._socket.recv(_RECEIVE_BYTES)):
                if sequence != self._sequence:
                    continue
                consistent = consistent and not marks & _DUMP_INTERRUPTED
                if reply not in (_ERROR, _DONE):
                    replies.append(payload)
                    if flags == _ECHO:
                        return replies, consistent
                elif code := -integer(payload):
                    raise OSError(code, os.strerror(code))
                else:
                    return replies, consistent


class Events(socket.socket):
    """Tells whether a link, a qdisc, a filter or a default route has changed."""

    def __init__(self) -> None:
        super().__init__(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        _ignore_class_events(self)
        self.bind((0, _LINK_TC_AND_ROUTE_GROUPS))
        self.setblocking(False)

    def drain(self) -> bool:
        changed = False
        while True:
            try:
                data = self.recv(_RECEIVE_BYTES)
            except BlockingIOError:
                return changed
            except OSError:  # Events were lost.
                return True
            for kind, _, _, payload in _messages(data):
                if kind in _ROUTE_EVENTS:
                    changed = changed or payload[1] == 0  # The prefix length.
                elif payload[0] != _AF_BRIDGE:  # A bridge reports each port's timers.
                    changed = True
