"""Pumice's side of what cluster-autoscaler, Karpenter and Kueue do, whose part a test plays."""

import time

from lab import names, workloads
from lab.webhook import create, is_converted, labelled
from tests.lab.admission import applied, read
from tests.lab.steps import becomes, configure, messages
from tests.lab.test_batch_workloads import ALWAYS, SMALL
from tests.lab.test_jobs import counted, job
from tests.lab.test_on_call import pumice

COHORTS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": "cohorts.kueue.x-k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved"},
    },
    "spec": {
        "group": "kueue.x-k8s.io",
        "scope": "Cluster",
        "names": {"kind": "Cohort", "plural": "cohorts"},
        "versions": [
            {
                "name": "v1beta2",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def taint(cluster, node, key, effect):
    taints = [{"key": key, "effect": effect}] if key else None
    cluster.patch("Node", node.name, {"spec": {"taints": taints}})


def blocked(node):
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "blocked"},
        "involvedObject": {"kind": "Node", "name": node.name},
        "source": {"component": "karpenter"},
        "reason": "DisruptionBlocked",
        "message": f'Not all pods would schedule, resources={{"{names.BATCH_CPU}":"100"}}',
        "lastTimestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }


def test_doctor_reads_the_settings_of_an_autoscaler_and_of_kueue(cluster, node, install):
    autoscaler = workloads.pod("cluster-autoscaler", schedulerName="none")
    autoscaler["spec"]["containers"][0]["args"] = ["--expendable-pods-priority-cutoff=-1000"]
    cluster.apply(autoscaler)
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kueue-system"}})
    metadata = {"name": "kueue-manager-config", "namespace": "kueue-system"}
    data = {"config.yaml": "integrations:\n  frameworks:\n  - pod\n"}
    install()
    with applied(
        cluster, [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}]
    ):
        report = pumice(cluster.kubeconfig, "doctor", "--node", node.name, "--json")
    fixes = {each["check"]: each["fix"] for each in report["findings"]}
    assert "a value under -1000" in fixes["autoscaler"] and "transformations" in fixes["kueue"]


def test_batch_work_leaves_a_node_that_its_autoscaler_wants_gone_and_kueue_follows_the_offer(
    cluster, node, install
):
    flavor, cohort, *_ = read("examples/kueue.yaml")

    def quota():
        groups = cluster.get("Cohort", "pumice").get("spec", {}).get("resourceGroups", ())
        return [each["flavors"][0]["resources"][1]["nominalQuota"] for each in groups]

    def leaves(pod, cause):
        becomes(cluster, lambda: cluster.find("Pod", pod["metadata"]["name"]), None, 40)
        assert cause in messages(cluster, pod, "EvictionDetails")[0]
        becomes(cluster, lambda: node.allocatable(names.BATCH_MEMORY), 0)
        assert counted(cluster, "job") == (0, 0, [])

    configure(cluster)
    with applied(cluster, [COHORTS]):
        cluster.wait_until(lambda: cluster.apply(cohort), 20, "the Cohort")
        install()
        admitted = workloads.pod(
            "queued", requests=SMALL, tolerations=flavor["spec"]["tolerations"]
        )
        assert is_converted(create(cluster, admitted, dry_run=True))
        cluster.wait_until(lambda: quota() == [str(node.allocatable(names.BATCH_MEMORY))], 30, "it")

        with labelled(cluster, "default", ALWAYS):
            pod = node.start(job("job"))
            taint(cluster, node, "DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule")
            becomes(cluster, quota, [str(32 * 2**20)])
            assert not cluster.events(pod, "Evicted")
            taint(cluster, node, "ToBeDeletedByClusterAutoscaler", "NoSchedule")
            leaves(pod, "cluster-autoscaler is removing the node")

            taint(cluster, node, None, None)
            node.label({"karpenter.sh/nodepool": "default"})  # The webhook's pods are its services.
            (pod,) = cluster.wait_running("job")
            cluster.apply(blocked(node))
            leaves(pod, "Karpenter would remove or replace the node")
