"""What a simulation takes and gives."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple

from agent.config.sections import Config
from ctl.simulate.events import Change, Rates
from ctl.simulate.wait_budget import Host

# A pause of more than this many usual steps is a gap in the recording.
_GAP_FROM_STEPS = 12
_DEFAULTS, _NOTHING_HAPPENS = Config(), Rates()
_MONTH_H = 730
_SERVICES = 8  # On each node.
WAIT, DEMAND = "wait", "demand"  # These can bound the gain, like "cpu" and "memory".
RAISED_BY_PERCENT = 10  # Of the node. The gain from offering so much more is estimated.


class Span(NamedTuple):
    """A stretch of constant online use."""

    time_s: float
    duration_s: float
    cpu_percent: float
    memory_percent: float | None


@dataclass(frozen=True)
class Trace:
    times_s: Sequence[float]  # Unix time, strictly ascending, at least two.
    cpu_percent: Sequence[float]  # Of the node.
    memory_percent: Sequence[float] | None = None

    def spans(self) -> list[Span]:
        """Holds each value until the next, or for a usual step at the end and before a gap."""
        steps_s = [later - earlier for earlier, later in pairwise(self.times_s)]
        usual_s = statistics.median(steps_s)
        durations_s = [s if s <= usual_s * _GAP_FROM_STEPS else usual_s for s in steps_s]
        memory: Sequence[float | None] = self.memory_percent or [None] * len(self.times_s)
        return list(map(Span, self.times_s, [*durations_s, usual_s], self.cpu_percent, memory))

    def holding(self, mean_percent: float) -> "Trace":
        """With memory use shifted to that mean. A trace that has no memory holds it throughout."""
        recorded = self.memory_percent or [0.0] * len(self.times_s)
        shift = mean_percent - statistics.fmean(recorded)
        shifted = [min(100, max(0, each + shift)) for each in recorded]
        return Trace(self.times_s, self.cpu_percent, shifted)


class Node(NamedTuple):
    name: str
    trace: Trace
    cores: int | None = None  # If its source says so.


def _defaults(_: float) -> Config:
    return _DEFAULTS


@dataclass(frozen=True)
class Scenario:
    """The node, what happens to it, and its batch jobs."""

    cores: int = 8
    job_percent: float = 5
    job_s: float | None = 3600  # None is the real mix of lengths.
    job_memory_percent: float | None = None  # None is as `job_percent`.
    config_at: Callable[[float], Config] = _defaults  # By Unix time.
    # From the replay's length and a seed.
    changes: Callable[[float, float], Sequence[Change]] = _NOTHING_HAPPENS
    spike_percent: float = 0  # Of the node's memory.
    rolled_out_percent: float = 100 / _SERVICES  # Of the services' memory, in each rollout.
    host: Host | None = None  # With none, services' waits cost batch work no core.
    demand_percent: float = math.inf  # The CPU that there is batch work for, on average.

    @property
    def memory_percent_of_job(self) -> float:
        return self.job_percent if self.job_memory_percent is None else self.job_memory_percent


class Asked(NamedTuple):
    """What the user has said of their whole fleet."""

    batch_cores: float | None = None
    node_price: float | None = None  # For an hour.

    def saving_per_month(self, freed_nodes: float) -> float | None:
        return None if self.node_price is None else freed_nodes * self.node_price * _MONTH_H


class Point(NamedTuple):
    """Means over the time until the next point, and the evictions in it."""

    time_s: float
    online_percent: float
    batch_percent: float
    online_memory_percent: float
    batch_memory_percent: float
    evictions: int


@dataclass(frozen=True)
class Outcome:
    """The result of one node or, since every figure can be added up, of many."""

    completed_core_hours: float
    completed_jobs: int
    evictions: int
    lost_core_hours: float
    online_core_hours: float
    batch_core_hours: float
    node_core_hours: float
    nodes_worth: float  # So many such nodes, fully busy, would complete the same work.
    freed_nodes: float  # So many would hold that work, by its CPU or by its memory.
    simulated_s: float  # Without the trace's gaps.
    # By bound: for how long it admitted the fewest jobs, and what raising it would gain.
    bound_s: Mapping[str, float]
    gain_core_hours: Mapping[str, float]
    timeline: list[Point]

    @property
    def online_percent(self) -> float:
        return 100 * self.online_core_hours / self.node_core_hours

    @property
    def batch_percent(self) -> float:
        return 100 * self.batch_core_hours / self.node_core_hours

    @property
    def idle_core_hours(self) -> float:
        return max(0, self.node_core_hours - self.online_core_hours)

    @property
    def completed_percent_of_idle(self) -> float:
        return 100 * self.completed_core_hours / self.idle_core_hours if self.idle_core_hours else 0

    @property
    def bound(self) -> str | None:
        return max(self.bound_s, key=self.bound_s.__getitem__, default=None)

    def percent_bound_by(self, resource: str) -> float:
        return 100 * self.bound_s[resource] / self.simulated_s


def summed(outcomes: Sequence[Outcome]) -> Outcome:
    if len(outcomes) == 1:
        return outcomes[0]

    def total(name: str) -> Any:
        parts = [getattr(each, name) for each in outcomes]
        if not isinstance(parts[0], Mapping):
            return sum(parts)
        by_resource = Counter[str]()
        for part in parts:
            by_resource.update(part)
        return by_resource

    figures = {each.name: total(each.name) for each in fields(Outcome) if each.name != "timeline"}
    return Outcome(**figures, timeline=[])
