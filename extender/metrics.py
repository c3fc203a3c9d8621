"""The extender's Prometheus series. No label takes a value that users choose freely."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = self.counter(
            "requests", "Calls from the scheduler, by their HTTP status", "extender", "verb", "code"
        )
        self.seconds = Histogram(
            "pumice_extender_request_duration_seconds",
            "Time to answer a call",
            ("extender", "verb"),
            buckets=(0.001, 0.0025, 0.01, 0.05, 0.25, 1, 5),
            registry=registry,
        )
        self.refusals = self.counter(
            "filtered_nodes", "Nodes that a filter dropped", "extender", "cause"
        )

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"pumice_extender_{name}", meaning, labels, registry=self.registry)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"pumice_extender_{name}", meaning, labels, registry=self.registry)
