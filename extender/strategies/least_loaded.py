"""CCE's order: the lower CPU use wins, and between equals the lower memory use."""

import numpy as np

from extender.strategies.model import Candidates, Demand, Floats, Strategy
from kube.objects import Pod

_MEMORY_SPAN = 0.99  # All of memory counts for less than one percent of CPU.
_ROUNDING_ERROR = 1e-9  # 0.29 * 100 is just under 29.


class LeastLoaded(Strategy):
    def scores(self, pod: Pod, demand: Demand, nodes: Candidates) -> Floats:
        cpu, memory = np.clip(nodes.now, 0.0, 100.0)
        # In whole percent, or memory would never decide. Unknown memory counts as full.
        free_cpu = 100 - np.floor(cpu + _ROUNDING_ERROR)
        free_memory = 1 - np.fmin(memory, 100.0) / 100
        scores: Floats = (free_cpu + _MEMORY_SPAN * free_memory) / (100 + _MEMORY_SPAN) * 100
        return scores
