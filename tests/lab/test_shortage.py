"""The fast path for when memory is about to run out."""

import json

import pytest

from lab import names, workloads
from lab.cluster import condition
from tests.lab.steps import MIB, batch_pod, becomes, configure, is_running, messages, oversubscribe

# sh keeps each 8 MiB in a variable of its own.
GROW = (
    'chunk=$(head -c 8388608 /dev/zero | tr "\\0" x); i=0; '
    'while :; do i=$((i+1)); eval "v$i=\\$chunk"; done'
)
SLOW_PATH_OFF = {"evictingMemoryHighWatermark": 200, "evictingCPUHighWatermark": 200}
FOR_MEMORY = "Evict offline pod due to memory resource pressure"
WAIT = "until [ -e /tmp/go ]; do sleep 0.2; done"


def statuses(cluster, pod):
    found = cluster.get("Pod", pod["metadata"]["name"])["status"]["containerStatuses"]
    return {each["name"]: each for each in found}


def assert_it_stops_growing(cluster, agent, cgroup):
    cluster.wait_until(lambda: ": stop " in agent.log(), 90, "the process to be stopped")
    before = cgroup.memory_bytes()
    assert cgroup.measure_millicores(2) < 400  # A probe may run, but the loop takes a whole core.
    assert cgroup.memory_bytes() < before + 16 * MIB


def test_a_growing_pod_is_stopped_alive_until_its_budget_lets_it_be_evicted(cluster, node, agent):
    # A reserve of a quarter keeps the test small.
    oversubscribe(node, agent, evicting=SLOW_PATH_OFF, memoryQosConfig={"reservePercent": 25})
    allocatable = node.allocatable("memory")
    service = node.start(workloads.pod("service", workloads.hold_memory(allocatable // 2 // MIB)))
    cluster.apply(workloads.disruption_budget("grower", 1))
    grower = node.start(workloads.pod("grower", f"sleep 3; {GROW}", level="BE"))
    cgroup = node.cgroup(grower)

    cluster.wait_until(lambda: agent.metric("pumice_memory_clamped_pods"), 120, "a clamp")
    cluster.wait_until(lambda: "the eviction was refused" in agent.log(), 20, "the budget to hold")
    assert names.EVICTING_TAINT in node.taints()

    assert_it_stops_growing(cluster, agent, cgroup)
    agent.stop()
    agent.start()
    cluster.wait_until(lambda: agent.metric("pumice_memory_clamped_pods"), 60, "the next agent")
    assert ": resume " not in agent.log()
    assert node.pods_cgroup().working_set_bytes() < allocatable * 0.9
    assert cluster.get("Pod", "grower")["status"]["containerStatuses"][0]["restartCount"] == 0
    assert is_running(cluster, grower)

    cluster.delete("PodDisruptionBudget", "grower")
    becomes(cluster, lambda: messages(cluster, grower, "Evicted"), [FOR_MEMORY])
    becomes(cluster, lambda: cluster.find("Pod", "grower"), None, timeout_s=60)
    becomes(cluster, lambda: agent.metric("pumice_memory_clamped_pods"), 0)
    assert cluster.get("Pod", "service")["status"]["containerStatuses"][0]["restartCount"] == 0
    assert is_running(cluster, service)


def test_a_clamp_holds_up_nothing_but_growth_and_ends_also_with_eviction_off(cluster, node, agent):
    configure(cluster, memoryQosConfig={"reservePercent": 25})
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start()
    allocatable = node.allocatable("memory")
    service = node.start(workloads.pod("service", workloads.hold_memory(allocatable // 2 // MIB)))
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 5, "timeoutSeconds": 10}
    containers = [
        workloads.container("main", f"{WAIT}; {GROW}", readinessProbe=probe),
        workloads.container("sidecar", WAIT),
    ]
    pod = node.start(workloads.pod("grower", level="BE", containers=containers))
    cluster.exec(pod, "touch /tmp/go")
    cluster.wait_until(lambda: agent.metric("pumice_memory_clamped_pods"), 120, "a clamp")
    cgroup = node.cgroup(pod)
    assert_it_stops_growing(cluster, agent, cgroup)

    cluster.exec(pod, "(sleep 0.3; touch /tmp/go) >/dev/null 2>&1 &", "sidecar", timeout_s=20)

    def sidecar():
        status = statuses(cluster, pod)["sidecar"]
        return status["restartCount"], list(status["state"])

    becomes(cluster, sidecar, (1, ["running"]), timeout_s=40)
    assert cluster.exec(pod, "echo alive", timeout_s=20) == "alive\n"
    summary = json.loads(
        cluster.kubectl("get", "--raw", f"/api/v1/nodes/{node.name}/proxy/stats/summary")
    )
    assert "grower" in [each["podRef"]["name"] for each in summary["pods"]]
    becomes(cluster, lambda: condition(cluster.get("Pod", "grower"), "Ready")["status"], "True")
    assert statuses(cluster, pod)["main"]["restartCount"] == 0
    assert messages(cluster, pod, "Unhealthy") == []

    configure(cluster, memoryQosConfig={"reservePercent": 25, "maxStopSeconds": 1})
    becomes(cluster, lambda: statuses(cluster, pod)["main"]["restartCount"], 1, timeout_s=60)
    assert statuses(cluster, pod)["main"]["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert statuses(cluster, service)["main"]["restartCount"] == 0
    cluster.delete("Pod", "service")
    becomes(cluster, cgroup.memory_limit_bytes, None)


@pytest.mark.parametrize("holder", ["tmpfs", "processes"])
def test_room_is_made_for_a_new_service_before_it_takes_any_memory(cluster, node, agent, holder):
    oversubscribe(node, agent)
    if holder == "tmpfs":
        script = f"dd if=/dev/zero of=/shm/data bs=1M count=1150; {workloads.IDLE}"
        stubborn = workloads.with_tmpfs(batch_pod("batch", millicores=None, memory="1200Mi"))
        stubborn["spec"]["containers"][0] |= {"command": ["sh", "-c"], "args": [script]}
        stubborn["spec"]["terminationGracePeriodSeconds"] = 5  # It gets all of that.
        node.start(stubborn)
    else:
        for name in "abcd":
            node.apply(batch_pod(name, workloads.hold_memory(287), None, "300Mi"))
    everything = node.pods_cgroup()
    cluster.wait_until(lambda: everything.working_set_bytes() > 1150 * MIB, 120, "batch memory")

    size = {"memory": "2500Mi", "cpu": "1"}
    script = f"{WAIT}; {workloads.grow_memory(2400)}"
    limits = size if holder == "tmpfs" else None
    service = node.start(workloads.pod("service", script, requests=size, limits=limits))
    room = node.allocatable("memory") - 2500 * MIB
    cluster.wait_until(lambda: everything.working_set_bytes() < room, 30, "room to be made")
    assert "pod default/service has arrived" in agent.log()
    assert names.EVICTING_TAINT not in node.taints()
    assert messages(cluster, node.get(), "MemoryShort") == [], "no clamp while memory is plentiful"
    cluster.exec(service, "touch /tmp/go")
    cgroup = node.cgroup(service)
    cluster.wait_until(lambda: cgroup.memory_bytes() > 2400 * MIB, 180, "the service to fill")
    assert statuses(cluster, service)["main"]["restartCount"] == 0


def test_a_pod_found_over_its_batch_limit_is_killed(cluster, node, agent):
    agent.reset()  # On the VM one may be running, and would limit the pod from its start.
    node.publish(workloads.batch(1000, "1Gi"))
    size = workloads.batch(100, "128Mi")
    containers = [
        workloads.container("main", "exec dd if=/dev/zero of=/dev/null bs=400M", limits=size),
        workloads.container("sidecar"),
    ]
    pod = node.start(workloads.pod("job", level="BE", containers=containers, restartPolicy="Never"))
    cgroup = node.cgroup(pod)
    cluster.wait_until(lambda: cgroup.memory_bytes() > 400 * MIB, 60, "it to take too much")
    oversubscribe(node, agent)

    def exit_code():
        return statuses(cluster, pod)["main"]["state"].get("terminated", {}).get("exitCode")

    becomes(cluster, exit_code, 137, timeout_s=40)
    assert cgroup.memory_bytes() < 128 * MIB


@pytest.mark.parametrize("cache", ["pages", "dentries"])
def test_cache_that_the_kernel_can_drop_evicts_nothing(cluster, node, agent, cache):
    watermarks = {"evictingMemoryLowWatermark": 5, "evictingMemoryHighWatermark": 10}
    oversubscribe(node, agent, evicting=SLOW_PATH_OFF | watermarks)
    batch = node.start(batch_pod("batch"))
    read = "while :; do cat /tmp/cache >/dev/null; sleep 1; done"
    script = workloads.fill_page_cache(450).replace(workloads.IDLE, read)
    if cache == "dentries":  # Each look for a file that is not there leaves one, with its name.
        script = f"seq 600000 | sed 's/$/{'x' * 240}/' | xargs ls 2>/dev/null; {workloads.IDLE}"
    node.start(workloads.pod("reader", script))

    def is_over():
        return agent.reading("pumice_usage_ratio", resource="memory") > 0.12

    cluster.wait_until(is_over, 120, "the cache to count as in use")
    cluster.holds_for(lambda: is_running(cluster, batch), 5, "no eviction")
    assert is_over() and names.EVICTING_TAINT not in node.taints()
