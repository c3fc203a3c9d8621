"""A scheduler that knows the future: it starts every job that would finish under the watermarks."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from itertools import accumulate

from ctl.simulate import lengths
from ctl.simulate.model import Outcome, Scenario, Span, Trace
from ctl.simulate.tally import Tally


def oracle(trace: Trace, scenario: Scenario) -> Outcome:
    spans = trace.spans()
    ends_s = list(accumulate(span.duration_s for span in spans))
    rooms = [_room(span, scenario) for span in spans]
    tally, now = Tally(scenario, ends_s[-1]), 0.0
    job_s = scenario.job_s or lengths.MIX_MEAN_S
    finishes: deque[float] = deque()
    for span, end_s, room in zip(spans, ends_s, rooms, strict=True):
        while now < end_s:
            while len(finishes) < room and _fits(now, job_s, finishes, ends_s, rooms):
                finishes.append(now + job_s)
            until = min(end_s, finishes[0] if finishes else math.inf)
            batch = len(finishes) * scenario.job_percent
            time_s = span.time_s + span.duration_s - (end_s - now)
            tally.spend(time_s, until - now, span, len(finishes), batch)
            now = until
            while finishes and finishes[0] <= now:
                finishes.popleft()
                tally.complete(job_s)
    return tally.outcome()


def _room(span: Span, scenario: Scenario) -> int:
    """Returns how many jobs keep the node under its high watermarks."""
    evicting = scenario.config_at(span.time_s).evicting
    jobs = (min(evicting.cpu_high, 100) - span.cpu_percent) / scenario.job_percent
    jobs = min(jobs, scenario.demand_percent / scenario.job_percent + 1)
    job_memory = scenario.memory_percent_of_job
    if span.memory_percent is not None and job_memory:
        jobs = min(jobs, (min(evicting.memory_high, 100) - span.memory_percent) / job_memory)
    return max(0, math.ceil(jobs) - 1)


def _fits(
    now: float, job_s: float, finishes: deque[float], ends_s: list[float], rooms: list[int]
) -> bool:
    """Says whether one more job has room for all of its time, as the running ones finish."""
    first, last = bisect_right(ends_s, now), bisect_left(ends_s, now + job_s)
    if last == len(ends_s):
        return False
    running = len(finishes)
    return all(
        running - bisect_right(finishes, ends_s[index - 1]) < rooms[index]
        for index in range(first + 1, last + 1)
        if running >= rooms[index]
    )
