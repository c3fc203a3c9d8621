"""Finds nftables chains on a device's ingress hook, which a packet back from an IFB skips.

Chains on the egress hook run before tc, and all other hooks come after the packet is back.
"""

import errno
import socket
from contextlib import closing, suppress
from fnmatch import fnmatchcase

from netqos.netlink import Netlink, attributes, each_attribute, text

_NETLINK_NETFILTER = 12
_EVENT_GROUP = 1 << 6
_GET_CHAIN = 10 << 8 | 4
_INGRESS_HOOK_BY_FAMILY = {5: 0, 1: 5}  # netdev and inet.
_CHAIN_HOOK = 4
_HOOK_NUMBER, _HOOK_DEVICE, _HOOK_DEVICES = 1, 3, 4
_DEVICE_PREFIX = 2
_NO_NFTABLES = (errno.EPROTONOSUPPORT, errno.EINVAL, errno.EOPNOTSUPP)


def ingress_devices() -> frozenset[str]:
    """Returns the names, or patterns such as "veth*", of the devices that have such a chain."""
    devices = set()
    try:
        with closing(Netlink(_NETLINK_NETFILTER)) as netlink:
            for family, ingress in _INGRESS_HOOK_BY_FAMILY.items():
                for message in netlink.dump(_GET_CHAIN, bytes([family, 0, 0, 0])):
                    hook = attributes(attributes(message, 4).get(_CHAIN_HOOK, b""))
                    if hook and int.from_bytes(hook[_HOOK_NUMBER], "big") == ingress:
                        devices |= _devices_of(hook)
    except OSError as error:
        if error.errno not in _NO_NFTABLES:
            raise
    return frozenset(devices)


def covers(devices: frozenset[str], name: str) -> bool:
    return name in devices or any(fnmatchcase(name, each) for each in devices if "*" in each)


def _devices_of(hook: dict[int, bytes]) -> set[str]:
    listed = each_attribute(hook.get(_HOOK_DEVICES, b""))
    names = {text(name) + "*" * (kind == _DEVICE_PREFIX) for kind, name in listed}
    return (names | {text(hook.get(_HOOK_DEVICE, b""))}) - {""}


class RulesetEvents(socket.socket):
    """A socket that is readable after a change to the ruleset. Opening it may raise OSError."""

    def __init__(self) -> None:
        super().__init__(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        try:
            self.bind((0, _EVENT_GROUP))
        except OSError:
            self.close()
            raise
        self.setblocking(False)

    def drain(self) -> None:
        """Discards the events: kube-proxy sends thousands, and listing the chains costs less."""
        with suppress(OSError):
            while True:
                self.recv(1)
