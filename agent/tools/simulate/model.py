"""What a simulation takes and gives."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from agent.config.sections import Config

# A pause of more than this many usual steps is a gap in the recording.
_GAP_FROM_STEPS = 12
_DEFAULTS = Config()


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
        """Each value holds until the next. The last, and one before a gap, for a usual step."""
        steps_s = [later - earlier for earlier, later in pairwise(self.times_s)]
        usual_s = statistics.median(steps_s)
        durations_s = [s if s <= usual_s * _GAP_FROM_STEPS else usual_s for s in steps_s]
        memory: Sequence[float | None] = self.memory_percent or [None] * len(self.times_s)
        return list(map(Span, self.times_s, [*durations_s, usual_s], self.cpu_percent, memory))


@dataclass(frozen=True)
class Scenario:
    """The node, and the jobs of the endless queue."""

    cores: int = 8
    job_percent: float = 5
    job_s: float = 3600
    job_memory_percent: float | None = None  # None is as `job_percent`.
    config_at: Callable[[float], Config] = lambda _: _DEFAULTS  # By Unix time.

    @property
    def memory_percent_of_job(self) -> float:
        return self.job_percent if self.job_memory_percent is None else self.job_memory_percent


class Point(NamedTuple):
    """Means over the time until the next point, and the evictions in it."""

    time_s: float
    online_percent: float
    batch_percent: float
    offer_percent: float
    evictions: int


@dataclass(frozen=True)
class Outcome:
    completed_core_hours: float
    completed_jobs: int
    evictions: int
    lost_core_hours: float
    online_percent: float  # Mean CPU use, like the next.
    batch_percent: float
    simulated_s: float  # Without the trace's gaps.
    timeline: list[Point]
