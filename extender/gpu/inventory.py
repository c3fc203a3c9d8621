"""Every node's cards and who holds them, as the watches show it. Only the event loop calls it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from extender.gpu.cards import Cards, cards_of
from extender.gpu.grant import CARDS_ANNOTATION, Grant, grant_in
from kube.objects import Node, Pod, Reference

DESCHEDULE_LABEL = "gpu.aware.scheduling/deschedule-pod"
# A pod that the watch has not shown by then was deleted first. The claims still know of it.
_ASSUMED_FOR_S = 5


@dataclass(frozen=True)
class GpuNode:
    reference: Reference
    cards: Cards


@dataclass(frozen=True)
class Holding:
    pod: Reference
    node: str
    grant: Grant
    is_labelled: bool = False  # For descheduling.


def gpu_node_of(node: Node) -> GpuNode | None:
    if (cards := cards_of(node)) is None:
        return None
    return GpuNode(Reference("Node", node.metadata.name, uid=node.metadata.uid), cards)


def has_let_go(pod: Pod) -> bool:
    has_ended = pod.status.phase in ("Succeeded", "Failed")
    return has_ended or pod.metadata.deletion_timestamp is not None


def holding_of(pod: Pod) -> Holding | None:
    metadata = pod.metadata
    if not pod.spec.node_name or CARDS_ANNOTATION not in metadata.annotations or has_let_go(pod):
        return None
    reference = metadata.reference("Pod")
    is_labelled = metadata.labels.get(DESCHEDULE_LABEL) == "gpu"
    return Holding(reference, pod.spec.node_name, grant_in(pod), is_labelled)


class Inventory:
    def __init__(self) -> None:
        self.nodes: dict[str, GpuNode] = {}
        self.changed_nodes: set[str] = set()  # For whoever clears it.
        self._node_of_pod: dict[str, str] = {}
        self._holdings: dict[str, dict[str, Holding]] = {}  # By node and pod UID.
        self._assumed: dict[str, float] = {}  # Bound by this process, and not yet seen.

    @property
    def pod_count(self) -> int:
        return len(self._node_of_pod)

    def holdings(self, node: str) -> Mapping[str, Holding]:
        return self._holdings.get(node, {})

    def store_node(self, name: str, node: GpuNode | None) -> None:
        if node == self.nodes.get(name):
            return
        if node is None:
            del self.nodes[name]
        else:
            self.nodes[name] = node
        self.changed_nodes.add(name)

    def store_pod(self, uid: str, holding: Holding | None) -> None:
        if holding is not None:
            self._assumed.pop(uid, None)
            self._node_of_pod[uid] = holding.node
            self._holdings.setdefault(holding.node, {})[uid] = holding
            self.changed_nodes.add(holding.node)
        # For a pod that was just bound, None may be an event from before that.
        elif uid not in self._assumed:
            self._forget(uid)

    def assume(self, holding: Holding) -> None:
        if (uid := holding.pod.uid) not in self._node_of_pod:
            self.store_pod(uid, holding)
            self._assumed[uid] = time.monotonic()

    def expire(self, now: float) -> None:
        for uid in [uid for uid, at in self._assumed.items() if now - at > _ASSUMED_FOR_S]:
            del self._assumed[uid]
            self._forget(uid)

    def _forget(self, uid: str) -> None:
        if node := self._node_of_pod.pop(uid, None):
            del self._holdings[node][uid]
            if not self._holdings[node]:
                del self._holdings[node]
