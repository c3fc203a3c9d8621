"""Adds up a simulation as it goes."""

from agent.tools.simulate.model import Outcome, Point, Scenario

_POINTS = 2000


class Tally:
    def __init__(self, scenario: Scenario, total_s: float) -> None:
        self._scenario = scenario
        self._point_s = total_s / _POINTS
        self.completed_jobs = 0
        self._lost_job_s = 0.0
        self._timeline: list[Point] = []
        self._seconds: list[float] = []  # That each point covers.
        # Of the point that is still open.
        self._opened_at = self._open_s = self._online = self._batch = self._offer = 0.0
        self._evictions = 0

    def spend(
        self, time_s: float, duration_s: float, online: float, batch: float, offer: float
    ) -> None:
        """A stretch with these percents of the node's CPU."""
        if self._open_s >= self._point_s:
            self._end_point()
        if not self._open_s:
            self._opened_at = time_s
        self._open_s += duration_s
        self._online += online * duration_s
        self._batch += batch * duration_s
        self._offer += offer * duration_s

    def evict(self, done_s: float) -> None:
        self._evictions += 1
        self._lost_job_s += done_s

    def outcome(self) -> Outcome:
        self._end_point()
        scenario, total_s = self._scenario, sum(self._seconds)
        core_hours_per_job_s = scenario.cores * scenario.job_percent / 100 / 3600
        weighted = list(zip(self._timeline, self._seconds, strict=True))
        return Outcome(
            completed_core_hours=self.completed_jobs * scenario.job_s * core_hours_per_job_s,
            completed_jobs=self.completed_jobs,
            evictions=sum(point.evictions for point in self._timeline),
            lost_core_hours=self._lost_job_s * core_hours_per_job_s,
            online_percent=sum(point.online_percent * s for point, s in weighted) / total_s,
            batch_percent=sum(point.batch_percent * s for point, s in weighted) / total_s,
            simulated_s=total_s,
            timeline=self._timeline,
        )

    def _end_point(self) -> None:
        means = (each / self._open_s for each in (self._online, self._batch, self._offer))
        online, batch, offer = means
        self._timeline.append(Point(self._opened_at, online, batch, offer, self._evictions))
        self._seconds.append(self._open_s)
        self._open_s = self._online = self._batch = self._offer = 0.0
        self._evictions = 0
