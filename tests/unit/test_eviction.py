import itertools
from dataclasses import replace

import pytest

from agent.apply.node_diff import patches
from agent.model.snapshot import Memory, Snapshot, Usage
from agent.serve.metrics import Metrics
from cgroups.model import MemoryUse
from tests.unit.builders import GIB, TAINT, FakeClockNode, batch_pod, config, node, pod

BUSY = 7200  # 90% of the node
QUICK = {"monitorInterval": 1, "highUsageCountLimit": 1}


def pressured(pods=None, **fields):
    n = FakeClockNode(
        pods=pods or [batch_pod()], configuration=config(evictingConfig=QUICK | fields)
    )
    n.run(1)
    return n


def names(order):
    return [victim.reference.name for victim in order.candidates]


def test_by_default_a_minute_of_pressure_evicts():
    n = FakeClockNode(pods=[batch_pod()])
    n.run(60, cpu=BUSY)
    assert not n.orders and not n.view.tainted
    n.run(1, cpu=BUSY)
    ((at, order),) = n.orders
    assert (at, order.cause.event_message) == (60, "Evict offline pod due to cpu resource pressure")
    assert n.view.tainted


def test_one_calm_check_starts_the_minute_again():
    n = FakeClockNode(pods=[batch_pod()])
    n.run(55, cpu=BUSY)
    n.run(10, cpu=6399)
    n.run(60, cpu=6400)
    assert [at for at, _ in n.orders] == [120]


def test_timing_is_configurable():
    timing = config(evictingConfig={"monitorInterval": 2, "highUsageCountLimit": 3})
    n = FakeClockNode(pods=[batch_pod()], configuration=timing)
    n.run(7, memory=10 * GIB)
    assert [(at, "memory" in order.cause.event_message) for at, order in n.orders] == [(6, True)]


def test_the_colocation_label_alone_evicts_nothing():
    n = FakeClockNode(node({"volcano.sh/colocation": "true"}), [batch_pod()])
    n.run(120, cpu=BUSY)
    assert not n.orders and not n.view.tainted


@pytest.mark.parametrize(
    "spared",
    [
        pod(),
        pod(level="be"),
        batch_pod(level="LS"),
        batch_pod(priority=2_000_000_000),
        batch_pod(annotations={"kubernetes.io/config.mirror": "abc"}),
        batch_pod(metadata={"deletionTimestamp": "now"}),
    ],
)
def test_online_static_critical_and_leaving_pods_are_never_victims(spared):
    n = pressured([spared])
    n.run(5, cpu=8000)
    assert not n.orders and not n.view.tainted


def test_victims_go_by_priority_and_then_by_use():
    n = pressured([batch_pod("small"), batch_pod("dear", priority=5), batch_pod("large")])
    use = {"small": {"cpu": 100}, "large": {"cpu": 900}, "dear": {"cpu": 4000}}
    (order,) = n.run(1, cpu=BUSY, pods=use).evictions
    assert names(order) == ["large", "small", "dear"]
    assert order.needed == BUSY - 6000


def test_no_victim_is_taken_for_what_a_terminating_or_vanished_pod_frees():
    leaving = batch_pod("leaving", metadata={"deletionTimestamp": "now"})
    n = pressured([leaving, batch_pod("staying")])
    use = {"leaving": {"cpu": 700}, "vanished": {"cpu": 500}, "staying": {"cpu": 50}}
    assert not n.run(1, cpu=BUSY, pods=use).evictions
    (order,) = n.run(1, cpu=BUSY + 10, pods=use).evictions
    assert (names(order), order.needed) == (["staying"], 10)


@pytest.mark.parametrize(("own", "granted"), [(0, 1), (5, 5), (600, 600), (9000, 3600)])
def test_the_pods_own_grace_period_holds_up_to_the_cap(own, granted):
    (order,) = pressured([batch_pod(terminationGracePeriodSeconds=own)]).run(1, cpu=BUSY).evictions
    assert order.candidates[0].grace_period_s == granted


def test_only_the_cause_keeps_the_taint_also_after_a_restart():
    n = pressured()
    n.run(1, cpu=BUSY, memory=7 * GIB)
    n.restart_agent()
    n.run(5, cpu=2480, memory=7 * GIB)
    assert n.view.tainted
    n.run(1, cpu=2400, memory=7 * GIB)
    assert not n.view.tainted and n.view.stored.pressure == ()


def test_volcanos_taint_goes_when_both_resources_are_low():
    n = FakeClockNode(node(taints=[TAINT]))
    n.run(30, memory=7 * GIB)
    assert n.view.tainted
    n.run(10)
    assert not n.view.tainted


def test_a_failed_reading_evicts_nothing_and_leaves_the_taint_to_the_hold():
    n = pressured(taintHoldSeconds=20)
    n.run(1, cpu=BUSY)
    n.run(19, cpu=None)
    assert len(n.orders) == 1 and n.view.tainted
    n.run(1, cpu=None)
    assert (n.view.tainted, n.offer) == (False, 1000)


def test_the_hold_counts_from_the_eviction_and_a_cap_then_replaces_the_taint():
    n = pressured([batch_pod("first"), batch_pod("second")])
    n.run(1, cpu=BUSY)
    n.run(5, cpu=4000)
    del n.pods[0]
    n.run(600, cpu=4000)
    assert (n.view.tainted, n.offer) == (True, 1000)
    n.run(1, cpu=4000)
    assert (n.view.tainted, n.offer) == (False, 2000)
    n.restart_agent()
    n.run(5, cpu=4000)
    assert (n.view.tainted, n.offer) == (False, 2000)
    n.run(30, cpu=1000)
    assert n.offer > 3000


def test_the_taint_goes_with_the_label():
    n = pressured([pod(level="BE")])
    n.run(1, cpu=BUSY)
    n.view = replace(n.view, labels={})
    n.run(1, cpu=BUSY)
    assert not n.view.tainted and not n.state.may_evict


def test_a_taint_patch_sends_other_taints_back_whole():
    others = [
        {"key": "a", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"},
        {**TAINT, "effect": "NoExecute"},
    ]
    goal = FakeClockNode(node(taints=others)).run(1).node
    assert patches(replace(goal, tainted=True))[-1].body["spec"] == {"taints": [*others, TAINT]}


def test_annotations_copied_from_a_static_pod_protect_nothing():
    copied = {"kubernetes.io/config.source": "file", "kubernetes.io/config.hash": "a" * 32}
    workload = batch_pod(annotations=copied)
    assert workload.evictable and workload.cgroup_uid == workload.uid


def test_a_victim_stuck_terminating_is_waited_for_only_so_long():
    n = pressured([batch_pod("stuck", metadata={"deletionTimestamp": "now"}), batch_pod("next")])
    n.run(70, cpu=BUSY, pods={"stuck": {"cpu": 3000}, "next": {"cpu": 2000}})
    at, order = n.orders[0]
    assert (at, names(order)) == (61, ["next"])


def test_victims_without_native_requests_have_the_same_order_however_they_are_listed():
    pods = [batch_pod("a", 100), batch_pod("b", 4000), batch_pod("c", 100)]
    use = {"a": {"cpu": 100}, "b": {"cpu": 4000}, "c": {"cpu": 100}}
    for listed in itertools.permutations(pods):
        (order,) = pressured(listed).run(1, cpu=BUSY, pods=use).evictions
        assert names(order) == ["b", "a", "c"]


def test_metrics_show_why_a_load_under_the_watermark_evicts_nothing():
    n, metrics = FakeClockNode(pods=[batch_pod()]), Metrics("n")

    def shown_after(seconds, cpu):
        n.run(seconds, cpu=cpu)
        snapshot = Snapshot(n.now, n.view, (), Usage(n.now, {"cpu": cpu}))
        seen = n.insight(snapshot)
        metrics.observe(seen)
        value, labels = metrics.registry.get_sample_value, {"resource": "cpu"}
        return (
            value("pumice_usage_ratio", labels),
            value("pumice_watermark_ratio", labels | {"level": "high"}),
            value("pumice_high_usage_checks", labels),
        )

    assert shown_after(120, cpu=6000) == (0.75, 0.8, 0)
    assert shown_after(30, cpu=BUSY) == (0.9, 0.8, 3)
    assert not n.orders


def test_when_online_use_alone_is_over_the_watermark_every_pod_goes_for_that_reason():
    n = pressured([batch_pod(name) for name in "abcd"])
    (order,) = n.run(1, cpu=BUSY, pods={name: {"cpu": 17} for name in "abcd"}).evictions
    assert names(order) == list("abcd") and order.needed > 4 * 17
    assert str(order.cause).endswith("online use alone is 89%, so BE pods should run elsewhere")


def test_a_reason_never_says_that_more_must_go_than_the_victims_use():
    (order,) = pressured().run(1, cpu=6500, pods={"p": {"cpu": 300}}).evictions
    assert str(order.cause).endswith("300m must go to get closer to 75%")


def test_idle_pods_are_passed_over_but_many_small_ones_add_up():
    small = [f"small-{number:02}" for number in range(40)]
    for each, expected in ((1, ["job"]), (40, [*small[1:], "job"])):
        n = pressured([*map(batch_pod, small), batch_pod("job", priority=5)])
        use = {name: {"cpu": each} for name in small} | {"job": {"cpu": 2000}}
        (order,) = n.run(1, cpu=BUSY, pods=use).evictions
        assert names(order) == expected


def test_pods_that_free_next_to_nothing_bring_neither_an_eviction_nor_the_taint():
    n = pressured()
    n.run(5, cpu=6402, pods={"p": {"cpu": 5}})
    assert not n.orders and not n.view.tainted


def test_memory_that_the_kernel_can_drop_counts_for_the_offer_and_not_for_the_watermarks():
    n = FakeClockNode(pods=[batch_pod("cache"), batch_pod("heap")])
    n.config = config(evictingConfig=QUICK)

    def evictions(droppable):
        use = {"cache": {"memory": 4 * GIB}, "heap": {"memory": 2 * GIB}}
        usage = Usage(n.now, {"memory": 14 * GIB}, use)
        usage = replace(usage, droppable_bytes=droppable, pod_droppable_bytes={"cache": 3 * GIB})
        return n.decide(Snapshot(n.now, n.view, tuple(n.pods), usage)).evictions

    assert not any(evictions(5 * GIB) for _ in range(3))
    assert n.view.capacity["kubernetes.io/batch-memory"] == 2 * GIB * 60 // 100
    (order,) = evictions(4 * GIB)
    assert [(v.reference.name, v.frees) for v in order.candidates] == [
        ("heap", 2 * GIB),
        ("cache", GIB),
    ]
    assert order.needed == 10 * GIB - 16 * GIB * 55 // 100


def test_in_an_emergency_poor_victims_go_last_and_only_futile_ones_are_left_alone():
    daemon = {
        "metadata": {"ownerReferences": [{"kind": "DaemonSet", "uid": "d", "controller": True}]},
        "tolerations": [{"operator": "Exists"}],
    }
    daemons = [pod(name, "BE", **daemon) for name in ("idle daemon", "large daemon")]
    n = FakeClockNode(pods=[*daemons, batch_pod("idle"), batch_pod("job", priority=5)])
    sizes = {"idle daemon": 2**20, "large daemon": GIB, "idle": 2**20, "job": GIB}
    use = {name: MemoryUse(size, size, 0) for name, size in sizes.items()}
    (order,) = n.run(1, short=Memory(GIB // 3, use)).evictions
    assert names(order) == ["job", "large daemon", "idle"]


def test_after_an_outage_pressure_must_be_seen_again_and_a_stale_pod_stays():
    conditions = [
        {"type": "ContainersReady", "status": "True"},
        {"type": "Ready", "status": "False"},
    ]
    n = FakeClockNode(pods=[batch_pod("a"), batch_pod("stale", status={"conditions": conditions})])
    high = {"memory": 15 * GIB, "pods": {name: {"memory": 7 * GIB} for name in ("a", "stale")}}
    assert n.run(61, **high).evictions
    n.orders = []
    assert not n.run(30, **high, is_current=False).may_evict
    n.run(60, **high)
    assert not n.orders
    assert names(n.run(1, **high).evictions[0]) == ["a"]
