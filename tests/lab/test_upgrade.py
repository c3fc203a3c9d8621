"""A release's agent is killed in the middle of its work, and this one takes over."""

import json
import time
from pathlib import Path

import pytest

from lab import names, released, workloads
from lab.agents import ProcessAgent
from tests.lab.steps import (
    BURST,
    MIB,
    batch_pod,
    becomes,
    configure,
    oversubscribe,
    settings_of,
    traces,
)

CALM = {"evictingCPUHighWatermark": 200, "evictingMemoryHighWatermark": 95}
TIGHT = CALM | {"evictingMemoryLowWatermark": 1, "evictingMemoryHighWatermark": 2}
THROTTLE = {"cpuThrottlingConfig": {"enable": True, "cpuThrottlingThreshold": 10}}
PEAK = "--oversubscription-policy=peak"
RELEASED_FILES = Path(__file__).parent.parent / "unit/released"


@pytest.fixture(params=[released.FIRST, released.LAST], ids=lambda commit: commit[:7])
def old_agent(request, node, tmp_path):
    """It shares the state directory and the log with `agent`."""
    old = ProcessAgent(node, released.unpack(request.param, tmp_path), module="agent")
    old.state_dir.mkdir()
    # An agent first saves its history after five minutes, so it gets a day that its release saved.
    history = json.loads((RELEASED_FILES / request.param[:7] / "history.json").read_text())
    (old.state_dir / "history.json").write_text(json.dumps(history | {"saved_at": time.time()}))
    yield old
    old.reset()


def test_what_a_release_left_is_taken_over_and_undone(cluster, node, old_agent, agent):
    node.publish({names.BATCH_CPU: "300", names.BATCH_MEMORY: "1Gi"})
    node.apply(batch_pod("batch", millicores=300, memory="64Mi"))
    node.apply(workloads.pod("native", workloads.spin(), level="BE", requests={"cpu": "400m"}))
    hold = workloads.hold_memory(100)
    service = node.start(workloads.pod("service", hold, limits={"cpu": "200m"}, annotations=BURST))
    (batch,), (native,) = cluster.wait_running("batch"), cluster.wait_running("native")
    limited, bursting = node.cgroup(batch, "main"), node.cgroup(service, "main")
    lowered = node.cgroup(native)
    for app in ("batch", "native"):
        cluster.apply(workloads.disruption_budget(app, 1))
    # Only the ledger can bring this value back: nothing in the pod's spec gives it.
    bursting.write("cpu.cfs_burst_us" if bursting.version == 1 else "cpu.max.burst", 1234)
    stock, stock_weight = settings_of(node, native, service), lowered.cpu_weight()

    def in_force():
        return {
            "limits": (limited.quota_us(), limited.memory_limit_bytes()) == (30000, 64 * MIB),
            "burst": bursting.burst_us() == 20000,
            "weight": lowered.cpu_weight() < stock_weight,
            "throttle": lowered.quota_us() is not None,
            "offer": node.allocatable(names.BATCH_CPU) > 300,
            "shaping": agent.metric("pumice_network_pods", state="shaped") == 2,
        }

    everything = dict.fromkeys(("limits", "burst", "weight", "throttle", "offer", "shaping"), True)
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    oversubscribe(node, old_agent, PEAK, evicting=CALM)
    becomes(cluster, in_force, everything | {"throttle": False})
    configure(cluster, evicting=TIGHT, **THROTTLE)
    becomes(
        cluster, lambda: (node.taints(), in_force()["throttle"]), ([names.EVICTING_TAINT], True)
    )
    assert json.loads((agent.state_dir / "ledger.json").read_text())["version"] == 1
    old_agent.kill()
    stored = {path.stem for path in agent.state_dir.glob("*.json")}
    assert stored >= {"ledger", "configuration", "address", "history"}
    assert {names.BATCH_CPU, names.MANAGED_LABEL, "pumice.io/state"} <= traces(node)

    cluster.configure("{ not a configuration")
    agent.start(PEAK)
    watermark = {"resource": "memory", "level": "high"}
    becomes(cluster, lambda: agent.metric("pumice_watermark_ratio", **watermark), 0.02)
    configure(cluster, evicting=CALM)
    becomes(cluster, in_force, everything | {"throttle": False})

    def history_s():
        peak = json.loads(agent.get("/status")[1])["offers"]["cpu"]["peak"]
        return peak and peak["history_seconds"]

    becomes(cluster, history_s, 24 * 3600)

    node.label({names.OVERSUBSCRIPTION_LABEL: None})
    becomes(cluster, lambda: settings_of(node, native, service), stock)
    assert in_force()["limits"]
    cluster.delete("Pod", "batch")
    becomes(cluster, lambda: traces(node), set())
    assert "clsact" not in node.machine.run("tc", "qdisc")
    assert not list(agent.state_dir.glob("*.unreadable"))
