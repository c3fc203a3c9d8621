"""No pod's own weight misleads a kubelet that reads it back."""

from dataclasses import replace

import msgspec
import pytest

from agent.model.node import NodeView
from cgroups.knobs import Knob
from cgroups.model import IDLE, batch_weight, kubelet_weight
from kube.objects import Node
from tests.unit.builders import BATCH_CPU, config, container, pod
from tests.unit.host_node import HostNode

TIER = "kubepods/besteffort"
BEST_EFFORT = {"qosClass": "BestEffort"}
BATCH = pod("b", "BE", containers=[container("c1", limits={BATCH_CPU: "1000"})], status=BEST_EFFORT)
CASES = {
    "online BestEffort": ([pod("a", status=BEST_EFFORT), BATCH], {}, "give it a CPU request"),
    "batch-cpu": ([BATCH], {"enable": False}, "turn cpuQosConfig on"),
    "idle": ([BATCH], {"useCpuIdle": True}, "remove cpuQosConfig.useCpuIdle"),
    "HLS": (
        [pod("a", "HLS", containers=[container("c1", {"cpu": "1"})])],
        {"highPriorityWeightPercent": 300},
        "raise that request",
    ),
}


def release_of(version):
    node = msgspec.convert({"status": {"nodeInfo": {"kubeletVersion": version}}}, Node)
    return NodeView.of(node).kubelet_release


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("version", ["v1.36.0-rc.1", "v1.37.2-gke.1200", "v1.100.0+k3s1", "v2.0.0"])
def test_a_kubelet_upgrade_takes_each_raised_weight_back_and_says_so(kernel, case, version):
    pods, cpu_qos, remedy = CASES[case]
    kernel.make(*(f"{TIER}/pod{each.uid}/c1" for each in pods))
    host, directory = HostNode(kernel, pods), f"{TIER}/pod{pods[0].uid}"
    host.config = config(cpuQosConfig=cpu_qos)
    native = kubelet_weight(pods[0].cpu_request_millicores, kernel.version)
    host.view = replace(host.view, kubelet_release=release_of("v1.35.9"))
    assert host.tick() == []
    assert (weight := host.value(directory, Knob.WEIGHT)) > native or weight == IDLE

    host.view = replace(host.view, kubelet_release=release_of(version))
    (notice,) = host.tick(2)
    assert host.value(directory, Knob.WEIGHT) == native
    assert notice.event == "CPUWeightNotRaised" and remedy in notice.message
    if BATCH in pods:
        assert host.value(f"{TIER}/podb/c1", Knob.WEIGHT) == batch_weight(1000, kernel.version)
