"""The webhook's Prometheus series. No label takes a value that users choose freely."""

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
        self.reviews = Counter(
            "pumice_admission_reviews",
            "Pods and Jobs that it was asked about",
            ("kind", "outcome"),
            registry=registry,
        )
        self.refusals = Counter(
            "pumice_admission_bad_requests",
            "Requests that were malformed or over a limit, by their HTTP status",
            ("code",),
            registry=registry,
        )
        self.seconds = Histogram(
            "pumice_admission_review_duration_seconds",
            "Time to answer a review",
            buckets=(0.0005, 0.001, 0.0025, 0.005, 0.025, 0.25, 2),
            registry=registry,
        )
        self.waiting = Gauge(
            "pumice_admission_waiting_pods",
            "Converted pods that have no node yet",
            ("mode",),
            registry=registry,
        )
        self.longest_wait = Gauge(
            "pumice_admission_longest_wait_seconds",
            "The age of the oldest converted pod that has no node",
            ("mode",),
            registry=registry,
        )
        self.fallbacks = Counter(
            "pumice_admission_fallbacks",
            "Converted pods that it replaced by ordinary ones, since they had waited too long",
            registry=registry,
        )
        self.certificate_expiry = Gauge(
            "pumice_admission_certificate_expiry_timestamp_seconds",
            "When the certificate in use expires",
            registry=registry,
        )
        self.watch_up = Gauge(
            "pumice_admission_watch_up",
            "Whether a watch is current",
            ("resource",),
            registry=registry,
        )
