"""Looks at the node's devices with the shaper's own readers."""

from contextlib import closing

from ctl.doctor.facts import NetworkFacts, Veth
from netqos import cni_limits, hooks, links, nftables, uplinks
from netqos.directions import DIRECTIONS
from netqos.netlink import Netlink
from netqos.veths import foreign_program


def read_network(uplink_names: tuple[str, ...]) -> NetworkFacts | str:
    try:
        with closing(Netlink()) as netlink:
            devices = links.read_links(netlink)
            found = uplinks.find_uplinks(netlink, devices, uplink_names)
            wires, nics = found.measured, {*found.measured, *found.others}
            veths = [
                d
                for d in devices
                if d.kind in links.POD_LINK_KINDS and d.peer and d.name not in nics
            ]
            ifb_names = {direction.ifb for direction in DIRECTIONS}
            return NetworkFacts(
                uplinks=wires,
                speed_mbps=uplinks.speed_mbps(found.rated),
                hidden_uplinks=tuple(d.name for d in devices if d.name in wires and not d.identity),
                taken_names=tuple(
                    d.name for d in devices if d.name in ifb_names and d.kind != "ifb"
                ),
                veths=_describe(netlink, veths),
                blindness=found.blindness,
                other_wires=tuple(d.name for d in devices if d.name in found.others and d.up),
            )
    except OSError as error:
        return error.strerror or str(error)


def _describe(netlink: Netlink, veths: list[links.Link]) -> tuple[Veth, ...]:
    """Describes the veths, without their addresses and chains if CAP_NET_ADMIN is missing."""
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
        described.append(
            Veth(veth.name, addresses, foreign, cni_limits.rates_egress(netlink, qdiscs, veth))
        )
    return tuple(described)
