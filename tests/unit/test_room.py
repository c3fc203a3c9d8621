"""Room for online pods' requests, on a node of 16 GiB where BE pods hold 8."""

import pytest

from agent.model.snapshot import Memory
from cgroups.model import MemoryUse
from tests.unit.builders import GIB, FakeClockNode, config, container, pod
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
    assert "pod default/cc has arrived" in str(host.state.shortage.room.cause)
    host.tick(3)
    assert not host.state.shortage.room.cause and not host.state.shortage.clamps


def test_the_unused_request_of_a_running_service_is_for_sale(kernel, host):
    kernel.make(SERVICE)
    host.pods.append(service("10Gi"))
    host.tick(5)
    assert not host.plan.evictions and not host.state.shortage.room.cause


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
    [("12Gi", 3, True), ("12Gi", 1.25, False), ("7Gi", 3, False)],
)
def test_a_running_service_gets_room_by_the_time_left(kernel, host, request_, gib_per_s, evicts):
    kernel.make(SERVICE)
    host.pods.append(service(request_))
    host.tick(3)
    for second in (1, 2):
        use(kernel, second * gib_per_s)
        host.tick()
    assert host.snapshot.memory.available_bytes >= 2 * GIB
    assert bool(needed_gib(host)) == evicts


def test_the_hosts_own_cache_counts_as_free(kernel, host):
    meminfo = (
        "MemFree: 1048576 kB\nActive(file): 9437184 kB\nInactive(file): 0 kB\nSReclaimable: 0 kB"
    )
    (host.folder / "meminfo").write_text(meminfo)
    host.tick()
    kernel.make(SERVICE)
    host.pods.append(service("7Gi"))
    host.tick()
    assert host.snapshot.memory.available_bytes == GIB and not host.plan.evictions


def test_room_is_kept_through_a_long_init_container_but_not_for_later_pods_that_fit(kernel, host):
    host.tick()
    kernel.make(SERVICE, "kubepods/burstable/poddd")
    starting = {"initContainers": [container("init")], "status": {"containerStatuses": []}}
    host.pods.append(service("10Gi", **starting))
    host.tick(100)
    assert host.state.shortage.room.cause
    host.pods[-1] = service("10Gi")
    host.tick(50)
    host.pods.append(pod("dd", containers=[container("d", {"memory": "1Mi"})]))
    host.tick(15)
    assert not host.state.shortage.room.cause


@pytest.mark.parametrize("grace_s", [1, 2, 10])
def test_an_evicted_pod_is_killed_when_the_service_cannot_wait_out_its_grace(grace_s):
    evicted = {"deletionTimestamp": "now", "deletionGracePeriodSeconds": grace_s}
    pods = [pod("aa", "BE", metadata=evicted), pod("bb", "BE"), service("12Gi")]
    n = FakeClockNode(
        pods=pods, configuration=config(evictingConfig={"emergencyGracePeriodSeconds": grace_s})
    )
    batch = dict.fromkeys(BATCH, MemoryUse(4 * GIB, 4 * GIB, 0))
    for held in (GIB, 5 * GIB):
        online = {"cc": MemoryUse(held, held, 0)}
        n.run(1, short=Memory(8 * GIB - held, batch, online=online))
    assert n.state.emergency.kills.keys() == n.state.shortage.clamps.keys() == {"aa"}


@pytest.mark.parametrize(("shared_gib", "evicts"), [(4, True), (0, False)])
def test_memory_that_only_kubelet_can_free_is_asked_for_earlier(shared_gib, evicts):
    n = FakeClockNode(pods=[pod("aa", "BE"), pod("bb", "BE"), service("15Gi")])
    batch = dict.fromkeys(BATCH, MemoryUse(4 * GIB, 4 * GIB, 0, shared_bytes=shared_gib * GIB))
    for held in (0, 1.25 * GIB, 2.5 * GIB):
        online = {"cc": MemoryUse(int(held), int(held), 0)}
        n.run(1, short=Memory(int(8 * GIB - held), batch, online=online))
    assert bool(n.orders) == evicts


def test_a_restart_keeps_the_room(kernel, host):
    host.tick(2)
    kernel.make(SERVICE)
    host.pods.append(service("10Gi"))
    host.tick()
    host.restart()
    host.tick(2)
    assert "pod default/cc has arrived" in str(host.state.shortage.room.cause)
