"""Mean and deviation, for sources that only know the present."""

import math
from array import array
from collections.abc import Container, Sequence

from extender.sources.model import Stat

_MAX_SAMPLES = 60


class Windows:
    """A node's samples are rows in one array: the time, then each figure, NaN if unknown."""

    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._rows: dict[str, array[float]] = {}

    def keep_only(self, nodes: Container[str]) -> None:
        self._rows = {name: rows for name, rows in self._rows.items() if name in nodes}

    def add(self, node: str, at: float, figures: Sequence[float | None]) -> list[Stat | None]:
        """A sample that is given again counts once."""
        width = 1 + len(figures)
        rows = self._rows.setdefault(node, array("d"))
        # The newest row gives way to a sample in the same slot, so a full array spans the window.
        slot_s = self._window_s / _MAX_SAMPLES
        while rows and rows[-width] // slot_s >= at // slot_s:
            del rows[-width:]
        while rows and rows[0] // slot_s <= at // slot_s - _MAX_SAMPLES:
            del rows[:width]
        rows.extend([at, *(math.nan if each is None else each for each in figures)])
        return [
            None if now is None else stat_of(now, rows[column::width])
            for column, now in enumerate(figures, 1)
        ]


def stat_of(now: float, samples: Sequence[float]) -> Stat:
    known = [each for each in samples if not math.isnan(each)]
    mean = math.fsum(known) / len(known)
    return Stat(now, mean, math.dist(known, [mean] * len(known)) / math.sqrt(len(known)))
