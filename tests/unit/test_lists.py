"""Large and odd objects in lists and watches."""

import json
import queue
import tracemalloc
from types import SimpleNamespace

import pytest
from kubernetes.client import Configuration

from agent.observe.cluster import Cluster
from agent.policy.options import Options
from ctl.uninstall import uninstall
from kube.client import Api
from kube.events import EventRecorder
from kube.objects import Reference
from tests.unit.api_server import serving
from tests.unit.test_watch import run_for

MIB = 2**20
ODD_SPECS = {
    "a wrong type": {"priority": "high"},
    "no quantity": {"containers": [{"resources": {"requests": {"cpu": "much"}}}]},
}


def encoded(name, version=1, **fields):
    metadata = {"name": name, "uid": name, "resourceVersion": str(version)}
    return json.dumps({"metadata": metadata | fields.pop("metadata", {}), **fields}).encode()


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def api(server):
    return Api(Configuration(server.url, no_proxy="*"), "test")


@pytest.fixture
def cluster(api):
    return Cluster(api, "node", "ops", Options().batch_names, lambda: None)


@pytest.fixture
def traced_mib():
    """Gives the memory that is held now, and its peak."""
    yield lambda: [size / MIB for size in tracemalloc.get_traced_memory()]
    tracemalloc.stop()


def priorities(watch):
    return {pod.uid: pod.priority for pod in watch.items()}


def test_an_ordinary_node_is_listed_in_one_request(server, cluster):
    server.objects["pods"] = [encoded(f"p{n}", padding="x" * 20_000) for n in range(250)]
    cluster.pods._list()
    assert (len(cluster.pods.items()), len(server.requests)) == (250, 1)


def test_large_pods_among_small_ones_are_listed_in_bounded_memory(server, cluster, traced_mib):
    sizes = [0] * 600 + [MIB] * 70 + [9 * MIB] + [0] * 600
    server.objects["pods"] = [encoded(f"p{n}", padding="x" * size) for n, size in enumerate(sizes)]
    tracemalloc.start()
    cluster.pods._list()
    assert [pod.uid for pod in cluster.pods.items()] == [f"p{n}" for n in range(len(sizes))]
    assert traced_mib()[1] < 40


def test_little_is_kept_of_pods_that_have_ended(server, cluster, traced_mib):
    spec = {"containers": [{"name": f"c{n}"} for n in range(500)]}
    ended = {"phase": "Failed"}
    server.objects["pods"] = [encoded(f"p{n}", spec=spec, status=ended) for n in range(40)]
    tracemalloc.start()
    cluster.pods._list()
    assert traced_mib()[0] < 0.5
    assert [pod.finished for pod in cluster.pods.items()] == [True] * 40


def test_uninstall_keeps_little_of_each_node_and_agent(server, api, traced_mib):
    large = {"annotations": {"pumice.io/cleanup": "true", "note": "x" * (MIB // 4)}}
    server.objects["nodes"] = [encoded(f"n{n}", metadata=large) for n in range(200)]
    server.objects["pods"] = server.objects["nodes"]
    tracemalloc.start()
    assert len(uninstall(api, "ops", "app=pumice", 0, lambda _: None)) == 200
    assert traced_mib()[1] < 40


@pytest.mark.parametrize("odd", ODD_SPECS.values(), ids=ODD_SPECS)
def test_an_odd_version_of_a_pod_leaves_the_last_one_in_place(
    server, cluster, odd, monkeypatch, caplog
):
    first, second = ({"priority": priority} for priority in (1, 2))
    server.objects["pods"] = [encoded("a", spec=first), encoded("b", spec=first)]
    server.events = [
        ("MODIFIED", encoded("a", 2, spec=odd)),
        ("MODIFIED", encoded("b", 3, spec=second)),
    ]
    run_for(cluster.pods, monkeypatch, attempts=1)
    assert (priorities(cluster.pods), cluster.pods.failure) == ({"a": 1, "b": 2}, None)

    server.objects["pods"] = [encoded("a", 2, spec=odd), encoded("new", 4, spec=odd), encoded("c")]
    cluster.pods._list()
    assert priorities(cluster.pods) == {"a": 1, "c": 0}
    assert [notice.subject.name for notice in cluster._unreadable()] == ["a", "new"]
    assert caplog.text.count("cannot read a ") == 1

    deleted = encoded("new", 6, metadata={"labels": "odd too"})
    server.events = [("MODIFIED", encoded("a", 5, spec=second)), ("DELETED", deleted)]
    cluster.pods._follow()
    assert (priorities(cluster.pods), cluster._unreadable()) == ({"a": 2, "c": 0}, [])


def test_nesting_that_python_cannot_follow_hides_nothing(server, cluster, monkeypatch):
    def deep(name):
        pod = encoded(name, metadata={"managedFields": "DEEP"}, note='"[{', spec={"priority": 7})
        return pod.replace(b'"DEEP"', b'{"f:a":' * 5000 + b"{}" + b"}" * 5000)

    server.objects["pods"], server.events = [deep("listed")], [("ADDED", deep("added"))]
    run_for(cluster.pods, monkeypatch, attempts=1)
    assert priorities(cluster.pods) == {"listed": 7, "added": 7}


def test_an_odd_configmap_does_not_pass_for_none(server, cluster, monkeypatch):
    server.objects["configmaps"] = [encoded("config", data=["odd"])]
    run_for(cluster.configmaps, monkeypatch, attempts=1)
    assert cluster.configmaps.items() is None
    assert "cannot read config" in cluster.configmaps.failure


def test_a_long_answer_is_cut_off_and_the_client_goes_on(server, api):
    server.objects["pods"] = [encoded("large", padding="x" * MIB)]
    assert api.get_at_most("/pods", {}, MIB) is None
    assert api.get_at_most("/pods", {}, 2 * MIB) == api.get("/pods")


def test_an_event_that_cannot_be_sent_stops_no_other(caplog):
    sent = queue.SimpleQueue()
    api = SimpleNamespace(create=lambda _, event: sent.put(event["message"].encode()))
    recorder = EventRecorder(api, "test", "node")
    for message in ("half a character: \udc80", "plain"):
        recorder.record(Reference("Node", "node"), "Reason", message, warning=False)
    recorder.thread.start()
    assert sent.get(timeout=10) == b"plain"
    assert "dropped the event Reason" in caplog.text
