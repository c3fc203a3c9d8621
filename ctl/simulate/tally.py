"""Adds up a simulation as it goes."""

from collections import defaultdict
from collections.abc import Mapping

from agent.model.names import CPU, MEMORY
from ctl.simulate.model import RAISED_BY_PERCENT, Outcome, Point, Scenario, Span

_POINTS = 2000


class Tally:
    def __init__(self, scenario: Scenario, total_s: float) -> None:
        self._scenario = scenario
        self._point_s = total_s / _POINTS
        self._sizes = {CPU: scenario.job_percent, MEMORY: scenario.memory_percent_of_job}
        self._completed_jobs = 0
        self._completed_job_s = self._lost_job_s = 0.0
        self._bound_s: dict[str, float] = defaultdict(float)
        self._gain_percent_s: dict[str, float] = defaultdict(float)
        self._timeline: list[Point] = []
        self._seconds: list[float] = []  # That each point covers.
        # Of the point that is still open.
        self._opened_at = self._open_s = self._online = self._batch = 0.0
        self._online_memory = self._batch_memory = 0.0
        self._evictions = 0

    def spend(self, time_s: float, duration_s: float, span: Span, jobs: int, batch: float) -> None:
        """Counts a stretch with so many jobs, which use `batch` percent of the node's CPU."""
        if self._open_s >= self._point_s:
            self._end_point()
        if not self._open_s:
            self._opened_at = time_s
        self._open_s += duration_s
        self._online += span.cpu_percent * duration_s
        self._batch += batch * duration_s
        if span.memory_percent is not None:
            self._online_memory += span.memory_percent * duration_s
            self._batch_memory += jobs * self._sizes[MEMORY] * duration_s

    def note_bound(
        self, duration_s: float, span: Span, fits: Mapping[str, int], batch: float
    ) -> None:
        """Notes what the bound is. `fits` is how many jobs each one admits."""
        bound = min(fits, key=fits.__getitem__, default=CPU)
        more = RAISED_BY_PERCENT / self._sizes.get(bound, self._sizes[CPU])
        others = [count for each, count in fits.items() if each != bound]
        raised = min([*others, fits.get(bound, 0) + more])
        gain = min(100 - span.cpu_percent, raised * self._sizes[CPU]) - batch
        self._bound_s[bound] += duration_s
        self._gain_percent_s[bound] += max(0, gain) * duration_s

    def complete(self, length_s: float) -> None:
        self._completed_jobs += 1
        self._completed_job_s += length_s

    def evict(self, done_s: float) -> None:
        self._evictions += 1
        self._lost_job_s += done_s

    def outcome(self) -> Outcome:
        self._end_point()
        scenario, total_s = self._scenario, sum(self._seconds)
        core_hours_per_percent_s = scenario.cores / 100 / 3600
        core_hours_per_job_s = scenario.job_percent * core_hours_per_percent_s
        weighted = list(zip(self._timeline, self._seconds, strict=True))
        online = sum(point.online_percent * s for point, s in weighted)
        batch = sum(point.batch_percent * s for point, s in weighted)
        return Outcome(
            completed_core_hours=self._completed_job_s * core_hours_per_job_s,
            completed_jobs=self._completed_jobs,
            evictions=sum(point.evictions for point in self._timeline),
            lost_core_hours=self._lost_job_s * core_hours_per_job_s,
            online_core_hours=online * core_hours_per_percent_s,
            batch_core_hours=batch * core_hours_per_percent_s,
            node_core_hours=100 * total_s * core_hours_per_percent_s,
            nodes_worth=self._completed_job_s * scenario.job_percent / 100 / total_s,
            freed_nodes=self._completed_job_s * max(self._sizes.values()) / 100 / total_s,
            simulated_s=total_s,
            bound_s=dict(self._bound_s),
            gain_core_hours={
                r: each * core_hours_per_percent_s for r, each in self._gain_percent_s.items()
            },
            timeline=self._timeline,
        )

    def _end_point(self) -> None:
        sums = self._online, self._batch, self._online_memory, self._batch_memory
        means = (each / self._open_s for each in sums)
        self._timeline.append(Point._make((self._opened_at, *means, self._evictions)))
        self._seconds.append(self._open_s)
        self._open_s = self._online = self._batch = 0.0
        self._online_memory = self._batch_memory = 0.0
        self._evictions = 0
