"""How much CPU batch work gets on each kernel while the services' wait stays within its bound.

These are the benchmark `kernels`' means beside spinning batch work, with the default
`maxWaitPercent`. For a tuned host they are those of the kernel that did worst.
"""

from bisect import bisect_left
from typing import NamedTuple

from agent.policy.cpu import yielding
from cgroups.model import Manner

_ONLINE_PERCENTS = (0, 10, 30, 55, 100)
# How busy the node is, in percent, at each of those.
_BUSY_UP_TO_6_1 = (100, 98, 90, 63, 100)
_BUSY_UP_TO_6_12 = (100, 94, 82, 73, 100)
_BUSY_LAZY = (100, 60, 68, 70, 100)
_BUSY_TUNED = (100, 98, 95, 74, 100)
_EEVDF_FROM = (6, 6)


class Host(NamedTuple):
    release: tuple[int, int]
    is_tuned: bool = False

    def batch_percent(self, online_percent: float) -> float:
        """Of the node. It is interpolated between the loads that were measured."""
        manner = yielding.manner(self.release, self.is_tuned)
        if manner is Manner.LONG_SLICE:  # It is measured only on two cores, where none is taken.
            return 100 - online_percent
        busy = _BUSY_UP_TO_6_1 if self.release < _EEVDF_FROM else _BUSY_UP_TO_6_12
        busy = _BUSY_TUNED if self.is_tuned else _BUSY_LAZY if manner is Manner.BATCH else busy
        above = max(1, bisect_left(_ONLINE_PERCENTS, online_percent))
        low, high = _ONLINE_PERCENTS[above - 1 : above + 1]
        share = (online_percent - low) / (high - low)
        return busy[above - 1] + (busy[above] - busy[above - 1]) * share - online_percent
