"""While a service wants every CPU, batch work is slow but never stuck."""

import os
import time

import pytest

from bench import rig
from bench.programs.grower import touched
from lab import names, workloads
from lab.webhook import is_converted, labelled
from tests.lab.steps import MIB, batch_pod, becomes, messages, oversubscribe

pytestmark = pytest.mark.alone

ALWAYS = {names.BATCH_LABEL: "always"}
WAIT = "until [ -e /tmp/go ]; do sleep 0.1; done"
PEAK = f"{WAIT}; {workloads.spin(4 * os.cpu_count())}"


def probed_job(name, **fields):
    pod = workloads.pod(name, workloads.spin(2), **fields)
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 2, "failureThreshold": 3}
    pod["spec"]["containers"][0]["livenessProbe"] = probe
    return workloads.job(pod, backoffLimit=0)


def test_jobs_start_answer_their_probes_and_end_and_the_service_keeps_the_cpus(
    cluster, node, install
):
    service = node.start(workloads.pod("service", PEAK, requests={"cpu": "1500m"}))
    install()
    everything = node.pods_cgroup()

    def summary_has(pod):
        """kubelet asks the runtime about every container for this, so a stuck start hangs it."""
        path = f"/api/v1/nodes/{node.name}/proxy/stats/summary"
        return pod in cluster.kubectl("get", "--raw", path, timeout_s=10)

    # One that is a BE pod by its own annotation keeps its probe's timeout of one second.
    by_hand = node.start(probed_job("by-hand", level="BE", requests=workloads.batch(100)))
    tier = node.cgroup(by_hand).parent
    resting = tier.cpu_weight()
    cluster.exec(service, "touch /tmp/go")
    becomes(cluster, lambda: tier.cpu_weight() > resting, True)
    with labelled(cluster, "default", ALWAYS):
        for name in "abc":
            node.apply(probed_job(name, requests={"cpu": "100m", "memory": "32Mi"}))
        cluster.wait_until(
            lambda: summary_has("service") and len(cluster.pods(phase="Running")) == 5,
            30,
            "the Jobs to start",
        )
    jobs = [cluster.wait_running(name)[0] for name in "abc"]
    assert all(map(is_converted, jobs))

    services_cgroup, pods = node.cgroup(service), (by_hand, *jobs)
    before = services_cgroup.cpu_used_us(), everything.cpu_used_us()
    cluster.holds_for(
        lambda: summary_has("service") and all(rig.is_undisturbed(node, each) for each in pods),
        20,
        "no Job to be killed",
    )
    used_us = services_cgroup.cpu_used_us() - before[0]
    assert used_us / (everything.cpu_used_us() - before[1]) > 0.8
    assert not any(messages(cluster, each, "Unhealthy") for each in jobs)

    cluster.delete("Job", "a")
    becomes(cluster, lambda: cluster.find("Pod", jobs[0]["metadata"]["name"]), None)
    cluster.delete("Pod", "service", grace_s=0)
    becomes(cluster, tier.cpu_weight, resting)


def test_kubelet_starts_while_the_agent_holds_the_weight_of_a_tier(cluster, node, agent):
    """On cgroup v1 kubelet writes that weight, reads it back, and exits if it has changed."""
    oversubscribe(node, agent, evicting={"evictingCPUHighWatermark": 200})
    tier = node.cgroup(node.start(batch_pod("job"))).parent
    kubelets = tier.cpu_weight()
    node.start(workloads.pod("service", workloads.spin(2), requests={"cpu": "1500m"}))

    def is_raised():
        return tier.cpu_weight() > kubelets

    for _ in range(3):
        becomes(cluster, is_raised, True)
        node.restart_kubelet()
    if tier.version == 1:
        # Only about one start in six is slow enough to be overtaken, so this writer waits.
        becomes(cluster, is_raised, True)
        written_at = time.monotonic()
        tier.write("cpu.shares", kubelets)
        while not is_raised() and time.monotonic() < written_at + 20:
            time.sleep(0.01)
        assert is_raised() and time.monotonic() - written_at > 0.15


def test_a_service_that_computes_while_it_grows_gets_a_jobs_memory(cluster, node, install):
    size = {"memory": "2500Mi", "cpu": "1500m"}
    manifest = rig.python_pod(
        node, "service", "grower", 500 * 10**6, 2400 * MIB, 0, requests=size, restartPolicy="Never"
    )
    # With the least weight in its own pod, so that the growth is not slowed.
    manifest["spec"]["containers"].append(workloads.container("computes", PEAK))
    service = node.start(manifest)
    install()
    with labelled(cluster, "default", ALWAYS):
        job = workloads.pod("job", requests={"cpu": "100m", "memory": "1800Mi"})
        # As process 1 with no handler, the shell ignores SIGTERM.
        script = workloads.hold_memory(1750)
        job["spec"]["containers"][0] |= {"command": ["sh", "-c"], "args": [script]}
        holder = node.cgroup(node.start(workloads.job(job)))
    cluster.wait_until(lambda: holder.memory_bytes() > 1750 * MIB, 60, "the Job's memory")
    touched(2400 * MIB).close()  # A virtual machine is slow to hand out a page for the first time.

    growing = rig.quiet(node.cgroup(service, "main"))
    cluster.exec(service, "touch /tmp/go", "computes")
    rig.connect(service).close()
    cluster.wait_until(
        lambda: not rig.processes(growing) or growing.memory_bytes() > 2400 * MIB,
        30,
        "the service to fill",
    )
    time.sleep(2)  # for kubelet to evict it, if it is going to
    assert rig.processes(growing) and rig.is_undisturbed(node, service)
