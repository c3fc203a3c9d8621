"""A shortage of memory costs the least batch work that keeps the service alive."""

import time
from contextlib import nullcontext

import pytest

from lab import names, workloads
from lab.webhook import labelled
from tests.lab.other_webhooks import delaying
from tests.lab.steps import MIB, becomes, configure, messages, oversubscribe
from tests.lab.test_batch_workloads import ALWAYS
from tests.lab.test_fill import FILL
from tests.lab.test_jobs import counted
from tests.lab.test_shortage import GROW, WAIT, statuses

# A ceiling would evict too, and these tests are about the fast path.
DEFAULT_CHECKS = {"monitorInterval": 10, "highUsageCountLimit": 6}


def start_service(node, script):
    pod = workloads.pod(
        "service", f"{WAIT}; {script}", requests={"memory": "2500Mi", "cpu": "100m"}
    )
    return node.start(pod)


def start_jobs(cluster, node, count, mebibytes):
    size = workloads.batch(10, f"{mebibytes + 10}Mi")
    pod = workloads.pod("jobs", workloads.hold_memory(mebibytes), level="BE", requests=size)
    node.apply(workloads.job(pod, completions=count, parallelism=count, backoffLimit=0))
    pods, everything = cluster.wait_running("jobs", count, 120), node.pods_cgroup()
    cluster.wait_until(
        lambda: everything.working_set_bytes() > count * mebibytes * MIB, 120, "the Jobs' memory"
    )
    return pods


def survivors(cluster, pods):
    running = {each["metadata"]["uid"] for each in cluster.pods("jobs", "Running")}
    return sum(each["metadata"]["uid"] in running for each in pods)


def let_it_grow(cluster, node, service, mebibytes):
    cluster.exec(service, "touch /tmp/go")
    cgroup = node.cgroup(service)
    cluster.wait_until(lambda: cgroup.memory_bytes() > mebibytes * MIB, 120, "the service to fill")
    time.sleep(5)  # for any eviction that is still to come
    assert statuses(cluster, service)["main"]["restartCount"] == 0


@pytest.mark.parametrize(
    ("count", "each_mib", "service_mib", "answer_s", "enough"),
    [(8, 200, 1350, 0, 3), (5, 400, 825, 1, 1)],
    ids=["leaving pods count", "unanswered evictions count"],
)
def test_no_more_jobs_go_than_would_do(
    cluster, node, agent, tmp_path, count, each_mib, service_mib, answer_s, enough
):
    service = start_service(node, workloads.grow_memory(service_mib))
    oversubscribe(node, agent, FILL, evicting=DEFAULT_CHECKS)
    with delaying(cluster, tmp_path, answer_s) if answer_s else nullcontext():
        pods = start_jobs(cluster, node, count, each_mib)
        let_it_grow(cluster, node, service, service_mib)
    assert 1 <= count - survivors(cluster, pods) <= enough
    assert counted(cluster, "jobs") == (0, 0, [])


def test_a_leak_costs_only_the_leaker_and_a_passing_buffer_nothing(cluster, node, agent):
    service = start_service(
        node, f"{workloads.hold_memory(300).replace(workloads.IDLE, 'sleep 1')}; {workloads.IDLE}"
    )
    oversubscribe(node, agent, FILL, evicting={"monitorInterval": 3, "highUsageCountLimit": 20})
    pods = start_jobs(cluster, node, 4, 510)
    leaker = workloads.pod("leaker", GROW, level="BE", requests=workloads.batch(10, "128Mi"))
    leaker["spec"]["containers"][0]["command"][2] = 'trap "exit 0" TERM; sh -c "$1" & wait $!'
    node.apply(workloads.job(leaker, backoffLimit=0))
    becomes(cluster, lambda: counted(cluster, "leaker")[:2], (0, 1), timeout_s=120)
    assert survivors(cluster, pods) == 4
    becomes(cluster, lambda: node.allocatable(names.BATCH_MEMORY) > (4 * 520 + 128) * MIB, True, 40)

    cluster.exec(service, "touch /tmp/go")
    cluster.holds_for(lambda: survivors(cluster, pods) == 4, 5, "no eviction")


@pytest.mark.parametrize("how", ["paused", "unlabelled"])
def test_a_service_lives_although_no_eviction_is_granted_or_wanted(cluster, node, agent, how):
    service = start_service(node, workloads.grow_memory(2000))
    oversubscribe(node, agent, FILL, evicting=DEFAULT_CHECKS)
    cluster.apply(workloads.disruption_budget("jobs", 1))
    (pod,) = start_jobs(cluster, node, 1, 1500)
    if how == "paused":
        node.annotate({"pumice.io/pause": "true"})
    else:
        node.label({names.OVERSUBSCRIPTION_LABEL: None})
    becomes(cluster, lambda: node.allocatable(names.BATCH_MEMORY), 1510 * MIB)
    let_it_grow(cluster, node, service, 2000)
    (killed,) = messages(cluster, pod, "KilledForMemory")
    assert "its eviction had not been granted" in killed
    assert counted(cluster, "jobs") == (0, 0, [])


FAILS_ON_A_KILL = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}


@pytest.mark.parametrize(
    ("restarts", "spec"),
    [("Never", {"podFailurePolicy": {"rules": [FAILS_ON_A_KILL]}}), ("OnFailure", {})],
    ids=["a rule for exit code 137", "restarts in place"],
)
def test_the_last_resort_is_free_for_every_kind_of_job(cluster, node, install, restarts, spec):
    service = start_service(node, workloads.grow_memory(2000))
    configure(cluster)
    install()
    size = {"cpu": "10m", "memory": "1510Mi"}
    pod = workloads.pod("jobs", workloads.hold_memory(1500), requests=size, restartPolicy=restarts)
    with labelled(cluster, "default", ALWAYS):
        cluster.apply(workloads.disruption_budget("jobs", 1))
        node.apply(workloads.job(pod, backoffLimit=0, **spec))
        (pod,) = cluster.wait_running("jobs", 1, 120)
        cgroup = node.cgroup(pod)
        cluster.wait_until(lambda: cgroup.memory_bytes() > 1500 * MIB, 120, "the Job's memory")
        let_it_grow(cluster, node, service, 2000)
        assert messages(cluster, pod, "KilledForMemory")
        becomes(cluster, lambda: cluster.find("Pod", pod["metadata"]["name"]), None)
        becomes(cluster, lambda: len(cluster.pods("jobs")), 1)
    assert counted(cluster, "jobs") == (0, 0, [])


def test_a_restart_changes_no_offer(cluster, node, agent):
    oversubscribe(node, agent, FILL)
    first = node.allocatable(names.BATCH_MEMORY)
    spike = node.start(workloads.pod("spike", workloads.hold_memory(500)))
    cluster.wait_until(
        lambda: node.allocatable(names.BATCH_MEMORY) < first - 450 * MIB, 60, "a peak"
    )
    time.sleep(20)  # A peak that is a fifth of the history still counts.
    cluster.delete("Pod", spike["metadata"]["name"])
    node.start(workloads.pod("idle", requests={"memory": "1000Mi"}))
    most = first - 1400 * MIB
    cluster.wait_until(lambda: node.allocatable(names.BATCH_MEMORY) < most, 20, "its charge")
    agent.kill()
    agent.start(FILL)
    cluster.wait_until(
        lambda: agent.reading("pumice_batch_offer_ratio", resource="memory") > 0, 60, "a sample"
    )
    cluster.holds_for(lambda: node.allocatable(names.BATCH_MEMORY) < most + 100 * MIB, 4, "no rise")


def test_cache_that_a_job_leaves_behind_is_no_online_use(cluster, node, agent):
    oversubscribe(node, agent, FILL)
    reads = "for _ in 1 2 3 4; do cat /data/file >/dev/null; done; sleep 2"
    script = f"dd if=/dev/zero of=/data/file bs=1M count=900 conv=fsync; {reads}"
    pod = workloads.pod("reader", script, level="BE", requests=workloads.batch(10, "64Mi"))
    # The node's own /var/lib is a tmpfs, whose files the kernel can't drop.
    folder = node.machine.run("mktemp", "-d", "-p", "/var/lib/kubelet").strip()
    pod["spec"]["volumes"] = [{"name": "data", "hostPath": {"path": folder}}]
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    try:
        node.apply(workloads.job(pod))
        becomes(cluster, lambda: counted(cluster, "reader")[0], 1, timeout_s=120)
        cluster.delete("Job", "reader")
        becomes(cluster, lambda: cluster.objects("Pod"), [])
        time.sleep(3)
        # Some machines drop part of the idle cache unasked.
        assert agent.reading("pumice_usage_ratio", resource="memory") > 0.1
    finally:
        node.machine.run("rm", "-r", folder)
    time.sleep(3)
    assert agent.reading("pumice_predicted_peak_ratio", resource="memory") < 0.08
