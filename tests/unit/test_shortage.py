"""The fast path. The node has 16 GiB, so its reserve is about 820 MiB."""

from dataclasses import replace

import pytest

from agent.model.snapshot import Kernel, Memory
from agent.observe.memory import MemoryGauge
from agent.observe.memory_watch import MemoryWatch
from cgroups.model import MemoryUse
from kube.names import JOB_FINALIZER, UNCOUNTED_ANNOTATION
from tests.unit.builders import BATCH_MEMORY, GIB, FakeClockNode, config, container, node, pod
from tests.unit.host_node import HostNode

MIB = 2**20
POD = "kubepods/besteffort/podab"


def short(available_mib, cache_mib=0, **pods_mib):
    use = {uid: MemoryUse(mib * MIB, mib * MIB, cache_mib * MIB) for uid, mib in pods_mib.items()}
    return Memory(available_mib * MIB, use)


def leaving(name, grace_s):
    return pod(
        name, "BE", metadata={"deletionTimestamp": "now", "deletionGracePeriodSeconds": grace_s}
    )


def victims(plan):
    return [(v.reference.name, v.grace_period_s) for o in plan.evictions for v in o.candidates]


def test_a_dip_into_the_reserve_stops_growth_and_evicts_nothing():
    n = FakeClockNode(pods=[pod("big", "BE")])
    n.run(2, short=short(500, big=4000))
    assert n.state.shortage.clamps
    n.run(5, short=short(900, big=4000))
    assert not (n.orders or n.view.tainted or n.state.shortage.clamps)


def test_staying_in_the_reserve_taints_and_evicts_with_the_pods_own_grace():
    n = FakeClockNode(pods=[pod("big", "BE"), pod("small", "BE"), pod("online")])
    assert not victims(n.run(3, short=short(900, big=4000, small=10)))
    plan = n.run(3, short=short(800, big=4000, small=10))
    assert victims(plan) == [("big", 30), ("small", 30)] and n.view.tainted
    assert plan.evictions[0].needed // MIB == 838


def test_memory_counts_as_freed_only_once_measured():
    n = FakeClockNode(pods=[leaving("big", 2), pod("small", "BE")])
    assert not victims(n.run(9, short=short(800, big=4000, small=10)))
    assert n.state.shortage.clamps.keys() == {"big", "small"}
    assert victims(n.run(1, short=short(800, big=4000, small=10))) == [("small", 30)]
    n.run(1, short=short(1600, small=10))
    assert n.state.shortage.clamps
    n.run(1, short=short(1700, small=10))
    assert not n.state.shortage.clamps


def test_a_victim_is_killed_and_no_other_evicted_while_memory_keeps_falling():
    n = FakeClockNode(pods=[leaving("big", 2), pod("small", "BE")])
    assert not victims(n.run(1, short=short(300, big=4000, small=10)))
    assert n.state.emergency.kills.keys() == {"big"}


def test_a_pod_whose_eviction_is_not_granted_is_killed_only_as_the_last_resort():
    n = FakeClockNode(pods=[pod("big", "BE"), pod("small", "BE")])
    n.run(5, short=short(300, big=4000, small=500))
    assert n.orders and not n.state.emergency.kills
    n.run(1, short=short(100, big=4000, small=500))
    assert n.state.emergency.kills.keys() == {"big"}


def job(name, request, limit=None, **metadata):
    sizes = container("main", {BATCH_MEMORY: request}, limit and {BATCH_MEMORY: limit})
    owner = {"kind": "Job", "uid": name.rstrip("12"), "controller": True}
    metadata = {"finalizers": [JOB_FINALIZER], "ownerReferences": [owner], **metadata}
    return pod(name, "BE", metadata=metadata, containers=[sizes])


UNCOUNTED = {
    "finalizers": [],
    "annotations": {"volcano.sh/qos-level": "BE", UNCOUNTED_ANNOTATION: "1"},
}


@pytest.mark.parametrize(("limit", "is_blamed"), [(None, True), ("64Gi", True), ("3Gi", False)])
@pytest.mark.parametrize("cache_mib", [0, 500])
def test_a_pod_that_outgrows_its_request_goes_first_and_only_a_second_leak_counts(
    limit, is_blamed, cache_mib
):
    n = FakeClockNode(pods=[job("honest", "8Gi"), None])
    for name, counts in (("leaker1", False), ("leaker2", is_blamed)):
        n.pods[1] = job(name, "128Mi", limit)
        for available_mib, held_mib in ((2000, 100), (800, 1300)):
            memory = short(available_mib, honest=8000, **{name: held_mib})
            plan = n.run(1, short=replace(memory, droppable_bytes=cache_mib * MIB))
        first = plan.evictions[0].candidates[0]
        assert (first.reference.name, first.spares_job) == (name, not counts)
        assert (name in n.state.emergency.kills) == counts
        leaving = {"deletionTimestamp": "now", "deletionGracePeriodSeconds": 2}
        n.pods[1] = job(name, "128Mi", limit, **UNCOUNTED, **leaving)
        n.run(1, short=Memory(8 * GIB))


def test_a_killed_pod_is_still_evicted_and_not_counted_again_once_the_shortage_is_over():
    n = FakeClockNode(pods=[job("big", "4Gi", **UNCOUNTED)])
    n.run(20, short=short(300, big=4000))
    n.run(1, short=short(100, big=4000))
    plan = n.run(3, short=Memory(8 * GIB))
    assert victims(plan) == [("big", 2)] and plan.may_evict and not plan.recounts
    assert plan.evictions[0].candidates[0].is_killed
    assert [each.name for each in n.run(30, short=Memory(8 * GIB)).recounts] == ["big"]


@pytest.mark.parametrize(("reason", "counts"), [("", True), ("TerminationByKubelet", False)])
def test_an_uncounted_pods_success_counts_unless_kubelet_evicted_it(reason, counts):
    condition = {"reason": reason, "message": "The node was low on resource: memory. "}
    ended = pod(
        "a", "BE", metadata=UNCOUNTED, status={"phase": "Succeeded", "conditions": [condition]}
    )
    assert bool(FakeClockNode(pods=[ended]).run(1).recounts) == counts


@pytest.mark.parametrize("first", [leaving("a", 300), pod("a", "BE")], ids=["lingers", "restarts"])
def test_the_last_resort_gets_past_a_pod_that_keeps_its_memory(first):
    n = FakeClockNode(pods=[first, pod("b", "BE")])
    n.run(2, short=short(5, a=2000, b=1800))
    assert n.state.emergency.kills.keys() == {"a"}
    n.run(7, short=short(5, a=2000, b=1800))
    assert n.state.emergency.kills.keys() == {"a", "b"}


def test_a_pod_that_is_leaving_slowly_is_hurried_only_when_memory_is_nearly_out_and_then_first():
    n = FakeClockNode(pods=[pod("big", "BE"), leaving("slow", 600)])
    assert not victims(n.run(100, short=short(800, big=4000, slow=1000)))
    assert victims(n.run(1, short=short(400, big=4000, slow=1000))) == [("slow", 2), ("big", 2)]


def test_a_hurried_pod_that_outlives_its_grace_is_killed_before_another_goes():
    n = FakeClockNode(pods=[leaving("slow", 2), pod("other", "BE")])
    n.run(3, short=short(800, slow=1000, other=4000))
    assert not n.state.emergency.kills
    n.run(3, short=short(800, slow=1000, other=4000))
    assert n.state.emergency.kills.keys() == {"slow"} and not n.orders


def test_the_colocation_label_alone_stops_growth_and_evicts_nothing():
    n = FakeClockNode(node({"volcano.sh/colocation": "true"}), [pod("big", "BE")])
    assert not victims(n.run(1, short=short(100, big=4000)))
    assert n.state.shortage.clamps and not n.view.tainted


def test_page_cache_is_reclaimed_in_bounded_steps_where_the_kernel_can():
    n = FakeClockNode(pods=[pod(f"p{i}", "BE") for i in range(9)])
    memory = short(2000, cache_mib=900, **{f"p{i}": 1000 for i in range(9)})
    assert [each.amount_bytes for each in n.run(1, short=memory).reclaims] == [64 * MIB] * 4
    assert not n.run(1, short=memory, kernel=Kernel(can_reclaim=False)).reclaims


def filling(kernel):
    kernel.make(f"{POD}/c1")
    host = HostNode(kernel, [pod("ab", "BE")])
    use(kernel, 15500, 4000)
    return host


def use(kernel, all_mib, pod_mib):
    kernel.set_use("kubepods", charged_bytes=all_mib * MIB)
    kernel.set_use(POD, charged_bytes=pod_mib * MIB)


def test_the_whole_machine_running_short_counts_too(kernel):
    host = filling(kernel)
    use(kernel, 5000, 4000)
    meminfo = (
        "MemFree: 102400 kB\nActive(file): 0 kB\nInactive(file): 102400 kB\nSReclaimable: {} kB\n"
    )
    (host.folder / "meminfo").write_text(meminfo.format(4_000_000))
    assert host.tick() == []
    (host.folder / "meminfo").write_text(meminfo.format(0))
    assert [notice.event for notice in host.tick()] == ["MemoryShort"]


def watching(host):
    """As after a tick at time 0."""
    gauge = MemoryGauge(host.insight.observation.tree, str(host.folder / "meminfo"), 16 * GIB, 0)
    watch = MemoryWatch()
    watch.start(gauge, replace(host.snapshot, now=0), 820 * MIB)
    return watch


def test_between_ticks_memory_is_watched_more_closely_as_it_falls(kernel):
    host = filling(kernel)
    use(kernel, 13500, 4000)
    host.tick()
    watch = watching(host)
    assert 0.4 < watch.due_at < 0.6
    use(kernel, 13540, 4000)
    assert not watch.calls_for_tick(0.6)
    use(kernel, 13700, 4000)
    assert watch.calls_for_tick(1.2), "someone takes memory fast"

    use(kernel, 15560, 4000)
    host.tick()
    watch = watching(host)
    assert watch.due_at < 0.05 and not watch.calls_for_tick(0.05)
    use(kernel, 15570, 4000)
    assert watch.calls_for_tick(0.1), "the reserve is touched"


def test_cache_that_memory_min_pins_is_not_available(kernel):
    host = filling(kernel)
    kernel.make("kubepods/podcd")
    kernel.set_use("kubepods/podcd", charged_bytes=2 * GIB, inactive_bytes=2 * GIB)
    annotations = {"volcano.sh/colocation-config": '{"memoryQos": {"minRatio": 100}}'}
    host.pods.append(pod("cd", "HLS", annotations, containers=[container("c2", {"memory": "1Gi"})]))
    host.config = config(memoryQosV2Config={"enable": True})
    use(kernel, 14336, 4000)
    host.tick(2)
    assert host.snapshot.memory.available_bytes == (GIB if kernel.version == 2 else 2 * GIB)


def test_idle_page_cache_is_no_room_to_grow_into():
    n = FakeClockNode(pods=[pod("big", "BE")])
    n.run(1, short=Memory(800 * MIB, {"big": MemoryUse(4 * GIB, 3 * GIB, 2 * GIB, GIB)}))
    assert n.state.shortage.clamps["big"].limit_bytes < 2.25 * GIB


def test_huge_pages_are_not_taken_off_twice(kernel):
    host = filling(kernel)
    use(kernel, 5000, 4000)
    host.view = node(extra={"hugepages-2Mi": "32Gi"})
    limit_file = "memory.max" if kernel.version == 2 else "memory.limit_in_bytes"
    kernel.path("kubepods", limit_file).write_text(f"{48 * GIB + 100 * MIB}\n")
    assert host.tick() == []
    assert host.snapshot.memory.available_bytes == 10 * GIB - 100 * MIB


def test_a_pod_that_was_hurried_is_waited_for_afresh():
    n = FakeClockNode(pods=[leaving("slow", 600), pod("other", "BE")])
    n.run(20, short=short(2000, slow=4000, other=10))
    n.pods[0] = leaving("slow", 2)
    assert not victims(n.run(3, short=short(800, slow=4000, other=10)))


def test_waiting_evictions_are_called_off_when_the_shortage_ends():
    n = FakeClockNode(pods=[pod("big", "BE")])
    assert n.run(3, short=short(800, big=4000)).may_evict
    assert not n.run(1, short=short(2000, big=10)).may_evict and n.view.tainted


def test_clean_active_cache_is_droppable_but_still_counts_against_the_reserve(kernel):
    host = filling(kernel)
    use(kernel, 15000, 4000)
    prefix, dirty = ("", "file_dirty") if kernel.version == 2 else ("total_", "total_dirty")
    lines = [f"{prefix}inactive_file {100 * MIB}", f"{prefix}active_file {900 * MIB}"]
    kernel.path("kubepods", "memory.stat").write_text("\n".join([*lines, f"{dirty} {300 * MIB}\n"]))
    host.tick(2)
    assert host.snapshot.usage.node["memory"] == 14900 * MIB
    assert host.snapshot.usage.droppable_bytes == 700 * MIB
    assert host.snapshot.memory.available_bytes == (16384 - 14900) * MIB
