"""load-watcher's routes, so that Trimaran's plugins can name the extender as `watcherAddress`."""

import time
from collections.abc import Callable, Mapping

import msgspec
from aiohttp import web

from extender.sources.figures import MAX_LAG_S
from extender.sources.model import Reading
from extender.sources.watcher_format import (
    CPU,
    DEVIATION,
    LATEST,
    MEAN,
    MEMORY,
    Data,
    Metric,
    NodeMetrics,
    WatcherMetrics,
    Window,
)
from kube.durations import in_one_unit


def routes(
    source_name: str,
    window_s: float,
    readings: Callable[[], Mapping[str, Reading]],
    is_healthy: Callable[[], bool],
) -> list[web.RouteDef]:
    """`readings` gives the same object for as long as nothing changes."""
    answers = _Answers(source_name, round(window_s))

    async def watcher(request: web.Request) -> web.Response:
        answers.follow(readings())
        if not answers.current:
            return web.Response(status=500, text="there are no metrics yet")
        host = request.query.get("host")
        if host and host not in answers.current:
            return web.Response(status=404, text="there are no metrics for that host")
        body = answers.of_one(host) if host else answers.of_all()
        return web.Response(body=body, content_type="application/json")

    async def health(_request: web.Request) -> web.Response:
        if is_healthy():
            return web.Response(text="ok")
        return web.Response(status=503, text="the metric source does not answer")

    return [web.get("/watcher", watcher), web.get("/watcher/health", health)]


class _Answers:
    def __init__(self, source_name: str, window_s: int) -> None:
        self._source_name = source_name
        self._window_s = window_s
        self._duration = in_one_unit(window_s)
        self._readings: Mapping[str, Reading] | None = None
        self._encoded: bytes | None = None
        self.current: Mapping[str, Reading] = {}

    def follow(self, readings: Mapping[str, Reading]) -> None:
        if readings is self._readings:
            return
        # All nodes share one time in this format, under which a dead node would look fresh.
        oldest = max((each.sampled_at for each in readings.values()), default=0) - MAX_LAG_S
        self.current = {name: each for name, each in readings.items() if each.sampled_at >= oldest}
        self._readings, self._encoded = readings, None

    def of_all(self) -> bytes:
        self._encoded = self._encoded or self._encode(self.current)
        return self._encoded

    def of_one(self, name: str) -> bytes:
        return self._encode({name: self.current[name]})

    def _encode(self, readings: Mapping[str, Reading]) -> bytes:
        # TargetLoadPacking takes pods bound well before the end as measured, so it is the earliest.
        end = int(min(each.sampled_at for each in readings.values()))
        answer = WatcherMetrics(
            timestamp=int(time.time()),
            window=Window(duration=self._duration, start=end - self._window_s, end=end),
            source=self._source_name,
            data=Data({name: self._node(each) for name, each in readings.items()}),
        )
        return msgspec.json.encode(answer)

    def _node(self, reading: Reading) -> NodeMetrics:
        # The order matters: TargetLoadPacking takes the last of AVG and Latest, Peaks the first.
        return NodeMetrics(
            [
                Metric(kind.lower(), kind, operator, self._duration, round(value, 3))
                for kind, stat in ((CPU, reading.cpu), (MEMORY, reading.memory))
                if stat
                for operator, value in (
                    (MEAN, stat.mean),
                    (DEVIATION, stat.deviation),
                    (LATEST, stat.now),
                )
            ],
        )
