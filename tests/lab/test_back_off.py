"""Seeing that a service waits for a CPU, and taking cores from batch work for it."""

import json

import pytest

from lab import names, workloads
from tests.lab.steps import becomes, configure, is_running, messages

# With every pod on one CPU, who waits for whom is up to the weights and not to the balancer.
SPIN_ON_CPU_0 = "taskset -c 0 sh -c 'while :; do :; done'"
SPIN_ON_CPU_1 = SPIN_ON_CPU_0.replace("-c 0", "-c 1")
# Its tier then weighs about as little as that of the BE pods.
WEAK = {"requests": {"cpu": "1m"}}
STATIC = {"cpuManagerPolicy": "static"}


def colocate(node, agent, *flags, **settings):
    configure(node.cluster, cpuQosConfig=settings)
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start(*flags)


def cpus_of(node, pod):
    cgroup = node.cgroup(pod, "main")
    return cgroup.read("cpuset.effective_cpus" if cgroup.version == 1 else "cpuset.cpus.effective")


def waiting(agent):
    causes = ("batch", "other", "unchecked")
    return {c for c in causes if (agent.metric("pumice_online_pods_waiting", cause=c) or 0) > 0}


@pytest.mark.alone
def test_a_core_is_taken_for_a_waiting_service_beside_the_static_cpu_manager(cluster, node, agent):
    node.restart_kubelet(STATIC)
    node.apply(workloads.pod("service", SPIN_ON_CPU_0, **WEAK))
    batch = node.start(workloads.pod("batch", SPIN_ON_CPU_0, level="BE"))
    (service,), every = cluster.wait_running("service"), cpus_of(node, batch)
    colocate(node, agent)

    becomes(cluster, lambda: bool(agent.metric("pumice_batch_cpus_taken")), True, timeout_s=40)
    becomes(cluster, lambda: cpus_of(node, batch).startswith("0"), False)
    narrowed = cpus_of(node, batch)
    assert cpus_of(node, service) == every
    assert "so batch work is kept off" in agent.log()
    assert json.loads(agent.get("/status")[1])["waits"]["taken_cpus"].startswith("0")
    cause = "a pod waited for a CPU beside batch work"
    event = f"Cores are taken from BE pods, because {cause}"
    becomes(cluster, lambda: messages(cluster, node.get(), "BatchBackedOff"), [event])
    becomes(cluster, lambda: agent.reading("pumice_online_cpu_wait_ratio") < 0.25, True)

    # A trial gives the core back for two seconds, and the next is half a minute later.
    becomes(cluster, lambda: agent.log().count("is kept off") > 1, True)
    later = node.start(workloads.pod("later", level="BE"))
    becomes(cluster, lambda: cpus_of(node, later), narrowed)
    assert is_running(cluster, later) and "Cannot set" not in agent.log()

    assert agent.stop() == 0
    assert [cpus_of(node, each) for each in (batch, later)] == [every] * 2


@pytest.mark.alone
def test_cores_come_back_and_none_is_kept_for_a_wait_that_batch_work_does_not_cause(
    cluster, node, agent
):
    node.apply(workloads.pod("service", SPIN_ON_CPU_0, **WEAK))
    # It keeps a second CPU busy too, so that its use alone does not clear it.
    script = f"{SPIN_ON_CPU_0} & {SPIN_ON_CPU_1}"
    batch = node.start(workloads.pod("batch", script, level="BE"))
    every = cpus_of(node, batch)
    colocate(node, agent)
    becomes(cluster, lambda: cpus_of(node, batch) == every, False, timeout_s=40)
    cluster.delete("Pod", "service", grace_s=0)
    becomes(cluster, lambda: cpus_of(node, batch), every)

    node.apply(workloads.pod("one", SPIN_ON_CPU_0, requests={"cpu": "500m"}))
    node.apply(workloads.pod("other", SPIN_ON_CPU_0, requests={"cpu": "500m"}))
    held = workloads.pod("held", SPIN_ON_CPU_1, limits={"cpu": "100m"})
    node.start(held)

    def is_cleared():
        is_back = (
            "even with batch work down to one core" in agent.log() and cpus_of(node, batch) == every
        )
        return is_back and waiting(agent) == {"other"}

    cluster.wait_until(is_cleared, 40, "batch work to be cleared")
    cluster.holds_for(is_cleared, 6, "batch work to keep its cores")
    report = json.loads(agent.get("/status")[1])
    assert {each["pod"] for each in report["waits"]["over"]} == {"default/one", "default/other"}
    waits = {each["name"]: each["cpu_wait_percent"] for each in report["pods"]}
    assert 35 < waits["one"] < 80 and waits["held"] < 5
    assert 0.35 < agent.reading("pumice_online_cpu_wait_ratio") < 0.8
