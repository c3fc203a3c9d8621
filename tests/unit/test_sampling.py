import pytest

from tests.unit.builders import BATCH_CPU, GIB, config, container, pod
from tests.unit.host_node import HostNode

POD = "kubepods/besteffort/podab"


def job(**fields):
    return pod("ab", "BE", containers=[container("c1", limits={BATCH_CPU: "500"})], **fields)


def write_host(host, busy_ticks):
    (host.folder / "stat").write_text(
        f"cpu  {busy_ticks} 0 0 900 50 0 0 0 {busy_ticks} 0\ncpu0 1\n"
    )


def test_cpu_is_a_rate_and_memory_is_the_working_set(kernel):
    kernel.make(POD)
    host = HostNode(kernel, [job()])
    host.config = config(cpuThrottlingConfig={"enable": True})
    host.tick()
    assert host.snapshot.usage is None
    kernel.set_use("kubepods", cpu_s=2.5, charged_bytes=19 * GIB, inactive_bytes=9 * GIB)
    kernel.set_use(POD, cpu_s=0.5, charged_bytes=GIB, inactive_bytes=2 * GIB)
    host.tick()
    assert host.snapshot.usage.node == {"cpu": 2500, "memory": 10 * GIB}
    assert host.snapshot.usage.pods == {"ab": {"cpu": 500, "memory": 0}}


def test_system_usage_counts_the_whole_host_and_guest_time_once(kernel):
    kernel.make("kubepods")
    host = HostNode(kernel, include_system=True)
    write_host(host, 100)
    host.tick()
    write_host(host, 400)
    host.tick()
    assert host.snapshot.usage.node == {"cpu": 3000, "memory": 4 * GIB}


def test_a_missing_meminfo_is_unknown_and_reported(kernel):
    kernel.make("kubepods")
    host = HostNode(kernel, include_system=True)
    write_host(host, 100)
    (host.folder / "meminfo").unlink()
    (notice,) = host.tick(2)
    assert host.snapshot.usage.node == {"cpu": 0}
    assert "meminfo" in notice.message


@pytest.mark.parametrize("text", [None, "", "nonsense"])
def test_an_unreadable_counter_is_unknown_and_not_idle(kernel, text):
    kernel.make("kubepods")
    host = HostNode(kernel)
    host.tick()
    path = kernel.path("kubepods", "cpu.stat" if kernel.version == 2 else "cpuacct.usage")
    path.unlink() if text is None else path.write_text(text)
    assert [notice.event for notice in host.tick()] == ["ReadingFailed"]
    assert host.snapshot.usage.node == {"memory": 0}


def test_a_counter_that_was_reset_is_unknown_for_one_reading(kernel):
    kernel.make("kubepods")
    kernel.set_use("kubepods", cpu_s=100)
    host = HostNode(kernel)
    host.tick()
    kernel.set_use("kubepods", cpu_s=1)
    host.tick()
    assert "cpu" not in host.snapshot.usage.node
    host.tick()
    assert host.snapshot.usage.node["cpu"] == 0


def test_the_static_cpu_manager_leaves_the_guaranteed_tier_out(kernel):
    kernel.make("kubepods/burstable", "kubepods/besteffort")
    host = HostNode(kernel)
    (host.folder / "cpu_manager_state").write_text('{"policyName": "static"}')
    host.tick()
    for directory, cpu_s in (("", 4), ("/burstable", 1), ("/besteffort", 0.5)):
        kernel.set_use(f"kubepods{directory}", cpu_s)
    host.tick()
    assert (host.snapshot.usage.node["cpu"], host.snapshot.usage.shared_millicores) == (4000, 1500)


def test_the_agent_waits_for_kubepods_to_appear(kernel):
    host = HostNode(kernel)
    (notice,) = host.tick(2)
    assert "no kubepods cgroup" in notice.message and host.snapshot.usage.node == {}
    kernel.make("kubepods")
    assert host.tick(6) == []


def test_a_container_has_exited_when_its_cgroup_has_gone(kernel):
    kernel.make(f"{POD}/c1")
    host = HostNode(kernel, [job(restartPolicy="Never")])
    host.tick()
    assert host.snapshot.is_live(host.pods[0])
    kernel.remove(f"{POD}/c1")
    host.tick()
    assert not host.snapshot.is_live(host.pods[0])


def test_containers_under_another_parent_are_reported_and_count_as_live(kernel):
    kernel.make(POD)
    host = HostNode(kernel, [job(restartPolicy="Never")])
    assert host.tick(5) == []
    assert [notice.event for notice in host.tick(10)] == ["BatchLimitsNotEnforced"]
    assert host.snapshot.is_live(host.pods[0])


@pytest.mark.parametrize(
    ("charged", "inactive", "shmem", "used"), [(11, 9, 0, 2), (14, 12, 0, 2), (4, 0, 4, 4)]
)
def test_clean_cache_is_not_use_and_shared_memory_counts_once(
    kernel, charged, inactive, shmem, used
):
    kernel.make(POD)
    kernel.set_use("kubepods", charged_bytes=charged * GIB, inactive_bytes=inactive * GIB)
    with kernel.path("kubepods", "memory.stat").open("a") as stat:
        stat.write(f"file {(inactive + shmem) * GIB}\nshmem {shmem * GIB}\n")
    host = HostNode(kernel, [job()])
    host.config = config(evictingConfig={"monitorInterval": 1, "highUsageCountLimit": 1})
    host.tick(4)
    assert host.snapshot.usage.node["memory"] == used * GIB
    assert not host.plan.evictions and not host.plan.node.tainted


def test_batch_cpu_is_summed_by_tier_until_a_decision_needs_each_pod(kernel):
    online, burstable = "kubepods/besteffort/podcd", "kubepods/burstable/podef"
    kernel.make(POD, online, burstable)
    host = HostNode(kernel, [job(), pod("cd"), pod("ef", "BE")])
    host.config = config(evictingConfig={"monitorInterval": 1, "highUsageCountLimit": 3})
    rates = {"kubepods": 7.5, "kubepods/besteffort": 5.5, POD: 5, online: 0.5, burstable: 2}
    seen = []
    while not (seen and host.plan.evictions):
        for directory, cores in rates.items():
            kernel.set_use(directory, cpu_s=cores * host.now)
        host.tick()
        if usage := host.snapshot.usage:
            seen.append((usage.batch_millicores, usage.has_each_pod("cpu")))
        assert host.now < 10
    assert seen[0] == (7000, False) and seen[-1] == (7000, True)
    assert [victim.frees for victim in host.plan.evictions[0].candidates] == [5000, 2000]
