"""The lab's own tests and story, on cgroup v2 under the DaemonSet."""

import pytest

from lab import names, story, traffic, workloads
from lab.vm.layout import LINK_MBPS
from tests.lab import test_eviction, test_limits, test_switches
from tests.lab.steps import becomes, configure

test_resize = test_limits.test_a_bursting_pod_can_be_resized_down
test_batch_memory_kills = test_limits.test_a_pod_over_its_batch_memory_is_killed
test_page_cache = test_eviction.test_page_cache_evicts_nothing
test_memory_pressure = test_eviction.test_memory_pressure_evicts_taints_and_recovers
test_clean_up = test_switches.test_removing_the_label_cleans_up_even_after_a_crash


def evict_under_pressure(node, say):
    """An emulated kubelet and runtime can take a third of the CPU, so pods may never reach 80%."""
    return story.evict_under_pressure(node, say, high_percent=50)


@pytest.mark.parametrize(
    "step",
    [story.offer_idle_resources, story.hold_batch_to_its_limits, evict_under_pressure],
    ids=lambda step: step.__name__,
)
def test_story(node, agent, step):
    agent.start()
    assert [figure for figure in step(node, print) if not figure.met] == []


def test_batch_traffic_is_capped_and_gives_way_to_online_traffic(cluster, node, agent):
    configure(cluster)
    node.annotate({names.BANDWIDTH_ANNOTATION: str(LINK_MBPS)})
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start()
    node.apply(workloads.pod("online", workloads.IPERF_SERVER, level="HLS"))
    offline = node.start(workloads.pod("offline", workloads.IPERF_SERVER, level="BE"))
    (online,) = cluster.wait_running("online")
    becomes(cluster, lambda: agent.metric("pumice_network_pods", state="shaped"), 1)

    (alone,) = (mbps / LINK_MBPS for mbps in traffic.measure_mbps(offline))
    (sent,) = (mbps / LINK_MBPS for mbps in traffic.measure_mbps(offline, egress=True))
    first, second = (mbps / LINK_MBPS for mbps in traffic.measure_mbps(online, offline))
    print(f"Shares of the link: BE alone {alone:.2f}, online {first:.2f} beside BE {second:.2f}")
    assert 0.25 < alone <= 0.42 and 0.25 < sent <= 0.42
    assert first > 0.7 and 0.05 < second <= 0.15


# Last, because it leaves the agent running with other flags.
test_init_containers = test_limits.test_init_containers_sidecars_and_unready_pods_are_limited
