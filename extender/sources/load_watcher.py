"""A load-watcher service, or another extender's `/watcher`."""

import time
from collections.abc import Mapping, Sequence

from extender.nodes import NodeFacts
from extender.sources.figures import percent
from extender.sources.model import Reading, Round, SourceError, Stat
from extender.sources.watcher_format import (
    CPU,
    DEVIATION,
    LATEST,
    MEAN,
    MEMORY,
    Metric,
    WatcherMetrics,
)
from kube.sources.endpoint import Endpoint, decode


class LoadWatcher:
    name = "LoadWatcher"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def fetch(self, nodes: Mapping[str, NodeFacts]) -> Round:
        address = self._endpoint.address
        body = self._endpoint.get("" if address.rstrip("/").endswith("/watcher") else "/watcher")
        answer = decode(body, WatcherMetrics, "load-watcher's")
        sampled_at = max(0, min(answer.window.end, time.time()))
        readings = {}
        for name, node in (answer.data.nodes or {}).items():
            cpu, memory = (_stat(node.metrics or (), kind) for kind in (CPU, MEMORY))
            if name in nodes and (cpu or memory):
                readings[name] = Reading(sampled_at, cpu, memory)
        if nodes and not readings:
            raise SourceError(f"{address} has figures for none of the nodes")
        found = {
            CPU: any(each.cpu for each in readings.values()),
            MEMORY: any(each.memory for each in readings.values()),
        }
        missing = [kind for kind in found if readings and not found[kind]]
        return Round(readings, tuple(f"{address} has no {kind} figures" for kind in missing))


def _stat(metrics: Sequence[Metric], kind: str) -> Stat | None:
    """Picks as Trimaran's plugins do: the last entry for now, and AVG before Latest as the mean."""
    now = mean = None
    deviation = 0.0
    for metric in metrics:
        if metric.type != kind or (value := percent(metric.value)) is None:
            continue
        if metric.operator == DEVIATION:
            deviation = value
        elif metric.operator == MEAN:
            now = mean = value
        elif metric.operator == LATEST or (not metric.operator and now is None):
            now = value
    return None if now is None else Stat(now, now if mean is None else mean, deviation)
