"""Unchanged workloads on batch resources, with the chart installed as the README does it."""

import json
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lab import names, webhook, workloads
from lab.api import ApiError
from lab.cluster import condition
from lab.daemonset import import_image
from lab.layout import IMAGE
from lab.tools import catalog
from lab.tools.install import install as install_tools
from lab.webhook import create, is_converted, labelled
from tests.lab.admission import ALLOWED, applied, pod_verdict, read
from tests.lab.other_webhooks import injecting
from tests.lab.steps import MIB, becomes, messages
from tests.lab.test_doctor import doctor, said

SMALL = {"cpu": "50m", "memory": "32Mi"}
ALWAYS, PREFER = ({names.BATCH_LABEL: mode} for mode in ("always", "prefer"))


def core(kind, name="team", **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def policies(cluster, hard):
    """A LimitRange and a ResourceQuota, as a tenant's namespace has."""
    defaults = {"default": SMALL | {"cpu": "500m"}, "defaultRequest": SMALL}
    limits = {"type": "Container", "max": {"memory": "1Gi"}, **defaults}
    manifests = [core("LimitRange", limits=[limits]), core("ResourceQuota", hard=hard)]
    stack = ExitStack()
    stack.enter_context(applied(cluster, manifests))
    cluster.wait_until(lambda: cluster.get("ResourceQuota", "team")["status"], 30, "its status")
    return stack


def request_all_cpu(cluster, node):
    pods = cluster.objects("Pod", names.NAMESPACE)
    asked = [c["resources"]["requests"]["cpu"] for pod in pods for c in pod["spec"]["containers"]]
    left = 2000 - sum(int(each.removesuffix("m")) for each in asked)
    node.start(workloads.pod("service", requests={"cpu": f"{left}m"}))


def with_labels(pod, labels):
    pod["metadata"]["labels"] |= labels
    return pod


def owned(pod):
    """As a controller's pod that runs to an end. Nothing collects it, since the kind is unknown."""
    owner = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "w", "uid": "1"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    pod["spec"]["restartPolicy"] = "Never"
    return pod


def reviews(cluster):
    return webhook.metric(cluster, "pumice_admission_reviews_total")


def shaped_as_their_operators_write_them():
    """The fields that matter here, from each project's documentation. None of them runs."""
    executor = workloads.pod(
        "executor", requests={"cpu": "100m", "memory": "48Mi"}, limits={"memory": "48Mi"}
    )
    wait_for_head = workloads.container("wait-gcs-ready", "true", limits=SMALL)
    worker = workloads.with_tmpfs(
        workloads.pod("worker", limits=SMALL, initContainers=[wait_for_head])
    )
    step = workloads.pod(
        "step", requests=SMALL, initContainers=[workloads.container("init", "true")]
    )
    step["spec"]["containers"].insert(0, workloads.container("wait"))
    return [
        with_labels(executor, {"spark-role": "executor"}),
        with_labels(worker, {"ray.io/node-type": "worker"}),
        owned(with_labels(step, {"workflows.argoproj.io/workflow": "report"})),
    ]


def showing_its_resources():
    pod = workloads.pod("shows", limits={"cpu": "1500m", "memory": "40Mi"}, requests=SMALL)
    cpus = {"resourceFieldRef": {"resource": "limits.cpu"}}
    memory = {"resource": "limits.memory", "containerName": "main", "divisor": "1Mi"}
    files = {"items": [{"path": "memory", "resourceFieldRef": memory}]}
    pod["spec"]["volumes"] = [{"name": "own", "downwardAPI": files}]
    pod["spec"]["containers"][0] |= {
        "env": [{"name": "CPUS", "valueFrom": cpus}],
        "volumeMounts": [{"name": "own", "mountPath": "/own"}],
    }
    return owned(pod)


def test_unchanged_workloads_run_on_a_node_whose_cpu_is_all_requested(
    cluster, node, install, tmp_path
):
    install()
    request_all_cpu(cluster, node)
    node.apply(workloads.pod("ordinary", requests=SMALL))
    hard = {f"{section}.{key}": "9G" for section in ("requests", "limits") for key in SMALL}
    job = workloads.job(workloads.pod("job", requests=SMALL), backoffLimit=0)
    nightly = workloads.job(workloads.pod("nightly", "true", requests=SMALL))
    schedule = {"schedule": "* * * * *", "jobTemplate": {"spec": nightly["spec"]}}
    with (
        labelled(cluster, "default", ALWAYS),
        policies(cluster, hard),
        injecting(cluster, tmp_path, "meshed", workloads.container("proxy")),
    ):
        meshed = owned(workloads.pod("meshed", limits={"memory": "100Mi"}))
        cluster.wait_until(
            lambda: len(create(cluster, meshed, dry_run=True)["spec"]["containers"]) == 2,
            20,
            "the second webhook",
        )
        (example,) = read("examples/job.yaml")
        example["spec"]["template"]["spec"]["containers"][0]["image"] = IMAGE
        cluster.apply(example)
        cluster.apply(nightly | {"kind": "CronJob", "spec": schedule})
        wanted = [job, meshed, showing_its_resources(), *shaped_as_their_operators_write_them()]
        for each in wanted:
            node.apply(each)
        pods = {
            name: cluster.wait_running(name)[0] for name in (w["metadata"]["name"] for w in wanted)
        }
        assert {pod["status"]["qosClass"] for pod in pods.values()} == {"BestEffort"}
        assert all(map(is_converted, pods.values()))
        limits = [
            node.cgroup(pods["meshed"], c).memory_limit_bytes() for c in ("", "main", "proxy")
        ]
        assert limits == [132 * MIB, 100 * MIB, 32 * MIB]
        assert cluster.exec(pods["shows"], "echo $CPUS $(cat /own/memory)").split() == ["2", "40"]

        (done, *_) = cluster.wait_until(lambda: cluster.pods("nightly", "Succeeded"), 90, "its Job")
        assert is_converted(done)
        becomes(cluster, lambda: cluster.get("Job", "report")["status"].get("succeeded"), 1, 90)
        for labels in ({"spark-role": "driver"}, {"ray.io/node-type": "head"}):
            pod = owned(with_labels(workloads.pod("coordinator", requests=SMALL), labels))
            assert not is_converted(create(cluster, pod, dry_run=True))
    waiting = condition(cluster.get("Pod", "ordinary"), "PodScheduled")
    assert "Insufficient cpu" in waiting["message"]

    by_hand = node.start(workloads.pod("by-hand", limits=workloads.batch(10)))
    becomes(cluster, lambda: len(messages(cluster, by_hand, "BatchResourcesWithoutLevel")), 1)
    assert "converted a dry run" in said(doctor(node, tmp_path)[1], "webhook", "works")


def at_once(cluster, count, millicores):
    """Pods that no kubelet has to start, since their image is absent. None for a refused one."""

    def attempt(number):
        pod = owned(
            workloads.pod(f"pod-{number}", requests={"cpu": f"{millicores}m", "memory": "1"})
        )
        pod["spec"]["containers"][0]["image"] = "absent"
        try:
            return create(cluster, pod)
        except ApiError as error:
            assert error.status == 403 and "exceeded quota: team" in str(error)
            return None

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(attempt, range(count)))


@pytest.mark.alone  # A starved webhook leaves pods unconverted.
def test_a_burst_gets_no_more_than_there_is_or_is_allowed_and_an_outage_stops_nothing(
    cluster, node, install, tmp_path
):
    install(with_agent=False)
    node.publish(workloads.batch(400, "1Gi"))
    probe = owned(workloads.pod("probe", requests={"cpu": "400m"}))
    with labelled(cluster, "default", PREFER):
        becomes(cluster, lambda: is_converted(create(cluster, probe, dry_run=True)), True)
        assert sum(map(is_converted, at_once(cluster, 50, 30))) == 13
        unbound = "spec.nodeName="
        becomes(cluster, lambda: cluster.objects("Pod", fields=unbound), [], timeout_s=60)
    cluster.remove_workloads()

    cap = core("ResourceQuota", hard={f"requests.{names.BATCH_CPU}": "100"})
    with labelled(cluster, "default", ALWAYS), applied(cluster, [cap]):
        becomes(cluster, lambda: pod_verdict(cluster, probe) == ALLOWED, False)
        assert [is_converted(each) for each in at_once(cluster, 10, 30) if each] == [True] * 3

    becomes(cluster, lambda: is_converted(create(cluster, probe, dry_run=True)), False)
    before, asking = reviews(cluster), with_labels(workloads.pod("probe"), ALWAYS)
    for namespace in ("kube-system", names.NAMESPACE):
        assert not is_converted(create(cluster, asking, namespace, dry_run=True))
    create(cluster, probe, dry_run=True)
    with labelled(cluster, "default", ALWAYS):
        never = with_labels(workloads.pod("probe"), {names.BATCH_LABEL: "never"})
        create(cluster, never, dry_run=True)
    assert reviews(cluster) == before > 60

    cluster.patch("Deployment", webhook.NAME, {"spec": {"replicas": 0}}, names.NAMESPACE)
    becomes(cluster, lambda: cluster.objects("Pod", names.NAMESPACE), [], timeout_s=60)
    assert not is_converted(node.start(with_labels(workloads.pod("meanwhile"), ALWAYS)))
    assert "No replica" in said(doctor(node, tmp_path)[1], "webhook", "warning")


def served_certificates(cluster):
    return {ssl.get_server_certificate(each, timeout=10) for each in webhook.replicas(cluster)}


def test_the_other_values_hold_on_the_real_api_server_while_the_certificate_rotates(
    cluster, install
):
    own = {"cpu": "example.com/cpu", "memory": "example.com/memory"}
    rules = [
        {"name": "ci", "podSelector": {"matchLabels": {"ci": "yes"}}},
        {"name": "trial", "namespaceSelector": {"matchLabels": {"trial": "yes"}}, "percent": 30},
    ]
    install(
        f"--set-json=batchResources={json.dumps(own)}",
        f"--set-json=admission.rules={json.dumps(rules)}",
        "--set=tenantPolicy.enabled=true",
        "--set=admission.extraArgs={--certificate-lifetime=45s}",
        with_agent=False,
    )
    first = served_certificates(cluster)

    def admitted(name="ci", **fields):
        pod = with_labels(workloads.pod(name, **fields), {"ci": "yes"} if name == "ci" else {})
        return create(cluster, pod, dry_run=True)

    spec = admitted(requests={"cpu": "1"}, limits={"memory": "1Gi"})["spec"]
    limits = {"memory": "0", "example.com/cpu": "1k", "example.com/memory": "1Gi"}
    assert spec["containers"][0]["resources"]["limits"] == limits
    assert (spec["priorityClassName"], spec["priority"]) == ("pumice-batch", -100)
    assert not is_converted(admitted(requests={"cpu": "1"}))  # The tenant policy would refuse it.
    whole = admitted(resources={"limits": SMALL})
    assert whole["status"]["qosClass"] == "BestEffort" and "resources" not in whole["spec"]

    sandboxed = {
        "handler": "runc",
        "overhead": {"podFixed": SMALL},
        "metadata": {"name": "sandboxed"},
    }
    with applied(cluster, [{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", **sandboxed}]):
        pod = admitted(limits=SMALL, runtimeClassName="sandboxed")
        assert is_converted(pod) and pod["spec"]["overhead"] == SMALL
        moved = workloads.pod(
            "moved", runtimeClassName="sandboxed", overhead={"example.com/cpu": "50"}
        )
        assert "Overhead doesn't match" in pod_verdict(cluster, moved)

    least = core("LimitRange", limits=[{"type": "Container", "min": {"cpu": "10m"}}])
    with applied(cluster, [least]):
        pod = with_labels(workloads.pod("ci", limits=SMALL), {"ci": "yes"})
        becomes(cluster, lambda: pod_verdict(cluster, pod), ALLOWED)
        becomes(cluster, lambda: is_converted(admitted(limits=SMALL)), False)
    # Admission may remember a LimitRange for 30 s.
    becomes(cluster, lambda: webhook.converts(cluster), True, timeout_s=45)

    with labelled(cluster, "default", {"trial": "yes"}):
        pods = [workloads.pod(f"pod-{n}", limits=SMALL) for n in range(100)]

        def taken():
            return (is_converted(create(cluster, pod, dry_run=True)) for pod in pods)

        cluster.wait_until(lambda: any(taken()), 30, "the label to be noticed")
        assert 20 <= sum(taken()) <= 40

    def has_rotated():
        assert webhook.converts(cluster)
        return first.isdisjoint(served_certificates(cluster))

    cluster.wait_until(has_rotated, 60, "a new certificate on both replicas")
    # The API server keeps its connections, so only a new replica shows that it trusts this one.
    old = set(webhook.replicas(cluster))
    cluster.delete("Pod", namespace=names.NAMESPACE)
    cluster.wait_until(lambda: old.isdisjoint(webhook.replicas(cluster)), 60, "them to go")
    becomes(cluster, lambda: len(cluster.objects("Pod", names.NAMESPACE)), 2, timeout_s=60)
    webhook.wait_until_ready(cluster)


@pytest.mark.alone
def test_a_jvm_sees_its_own_limits_in_twenty_starts_of_twenty(cluster, node, install):
    install()
    java = install_tools([catalog.JAVA])["java"].path
    home = str(java.parents[1])
    helper = workloads.container("helper", "true", limits={"cpu": "2", "memory": "64Mi"})
    helper["resources"]["requests"] = SMALL
    pod = workloads.pod("java", limits={"cpu": "500m", "memory": "256Mi"})
    pod["spec"]["containers"][0] |= {
        "image": import_image(node),
        "command": [str(java), "-Xlog:gc+init", "-version"],
        "args": [],
        "volumeMounts": [{"name": "java", "mountPath": home, "readOnly": True}],
    }
    pod["spec"]["containers"].append(helper)
    pod["spec"]["volumes"] = [{"name": "java", "hostPath": {"path": home}}]
    node.apply(workloads.job(with_labels(pod, ALWAYS), completions=20, parallelism=2))
    becomes(cluster, lambda: len(cluster.pods("java", "Succeeded")), 20, timeout_s=240)
    pods = cluster.pods("java")
    seen = [re.findall(r"(\d+) available|Memory: (\w+)", cluster.logs(each)) for each in pods]
    assert all(map(is_converted, pods)) and seen == [[("1", ""), ("", "256M")]] * 20
