"""The examples, run with the lab's image in place of the public ones."""

from lab import names, workloads
from lab.cluster import condition
from lab.layout import IMAGE
from lab.manifests import MANIFESTS
from tests.lab.admission import ALLOWED, pod_verdict, read, tenant_policy
from tests.lab.steps import MIB, becomes, oversubscribe

TUTORIALS = ("cpu-burst.yaml", "network-isolation.yaml", "oversubscription.yaml")
TOLERATION = "tolerate-the-taint.yaml"


def template_of(manifest):
    return manifest["spec"].get("template", manifest)


def run(cluster, example):
    for manifest in read(f"examples/{example}"):
        template_of(manifest)["spec"]["containers"][0]["image"] = IMAGE
        cluster.apply(manifest)


def test_every_example_is_valid_and_passes_the_tenant_policy(cluster):
    folder = MANIFESTS / "examples"
    tested_elsewhere = ("cleanup-job.yaml", "scheduler-config.yaml")
    tested_elsewhere += ("scheduler-config-intel.yaml", "telemetry-policy.yaml", "gpu-pods.yaml")
    tested_elsewhere += ("job.yaml", "kueue.yaml")
    assert {p.name for p in folder.iterdir()} == {*TUTORIALS, TOLERATION, *tested_elsewhere}
    with tenant_policy(cluster):
        for example in (*TUTORIALS, TOLERATION):
            for manifest in read(f"examples/{example}"):
                template = template_of(manifest)
                pod = {"metadata": template["metadata"] | {"name": "x"}, "spec": template["spec"]}
                assert pod_verdict(cluster, pod) == ALLOWED, example


def test_the_tutorials_pods_burst_and_are_limited_and_shaped(cluster, node, agent):
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    oversubscribe(node, agent)
    for example in TUTORIALS:
        run(cluster, example)
    apps = ("spiky", "batch", "online", "offline")
    spiky, batch, *_ = (node.cgroup(cluster.wait_running(app)[0], "main") for app in apps)
    becomes(cluster, spiky.burst_us, 30000)
    becomes(cluster, lambda: (batch.quota_us(), batch.memory_limit_bytes()), (20000, 64 * MIB))
    becomes(cluster, lambda: agent.metric("pumice_network_pods", state="shaped"), 2)


def test_only_a_pod_with_the_toleration_gets_past_the_taint(cluster, node):
    cluster.kubectl("taint", "node", node.name, f"{names.EVICTING_TAINT}:NoSchedule")
    run(cluster, TOLERATION)
    cluster.wait_running("service")
    cluster.apply(workloads.pod("other", level="LS"))

    def why_pending():
        return condition(cluster.get("Pod", "other"), "PodScheduled").get("message", "")

    becomes(cluster, lambda: "taint" in why_pending(), True)
