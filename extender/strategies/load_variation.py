"""Prefers the node whose mean use plus its variation leaves the most room."""

from dataclasses import dataclass

import numpy as np

from extender.strategies.arithmetic import clamped, column, lacking, rounded, share
from extender.strategies.model import Candidates, Demand, Floats, Strategy
from kube.objects import Pod


@dataclass(frozen=True)
class LoadVariationRiskBalancing(Strategy):
    margin: float = 1
    sensitivity: float = 1

    def scores(self, pod: Pod, demand: Demand, nodes: Candidates) -> Floats:
        asked = share(column(demand.requests), nodes.allocatable)
        mean = np.minimum(clamped(nodes.mean / 100) + asked, 1.0)
        deviation = np.minimum(np.fmax(nodes.deviation / 100, 0.0), 1.0)
        if self.sensitivity != 1:
            deviation **= 1 / self.sensitivity if self.sensitivity else np.inf
        risk = (mean + np.minimum(self.margin * deviation, 1.0)) / 2
        cpu, memory = (1 - risk) * 100 * (nodes.allocatable > 0)
        return np.where(lacking(nodes.mean), np.nan, rounded(np.fmin(cpu, memory)))
