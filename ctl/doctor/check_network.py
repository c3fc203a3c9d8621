"""Judges whether BE pods' traffic can be shaped."""

from collections.abc import Iterator
from functools import partial

from agent.config.sections import NetworkQos
from agent.model.names import BANDWIDTH_ANNOTATION
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy import network as policy
from agent.policy.options import Feature
from ctl.doctor.facts import Capability, Facts, NetworkFacts, Presence, Veth
from ctl.doctor.findings import Finding, Verdict
from kube.text import some_of

_finding = partial(Finding, features=(Feature.NETWORK_QOS,))
_OR_OFF = "or set networkQosConfig.enable: false"
_TO_ENTER_PODS = {Capability.SYS_ADMIN, Capability.SYS_PTRACE}
_NAME_THEM = "Name the NICs that pods use in networkQosConfig.uplinks"
_HOST_NETWORK = "Run in the host's network namespace (hostNetwork: true)"


def check(facts: Facts, config: NetworkQos) -> Iterator[Finding]:
    yield from _capabilities(facts)
    yield _modules(facts)
    yield from _bandwidth(facts, config)
    own = f"{facts.namespace}/{facts.pod_name}"
    if isinstance(facts.network, str):
        detail = f"Cannot read the node's devices: {facts.network}"
        yield _finding("uplink", Verdict.FAILS, detail, f"Use Linux 4.20 or later, {_OR_OFF}")
    elif any(p.reference.path == own and not p.host_network for p in facts.cluster.pods or ()):
        yield _finding("uplink", Verdict.FAILS, "This pod has its own network", _HOST_NETWORK)
    else:
        yield _uplink(facts.network, is_named=bool(config.uplink_names))
        can_enter = facts.capabilities >= _TO_ENTER_PODS
        can_enter &= isinstance(facts.cgroups, str) or facts.cgroups.shows_processes
        yield _cni(facts.network.veths, facts.cluster.pods or (), can_enter)


def _capabilities(facts: Facts) -> Iterator[Finding]:
    fix = "Run as root, with the chart's capabilities: [NET_ADMIN, BPF]"
    if Capability.NET_ADMIN not in facts.capabilities:
        yield _finding("capabilities", Verdict.FAILS, "Shaping needs CAP_NET_ADMIN", fix)
    elif facts.has_seccomp and not facts.capabilities & {Capability.BPF, Capability.SYS_ADMIN}:
        detail = "Without CAP_BPF, seccomp may hide the tcx programs on pods' veths"
        yield _finding("capabilities", Verdict.WARNING, detail, fix)


def _modules(facts: Facts) -> Finding:
    def having(presence: Presence) -> list[str]:
        return [name for name, found in facts.shaping_modules.items() if found is presence]

    if missing := having(Presence.MISSING):
        fix = f"Install and load these modules on the node, {_OR_OFF}"
        return _finding("modules", Verdict.FAILS, f"The kernel lacks {', '.join(missing)}", fix)
    if unknown := having(Presence.UNKNOWN):
        detail = f"Not loaded, and the kernel's build options can't be read: {', '.join(unknown)}"
        fix = f"To find out, run on the node: modprobe --dry-run --all {' '.join(unknown)}"
        return _finding("modules", Verdict.UNKNOWN, detail, fix)
    detail = f"The kernel has {', '.join(facts.shaping_modules)}"
    if loadable := having(Presence.LOADABLE):
        detail += f"; {', '.join(loadable)} must load on first use"
    return _finding("modules", Verdict.WORKS, detail)


def _bandwidth(facts: Facts, config: NetworkQos) -> Iterator[Finding]:
    if (node := facts.cluster.node) is None:
        return
    annotation = BANDWIDTH_ANNOTATION
    fix = f"kubectl annotate node {facts.node_name} --overwrite {annotation}=MBITS, {_OR_OFF}"
    shaping, warnings = policy.shaping(Snapshot(0, node, facts.cluster.pods or ()), config)
    speed_mbps = None if isinstance(facts.network, str) else facts.network.speed_mbps
    if shaping is None and annotation in node.annotations:
        yield _finding("bandwidth", Verdict.FAILS, warnings[0].message, fix)
        return
    if shaping is None:
        detail = f"BE traffic is not shaped until the node has the annotation {annotation}"
        yield _finding("bandwidth", Verdict.WARNING, detail, fix)
        return
    if shaping.per_link_mbps and speed_mbps is None:
        detail = f"The node has no {annotation} annotation, and its uplink reports no speed"
        yield _finding("bandwidth", Verdict.FAILS, detail, fix)
        return
    mbps = speed_mbps if shaping.per_link_mbps else int(node.annotations[annotation])
    if mbps and speed_mbps and mbps > speed_mbps:
        detail = f"The annotation says {mbps} Mbit/s, but the uplink reports {speed_mbps}"
        yield _finding("bandwidth", Verdict.WARNING, detail, fix)
    else:
        yield _finding("bandwidth", Verdict.WORKS, f"The caps are shares of {mbps} Mbit/s")
    if warnings:
        names = some_of([each.subject.path for each in warnings if each.subject])
        detail = f"BE pods with the host's network go unshaped: {names}"
        yield _finding("cni", Verdict.PARTLY, detail, "Take that out of their specs")


def _uplink(network: NetworkFacts, is_named: bool) -> Finding:
    if is_named and not network.uplinks:
        detail, fix = "The node has no device that networkQosConfig.uplinks names", _NAME_THEM
    elif network.blindness:
        detail, fix = f"Online traffic cannot be seen: {network.blindness}", _NAME_THEM
    elif not network.uplinks:
        detail = "The node has no default route, so its uplink is unknown"
        fix = f"Add one to the main routing table, {_OR_OFF}"
    elif network.hidden_uplinks:
        detail = f"/sys/class/net does not show the uplink {some_of(network.hidden_uplinks)}"
        fix = f"{_HOST_NETWORK}, with its /sys"
    elif network.taken_names:
        detail = f"A device named {some_of(network.taken_names)} exists and is not an IFB"
        fix = "Rename or delete that device"
    else:
        detail = f"The uplink is {some_of(network.uplinks)}"
        detail += f"; not measured: {some_of(network.other_wires)}" if network.other_wires else ""
        return _finding("uplink", Verdict.WORKS, detail)
    return _finding("uplink", Verdict.FAILS, detail, fix)


def _cni(veths: tuple[Veth, ...], pods: tuple[Workload, ...], can_enter: bool) -> Finding:
    """Judges every pod's veth, since online pods show what the CNI will give a BE pod."""
    pods = tuple(pod for pod in pods if pod.running_ids and pod.addresses and not pod.host_network)
    if pods and all(veth.addresses is not None for veth in veths):
        cases = [(pod.reference.path, pod.is_batch, _obstacle(pod, veths)) for pod in pods]
    else:
        cases = [(veth.name, False, _carried(veth)) for veth in veths]
    if not cases:
        fix = "Run doctor again while a pod runs here"
        return _finding("cni", Verdict.UNKNOWN, "No pod's veth is here to look at", fix)
    blocked = [f"{name} ({why})" for name, _, why in cases if why]
    if not blocked:
        detail = f"No other owner's filters are on the pods' veths ({len(cases)} seen)"
        return _finding("cni", Verdict.WORKS, detail)
    if can_enter:
        detail = f"{len(blocked)} of {len(cases)} pods can be shaped only from inside, which is on"
        return _finding("cni", Verdict.WORKS, detail)
    verdict = Verdict.PARTLY if any(batch and why for _, batch, why in cases) else Verdict.WARNING
    if len(blocked) == len(cases):
        verdict = Verdict.FAILS
    detail = f"{len(blocked)} of {len(cases)} cannot be shaped: {some_of(blocked)}"
    fix = f"This node needs the chart value shapeInsidePods=true, with oomPriority; {_OR_OFF}"
    return _finding("cni", verdict, detail, fix)


def _obstacle(pod: Workload, veths: tuple[Veth, ...]) -> str | None:
    own = [veth for veth in veths if not set(pod.addresses).isdisjoint(veth.addresses or ())]
    if len(own) != 1:
        return f"{'more than one' if own else 'no'} veth leads to its address"
    return _carried(own[0])


def _carried(veth: Veth) -> str | None:
    return f"its veth carries {veth.foreign}" if veth.foreign and not veth.is_rated else None
