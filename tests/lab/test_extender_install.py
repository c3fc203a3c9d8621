"""The extender and the second scheduler from the chart, as pods under their own accounts."""

import json
import re
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest
import urllib3

from extender.gpu.pods import VOID_ANNOTATION
from extender.leadership import LEASE_DURATION_S, Leadership
from kube.client import Api
from lab import names, workloads
from lab.agents import metric_in
from lab.boot import image
from lab.cluster import condition
from lab.commands import run
from lab.daemonset import import_image
from lab.errors import LabError
from lab.extender import PREFIX, post_with_tls
from lab.layout import NODE_ADDRESS
from lab.manifests import WITHOUT_WEBHOOK
from lab.release import Release
from lab.scheduling import HOLLOW_LABEL, Fleet, gpu_node, hollow_node, hollow_pod
from lab.services import endpoints, relay
from lab.standins.custom_metrics import CustomMetrics
from lab.standins.load_watcher import LoadWatcher
from lab.tools import catalog
from lab.tools.install import install
from tests.lab.admission import ALLOWED, applied, read, verdict
from tests.lab.certificates import mutual_tls
from tests.lab.steps import becomes

NAMESPACE = names.NAMESPACE
EXTENDER, SCHEDULER = "pumice-extender", "pumice-scheduler"
ACTIVE = "pumice.io/active-extender"
SERVER_NAME = f"{EXTENDER}.{NAMESPACE}.svc"
SERVICE = ("10.96.0.100", 8080)
METRIC = "node_temperature_celsius"
CRD = "taspolicies.telemetry.intel.com"
SCHEDULER_IMAGE = "lab.local/kube-scheduler"


def pods_of(cluster, name):
    return cluster.objects("Pod", NAMESPACE, labels=f"app.kubernetes.io/name={name}")


def import_scheduler_image(node, folder):
    """The lab's own program, under the tag that the stock image has for this cluster."""
    version = json.loads(node.cluster.request("GET", "/version"))["gitVersion"]
    name = f"{SCHEDULER_IMAGE}:{re.match(r'v[0-9.]+', version)[0]}"
    image.write(folder / "image.tar", install(catalog.CLUSTER), name, ["kube-scheduler"])
    node.machine.run("ctr", "--namespace=k8s.io", "images", "import", str(folder / "image.tar"))


def secret(name, folder):
    files = {path.name: path.read_text() for path in folder.iterdir()}
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}


@pytest.fixture
def release(cluster, node):
    release = Release(node)
    yield release
    for pod in (*pods_of(cluster, EXTENDER), *pods_of(cluster, SCHEDULER)):
        with suppress(LabError):  # The pod may have gone since.
            print(pod["metadata"]["name"], pod["status"], cluster.logs(pod)[-3000:], sep="\n")
    release.helm("uninstall", "pumice", "--no-hooks")
    becomes(cluster, release.objects, [], timeout_s=90)
    for name in (EXTENDER, SCHEDULER, "pumice-gpu-cards"):
        cluster.delete("Lease", name, NAMESPACE)
    assert "deletionTimestamp" not in cluster.get("CustomResourceDefinition", CRD)["metadata"]
    cluster.kubectl("delete", "crd", CRD)


def active_pod(cluster, other_than=""):
    """Waits for two Ready replicas, with the label and the Service on the Lease's holder alone."""

    def settled():
        pods = {pod["metadata"]["name"]: pod for pod in pods_of(cluster, EXTENDER)}
        ready = [condition(pod, "Ready")["status"] for pod in pods.values()]
        labelled = [name for name, pod in pods.items() if ACTIVE in pod["metadata"]["labels"]]
        lease = cluster.get("Lease", EXTENDER, NAMESPACE)["spec"]
        holder = lease.get("holderIdentity", "").partition("_")[0]
        if ready != ["True", "True"] or labelled != [holder] or holder == other_than:
            raise LabError(f"Ready: {ready}, labelled: {labelled}, holder: {holder}")
        address = (pods[holder]["status"]["podIP"], SERVICE[1])
        return service_endpoints(cluster) == [address] and pods[holder]

    return cluster.wait_until(settled, 120, "one active replica and a standby")


def service_endpoints(cluster, port="extender"):
    return endpoints(cluster, EXTENDER, NAMESPACE, port)


@contextmanager
def relays(cluster):
    address = (f"{SERVICE[0]}/32", "dev", "lo")
    with ExitStack() as stack:
        stack.enter_context(relay(SERVICE, partial(service_endpoints, cluster)))
        for name, port in (("telemetry", 9001), ("gpu", 9002)):
            # Each relay adds the address, and removes it at its end.
            run("ip", "address", "del", *address)
            stack.callback(run, "ip", "address", "add", *address)
            targets = partial(service_endpoints, cluster, name)
            stack.enter_context(relay((SERVICE[0], port), targets))
        yield


def ask_filter(host, client, nodes):
    body = {"Pod": workloads.pod("probe", requests={"cpu": "1m"}), "NodeNames": nodes}
    return post_with_tls((host, SERVICE[1]), SERVER_NAME, client, f"{PREFIX}/filter", body)


def as_the_extender(cluster):
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{EXTENDER}/token"
    return cluster.with_token(json.loads(cluster.request("POST", path, {}))["status"]["token"])


def labels(labels):
    return {"metadata": {"labels": labels}}


def check_the_account_is_confined(cluster, own_pod):
    account = as_the_extender(cluster)

    def patch(path, change):
        return verdict(account, "PATCH", f"/api/v1/{path}", change, "strategic-merge-patch+json")

    def patch_pod(pod, change):
        return patch("namespaces/{namespace}/pods/{name}".format(**pod["metadata"]), change)

    # A namesake in another namespace, which no scheduler will place.
    other = workloads.pod("other", schedulerName="none")
    other["metadata"]["labels"]["app.kubernetes.io/name"] = EXTENDER
    other, annotate = cluster.apply(other), {"metadata": {"annotations": {"a": "b"}}}
    assert patch_pod(own_pod, labels({ACTIVE: None})) == ALLOWED
    assert patch_pod(other, {"metadata": {"annotations": {VOID_ANNOTATION: "1"}}}) == ALLOWED
    for pod in (pods_of(cluster, SCHEDULER)[0], other):
        assert "only its own pods" in patch_pod(pod, labels({ACTIVE: "true"}))
    for pod in (own_pod, other):
        container = {"name": pod["spec"]["containers"][0]["name"], "image": "other"}
        relabel = labels({"app.kubernetes.io/name": "pumice"})
        for change in (relabel, annotate, {"spec": {"containers": [container]}}):
            assert "only a pod's" in patch_pod(pod, change)

    for more in (annotate, labels({"a": "b"})):
        binding = {"metadata": {"name": "other", **more["metadata"]}, "target": {"name": "n"}}
        path = "/api/v1/namespaces/default/pods/other/binding"
        assert "only with the annotations" in verdict(account, "POST", path, binding)

    leases = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
    assert "only the Leases" in verdict(account, "POST", leases, {"metadata": {"name": "other"}})
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    lease["metadata"] = {"name": "other", "namespace": NAMESPACE}
    with applied(cluster, [lease]) as (stored,):
        assert "only the Leases" in verdict(
            account, "PUT", f"{leases}/other", stored | {"spec": {}}
        )

    (node,) = cluster.objects("Node")
    for change in (
        labels({"a": "b"}),
        labels({"example.com/a": "violating"}),
        labels({"kubernetes.io/hostname": None}),
        annotate,
        {"spec": {"unschedulable": True}},
    ):
        assert "telemetry labels" in patch(f"nodes/{node['metadata']['name']}", change)


def check_the_examples_are_placed_and_labelled(fleet, metrics):
    cluster = fleet.cluster
    policy, follower = read("examples/telemetry-policy.yaml")
    half, tiles = read("examples/gpu-pods.yaml")
    fleet.add_nodes([gpu_node("cards", 2)])
    rule = {"metricname": METRIC, "operator": "GreaterThan", "target": 90}
    order = {**rule, "labels": ["gas-deschedule-pods-card0=true"]}
    policy["spec"]["strategies"]["labeling"] = {"rules": [order]}

    def labelled():
        own = cluster.get("Node", "cards")["metadata"]["labels"]
        pods = cluster.objects("Pod", labels="gpu.aware.scheduling/deschedule-pod=gpu")
        return {key for key in own if "stay-cool" in key}, len(pods)

    metrics.set(METRIC, cards="40")
    cluster.apply(policy)
    for pod in (half, tiles, follower):
        pod["metadata"].setdefault("labels", {})[HOLLOW_LABEL] = "true"
        pod["spec"]["nodeSelector"] = {HOLLOW_LABEL: "true"}
    assert [fleet.place(pod) for pod in (half, tiles)] == ["cards", "cards"]
    written = cluster.get("Pod", "two-tiles")["metadata"]["annotations"]
    assert written["gas-container-tiles"] == "card0:gt0,card1:gt0"

    metrics.set(METRIC, cards="95", cool="40")
    expected = {"stay-cool", "telemetry.aware.scheduling.stay-cool/gas-deschedule-pods-card0"}
    becomes(cluster, labelled, (expected, 2), timeout_s=60)
    assert fleet.place(follower) == "cool"
    # Its entry is ignorable, so a placement alone does not show that the scheduler reached it.
    address = active_pod(cluster)["status"]["podIP"]
    text = urllib3.request("GET", f"http://{address}:8079/metrics", timeout=30).data.decode()
    assert metric_in(text, "pumice_extender_requests_total", {"extender": "telemetry"}) > 0
    cluster.wait_until(lambda: cluster.get("TASPolicy", "stay-cool").get("status"), 60, "a status")
    cluster.delete("TASPolicy", "stay-cool")
    becomes(cluster, labelled, (set(), 0), timeout_s=60)


def test_the_chart_runs_one_active_extender_and_a_scheduler_that_pods_can_choose(
    cluster, node, release, tmp_path
):
    """One test, since four pods are slow to start."""
    import_image(node)
    import_scheduler_image(node, tmp_path)
    server, client = mutual_tls(tmp_path, SERVER_NAME)
    with (
        LoadWatcher().serving(address=NODE_ADDRESS) as watcher,
        applied(cluster, [secret("server", server), secret("client", client)]),
        CustomMetrics().registered(cluster) as metrics,
        relays(cluster),
    ):
        watcher.set("hot", cpu=95, memory=10)
        watcher.set("cool", cpu=5, memory=10)
        extender = {
            "enabled": True,
            "clusterIP": SERVICE[0],
            "config": {
                "pluginConfig": [
                    {"name": "TargetLoadPacking", "args": {"watcherAddress": watcher.url}}
                ]
            },
            "tls": {"secretName": "server", "clientCaSecretName": "client"},
            "telemetry": {"enabled": True, "syncPeriod": "1s"},
            "gpu": {"enabled": True},
            "extraArgs": ["--metrics-interval=0.5"],
        }
        scheduler = {
            "enabled": True,
            "replicas": 1,
            "image": {"repository": SCHEDULER_IMAGE},
            "tlsSecretName": "client",
        }
        values = tmp_path / "values.json"
        values.write_text(json.dumps({"extender": extender, "scheduler": scheduler}))
        notes = release.upgrade(WITHOUT_WEBHOOK, f"--values={values}", "--wait", "--timeout=180s")
        assert "schedulerName: pumice" in notes

        first = active_pod(cluster)
        name = first["metadata"]["name"]
        (standby,) = (pod for pod in pods_of(cluster, EXTENDER) if pod["metadata"]["name"] != name)
        assert ask_filter(standby["status"]["podIP"], client, []).status == 503
        assert ask_filter(SERVICE[0], client, []).status == 200
        check_the_account_is_confined(cluster, first)

        cluster.delete("Pod", name, NAMESPACE)
        active_pod(cluster, other_than=name)

        with Fleet(cluster) as fleet:
            # In this order, so that no scheduler ever knows of the cool one alone.
            fleet.add_nodes([hollow_node("hot", "100", "100Gi")])
            fleet.add_nodes([hollow_node("cool", "2", "2Gi")])

            def passing():
                return ask_filter(SERVICE[0], client, ["hot", "cool"]).json()["NodeNames"]

            becomes(cluster, passing, ["cool"], timeout_s=60)
            ordinary = hollow_pod("ordinary", "500m", schedulerName="default-scheduler")
            assert fleet.place(ordinary) == "hot"
            assert fleet.place(hollow_pod("choosy", "500m", schedulerName="pumice")) == "cool"
            check_the_examples_are_placed_and_labelled(fleet, metrics)

        for pod in (*pods_of(cluster, EXTENDER), *pods_of(cluster, SCHEDULER)):
            assert "is forbidden" not in cluster.logs(pod)


def test_the_lease_passes_on_after_a_crash_and_never_to_two(cluster):
    now = [0.0]
    api = Api.connect(str(cluster.kubeconfig), "test")
    replicas = [Leadership(api, "default", name, "test", clock=lambda: now[0]) for name in "abc"]
    a, b, c = replicas
    try:
        for replica in replicas:
            replica.step()
        assert [each.is_leader for each in replicas] == [True, False, False]

        # Both find it expired, and b writes between c's read and c's write.
        now[0] += LEASE_DURATION_S
        write = api.replace

        def overtaken(path, body):
            api.replace = write
            b.step()
            return write(path, body)

        api.replace = overtaken
        c.step()
        assert [each.is_leader for each in replicas] == [False, True, False]

        b.resign()
        a.step()
        assert (a.is_leader, a.term) == (True, 2)
        assert cluster.get("Lease", "test")["spec"]["leaseTransitions"] == 2
    finally:
        cluster.delete("Lease", "test")
