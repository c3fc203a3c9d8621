"""Every node's figures, in arrays with a column for each, so that a request loops over nothing."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from extender.load import weights
from extender.nodes import NodeFacts
from extender.sources.model import Reading, Stat
from extender.strategies.model import Floats, Rows

UNKNOWN_ROW = 0
_FIRST_WIDTH = 64
_NO_STAT = (np.nan,) * 3
# What a new or cleared row holds: the array's leading shape, and its value.
_COLUMNS = {
    "capacity": ((2,), 0),
    "allocatable": ((2,), 0),
    "percent_per_unit": ((2,), 0),
    "total": ((3, 2), np.nan),
    "online": ((3, 2), np.nan),
    "counts_batch": ((2,), 1),
    "is_filled": ((), 0),
    "room": ((2,), np.nan),
    "sampled_at": ((), -np.inf),
    "placed": ((weights.LENGTH,), 0),
    "likely": ((weights.LENGTH,), 0),
    "possible": ((4,), 0),
}


class Table:
    capacity: Floats
    allocatable: Floats
    percent_per_unit: Floats  # Of capacity; 0 where that is.
    total: Floats  # now, mean and deviation, of each resource. NaN unless it is fresh.
    online: Floats
    counts_batch: Floats  # 0 where an agent makes batch work give way, else 1.
    is_filled: Floats  # 1 where the agent sells the whole node.
    room: Floats
    sampled_at: Floats
    # Sums of pods' vectors. The loads are of those bound since the reading, the rest of all.
    placed: Floats
    # Of pods that the scheduler has placed, but that the watch has not shown yet: spread over the
    # nodes that scored best, and in whole on every node that passed the filter.
    likely: Floats
    possible: Floats

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._holders: dict[str, int] = {}
        self._free: list[int] = []
        self._width = 0
        for name, (shape, _) in _COLUMNS.items():
            setattr(self, name, np.empty((*shape, 0)))
        self._widen(_FIRST_WIDTH)
        self._free.remove(UNKNOWN_ROW)

    def hold(self, name: str) -> int:
        """The node's row. It stays until each hold is released: pods can outlast their Node."""
        if name not in self._rows:
            if not self._free:
                self._widen(self._width * 5 // 4)
            self._rows[name] = self._free.pop()
        self._holders[name] = self._holders.get(name, 0) + 1
        return self._rows[name]

    def release(self, name: str) -> None:
        self._holders[name] -= 1
        if not self._holders[name]:
            del self._holders[name]
            self._free.append(row := self._rows.pop(name))
            for column, (_, empty) in _COLUMNS.items():
                # The placements that are under way take their own parts back.
                if column not in ("likely", "possible"):
                    getattr(self, column)[..., row] = empty

    def row_of(self, name: str) -> int:
        return self._rows.get(name, UNKNOWN_ROW)

    def rows_of(self, names: Sequence[str]) -> Rows:
        rows: Iterator[int] = map(self._rows.get, names, repeat(UNKNOWN_ROW))
        return np.fromiter(rows, np.intp, len(names))

    def set_size(self, row: int, node: NodeFacts | None) -> None:
        capacity = node.capacity if node else (0, 0)
        self.capacity[:, row] = capacity
        self.allocatable[:, row] = node.allocatable if node else (0, 0)
        self.percent_per_unit[:, row] = [100 / each if each else 0 for each in capacity]

    def set_readings(self, rows: Rows, readings: Sequence[Reading]) -> None:
        def stats(pairs: Iterator[tuple[Stat | None, Stat | None]]) -> Floats:
            flat = [
                number
                for pair in pairs
                for stat in pair
                for number in ((stat.now, stat.mean, stat.deviation) if stat else _NO_STAT)
            ]
            return np.array(flat, float).reshape(-1, 2, 3).T

        self.total[..., rows] = stats((each.cpu, each.memory) for each in readings)
        self.online[..., rows] = stats(
            (each.online_cpu or each.cpu, each.online_memory or each.memory) for each in readings
        )
        counted = [(each.online_cpu is None, each.online_memory is None) for each in readings]
        self.counts_batch[:, rows] = np.array(counted, float).reshape(-1, 2).T
        rooms = [(each.cpu_room, each.memory_room) for each in readings]
        self.room[:, rows] = np.array(rooms, float).reshape(-1, 2).T
        self.is_filled[rows] = [each.is_filled for each in readings]
        self.sampled_at[rows] = [each.sampled_at for each in readings]

    def forget_readings(self, which: NDArray[np.bool_] | int) -> None:
        self.total[..., which] = self.online[..., which] = self.room[..., which] = np.nan

    def _widen(self, width: int) -> None:
        added = width - self._width
        for name, (shape, empty) in _COLUMNS.items():
            more = np.full((*shape, added), empty, float)
            setattr(self, name, np.concatenate((getattr(self, name), more), axis=-1))
        self._free += reversed(range(self._width, width))
        self._width = width
