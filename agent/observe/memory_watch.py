"""Looks at available memory between ticks, the more often the less of it there is."""

import math

from agent.model.snapshot import Memory, Snapshot
from agent.observe.memory import MemoryGauge, has_fallen_fast
from agent.policy.memory.reserve import ShortageState

# The fastest growth that is still caught as it enters the reserve.
_GROWTH_BYTES_PER_S = 4 * 2**30
_SHORTEST_WAIT_S = 0.04
# Between ticks while memory is short, or an online pod is taking it.
_ALERT_TICK_S = 0.25


class MemoryWatch:
    def __init__(self) -> None:
        self._seen: tuple[MemoryGauge, Memory] | None = None
        self._reserve_bytes = 0
        self._is_short = False
        self._ticked_at = self._tick_at = self.due_at = math.inf

    def rest(self) -> None:
        self._seen, self._ticked_at, self._tick_at, self.due_at = None, math.inf, math.inf, math.inf

    def start(self, gauge: MemoryGauge | None, snapshot: Snapshot, reserve_bytes: int) -> None:
        self._ticked_at, self._reserve_bytes = snapshot.now, reserve_bytes
        if gauge and snapshot.memory and reserve_bytes:
            self._seen = gauge, snapshot.memory
            self._schedule(snapshot.now, snapshot.memory)

    def heed(self, decided: ShortageState) -> None:
        self._is_short = decided.since is not None
        if self._is_short or decided.room.is_following_growth:
            wait_s = _SHORTEST_WAIT_S if decided.is_settling else _ALERT_TICK_S
            self._tick_at = self._ticked_at + wait_s
            self.due_at = min(self.due_at, self._tick_at)

    def calls_for_tick(self, now: float) -> bool:
        if now < self.due_at:
            return False
        if self._seen is None or now >= self._tick_at:
            return True
        gauge, at_last_tick = self._seen
        try:
            memory = gauge.level()
        except (OSError, ValueError):
            return True
        self._schedule(now, memory)
        runs_short = not self._is_short and memory.available_bytes < self._reserve_bytes
        return runs_short or has_fallen_fast(at_last_tick, memory)

    def _schedule(self, now: float, memory: Memory) -> None:
        wait_s = (memory.available_bytes - self._reserve_bytes) / _GROWTH_BYTES_PER_S
        self.due_at = min(self._tick_at, now + max(wait_s, _SHORTEST_WAIT_S))
