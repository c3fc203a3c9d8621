"""A new pod is expected to use what its replicas do, on a node of 16 GiB where BE pods hold 8."""

import json
import threading
from types import SimpleNamespace

import pytest

from agent.model.family import family_of
from agent.observe.replicas import ReplicaMetrics
from agent.policy.options import Options
from kube.client import ApiError
from kube.names import NOT_CONVERTED_ANNOTATION
from tests.unit.builders import BATCH_MEMORY, GIB, container, pod, raw_pod
from tests.unit.host_node import HostNode

BATCH = "kubepods/besteffort/podbb"


def owned(revision="5d4f", kind="ReplicaSet", app="web"):
    owner = {"kind": kind, "name": f"{app}-{revision}", "uid": revision, "controller": True}
    return {
        "ownerReferences": [owner],
        "labels": {"app": app, "pod-template-hash": revision, "v": revision},
    }


def replica(uid, revision, request="8Gi", annotations=None, **metadata):
    fields = {"containers": [container("c", {"memory": request})], "annotations": annotations}
    return pod(uid, metadata=owned(revision) | metadata, **fields)


class Stage:
    def __init__(self, kernel):
        self.kernel, self.held = kernel, {}
        kernel.make(BATCH)
        kernel.set_use(BATCH, charged_bytes=8 * GIB)
        self.host = HostNode(kernel, [pod("bb", "BE")])
        self.host.options = Options(policy="fill")
        self.host.restart()

    def hold(self, workload, gib, seconds):
        directory = f"kubepods/burstable/pod{workload.uid}"
        if workload.uid not in self.held:
            self.kernel.make(directory)
        self.host.pods = [*(p for p in self.host.pods if p.uid != workload.uid), workload]
        self.held[workload.uid] = int(gib * GIB)
        self.kernel.set_use(directory, charged_bytes=self.held[workload.uid])
        self.kernel.set_use("kubepods", charged_bytes=8 * GIB + sum(self.held.values()))
        self.host.tick(seconds)

    def remove(self, uid):
        self.hold(next(each for each in self.host.pods if each.uid == uid), 0, 0)
        self.host.pods = [each for each in self.host.pods if each.uid != uid]

    @property
    def offer_gib(self):
        return round(self.host.state.offer.latest["memory"].value / GIB, 1)

    @property
    def evicts(self):
        return bool(self.host.plan.evictions)


@pytest.fixture
def stage(kernel):
    stage = Stage(kernel)
    stage.hold(replica("aa", "5d4f"), 1, 30)
    return stage


def test_a_rollout_evicts_nothing_and_costs_the_offer_only_the_surge(stage):
    before = stage.offer_gib
    stage.hold(replica("cc", "77aa"), 0.1, 1)
    assert not stage.evicts
    stage.hold(replica("cc", "77aa"), 1, 20)
    assert stage.offer_gib == before - 1
    stage.remove("aa")
    stage.host.tick(180)
    assert stage.offer_gib == before


def test_a_replica_is_remembered_after_it_has_left_and_over_a_restart(stage):
    stage.remove("aa")
    stage.host.tick(30)
    stage.host.restart()
    stage.host.tick(3)
    stage.hold(replica("cc", "77aa"), 0.01, 1)
    assert not stage.evicts


@pytest.mark.parametrize(("changes", "evicts"), [(owned(app="other"), True), ({}, False)])
def test_a_stranger_is_expected_to_take_all_that_it_requests(stage, changes, evicts):
    stage.hold(replica("cc", "77aa", **changes), 0.1, 1)
    assert stage.evicts == evicts
    assert not evicts or stage.host.plan.evictions[0].candidates[0].grace_period_s == 30


def test_room_is_made_for_what_a_replica_uses_just_now_unless_that_one_is_leaving(stage):
    stage.host.tick(300)
    for gib in (2, 3, 4, 5):
        stage.hold(replica("aa", "5d4f"), gib, 2)
    stage.hold(replica("cc", "77aa"), 0.1, 1)
    assert round(stage.host.plan.evictions[0].needed / GIB, 1) == 2.8
    assert stage.host.plan.evictions[0].beneficiary.name == "cc"
    stage.hold(replica("aa", "5d4f", deletionTimestamp="now"), 5, 1)
    assert not stage.evicts


def test_batch_work_that_fell_back_is_charged_while_it_runs_and_predicts_no_peak(stage):
    before, note = stage.offer_gib, {NOT_CONVERTED_ANNOTATION: '{"version":1,"why":"no room"}'}
    for seconds in (10, 900):
        stage.hold(replica("cc", "1", "3Gi", note, **owned("1", "Job", "job")), 3, seconds)
        assert stage.offer_gib == before - 3
    stage.remove("cc")
    stage.host.tick(20)
    assert stage.offer_gib == before and BATCH_MEMORY in stage.host.goal.offers


def test_a_family_is_the_same_through_revisions():
    first, second = (family_of(raw_pod(metadata=owned(each)).metadata) for each in ("a1", "b2"))
    assert first == second == ("default", "web", "app=web")


@pytest.mark.parametrize("fails", [False, True])
def test_the_metrics_api_is_asked_once_and_not_waited_for_long(fails):
    def item(name, *sizes):
        return {"metadata": {"name": name}, "containers": [{"usage": {"memory": s}} for s in sizes]}

    def get_at_most(path, query, *_, **__):
        asked.append((path, query))
        may_answer.wait()
        if fails:
            raise ApiError("no such API", 404)
        items = item("web-5d4f-a", "1Gi", "1Gi"), item("web-5d4f-b", "1Gi"), item("other", "9Gi")
        return json.dumps({"items": items}).encode()

    asked, may_answer, answered = [], threading.Event(), threading.Event()
    metrics = ReplicaMetrics(SimpleNamespace(get_at_most=get_at_most), answered.set)
    pods = [replica("cc", "77aa")]
    assert (metrics.of(0, pods), metrics.of(3, pods)) == ({"cc": None}, {})
    may_answer.set()
    answered.wait()
    assert metrics.of(1, pods) == ({} if fails else {"cc": 2 * GIB})
    path = "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods"
    assert asked == [(path, {"labelSelector": "app=web"})]
