"""The agent's three watches: its Node, that node's pods, and its ConfigMap."""

from collections.abc import Callable
from functools import partial
from typing import Any

from agent.daemon.settings import Settings
from agent.model.node import NodeView
from agent.model.plan import Notice
from agent.observe.configuration import CONFIGMAP_NAME, read_ahead
from agent.observe.pod_list import describe
from kube.client import Api
from kube.objects import ConfigMap, Node, Pod, Reference
from kube.watch import Watch


class Cluster:
    def __init__(self, api: Api, settings: Settings, on_change: Callable[[], None]) -> None:
        name = settings.node_name
        self.nodes = Watch(
            api,
            "/api/v1/nodes",
            f"metadata.name={name}",
            Node,
            NodeView.of,
            on_change,
            needs_all=True,
        )
        keep = partial(describe, batch_names=settings.options.batch_names)
        self.pods = Watch(api, "/api/v1/pods", f"spec.nodeName={name}", Pod, keep, on_change)
        self.configmaps: Watch[ConfigMap, ConfigMap] = Watch(
            api,
            f"/api/v1/namespaces/{settings.namespace}/configmaps",
            f"metadata.name={CONFIGMAP_NAME}",
            ConfigMap,
            read_ahead,
            on_change,
            needs_all=True,  # Or an odd ConfigMap would pass for none, and the defaults apply.
        )
        self.watches: dict[str, Watch[Any, Any]] = {
            "Node": self.nodes,
            "Pod": self.pods,
            "ConfigMap": self.configmaps,
        }

    def notices(self) -> list[Notice]:
        """One for each object whose latest version cannot be read."""
        return [
            Notice(
                Reference(kind, odd.identity.name, odd.identity.namespace, odd.identity.uid),
                "ReadingFailed",
                f"Cannot read this {kind}, so its changes are ignored: {odd.cause}",
            )
            for kind, watch in self.watches.items()
            for odd in watch.unreadable.values()
            if odd.identity.name
        ]
