"""Looks at the node's devices with the shaper's own readers."""

from contextlib import closing

from agent.tools.doctor.facts import NetworkFacts, Veth
from netqos import hooks, links, nftables, uplinks
from netqos.datapath import foreign_program
from netqos.directions import DIRECTIONS
from netqos.netlink import Netlink


def read_network() -> NetworkFacts | str:
    try:
        with closing(Netlink()) as netlink:
            devices = links.read_links(netlink)
            wires = uplinks.find_uplinks(netlink, devices)
            veths = [d for d in devices if d.kind == "veth" and d.peer and d.name not in wires]
            ifb_names = {direction.ifb for direction in DIRECTIONS}
            return NetworkFacts(
                uplinks=wires,
                speed_mbps=uplinks.speed_mbps(wires) if wires else None,
                hidden_uplinks=tuple(d.name for d in devices if d.name in wires and not d.identity),
                taken_names=tuple(
                    d.name for d in devices if d.name in ifb_names and d.kind != "ifb"
                ),
                veths=_describe(netlink, veths),
            )
    except OSError as error:
        return error.strerror or str(error)


def _describe(netlink: Netlink, veths: list[links.Link]) -> tuple[Veth, ...]:
    """Addresses and nftables chains can be read only with CAP_NET_ADMIN."""
    qdiscs = hooks.read_qdiscs(netlink)
    try:
        chained = nftables.ingress_devices()
    except PermissionError:
        chained = frozenset()
    described = []
    for veth in veths:
        try:
            addresses = frozenset(map(str, links.peer_addresses(netlink, veth)))
        except PermissionError:
            addresses = None
        filters = hooks.read_hooks(
            netlink, veth.index, qdiscs.get((veth.index, hooks.CLSACT_PARENT))
        )
        foreign = foreign_program(veth, chained) or filters.foreign
        described.append(Veth(veth.name, addresses, foreign))
    return tuple(described)
