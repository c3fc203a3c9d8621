"""The `fill` policy on a real node, and beside the extender's default source."""

import json

import pytest

from lab import names, workloads
from lab.scheduling import hollow_pod
from lab.standins.metrics_server import MetricsServer
from tests.lab.node_history import history_from_now
from tests.lab.steps import MIB, batch_pod, becomes, is_running, messages, oversubscribe

FILL = "--oversubscription-policy=fill"


@pytest.mark.alone
def test_a_cpu_peak_evicts_only_the_pod_that_it_starves_for_long(cluster, node, agent):
    oversubscribe(node, agent, FILL, fillConfig={"starvedSeconds": 8})
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU) >= 1700, True)
    node.apply(batch_pod("asleep"))
    hungry = node.start(batch_pod("hungry", workloads.spin(), millicores=1200))
    (asleep,) = cluster.wait_running("asleep")
    becomes(cluster, node.cgroup(hungry, "main").quota_us, 200_000)

    history = history_from_now(node)
    node.start(workloads.pod("peak", workloads.spin(4), requests={"cpu": "1500m"}))
    cluster.holds_for(lambda: is_running(cluster, hungry), 7, "the pod to outlast a peak")
    starved = ["Evict offline pod due to cpu starvation"]
    becomes(cluster, lambda: messages(cluster, hungry, "Evicted"), starved, timeout_s=90)
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), 100)
    assert is_running(cluster, asleep)
    assert not any(is_tainted for is_tainted, _ in history())


def test_memory_over_the_ceiling_costs_the_least_work_and_services_still_land(cluster, node, agent):
    oversubscribe(node, agent, FILL, fillConfig={"memoryCeilingPercent": 40})
    work = "timeout 2 sh -c 'while :; do :; done'"
    node.apply(batch_pod("fresh", workloads.hold_memory(300), memory="320Mi"))
    worked = node.start(
        batch_pod("worked", f"{work}; {workloads.hold_memory(400)}", memory="420Mi")
    )
    (fresh,) = cluster.wait_running("fresh")
    becomes(cluster, lambda: node.cgroup(worked).memory_bytes() > 400 * MIB, True)
    report = json.loads(agent.get("/status")[1])
    assert report["policy"] == "fill" and report["use"]["cpu"]["high_percent"] is None
    assert [each["pod"] for each in report["next_evictions"]["memory"]][:1] == ["default/fresh"]

    history = history_from_now(node)
    node.start(workloads.pod("service", workloads.hold_memory(720)))
    becomes(cluster, lambda: bool(messages(cluster, fresh, "Evicted")), True)
    node.start(workloads.pod("next-service"), timeout_s=20)
    becomes(cluster, lambda: node.allocatable(names.BATCH_MEMORY), 420 * MIB)
    assert is_running(cluster, worked)
    assert not any(is_tainted for is_tainted, _ in history())


@pytest.mark.alone
def test_a_node_that_is_full_of_batch_work_stays_open_with_the_default_source(
    cluster, node, agent, extender
):
    def passes(level=None):
        pod = hollow_pod("probe", "10m", "1Mi")
        pod["metadata"]["annotations"] = {names.LEVEL_ANNOTATION: level} if level else {}
        return bool(extender.ask("filter", pod, [node.name])["NodeNames"])

    node.start(workloads.pod("batch", workloads.spin(2), level="BE"))
    with MetricsServer().registered(cluster) as server:
        server.set(node.name, cpu="1980m", memory="1Gi")
        extender.start("--metrics-interval=0.5", "--metrics-lag=0")
        extender.wait_for_figures(1)
        assert not passes()
        oversubscribe(node, agent, FILL)
        becomes(cluster, lambda: [passes(), passes("BE")], [True, True], timeout_s=40)
        node.annotate({"pumice.io/pause": "true"})
        becomes(cluster, passes, False)
