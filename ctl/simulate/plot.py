"""Lays timelines out on an even time axis, for both kinds of chart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ctl.simulate.model import Point, Trace


class Column(NamedTuple):
    time_s: float
    online_percent: float  # The mean, like the next.
    batch_percent: float
    highest_online_percent: float
    evictions: int
    online_memory_percent: float
    batch_memory_percent: float


class Axis:
    """Divides a trace's time into columns of equal width."""

    def __init__(self, trace: Trace, count: int) -> None:
        spans = trace.spans()
        self.start_s, self.end_s = spans[0].time_s, spans[-1].time_s + spans[-1].duration_s
        self._count, self._width_s = count, (self.end_s - self.start_s) / count
        self._highest: dict[int, float] = {}
        for span in spans:
            for index in self._covered(span.time_s, span.time_s + span.duration_s):
                self._highest[index] = max(span.cpu_percent, self._highest.get(index, 0))

    def columns(self, timeline: Sequence[Point]) -> list[Column]:
        """In a gap of the trace, all figures are zero."""
        found: list[list[Point]] = [[] for _ in range(self._count)]
        evictions = [0] * self._count
        ends_s = [*(point.time_s for point in timeline[1:]), self.end_s]
        for point, end_s in zip(timeline, ends_s, strict=False):
            covered = self._covered(point.time_s, end_s)
            evictions[covered[0]] += point.evictions
            for index in covered:
                if index in self._highest:
                    found[index].append(point)
        return [
            Column(
                self.start_s + index * self._width_s,
                sum(point.online_percent for point in points) / max(1, len(points)),
                sum(point.batch_percent for point in points) / max(1, len(points)),
                self._highest.get(index, 0),
                evictions[index],
                sum(point.online_memory_percent for point in points) / max(1, len(points)),
                sum(point.batch_memory_percent for point in points) / max(1, len(points)),
            )
            for index, points in enumerate(found)
        ]

    def _covered(self, from_s: float, until_s: float) -> range:
        first = max(0, min(self._count - 1, int((from_s - self.start_s) / self._width_s)))
        end = min(self._count, math.ceil((until_s - self.start_s) / self._width_s))
        return range(first, max(first + 1, end))
