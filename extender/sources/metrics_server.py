"""The `metrics.k8s.io` API, which metrics-server serves through the API server."""

import time
from collections.abc import Mapping
from datetime import datetime

import msgspec

from extender.nodes import RESOURCES, NodeFacts
from extender.sources.figures import share
from extender.sources.flags import METRICS_SERVER
from extender.sources.model import Reading, Round, SourceError
from extender.sources.relayed import get_relayed
from extender.sources.window import Windows
from kube.client import Api, ApiError
from kube.quantity import amount
from kube.sources.endpoint import decode
from kube.text import excerpt

_PATH = "/apis/metrics.k8s.io/v1beta1/nodes"
_HINTS = {
    403: "; the extender's account must be allowed to list nodes.metrics.k8s.io",
    404: "; is metrics-server installed?",
}


class _Metadata(msgspec.Struct, gc=False):
    name: str


class _NodeMetrics(msgspec.Struct, gc=False):
    metadata: _Metadata
    timestamp: datetime | None = None
    usage: dict[str, str] | None = None


class _Listing(msgspec.Struct):
    items: list[_NodeMetrics] | None


class MetricsServer:
    name = METRICS_SERVER

    def __init__(self, api: Api, window_s: float) -> None:
        self._api = api
        self._windows = Windows(window_s)

    def fetch(self, nodes: Mapping[str, NodeFacts]) -> Round:
        self._windows.keep_only(nodes)
        try:
            body = get_relayed(self._api, _PATH)
        except ApiError as error:
            hint = _HINTS.get(error.status or 0, "")
            raise SourceError(f"cannot list {_PATH}: {excerpt(str(error))}{hint}") from error
        readings, now = {}, time.time()
        for item in decode(body, _Listing, "a NodeMetricsList").items or ():
            if (node := nodes.get(item.metadata.name)) and item.timestamp and item.usage:
                figures = [
                    share(_used(item.usage, resource), capacity)
                    for resource, capacity in zip(RESOURCES, node.capacity, strict=True)
                ]
                at = item.timestamp.timestamp()
                cpu, memory = self._windows.add(node.name, at, figures)
                if cpu or memory:
                    readings[node.name] = Reading(min(at, now), cpu, memory)
        if nodes and not readings:
            raise SourceError(f"{_PATH} has figures for none of the nodes")
        return Round(readings)


def _used(usage: Mapping[str, str], resource: str) -> int | None:
    try:
        return amount(resource, usage[resource])
    except (KeyError, ValueError, ArithmeticError):
        return None
