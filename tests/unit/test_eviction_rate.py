from dataclasses import replace

import pytest

from agent.apply.token_bucket import TokenBucket
from agent.model.snapshot import Memory
from cgroups.model import MemoryUse
from tests.unit.builders import GIB, FakeClockNode, batch_pod, config
from tests.unit.test_api_writer import BUDGET, ScriptedApi, order


def test_a_third_of_the_rate_goes_at_once_and_the_rest_waits():
    api, now = ScriptedApi(), [0]
    evictor = api.evictor(TokenBucket(6, lambda: now[0]))
    for now[0], evicted in ((3600, "ab"), (3605, "ab"), (3610, "abc")):
        evictor.carry_out(order(None), lambda: True)
        assert api.events == list(evicted)


def test_a_refused_eviction_uses_none_of_the_rate():
    api = ScriptedApi({"a": BUDGET})
    api.evictor(TokenBucket(1, lambda: 0)).carry_out(order(None), lambda: True)
    assert api.events == ["b"]


def test_an_emergency_does_not_wait():
    api = ScriptedApi()
    emergency = replace(order(None), is_emergency=True)
    api.evictor(TokenBucket(1, lambda: 0)).carry_out(emergency, lambda: True)
    assert api.events == ["a", "b", "c"]


@pytest.mark.parametrize(("available", "is_emergency"), [(3 * GIB, False), (GIB // 2, True)])
def test_a_mistaken_reserve_makes_no_emergency(available, is_emergency):
    mistaken = config(memoryQosConfig={"reservePercent": 25})
    node = FakeClockNode(pods=[batch_pod()], configuration=mistaken)
    plan = node.run(3, short=Memory(available, {"p": MemoryUse(GIB, GIB, 0)}))
    assert [each.is_emergency for each in plan.evictions] == [is_emergency]
