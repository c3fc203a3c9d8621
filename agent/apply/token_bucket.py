"""How many pods may be evicted just now."""

import time
from collections.abc import Callable


class TokenBucket:
    """It holds a third of a minute's worth, and at least one."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute = per_minute
        self._clock = clock
        self._most = self._left = float(max(1, per_minute // 3))
        self._counted_at = clock()

    def has_room(self) -> bool:
        now = self._clock()
        earned = (now - self._counted_at) * self.per_minute / 60
        self._left, self._counted_at = min(self._most, self._left + earned), now
        # Checks come at whole intervals, and one that is a moment early should not miss its turn.
        return self._left >= 0.95

    def take(self) -> None:
        self._left -= 1
