"""Prefers the node where limits and measured use are least likely to exceed what there is."""

import math
from dataclasses import dataclass, field

import numpy as np

from extender.strategies.arithmetic import clamped, column, lacking, rounded, share
from extender.strategies.beta import beta_cdf
from extender.strategies.memo import RowMemo
from extender.strategies.model import Candidates, Demand, Floats, Strategy
from kube.objects import Pod

_MAX_VARIANCE_SHARE = 0.99  # Of the variance at which no beta distribution has the mean.
_NO_DEVIATION = 1e-12


@dataclass(frozen=True)
class LowRiskOverCommitment(Strategy):
    smoothing_window: int = 5
    cpu_limit_weight: float = 0.5
    memory_limit_weight: float = 0.5
    _load_risks: RowMemo = field(default_factory=RowMemo, init=False, repr=False, compare=False)

    def scores(self, pod: Pod, demand: Demand, nodes: Candidates) -> Floats:
        unknown = lacking(nodes.mean)
        if not any(demand.requests + demand.limits):
            return np.where(unknown, np.nan, 0.0)
        cpu, memory = self.risks(demand, nodes)
        return np.where(unknown, np.nan, rounded(100 * (1 - np.maximum(cpu, memory))))

    def risks(self, demand: Demand, nodes: Candidates) -> Floats:
        """Returns the risk, from 0 to 1, for each resource of each node."""
        requests = np.minimum(nodes.requests + column(demand.requests), nodes.allocatable)
        limits = nodes.limits + column(demand.limits)
        limit_risk = share(np.maximum(limits - nodes.allocatable, 0.0), limits - requests)
        inputs = nodes.mean, nodes.deviation, nodes.allocatable, nodes.requests, nodes.limits
        load_risk = self._load_risks.of(self._load_risk, nodes.rows, inputs)
        weight = np.array([[self.cpu_limit_weight], [self.memory_limit_weight]])
        return clamped(weight * limit_risk + (1 - weight) * load_risk)

    def _load_risk(
        self, mean: Floats, deviation: Floats, allocatable: Floats, requests: Floats, limits: Floats
    ) -> Floats:
        """Returns the chance that use exceeds the requests, whatever the new pod is."""
        mu = np.minimum(np.fmax(mean / 100, 0.0), 1.0) * (allocatable > 0)
        sigma = np.minimum(np.fmax(deviation / 100, 0.0), 1.0) * math.sqrt(self.smoothing_window)
        sigma = np.minimum(sigma, np.sqrt(_MAX_VARIANCE_SHARE * mu * (1 - mu)))
        requests = np.minimum(requests, allocatable)
        requested = share(requests, allocatable)
        within = (mu <= requested).astype(np.float64)
        # Use cannot exceed the limits, so where they are under allocatable they cut off the tail.
        limited = (requests <= limits) & (limits < allocatable)

        varies = sigma > _NO_DEVIATION
        if varies.any():
            mu, sigma = mu[varies], sigma[varies]
            k = np.tile(mu * (1 - mu) / sigma**2 - 1, 2)
            mu = np.tile(mu, 2)
            ceiling = np.where(limited, share(limits, allocatable), 1.0)
            points = np.concatenate((requested[varies], ceiling[varies]))
            under_requests, under_limits = beta_cdf(mu * k, (1 - mu) * k, points).reshape(2, -1)
            within[varies] = under_requests / np.where(under_limits > 0, under_limits, 1.0)
        within[limited & (limits == 0)] = 1.0
        return 1 - clamped(within)
