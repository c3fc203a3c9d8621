"""What is published as batch-cpu and batch-memory, against the real scheduler and kubelet."""

import pytest

from lab import names, workloads
from lab.priorities import priority_class
from tests.lab.node_history import history_from_now
from tests.lab.steps import batch_pod, becomes, configure, is_running, oversubscribe, traces


@pytest.mark.alone
def test_ratio_names_and_system_usage_follow_the_flags(cluster, node, agent):
    oversubscribe(node, agent)
    node.publish({names.BATCH_CPU: "0"})
    cluster.wait_until(lambda: node.allocatable(names.BATCH_CPU), 20, "the offer to be put back")
    gauge = "volcano_agent_oversubscription_resource_quantity"
    becomes(
        cluster,
        lambda: (
            agent.metric(gauge, node=node.name, resource="cpu") == node.allocatable(names.BATCH_CPU)
        ),
        True,
    )
    assert agent.reading("pumice_usage_ratio", resource="memory") < 0.05
    agent.stop()

    agent.start(
        "--oversubscription-ratio=30",
        "--extend-resource-cpu-name=example.com/spare-cpu",
        "--include-system-usage=true",
        "--supported-features=*,-Eviction",
    )
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), None)
    cluster.wait_until(lambda: node.allocatable("example.com/spare-cpu"), 20, "the new name")
    assert 0 < node.allocatable("example.com/spare-cpu") <= node.allocatable("cpu") * 0.3
    meminfo = dict(
        line.split()[:2] for line in node.machine.run("cat", "/proc/meminfo").splitlines()
    )
    host_bytes = (int(meminfo["MemTotal:"]) - int(meminfo["MemAvailable:"])) * 1024
    measured = agent.metric("pumice_usage_ratio", resource="memory") * node.allocatable("memory")
    assert measured == pytest.approx(host_bytes, rel=0.25)


def test_exclusive_cores_are_not_offered(cluster, node, agent):
    reserved = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    node.restart_kubelet(reserved)
    whole_core = {"cpu": "1", "memory": "64Mi"}
    before = node.allocatable("cpu")
    node.start(workloads.pod("pinned", level="LC", requests=whole_core, limits=whole_core))
    configure(cluster)
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    agent.start()
    expected = pytest.approx((before - 1000) * 0.6, abs=60)
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), expected)


@pytest.mark.alone
def test_kubelet_restart_on_a_busy_node_kills_no_batch_pod(cluster, node, agent):
    oversubscribe(node, agent, evicting={"evictingCPUHighWatermark": 200})
    pods = [node.start(batch_pod(name, millicores=400)) for name in ("first", "second")]
    node.start(workloads.pod("load", workloads.spin(2), level="HLS", requests={"cpu": "1500m"}))
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), 800, timeout_s=40)
    assert "live pods request that much" in agent.log()

    node.restart_kubelet()
    cluster.holds_for(lambda: all(is_running(cluster, pod) for pod in pods), 3, "the pods to live")
    assert node.allocatable(names.BATCH_CPU) == 800


@pytest.mark.parametrize("restart_policy", ["Never", "OnFailure"])
def test_a_queue_of_jobs_comes_down_to_a_lowered_offer(cluster, node, agent, restart_policy):
    oversubscribe(node, agent, "--oversubscription-ratio=55")
    script = "while [ ! -e /tmp/done ]; do sleep 0.2; done"
    template = batch_pod("queue", script, millicores=250, restartPolicy=restart_policy)
    node.apply(workloads.job(template, completions=30, parallelism=8))
    first = cluster.wait_running("queue", 4)
    agent.stop()
    agent.start("--oversubscription-ratio=15")  # 300 millicores: room for one pod

    def bound():
        pods = [pod for pod in cluster.pods("queue") if pod["spec"].get("nodeName")]
        return {p["metadata"]["name"] for p in pods if p["status"]["phase"] != "Succeeded"}

    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), 1000)
    remaining = {pod["metadata"]["name"] for pod in first}
    for pod in first[:3]:
        cluster.exec(pod, "(sleep 0.3; touch /tmp/done) >/dev/null 2>&1 &")
        remaining.remove(pod["metadata"]["name"])
        becomes(cluster, bound, remaining)
    cluster.holds_for(lambda: bound() == remaining, 2, "no further pod to be bound")
    assert not cluster.pods("queue", "Failed")
    assert node.allocatable(names.BATCH_CPU) < 500


def test_a_pod_that_kubelet_rejects_raises_no_offer(cluster, node, agent):
    oversubscribe(node, agent)
    history = history_from_now(node)
    cluster.apply(batch_pod("huge", memory="100Gi", nodeName=node.name))
    cluster.wait_until(lambda: cluster.pods("huge", "Failed"), 20, "kubelet to reject it")
    assert max((offer for _, offer in history()), default=0) < node.allocatable("memory")


def test_preemption_at_the_floor_takes_one_victim(cluster, node, agent):
    oversubscribe(node, agent, evicting={"evictingCPUHighWatermark": 200})
    jobs = [batch_pod(f"job-{number}", millicores=100) for number in range(3)]
    for job in jobs:
        node.apply(job)
    for job in jobs:
        cluster.wait_running(job["metadata"]["name"])
    node.annotate({"volcano.sh/oversubscription-types": "memory"})
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), 300)

    urgent = batch_pod("urgent", millicores=100, priorityClassName=priority_class(cluster))
    node.start(urgent, timeout_s=30)
    assert sum(is_running(cluster, job) for job in jobs) == 2
    assert node.allocatable(names.BATCH_CPU) == 300


def test_a_running_pod_keeps_its_limits_at_a_higher_level(cluster, node, agent):
    oversubscribe(node, agent)
    pod = node.start(batch_pod("job", millicores=200))
    cgroup = node.cgroup(pod, "main")
    becomes(cluster, cgroup.quota_us, 20000)
    cluster.patch("Pod", "job", {"metadata": {"annotations": {names.LEVEL_ANNOTATION: "HLS"}}})
    becomes(cluster, lambda: agent.metric("pumice_batch_pods"), 0)
    agent.kill()
    agent.start()
    cluster.holds_for(lambda: cgroup.quota_us() == 20000, 2, "the limit to stay")


def test_resources_stay_while_an_online_pod_uses_them(cluster, node, agent):
    oversubscribe(node, agent)
    resources = workloads.batch(200)
    pod = node.start(workloads.pod("service", level="LS", requests=resources, limits=resources))
    node.label({names.OVERSUBSCRIPTION_LABEL: "false"})
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), 200)
    becomes(cluster, lambda: node.allocatable(names.BATCH_MEMORY), None)
    assert is_running(cluster, pod)
    assert node.cgroup(pod, "main").quota_us() == 20000

    cluster.delete("Pod", "service")
    becomes(cluster, lambda: traces(node), set())
