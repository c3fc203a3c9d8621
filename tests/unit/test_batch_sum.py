"""The sum of BE pods' use never takes in what is not theirs."""

import pytest

from tests.unit.builders import GIB, batch_pod, config, pod
from tests.unit.host_node import HostNode

TIER = "kubepods/besteffort"


class Busy:
    """A node whose cgroups each use so many cores and as many GiB, and pass that upwards."""

    def __init__(self, kernel, pods):
        self.kernel, self.use, self.cpu_s, self.leftover = kernel, {}, {}, 0
        kernel.make(TIER, "kubepods/burstable")
        self.host = HostNode(kernel, pods)

    def start(self, directory, amount):
        self.kernel.make(directory)
        self.use[directory] = amount

    def tick(self, count=1):
        for _ in range(count):
            for above in ("kubepods", TIER, *self.use):
                amount = sum(n for each, n in self.use.items() if each.startswith(above))
                self.cpu_s[above] = self.cpu_s.get(above, 0) + amount
                held = amount + (0 if above in self.use else self.leftover)
                self.kernel.set_use(above, self.cpu_s[above], held * GIB)
            self.host.tick()
        return self.host.snapshot.usage


def test_it_follows_the_pods_level_and_not_their_tier(kernel):
    online = pod("bb", "LS", status={"qosClass": "BestEffort"})
    busy = Busy(kernel, [batch_pod("aa"), online, pod("cc", "BE")])
    busy.start(f"{TIER}/podaa", 1)
    busy.start(f"{TIER}/podbb", 2)
    busy.start("kubepods/burstable/podcc", 1)
    usage = busy.tick(3)
    assert (usage.batch_millicores, usage.pods["aa"]) == (2000, {})
    assert busy.host.state.offer.online["memory"] == 2 * GIB


def test_an_unknown_cgroup_and_what_deleted_pods_left_count_as_online(kernel):
    busy = Busy(kernel, [batch_pod("aa")])
    busy.start(f"{TIER}/podaa", 1)
    busy.start(f"{TIER}/podff", 2)
    busy.leftover = 4
    assert busy.tick(3).batch_millicores == 1000
    assert busy.host.state.offer.online["memory"] == 6 * GIB


def test_the_first_be_pod_counts_from_its_first_second(kernel):
    busy = Busy(kernel, [])
    assert busy.tick(3).batch_millicores == 0
    busy.start(f"{TIER}/podaa", 4)
    busy.host.pods = [batch_pod("aa")]
    assert busy.tick().batch_millicores == 4000


@pytest.mark.parametrize("interval_s", [1, 2, 10])
def test_victims_are_ranked_by_the_check_that_evicts(kernel, interval_s):
    busy = Busy(kernel, [batch_pod("aa")])
    busy.host.config = config(evictingConfig={"monitorInterval": interval_s})
    busy.start(f"{TIER}/podaa", 8)
    busy.tick(2)
    limit = busy.host.config.evicting.high_usage_count_limit
    while busy.host.state.pressure.hits.get("cpu", 0) < limit:
        assert not busy.host.plan.evictions and busy.host.now < 100
        busy.tick()
    assert busy.host.plan.evictions
