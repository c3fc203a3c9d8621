"""The agent's Prometheus series. No label takes a value that users choose freely."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version
from itertools import product

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.registry import Collector

from agent.serve import series
from agent.serve.insight import Insight
from netqos.directions import DIRECTIONS
from netqos.model import Status

_UNKNOWN = float("nan")
_TARGETS = ("cgroup", "node", "eviction", "network")

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics(Collector):
    def __init__(self, node_name: str) -> None:
        self.registry = registry = CollectorRegistry()
        self._node_name = node_name
        self._insight: Insight | None = None
        ProcessCollector(registry=registry)
        registry.register(self)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        self._shaped = gauge("pumice_network_pods", "BE pods by the state of their cap", "state")
        self._cap = gauge(
            "pumice_network_cap_bytes_per_second",
            "The cap that BE pods share; NaN while none is in force",
            "direction",
        )
        self.watch_up = gauge("pumice_watch_up", "1 while a watch is connected", "kind")
        self.writes = counter(
            "pumice_writes",
            "Changes, by what they were made to and how it went",
            "target",
            "result",
        )
        self.read_failures = counter("pumice_read_failures", "Readings that failed", "source")
        # A series that first appears at 1 shows no increase.
        for target, result in product(_TARGETS, ("done", "failed", "dry_run")):
            self.writes.labels(target, result)
        self.writes.labels("eviction", "deferred")
        for source in ("cgroups", "pod", "cpu", "memory"):
            self.read_failures.labels(source)
        build = gauge("pumice_build_info", "Always 1; the label has the agent's version", "version")
        build.labels(version("pumice")).set(1)
        self.tick_seconds = Histogram(
            "pumice_tick_duration_seconds",
            "Time that one pass of the loop takes",
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 1, 5),
            registry=registry,
        )

    def observe(self, insight: Insight, failed_sources: Iterable[str]) -> None:
        """The series are worked out from it when they are scraped."""
        self._insight = insight
        for source in failed_sources:
            self.read_failures.labels(source).inc()

    def collect(self) -> Iterator[Metric]:
        if insight := self._insight:
            yield from series.of(insight, self._node_name)

    def observe_network(self, status: Status, skipped: int) -> None:
        self._shaped.labels("shaped").set(len(status.shaped))
        self._shaped.labels("skipped").set(skipped)
        for direction in DIRECTIONS:
            self._cap.labels(direction.name).set(status.cap_bps.get(direction.name, _UNKNOWN) / 8)
