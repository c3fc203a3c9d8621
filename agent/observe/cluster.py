"""The agent's three watches: its Node, that node's pods, and its ConfigMap."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from agent.model.names import CONFIGMAP_NAME
from agent.model.node import NodeView
from agent.model.statement import EventReason, Statement, warning
from agent.model.workload import Workload
from agent.observe.configuration import read_ahead
from agent.observe.pod_list import describe
from agent.observe.replicas import ReplicaMetrics
from kube.client import Api
from kube.objects import ConfigMap, Node, Pod, Reference
from kube.watch import Watch


class ClusterView(NamedTuple):
    """The API objects that a tick goes by."""

    node: NodeView | None  # None while there is no such Node.
    pods: tuple[Workload, ...]
    configmaps: tuple[ConfigMap, ...] = ()
    is_current: bool = True  # Whether all three watches are up.
    warnings: tuple[Statement, ...] = ()
    replicas: ReplicaMetrics | None = None


class Cluster:
    def __init__(
        self,
        api: Api,
        name: str,
        namespace: str,
        batch_names: Mapping[str, str],
        on_change: Callable[[], None],
    ) -> None:
        self.nodes = Watch(
            api,
            "/api/v1/nodes",
            f"metadata.name={name}",
            Node,
            NodeView.of,
            on_change,
            needs_all=True,
        )
        keep = partial(describe, batch_names=batch_names)
        self.pods = Watch(api, "/api/v1/pods", f"spec.nodeName={name}", Pod, keep, on_change)
        self.configmaps: Watch[ConfigMap, ConfigMap] = Watch(
            api,
            f"/api/v1/namespaces/{namespace}/configmaps",
            f"metadata.name={CONFIGMAP_NAME}",
            ConfigMap,
            read_ahead,
            on_change,
            needs_all=True,  # Or an odd ConfigMap would pass for none, and the defaults apply.
        )
        self._replicas = ReplicaMetrics(api, on_change)
        self.watches: dict[str, Watch[Any, Any]] = {
            "Node": self.nodes,
            "Pod": self.pods,
            "ConfigMap": self.configmaps,
        }

    def view(self) -> ClusterView | None:
        """None before the first lists: no objects would look like a reason to undo everything."""
        nodes, pods, configmaps = self.nodes.items(), self.pods.items(), self.configmaps.items()
        if nodes is None or pods is None or configmaps is None:
            return None
        is_current = not any(watch.failure for watch in self.watches.values())
        node = nodes[-1] if nodes else None
        warnings = tuple(self._unreadable())
        return ClusterView(node, pods, configmaps, is_current, warnings, self._replicas)

    def _unreadable(self) -> list[Statement]:
        return [
            warning(
                Reference(kind, odd.identity.name, odd.identity.namespace, odd.identity.uid),
                EventReason.READING_FAILED,
                f"Cannot read this {kind}, so its changes are ignored: {odd.cause}",
            )
            for kind, watch in self.watches.items()
            for odd in watch.unreadable.values()
            if odd.identity.name
        ]
