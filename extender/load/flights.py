"""Placements that the scheduler may have made, and that the watch has not shown yet.

An extender is never told which node won. So the filter counts such a pod on every node that it let
through, and the scores count it on those that scored best.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from extender.load import weights
from extender.load.table import Table
from extender.load.weights import Weight
from extender.strategies.model import Floats, Rows
from kube.objects import Pod
from kube.watch import is_older

# The scheduler binds in about the order in which it decides. So a pod is late only this long after
# the last of those ahead of it was bound, however long the queue of binds is. One that waits for a
# volume, say, must not keep other pods off every node, and then counts on its best nodes alone.
LATE_AFTER_S = 1
_GIVEN_UP_AFTER_S = 5
_MOST_FLIGHTS = 1000
# Among many equals a share would be too small to matter, yet each would have to be scored anew.
_MOST_AIMS = 4
_LONGEST_MESSAGE = 1024


class Refusal(NamedTuple):
    """What an unbound pod's status says of the scheduler's last failure. Empty without one."""

    message: str
    resource_version: str

    @classmethod
    def of(cls, pod: Pod) -> Self:
        failures = (
            c for c in pod.status.conditions if c.type == "PodScheduled" and c.status == "False"
        )
        return cls(
            next((c.message or c.reason or "?" for c in failures), "")[:_LONGEST_MESSAGE],
            pod.metadata.resource_version,
        )


@dataclass(slots=True)
class _Flight:
    vector: Floats
    heard_at: float  # When it started, or one ahead of it landed.
    refusal: Refusal  # As the scheduler had the pod.
    possible: Rows
    best: Rows | None = None
    likely: Rows | None = None


class Flights:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._flights: dict[str, _Flight] = {}  # By pod UID, oldest first.
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._flights)

    def start(self, uid: str, refusal: Refusal, weight: Weight, passed: Rows, now: float) -> None:
        self.end(uid)
        if len(self._flights) >= _MOST_FLIGHTS:
            self.end(next(iter(self._flights)))
        vector = np.array(weight.vector, float)
        flight = self._flights[uid] = _Flight(vector, now, refusal, self._compact(passed))
        _add(self._table.possible, flight.possible, vector[weights.LOADS])
        if len(passed) == 1:  # Then nothing is scored.
            self.aim(uid, passed)

    def aim(self, uid: str, best: Rows | None) -> None:
        """None takes the last aim back."""
        if (flight := self._flights.get(uid)) is None:
            return
        if flight.likely is not None:
            _add(self._table.likely, flight.likely, flight.vector / -len(flight.likely))
        flight.best = None if best is None else self._compact(best)
        flight.likely = None if best is None else best[:_MOST_AIMS].copy()
        if flight.likely is not None:
            _add(self._table.likely, flight.likely, flight.vector / len(flight.likely))

    def land(self, uid: str, now: float) -> None:
        if uid in self._flights:
            for other, flight in reversed(self._flights.items()):
                if other == uid:
                    break
                flight.heard_at = now
            self.end(uid)

    def note(self, uid: str, refusal: Refusal) -> None:
        """A pod that is tried again keeps its old refusal, so only a new one ends the flight."""
        if (flight := self._flights.get(uid)) is None:
            return
        is_later = is_older(flight.refusal.resource_version, refusal.resource_version)
        if is_later and refusal.message not in ("", flight.refusal.message):
            self.end(uid)

    def end(self, uid: str) -> None:
        if uid not in self._flights:
            return
        self.aim(uid, None)
        flight = self._flights.pop(uid)
        _add(self._table.possible, flight.possible, -flight.vector[weights.LOADS])
        if not self._flights:  # Rounding errors must not add up.
            self._table.possible.fill(0)
            self._table.likely.fill(0)
        self._changed.set()

    def expire(self, now: float) -> bool:
        """Whether anything has changed."""
        late = [item for item in self._flights.items() if now - item[1].heard_at >= LATE_AFTER_S]
        changed = False
        for uid, flight in late:
            if now - flight.heard_at >= _GIVEN_UP_AFTER_S:
                self.end(uid)
            elif flight.possible is not flight.best:
                loads = flight.vector[weights.LOADS]
                _add(self._table.possible, flight.possible, -loads)
                flight.possible = flight.best = (
                    flight.possible[:0] if flight.best is None else flight.best
                )
                _add(self._table.possible, flight.possible, loads)
            else:
                continue
            changed = True
        return changed

    def _compact(self, rows: Rows) -> Rows:
        """A request may repeat names or invent them, and must not leave more than the table has."""
        return np.unique(rows) if len(rows) > self._table.possible.shape[1] else rows

    async def one_ends(self, timeout_s: float) -> None:
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._changed.wait()


def _add(sums: Floats, rows: Rows, vector: Floats) -> None:
    # Row by row, since half of a vector is zeros, and indexing two axes at once is slow.
    for channel in vector.nonzero()[0]:
        sums[channel][rows] += vector[channel]
