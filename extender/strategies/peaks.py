"""Prefers the node whose power draw the pod raises least."""

from collections.abc import Mapping
from itertools import repeat
from typing import NamedTuple

import numpy as np

from extender.strategies.arithmetic import share
from extender.strategies.model import Candidates, Demand, Floats, Strategy
from kube.objects import Pod

_STEPS_PER_WATT = 1e15


class PowerModel(NamedTuple):
    """Power is `k0 + k1 * exp(k2 * percent of CPU)`."""

    k0: float = 0
    k1: float = 0
    k2: float = 0


class Peaks(Strategy):
    def __init__(self, models: Mapping[str, PowerModel]) -> None:
        self.models = models
        # Place 0 is for nodes without a model.
        self._places = {name: place for place, name in enumerate(models, start=1)}
        self._k1 = np.array([np.nan, *(model.k1 for model in models.values())])
        self._k2 = np.array([np.nan, *(model.k2 for model in models.values())])

    def scores(self, pod: Pod, demand: Demand, nodes: Candidates) -> Floats:
        return normalised(np.trunc(_STEPS_PER_WATT * self.power_increases(demand, nodes)))

    def power_increases(self, demand: Demand, nodes: Candidates) -> Floats:
        """Gives NaN to a node without a reading, a model or room. Trimaran ranks those best."""
        places = np.fromiter(map(self._places.get, nodes.names, repeat(0)), np.intp)
        k1, k2 = self._k1[places], self._k2[places]
        before = np.clip(nodes.now[0], 0.0, 100.0)
        after = nodes.now[0] + share(100.0 * demand.requests[0], nodes.capacity[0])
        fits = (after <= 100) & (nodes.capacity[0] > 0)
        increases = k1 * (np.exp(k2 * np.clip(after, 0.0, 100.0)) - np.exp(k2 * before))
        return np.where(fits, increases, np.nan)


def normalised(costs: Floats) -> Floats:
    """Gives 100 to the lowest cost and 0 to the highest. If nothing costs anything, all get 0."""
    lowest = np.fmin.reduce(costs, initial=np.inf)
    highest = np.fmax.reduce(costs, initial=-np.inf)
    if lowest >= highest:
        return np.where(np.isnan(costs), np.nan, 100.0 if highest else 0.0)
    scores: Floats = 100 - np.trunc(100 * (costs - lowest) / (highest - lowest))
    # The product is rounded, which can leave the highest cost just short of 100.
    scores[costs == highest] = 0.0
    return scores
