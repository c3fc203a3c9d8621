"""Reads a trace from Prometheus, or from anything with its range query API."""

import base64
import json
import math
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import msgspec

from agent.tools.simulate.model import Trace
from agent.tools.simulate.readings import (
    MAX_READINGS,
    TraceError,
    Units,
    Value,
    Warn,
    moment,
    to_trace,
)
from kube.text import quoted

_POINTS_A_REQUEST = 10_000  # Prometheus refuses more than 11,000.
_MAX_ANSWER_BYTES = 16 * 2**20
_TIMEOUT_S = 130  # Prometheus itself gives up after 120.
_SHORTEST_RATE_S = 120  # A rate needs two scrapes, which may be a minute apart.


class Queries(NamedTuple):
    cpu: str
    memory: str | None


class Period(NamedTuple):
    end_s: int
    span_s: int
    step_s: int


class _Series(msgspec.Struct):
    metric: dict[str, str] = {}
    values: list[tuple[float, str]] = []


class _Data(msgspec.Struct):
    result: list[_Series] = []


class _Answer(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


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


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Credentials go only where the user sent them."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Server:
    def __init__(self, url: str, token_file: Path | None, ca_file: Path | None) -> None:
        try:
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0:
                raise ValueError("no host")
        except ValueError:
            raise TraceError("the address is not like http://HOST:9090") from None
        # The address may be one from the browser, or the API's own.
        path = re.sub(r"/(graph|query|api/v1(/query(_range)?)?)$", "", parts.path.rstrip("/"))
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self._parameters = dict(parse_qsl(parts.query))
        self._headers = {}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        if token_file:
            self._headers["Authorization"] = f"Bearer {_token(token_file)}"
        try:
            trust = ssl.create_default_context(cafile=ca_file)
        except OSError:
            raise TraceError("--ca-file holds no certificate in PEM form") from None
        https = urllib.request.HTTPSHandler(context=trust)
        self._opener = urllib.request.build_opener(https, _NoRedirects)

    def query_range(self, query: str, start_s: int, end_s: int, step_s: int) -> _Answer:
        asked = {**self._parameters, "query": query, "start": start_s, "end": end_s, "step": step_s}
        url = f"{self.name}/api/v1/query_range?{urlencode(asked)}"
        try:
            try:
                response = self._opener.open(
                    urllib.request.Request(url, headers=self._headers), timeout=_TIMEOUT_S
                )
            except urllib.error.HTTPError as refusal:
                response = refusal
            with response:
                body = response.read(_MAX_ANSWER_BYTES + 1)
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", None) or error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise TraceError(f"{cause.verify_message}; name its CA with --ca-file") from None
            raise TraceError(f"no answer: {str(cause)[:200]!a}") from None
        if len(body) > _MAX_ANSWER_BYTES:
            raise TraceError("the answer is over 16 MiB; the query must give one series")
        return _decoded(response.status, body, response.headers.get("Location", ""))


def _token(file: Path) -> str:
    with file.open("rb") as opened:
        token = opened.read(65_537).decode("utf-8-sig", "replace").strip().removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]{1,65536}", token):
        raise TraceError("--token-file must hold one token and nothing else")
    return token


def _decoded(status: int, body: bytes, location: str) -> _Answer:
    if status in (401, 403):
        raise TraceError(f"HTTP {status}: access denied; give a valid token with --token-file")
    if 300 <= status < 400:
        raise TraceError(f"HTTP {status}: redirected to {quoted(location)}; give the final address")
    try:
        answer = msgspec.json.decode(body, type=_Answer)
    except (msgspec.DecodeError, RecursionError):
        shown = quoted(body[:100].decode(errors="replace").strip())
        raise TraceError(f"HTTP {status}: not an answer of Prometheus: {shown}") from None
    if answer.status != "success":
        raise TraceError(f"HTTP {status}: the query failed: {answer.error[:300]!a}")
    return answer


@dataclass(frozen=True)
class Source:
    server: Server
    period: Period
    warn: Warn
    on_progress: Callable[[float], None]

    def read(self, queries: Queries, units: Units) -> Trace:
        end_s, span_s, step_s = self.period
        if span_s // step_s > MAX_READINGS:
            raise TraceError(f"more than the limit of {MAX_READINGS:,} readings; raise --step")
        cpu = self._series(queries.cpu)
        if not cpu:
            raise TraceError(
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
            answer = self.server.query_range(query, start_s, until_s, step_s)
            for warning in answer.warnings[:3]:
                self.warn(f"the server says {warning[:300]!a}")
            for series in answer.data.result if answer.data else ():
                if series.metric not in labels:
                    labels.append(series.metric)
                if len(labels) > 1:
                    one, other = (dict(a.items() - b.items()) for a, b in (labels, labels[::-1]))
                    raise TraceError(
                        f"the query gives several series, such as {ascii(one)[:100]} and "
                        f"{ascii(other)[:100]}; select one, or join them with sum() or avg()"
                    )
                inside = (each for each in series.values if start_s - step_s <= each[0] <= end_s)
                values.update((time_s, _value(text)) for time_s, text in inside)
            self.on_progress(1 - (end_s - until_s) / span_s)
        return values


def _value(text: str) -> Value | None:
    try:
        number = float(text)
    except ValueError:
        raise TraceError(f"the answer has {quoted(text)} for a number") from None
    return Value(number) if math.isfinite(number) else None
