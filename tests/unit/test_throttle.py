import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.policy.cgroup.shares import Claim, split
from agent.policy.options import Options
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED
from tests.unit.builders import BATCH_CPU, FakeClockNode, batch_pod, config, container, pod
from tests.unit.host_node import HostNode

ON = config(cpuThrottlingConfig={"enable": True})


class Throttled(FakeClockNode):
    """BE pods use what they want, up to their cap. The node has 8 cores, so 80% is 6400m."""

    def __init__(self, demands, configuration=ON, pods=None):
        super().__init__(
            pods=pods or [pod(uid, "BE") for uid in demands], configuration=configuration
        )
        self.demands = demands

    @property
    def use(self):
        caps = self.state.throttle.caps
        return {uid: min(want, caps.get(uid, want)) for uid, want in self.demands.items()}

    def play(self, seconds, online):
        for _ in range(seconds):
            use = self.use
            batch = sum(use.values())
            self.run(1, online + batch, pods={u: {"cpu": m} for u, m in use.items()})
        return sum(self.use.values())


def test_batch_use_does_not_count_against_its_own_budget():
    assert Throttled({"a": 3000, "b": 5000}).play(5, online=2000) == 4400


def test_the_budget_falls_in_one_tick_and_rises_gradually_even_from_nothing():
    n = Throttled({"a": 8000})
    n.play(2, online=0)
    assert n.play(1, online=5400) == 1000
    assert n.play(1, online=0) == 1100
    assert n.play(1, online=6400) == 20
    assert 20 < n.play(2, online=0) < 200
    assert n.play(40, online=0) > 6200


def test_uneven_demand_is_met_and_the_rest_goes_to_the_hungry():
    n = Throttled({f"p{i}": 30 * i for i in range(16)} | dict.fromkeys("wxyz", 8000))
    assert 0.9 * 5400 <= n.play(15, online=1000) <= 5400
    assert all(n.use[f"p{i}"] == 30 * i for i in range(10))
    n.demands["p0"] = 8000
    n.play(3, online=1000)
    assert n.use["p0"] == pytest.approx(n.use["w"], rel=0.05)


def test_what_pods_that_work_in_bursts_leave_is_lent_to_the_others():
    n = Throttled({"hungry": 8000})
    n.pods += [pod(f"p{i}", "BE") for i in range(4)]
    used = []
    for second in range(60):
        n.demands |= {f"p{i}": 600 if (second + i) % 4 < 2 else 0 for i in range(4)}
        used.append(n.play(1, online=1000))
    assert 0.9 * 5400 < sum(used[20:]) / 40 <= 5400


def test_hungry_pods_share_by_their_requests():
    def requesting(uid, millicores):
        return pod(uid, "BE", containers=[container(requests={BATCH_CPU: millicores})])

    n = Throttled({"a": 8000, "b": 8000}, pods=[requesting("a", "3000"), requesting("b", "1000")])
    n.play(3, online=2400)
    assert n.use == {"a": 3000, "b": 1000}


def test_only_be_pods_are_capped_and_not_once_they_terminate():
    leaving = pod("leaving", "BE", metadata={"deletionTimestamp": "now"})
    n = Throttled({"a": 8000, "leaving": 1000}, pods=[pod("a", "BE"), leaving, pod("best-effort")])
    n.play(3, online=2400)
    assert n.state.throttle.caps == {"a": 3000}


def test_ripples_in_online_use_rewrite_no_quota_of_resting_pods():
    n = Throttled({"a": 0, "b": 5})
    n.play(5, online=1100)
    caps = n.state.throttle.caps
    for online in (1000, 1100, 900, 1120):
        n.play(3, online)
    assert n.state.throttle.caps == caps


def test_a_failed_reading_keeps_the_caps():
    n = Throttled({"a": 8000})
    n.play(2, online=6000)
    n.run(5, cpu=None)
    assert n.state.throttle.caps == {"a": 400}


def test_throttled_batch_load_never_evicts_but_online_load_does():
    n = Throttled({"a": 8000})
    n.play(300, online=2000)
    assert not n.orders
    n.play(70, online=6500)
    assert n.orders and n.view.tainted
    n.play(11, online=2400)
    assert not n.view.tainted


claims = st.builds(
    Claim,
    weight=st.integers(1, 5000),
    demand=st.just(math.inf) | st.integers(0, 9000),
    limit=st.just(math.inf) | st.integers(1, 9000),
)


@settings(derandomize=True, max_examples=200)
@given(st.integers(0, 20000), st.dictionaries(st.text("abcdef", max_size=2), claims, min_size=1))
def test_a_split_spends_the_budget_and_no_more(budget, wanted):
    given_out = split(budget, wanted)
    most = min(budget, sum(claim.limit for claim in wanted.values()))
    assert most - len(wanted) <= sum(given_out.values()) <= most
    assert all(0 <= given_out[uid] <= claim.limit for uid, claim in wanted.items())


POD = "kubepods/burstable/podab"


def busy_node(kernel, workload, *containers):
    """Online pods leave 400m."""
    kernel.make(*(f"{POD}/{each}" for each in containers))
    host = HostNode(kernel, [workload])
    host.config = ON
    return host


def tick_with_online_use(host, kernel, count):
    for _ in range(count):
        kernel.set_use("kubepods", cpu_s=6 * host.now)
        assert host.tick() == []


def test_a_pod_comes_below_its_batch_limit_and_returns_to_it_after_a_crash(kernel):
    workload = pod("ab", "BE", containers=[container("c1", limits={BATCH_CPU: "2000"})])
    host = busy_node(kernel, workload, "c1")
    tick_with_online_use(host, kernel, 3)
    assert host.value(POD, Knob.QUOTA) == 40000 and host.writes("failed") == 0
    host.restart()
    host.config = config()
    host.tick()
    assert [host.value(each, Knob.QUOTA) for each in (POD, f"{POD}/c1")] == [200000, 200000]
    host.options = Options(supported=frozenset())
    host.tick()
    assert host.value(POD, Knob.QUOTA) == UNLIMITED


def test_a_container_with_a_native_limit_can_restart_while_it_is_throttled(kernel):
    containers = [container("c1", limits={"cpu": "3"}), container("c2", limits={"cpu": "1"})]
    host = busy_node(kernel, pod("ab", "BE", containers=containers), "c1", "c2")
    native = {POD: 400000, f"{POD}/c1": 300000, f"{POD}/c2": 100000}
    for directory, quota_us in native.items():
        kernel.write_text(kernel.path(directory, kernel.quota_file), str(quota_us))
    tick_with_online_use(host, kernel, 3)
    whole, *parts = (host.value(directory, Knob.QUOTA) for directory in native)
    assert min(whole, sum(parts)) == 40000
    host.set(f"{POD}/c1", Knob.QUOTA, 300000)
    host.config = config()
    host.tick()
    assert {directory: host.value(directory, Knob.QUOTA) for directory in native} == native


def test_a_cap_above_the_pods_own_limit_changes_nothing():
    n = Throttled({"p": 8000}, pods=[batch_pod(millicores=500)])
    assert n.play(3, online=0) == 500


def test_a_throttle_that_a_lost_ledger_left_is_not_taken_for_the_original(kernel):
    host = busy_node(kernel, pod("ab", "BE"), "c1")
    kernel.write_text(kernel.path(POD, kernel.quota_file), "1000")
    tick_with_online_use(host, kernel, 3)
    host.config = config()
    host.tick()
    assert host.value(POD, Knob.QUOTA) == UNLIMITED


def test_the_level_decides_who_is_capped_and_not_the_kubernetes_class():
    requests = [container(requests={"cpu": "500m"})]
    burstable = pod("a", "BE", containers=requests, status={"qosClass": "Burstable"})
    n = Throttled({"a": 8000}, pods=[burstable, pod("b", status={"qosClass": "BestEffort"})])
    n.play(3, online=2000)
    assert n.state.throttle.caps == {"a": 4400}
