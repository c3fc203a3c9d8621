"""Reads a trace from Prometheus, or from anything with its range query API."""

import base64
import json
import math
import os
import re
import ssl
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from ctl.simulate.model import Node, Trace
from ctl.simulate.readings import (
    MAX_READINGS,
    TooFewReadingsError,
    TraceError,
    Units,
    Value,
    Warn,
    about,
    moment,
    to_trace,
)
from ctl.simulate.workers import with_progress
from kube.proxy import proxy_for
from kube.sources.credentials import Token, Trust
from kube.sources.endpoint import Endpoint
from kube.sources.errors import DeniedError, OversizeError, SourceError, UntrustedError
from kube.sources.prometheus import PromQl, Series, number
from kube.text import excerpt, quoted

_POINTS_A_REQUEST = 10_000  # Prometheus refuses more than 11,000.
_MAX_ANSWER_BYTES = 16 * 2**20
_TIMEOUT_S = 130  # Prometheus itself gives up after 120.
_SHORTEST_RATE_S = 120  # A rate needs two scrapes, which may be a minute apart.
_HINTS = {
    DeniedError: "; access denied, so give a valid token with --token-file",
    UntrustedError: "; name its CA with --ca-file",
    OversizeError: "; the query must give one series",
}


class Queries(NamedTuple):
    cpu: str
    memory: str | None


class Period(NamedTuple):
    end_s: int
    span_s: int
    step_s: int


def node_queries(node: str, step_s: int) -> Queries:
    """The use of a node's containers, from kubelet's cAdvisor metrics."""
    window_s = max(step_s, _SHORTEST_RATE_S)

    def percent(use: str, capacity: str) -> str:
        # Scrape jobs put the node's name in either label, and two jobs may scrape the same node.
        matchers = (
            f"{label}={json.dumps(node, ensure_ascii=False)}" for label in ("node", "instance")
        )
        containers = 'container!="",container!="POD"'
        return " or ".join(
            f"100 * sum(max by (id) ({use % f'{matcher},{containers}'}))"
            f" / max({capacity}{{{matcher}}})"
            for matcher in matchers
        )

    return Queries(
        percent(f"rate(container_cpu_usage_seconds_total{{%s}}[{window_s}s])", "machine_cpu_cores"),
        percent("container_memory_working_set_bytes{%s}", "machine_memory_bytes"),
    )


@dataclass(frozen=True)
class _LoadedTrust(Trust):
    """Reads the CA file once, so that it may be a pipe."""

    @cached_property
    def _loaded(self) -> ssl.SSLContext | bool:
        return super().context()

    def context(self) -> ssl.SSLContext | bool:
        return self._loaded


class Server:
    """A Prometheus, by an address as a person has it: with a login, or copied from the browser."""

    def __init__(self, url: str, token_file: Path | None, ca_file: Path | None) -> None:
        try:
            parts = urlsplit(url)
            path = re.sub(r"/(graph|query|api/v1(/query(_range)?)?)$", "", parts.path.rstrip("/"))
            self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
            proxy = proxy_for(self.name, None, os.environ)
        except ValueError:  # Its text may hold a part of the password.
            raise TraceError("the address is not like http://HOST:9090") from None
        self._parameters = dict(parse_qsl(parts.query))
        prefix, token = "Bearer ", Token(file=token_file).read()
        if parts.username and not token:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            prefix, token = "Basic ", base64.b64encode(login.encode()).decode()
        endpoint = Endpoint(
            self.name,
            _LoadedTrust(ca_file),
            Token(token),
            token_prefix=prefix,
            timeout_s=_TIMEOUT_S,
            max_bytes=_MAX_ANSWER_BYTES,
            proxy=proxy,
        )
        self._client = PromQl(endpoint)

    def query_range(
        self, query: str, start_s: int, end_s: int, step_s: int
    ) -> tuple[list[Series], list[str]]:
        asked = {"query": query, "start": str(start_s), "end": str(end_s), "step": str(step_s)}
        try:
            return self._client.query_range(self._parameters | asked)
        except SourceError as error:
            cause = str(error).removeprefix(f"{self.name}: ")
            raise TraceError(cause + _HINTS.get(type(error), "")) from None


@dataclass(frozen=True)
class Source:
    server: Server
    period: Period
    warn: Warn

    def read_fleet(self, units: Units, knows_cores: bool) -> list[Node]:
        """Reads every node that cAdvisor has reported on, and its size unless `knows_cores`."""
        sizes, nodes = self._cores_by_node(), []
        for name, cores in with_progress("Querying", sorted(sizes.items()), len(sizes)):
            one = replace(self, warn=about(name, self.warn))
            try:
                trace = one.read(node_queries(name, self.period.step_s), units)
            except TooFewReadingsError:
                self.warn(f"left out {quoted(name)}, which has CPU use at fewer than two times")
            else:
                nodes.append(Node(name, trace, None if knows_cores else cores))
        if not nodes:
            raise TraceError(
                "found no node with machine_cpu_cores and the CPU use of containers; have "
                "Prometheus scrape kubelet's cAdvisor metrics, or give your own --query"
            )
        return nodes

    def _cores_by_node(self) -> dict[str, int]:
        end_s, span_s, step_s = self.period
        query = f"max by (node, instance) (max_over_time(machine_cpu_cores[{span_s}s]))"
        return {
            name: max(1, round(cores.number))
            for series in self.server.query_range(query, end_s, end_s, step_s)[0]
            if (name := series.metric.get("node") or series.metric.get("instance"))
            for _, text in series.values
            if (cores := _value(text))
        }

    def read(self, queries: Queries, units: Units) -> Trace:
        end_s, span_s, step_s = self.period
        if span_s // step_s > MAX_READINGS:
            raise TraceError(f"more than the limit of {MAX_READINGS:,} readings; raise --step")
        cpu = self._series(queries.cpu)
        if not cpu:
            raise TooFewReadingsError(
                f"no data from {moment(end_s - span_s)} to {moment(end_s)} UTC; check --node, or "
                f"give your own --query. The query was {queries.cpu!a}"
            )
        memory = self._series(queries.memory) if queries.memory else {}
        if queries.memory and not memory:
            self.warn("the memory query gave no data, so memory is left out")
        times_s = list(cpu)
        return to_trace(
            times_s,
            list(cpu.values()),
            [memory.get(time_s) for time_s in times_s],
            units,
            lambda index: f"at {moment(times_s[index])} UTC",
            self.warn,
        )

    def _series(self, query: str) -> dict[float, Value | None]:
        end_s, span_s, step_s = self.period
        values: dict[float, Value | None] = {}
        labels: list[dict[str, str]] = []
        for start_s in range(end_s - span_s, end_s + 1, _POINTS_A_REQUEST * step_s):
            until_s = min(end_s, start_s + (_POINTS_A_REQUEST - 1) * step_s)
            found, warnings = self.server.query_range(query, start_s, until_s, step_s)
            for warning in warnings[:3]:
                self.warn(f"the server says: {excerpt(warning)}")
            for series in found:
                if series.metric not in labels:
                    labels.append(series.metric)
                if len(labels) > 1:
                    one, other = (dict(a.items() - b.items()) for a, b in (labels, labels[::-1]))
                    raise TraceError(
                        f"the query gives several series, such as {excerpt(str(one))} and "
                        f"{excerpt(str(other))}; select one, or join them with sum() or avg()"
                    )
                inside = (each for each in series.values if start_s - step_s <= each[0] <= end_s)
                values.update((time_s, _value(text)) for time_s, text in inside)
        return values


def _value(text: str) -> Value | None:
    value = number(text)
    return Value(value) if math.isfinite(value) else None
