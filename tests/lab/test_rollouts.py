"""A rollout costs batch work nothing, and a pod that has to go gets the time to save its work."""

import time

from lab import names, workloads
from lab.standins.metrics_server import MetricsServer
from tests.lab.steps import MIB, becomes, messages, oversubscribe
from tests.lab.test_fill import FILL
from tests.lab.test_least_work import DEFAULT_CHECKS, let_it_grow, start_jobs, survivors
from tests.lab.test_shortage import WAIT


def service(name, then=workloads.IDLE):
    script = f"{workloads.hold_memory(150)} & {then}"
    return workloads.deployment(workloads.pod(name, script, requests={"memory": "1300Mi"}))


def test_a_rollout_evicts_nothing_and_the_new_replica_still_gets_its_request(cluster, node, agent):
    old = node.start(service("web", f"{WAIT}; {workloads.grow_memory(1100)}"))
    cluster.wait_until(lambda: node.cgroup(old).memory_bytes() > 150 * MIB, 30, "its memory")
    oversubscribe(node, agent, FILL, evicting=DEFAULT_CHECKS)
    pods, offer = start_jobs(cluster, node, 6, 320), node.allocatable(names.BATCH_MEMORY)

    cluster.kubectl("rollout", "restart", "deployment/web")
    becomes(cluster, lambda: cluster.find("Pod", old["metadata"]["name"]), None, 60)
    (new,) = cluster.wait_running("web")
    cluster.wait_until(
        lambda: node.allocatable(names.BATCH_MEMORY) > offer - 64 * MIB, 30, "its offer"
    )
    assert survivors(cluster, pods) == 6

    let_it_grow(cluster, node, new, 1240)
    assert 0 < survivors(cluster, pods) < 6
    # The spike has not lasted, so the node sells again as soon as its hold is over.
    cluster.delete("Deployment", "web")
    cluster.wait_until(
        lambda: agent.reading("pumice_predicted_peak_ratio", resource="memory") < 0.15, 180, "calm"
    )


def test_a_replica_is_known_by_its_use_elsewhere_and_a_stranger_gives_notice(cluster, node, agent):
    oversubscribe(node, agent, FILL, evicting=DEFAULT_CHECKS)
    saves = f'trap "sleep 8; echo saved; sleep 9; exit" TERM; {workloads.hold_memory(2000)} & wait'
    batch = workloads.pod("jobs", level="BE", requests=workloads.batch(10, "2010Mi"))
    batch["spec"] |= {"terminationGracePeriodSeconds": 45}
    batch["spec"]["containers"][0] |= {"command": ["sh", "-c"], "args": [saves]}
    pod = node.start(batch)
    cluster.wait_until(lambda: node.cgroup(pod).memory_bytes() > 2000 * MIB, 60, "its memory")

    with MetricsServer().registered(cluster) as server:
        sibling = {"name": "known-5d4f-abcde", "namespace": "default"}
        server.pods = [{"metadata": sibling, "containers": [{"usage": {"memory": "150Mi"}}]}]
        node.start(service("known"))
        time.sleep(3)
        assert not cluster.events(pod, "Evicted")

        node.start(service("stranger"))
    cluster.wait_until(lambda: "saved" in cluster.logs(pod), 30, "its checkpoint")
    (told,) = messages(cluster, pod, "EvictionDetails")
    assert "with 45 s of grace" in told
