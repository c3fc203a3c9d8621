"""The taint and the offer as a scheduler sees them, in seeded random histories and known cases."""

import json
import random
from collections import Counter
from itertools import pairwise

import pytest

from agent.config.sections import POLICIES
from agent.policy.options import Options
from tests.unit.builders import BATCH_CPU, BATCH_MEMORY, TAINT, config
from tests.unit.model_cluster import NAMES, SIZE, TICK_S, App, ModelCluster, amounts

HOLD_S = 60
HANDOVER_S = 75  # The longest grace period here, the wait for the preemptor, and a few ticks.
EVICTING = {"monitorInterval": TICK_S, "highUsageCountLimit": 2, "taintHoldSeconds": HOLD_S}
both_policies = pytest.mark.parametrize("policy", POLICIES)


def configured(pause=False):
    return config(
        evictingConfig=EVICTING,
        overSubscriptionConfig={"sampleInterval": TICK_S},
        modeConfig={"pause": pause},
    )


ACTIVE, PAUSED = configured(), configured(pause=True)


def honest(name, cpu=0, memory=0, **fields):
    return App(name, amounts(cpu, memory), amounts(cpu, memory), **fields)


class History:
    """Random events on a model cluster, with each invariant as a method."""

    def __init__(self, seed, policy, after_patch=lambda history, before: None):
        self.dice = random.Random(seed)
        self.cluster = ModelCluster(
            ACTIVE, Options(policy=policy), lambda before: after_patch(self, before)
        )
        self.greed = self.dice.choice([1, 1, 0.5, 3])  # Use over request.

    def app(self, is_metered=True):
        dice = self.dice
        cpu, memory = dice.choice([3, 10, 25]), dice.choice([2, 9, 20, 40])
        return App(
            f"app{len(self.cluster.apps)}",
            amounts(cpu / self.greed, memory / self.greed) if is_metered else amounts(),
            amounts(cpu, memory),
            replicas=dice.randint(1, 4),
            priority=dice.choice([0, 0, 10, 20]),
            tolerates=dice.random() < 0.3,
            is_guarded=dice.random() < 0.2,
            grace_s=dice.choice([0, 10, 30]),
        )

    def change_load(self):
        self.cluster.online = amounts(
            self.dice.choice([5, 25, 50, 70, 90]), self.dice.choice([5, 25, 35, 50, 65])
        )

    def add_app(self):
        self.cluster.apps.append(self.app(is_metered=self.dice.random() < 0.8))

    def disturb(self):
        """Something that changes neither the load nor the work that is waiting."""
        cluster, kind = self.cluster, self.dice.choice(["restart", "crash", "pause", "reject"])
        if kind == "restart":
            cluster.restart_agent()
        elif kind == "crash":
            cluster.dies_after_patches = self.dice.randint(0, 2)
        elif kind == "pause":
            cluster.config = PAUSED if cluster.config is ACTIVE else ACTIVE
            cluster.restart_agent()
        else:
            cluster.bind(honest("huge", memory=3000))

    def ticks(self, events, count=120):
        for _ in range(count):
            if self.dice.random() < 0.12:
                self.dice.choice(events)()
            self.cluster.tick()
            yield self.cluster

    def anything(self):
        self.change_load()
        self.add_app()
        return self.ticks([self.change_load, self.add_app, self.disturb])


SEEDS = range(25)


@both_policies
def test_the_node_is_never_tainted_for_longer_than_the_hold_after_its_last_eviction(policy):
    expired = 0
    for seed in SEEDS:
        since = None
        for cluster in History(seed, policy).anything():
            if since is not None:
                held_s = cluster.now - max([since, *(at for at, _ in cluster.evicted[-1:])])
                # A tick to see the eviction, and one that a crash may cost.
                assert held_s <= HOLD_S + 2 * TICK_S, seed
                expired += held_s >= HOLD_S
            since = (since or cluster.now) if cluster.view.tainted else None
    assert expired > 10


@both_policies
def test_no_patch_sells_more_than_was_decided_or_sold_or_takes_back_what_is_in_use(policy):
    seen = Counter()

    def check(history, before):
        cluster = history.cluster
        recent = [m for at, m in cluster.preempted if cluster.now - at <= HANDOVER_S]
        bound = [m for m in cluster.members if m.ends_at is None and m.phase != "Failed"]
        for resource, name in NAMES.items():
            offer, earlier = cluster.offer(resource), before.allocatable.get(name, 0)
            in_use = sum(m.app.requests[resource] for m in cluster.running())
            sold = sum(m.app.requests[resource] for m in bound + recent if m.app.name != "huge")
            assert name in cluster.view.stored.published or name not in cluster.view.capacity
            assert offer >= in_use
            if offer > earlier:
                assert offer <= max(cluster.state.offer.steady[resource].value, in_use)
                assert offer == in_use or not (cluster.view.tainted or cluster.config is PAUSED)
            if cluster.view.tainted != before.tainted and cluster.view.tainted:
                assert offer <= sold
            if before.tainted and not cluster.view.tainted:
                assert offer <= max(cluster.state.offer.steady[resource].value, sold)
        seen.update(tainted=cluster.view.tainted, preempted=bool(recent))

    for seed in SEEDS:
        for cluster in History(seed, policy, check).anything():
            seen.update(rejected=any(m.phase == "Failed" for m in cluster.members))
    assert min(seen.values()) > 5


@both_policies
def test_under_a_steady_load_no_workload_is_admitted_and_evicted_in_a_cycle(policy):
    evictions = 0
    for seed in SEEDS:
        history = History(seed, policy)
        cluster = history.cluster
        for _ in range(3):
            cluster.apps.append(history.app())
        cluster.run(30)
        history.change_load()
        cluster.run(60)
        first_at = {}
        for _ in history.ticks([history.disturb]):
            pass
        for at, member in cluster.evicted:
            is_back = member.bound_at > first_at.setdefault((member.app, member.evicted_for), at)
            # What the scheduler takes from a pod of lower priority was sold already.
            took_over = any(0 <= member.bound_at - t <= HANDOVER_S for t, _ in cluster.preempted)
            assert took_over or not is_back, seed
        evictions += len(cluster.evicted)
    assert evictions > 10


def cluster_with(*apps, policy="extend", **online):
    cluster = ModelCluster(ACTIVE, Options(policy=policy))
    cluster.online, cluster.apps = amounts(**online), list(apps)
    return cluster


def tainted_s(cluster, seconds, between=lambda: None):
    total = 0
    for _ in range(seconds // TICK_S):
        cluster.tick()
        total += TICK_S * cluster.view.tainted
        between()
    return total


def test_after_the_hold_the_scarce_resource_is_offered_up_to_the_margin_and_the_other_in_full():
    cluster = cluster_with(honest("batch", cpu=1, memory=9, replicas=3), memory=35)
    assert tainted_s(cluster, 600) == HOLD_S + TICK_S
    assert (len(cluster.evicted), len(cluster.running())) == (1, 2)
    assert cluster.offer("memory") == amounts(memory=20)["memory"]
    assert cluster.offer("cpu") == pytest.approx(SIZE["cpu"] * 0.98 * 0.6, rel=0.01)
    cluster.apps, cluster.members = [], []
    cluster.run(60)
    assert cluster.offer("memory") == amounts(memory=20)["memory"]
    cluster.online = amounts(memory=20)
    cluster.run(120)
    assert cluster.offer("memory") == pytest.approx(SIZE["memory"] * 0.8 * 0.6, rel=0.01)


@pytest.mark.parametrize("tolerates", [False, True])
@pytest.mark.parametrize(
    ("online", "requests", "use"),
    [(65, 5, 5), (25, 40, 40), (35, 2, 30), (5, 2, 70)],
    ids=["over the high watermark", "under the low one", "greedy", "greedy on an idle node"],
)
def test_a_pod_that_does_not_fit_is_evicted_once(online, requests, use, tolerates):
    app = App("batch", amounts(memory=requests), amounts(memory=use), tolerates=tolerates)
    cluster = cluster_with(app, memory=online)
    assert tainted_s(cluster, 900) <= HOLD_S + TICK_S
    assert len(cluster.evicted) == 1


def test_a_pod_that_no_offer_holds_back_is_evicted_once_in_a_hold_at_most():
    cluster = cluster_with(App("plain", amounts(), amounts(memory=30)), memory=40)
    cluster.run(600)
    times = [at for at, _ in cluster.evicted]
    assert len(times) > 2 and all(b - a > HOLD_S for a, b in pairwise(times))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_refused_eviction_taints_for_one_hold_and_a_granted_one_again(restarts):
    app = honest("guarded", memory=10, is_guarded=True)
    cluster = cluster_with(app, memory=65)

    def restart():
        if restarts and cluster.now % 40 == 0:
            cluster.restart_agent()

    assert tainted_s(cluster, 600, restart) == HOLD_S
    app.is_guarded = False
    assert tainted_s(cluster, 600) == HOLD_S
    assert len(cluster.evicted) == 1


@pytest.mark.parametrize(
    "more",
    [{"version": 1}, {"version": 2, "aftermath": {"heldFromS": 10**6}}],
    ids=["without a time", "from before a reboot"],
)
def test_an_inherited_taint_goes_after_one_hold_however_often_the_agent_restarts(more):
    cluster = cluster_with(memory=40)
    state = {"published": [BATCH_CPU, BATCH_MEMORY], "pressure": ["memory"], **more}
    annotations = {"pumice.io/state": json.dumps(state)}
    cluster.patch({"metadata": {"annotations": annotations}, "spec": {"taints": [TAINT]}})
    assert tainted_s(cluster, 300, cluster.restart_agent) == HOLD_S
    assert cluster.view.stored.pressure == ("memory",)


def test_a_pod_that_kubelet_will_reject_sells_nothing():
    cluster = cluster_with(honest("queue", memory=25, replicas=8))
    cluster.run(20)
    cluster.bind(honest("huge", memory=3000))
    cluster.run(20)
    assert len(cluster.running()) == 2


@pytest.mark.parametrize("grace_s", [0, 10, 120])
@pytest.mark.parametrize(("size", "victims"), [(13, 1), (20, 2), (60, 0)])
def test_preemption_at_the_floor_takes_no_more_victims_than_it_needs(size, victims, grace_s):
    jobs = honest("jobs", cpu=13, replicas=4, grace_s=grace_s)
    cluster = cluster_with(jobs)
    cluster.run(60)
    assert cluster.offer("cpu") == 4 * jobs.requests["cpu"]
    cluster.apps.append(urgent := honest("urgent", cpu=size, priority=10))
    cluster.run(10)
    cluster.bind(honest("rejected", cpu=3000))
    cluster.run(240)
    assert (len(cluster.preempted), len(cluster.running(urgent))) == (victims, victims > 0)
    assert cluster.offer("cpu") == sum(m.app.requests["cpu"] for m in cluster.running())


def test_what_was_kept_for_a_preemptor_that_never_comes_is_not_kept_for_long():
    cluster = cluster_with(honest("jobs", cpu=13, replicas=4))
    cluster.run(60)
    cluster.apps = [honest("urgent", cpu=13, priority=10)]
    cluster.tick()
    cluster.apps = []
    cluster.run(HANDOVER_S)
    assert cluster.offer("cpu") == amounts(cpu=39)["cpu"]


def test_idle_daemons_are_passed_over_for_the_job_that_holds_the_memory():
    idle = {"requests": amounts(), "use": amounts(memory=0.05), "tolerates": True}
    daemons = [App(name, kind="DaemonSet", **idle) for name in ("logs", "metrics")]
    cluster = cluster_with(*daemons, honest("job", memory=23, priority=10), memory=40)
    cluster.run(300)
    assert [member.app.name for _, member in cluster.evicted] == ["job"]


@pytest.mark.parametrize(("kind", "tries"), [("DaemonSet", 0), ("ReplicaSet", 1)])
def test_a_pod_that_comes_straight_back_is_passed_over(kind, tries):
    stubborn = App("stubborn", amounts(), amounts(memory=15), kind=kind, tolerates=True)
    cluster = cluster_with(stubborn, honest("job", memory=12, priority=10), memory=38)
    cluster.run(600)
    assert [member.app.name for _, member in cluster.evicted] == ["stubborn"] * tries + ["job"]
