"""The CPU that BE pods keep when services want it all."""

import pytest

from agent.model.snapshot import Snapshot, Usage
from agent.policy.cpu import minimum
from cgroups.knobs import Knob
from cgroups.model import TIERS_UID, Tiers
from tests.unit.builders import FakeClockNode, batch_pod, container, group, groups, node, pod

BEST_EFFORT, BURSTABLE = ({"qosClass": each} for each in ("BestEffort", "Burstable"))
SERVICE = pod("web", containers=[container(requests={"cpu": "6"})], status=BURSTABLE)
TIERS = Tiers(
    groups(group("burstable"), group("besteffort"), uid=TIERS_UID), "burstable", "besteffort"
)


def job(name, **fields):
    return batch_pod(name, 2000, **{"status": BEST_EFFORT} | fields)


def cgroups_of(pods):
    return {p.uid: groups(group(), group("sandbox"), group("main"), uid=p.uid) for p in pods}


class Node(FakeClockNode):
    def __init__(self, *pods, service=SERVICE):
        super().__init__(node({"volcano.sh/colocation": "true"}), [service, *pods])

    def live(self, seconds=1, online=7900, batch=0):
        used = {"job": {"cpu": batch}}
        self.run(seconds, online + batch, pods=used, cgroups=cgroups_of(self.pods), tiers=TIERS)
        return self

    def value(self, uid, knob, path=""):
        setting = self.plan.cgroups[uid].settings.get((path, knob))
        return setting and setting.value

    @property
    def batch_percent(self):
        """What the tier's weight wins against the service's, which is 235."""
        weight = self.value(TIERS_UID, Knob.WEIGHT, "besteffort") or 0
        return round(100 * weight / (weight + 235))


@pytest.mark.parametrize(("online", "batch"), [(5000, 0), (6400, 1600)])
def test_nothing_changes_while_services_leave_cpu(online, batch):
    assert Node(job("job")).live(online=online, batch=batch).batch_percent == 0


def test_in_a_peak_each_pod_is_worth_a_little_weight_and_together_at_most_a_tenth():
    assert Node(*(job(f"j{n}") for n in range(8))).live().batch_percent == 2
    crowded = Node(*(job(f"j{n}") for n in range(100))).live()
    assert crowded.batch_percent == 10 and crowded.value("j0", Knob.QUOTA) == 200_000
    assert crowded.live(online=7200, batch=800).batch_percent == 10
    assert crowded.live(online=3000, batch=5000).batch_percent == 0


@pytest.mark.parametrize(("timeout_s", "percent"), [(1, 5), (60, 1)])
def test_a_probe_that_cannot_wait_gets_more(timeout_s, percent):
    probed = [container(livenessProbe={"timeoutSeconds": timeout_s})]
    pods = [pod(f"j{n}", "BE", containers=probed, status=BEST_EFFORT) for n in range(4)]
    assert Node(*pods).live().batch_percent == percent


@pytest.mark.parametrize(
    "fields",
    [
        {"status": BEST_EFFORT | {"containerStatuses": []}},
        {"metadata": {"deletionTimestamp": "now"}},
    ],
    ids=["starts", "ends"],
)
def test_a_pod_that_starts_or_ends_gets_more_for_a_while_and_no_other_can_take_that(fields):
    n = Node(job("job"), job("busy", **fields)).live(10)
    assert n.batch_percent == 7
    assert (n.value("job", Knob.QUOTA), n.value("busy", Knob.QUOTA)) == (2000, 200_000)
    assert (n.live(10).batch_percent, n.value("job", Knob.QUOTA)) == (1, 200_000)


def test_a_pod_gets_more_until_its_startup_probe_has_passed():
    slow = [container(startupProbe={"timeoutSeconds": 60})]
    assert Node(pod("j", "BE", containers=slow, status=BEST_EFFORT)).live(60).batch_percent == 7


def test_a_pod_that_ends_in_a_memory_shortage_gets_cpu_before_any_peak_is_seen():
    pods = (SERVICE, job("job"), job("victim", metadata={"deletionTimestamp": "now"}))
    snapshot = Snapshot(0, node(), pods, Usage(0, {"cpu": 500}), cgroups=cgroups_of(pods))
    least = minimum.advance(minimum.NO_PEAK, snapshot, 20, is_memory_short=True).minimum
    assert (least.grants, least.caps) == ({"victim": 1000}, {})


def test_a_be_pod_in_the_services_tier_gets_the_weight_itself():
    own = [container(requests={"cpu": "1"})]
    n = Node(pod("j", "BE", containers=own, status=BURSTABLE | {"containerStatuses": []}))
    assert n.live(online=1000).value("j", Knob.WEIGHT) == 1
    assert n.live().value("j", Knob.WEIGHT) == 17


def test_a_service_in_the_be_pods_tier_gives_up_weight_instead():
    n = Node(
        job("job", status=BEST_EFFORT | {"containerStatuses": []}),
        service=pod("web", status=BEST_EFFORT),
    )
    assert n.live(online=1000).value("web", Knob.WEIGHT) == 391
    assert n.live().value("web", Knob.WEIGHT) == 14


def test_the_throttle_holds_no_pod_under_its_minimum():
    least = minimum.Minimum({"new": 520, "old": 20}, {"old": 20})
    assert minimum.with_throttle(least, {"new": 20, "old": 300}) == {"new": 520, "old": 20}
