"""One pass that makes the kernel's state match the desired one, and picks each pod's datapath.

A filter that points at a missing IFB drops every packet. So the IFBs are built first and deleted
last, and whatever stops one from being built also takes the filters away.
"""

from collections import defaultdict
from collections.abc import Mapping, Set
from contextlib import closing
from dataclasses import dataclass, replace

from netqos import cni_limits, hooks, links, nftables, uplinks
from netqos.applied import Applied, explain, lost_a_race, will_last
from netqos.binding import Binding, addresses_in, bind, bindings_in
from netqos.classifier import Addresses
from netqos.directions import DIRECTIONS, EGRESS, Direction
from netqos.ifb import IfbBuilder, delete_ifbs, index_of
from netqos.inside import UnsuitableError
from netqos.interiors import Interiors, recorded_uids
from netqos.links import POD_LINK_KINDS, SYS_CLASS_NET, Address, Link
from netqos.model import Audit, Journal, Rates, Shaping, Target
from netqos.netlink import Netlink
from netqos.queues import Queue
from netqos.records import Records
from netqos.redirects import Redirector
from netqos.tc import Tc
from netqos.veths import Veths

_IFB_ITEM = "ifb"
_BOTH = frozenset(DIRECTIONS)
_NO_WAY_IN = "to shape it from inside, the agent needs the chart value shapeInsidePods"
_NOT_FOUND_YET = "its veth is not known yet"

_Behind = Mapping[Link, Set[Address]]


class _UnavailableError(Exception):
    """The node can't be shaped as it stands; a change to its links or routes may cure that."""


@dataclass(frozen=True)
class Means:
    netlink: Netlink
    journal: Journal
    audit: Audit
    interiors: Interiors


@dataclass(frozen=True)
class Hints:
    """What only time can tell, as sets of UIDs."""

    bypassed: Set[str]  # Their traffic was seen to miss the filters on their veths.
    awaiting_cni: Set[str]  # Their annotation of an egress bandwidth is new.


@dataclass(frozen=True)
class _Pod:
    target: Target
    veth: Link | None = None
    directions: frozenset[Direction] = _BOTH  # Those that the CNI does not shape.
    obstacle: str | None = None  # Why its veth won't do.


def anything_left(journal: Journal) -> bool:
    return bool(journal.network_items()) or any(index_of(each.ifb) for each in DIRECTIONS)


def reconcile(means: Means, shaping: Shaping | None, hints: Hints) -> Applied:
    """Runs one pass. Raises OSError if it lost a race, or could not clear the node."""
    with closing(Tc()) as tc:
        if shaping is None:
            return _Pass(means, tc).clear("no pod is to be shaped")
        building, refusal = _Pass(means, tc), None
        try:
            return building.build(shaping, hints)
        except _UnavailableError as error:
            problem = str(error)
        except Exception as error:
            if isinstance(error, OSError) and lost_a_race(error):
                raise
            problem, refusal = explain(error), error
        return replace(
            _Pass(means, tc).clear(problem),
            problem=problem,
            refused=refusal is not None,
            is_lasting=refusal is not None and will_last(refusal),
            journal_failure=building.records.failure,
        )


class _Pass:
    def __init__(self, means: Means, tc: Tc) -> None:
        self._netlink, self._tc, self._audit = means.netlink, tc, means.audit
        self._interiors, self.records = means.interiors, Records(means.journal)
        self._outcome = Applied()
        self._links = {link.name: link for link in links.read_links(self._netlink)}
        self._qdiscs = hooks.read_qdiscs(self._netlink)
        self._all_veths = [link for link in self._links.values() if link.kind in POD_LINK_KINDS]
        redirector = Redirector(self._netlink, tc, self._audit, self._qdiscs)
        self._veths = Veths(redirector, self.records, self._all_veths)

    def clear(self, why: str) -> Applied:
        for veth in self._all_veths:
            self._veths.release(veth, why)
        delete_ifbs(self._tc, self._audit, self._links, why)
        return self._finish(set(), why)

    def build(self, shaping: Shaping, hints: Hints) -> Applied:
        outcome = self._outcome
        self._check_node(shaping)
        rates = outcome.rates = self._rates(shaping)
        outcome.nftables_devices = nftables.ingress_devices()
        behind = self._addresses_behind_veths()
        local = set[Address]().union(self._interiors.addresses, *behind.values())
        found = self._find_pods(shaping.targets, behind)
        pods = [self._after_the_cni(p) if p.target.uid in hints.awaiting_cni else p for p in found]
        # A pod stays inside, since whatever drove it there may not show from here.
        driven_in = hints.bypassed | recorded_uids(self.records)
        wanting = (p for p in pods if p.directions and (p.obstacle or p.target.uid in driven_in))
        inside = {pod.target.uid for pod in wanting if self._shape_inside(pod, rates, local)}
        chosen = [p for p in pods if p.directions and not (p.obstacle or p.target.uid in inside)]
        self._release_veths(pods, chosen)
        self._shape_veths(chosen, rates, behind, local)
        for pod in pods:
            if pod.directions != _BOTH:
                outcome.skipped.setdefault(
                    pod.target.uid, cni_limits.explain(_BOTH - pod.directions)
                )
        return self._finish(inside, "it is not to be shaped there any more")

    def _check_node(self, shaping: Shaping) -> None:
        for direction in DIRECTIONS:
            if (found := self._links.get(direction.ifb)) and found.kind != "ifb":
                raise _UnavailableError(f"a device named {found.name} exists and is not an IFB")
        wires = uplinks.find_uplinks(self._netlink, self._links.values(), shaping.uplinks)
        self._outcome.uplinks = wires
        if shaping.uplinks and not wires.measured:
            raise _UnavailableError("the node has no device that networkQosConfig.uplinks names")
        if not wires.measured:
            raise _UnavailableError("the node has no default route, so its uplink is unknown")
        for name in wires.measured:
            if name in self._links and not self._links[name].identity:
                raise _UnavailableError(f"{SYS_CLASS_NET} does not show the uplink {name}")

    def _rates(self, shaping: Shaping) -> Rates:
        if not shaping.per_link_mbps:
            return shaping.rates
        if (mbps := uplinks.speed_mbps(self._outcome.uplinks.rated)) is None:
            names = ", ".join(self._outcome.uplinks.rated)
            raise _UnavailableError(f"no rate is given, and the uplink ({names}) reports no speed")
        return shaping.rates.times(mbps)

    def _addresses_behind_veths(self) -> dict[Link, set[Address]]:
        outcome = self._outcome
        nics = {*outcome.uplinks.measured, *outcome.uplinks.others}
        behind = {
            veth: links.peer_addresses(self._netlink, veth)
            for veth in self._all_veths
            if veth.identity and veth.name not in nics
        }
        outcome.bare_veths = frozenset(veth.identity for veth in behind if not behind[veth])
        return behind

    def _find_pods(self, targets: tuple[Target, ...], behind: _Behind) -> list[_Pod]:
        holders: dict[Address, set[int]] = defaultdict(set)
        for veth, addresses in behind.items():
            for address in addresses:
                holders[address].add(veth.identity)
        earlier, veths = bindings_in(self.records.items), {each.identity: each for each in behind}
        pods = []
        for target in targets:
            try:
                binding, reason = self._bind(target, earlier.get(target.uid), behind, holders)
            except OSError:
                raise
            except Exception as error:  # One odd pod must not end the shaping of the others.
                binding, reason = None, f"its veth cannot be found: {error!r}"
            try:
                if binding is not None:
                    self.records.remember(binding.item)
            except OSError as error:
                self._wait_for_journal(target, error)
                continue
            if binding is None or reason is not None:
                pods.append(_Pod(target, obstacle=reason or _NOT_FOUND_YET))
                continue
            veth = veths[binding.veth]
            directions = _BOTH - cni_limits.enforced(self._netlink, self._qdiscs, veth, target)
            obstacle = self._veths.obstacle(veth, directions, self._outcome.nftables_devices)
            pods.append(_Pod(target, veth, directions, obstacle))
        return pods

    def _after_the_cni(self, pod: _Pod) -> _Pod:
        """Leaves a pod to Calico, which limits egress late and can't once a clsact is there."""
        if pod.obstacle or EGRESS not in pod.directions or self._veths.has_clsact(pod.veth):
            return pod
        self._outcome.unfinished = True
        return replace(pod, obstacle=_NOT_FOUND_YET)

    def _bind(
        self,
        target: Target,
        earlier: Binding | None,
        behind: _Behind,
        holders: Mapping[Address, Set[int]],
    ) -> tuple[Binding | None, str | None]:
        if target.pids:
            namespaces = {links.namespace_of(self._netlink, pid) for pid in target.pids}
            target = replace(target, addresses=addresses_in(namespaces, behind))
            if not target.addresses:
                return None, None  # Its address will tell.
        return bind(target, earlier, holders)

    def _shape_inside(self, pod: _Pod, rates: Rates, local: Set[Address]) -> bool:
        outcome, uid, why_not = self._outcome, pod.target.uid, ""
        # Its veth may show in the next pass, as while its sandbox starts. One that goes in stays.
        is_unseen = not (pod.veth or pod.target.addresses or uid in recorded_uids(self.records))
        try:
            found = None
            if not is_unseen or self._interiors.has_no_veth(pod.target):
                found = self._interiors.shape(
                    pod.target, pod.directions, rates, local, self._netlink, self.records
                )
        except PermissionError:
            found, why_not = None, f"; {_NO_WAY_IN}"
        except UnsuitableError as error:
            found, why_not = None, f", and {error}"
        except Exception as error:  # Whatever a pod has done to its namespace costs only that pod.
            found, why_not = None, f", and inside it {explain(error)}"
            outcome.unfinished |= isinstance(error, OSError) and not will_last(error)
        if found is None:
            if pod.obstacle and pod.obstacle is not _NOT_FOUND_YET:
                outcome.skipped[uid] = pod.obstacle + why_not
            return False
        outcome.capped[uid] = pod.directions
        outcome.is_lagging |= found.built is not None and found.built.local != local
        for direction, index in found.ifb_indexes.items():
            outcome.queues.setdefault(direction, []).append(Queue(found.netlink, index))
        return True

    def _release_veths(self, pods: list[_Pod], chosen: list[_Pod]) -> None:
        kept, owners = {pod.veth for pod in chosen}, {pod.veth: pod for pod in pods}
        for veth in self._all_veths:
            if veth in owners and veth not in kept:
                why = owners[veth].obstacle or "the pod is shaped in another way"
                self._veths.release(veth, why, is_be_pods=True)
            elif veth not in kept:
                self._veths.release(veth, "its pod has ended, or is no BE pod")

    def _shape_veths(
        self, pods: list[_Pod], rates: Rates, behind: _Behind, local: Set[Address]
    ) -> None:
        outcome, by_veth = self._outcome, {pod.veth: pod for pod in pods if pod.veth}
        if not by_veth:
            delete_ifbs(self._tc, self._audit, self._links, "no pod is shaped on its veth")
            return
        self.records.remember(_IFB_ITEM)
        shaped = [
            {address: links.source_towards(self._netlink, address) for address in behind[veth]}
            for veth in by_veth
        ]
        addresses = Addresses(shaped, local)
        builder = IfbBuilder(self._netlink, self._tc, self._audit, self._qdiscs, rates, addresses)
        indexes = {each: builder.ensure(each, self._links.get(each.ifb)) for each in DIRECTIONS}
        for direction, index in indexes.items():
            queue = Queue(self._netlink, index, len(by_veth))
            outcome.queues.setdefault(direction, []).append(queue)
        for veth, pod in by_veth.items():
            try:
                self._veths.record(veth, pod.directions)
            except OSError as error:
                self._wait_for_journal(pod.target, error)
                self._veths.release(veth, str(error.strerror), is_be_pods=True)
                continue
            wanted = {each: index for each, index in indexes.items() if each in pod.directions}
            self._veths.shape(veth, wanted, f"{pod.target.name} is a BE pod")
        for pod in pods:
            if pod.veth and (uid := pod.target.uid) not in outcome.skipped:
                outcome.capped[uid], outcome.veths[uid] = pod.directions, pod.veth

    def _wait_for_journal(self, target: Target, error: OSError) -> None:
        self._outcome.skipped[target.uid], self._outcome.unfinished = str(error.strerror), True

    def _finish(self, inside: Set[str], why: str) -> Applied:
        left = self._interiors.release_others(inside, self.records, why)
        stranded = self._outcome.stranded = frozenset(u for u in left if will_last(left[u]))
        self._outcome.unfinished |= not self.records.forget_the_rest() or left.keys() != stranded
        self._outcome.journal_failure = self.records.failure
        return self._outcome
