import json
import math
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from extender.strategies import low_risk
from extender.strategies.beta import beta_cdf
from extender.strategies.least_loaded import LeastLoaded
from extender.strategies.load_variation import LoadVariationRiskBalancing
from extender.strategies.low_risk import LowRiskOverCommitment
from extender.strategies.model import Candidates, Demand
from extender.strategies.peaks import Peaks, PowerModel, normalised
from extender.strategies.target_load_packing import TargetLoadPacking
from kube.objects import Container, Pod, PodSpec, Resources

pytestmark = pytest.mark.filterwarnings("error")

CASES = json.loads(Path(__file__).with_name("vectors.json").read_text())["cases"]
NAN = math.nan
MODEL = PowerModel(470, -90, -0.07)
POD = Pod()


def vectors(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    assert cases
    rows = [pytest.param(case["input"], case["expected"], id=case["id"]) for case in cases]
    return pytest.mark.parametrize(("given", "expected"), rows)


def nodes(count=1, **given):
    """A value is for both resources; a pair is (CPU, memory), each for all nodes or for each."""
    values = {"capacity": 1000, "allocatable": 1000, "requests": 0, "limits": 0, "deviation": 0}
    values |= {"now": None, "mean": None} | given
    arrays = {}
    for name, value in values.items():
        pair = value if isinstance(value, tuple) else (value, value)
        arrays[name] = np.array([np.broadcast_to(np.array(v, float), count) for v in pair])
    return Candidates([f"n{i}" for i in range(count)], np.arange(1, count + 1), **arrays)


def demand(requests=(100, 100), limits=None):
    return Demand(requests, limits or requests, requests, False)


def container(request_millicores=None, limit_millicores=None):
    def cpu(millicores):
        return {} if millicores is None else {"cpu": f"{millicores}m"}

    return Container(resources=Resources(cpu(request_millicores), cpu(limit_millicores)))


def every_strategy(count):
    return [
        LeastLoaded(),
        TargetLoadPacking(),
        TargetLoadPacking(100),
        LoadVariationRiskBalancing(),
        LoadVariationRiskBalancing(2, 0),
        LowRiskOverCommitment(),
        Peaks({f"n{i}": MODEL for i in range(count)}),
    ]


def assert_score(scores, expected, has_metrics=True):
    """Upstream's 0 for a node without metrics is NaN here."""
    assert has_metrics or expected == 0
    np.testing.assert_allclose(scores, [expected if has_metrics else NAN], atol=1e-6, rtol=0)


@vectors("target_load_packing")
def test_target_load_packing_vectors(given, expected):
    capacity, used = given["cpu_capacity_millicores"], given["cpu_used_percent"]
    now = None if used is None else used + 100 * given["recently_bound_millicores"] / capacity
    pod = Pod(spec=PodSpec([container(**each) for each in given["containers"]]))
    strategy = TargetLoadPacking(given["target_utilization"])
    scores = strategy.scores(pod, demand(), nodes(capacity=capacity, allocatable=1, now=now))
    assert_score(scores, expected["score"], used is not None)


@vectors("load_variation_risk_balancing")
def test_load_variation_vectors(given, expected):
    def both(key, absent=None):
        return tuple((given[name] or {}).get(key, absent) for name in ("cpu", "memory"))

    node = nodes(
        allocatable=both("allocatable", 1), mean=both("avg_percent"), deviation=both("std_percent")
    )
    strategy = LoadVariationRiskBalancing(given["margin"], given["sensitivity"])
    scores = strategy.scores(POD, demand(both("pod_request", 0)), node)
    assert_score(scores, expected["score"], given["cpu"] is not None)


@vectors("low_risk_resource_risk")
def test_low_risk_vectors(given, expected):
    node = nodes(
        allocatable=given["allocatable"],
        requests=given["requests_without_pod"],
        limits=given["limits_without_pod"],
        mean=given["avg_percent"],
        deviation=given["std_percent"],
    )
    request, limit = (
        given[f"{k}_with_pod"] - given[f"{k}_without_pod"] for k in ("requests", "limits")
    )
    asked = demand((request, request), (limit, limit))
    weight = given["risk_limit_weight"]
    strategy = LowRiskOverCommitment(given["smoothing_window_size"], weight, weight)
    assert strategy.risks(asked, node) == pytest.approx(expected["risk"], abs=1e-6)
    assert_score(strategy.scores(POD, asked, node), math.floor(100.5 - 100 * expected["risk"]))


@vectors("beta_cdf")
def test_beta_vectors(given, expected):
    arguments = (np.array([given[key]], float) for key in ("alpha", "beta", "x"))
    assert_score(beta_cdf(*arguments), expected["probability"])


@vectors("peaks_power_increase")
def test_peaks_power_vectors(given, expected):
    strategy = Peaks({"n0": PowerModel(given["k0"], given["k1"], given["k2"])})
    node = nodes(capacity=given["cpu_capacity_millicores"], now=given["cpu_used_percent"])
    increases = strategy.power_increases(demand((given["pod_request_millicores"], 0)), node)
    assert_score(increases, expected["power_increase"], given["cpu_used_percent"] is not None)


@vectors("peaks_normalise")
def test_peaks_normalising_vectors(given, expected):
    assert normalised(np.array(given["raw"], float)).tolist() == expected["scores"]


def test_least_loaded_goes_by_whole_percent_of_cpu_and_then_by_memory():
    cpu = [0, 10.9, 10.1, 10.5, 11, 0.29 * 100, 29, 100, 250]
    memory = [0, 20, 90, None, 0, 50, 60, 0, 300]
    scores = LeastLoaded().scores(POD, demand(), nodes(9, now=(cpu, memory)))
    assert (np.diff(scores) < 0).all()
    assert (scores[0], scores[-1]) == (100, 0)
    assert scores[5] - scores[6] < 0.2


def test_packing_predicts_from_limit_then_request_then_default():
    containers = [container(100, 400), container(101), Container()]
    init = Container(resources=Resources({"cpu": "64", "memory": "1Ki"}))
    pod = Pod(spec=PodSpec(containers, [init], overhead={"cpu": "10m", "memory": "1"}))
    assert TargetLoadPacking(40, 7, 2.5).load_of(pod) == (400 + 253 + 7 + 10, 1025)


def test_peaks_ranks_worst_what_it_cannot_judge():
    strategy = Peaks({f"n{i}": MODEL for i in range(5)})
    scores = strategy.scores(POD, demand(), nodes(6, now=[10, 20, 70, 95, None, 10]))
    # Costs go as exp(-0.07 u): 0.497, 0.247 and 0.007, so the middle one is 48.9% of the way up.
    np.testing.assert_array_equal(scores, [0, 52, 100, NAN, NAN, NAN])


@pytest.mark.parametrize("strategy", [LoadVariationRiskBalancing(), LowRiskOverCommitment()])
def test_a_node_gains_nothing_by_a_missing_reading(strategy):
    some = strategy.scores(POD, demand(), nodes(3, mean=([50, None, 50], [50, 50, None])))
    assert np.isnan(some).tolist() == [False, True, True]
    no_memory = strategy.scores(POD, demand(), nodes(2, mean=([50, None], None)))
    assert np.isnan(no_memory).tolist() == [False, True]


def test_peaks_follows_a_row_that_goes_to_another_node():
    strategy = Peaks({"n0": MODEL, "n1": MODEL._replace(k1=-10)})
    first = nodes(2, now=10)
    for names, expected in (("n0 n1", [0, 100]), ("n1 n0", [100, 0]), ("n0 new", [100, NAN])):
        scores = strategy.scores(POD, demand(), replace(first, names=names.split()))
        np.testing.assert_array_equal(scores, expected)


def test_low_risk_has_no_view_on_a_pod_that_declares_nothing():
    scores = LowRiskOverCommitment().scores(POD, demand((0, 0)), nodes(2, mean=[10, None]))
    np.testing.assert_array_equal(scores, [0, NAN])


def test_low_risk_weighs_each_resource_by_itself():
    node = nodes(mean=0, requests=400, limits=1400)
    risks = LowRiskOverCommitment(5, 0.2, 1).risks(demand(), node)
    assert risks.ravel() == pytest.approx([0.1, 0.5])


def random_nodes(count, seed):
    random = np.random.default_rng(seed)

    def pick(*values):
        return tuple(random.choice(values, (2, count)))

    sizes, percents = (0, 1, 4000, 5000, 1e18, 2.0**63), (NAN, -5, 0, 1e-9, 0.01, 30, 100, 1e20)
    arrays = {key: pick(*sizes) for key in ("capacity", "allocatable", "requests", "limits")}
    return nodes(count, **arrays, **{key: pick(*percents) for key in ("now", "mean", "deviation")})


@pytest.mark.parametrize("count", [0, 1, 3000])
@pytest.mark.parametrize("asked", [0, 100, 2**64])
def test_odd_nodes_stay_in_range_without_a_warning(count, asked):
    candidates = random_nodes(count, seed=1)
    before = {name: np.copy(value) for name, value in vars(candidates).items()}
    for strategy in every_strategy(count):
        scores = strategy.scores(POD, demand((asked, asked)), candidates)
        assert scores.shape == (count,)
        assert not ((scores < 0) | (scores > 100)).any()
        assert np.isnan(
            scores[np.isnan(candidates.now[0]) & np.isnan(candidates.mean).all(0)]
        ).all()
    np.testing.assert_equal({k: np.array(v) for k, v in vars(candidates).items()}, before)


def test_a_huge_node_scores_like_one_that_the_pod_does_not_move():
    pod = Pod(spec=PodSpec([container(100, 100)]))
    huge = nodes(capacity=1e18, allocatable=1e18, now=20, mean=20)
    assert TargetLoadPacking().scores(pod, demand(), huge) == [70]
    assert LoadVariationRiskBalancing().scores(pod, demand(), huge) == [90]


def test_low_risk_works_out_again_only_what_changed(monkeypatch):
    def fresh(candidates):
        return LowRiskOverCommitment().risks(demand(), candidates)

    first = nodes(3, mean=[20, 40, None], deviation=5, requests=300, limits=2000)
    # Rows 1 and 2 change hands, and row 3 stays.
    second = replace(first, rows=np.array([2, 1, 3]))
    third = replace(second, requests=np.array([[300.0, 500, 300], [300, 300, 300]]))
    steps = [(each, fresh(each)) for each in (first, first, second, third)]
    sizes = []
    monkeypatch.setattr(
        low_risk, "beta_cdf", lambda a, b, x: sizes.append(len(x)) or beta_cdf(a, b, x)
    )
    strategy = LowRiskOverCommitment()
    for candidates, expected in steps:
        np.testing.assert_allclose(strategy.risks(demand(), candidates), expected)
    assert sizes == [8, 8, 2]


def test_remembering_changes_no_result():
    strategy = LowRiskOverCommitment()
    for seed, count in enumerate([5, 200, 200, 30, 900]):
        candidates = random_nodes(count, seed)
        candidates = replace(candidates, rows=candidates.rows // 2)  # Shared rows too.
        expected = LowRiskOverCommitment().risks(demand(), candidates)
        for _ in range(2):
            np.testing.assert_allclose(strategy.risks(demand(), candidates), expected, atol=1e-8)


def binomial_tail(a, b, x):
    """For whole parameters the CDF is the chance of at least `a` successes in `a + b - 1`."""
    n, (p, whole) = a + b - 1, x.as_integer_ratio()
    term = total = p**n
    for successes in range(n, a, -1):
        term = term * successes * (whole - p) // ((n - successes + 1) * p)
        total += term
    return float(Fraction(total, whole**n))


@pytest.mark.parametrize(
    ("a", "b"), [(1, 1), (2, 7), (40, 3), (300, 900), (4, 4000), (4999, 4999), (5001, 9000)]
)
def test_beta_agrees_with_exact_sums(a, b):
    mean = a / (a + b)
    spread = math.sqrt(mean * (1 - mean) / (a + b + 1))
    points = [Fraction(round((mean + z * spread) * 4096), 4096) for z in (-3, -1, 0, 0.5, 2)]
    points = [x for x in points if 0 < x < 1]
    expected = [binomial_tail(a, b, x) for x in points]
    found = beta_cdf(*np.broadcast_arrays(float(a), float(b), np.array(points, float)))
    assert found == pytest.approx(expected, abs=1e-6)


def test_beta_agrees_with_closed_forms_for_small_parameters():
    x = np.linspace(0, 1, 41)
    half, small, one = (np.full_like(x, value) for value in (0.5, 0.001, 1))
    assert beta_cdf(half, half, x) == pytest.approx(2 / np.pi * np.arcsin(np.sqrt(x)), abs=1e-8)
    assert beta_cdf(small, one, x) == pytest.approx(x**0.001, abs=1e-8)
