"""CPU priority, throttling, the levels and disk caps, on the real kernel and kubelet."""

import math
from dataclasses import replace

import pytest

from lab import names, workloads
from lab.kernel import measure_together
from tests.lab.steps import batch_pod, becomes, configure, is_running, messages, oversubscribe

# Weights only rank what runs on the same CPU, so this leaves the kernel's balancer out of it.
SPIN_ON_THE_FIRST_CPU = """
    cpus=$(grep Cpus_allowed_list /proc/self/status | cut -f2)
    taskset -c "${cpus%%[,-]*}" sh -c 'while :; do :; done'
"""


def is_idle(cgroup):
    return cgroup.read("cpu.idle") == "1"


def lowest_weight(cgroup):
    return 2 if cgroup.version == 1 else 1


def colocate(node, agent, **sections):
    configure(node.cluster, **sections)
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start()


def oom_scores(node, cgroup):
    root = "/sys/fs/cgroup" + ("/cpu" if cgroup.version == 1 else "")
    script = 'for p in $(cat "$1"); do cat /proc/$p/oom_score_adj; done'
    scores = node.machine.run("sh", "-c", script, "sh", f"{root}/{cgroup.path}/cgroup.procs")
    return set(map(int, scores.split()))


def test_be_pods_of_every_class_are_idle_and_kubelet_still_restarts_and_resizes(
    cluster, node, agent
):
    whole = {"cpu": "300m", "memory": "64Mi"}
    node.apply(workloads.pod("best-effort", level="BE"))
    node.apply(workloads.pod("guaranteed", level="BE", requests=whole, limits=whole))
    burstable = node.start(workloads.pod("burstable", level="BE", requests=whole))
    pods = [burstable, *(cluster.wait_running(name)[0] for name in ("best-effort", "guaranteed"))]
    cgroups, main = [node.cgroup(pod) for pod in pods], node.cgroup(burstable, "main")
    stock_scores, stock_weight = oom_scores(node, main), cgroups[2].cpu_weight()
    assert stock_scores != {1000}

    colocate(node, agent, cpuQosConfig={"useCpuIdle": True})
    becomes(cluster, lambda: [is_idle(each) for each in cgroups], [True] * 3)
    becomes(cluster, lambda: oom_scores(node, main), {1000})
    writes = agent.log().count("oom_score_adj") + 1  # The other pod's may still be to come.
    cluster.holds_for(lambda: agent.log().count("oom_score_adj") <= writes, 2, "no more writes")

    agent.kill()
    node.restart_kubelet()
    assert all(is_running(cluster, pod) for pod in pods) and all(map(is_idle, cgroups))
    agent.start()

    larger = {
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "600m"}}}]}
    }
    cluster.patch("Pod", "burstable", larger, subresource="resize")

    def resized():
        status = cluster.get("Pod", "burstable")["status"]
        busy = any(each["type"].startswith("PodResize") for each in status["conditions"])
        return not busy and status["containerStatuses"][0]["resources"]["requests"]["cpu"]

    becomes(cluster, resized, "600m", timeout_s=90)
    becomes(cluster, lambda: is_idle(cgroups[0]), True)

    node.label({names.COLOCATION_LABEL: None})
    becomes(cluster, lambda: any(map(is_idle, cgroups)), False)
    resized_weight = 614 if main.version == 1 else 24
    becomes(cluster, lambda: [c.cpu_weight() for c in cgroups[::2]], [resized_weight, stock_weight])
    becomes(cluster, lambda: oom_scores(node, main), stock_scores)


@pytest.mark.alone
def test_a_large_native_request_wins_a_be_pod_nothing_against_a_guaranteed_service(
    cluster, node, agent
):
    small = {"cpu": "100m", "memory": "32Mi"}
    node.apply(workloads.pod("batch", SPIN_ON_THE_FIRST_CPU, level="BE", requests={"cpu": "1500m"}))
    service = workloads.pod("service", SPIN_ON_THE_FIRST_CPU, requests=small, limits=small)
    # With no quota, it is only its weight that decides what the Guaranteed pod gets.
    cgroups = [node.cgroup(node.start(service), part) for part in ("", "main")]
    batch = node.cgroup(cluster.wait_running("batch")[0])
    for cgroup in cgroups:
        cgroup.write(*(("cpu.cfs_quota_us", -1) if cgroup.version == 1 else ("cpu.max", "max")))
    batch_millicores, service_millicores = measure_together([batch, cgroups[0]], 2)
    assert batch_millicores > 2 * service_millicores
    colocate(node, agent)
    becomes(cluster, batch.cpu_weight, lowest_weight(batch))
    # The pod's tier competes with the Guaranteed pod, and kubelet weighs it by its pods' requests.
    tier = replace(batch, path=batch.path.rpartition("/")[0])
    becomes(cluster, lambda: tier.cpu_weight() < cgroups[0].cpu_weight() / 4, True)
    batch_millicores, service_millicores = measure_together([batch, cgroups[0]], 2)
    assert batch_millicores < service_millicores / 4


@pytest.mark.alone
def test_an_online_best_effort_pod_comes_before_a_be_pod(cluster, node, agent):
    oversubscribe(node, agent, evicting={"evictingCPUHighWatermark": 200})
    batch = node.cgroup(node.start(batch_pod("batch", SPIN_ON_THE_FIRST_CPU, millicores=1000)))
    online = node.cgroup(node.start(workloads.pod("online", SPIN_ON_THE_FIRST_CPU)))
    becomes(cluster, batch.cpu_weight, lowest_weight(batch))
    becomes(cluster, lambda: online.cpu_weight() > lowest_weight(online), True)
    batch_millicores, online_millicores = measure_together([batch, online], 2)
    assert batch_millicores < online_millicores / 4


def test_the_highest_levels_can_be_given_more_weight(cluster, node, agent):
    pod = node.cgroup(node.start(workloads.pod("hls", level="HLS", requests={"cpu": "500m"})))
    stock = pod.cpu_weight()
    colocate(node, agent, cpuQosConfig={"highPriorityWeightPercent": 300})
    becomes(cluster, pod.cpu_weight, pytest.approx(3 * stock, abs=2))
    configure(cluster)
    becomes(cluster, pod.cpu_weight, stock)


def test_an_lc_pod_gets_exclusive_cores_or_is_told_why_not(cluster, node, agent):
    node.restart_kubelet({"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"})
    colocate(node, agent)
    whole_core = {"cpu": "1", "memory": "64Mi"}
    pinned = node.start(workloads.pod("pinned", level="LC", requests=whole_core, limits=whole_core))
    node.apply(workloads.pod("shared", level="LC"))
    batch = node.start(workloads.pod("batch", level="BE"))
    (shared,) = cluster.wait_running("shared")

    def cpus(pod):
        listed = cluster.exec(pod, "grep Cpus_allowed: /proc/self/status").split()[1]
        return int(listed.replace(",", ""), 16)

    assert cpus(pinned).bit_count() == 1 and not cpus(pinned) & cpus(batch)
    (message,) = cluster.wait_until(
        lambda: messages(cluster, shared, "NoExclusiveCores"), 20, "an event"
    )
    assert "not Guaranteed" in message and not cluster.events(pinned, "NoExclusiveCores")


@pytest.mark.alone
def test_throttled_batch_work_evicts_nothing_but_online_load_does(cluster, node, agent):
    # Batch work fills the node to 70%, which is over the watermark.
    throttle = {"enable": True, "cpuThrottlingThreshold": 70, "cpuRecoverLimitPercent": 100}
    oversubscribe(
        node, agent, evicting={"evictingCPUHighWatermark": 60}, cpuThrottlingConfig=throttle
    )
    native = {"requests": {"cpu": "100m"}, "limits": {"cpu": "2"}}
    node.apply(workloads.pod("native", workloads.spin(2), level="BE", **native))
    plain = node.start(workloads.pod("plain", workloads.spin(2), level="BE"))
    service = node.start(workloads.pod("service", workloads.spin(1), limits={"cpu": "400m"}))
    victims = [plain, *cluster.wait_running("native")]
    capped = [[node.cgroup(pod, part) for part in ("", "main")] for pod in victims]

    def has_settled():
        """The caps add up to what the service's 400m leaves under the threshold."""
        quotas_us = [min(each.quota_us() or math.inf for each in pod) for pod in capped]
        return 90_000 <= sum(quotas_us) <= 110_000

    cluster.wait_until(has_settled, 30, "the caps")
    total, served = measure_together([node.pods_cgroup(), node.cgroup(service)], 4)
    assert 1250 < total < 1550
    assert served > 350
    assert all(is_running(cluster, pod) for pod in victims)

    assert agent.stop() == 0
    assert node.cgroup(plain).quota_us() is None
    assert node.cgroup(victims[1], "main").quota_us() == 200000
    agent.start()
    node.start(workloads.pod("load", workloads.spin(2), level="HLS", requests={"cpu": "1"}))
    for pod in victims:
        cluster.wait_until(lambda pod=pod: cluster.events(pod, "Evicted"), 30, "an eviction")


def test_a_throttled_pod_with_a_native_limit_restarts_and_ends_unthrottled(cluster, node, agent):
    throttle = {"enable": True, "cpuThrottlingThreshold": 5}
    oversubscribe(node, agent, cpuThrottlingConfig=throttle)
    script = "while [ ! -e /tmp/exit ]; do sleep 0.2; done"
    limits = {"requests": {"cpu": "10m"}, "limits": {"cpu": "1"}}
    node.apply(workloads.pod("native", script, level="BE", **limits))
    stubborn = batch_pod("stubborn", millicores=500, terminationGracePeriodSeconds=4)
    stubborn["spec"]["containers"][0] |= {"command": ["sleep", "1000"], "args": []}
    leaving = node.cgroup(node.start(stubborn))
    (pod,) = cluster.wait_running("native")

    def effective_quota_us():
        return min(node.cgroup(pod, part).quota_us() for part in ("", "main"))

    cluster.wait_until(lambda: max(effective_quota_us(), leaving.quota_us()) <= 10000, 20, "caps")
    cluster.exec(pod, "(sleep 0.3; touch /tmp/exit) >/dev/null 2>&1 &")

    def restarted():
        (status,) = cluster.get("Pod", "native")["status"]["containerStatuses"]
        return status["restartCount"], status["ready"]

    becomes(cluster, restarted, (1, True), timeout_s=60)
    cluster.delete("Pod", "stubborn")
    becomes(cluster, leaving.quota_us, 50000)


def test_disk_caps_hold_and_are_taken_back(cluster, node, agent):
    colocate(node, agent, diskQosConfig={"writeBytesPerSecond": 2**20, "readIops": 500})
    pod = node.start(workloads.pod("writer", level="BE"))
    cgroup = node.cgroup(pod)
    if cgroup.version == 1:
        cgroup, files = node.cgroup(pod, "main"), ("write_bps_device", "read_iops_device")
        files = [f"blkio.throttle.{name}" for name in files]
    else:
        files = ["io.max"]

    def caps():
        return " ".join(map(cgroup.read, files)).strip()

    cluster.wait_until(lambda: "1048576" in caps() and "500" in caps(), 20, "the caps")
    # Uncapped, this is done long before the timeout.
    write = "timeout 2 dd if=/dev/zero of=/tmp/f bs=256k count=64 oflag=direct; stat -c %s /tmp/f"
    assert 0 < int(cluster.exec(pod, write)) < 6 * 2**20
    configure(cluster)
    becomes(cluster, caps, "")
