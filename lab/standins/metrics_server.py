"""metrics-server's readings: `with MetricsServer().registered(cluster) as server:`."""

import time

from lab.api import Json
from lab.standins.aggregated import AggregatedApi
from lab.standins.server import Reply, Request


class MetricsServer(AggregatedApi):
    group, version = "metrics.k8s.io", "v1beta1"

    def __init__(self) -> None:
        super().__init__()
        self.pods: list[Json] = []  # PodMetrics, which it lists whatever the selector.
        self._nodes: dict[str, tuple[dict[str, str], float | None]] = {}

    def set(self, node: str, at: float | None = None, **usage: str) -> None:
        """Quantities, like cpu="250000000n". Without a Unix time, the sample is always new."""
        self._nodes[node] = usage, at

    def remove(self, node: str) -> None:
        del self._nodes[node]

    def resources(self) -> list[Json]:
        names = {"name": "nodes", "singularName": "", "kind": "NodeMetrics"}
        pods = {"name": "pods", "singularName": "", "kind": "PodMetrics", "namespaced": True}
        return [{**names, "namespaced": False, "verbs": ["list"]}, {**pods, "verbs": ["list"]}]

    def answer_below(self, path: str, request: Request) -> Reply:
        if path.endswith("/pods"):
            kind = {"kind": "PodMetricsList", "apiVersion": self.group_version}
            return Reply({**kind, "metadata": {}, "items": self.pods})
        if path != "nodes":
            return Reply(status=404)
        items = [
            {
                "metadata": {"name": name},
                "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at)),
                "window": "20.04s",
                "usage": usage,
            }
            for name, (usage, at) in list(self._nodes.items())
        ]
        kind = {"kind": "NodeMetricsList", "apiVersion": self.group_version}
        return Reply({**kind, "metadata": {}, "items": items})
