"""Batch work leaves a node that its autoscaler wants to be rid of."""

from dataclasses import replace

import pytest

from tests.unit.builders import OPTED_IN, FakeClockNode, batch_pod, node, pod

KARPENTERS = OPTED_IN | {"karpenter.sh/nodepool": "default"}
DAEMON = pod("daemon", metadata={"ownerReferences": [{"kind": "DaemonSet", "controller": True}]})


@pytest.mark.parametrize(("labels", "goes"), [(KARPENTERS, True), (OPTED_IN, False)])
def test_a_node_of_karpenters_sells_nothing_without_a_service_and_later_evicts(labels, goes):
    n = FakeClockNode(node(labels), [DAEMON, batch_pod(), pod("service")])
    n.run(30)
    assert n.offer > 1000
    n.pods.pop()
    n.run(119)
    assert (n.offer == 1000) == goes and not n.orders
    n.run(2)
    assert [order.cause.label for _, order in n.orders] == ["node-retires"] * goes
    n.run(1100)
    assert n.offer > 1000, "Karpenter has kept the node"


@pytest.mark.parametrize(
    ("key", "urgencies"),
    [("DeletionCandidateOfClusterAutoscaler", []), ("ToBeDeletedByClusterAutoscaler", [True])],
)
def test_cluster_autoscalers_taints_end_the_offer_and_then_the_pods(key, urgencies):
    n = FakeClockNode(pods=[batch_pod()])
    n.run(5)
    n.view = replace(n.view, taints=({"key": key},))
    assert [order.is_emergency for order in n.run(1).evictions] == urgencies and n.offer == 1000
