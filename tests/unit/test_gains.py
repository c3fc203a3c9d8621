"""The counters of what batch work used, and of what evictions lost."""

import pytest

from agent.model.statement import Statement
from agent.model.story import Kind
from agent.serve.gains import MAX_NAMESPACES, OTHER, Gains
from tests.unit.builders import GIB, batch_pod, exited
from tests.unit.host_node import HostNode


class Rig:
    def __init__(self, kernel):
        kernel.make("kubepods/besteffort", "kubepods/burstable")
        self.kernel, self.host = kernel, HostNode(kernel)
        self.gains = Gains(lambda: self.host.now)

    def put(self, uid, namespace="a", cpu_s=0, **fields):
        made = batch_pod(uid, metadata={"namespace": namespace}, **fields)
        self.host.pods = [each for each in self.host.pods if each.uid != uid] + [made]
        self.kernel.make(f"kubepods/besteffort/pod{uid}")
        self.use(uid, cpu_s)
        return made

    def use(self, uid, cpu_s):
        self.kernel.set_use(f"kubepods/besteffort/pod{uid}", cpu_s, GIB)

    def remove(self, uid):
        self.host.pods = [each for each in self.host.pods if each.uid != uid]
        self.kernel.remove(f"kubepods/besteffort/pod{uid}")

    def tick(self, seconds=10):
        self.host.now += seconds - 1
        self.host.tick()
        self.gains.observe(self.host.insight)

    def scrape(self):
        samples = (sample for family in self.gains.collect() for sample in family.samples)
        return {(s.name[13:-6], s.labels["namespace"]): s.value for s in samples}


@pytest.fixture
def rig(kernel):
    rig = Rig(kernel)
    yield rig
    rig.host.close()


def test_what_an_earlier_agent_counted_is_not_counted_again(rig):
    rig.put("0a", cpu_s=100)
    rig.tick()
    rig.put("0b", "b", cpu_s=3)
    rig.use("0a", 107)
    rig.tick()
    found = rig.scrape()
    assert (found["cpu_seconds", "a"], found["cpu_seconds", "b"]) == (7, 3)
    assert found["memory_byte_seconds", "a"] == 20 * GIB


def test_a_pod_that_comes_and_goes_between_two_scrapes_counts_whole(rig):
    rig.tick()
    rig.put("0a")
    rig.tick()
    rig.put("0a", cpu_s=9, status={"phase": "Succeeded", "containerStatuses": [exited()]})
    rig.tick()
    rig.remove("0a")
    rig.tick()
    assert rig.scrape()["cpu_seconds", "a"] == 9


def test_an_eviction_loses_the_pods_whole_life_once(rig):
    victim = rig.put("0a", cpu_s=100)
    rig.tick()
    rig.use("0a", 120)
    for _ in ("evicted", "hurried"):
        rig.gains.count(Statement(victim.reference, "it went", kind=Kind.EVICTED))
    found = rig.scrape()
    assert [found[name, "a"] for name in ("lost_cpu_seconds", "evictions")] == [120, 1]


def test_namespaces_are_bounded_and_an_idle_one_makes_room(rig):
    rig.tick()
    uids = [f"{number:02x}" for number in range(MAX_NAMESPACES + 5)]
    for uid in uids:
        rig.put(uid, f"team-{uid}", cpu_s=1)
    rig.tick()
    used = {key[1]: value for key, value in rig.scrape().items() if key[0] == "cpu_seconds"}
    assert (len(used), used[OTHER], sum(used.values())) == (MAX_NAMESPACES + 1, 5, len(uids))
    for uid in uids[1:]:
        rig.remove(uid)
    rig.tick()
    rig.put("ff", "new", cpu_s=1)
    rig.tick(4000)
    assert {namespace for _, namespace in rig.scrape()} == {OTHER, "team-00", "new"}
