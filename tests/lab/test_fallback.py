"""Batch capacity is never a reason for a job not to run, and converted pods are spread."""

import os
from collections import Counter

from lab import names, webhook, workloads
from lab.scheduling import hollow_node
from lab.webhook import is_converted, labelled
from tests.lab.steps import MIB, becomes, configure
from tests.lab.test_batch_workloads import ALWAYS, SMALL, with_labels
from tests.lab.test_jobs import UNPACED, counted, job
from tests.lab.test_on_call import pumice

PREFER = {names.BATCH_LABEL: "prefer"}


def only_pod(cluster, app):
    return cluster.wait_until(lambda: cluster.pods(app), 20, "its pod")[0]


def evict(cluster, pod):
    """As the agent does."""
    name = pod["metadata"]["name"]
    cluster.patch("Pod", name, {"metadata": {"finalizers": None}})
    path = f"/api/v1/namespaces/default/pods/{name}/eviction"
    cluster.request("POST", path, {"metadata": {"name": name}})
    becomes(cluster, lambda: cluster.find("Pod", name), None)


def test_under_prefer_a_pod_that_waits_or_keeps_being_evicted_becomes_an_ordinary_one(
    cluster, node, install
):
    configure(cluster, cpuQosConfig={"backOff": False})  # Other labs' load would lower the offer.
    install(UNPACED, "--set=admission.fallbackAfter=15s")
    with labelled(cluster, "default", PREFER):
        # No scheduler takes these, as none would if the offer had just fallen.
        unserved = {"schedulerName": "none"}
        node.apply(job("waits", pod_fields=unserved))
        node.apply(with_labels(workloads.pod("bare", requests=SMALL, **unserved), PREFER))
        cluster.apply(
            workloads.job(
                with_labels(workloads.pod("big", requests={"cpu": "1100m"}), ALWAYS),
                completions=2,
                parallelism=2,
            )
        )
        assert all(is_converted(only_pod(cluster, app)) for app in ("waits", "bare"))

        first = node.start(job("evicted", pod_fields={"requests": SMALL}))
        for converted in (True, True, False):
            evict(cluster, first)
            (first,) = cluster.wait_running("evicted")
            assert is_converted(first) == converted
        assert "evicted from batch capacity three times" in pumice(
            os.environ["KUBECONFIG"], "why", "default/evicted"
        )

        for app in ("waits", "bare"):
            becomes(cluster, lambda app=app: [*map(is_converted, cluster.pods(app))], [False], 30)
            assert only_pod(cluster, app)["spec"]["containers"][0]["resources"]["requests"] == SMALL
        assert counted(cluster, "waits") == (0, 0, [])
        assert webhook.metric(cluster, "pumice_admission_fallbacks_total") == 2

        # Under always the pod stays, and its wait shows.
        (waiting,) = cluster.pods("big", "Pending")
        assert is_converted(waiting)
        assert webhook.metric(cluster, "pumice_admission_longest_wait_seconds") > 2 * 10
        said = pumice(os.environ["KUBECONFIG"], "why", "job/default/big")
        assert "1 Pending on batch resources" in said
        assert f"It will fit on {node.name} once the batch pods there have ended" in said


def test_an_evicted_pods_replacement_waits_for_room_and_displaces_no_other(cluster, node, install):
    configure(cluster)
    install()
    with labelled(cluster, "default", PREFER):
        node.apply(job("jobs", completions=2, parallelism=2))
        first, _ = cluster.wait_running("jobs", 2)
        node.annotate({"pumice.io/pause": "true"})
        becomes(cluster, lambda: node.allocatable(names.BATCH_MEMORY), 64 * MIB)
        # The room goes to another pod, as it would to a service.
        node.apply(with_labels(workloads.pod("next", requests=SMALL), ALWAYS))
        evict(cluster, first)
        waiting = cluster.wait_until(lambda: cluster.pods("jobs", "Pending"), 20, "a new pod")
        assert all(map(is_converted, waiting))
        assert not is_converted(node.start(job("other")))


def test_converted_pods_spread_over_the_nodes_unless_their_author_draws_them_somewhere(
    cluster, install
):
    install(with_agent=False)
    hosts = [
        hollow_node(f"hollow-{n}", f"{4 + 8 * (n == 0)}", labels={"n": str(n)}) for n in range(5)
    ]
    drawn = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": "n", "operator": "In", "values": ["3"]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [drawn]}}

    def placed(pods):
        for each in pods:
            assert is_converted(webhook.create(cluster, with_labels(each, ALWAYS)))
        cluster.wait_until(
            lambda: all(p["spec"].get("nodeName") for p in cluster.pods()), 30, "nodes"
        )
        found = Counter(pod["spec"]["nodeName"] for pod in cluster.pods())
        cluster.delete("Pod", grace_s=0)
        return found

    try:
        for host in hosts:
            for part in ("capacity", "allocatable"):
                host["status"][part] |= workloads.batch(4000, "8Gi")
            cluster.request("POST", "/api/v1/nodes", host)
            cluster.patch("Node", host["metadata"]["name"], {"spec": {"taints": None}})
        found = placed(workloads.pod(f"job-{n}", requests=SMALL) for n in range(10))
        assert len(found) == 5 and max(found.values()) <= 3
        found = placed(workloads.pod(f"p{n}", requests=SMALL, affinity=affinity) for n in range(4))
        assert found == {"hollow-3": 4}
    finally:
        for host in hosts:
            cluster.delete("Node", host["metadata"]["name"])
