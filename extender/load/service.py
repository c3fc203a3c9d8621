"""The load-aware extender, put together: its watches, source, routes and series."""

import time
from functools import partial
from typing import Any

from extender.load.picture import Picture, facts_of
from extender.load.verbs import LoadVerbs
from extender.nodes import RESOURCES, NodeFacts
from extender.shared import Shared
from extender.sources import watcher_api
from extender.sources.model import Round, Source
from extender.sources.poller import Poller
from extender.strategies.model import Strategy

_PREFIX = "/dysched/extender"


class LoadService:
    def __init__(
        self, shared: Shared, flags: dict[str, Any], strategy: Strategy, source: Source
    ) -> None:
        self._shared = shared
        interval_s = flags["metrics_interval_s"]
        max_age_s = flags["max_metric_age"] or max(300, 3 * interval_s)
        self.picture = picture = Picture(max_age_s, flags["metrics_lag"])
        tolerances = flags["tolerance_cpu_rate"], flags["tolerance_memory_rate"]
        batch_names = flags["extend_resource_cpu_name"], flags["extend_resource_memory_name"]
        verbs = LoadVerbs(picture, strategy, tolerances, batch_names, shared.metrics)
        shared.nodes.subscribe(NodeFacts.of, picture.store_node)
        shared.pods.subscribe(lambda pod: facts_of(pod, verbs.weigh), picture.store_pod)
        self.poller = Poller(source, interval_s, picture.nodes, self._deliver)
        self.routes = [
            shared.verbs.route("load", f"{_PREFIX}/filter", verbs.filter),
            shared.verbs.route("load", f"{_PREFIX}/prioritize", verbs.prioritize),
        ]
        self.watcher_routes = watcher_api.routes(
            source.name,
            flags["metrics_window_s"],
            lambda: picture.readings,
            lambda: bool(picture.readings) and not self.poller.failure,
        )
        self._add_series()

    def tick(self) -> None:
        self.picture.flights.expire(time.monotonic())
        self.picture.tick(time.time())

    def _deliver(self, found: Round) -> None:
        self._shared.loop.call_soon_threadsafe(self.picture.store_round, found)

    def _add_series(self) -> None:
        picture, poller, gauge = self.picture, self.poller, self._shared.metrics.gauge
        lacking = gauge("nodes_without_metrics", "Nodes with no fresh reading", "resource")
        for resource in RESOURCES:
            lacking.labels(resource).set_function(partial(self._count_lacking, resource))
        gauge("nodes", "Nodes that are known").set_function(lambda: len(picture.nodes()))
        gauge("pods", "Unfinished pods on nodes").set_function(lambda: picture.pod_count)
        gauge(
            "placements_in_flight", "Pods that passed the filter and are not yet seen bound"
        ).set_function(lambda: len(picture.flights))
        gauge("source_up", "1 if the source's last round gave metrics").set_function(
            lambda: poller.rounds > 0 and not poller.failure
        )
        gauge("source_problems", "Such as empty queries, in that round").set_function(
            lambda: len(poller.problems)
        )
        age = gauge("oldest_reading_age_seconds", "Among those in use; NaN without one")
        age.set_function(self._oldest_age_s)

    def _count_lacking(self, resource: str) -> int:
        return len(self.picture.coverage()[resource])

    def _oldest_age_s(self) -> float:
        times = (reading.sampled_at for reading in self.picture.readings.values())
        return time.time() - min(times, default=float("nan"))
