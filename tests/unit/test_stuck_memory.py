import pytest

from cgroups.knobs import Knob
from cgroups.model import UNLIMITED
from tests.unit.builders import GIB, config, container, pod
from tests.unit.host_node import HostNode

APP = "kubepods/burstable/poda/c1"
HALF = {"volcano.sh/colocation-config": '{"memoryQos": {"highRatio": 50}}'}
PRESSURE = "some avg10=99.00 avg60=99.00 total=1\nfull avg10=99.00 avg60={} total=1\n"


@pytest.mark.parametrize("kernel", [2], indirect=True)
@pytest.mark.parametrize(
    ("stalled", "charged", "high"),
    [(45.5, GIB, UNLIMITED), (20.0, GIB, GIB // 2), (45.5, GIB // 4, GIB // 2)],
)
def test_only_a_container_that_is_stuck_at_memory_high_is_let_go(kernel, stalled, charged, high):
    kernel.make(APP)
    host = HostNode(
        kernel, [pod("a", "BE", HALF, containers=[container("c1", {}, {"memory": "1Gi"})])]
    )
    host.config = config(memoryQosV2Config={"enable": True})
    host.tick()
    kernel.set_use(APP, charged_bytes=charged)
    pressure = kernel.path(APP, "memory.high").with_name("memory.pressure")
    pressure.write_text(PRESSURE.format(stalled))
    host.tick(12)
    pressure.write_text(PRESSURE.format(0))
    reasons = [notice.event for notice in host.tick(12)]
    assert host.value(APP, Knob.MEMORY_HIGH) == high
    assert reasons == ["MemoryHighLifted"] * (high == UNLIMITED)


@pytest.mark.parametrize("kernel", [2], indirect=True)
def test_a_container_far_over_memory_high_is_let_go_although_it_shows_no_stall(kernel):
    kernel.make(APP)
    host = HostNode(
        kernel, [pod("a", "BE", HALF, containers=[container("c1", {}, {"memory": "1Gi"})])]
    )
    host.config = config(memoryQosV2Config={"enable": True})
    host.tick()
    kernel.set_use(APP, charged_bytes=GIB * 3 // 4)
    assert [notice.event for notice in host.tick(40)] == ["MemoryHighLifted"]
    assert host.value(APP, Knob.MEMORY_HIGH) == UNLIMITED
