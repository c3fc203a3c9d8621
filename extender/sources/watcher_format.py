"""load-watcher's JSON, which the extender both reads and serves."""

from msgspec import Raw, Struct, field

CPU, MEMORY = "CPU", "Memory"
MEAN, DEVIATION, LATEST = "AVG", "STD", "Latest"


class Metric(Struct, gc=False):
    name: str = ""
    type: str = ""
    operator: str = ""
    rollup: str = ""
    value: float | None = None


class NodeMetrics(Struct, gc=False):
    metrics: list[Metric] | None = None
    # Nothing reads these two, so they are never decoded.
    tags: Raw = Raw(b"{}")
    metadata: Raw = Raw(b'{"dataCenter":""}')


class Window(Struct, kw_only=True):
    duration: str = ""
    start: int = 0
    end: int


class Data(Struct):
    nodes: dict[str, NodeMetrics] | None = field(name="NodeMetricsMap")


class WatcherMetrics(Struct, kw_only=True):
    timestamp: int = 0
    window: Window
    source: str = ""
    data: Data
