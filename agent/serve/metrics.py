"""The agent's Prometheus series. Each label has a bounded number of values."""

from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import chain, product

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

from agent.model.causes import EVICTION_CAUSES, Cause
from agent.model.statement import Statement, Target
from agent.serve import series
from agent.serve.gains import Gains
from agent.serve.insight import Insight

disable_created_metrics()  # type: ignore[no-untyped-call]


class _View(Collector):
    def __init__(self, families: Callable[[], Iterable[Metric]]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families()


class Metrics(Collector):
    def __init__(self, node_name: str) -> None:
        self.registry = registry = CollectorRegistry()
        self._node_name = node_name
        self._insight: Insight | None = None
        self._gains = Gains()
        ProcessCollector(registry=registry)
        registry.register(self)

        self.watch_up = Gauge(
            "pumice_watch_up", "1 while a watch is connected", ["kind"], registry=registry
        )
        meaning = "Changes, by what they were made to and how it went"
        self._writes = Counter("pumice_writes", meaning, ["target", "result"], registry=registry)
        self._read_failures = Counter(
            "pumice_read_failures", "Readings that failed", ["source"], registry=registry
        )
        meaning = "BE pods that were evicted, by the cause"
        self._evictions = Counter("pumice_evictions", meaning, ["cause"], registry=registry)
        # A series that first appears at 1 shows no increase.
        for target, result in product(Target, ("done", "failed", "dry_run")):
            self._writes.labels(target, result)
        self._writes.labels("eviction", "deferred")
        for cause in EVICTION_CAUSES:
            self._evictions.labels(cause.label)
        for source in ("cgroups", "pod", "cpu", "memory"):
            self._read_failures.labels(source)
        meaning = "Always 1; the label has the agent's version"
        Gauge("pumice_build_info", meaning, ["version"], registry=registry).labels(
            version("pumice")
        ).set(1)
        self.tick_seconds = Histogram(
            "pumice_tick_duration_seconds",
            "Time that one pass of the loop takes",
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 1, 5),
            registry=registry,
        )

    def observe(self, insight: Insight) -> None:
        """The series are worked out from it when they are scraped."""
        self._insight = insight
        self._gains.observe(insight)
        for source in insight.observation.failures:
            self._read_failures.labels(source).inc()

    def collect(self) -> Iterator[Metric]:
        if insight := self._insight:
            yield from series.of(insight, self._node_name)

    def view(self, names_namespaces: bool) -> Collector:
        return _View(lambda: chain(self.registry.collect(), self._gains.collect(names_namespaces)))

    def count(self, statement: Statement) -> None:
        is_first = self._gains.count(statement)
        if statement.target:
            self._writes.labels(statement.target, statement.result).inc()
        if is_first and isinstance(statement.why, Cause):
            self._evictions.labels(statement.why.label).inc()
