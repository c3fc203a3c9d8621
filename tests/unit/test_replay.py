"""The simulation's engine."""

import math
import random

import pytest

from agent.policy.options import Options
from ctl.simulate.model import Scenario, Trace
from ctl.simulate.oracle import oracle
from ctl.simulate.replay import replay
from tests.unit.builders import config

PEAK = Options(policy="peak")


def trace(cpu, memory=None):
    return Trace([300.0 * step for step in range(len(cpu))], cpu, memory)


def under(**sections):
    fixed = config(**sections)
    return Scenario(config_at=lambda _: fixed)


def test_on_an_idle_node_extend_settles_far_below_peak_and_the_oracle():
    idle = trace([0.0] * 288)
    # extend: 12 jobs at once on the first offer of 60%, and then 7, as 35% <= 0.6 * (100% - 35%).
    extend, peak, best = (
        replay(idle, Scenario(), Options()),
        replay(idle, Scenario(), PEAK),
        oracle(idle, Scenario()),
    )
    assert extend.timeline[-1].batch_percent == pytest.approx(37.5, abs=2.6)
    assert peak.timeline[-1].batch_percent == pytest.approx(75)
    assert best.completed_jobs == 15 * 24
    assert best.completed_core_hours == pytest.approx(15 * 24 * 0.4)
    assert extend.completed_jobs < peak.completed_jobs <= best.completed_jobs
    assert extend.evictions == peak.evictions == 0


def test_peak_follows_a_daily_cycle_and_completes_more_than_extend():
    days = trace([10 + 40 * max(0, math.sin(step / 288 * math.tau)) for step in range(3 * 288)])
    extend, peak = replay(days, Scenario(), Options()), replay(days, Scenario(), PEAK)
    assert peak.completed_jobs > 1.3 * extend.completed_jobs
    assert peak.evictions == 0


def test_an_evicted_jobs_work_is_lost_and_the_oracle_never_starts_it():
    spiky = trace([0.0] * 6 + [100.0] * 2 + [0.0] * 4)
    outcome = replay(spiky, Scenario(), Options())
    assert (outcome.completed_jobs, outcome.evictions) == (0, 12)
    assert outcome.lost_core_hours == pytest.approx(12 * 0.4 * 0.5)
    assert outcome.online_percent == pytest.approx(100 / 6)
    assert oracle(spiky, Scenario()).batch_percent == 0


def test_evictions_keep_to_the_agents_rate_limit():
    # The spike lasts five minutes, of which the first is needed to see it.
    spiky = trace([0.0] * 6 + [100.0] + [0.0] * 4)
    assert replay(spiky, Scenario(), Options()).evictions == 12
    assert 3 <= replay(spiky, Scenario(), Options(max_evictions_per_minute=1)).evictions <= 5


def test_a_memory_shortage_evicts_with_no_watermark_and_no_rate_limit():
    filling = trace([0.0] * 8, [0.0] * 6 + [99.0] + [0.0])
    slow_path_off = {"evictingMemoryHighWatermark": 200}
    options = Options(max_evictions_per_minute=1)
    assert replay(filling, under(evictingConfig=slow_path_off), options).evictions == 12
    no_reserve = under(evictingConfig=slow_path_off, memoryQosConfig={"reservePercent": 0})
    assert replay(filling, no_reserve, options).evictions == 0


def test_memory_bounds_the_jobs_only_when_the_trace_has_it():
    cpu = [0.0] * 288
    assert replay(trace(cpu, [40.0] * 288), Scenario(), PEAK).timeline[
        -1
    ].batch_percent == pytest.approx(15)
    assert oracle(trace(cpu, [40.0] * 288), Scenario()).completed_jobs == 3 * 24


def test_with_throttling_jobs_slow_down_instead_of_going():
    step = trace([0.0] * 6 + [60.0] * 42)
    throttled = replay(step, under(cpuThrottlingConfig={"enable": True}), Options())
    assert throttled.evictions == 0 < replay(step, Scenario(), Options()).evictions
    assert throttled.completed_jobs >= 12
    assert max(point.batch_percent for point in throttled.timeline if point.time_s > 2000) < 21


@pytest.mark.parametrize(
    "sections",
    [
        {"modeConfig": {"pause": True}},
        {"modeConfig": {"dryRun": True}},
        {"overSubscriptionConfig": {"enable": False}},
    ],
)
def test_a_node_that_offers_nothing_does_no_work(sections):
    assert replay(trace([0.0] * 24), under(**sections), Options()).batch_percent == 0


def test_a_gap_in_the_recording_is_left_out():
    gappy = Trace([0, 300, 600, 900, 10**7, 10**7 + 300], [0.0] * 6)
    assert replay(gappy, Scenario(), Options()).simulated_s == pytest.approx(1800)


@pytest.mark.parametrize("options", [Options(), PEAK], ids=["extend", "peak"])
@pytest.mark.parametrize("step_s", [300, 60])
def test_skipping_ticks_without_pressure_hardly_changes_the_result(options, step_s):
    dice = random.Random(7)
    times_s = range(0, 50 * 3600, step_s)
    noisy = Trace(times_s, [dice.uniform(5, 15) + 50 * (dice.random() < 0.005) for _ in times_s])
    quick, full = (replay(noisy, Scenario(), options, every_tick=each) for each in (False, True))
    assert quick.completed_jobs == pytest.approx(full.completed_jobs, rel=0.05)
    assert quick.evictions == pytest.approx(full.evictions, abs=3)
    assert full.completed_jobs > 100
