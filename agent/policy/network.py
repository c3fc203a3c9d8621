"""Which pods share the batch bandwidth cap, and at what rates."""

import re
from collections import Counter

from agent.config.sections import NetworkQos
from agent.model.memo import remember_last
from agent.model.names import BANDWIDTH_ANNOTATION
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Statement, warning
from agent.model.workload import Workload
from kube.objects import Reference
from kube.text import quoted
from netqos.model import Rates, Shaping, Target

_MBPS = re.compile(r"\s*0*([1-9][0-9]{0,6})\s*")
_BPS_PER_PERCENT_OF_MBPS = 10_000


def shaping(
    snapshot: Snapshot, config: NetworkQos, is_paused: bool = False
) -> tuple[Shaping | None, list[Statement]]:
    node = snapshot.node
    text = node.annotations.get(BANDWIDTH_ANNOTATION)
    if text is None and not config.use_link_speed:
        why = (
            f"the node has no {BANDWIDTH_ANNOTATION} annotation, "
            "and networkQosConfig.useLinkSpeed is off"
        )
        has_batch = any(pod.is_batch and not pod.finished for pod in snapshot.pods)
        return None, [unavailable(node.reference, why)] if has_batch else []
    # Without the annotation the rates are for 1 Mbit/s, and the shaper scales them.
    text, per_link_mbps = ("1", True) if text is None else (text, False)
    if not (mbps := _MBPS.fullmatch(text)):
        why = (
            f"{BANDWIDTH_ANNOTATION} is {quoted(text)}, "
            "not a whole number of Mbit/s from 1 to 9999999"
        )
        return None, [unavailable(node.reference, why)]

    one_percent_bps = int(mbps[1]) * _BPS_PER_PERCENT_OF_MBPS
    rates = Rates(
        watermark_bps=one_percent_bps * config.watermark_percent,
        low_bps=one_percent_bps * (config.high_percent if is_paused else config.low_percent),
        high_bps=one_percent_bps * config.high_percent,
        interval_ns=config.check_interval_ns,
    )
    targets, warnings = _targets(snapshot.pods)
    return Shaping(rates, targets, per_link_mbps, config.uplink_names), list(warnings)


def unavailable(node: Reference, why: str, what: str = "BE traffic is not shaped") -> Statement:
    return warning(node, EventReason.NETWORK_QOS_UNAVAILABLE, what, why)


def skipped(pod: Reference, why: str) -> Statement:
    return warning(pod, EventReason.NETWORK_QOS_SKIPPED, "Network QoS is skipped", why)


@remember_last
def _targets(pods: tuple[Workload, ...]) -> tuple[tuple[Target, ...], tuple[Statement, ...]]:
    # A status can still show an address that has already gone to another pod, above all for a
    # pod that is not running. Such a pod is found by its processes instead.
    claims = Counter(a for pod in pods if not pod.finished for a in pod.addresses)
    targets, warnings = [], []
    for pod in pods:
        if not pod.is_batch or pod.finished:
            continue
        if pod.host_network:
            warnings.append(skipped(pod.reference, "the pod uses the host's network"))
        else:
            sure = pod.running_ids and {claims[address] for address in pod.addresses} == {1}
            addresses, annotated = pod.addresses if sure else (), pod.annotated_directions
            targets.append(Target(pod.uid, pod.reference.path, addresses, annotated=annotated))
    return tuple(targets), tuple(warnings)
