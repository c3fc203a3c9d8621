"""Taking over from Volcano's agent, and `pumice cleanup`."""

import json
import subprocess
import sys

from lab import names, workloads
from tests.lab.steps import (
    BURST,
    batch_pod,
    becomes,
    is_running,
    oversubscribe,
    settings_of,
    traces,
)


def cleanup(agent, *flags):
    command = [sys.executable, "-m", "ctl", "cleanup", f"--state-dir={agent.state_dir}", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_cleanup_restores_the_node_and_names_the_pods_in_its_way(cluster, node, agent):
    node.publish({names.BATCH_CPU: "300", names.BATCH_MEMORY: "1Gi"})
    node.apply(workloads.pod("service", limits={"cpu": "200m"}, annotations=BURST))
    batch = node.start(batch_pod("batch", millicores=300, memory="64Mi"))
    (service,) = cluster.wait_running("service")
    stock, stock_tc = settings_of(node, batch, service), node.machine.run("tc", "qdisc")
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    oversubscribe(node, agent)
    becomes(cluster, lambda: agent.metric("pumice_network_pods", state="shaped"), 1)
    assert all(a != b for a, b in zip(settings_of(node, batch, service), stock, strict=True))

    refused = cleanup(agent)
    assert refused.returncode == 1 and "an agent is running" in refused.stderr
    agent.kill()

    offline = cleanup(agent, "--kubeconfig=/nonexistent")
    assert offline.returncode == 1 and "the Node object was not cleaned" in offline.stdout
    assert (settings_of(node, batch, service), node.machine.run("tc", "qdisc")) == (stock, stock_tc)

    blocked = cleanup(agent, "--json")
    report = json.loads(blocked.stdout)
    assert (blocked.returncode, report["clean"], report["problems"]) == (1, False, [])
    assert report["blocking_pods"] == ["default/batch"]
    assert node.allocatable(names.BATCH_CPU) == 300 and is_running(cluster, batch)

    cluster.delete("Pod", "batch")
    becomes(cluster, lambda: cluster.find("Pod", "batch"), None)
    done = cleanup(agent)
    assert (done.returncode, done.stdout) == (0, f"Node {node.name} is clean.\n")
    assert traces(node) == set()


def test_what_volcano_left_is_taken_over_and_nothing_is_evicted(cluster, node, agent):
    # The ConfigMap as Volcano's agent creates it, and the node as it leaves it under pressure.
    volcanos = {
        "nodeLabelConfig": {"nodeColocationEnable": True, "nodeOverSubscriptionEnable": False},
        "cpuQosConfig": {"enable": False},
        "cpuBurstConfig": {"enable": True},
        "overSubscriptionConfig": {"enable": True, "overSubscriptionTypes": "cpu,memory"},
        "evictingConfig": {"evictingCPULowWatermark": 30, "monitorInterval": 3},
    }
    cluster.configure({"globalConfig": volcanos})
    configmap = cluster.get("ConfigMap", names.CONFIG_MAP, names.NAMESPACE)
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    node.publish({names.BATCH_CPU: "1800", names.BATCH_MEMORY: "1Gi"})
    batch = node.start(batch_pod("batch", millicores=1700, annotations=BURST))
    main = node.cgroup(batch, "main")
    v1 = main.version == 1
    main.write("cpu.cfs_quota_us" if v1 else "cpu.max", 170000)
    main.write("cpu.cfs_burst_us" if v1 else "cpu.max.burst", 170000)
    taint = {"key": names.EVICTING_TAINT, "effect": "NoSchedule"}
    cluster.patch("Node", node.name, {"spec": {"taints": [taint]}})

    agent.start()
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), 1700)
    becomes(cluster, node.taints, [])
    becomes(cluster, lambda: "at or under 30%" in agent.log(), True)  # After the write.
    assert is_running(cluster, batch) and not cluster.events(batch, "Evicted")
    assert cluster.get("ConfigMap", names.CONFIG_MAP, names.NAMESPACE) == configmap

    agent.reset()  # The ledger goes too, so cleanup has only the pod's spec to go by.
    assert cleanup(agent).returncode == 1
    assert (main.quota_us(), main.burst_us()) == (None, 0)
