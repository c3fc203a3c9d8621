"""What the taint and the offer do while online pods wait for memory that they requested."""

from types import SimpleNamespace

import pytest

from agent.model.plan import EvictionOrder
from agent.policy.eviction import choice, emergency
from agent.policy.memory import shortage
from tests.unit.builders import (
    BATCH_MEMORY,
    GIB,
    FakeClockNode,
    container,
    pod,
)

REASON = "a service has arrived"
OWNER = {"ownerReferences": [{"kind": "Job", "uid": "job", "controller": True}]}
METERED = {"containers": [container(limits={BATCH_MEMORY: "1Gi"})]}


@pytest.fixture
def short(monkeypatch):
    """Stands in for the shortage's state. Every live BE pod is ordered out while `since` is set."""
    state = SimpleNamespace(since=None, clamps={}, reason="", is_settling=False, room_reason=REASON)

    def order(snapshot, *_):
        victims = choice.ranked(snapshot.roster.live_batch, {"p": GIB}, 2)
        return EvictionOrder("message", REASON, victims, GIB, True) if victims else None

    monkeypatch.setattr(shortage, "advance", lambda *_: state)
    monkeypatch.setattr(emergency, "order", order)
    return state


def test_no_memory_is_offered_and_cpu_is_as_ever(short):
    n = FakeClockNode()
    offer = n.run(1).node.offers[BATCH_MEMORY]
    assert (offer.value, offer.reason, n.offer, n.view.tainted) == (0, REASON, 4800, False)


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
def test_the_node_is_tainted_only_if_that_alone_keeps_a_replacement_away(short, fields, tainted):
    n, short.since = FakeClockNode(pods=[pod(level="BE", **fields)]), 0
    assert n.run(1).evictions and n.state.may_evict and n.view.tainted is tainted
    n.pods = []
    n.run(30)
    assert n.view.tainted is tainted


def test_the_victim_is_not_let_back_in_beside_the_service(short):
    n, short.since = FakeClockNode(pods=[pod(level="BE", **METERED)]), 0
    n.run(1)
    n.pods, short.since, short.room_reason = [], None, ""
    n.run(120, memory=12 * GIB)
    assert (n.view.capacity[BATCH_MEMORY], n.view.tainted) == (0, False)


@pytest.mark.parametrize(("is_settling", "orders"), [(True, 8), (False, 4)])
def test_orders_come_four_times_a_second_or_on_every_tick(short, is_settling, orders):
    n, short.since, short.is_settling = FakeClockNode(pods=[pod(level="BE")]), 0, is_settling
    for eighth in range(8):
        n.now = eighth / 8
        n.run(1)
    assert len(n.orders) == orders
