"""Metrics straight from Prometheus, with no adapter."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Raw

from extender.sources.hosts import Hosts
from extender.sources.model import SourceError
from extender.telemetry.columns import NO_ROW, Answers, Column, Roster, Value
from extender.telemetry.pacing import in_turns
from kube.sources.prometheus import PromQl, samples_of, vector_of

_AT_ONCE = 4
_SERIES_IN_A_TURN = 60
_PLAIN_LABEL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")


class PrometheusMetrics:
    def __init__(self, client: PromQl, expressions: Mapping[str, str], node_label: str) -> None:
        self._client, self._expressions, self._node_label = client, expressions, node_label
        self._roster = Roster({})
        self._hosts = Hosts({})
        self._rows: dict[str, int] = {}  # By the label's value, where that names a node.

    def read(self, metrics: Sequence[str], roster: Roster) -> Answers:
        if roster is not self._roster:
            self._roster, self._hosts, self._rows = roster, Hosts(roster.nodes), {}
        for names in in_turns(metrics, _AT_ONCE):
            answers = self._client.ask_all([self._query(name) for name in names])
            for name, answer in zip(names, answers, strict=True):
                yield name, answer if isinstance(answer, SourceError) else self._column(answer)

    def _query(self, metric: str) -> str:
        """Builds a query that gives one series for each node, however many the metric has."""
        label = self._node_label
        label = label if _PLAIN_LABEL.fullmatch(label) else json.dumps(label)
        # Bare, a name with a dash would be a subtraction. An expression may end in a comment.
        expression = self._expressions.get(metric) or f"{{__name__={json.dumps(metric)}}}"
        return f"max by ({label}) ({expression}\n)"

    def _column(self, body: bytes) -> Column | SourceError:
        try:
            series = vector_of(body)
            column = Column.of(self._roster, self._values(series))
        except SourceError as error:
            return error
        if series and not column.known.any():
            return SourceError(
                f"no series has a number, and a node in its label {self._node_label}; "
                "see --prometheus-node-label"
            )
        return column

    def _values(self, series: list[Raw]) -> Iterator[list[Value]]:
        now, label, rows = time.time(), self._node_label, self._rows
        for part in in_turns(series, _SERIES_IN_A_TURN):
            yield [
                (rows.get(host := s.labels.get(label, "")) or self._row(host), s.value, now)
                for s in samples_of(part)
            ]

    def _row(self, host: str) -> int:
        if row := self._roster.rows.get(self._hosts.node_of(host) or "", NO_ROW):
            self._rows[host] = row
        return row
