"""Prometheus, with load-watcher's queries unless others are given."""

import re
import time
from collections.abc import Mapping

from extender.nodes import RESOURCES, NodeFacts
from extender.sources.figures import Timed, percent, round_of
from extender.sources.flags import PROMETHEUS
from extender.sources.hosts import Hosts
from extender.sources.model import Round, SourceError, Stat
from kube.durations import in_one_unit
from kube.sources.prometheus import PromQl, Sample, samples_of, vector_of
from kube.text import excerpt, quoted

# A range can follow only a selector. Anything else needs a subquery.
_SELECTOR = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*\s*(\{[^{}]*\})?")
_SUBQUERY_STEPS = 15

_Labels = frozenset[tuple[str, str]]
_Series = dict[_Labels, Sample]


class Prometheus:
    name = PROMETHEUS

    def __init__(
        self, client: PromQl, expressions: Mapping[str, str], node_label: str, window_s: float
    ) -> None:
        """`expressions` give a share from 0 to 1, by resource."""
        self._client = client
        self._queries = {r: _queries(expressions[r], round(window_s)) for r in RESOURCES}
        self._node_label = node_label

    def fetch(self, nodes: Mapping[str, NodeFacts]) -> Round:
        hosts, problems = Hosts(nodes), list[str]()
        cpu, memory = (self._resource(resource, hosts, problems) for resource in RESOURCES)
        return round_of(cpu, memory, problems)

    def _resource(self, resource: str, hosts: Hosts, problems: list[str]) -> dict[str, Timed]:
        queries, asked_at = self._queries[resource], time.time()
        latest, means, deviations, times = results = [_Series() for _ in queries]
        answers, failed = self._client.ask_all(queries), []
        for query, answer, series in zip(queries, answers, results, strict=True):
            try:
                series |= _by_labels(answer)
            except SourceError as error:
                failed.append(f"the {resource} query `{excerpt(query)}` failed: {error}")
        found: dict[str, Timed] = {}
        for labels, sample in (means | latest).items():
            node = hosts.node_of(sample.labels.get(self._node_label, ""))
            now, mean, deviation = (_percent(s, labels) for s in (latest, means, deviations))
            if labels in times:
                # An age holds whatever the two clocks say.
                age_s = max(0, times[labels].evaluated_at - times[labels].value)
            elif labels in latest:
                age_s = 0
            else:
                continue
            now, mean = mean if now is None else now, now if mean is None else mean
            if node and now is not None and mean is not None:
                timed = asked_at - age_s, Stat(now, mean, deviation or 0)
                # An exporter that was replaced leaves a second series behind.
                found[node] = max(timed, found.get(node, timed), key=lambda e: (e[0], e[1].now))
        if failed:
            problems.append(failed[0])
        elif not found:
            problems.append(f"the {resource} query `{excerpt(queries[0])}` {self._lack(latest)}")
        return found

    def _lack(self, latest: _Series) -> str:
        values = [each.labels.get(self._node_label) for each in latest.values()]
        if not values:
            return "gave nothing"
        if not any(values):
            return f"gave no series with the label {self._node_label}"
        example = quoted(min(filter(None, values)))
        return f"gave no share of a known node, but the likes of {self._node_label}={example}"


def _queries(expression: str, window_s: int) -> tuple[str, str, str, str]:
    """Returns the queries for the latest value, mean, deviation and time of the last sample."""
    window = in_one_unit(window_s)
    steps = f"[{window}:{max(1, window_s // _SUBQUERY_STEPS)}s]"
    if _SELECTOR.fullmatch(expression):
        term, ranged = expression, f"{expression}[{window}]"
    else:
        term = f"({expression}\n)"  # The expression may end in a comment.
        ranged = term + steps
    return (
        expression,
        f"avg_over_time({ranged})",
        f"stddev_over_time({ranged})",
        # The mean outlives its series by a whole window.
        f"timestamp({term}) or max_over_time(timestamp({term}){steps})",
    )


def _by_labels(answer: bytes | SourceError) -> _Series:
    if isinstance(answer, SourceError):
        raise answer
    samples = samples_of(vector_of(answer))
    return {frozenset(p for p in s.labels.items() if p[0] != "__name__"): s for s in samples}


def _percent(series: _Series, labels: _Labels) -> float | None:
    return percent(series[labels].value * 100) if labels in series else None
