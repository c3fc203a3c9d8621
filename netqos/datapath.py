"""One pass that makes the kernel's state match the desired one.

A filter that points at a missing IFB drops every packet. So the IFBs are built first and deleted
last, and whatever stops one from being built also takes the filters away.
"""

import errno
from collections import defaultdict
from collections.abc import Mapping, Set
from contextlib import closing
from dataclasses import replace
from functools import partial

from netqos import hooks, links, nftables, uplinks
from netqos.binding import Binding, addresses_in, bind, bindings_in
from netqos.classifier import Addresses
from netqos.directions import DIRECTIONS, Direction
from netqos.ifb import IfbBuilder, index_of
from netqos.links import SYS_CLASS_NET, Address, Link
from netqos.model import Audit, Change, Journal, Rates, Shaping, Target
from netqos.netlink import Netlink
from netqos.outcome import Outcome, explain, lost_a_race, will_last
from netqos.tc import RefusedError, Tc
from netqos.tcx import has_tcx_program

_IFB_ITEM = "ifb"


class _UnavailableError(Exception):
    """The node can't be shaped as it stands; a change to its links or routes may cure that."""


def anything_left(journal: Journal) -> bool:
    return bool(journal.network_items()) or any(index_of(each.ifb) for each in DIRECTIONS)


def foreign_program(veth: Link, nftables_devices: frozenset[str]) -> str | None:
    """What another owner has on the veth, other than tc filters."""
    if veth.has_xdp:
        return "an XDP program"
    if has_tcx_program(veth.index):
        return "a tcx program"
    if nftables.covers(nftables_devices, veth.name):
        return "an nftables ingress chain"
    return None


def reconcile(netlink: Netlink, journal: Journal, audit: Audit, shaping: Shaping | None) -> Outcome:
    """Raises OSError if the pass lost a race, or could not clear the node."""
    with closing(Tc()) as tc:
        if shaping is None:
            return _Pass(netlink, tc, journal, audit).clear("no pod is to be shaped")
        building, refusal = _Pass(netlink, tc, journal, audit), None
        try:
            return building.build(shaping)
        except _UnavailableError as error:
            problem = str(error)
        except Exception as error:
            if isinstance(error, OSError) and lost_a_race(error):
                raise
            problem, refusal = explain(error), error
        return replace(
            _Pass(netlink, tc, journal, audit).clear(problem),
            problem=problem,
            refused=refusal is not None,
            is_lasting=refusal is not None and will_last(refusal),
            journal_failure=building.journal_failure,
        )


class _Pass:
    def __init__(self, netlink: Netlink, tc: Tc, journal: Journal, audit: Audit) -> None:
        self._netlink, self._tc, self._journal, self._audit = netlink, tc, journal, audit
        self._outcome = Outcome()
        self._items = set(journal.network_items())
        self._needed_items: set[str] = set()
        self._links = {link.name: link for link in links.read_links(netlink)}
        self._qdiscs = hooks.read_qdiscs(netlink)
        self._veths = [link for link in self._links.values() if link.kind == "veth"]
        self._hooks = {
            veth.index: hooks.read_hooks(
                netlink, veth.index, self._qdiscs.get((veth.index, hooks.CLSACT_PARENT))
            )
            for veth in self._veths
        }

    @property
    def journal_failure(self) -> str | None:
        return self._outcome.journal_failure

    def clear(self, why: str) -> Outcome:
        for veth in self._veths:
            self._release(veth, why)
        self._delete_ifbs(why)
        return self._finish()

    def build(self, shaping: Shaping) -> Outcome:
        self._check_node()
        rates = self._outcome.rates = self._rates(shaping)
        self._outcome.nftables_devices = nftables.ingress_devices()
        behind = self._addresses_behind_veths()
        pods_by_veth = self._find_veths(shaping.targets, behind)
        chosen = []
        for veth in self._veths:
            pods = pods_by_veth.get(veth.identity)
            if not pods:
                self._release(veth, "it is not known to be a BE pod's")
            elif foreign := self._foreign(veth):
                self._skip(veth, pods, f"its veth {veth.name} carries {foreign} of another owner")
            else:
                chosen.append((veth, pods))
        if not chosen:
            self._delete_ifbs("no pod can be shaped")
            return self._finish()
        self._remember(_IFB_ITEM)
        shaped = [
            {address: links.source_towards(self._netlink, address) for address in behind[veth]}
            for veth, _ in chosen
        ]
        addresses = Addresses(shaped, set().union(*behind.values()))
        builder = IfbBuilder(self._netlink, self._tc, self._audit, self._qdiscs, rates, addresses)
        for each in DIRECTIONS:
            self._outcome.ifb_indexes[each] = builder.ensure(each, self._links.get(each.ifb))
        for veth, pods in chosen:
            self._shape(veth, pods)
        return self._finish()

    def _check_node(self) -> None:
        for direction in DIRECTIONS:
            if (found := self._links.get(direction.ifb)) and found.kind != "ifb":
                raise _UnavailableError(f"a device named {found.name} exists and is not an IFB")
        self._outcome.uplinks = uplinks.find_uplinks(self._netlink, self._links.values())
        if not self._outcome.uplinks:
            raise _UnavailableError("the node has no default route, so its uplink is unknown")
        for name in self._outcome.uplinks:
            if name in self._links and not self._links[name].identity:
                raise _UnavailableError(f"{SYS_CLASS_NET} does not show the uplink {name}")

    def _rates(self, shaping: Shaping) -> Rates:
        if not shaping.per_link_mbps:
            return shaping.rates
        if (mbps := uplinks.speed_mbps(self._outcome.uplinks)) is None:
            names = ", ".join(self._outcome.uplinks)
            raise _UnavailableError(f"no rate is given, and the uplink ({names}) reports no speed")
        return shaping.rates.times(mbps)

    def _addresses_behind_veths(self) -> dict[Link, set[Address]]:
        behind = {
            veth: links.peer_addresses(self._netlink, veth)
            for veth in self._veths
            if veth.identity and veth.name not in self._outcome.uplinks
        }
        self._outcome.bare_veths = frozenset(veth.identity for veth in behind if not behind[veth])
        return behind

    def _find_veths(
        self, targets: tuple[Target, ...], behind: Mapping[Link, Set[Address]]
    ) -> dict[int, list[Target]]:
        holders: dict[Address, set[int]] = defaultdict(set)
        for veth, addresses in behind.items():
            for address in addresses:
                holders[address].add(veth.identity)
        earlier = bindings_in(self._items)
        pods_by_veth = defaultdict(list)
        for target in targets:
            try:
                binding, reason = self._bind(target, earlier.get(target.uid), behind, holders)
            except OSError:
                raise
            except Exception as error:  # One odd pod must not end the shaping of the others.
                binding, reason = None, f"its veth cannot be found: {error!r}"
            try:
                if binding is not None:
                    self._remember(binding.item)
            except OSError as error:
                reason, self._outcome.unfinished = error.strerror, True
            if reason is not None:
                self._outcome.skipped[target.uid] = reason
            elif binding is not None:
                pods_by_veth[binding.veth].append(target)
        return pods_by_veth

    def _bind(
        self,
        target: Target,
        earlier: Binding | None,
        behind: Mapping[Link, Set[Address]],
        holders: Mapping[Address, Set[int]],
    ) -> tuple[Binding | None, str | None]:
        if target.pids:
            namespaces = {links.namespace_of(self._netlink, pid) for pid in target.pids}
            target = replace(target, addresses=addresses_in(namespaces, behind))
            if not target.addresses:
                return None, None  # Its address will tell.
        return bind(target, earlier, holders)

    def _foreign(self, veth: Link) -> str | None:
        return (
            foreign_program(veth, self._outcome.nftables_devices) or self._hooks[veth.index].foreign
        )

    def _skip(self, veth: Link, pods: list[Target], reason: str) -> None:
        self._outcome.skipped.update({target.uid: reason for target in pods})
        if self._release(veth, reason):
            # Our qdisc now holds their filters. It can go once they have.
            self._needed_items.add(_clsact_item(veth))

    def _shape(self, veth: Link, pods: list[Target]) -> None:
        state = self._hooks[veth.index]
        own_qdisc = self._made_clsact(veth) or not state.has_clsact
        try:
            if own_qdisc:
                self._remember(_clsact_item(veth))
        except OSError as error:
            self._outcome.unfinished = True
            self._skip(veth, pods, str(error.strerror))
            return
        found = {hook: redirect.to_index for hook, redirect in state.redirects.items()}
        ifb_indexes = self._outcome.ifb_indexes
        if missing := [each for each in DIRECTIONS if found.get(each.hook) != ifb_indexes[each]]:
            ifbs = " and ".join(direction.ifb for direction in missing)
            change = Change(f"redirected {veth.name} through {ifbs}", f"{pods[0].name} is a BE pod")
            self._audit(change, partial(self._attach, veth, missing, own_qdisc))
        self._outcome.shaped.update({target.uid: veth for target in pods})

    def _attach(self, veth: Link, directions: list[Direction], own_qdisc: bool) -> None:
        state = self._hooks[veth.index]
        if not links.exists(veth):
            raise OSError(errno.ENODEV, "its veth is gone")
        if not state.has_clsact:
            try:
                self._tc.add_clsact(veth.index)
            except RefusedError:
                self._journal.forget_network(_clsact_item(veth))  # It may be another's.
                raise
        for direction in directions:
            self._delete_filters(veth, direction.hook)
            ifb_index = self._outcome.ifb_indexes[direction]
            signature = hooks.SIGNATURES[direction.hook, own_qdisc]
            self._tc.add_redirect(veth.index, direction.hook, signature, ifb_index)

    def _delete_filters(self, veth: Link, only_hook: int | None = None) -> None:
        for hook, handle in self._hooks[veth.index].ours:
            if only_hook in (None, hook):
                self._tc.delete_filter(veth.index, hook, handle)

    def _made_clsact(self, veth: Link) -> bool:
        state = self._hooks[veth.index]
        return state.has_clsact and (state.made_clsact or _clsact_item(veth) in self._items)

    def _release(self, veth: Link, why: str) -> bool:
        """Take ours off a veth. True if our qdisc had to stay for someone else's filters."""
        state, made_clsact = self._hooks[veth.index], self._made_clsact(veth)
        if state.ours:
            change = Change(f"removed the filters from {veth.name}", why)
            self._audit(change, partial(self._delete_filters, veth))
        if made_clsact:
            # Looked at afresh, because deleting the qdisc deletes whatever is on it.
            if hooks.read_filters(self._netlink, veth.index).foreign:
                return True
            change = Change(f"removed the clsact qdisc from {veth.name}", why)
            self._audit(change, partial(self._tc.delete_clsact, veth.index))
        return False

    def _delete_ifbs(self, why: str) -> None:
        for direction in DIRECTIONS:
            if (found := self._links.get(direction.ifb)) and found.kind == "ifb":
                change = Change(f"deleted {found.name}", why)
                self._audit(change, partial(self._tc.delete_link, found.index))

    def _remember(self, item: str) -> None:
        if item not in self._items:
            try:
                self._journal.remember_network(item)
            except OSError as error:
                self._outcome.journal_failure = cause = error.strerror or str(error)
                reason = f"the ledger can't be saved ({cause})"
                raise OSError(errno.EIO, reason) from error
            self._items.add(item)
        self._needed_items.add(item)

    def _finish(self) -> Outcome:
        for item in self._items - self._needed_items:
            try:
                self._journal.forget_network(item)
            except OSError:
                self._outcome.unfinished = True
        return self._outcome


def _clsact_item(veth: Link) -> str:
    return f"clsact {veth.identity}"
