"""What the taint and the offer do while online pods wait for memory that they requested."""

import pytest

from agent.model.snapshot import Memory
from agent.policy.options import Options
from cgroups.model import MemoryUse
from tests.unit.builders import BATCH_MEMORY, GIB, FakeClockNode, container, pod

OWNER = {"ownerReferences": [{"kind": "Job", "uid": "job", "controller": True}]}
METERED = {"containers": [container(limits={BATCH_MEMORY: "8Gi"})]}
SERVICE = pod("web", containers=[container(requests={"memory": "10Gi"})])


def memory(available_gib, **held_gib):
    batch = {uid: MemoryUse(size * GIB, size * GIB, 0) for uid, size in held_gib.items()}
    return Memory(int(available_gib * GIB), batch, online={"web": MemoryUse(0, 0, 0)})


def after_an_arrival(policy="extend", available_gib=6, **fields):
    """A BE pod holds 8 of the node's 16 GiB when a service arrives that requests 10."""
    node = FakeClockNode(pods=[pod(level="BE", **fields)], options=Options(policy=policy))
    node.run(1, memory=8 * GIB, pods={"p": {"memory": 8 * GIB}}, short=Memory(6 * GIB))
    node.pods.append(SERVICE)
    node.run(1, memory=8 * GIB, short=memory(available_gib, p=8))
    return node


@pytest.mark.parametrize("policy", ["extend", "fill"])
def test_the_pod_goes_and_no_memory_is_offered_while_cpu_is_as_ever(policy):
    node = after_an_arrival(policy, metadata=OWNER, **METERED)
    (order,) = node.plan.evictions
    assert [each.reference.name for each in order.candidates] == ["p"]
    assert order.cause.label == "service-needs-memory" and order.needed > 4 * GIB
    cpu = node.offer
    node.pods = [SERVICE]
    offer = node.run(1, short=memory(14)).node.offers[BATCH_MEMORY]
    assert offer.value == 0 and "pod default/web has arrived" in offer.reason
    assert node.offer == cpu > 0 and not node.view.tainted


def test_a_service_that_fits_takes_nothing():
    node = after_an_arrival(available_gib=11, metadata=OWNER, **METERED)
    assert not node.orders and not node.state.shortage.room.cause


@pytest.mark.parametrize("policy", ["extend", "fill"])
@pytest.mark.parametrize(
    ("fields", "tainted"),
    [
        ({"metadata": OWNER, **METERED}, False),
        ({}, False),
        ({"metadata": OWNER, "tolerations": [{"operator": "Exists"}]}, False),
        ({"metadata": OWNER}, True),
    ],
    ids=["held by the offer", "not replaced", "tolerant", "held only by the taint"],
)
def test_the_node_is_tainted_only_if_that_alone_keeps_a_replacement_away(policy, fields, tainted):
    node = after_an_arrival(policy, **fields)
    assert node.plan.evictions and node.plan.may_evict and node.view.tainted is tainted
    node.pods = [SERVICE]
    node.run(30, short=memory(14))
    assert node.view.tainted is tainted


def test_the_victim_is_not_let_back_in_beside_the_service():
    node = after_an_arrival(**METERED)
    node.pods = [SERVICE]
    node.run(120, memory=12 * GIB, short=Memory(4 * GIB))
    assert not node.state.shortage.room.cause
    assert (node.view.capacity[BATCH_MEMORY], node.view.tainted) == (0, False)


@pytest.mark.parametrize(("growth_gib", "orders"), [(1, 4), (0, 2)])
def test_orders_come_on_every_tick_while_a_clamp_does_not_hold_and_else_less_often(
    growth_gib, orders
):
    node = FakeClockNode(pods=[pod(level="BE"), pod("other", "BE")])
    for eighth in range(4):
        node.now = eighth / 8
        # A pod that joins the shortage gets a clamp of its own.
        held = {f"new-{n}": 1 for n in range(eighth * growth_gib)}
        node.run(1, short=memory(0.3, p=8, **held))
    assert len(node.orders) == orders
