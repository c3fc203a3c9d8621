"""The short form of the fault suite. `python -m bench faults` is the long one, and times it."""

import time

import pytest

from lab import names
from lab.faults import catalog
from lab.faults.scene import Settings, staged


@pytest.mark.parametrize("policy", ["extend", "fill"])
@pytest.mark.parametrize("group", catalog.GROUPS)
def test_faults_harm_no_one_and_leave_no_trace(agent, group, policy):
    with staged(agent, Settings(fault_s=2, policy=policy)) as scene:
        for fault in catalog.GROUPS[group]:
            print(f"{fault.__name__}: ", end="", flush=True)
            print(f"in order after {catalog.play(scene, fault):.1f} s")
            assert scene.violations() == []
        scene.switch_off()
        assert scene.violations() == []


def test_the_agent_lists_once_and_watches_only_its_own_node_pods_and_configmap(node, agent):
    with staged(agent, Settings()) as scene:
        scene.kill_agent()
        started_at = time.monotonic()
        scene.start_agent()
        scene.wait(lambda: agent.reading("pumice_tick_duration_seconds_count") > 8, "a few ticks")
        reads = [each for each in scene.proxy.since(started_at) if each.method == "GET"]
        assert sorted((each.path, each.selector, each.is_watch) for each in reads) == [
            (path, selector, is_watch)
            for path, selector in (
                (
                    "/api/v1/namespaces/volcano-system/configmaps",
                    "metadata.name=volcano-agent-configuration",
                ),
                ("/api/v1/nodes", f"metadata.name={node.name}"),
                ("/api/v1/pods", f"spec.nodeName={node.name}"),
            )
            for is_watch in (False, True)
        ]


def test_the_checks_notice_harm_and_an_agent_that_does_nothing(cluster, node, agent):
    with staged(agent, Settings()) as scene:
        scene.add_others_mark()
        assert scene.violations() == []
        agent.kill()
        scene.change()
        stale = {"its quota", "its weight", "the service's burst", "the taint", "the offer"}
        stale.add("the pressure")
        assert set(scene.differences()) == stale

        cluster.patch("Node", node.name, {"spec": {"taints": []}})
        node.publish({names.BATCH_CPU: "1999"})
        service = scene.cgroup(cluster.get("Pod", "service"), "main")
        service.write("cpu.cfs_quota_us" if service.version == 1 else "cpu.max", 15_000)
        cluster.delete("Pod", "plain")
        signs = ("mark-0 was lost", "1999", "CPU quota", "plain was evicted", "healthz")
        scene.wait(
            lambda: all(sign in "\n".join(scene.violations()) for sign in signs), "each violation"
        )
