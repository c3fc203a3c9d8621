"""Fills nodes up to a target CPU use, and spreads from there on."""

import math
from dataclasses import dataclass

import numpy as np

from extender.strategies.arithmetic import rounded, share
from extender.strategies.model import Candidates, Demand, Floats, Strategy
from kube.objects import Container, Pod
from kube.requests import declared, effective_request


@dataclass(frozen=True)
class TargetLoadPacking(Strategy):
    target_percent: float = 40
    default_millicores: int = 1000
    requests_multiplier: float = 1.5

    def load_of(self, pod: Pod) -> tuple[int, int]:
        return self._pod_millicores(pod), effective_request(pod, "memory")

    def scores(self, pod: Pod, demand: Demand, nodes: Candidates) -> Floats:
        target = self.target_percent
        use = np.maximum(nodes.now[0], 0.0) + share(
            100.0 * self._pod_millicores(pod), nodes.capacity[0]
        )
        rising = target + (100 - target) * use / target
        falling = target * np.maximum(100 - use, 0.0) / ((100 - target) or 1)
        return rounded(np.where(use <= target, rising, falling))

    def _pod_millicores(self, pod: Pod) -> int:
        containers = sum(map(self._container_millicores, pod.spec.containers))
        return containers + declared(pod.spec.overhead, "cpu")

    def _container_millicores(self, container: Container) -> int:
        resources = container.resources
        if "cpu" in resources.limits:
            return declared(resources.limits, "cpu")
        if "cpu" in resources.requests:
            return math.floor(declared(resources.requests, "cpu") * self.requests_multiplier + 0.5)
        return self.default_millicores
