"""Lays timelines out on an even time axis, for both kinds of chart."""

import math
from collections.abc import Sequence
from statistics import fmean

from ctl.simulate.model import Point, Trace


class Axis:
    """Divides a trace's time into columns of equal width."""

    def __init__(self, trace: Trace, count: int) -> None:
        spans = trace.spans()
        self.start_s, self.end_s = spans[0].time_s, spans[-1].time_s + spans[-1].duration_s
        self._count, self._width_s = count, (self.end_s - self.start_s) / count
        self.highest: dict[int, float] = {}  # Online CPU use, by the columns that have readings.
        for span in spans:
            for index in self._covered(span.time_s, span.time_s + span.duration_s):
                self.highest[index] = max(span.cpu_percent, self.highest.get(index, 0))

    def columns(self, timeline: Sequence[Point]) -> list[Point]:
        """Returns a point for each column. In a gap of the trace, all figures are zero."""
        found: list[list[Point]] = [[] for _ in range(self._count)]
        evictions = [0] * self._count
        ends_s = [*(point.time_s for point in timeline[1:]), self.end_s]
        for point, end_s in zip(timeline, ends_s, strict=False):
            covered = self._covered(point.time_s, end_s)
            evictions[covered[0]] += point.evictions
            for index in covered:
                if index in self.highest:
                    found[index].append(point)
        return [
            Point._make((self.start_s + index * self._width_s, *_means(points), evictions[index]))
            for index, points in enumerate(found)
        ]

    def _covered(self, from_s: float, until_s: float) -> range:
        first = max(0, min(self._count - 1, int((from_s - self.start_s) / self._width_s)))
        end = min(self._count, math.ceil((until_s - self.start_s) / self._width_s))
        return range(first, max(first + 1, end))


def _means(points: list[Point]) -> list[float]:
    percentages = zip(*(point[1:-1] for point in points), strict=True)
    return [*map(fmean, percentages)] or [0] * 4
