"""Pause, dry run, time windows and the peak policy, on a live node."""

import json
import time

import pytest

from lab import names, workloads
from lab.agents import ProcessAgent
from tests.lab.steps import MIB, batch_pod, becomes, configure, is_running, traces

PRESSED = {
    "evictingMemoryLowWatermark": 1,
    "evictingMemoryHighWatermark": 1,
    "evictingCPUHighWatermark": 1000,
}
THROTTLED = {"enable": True, "cpuThrottlingThreshold": 5}
OWN_QUOTA_US = 50_000


def press(cluster, **sections):
    configure(cluster, PRESSED, cpuThrottlingConfig=THROTTLED, **sections)


@pytest.fixture
def held_back(cluster, node, agent):
    """A throttled pod on a tainted node. Its budget, for now, keeps it from being evicted."""
    configure(cluster)
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    agent.start()
    cluster.apply(workloads.disruption_budget("job", 1))
    pod = node.start(batch_pod("job", workloads.hold_memory(75), millicores=500))  # over 2%
    press(cluster)
    cgroup = node.cgroup(pod)
    cluster.wait_until(lambda: names.EVICTING_TAINT in node.taints(), 30, "the taint")
    cluster.wait_until(lambda: (cgroup.quota_us() or 10**9) < OWN_QUOTA_US, 30, "a throttle")
    return pod


def released(cluster, node, pod):
    cgroup = node.cgroup(pod)
    becomes(
        cluster,
        lambda: (node.taints(), cgroup.quota_us(), node.allocatable(names.BATCH_CPU)),
        ([], OWN_QUOTA_US, 500),
    )
    cluster.delete("PodDisruptionBudget", "job")
    cluster.holds_for(
        lambda: is_running(cluster, pod) and not node.taints(), 4, "the pod to be left alone"
    )


def test_a_pause_lets_go_until_its_annotation_is_removed(cluster, node, agent, held_back):
    node.annotate({"pumice.io/pause": "true"})
    released(cluster, node, held_back)
    assert agent.metric("pumice_mode", mode="paused") == 1
    assert names.IFB_DEVICE in node.interfaces()

    node.annotate({"pumice.io/pause": None})
    cluster.wait_until(lambda: not is_running(cluster, held_back), 30, "the eviction")


@pytest.mark.parametrize("by", ["configmap", "flag"])
def test_a_live_node_that_goes_into_a_dry_run_lets_go(cluster, node, agent, held_back, by):
    if by == "flag":
        agent.kill()  # So that it is the next agent that has to release the throttle.
        agent.start("--dry-run")
    else:
        press(cluster, modeConfig={"dryRun": True})
    released(cluster, node, held_back)
    cluster.wait_until(lambda: "dry run: pod default/job: evict" in agent.log(), 30, "a decision")
    assert agent.metric("pumice_writes_total", target="eviction", result="dry_run") == 1
    assert agent.metric("pumice_writes_total", target="eviction", result="done") == 0
    assert names.IFB_DEVICE not in node.interfaces()

    cluster.delete("Pod", "job")
    becomes(cluster, lambda: traces(node), {names.MANAGED_LABEL}, 30)


def test_a_dry_run_beside_a_live_agent_only_observes(cluster, node, agent, held_back):
    shadow = ProcessAgent(node)
    shadow.start("--dry-run", "--healthz-port=3301", wait=False)
    try:
        cluster.wait_until(lambda: "dry run: pod default/job: evict" in shadow.log(), 60, "it")
        assert "remove taint" not in shadow.log()
        assert names.EVICTING_TAINT in node.taints()
    finally:
        shadow.kill()


def test_a_pool_in_a_dry_run_is_untouched_until_a_window_opens(cluster, node, agent):
    def declare(first_hour):
        start, end = (
            time.gmtime(time.time() + 3600 * h).tm_hour for h in (first_hour, first_hour + 3)
        )
        pool = {"matchLabels": {"pool": "trial"}}
        window = {"start": f"{start}:00", "end": f"{end}:00", "timeZone": "UTC"}
        entries = [
            {"selector": pool, "modeConfig": {"dryRun": True}},
            {"selector": pool, "schedule": window, "modeConfig": {"dryRun": False}},
        ]
        cluster.configure({"globalConfig": {}, "nodesConfig": entries})

    declare(first_hour=6)
    node.label({names.OVERSUBSCRIPTION_LABEL: "true", "pool": "trial"})
    pod = node.start(workloads.pod("job", level="BE", requests={"cpu": "500m"}))
    weight = node.cgroup(pod).cpu_weight()
    agent.start()
    wanted = ("BE pods yield", f"{names.BATCH_CPU} none -> ")
    cluster.wait_until(lambda: all(word in agent.log() for word in wanted), 30, "the decisions")
    assert (traces(node), node.cgroup(pod).cpu_weight()) == (set(), weight)
    assert agent.metric("pumice_writes_total", result="done") == 0
    cluster.wait_until(lambda: agent.metric("pumice_batch_offer_ratio"), 10, "the offer's series")
    assert not cluster.events(node.get(), "ConfigApplySuccess")

    declare(first_hour=-1)
    cluster.wait_until(lambda: node.allocatable(names.BATCH_CPU), 30, "an offer")
    assert node.cgroup(pod).cpu_weight() < weight


def test_peak_offers_by_its_history_evicts_for_a_spike_and_lifts_the_taint(cluster, node, agent):
    size = node.allocatable("memory")
    peaks = {"cpu": [1000] * 288, "memory": [size // 10] * 288}
    agent.state_dir.mkdir()
    history = agent.state_dir / "history.json"
    history.write_text(json.dumps({"version": 1, "saved_at": time.time(), "peaks": peaks}))
    marks = {"evictingMemoryLowWatermark": 1, "evictingMemoryHighWatermark": 20}
    configure(cluster, marks | {"evictingCPUHighWatermark": 1000}, {"policy": "peak"})
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    agent.start()
    becomes(cluster, lambda: node.allocatable(names.BATCH_MEMORY), size * 19 // 100 - size // 10)

    job = node.start(batch_pod("job", workloads.hold_memory(200), memory="256Mi"))
    cluster.wait_until(lambda: node.cgroup(job).working_set_bytes() > 200 * MIB, 60, "its memory")
    node.start(workloads.pod("service", workloads.hold_memory(480)))
    cluster.wait_until(lambda: not is_running(cluster, job), 60, "the eviction")
    cluster.wait_until(lambda: "now holds batch work back" in agent.log(), 60, "the taint to go")
    becomes(cluster, node.taints, [])
    assert node.allocatable(names.BATCH_MEMORY) < 256 * MIB

    assert agent.stop() == 0
    assert json.loads(history.read_text())["peaks"]["memory"][-1] > size * 12 // 100
