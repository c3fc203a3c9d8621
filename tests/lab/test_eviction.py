"""Eviction and the taint. The CPU side is the last step of the story."""

import itertools
import threading

from lab import names, workloads
from lab.api import ApiError
from lab.priorities import priority_class
from tests.lab.node_history import history_from_now
from tests.lab.other_webhooks import refusing
from tests.lab.steps import (
    MIB,
    batch_pod,
    becomes,
    configure,
    fill_page_cache,
    is_running,
    messages,
    oversubscribe,
)

FOR_MEMORY = "Evict offline pod due to memory resource pressure"


def percent_in_mib(node, percent):
    return node.allocatable("memory") * percent // 100 // MIB


def memory_watermarks(low, high):
    return {
        "evictingMemoryLowWatermark": low,
        "evictingMemoryHighWatermark": high,
        "evictingCPUHighWatermark": 200,
    }


def tainted(node):
    return names.EVICTING_TAINT in node.taints()


def test_memory_pressure_evicts_taints_and_recovers(cluster, node, agent):
    oversubscribe(node, agent)
    victim = node.start(workloads.deployment(batch_pod("batch", memory="64Mi")))
    bystander = node.start(workloads.pod("best-effort"))
    before = node.allocatable(names.BATCH_MEMORY)
    hog = node.start(
        workloads.pod("hog", workloads.hold_memory(percent_in_mib(node, 65)), level="HLS")
    )

    becomes(cluster, lambda: messages(cluster, victim, "Evicted"), [FOR_MEMORY], timeout_s=90)
    assert tainted(node)
    cluster.wait_until(lambda: cluster.pods("batch", "Pending"), 20, "a replacement")
    cluster.wait_until(
        lambda: node.allocatable(names.BATCH_MEMORY) < before / 2, 20, "batch-memory to fall"
    )

    # The cause survives a restart: idle CPU does not lift a taint that memory caused.
    agent.kill()
    agent.start()
    cluster.holds_for(
        lambda: tainted(node) and not cluster.pods("batch", "Running"), 4, "the taint to stay"
    )
    assert is_running(cluster, bystander) and is_running(cluster, hog)

    cluster.delete("Pod", "hog")
    becomes(cluster, lambda: tainted(node), False)
    cluster.wait_running("batch")


def test_page_cache_evicts_nothing(cluster, node, agent):
    oversubscribe(node, agent, evicting=memory_watermarks(5, 10))
    batch = node.start(batch_pod("batch"))
    fill_page_cache(node, node.start(workloads.pod("writer")), percent_in_mib(node, 19))
    cluster.holds_for(lambda: is_running(cluster, batch) and not tainted(node), 5, "no eviction")


def test_a_budget_passes_eviction_to_the_next_victim_and_no_further(cluster, node, agent):
    oversubscribe(node, agent, evicting=memory_watermarks(90, 95))
    cluster.apply(workloads.disruption_budget("guarded", 1))
    sizes = {"guarded": 12, "large": 9, "small": 2}
    for name, percent in sizes.items():
        node.apply(
            workloads.pod(name, workloads.hold_memory(percent_in_mib(node, percent)), level="BE")
        )
    node.apply(workloads.pod("critical", level="BE", priorityClassName="system-node-critical"))
    pods = {name: cluster.wait_running(name)[0] for name in (*sizes, "critical")}
    becomes(
        cluster, lambda: agent.reading("pumice_usage_ratio", resource="memory") >= 0.225, True, 60
    )

    configure(cluster, evicting=memory_watermarks(1, 21))
    becomes(cluster, lambda: messages(cluster, pods["large"], "Evicted"), [FOR_MEMORY])
    others = [pod for name, pod in pods.items() if name != "large"]
    cluster.holds_for(lambda: all(is_running(cluster, pod) for pod in others), 4, "one victim")
    assert "pod default/guarded: the eviction was refused" in agent.log()

    configure(cluster, evicting=memory_watermarks(1, 2))
    becomes(cluster, lambda: messages(cluster, pods["small"], "Evicted"), [FOR_MEMORY])
    assert is_running(cluster, pods["guarded"])
    cluster.delete("PodDisruptionBudget", "guarded")
    becomes(cluster, lambda: messages(cluster, pods["guarded"], "Evicted"), [FOR_MEMORY])
    assert is_running(cluster, pods["critical"])


def test_the_taint_gives_way_to_a_capped_offer_and_others_taints_survive(cluster, node, agent):
    oversubscribe(node, agent, evicting=memory_watermarks(90, 95))
    node.start(workloads.pod("service", workloads.hold_memory(percent_in_mib(node, 6)), level="LS"))
    node.start(workloads.deployment(batch_pod("batch", memory="64Mi")))
    history = history_from_now(node)
    added, done = [], threading.Event()

    def add_taints():
        while len(added) < 400 and not done.wait(0.02):
            current = node.get()
            taint = {"key": f"example.com/t{len(added)}", "effect": "PreferNoSchedule"}
            change = {
                "metadata": {"resourceVersion": current["metadata"]["resourceVersion"]},
                "spec": {"taints": [*current["spec"].get("taints", []), taint]},
            }
            try:
                cluster.patch("Node", node.name, change)
                added.append(taint["key"])
            except ApiError as error:
                assert error.status == 409

    rival = threading.Thread(target=add_taints)
    rival.start()
    try:
        configure(cluster, evicting=memory_watermarks(1, 3) | {"taintHoldSeconds": 2})
        becomes(cluster, lambda: tainted(node), True, timeout_s=40)
        becomes(cluster, lambda: tainted(node), False, timeout_s=40)
    finally:
        done.set()
        rival.join()
    assert added and node.taints() == added
    cluster.wait_until(lambda: node.allocatable(names.BATCH_CPU), 20, "the other offer to return")
    # From the moment of the taint on, there was never room for the victim's replacement.
    since_taint = list(itertools.dropwhile(lambda seen: not seen[0], history()))
    assert {offer for _, offer in since_taint} == {64 * MIB, 0}
    assert since_taint[-1] == (False, 0) and not cluster.pods("batch", "Running")

    cluster.delete("Pod", "service")
    configure(cluster, evicting=memory_watermarks(5, 60))
    cluster.wait_running("batch")


def test_the_taint_goes_after_the_hold_although_batch_pods_stay(cluster, node, agent):
    oversubscribe(node, agent, evicting=memory_watermarks(90, 95))
    size = percent_in_mib(node, 6)
    template = batch_pod("batch", workloads.hold_memory(size), memory=f"{size + 8}Mi")
    node.start(workloads.deployment(template, replicas=2))
    becomes(cluster, lambda: agent.reading("pumice_usage_ratio", resource="memory") >= 0.12, True)

    configure(cluster, evicting=memory_watermarks(1, 12) | {"taintHoldSeconds": 2})
    becomes(cluster, lambda: tainted(node), True)
    node.start(workloads.pod("service", level="LS"), timeout_s=20)
    assert [len(cluster.pods("batch", phase)) for phase in ("Running", "Pending")] == [1, 1]
    assert node.allocatable(names.BATCH_MEMORY) < percent_in_mib(node, 7) * MIB
    assert node.allocatable(names.BATCH_CPU) > 100


def test_eviction_passes_over_an_idle_daemon_and_a_pod_that_a_webhook_guards(
    cluster, node, agent, tmp_path, request
):
    oversubscribe(node, agent, evicting=memory_watermarks(90, 95))
    daemons = workloads.deployment(
        workloads.pod("daemon", level="BE", tolerations=[{"operator": "Exists"}])
    )
    dear = {"priorityClassName": priority_class(cluster)}
    del daemons["spec"]["replicas"]
    request.addfinalizer(lambda: cluster.delete("DaemonSet", "daemon"))
    daemon = node.start(daemons | {"kind": "DaemonSet"})
    guarded, job = (
        node.start(batch_pod(name, workloads.hold_memory(percent_in_mib(node, percent)), **dear))
        for name, percent in (("guarded", 5), ("job", 3))
    )
    becomes(cluster, lambda: agent.reading("pumice_usage_ratio", resource="memory") >= 0.08, True)

    with refusing(cluster, tmp_path, "guarded", 429):
        configure(cluster, evicting=memory_watermarks(1, 7))
        becomes(cluster, lambda: messages(cluster, job, "Evicted"), [FOR_MEMORY])
        assert "pod default/guarded: the eviction was refused: HTTP 429" in agent.log()
        assert is_running(cluster, guarded) and is_running(cluster, daemon)


def test_a_throttled_pod_is_told_that_online_use_alone_is_too_high(cluster, node, agent):
    throttling = {"enable": True, "cpuThrottlingThreshold": 5}
    marks = {"evictingCPULowWatermark": 1, "evictingCPUHighWatermark": 5}
    oversubscribe(node, agent, evicting=marks, cpuThrottlingConfig=throttling)
    node.apply(workloads.pod("service", workloads.spin(), limits={"cpu": "400m"}))
    node.apply(batch_pod("job", millicores=60))
    cluster.wait_until(lambda: "pod default/job: evict" in agent.log(), 40, "the eviction")
    assert "so BE pods should run elsewhere" in agent.log() and "must go" not in agent.log()
