"""Room for online pods' requests, on a node of 16 GiB where BE pods hold 8."""

import pytest

from tests.unit.builders import GIB, container, pod
from tests.unit.host_node import HostNode

SERVICE = "kubepods/burstable/podcc"
BATCH = {"aa": "kubepods/besteffort/podaa", "bb": "kubepods/besteffort/podbb"}


def service(request, **fields):
    return pod("cc", containers=[container("c", {"memory": request})], **fields)


def use(kernel, service_gib=0.0, cache_gib=0):
    kernel.set_use("kubepods", charged_bytes=int((8 + service_gib) * GIB))
    if cache_gib:
        prefix = "" if kernel.version == 2 else "total_"
        stat = f"{prefix}inactive_file 0\n{prefix}active_file {cache_gib * GIB}\n"
        kernel.path("kubepods", "memory.stat").write_text(stat)
    if service_gib:
        kernel.set_use(SERVICE, charged_bytes=int(service_gib * GIB))


@pytest.fixture
def host(kernel):
    kernel.make(*BATCH.values())
    for directory in BATCH.values():
        kernel.set_use(directory, charged_bytes=4 * GIB)
    use(kernel)
    return HostNode(kernel, [pod(uid, "BE") for uid in BATCH])


def needed_gib(host):
    return [round(order.needed / GIB, 1) for order in host.plan.evictions if order.is_emergency]


@pytest.mark.parametrize(
    ("request_", "cache_gib", "needed"), [("10Gi", 0, [2.8]), ("10Gi", 3, []), ("7Gi", 0, [])]
)
def test_room_is_made_when_a_new_request_does_not_fit(kernel, host, request_, cache_gib, needed):
    use(kernel, cache_gib=cache_gib)
    host.tick(2)
    host.pods.append(service(request_))
    host.tick()
    assert needed_gib(host) == [], "kubelet may yet reject it"
    kernel.make(SERVICE)
    host.tick()
    assert needed_gib(host) == needed


def test_room_is_kept_only_while_the_service_starts(kernel, host):
    host.tick()
    kernel.make(SERVICE)
    host.pods.append(service("10Gi"))
    host.tick(59)
    assert "pod default/cc has arrived" in host.state.shortage.room_reason
    host.tick(3)
    assert not host.state.shortage.room_reason and not host.state.shortage.clamps


def test_the_unused_request_of_a_running_service_is_for_sale(kernel, host):
    kernel.make(SERVICE)
    host.pods.append(service("10Gi"))
    host.tick(5)
    assert not host.plan.evictions and not host.state.shortage.room_reason


@pytest.mark.parametrize(("request_", "needed"), [("12Gi", [4.8]), ("100Gi", [])])
def test_a_resize_counts_as_an_arrival_unless_it_cannot_be_granted(kernel, host, request_, needed):
    kernel.make(SERVICE)
    host.pods.append(service("1Gi"))
    host.tick(2)
    host.pods[-1] = service(request_)
    host.tick()
    assert needed_gib(host) == needed


@pytest.mark.parametrize(
    ("request_", "gib_per_s", "evicts"),
    [("12Gi", 1.25, True), ("12Gi", 0.5, False), ("6Gi", 1.25, False)],
)
def test_a_running_service_gets_room_by_the_time_left(kernel, host, request_, gib_per_s, evicts):
    kernel.make(SERVICE)
    host.pods.append(service(request_))
    host.tick(3)
    for second in (1, 2):
        use(kernel, second * gib_per_s)
        host.tick()
    assert host.snapshot.memory.available_bytes > 5 * GIB
    assert bool(needed_gib(host)) == evicts
