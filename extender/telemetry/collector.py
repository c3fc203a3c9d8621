"""Reads the metrics that the policies name, in a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from extender.nodes import NodeFacts
from extender.sources.model import SourceError
from extender.telemetry.columns import Column, MetricSource, Roster
from kube.text import some_of

log = logging.getLogger(__name__)

_PUBLISH_EVERY_S = 2  # Within a round that takes long.


@dataclass(frozen=True)
class Metric:
    column: Column  # The last answer that had a value.
    first_asked_at: float
    was_answered: bool = False  # Ever, if only to say that there is no such metric.
    failure: str = ""  # Of the last read.


@dataclass(frozen=True)
class Readout:
    roster: Roster
    metrics: Mapping[str, Metric]  # Without those that were not asked for yet.


class Collector:
    def __init__(
        self,
        source: MetricSource,
        period_s: float,
        nodes: Callable[[], Mapping[str, NodeFacts]],
        on_change: Callable[[], None],
    ) -> None:
        self.thread = threading.Thread(target=self._run, name="telemetry-metrics", daemon=True)
        self.readout = Readout(Roster({}), {})  # Replaced, never changed.
        self._source, self._period_s, self._nodes = source, period_s, nodes
        self._on_change = on_change
        self._wanted = frozenset[str]()
        self._poked = threading.Event()

    def want(self, metrics: Collection[str]) -> None:
        """A new metric is read at once."""
        earlier, self._wanted = self._wanted, frozenset(metrics)
        if self._wanted - earlier:
            self._poked.set()

    def collect(self, only_new: bool = False) -> None:
        wanted, roster, earlier = self._wanted, self.readout.roster, self.readout.metrics
        metrics = {name: metric for name, metric in earlier.items() if name in wanted}
        if (nodes := self._nodes()) != roster.nodes:
            rows, roster = roster.rows_of(["", *nodes]), Roster(nodes)
            metrics = {n: replace(m, column=m.column.taken(rows)) for n, m in metrics.items()}
        left = set(wanted - metrics.keys() if only_new else wanted)
        published_at = time.monotonic()
        try:
            for name, answer in self._source.read(sorted(left), roster) if left else ():
                left.remove(name)
                metrics[name] = _after(metrics.get(name), answer, roster)
                if time.monotonic() - published_at > _PUBLISH_EVERY_S:
                    published_at = time.monotonic()
                    self._publish(roster, metrics)
        except SourceError as error:
            metrics |= {name: _after(metrics.get(name), error, roster) for name in left}
        self._publish(roster, metrics)
        _report(earlier, metrics)

    def _publish(self, roster: Roster, metrics: Mapping[str, Metric]) -> None:
        self.readout = Readout(roster, dict(metrics))
        self._on_change()

    def _run(self) -> None:
        due_at = 0.0
        while True:
            self._poked.clear()
            started_at = time.monotonic()
            self.collect(only_new=started_at < due_at)
            if started_at >= due_at:
                # A source that is slower than the period still gets a rest.
                due_at = max(started_at + self._period_s, time.monotonic() + self._period_s / 10)
            self._poked.wait(due_at - time.monotonic())


def _after(metric: Metric | None, answer: Column | SourceError, roster: Roster) -> Metric:
    metric = metric or Metric(Column.of(roster), time.time())
    if isinstance(answer, SourceError):
        return replace(metric, failure=str(answer))
    # An adapter that has just started knows no metric, so an empty answer changes nothing yet.
    column = answer if answer.known.any() else metric.column
    return Metric(column, metric.first_asked_at, was_answered=True)


def _report(earlier: Mapping[str, Metric], metrics: Mapping[str, Metric]) -> None:
    failed = {name for name, metric in earlier.items() if metric.failure}
    failing = {name for name, metric in metrics.items() if metric.failure}
    if new := failing - failed:
        log.warning("cannot read the metric %s: %s", some_of(new), metrics[min(new)].failure)
    if mended := (failed - failing) & metrics.keys():
        log.info("can read the metric %s again", some_of(mended))
