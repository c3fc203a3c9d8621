"""SignalFx, now Splunk Observability Cloud, by the two requests that load-watcher makes."""

import re
import time
from collections.abc import Mapping

from msgspec import Struct

from extender.nodes import RESOURCES, NodeFacts
from extender.sources.figures import Timed, percent, round_of
from extender.sources.flags import SIGNALFX
from extender.sources.hosts import Hosts
from extender.sources.model import Round, SourceError
from extender.sources.window import stat_of
from kube.sources.endpoint import Endpoint, decode
from kube.text import excerpt

_RESOLUTION_MS = 60_000
_MAX_SERIES = 10_000  # The most that one search gives.
_RESERVED = re.compile(r'^-|[+=&|<>!(){}\[\]^"~*?:\\/\s]')


class _Points(Struct):
    data: dict[str, list[tuple[float, float | None]]]
    errors: list[object] | None = None


class _Dimensions(Struct, gc=False):
    host: str | None = None


class _Series(Struct, gc=False):
    id: str
    dimensions: _Dimensions | None = None


class _Search(Struct, rename="camel"):
    results: list[_Series]
    count: int = 0
    partial_count: bool = False


class SignalFx:
    name = SIGNALFX

    def __init__(self, endpoint: Endpoint, host_suffix: str, cluster: str, window_s: float) -> None:
        self._endpoint = endpoint
        self._host_suffix = host_suffix
        self._filter = f"host:*{_escaped(host_suffix)}"
        if cluster:
            self._filter += f" AND cluster:{_escaped(cluster)}"
        # A shorter span may hold no point at all.
        self._window_ms = max(round(window_s * 1000), 2 * _RESOLUTION_MS)

    def fetch(self, nodes: Mapping[str, NodeFacts]) -> Round:
        hosts, problems = Hosts(nodes), list[str]()
        found: dict[str, dict[str, Timed]] = {resource: {} for resource in RESOURCES}
        for resource in RESOURCES:
            query = f'{self._filter} AND sf_metric:"{resource}.utilization"'
            try:
                found[resource], problem = self._ask(query, hosts)
            except SourceError as error:
                problem = f"failed: {error}"
            if problem:
                problems.append(f"the query `{excerpt(query)}` {problem}")
        return round_of(found["cpu"], found["memory"], problems)

    def _ask(self, query: str, hosts: Hosts) -> tuple[dict[str, Timed], str | None]:
        """Returns the figures by node, and what is wrong with them."""
        end_ms = int(time.time() * 1000)
        span = {"startMs": end_ms - self._window_ms, "endMs": end_ms, "resolution": _RESOLUTION_MS}
        body = self._endpoint.get(
            "/v1/timeserieswindow", {"query": query, **{k: str(v) for k, v in span.items()}}
        )
        points = decode(body, _Points, "SignalFx's time series")
        body = self._endpoint.get(
            "/v2/metrictimeseries", {"query": query, "limit": str(_MAX_SERIES)}
        )
        search = decode(body, _Search, "SignalFx's metadata")
        found: dict[str, Timed] = {}
        for series in search.results:
            host = series.dimensions.host or "" if series.dimensions else ""
            node = hosts.node_of(host) or hosts.node_of(host.removesuffix(self._host_suffix))
            known = sorted(
                (min(at_ms, end_ms) / 1000, figure)
                for at_ms, value in points.data.get(series.id, ())
                if (figure := percent(value)) is not None
            )
            if node and known and (node not in found or known[-1][0] > found[node][0]):
                sampled_at, now = known[-1]
                found[node] = sampled_at, stat_of(now, [figure for _, figure in known])
        if points.errors or search.partial_count or search.count > len(search.results):
            return found, "was cut short; narrow it with SIGNALFX_CLUSTER_NAME"
        return found, None if found else "gave nothing for any of the nodes"


def _escaped(text: str) -> str:
    """Makes one term of a Lucene-style query. An ordinary name stays as it is."""
    return _RESERVED.sub(r"\\\g<0>", text)
