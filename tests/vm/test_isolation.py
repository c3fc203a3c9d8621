"""Isolation on cgroup v2: protection, reclaim, clamps and disks."""

from lab import names, workloads
from tests.lab import test_isolation, test_shortage
from tests.lab.steps import MIB, becomes, configure, is_running, oversubscribe

test_idle = (
    test_isolation.test_be_pods_of_every_class_are_idle_and_kubelet_still_restarts_and_resizes
)
test_disk_caps = test_isolation.test_disk_caps_hold_and_are_taken_back
test_clamp = test_shortage.test_a_growing_pod_is_stopped_alive_until_its_budget_lets_it_be_evicted
test_clamp_blocks_nothing = (
    test_shortage.test_a_clamp_holds_up_nothing_but_growth_and_ends_also_with_eviction_off
)
test_room = test_shortage.test_room_is_made_for_a_new_service_before_it_takes_any_memory
test_found_over_its_limit = test_shortage.test_a_pod_found_over_its_batch_limit_is_killed
test_droppable_cache = test_shortage.test_cache_that_the_kernel_can_drop_evicts_nothing


def test_protection_reaches_from_the_container_to_kubepods(cluster, node, agent):
    oversubscribe(node, agent, memoryQosV2Config={"enable": True})
    ratios = {"volcano.sh/colocation-config": '{"memoryQos": {"highRatio": 50, "minRatio": 25}}'}
    request = {"requests": {"memory": "256Mi"}}
    node.apply(workloads.pod("hls", workloads.hold_memory(64), level="HLS", **request))
    node.apply(workloads.pod("own", limits={"memory": "256Mi"}, annotations=ratios))
    node.apply(workloads.pod("batch", level="BE"))
    ls = node.start(workloads.pod("ls", level="LS", **request))
    hls, own, batch = (cluster.wait_running(name)[0] for name in ("hls", "own", "batch"))

    def protection(cgroup):
        return [int(value) // MIB for value in cgroup.read_all("memory.low", "memory.min")]

    leaves = [node.cgroup(pod, part) for pod in (ls, hls, own) for part in ("main", "")]
    expected = [[256, 0], [256, 0], [256, 256], [256, 64], [0, 64], [0, 64]]
    becomes(cluster, lambda: [protection(each) for each in leaves], expected, timeout_s=40)
    assert leaves[4].read("memory.high") == str(128 * MIB)
    assert node.cgroup(batch).read("io.weight") == "default 1"
    above = [node.pods_cgroup(), type(leaves[0]).find(node.machine, "kubepods-burstable.slice")]
    # The agent's own pod requests 128 MiB.
    becomes(cluster, lambda: [protection(each) for each in above], [[640, 128]] * 2)
    node.machine.run("systemctl", "daemon-reload")
    becomes(
        cluster, lambda: [protection(each) for each in above + leaves], [[640, 128]] * 2 + expected
    )

    assert "Cannot set" not in agent.log()
    configure(cluster, memoryQosConfig={"enable": False})
    becomes(cluster, lambda: [protection(each) for each in above + leaves], [[0, 0]] * 8)


def test_a_be_pods_page_cache_is_reclaimed_instead_of_the_pod_being_evicted(cluster, node, agent):
    slow = {"highUsageCountLimit": 30, "evictingCPUHighWatermark": 200}
    oversubscribe(node, agent, evicting=slow)
    # Reading the file again makes its cache active, which counts as in use.
    script = workloads.fill_page_cache(300).replace(
        "&&", "&& cat /tmp/cache /tmp/cache >/dev/null &&"
    )
    node.apply(workloads.pod("batch", script, level="BE"))
    service = node.cgroup(node.start(workloads.pod("service", workloads.fill_page_cache(50))))
    (pod,) = cluster.wait_running("batch")
    batch = node.cgroup(pod)
    cluster.wait_until(lambda: batch.working_set_bytes() > 280 * MIB, 90, "the cache to be active")

    configure(cluster, slow | {"evictingMemoryHighWatermark": 8, "evictingMemoryLowWatermark": 1})
    cluster.wait_until(lambda: batch.memory_bytes() < 250 * MIB, 20, "the cache to be reclaimed")
    becomes(cluster, lambda: agent.reading("pumice_usage_ratio", resource="memory") < 0.08, True)
    assert service.memory_bytes() > 50 * MIB
    assert is_running(cluster, pod) and names.EVICTING_TAINT not in node.taints()


def test_a_container_that_is_stuck_at_memory_high_is_let_go(cluster, node, agent):
    oversubscribe(node, agent, memoryQosV2Config={"enable": True})
    ratios = {"volcano.sh/colocation-config": '{"memoryQos": {"highRatio": 10}}'}
    script = f"until [ -e /tmp/go ]; do sleep 1; done; {workloads.hold_memory(100)}"
    limits = {"memory": "256Mi"}
    pod = node.start(workloads.pod("stuck", script, level="BE", limits=limits, annotations=ratios))
    main = node.cgroup(pod, "main")
    becomes(cluster, lambda: main.read("memory.high") == "max", False)
    cluster.exec(pod, "touch /tmp/go")
    cluster.wait_until(lambda: cluster.events(pod, "MemoryHighLifted"), 120, "the event")
    cluster.wait_until(lambda: main.memory_bytes() > 100 * MIB, 30, "it to get its memory")
    assert main.read_all("memory.high", "memory.max") == ["max", str(256 * MIB)]
