"""The demo's verdict on a day's latencies."""

import pytest

from bench import day


def lived(bad_seconds):
    seconds = [[40_000] * 100] * bad_seconds + [[2000] * 100] * (9 - bad_seconds)
    counts = dict.fromkeys(("rollout_refusals", "completed_jobs", "cpu_evictions", "evictions"), 0)
    return counts | {"phases": {"night": {"latencies_us": seconds}}, "busy_percent": 99}


@pytest.mark.parametrize(
    ("with_no_agent", "under_fill", "missed"), [(0, 0, 0), (1, 1, 0), (0, 1, 1)]
)
def test_a_tail_that_only_pumice_has_misses_although_the_usual_second_is_good(
    with_no_agent, under_fill, missed
):
    days = {day.SOLO: lived(0), day.NO_AGENT: lived(with_no_agent), day.FILL: lived(under_fill)}
    figures = day.figures_of(day.FILL, days)
    assert sum(not each.met for each in figures) == missed
