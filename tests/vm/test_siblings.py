"""The back-off on cgroup v2, with eight CPUs in sibling pairs and kubelet's static CPU manager."""

import pytest

from lab import workloads
from lab.vm import worker
from tests.lab.steps import becomes, is_running
from tests.lab.test_back_off import SPIN_ON_CPU_0, STATIC, WEAK, colocate, cpus_of
from tests.lab.test_threads import expected, scheduling


@pytest.fixture
def eight_cpus(node):
    with worker.all_cpus_online():
        node.restart_kubelet(STATIC | {"systemReserved": {"cpu": "1", "memory": "512Mi"}})
        yield
        node.cluster.remove_workloads()


def test_whole_cores_are_taken_and_exclusive_ones_stay_exclusive(cluster, node, eight_cpus, agent):
    siblings = node.machine.run("sh", "-c", "cat /sys/devices/system/cpu/*/*/thread_siblings_list")
    assert sorted(set(siblings.split())) == ["0-1", "2-3", "4-5", "6-7"]
    colocate(node, agent, "--v=1")  # A new agent, which has not seen the two CPUs of before.
    whole = {"cpu": "2", "memory": "32Mi"}
    node.apply(workloads.pod("exclusive", limits=whole))
    other = node.start(workloads.pod("other", level="BE"))
    batch = node.start(workloads.pod("batch", SPIN_ON_CPU_0, level="BE"))
    (exclusive,) = cluster.wait_running("exclusive")
    becomes(cluster, lambda: cpus_of(node, batch), "0-1,4-7", timeout_s=60)
    main = node.cgroup(batch, "main")
    becomes(cluster, lambda: scheduling(node, main), expected(node))
    service = node.start(workloads.pod("service", SPIN_ON_CPU_0, **WEAK))

    # The next trial returns the core for good, since a new cpuset has unpinned the batch work.
    becomes(cluster, lambda: [cpus_of(node, p) for p in (batch, other)], ["4-7"] * 2, timeout_s=180)
    assert is_running(cluster, other) and "Cannot set" not in agent.log()
    assert [cpus_of(node, each) for each in (exclusive, service)] == ["2-3", "0-1,4-7"]

    assert agent.stop() == 0
    assert [cpus_of(node, each) for each in (batch, other)] == ["0-1,4-7"] * 2
