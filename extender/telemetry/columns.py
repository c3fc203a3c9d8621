"""A metric's value on every node, in arrays, so that a rule loops over nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from extender.nodes import NodeFacts
from extender.sources.model import SourceError
from extender.strategies.model import Floats, Rows

Mask = NDArray[np.bool_]
# A float64 would take 2**53 + 1 for 2**53. Linux's long double holds every 64-bit integer.
Number = np.longdouble
Value = tuple[int, Number | float, float]  # Row, number, and Unix time of the sample.

NO_ROW = 0  # Stands for every unknown node, and never has a value.
_VALUE = np.dtype([("row", np.intp), ("number", Number), ("at", float)])


class Roster:
    """Gives each node a row. It is replaced when the nodes change."""

    def __init__(self, nodes: Mapping[str, NodeFacts]) -> None:
        self.nodes = nodes
        self.names = np.array(["", *nodes], object)
        self.rows = dict(zip(nodes, range(1, len(self.names)), strict=True))

    def __len__(self) -> int:
        return len(self.names)

    def rows_of(self, names: Sequence[str]) -> Rows:
        return np.fromiter(map(self.rows.get, names, repeat(NO_ROW)), np.intp, len(names))


@dataclass(frozen=True, eq=False)
class Column:
    numbers: NDArray[Number]
    sampled_at: Floats  # Minus infinity without a value.

    @classmethod
    def of(cls, roster: Roster, parts: Iterable[list[Value]] = ()) -> Self:
        """Puts the values in their rows. Of several values for one node, the largest counts."""
        found = np.concatenate([np.empty(0, _VALUE), *(np.array(part, _VALUE) for part in parts)])
        found = found[found["row"] != NO_ROW]
        if np.bincount(found["row"], minlength=1).max() > 1:
            found = found[np.lexsort((found["number"], found["row"]))]
            found = found[np.diff(found["row"], append=-1) != 0]
        numbers, at = np.zeros(len(roster), Number), np.full(len(roster), -np.inf)
        numbers[found["row"]], at[found["row"]] = found["number"], found["at"]
        return cls(numbers, at)

    @cached_property
    def known(self) -> Mask:
        return self.sampled_at > -np.inf

    @cached_property
    def ranks(self) -> NDArray[np.int32]:
        """Each node's rank, from 0 for the smallest value. Equal values share one."""
        return np.unique(self.numbers, return_inverse=True)[1].astype(np.int32)

    def taken(self, rows: Rows) -> "Column":
        return Column(self.numbers[rows], self.sampled_at[rows])

    def since(self, oldest: float) -> "Column":
        if not (is_old := self.known & (self.sampled_at < oldest)).any():
            return self
        return Column(self.numbers, np.where(is_old, -np.inf, self.sampled_at))


Answers = Iterator[tuple[str, Column | SourceError]]


class MetricSource(Protocol):
    def read(self, metrics: Sequence[str], roster: Roster) -> Answers:
        """Yields each metric within a bounded time. One that does not exist has an empty column.

        Raises SourceError if the remaining metrics cannot be read either.
        """
