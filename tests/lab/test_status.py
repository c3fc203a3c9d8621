"""`pumice status` against a running agent."""

import json
import sys

import pytest

from lab import names, workloads
from lab.commands import run
from lab.errors import LabError
from lab.layout import REMOTE_NAMESPACE
from tests.lab.steps import BURST, MIB, batch_pod, becomes, configure, oversubscribe


def test_it_shows_real_limits_and_the_taint_only_to_this_node(cluster, node, agent):
    def report():
        command = (sys.executable, "-m", "ctl", "status", f"--state-dir={agent.state_dir}")
        return json.loads(run(*command, "--json"))

    def pods(*keys):
        return {pod["name"]: tuple(pod[key] for key in keys) for pod in report()["pods"]}

    oversubscribe(node, agent)
    # The budget keeps the victim here, so that the taint has a standing cause.
    cluster.apply(workloads.disruption_budget("job", 1))
    node.apply(batch_pod("job", workloads.spin(), millicores=50, memory="64Mi"))
    limits = {"cpu": "200m", "memory": "256Mi"}
    node.apply(workloads.pod("web", level="LS", limits=limits, annotations=BURST))
    keys = ("level", "cpu_limit_millicores", "memory_limit_bytes", "burst_millicores", "throttled")
    expected = {"job": ("BE", 50, 64 * MIB, None, True), "web": ("LS", 200, 256 * MIB, 200, False)}
    becomes(cluster, lambda: pods(*keys), expected, timeout_s=90)
    cluster.wait_running("job")

    mebibytes = node.allocatable("memory") * 3 // 100 // MIB
    node.apply(workloads.pod("hog", workloads.hold_memory(mebibytes)))
    configure(cluster, {"evictingMemoryLowWatermark": 1, "evictingMemoryHighWatermark": 2})
    becomes(cluster, lambda: report()["taint"]["present"], True, timeout_s=90)
    found = report()
    assert "memory use is at or under 1%" in found["taint"]["lifts_when"][0]
    assert [victim["pod"] for victim in found["next_evictions"]["memory"]] == ["default/job"]
    cluster.wait_until(
        lambda: any("high watermark" in (each["why"] or "") for each in report()["decisions"]),
        30,
        "the decision and its reason",
    )

    assert agent.get("/status")[0] == 200
    fetch = ("ip", "netns", "exec", REMOTE_NAMESPACE, "busybox", "wget", "-Y", "off", "-qO-")
    with pytest.raises(LabError, match="403 Forbidden"):
        run(*fetch, f"http://{node.address()}:3300/status", timeout_s=60)


def test_it_needs_no_flags_in_the_pod_of_a_dry_run_on_another_port(cluster, node, daemonset):
    def screen():
        pod = daemonset.pod()["metadata"]["name"]
        return cluster.kubectl("exec", "-n", names.NAMESPACE, pod, "--", "pumice", "status")

    listener = ("--healthz-port=3355", f"--healthz-address={node.address()}")
    daemonset.start("--dry-run", *listener, wait=False)
    text = cluster.wait_until(screen, 120, "a report")
    assert f"Node {node.name}  dry run" in text
    assert f"{names.NAMESPACE}/pumice-" in text
