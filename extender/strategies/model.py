"""What a strategy is given, and what it gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kube.objects import Pod

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]


class Demand(Struct, frozen=True, gc=False):
    """What a pod asks for. Pairs are millicores and bytes."""

    requests: tuple[int, int]
    limits: tuple[int, int]  # Raised to at least the requests.
    load: tuple[int, int]  # What it is taken to add to the node's use.
    is_batch: bool


@dataclass(frozen=True)
class Candidates:
    """The nodes of one request. Arrays have the shape (2, nodes): CPU, then memory."""

    names: list[str]
    # Where each node is in the extender's table, for strategies that remember something of it.
    # A row can go to another node later. Nodes that are not known share row 0.
    rows: Rows
    capacity: Floats  # Millicores and bytes, like the next three. 0 for a node that is not known.
    allocatable: Floats
    requests: Floats  # Of the pods that are there or on their way, without this one.
    limits: Floats
    # Percent of capacity, NaN without a fresh reading. The first two include the pods that were
    # placed since it.
    now: Floats
    mean: Floats
    deviation: Floats


class Strategy(ABC):
    def load_of(self, pod: Pod) -> tuple[int, int] | None:
        """Returns what a pod is taken to add, if not `Demand.load`. Any thread may call it."""
        return None

    @abstractmethod
    def scores(self, pod: Pod, demand: Demand, nodes: Candidates) -> Floats:
        """Scores each node from 0 to 100, the best highest, or NaN if it cannot be judged."""
