"""When a workload gives up on batch capacity, and when a node is vacated for Karpenter."""

import asyncio
import json
from types import SimpleNamespace

import msgspec
import pytest

from admission.fallback import Fallback
from admission.karpenter import Event, Karpenter
from admission.placement import PlacedPod, claim_of, host_of
from admission.vacancies import Vacancies
from kube.conversion.model import Surroundings
from kube.logs import timestamp
from kube.names import CONVERTED_ANNOTATION, JOB_FINALIZER, VACATE_ANNOTATION
from kube.objects import Node
from tests.unit.builders import BATCH_CPU, container

OWNER = {"kind": "Job", "uid": "job", "controller": True}


class Stage:
    def __init__(self):
        self.now, self.calls = 1000.0, []
        api = SimpleNamespace(
            strategic_patch=lambda *_: self.calls.append("uncount"),
            delete=lambda *_: self.calls.append("delete"),
        )
        self.fallback, self.created = Fallback(api, 120, lambda: self.now), {}

    def show(self, name, node="n", mode="prefer", is_evicted=False, **status):
        record = json.dumps({"version": 1, "rule": "r", "mode": mode})
        metadata = {
            "name": name,
            "creationTimestamp": timestamp(self.created.setdefault(name, self.now)),
            "deletionTimestamp": "now" if is_evicted else None,
            "annotations": {CONVERTED_ANNOTATION: record},
            "ownerReferences": [OWNER],
            "finalizers": [JOB_FINALIZER],
        }
        status |= {"conditions": [{"type": "DisruptionTarget", "status": "True"}] * is_evicted}
        document = {"metadata": metadata, "spec": {"nodeName": node}, "status": status}
        self.pod = msgspec.convert(document, PlacedPod)
        self.fallback.store(name, self.fallback.converted(self.pod))

    def wait(self, seconds, may_replace=True):
        self.now += seconds
        return asyncio.run(self.fallback.check(lambda _: Surroundings(), may_replace))

    @property
    def why(self):
        return self.fallback.why_ordinary(self.pod.metadata, "")


@pytest.mark.parametrize("mode", ["prefer", "always"])
def test_a_pod_is_replaced_in_time_and_its_workload_is_given_up_on_first(mode):
    stage, falls_back = Stage(), mode == "prefer"
    stage.show("a", node="", mode=mode)
    assert (stage.wait(110), stage.why) == (0, None)
    assert (stage.wait(5), bool(stage.why)) == (0, falls_back)
    assert (stage.wait(2, may_replace=False), stage.calls) == (0, [])
    assert [stage.wait(0), stage.wait(1)] == [falls_back, 0]
    assert stage.calls == ["uncount", "delete"] * falls_back
    assert list(stage.fallback.waits_s(mode)) == [118]
    stage.fallback.store("a", None)
    assert (stage.wait(25 * 3600), stage.why) == (0, None)


@pytest.mark.parametrize("one_finishes", [False, True])
def test_one_wave_of_evictions_is_no_pattern_but_a_third_without_progress_is(one_finishes):
    stage = Stage()
    for name in "abc":
        stage.show(name)
    for name in "ab":
        stage.wait(20)
        stage.show(name, is_evicted=True)
        stage.fallback.store(name, None)
    stage.show("second")
    stage.wait(5)
    stage.show("second", is_evicted=True)
    stage.show("d")
    assert not stage.why
    if one_finishes:
        stage.show("c", phase="Succeeded")
    stage.wait(30 * 3600)
    stage.show("d", is_evicted=True)
    assert bool(stage.why) != one_finishes


def test_only_just_after_an_eviction_does_a_new_pod_wait_for_room():
    stage, waits = Stage(), []
    for is_evicted, later_s in ((False, 0), (True, 100), (True, 30)):
        stage.show("a", is_evicted=is_evicted)
        stage.wait(later_s)
        waits.append(stage.fallback.should_wait(stage.pod.metadata, ""))
    assert waits == [False, True, False]


def test_a_pod_that_kubelet_turns_away_is_a_setback_and_one_that_fails_is_none():
    for reason, falls_back in (("OutOfkubernetes.io/batch-cpu", True), ("", False)):
        stage = Stage()
        for name in "abc":
            stage.show(name)
            stage.wait(5)
            stage.show(name, phase="Failed", reason=reason)
        assert bool(stage.why) == falls_back


def test_one_node_at_a_time_is_vacated_and_only_one_that_could_go():
    vacancies, marks = Vacancies(), {}

    def merge_patch(path, patch):
        name = path.split("/")[-2]
        marks[name] = patch["metadata"]["annotations"][VACATE_ANNOTATION]
        show(name)

    def show(name):
        notes = {VACATE_ANNOTATION: marks[name]} if marks.get(name) else {}
        metadata = {"name": name, "labels": {"karpenter.sh/nodepool": "p"}, "annotations": notes}
        status = {"allocatable": {"cpu": "4", "pods": "9", BATCH_CPU: "1"}}
        node = msgspec.convert({"metadata": metadata, "status": status}, Node)
        vacancies.set_host(name, host_of(node, [BATCH_CPU]))
        karpenter.set_node(name, karpenter.managed(node))

    def marked_at(now):
        for name, reason in reasons.items():
            about = {"involvedObject": {"kind": "Node", "name": name}, "reason": reason}
            event = {**about, "message": f"no {BATCH_CPU}", "lastTimestamp": timestamp(now)}
            karpenter.set_complaint(name, karpenter.complaint_in(msgspec.convert(event, Event)))
        asyncio.run(karpenter.check(now))
        return [name for name, mark in marks.items() if mark]

    karpenter = Karpenter(SimpleNamespace(merge_patch=merge_patch), [BATCH_CPU], vacancies)
    show("empty")
    reasons = {"full": "Unconsolidatable", "light": "Unconsolidatable", "old": "DisruptionBlocked"}
    for name, cpu in (("full", "3500m"), ("light", "1"), ("old", "2")):
        show(name)
        spec = {"nodeName": name, "containers": [container(requests={"cpu": cpu})]}
        vacancies.set_claim(name, claim_of(msgspec.convert({"spec": spec}, PlacedPod), [BATCH_CPU]))
    assert not vacancies.could_spare("light", ["empty"]) and vacancies.could_spare("empty", [])
    times = (0, 800, 900, 905, 1805, 1810)
    assert [marked_at(each) for each in times] == [["old"], ["old"], [], ["light"], [], []]
