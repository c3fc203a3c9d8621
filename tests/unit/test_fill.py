"""The `fill` policy: its offer, its victims, its taint and starvation."""

import json
import time
from unittest.mock import patch

import pytest

from agent.model.snapshot import HostMemory, Snapshot, Usage
from agent.policy.cpu.back_off import BackOffState
from agent.policy.decide import outlook
from agent.policy.history import week
from agent.policy.options import Feature, Options
from agent.store.history import HistoryFile
from cgroups.knobs import Knob
from tests.unit.builders import (
    BATCH_CPU,
    BATCH_MEMORY,
    GIB,
    FakeClockNode,
    config,
    container,
    group,
    groups,
    pod,
    situation_of,
)

FILL = Options(policy="fill")
SIZE = 16 * GIB


def job(name, millicores=1000, memory=GIB, **fields):
    limits = {BATCH_CPU: str(millicores), BATCH_MEMORY: str(memory)}
    return pod(name, "BE", containers=[container(limits=limits)], **fields)


class Filled(FakeClockNode):
    def __init__(self, pods=(), **sections):
        super().__init__(pods=pods, configuration=config(**sections), options=FILL)
        self.was_tainted = False

    def live(self, seconds, cpu=0, memory=0, each=None, step_s=10, work_s=None, **usage_fields):
        """`memory` is online use in percent, and `each` has what the BE pods use."""
        each = each or {}
        online = {"cpu": cpu, "memory": SIZE * memory // 100}
        used = {r: online[r] + sum(one.get(r, 0) for one in each.values()) for r in online}
        for _ in range(seconds // step_s):
            usage = Usage(self.now, used, each, **usage_fields)
            self.decide(Snapshot(self.now, self.view, tuple(self.pods), usage, work_s=work_s))
            self.now += step_s - 1
            self.was_tainted |= self.view.tainted
        return self

    @property
    def memory_percent(self):
        return round(100 * self.view.capacity[BATCH_MEMORY] / SIZE)

    @property
    def victims(self):
        return [each.reference.name for each in self.orders[0][1].candidates] if self.orders else []


def test_all_cpu_that_online_work_typically_leaves_is_offered_at_once():
    assert Filled().live(10).offer == 8000
    node = Filled().live(3600, cpu=2000)
    assert node.offer == 6000
    assert node.live(60, cpu=8000).offer > 5300


def test_a_cpu_peak_brings_no_eviction_and_no_taint_whatever_the_watermarks():
    node = Filled([job("a", 4000)], evictingConfig={"evictingCPUHighWatermark": 50})
    node.live(1700, cpu=7990, each={"a": {"cpu": 10}}, runnable={"a"})
    assert not node.orders and not node.was_tainted


def test_only_a_pod_that_wants_cpu_and_has_long_got_none_is_evicted_and_kept_away():
    node = Filled([job("starved"), job("asleep"), job("fed")], fillConfig={"starvedSeconds": 300})
    each = {"starved": {"cpu": 5}, "asleep": {"cpu": 0}, "fed": {"cpu": 400}}
    load = {"cpu": 7500, "each": each, "runnable": {"starved", "fed"}}
    assert not node.live(290, **load).orders
    assert node.live(30, **load).victims == ["starved"] and node.plan.may_evict
    node.pods = []
    assert node.live(60, cpu=7000).offer == 0 and not node.was_tainted
    assert node.live(60, cpu=1000).offer > 0


def test_a_pod_that_starves_because_cores_are_taken_is_evicted_too():
    node = Filled([job("a")], fillConfig={"starvedSeconds": 300})
    load = {"cpu": 2400, "each": {"a": {"cpu": 5}}, "runnable": {"a"}}
    assert not node.live(400, **load).orders
    with patch("agent.policy.colocation._NO_BACK_OFF", BackOffState(taken=(0x7F,))):
        assert node.live(400, **load).victims == ["a"]


def test_a_lull_ends_a_spell_of_starvation():
    node = Filled([job("a")], fillConfig={"starvedSeconds": 300})
    for _ in range(3):
        node.live(250, cpu=7990, each={"a": {"cpu": 5}}, runnable={"a"})
        node.live(60, cpu=1000, each={"a": {"cpu": 1000}}, runnable={"a"})
    assert not node.orders


def test_memory_is_offered_up_to_the_ceiling_with_an_allowance_that_goes_within_a_day():
    node = Filled().live(10, memory=45)
    assert node.memory_percent == 29
    assert node.live(25 * 3600, memory=45, step_s=300).memory_percent in (39, 40)
    assert Filled(fillConfig={"memoryCeilingPercent": 60}).live(10).memory_percent == 50


def test_a_daily_peak_is_kept_free_all_day_and_a_weekly_one_from_the_day_before():
    node = Filled().live(3600, memory=60, step_s=600)
    offers = [node.live(12 * 3600, memory=20, step_s=600).memory_percent for _ in range(13)]
    assert offers[0] < 25 and set(offers[2:11]) == {65} and offers[11:] == [25, 25]


def test_the_hosts_own_use_counts_as_far_as_it_is_not_reserved_and_new_pods_are_charged():
    covered, beyond = (HostMemory(SIZE + 2 * GIB, used * GIB) for used in (2, 6))
    assert Filled().live(10, host=covered).memory_percent == 75
    assert Filled().live(10, host=beyond).memory_percent == 50

    def service(name):
        return pod(name, containers=[container(requests={"memory": "4Gi"})])

    node = Filled([service("old")]).live(20)
    assert node.memory_percent == 75
    node.pods.append(service("new"))
    assert node.live(10).memory_percent == 50 and node.live(700).memory_percent >= 74


@pytest.mark.parametrize(("names", "percent"), [(["web", "new"], 10), (["web-2"], 25)])
def test_a_service_that_lands_at_night_adds_to_the_days_peak_and_a_rollout_does_not(names, percent):
    def service(name):
        return pod(name, containers=[container(requests={"memory": "4Gi"})])

    node = Filled([service("web")]).live(20 * 3600, memory=60, step_s=600)
    assert node.live(6 * 3600, memory=15, step_s=600).memory_percent == 25
    node.pods = list(map(service, names))
    assert node.live(3 * 3600, memory=15 * len(names), step_s=600).memory_percent == percent


def short_of_memory(*pods):
    each = {p.uid: {"memory": GIB * size} for p, size in zip(pods, (4, 2, 1, 1), strict=False)}
    work_s = {"big": 4000, "young": 10, "small": 500, "important": 0}
    node = Filled(pods).live(10, memory=10, each=each, work_s=work_s)
    return node.live(70, memory=70, each=each, work_s=work_s)


def test_victims_lose_the_least_work_for_their_memory_and_the_offer_stands_in_for_the_taint():
    names = ("big", "young", "small")
    node = short_of_memory(*map(job, names), job("important", priority=5))
    assert node.victims == ["young", "big", "small", "important"]  # Two are over their request.
    assert not node.was_tainted
    assert (node.offer, node.view.capacity[BATCH_MEMORY]) == (4000, 4 * GIB)  # Their floors.


def test_a_victim_without_batch_resources_takes_the_taint():
    assert short_of_memory(pod("big", "BE")).view.tainted


@pytest.mark.parametrize(
    ("options", "sections", "cause"),
    [
        (FILL, {"cpuQosConfig": {"enable": False}}, "cpuQosConfig.enable is false"),
        (Options(frozenset(Feature) - {Feature.CPU_QOS}, policy="fill"), {}, "CPUQoS"),
    ],
)
def test_without_cpu_priority_it_is_peak_and_says_why(options, sections, cause):
    nodes = [
        FakeClockNode(configuration=config(**sections), options=each)
        for each in (options, Options(policy="peak"))
    ]
    filled, peak = (each.run(20, cpu=1000).node.offers for each in nodes)
    assert filled == peak
    assert cause in situation_of(nodes[0].view, nodes[0].config, options).why_other_policy


@pytest.mark.parametrize(
    ("policy", "section", "limits", "quota_us"),
    [
        ("extend", {}, {}, 120_000),
        ("fill", {}, {}, 200_000),
        ("fill", {}, {"cpu": "1500m"}, None),  # kubelet's own holds.
        ("fill", {"batchCpuLimits": "exact"}, {}, 120_000),
        ("extend", {"batchCpuLimits": "shares"}, {}, None),
        ("extend", {"batchCpuLimits": "shares", "enable": False}, {}, 120_000),
    ],
)
def test_what_becomes_of_a_batch_cpu_limit(policy, section, limits, quota_us):
    limited = pod("p", "BE", containers=[container(limits={BATCH_CPU: "1200", **limits})])
    chosen = config(cpuQosConfig=section, overSubscriptionConfig={"policy": policy})
    plan = FakeClockNode(pods=[limited], configuration=chosen).run(
        1, cgroups={"p": groups(group(), group("main"))}
    )
    quotas = [plan.cgroups["p"].settings.get((path, Knob.QUOTA)) for path in ("", "main")]
    assert [each and each.value for each in quotas] == [quota_us] * 2


def test_the_week_survives_a_restart_and_starts_from_the_first_releases_day(tmp_path):
    day = {"version": 1, "saved_at": time.time(), "peaks": {"memory": [1] * 287 + [9]}}
    (tmp_path / "history.json").write_text(json.dumps(day))
    assert HistoryFile(tmp_path).load().week.hours == (1,) * 23 + (9,)

    node = Filled().live(3 * 3600, memory=25, step_s=600).live(600, memory=50, step_s=600)
    HistoryFile(tmp_path).close(node.state.offer)
    assert HistoryFile(tmp_path).load().week.hours == (4 * GIB, 4 * GIB, 8 * GIB)
    assert json.loads((tmp_path / "week.json").read_text())["version"] == 2


def test_a_week_keeps_its_days_over_a_stop():
    hours = [1] * 60 + [9] + [1] * 107
    assert week.restored(hours, hours).predicted == 1
    assert week.restored(hours, hours, missed_s=40 * 3600).predicted == 9
    assert week.restored(hours, hours, missed_s=200 * 3600).hours == ()


def settled(percent=15):
    return Filled().live(26 * 3600, memory=percent, step_s=300)


def spike(node, seconds=40, calm_s=60):
    return node.live(seconds, memory=70).live(calm_s, memory=15)


def test_one_spike_closes_the_node_neither_for_the_day_nor_a_week_later():
    node = settled()
    assert node.live(40, memory=70).memory_percent == 15
    assert node.live(20, memory=15).live(600, memory=15).memory_percent == 70
    offers = {node.live(3600, memory=15, step_s=300).memory_percent for _ in range(8 * 24)}
    assert offers == {70}


def test_a_peak_counts_for_as_long_as_it_has_lasted_or_if_it_recurs():
    assert spike(settled().live(600, memory=15)).memory_percent == 70
    node = spike(settled().live(600, memory=15), seconds=180)
    assert (node.memory_percent, node.live(600, memory=15).memory_percent) == (15, 70)
    assert spike(settled(), seconds=700, calm_s=7200).memory_percent == 15

    node = settled()
    assert [spike(node, calm_s=1200).memory_percent for _ in range(3)] == [70, 70, 15]
    node = settled()
    daily = [spike(node).live(86_100, memory=15, step_s=300).memory_percent for _ in range(3)]
    assert daily == [70, 15, 15]


def test_a_new_node_sells_in_its_first_quarter_of_an_hour_whatever_its_services_took_to_start():
    node = Filled().live(10)
    node.pods = [pod("web", containers=[container(requests={"memory": "14Gi"})])]
    assert node.live(60, memory=80).memory_percent == 0
    assert node.live(840, memory=45).memory_percent == 29


def test_the_offer_says_when_it_expects_to_rise():
    node = spike(settled(), seconds=700, calm_s=6 * 3600)
    snapshot = Snapshot(node.now, node.view, ())
    situation, offered = (
        situation_of(node.view, node.config, FILL),
        node.view.capacity[BATCH_MEMORY],
    )
    (rise,) = outlook(snapshot, situation, node.state, "memory", offered)
    assert rise.in_seconds == 20 * 3600 and round(100 * rise.offered / SIZE) == 70
    assert node.live(rise.in_seconds, memory=15, step_s=300).memory_percent == 70
