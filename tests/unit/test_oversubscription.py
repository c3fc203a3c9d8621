from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.apply.node_diff import patches
from agent.model.snapshot import Kernel
from agent.policy.modes.extend import weighted_mean
from agent.policy.options import Feature, Options
from tests.unit.builders import (
    BATCH_CPU,
    BATCH_MEMORY,
    GIB,
    FakeClockNode,
    batch_pod,
    config,
    container,
    exited,
    node,
    pod,
)

RESTARTS_ALL = container(
    "watcher", restartPolicy="Always", restartPolicyRules=[{"action": "RestartAllContainers"}]
)
NEVER_EVICT = config(evictingConfig={"evictingCPUHighWatermark": 500})


def test_the_first_sample_offers_the_ratio_of_what_is_idle():
    n = FakeClockNode()
    n.run(1, cpu=2000, memory=6 * GIB)
    assert (n.offer, n.view.capacity[BATCH_MEMORY]) == (3600, 6 * GIB)


def test_a_ratio_above_100_has_no_ceiling():
    n = FakeClockNode(options=Options(ratio_percent=150))
    n.run(1)
    assert n.offer == 12000


def test_newer_samples_weigh_double():
    assert weighted_mean((700, 0, 0)) == 100
    assert weighted_mean((0,) * 9 + (1023,)) == 512


def test_a_small_change_waits_for_the_sixth_report_and_a_large_one_does_not():
    n = FakeClockNode()
    n.run(1)
    n.run(49, cpu=400)
    assert n.offer == 4800
    n.run(1, cpu=400)
    assert n.offer == (4800 + 4560 * 62) // 63
    n.run(10, cpu=4000)
    assert n.offer < 3500


def test_zero_stays_zero_and_then_rises():
    n = FakeClockNode(configuration=NEVER_EVICT)
    n.run(11, cpu=9000)
    assert n.offer == 0
    n.run(10, cpu=7990)
    assert n.offer == 3


def test_an_unselected_type_is_zero_at_once():
    n = FakeClockNode()
    n.run(1)
    n.config = config(overSubscriptionConfig={"overSubscriptionTypes": "memory"})
    n.run(1)
    assert n.offer == 0 and n.view.capacity[BATCH_MEMORY] > 0


def test_a_failed_reading_makes_no_new_offer():
    n = FakeClockNode()
    n.run(30, cpu=None)
    assert n.offer is None and n.view.capacity[BATCH_MEMORY] > 0
    n.run(1, cpu=4000)
    n.run(120, cpu=None)
    assert n.offer == 2400
    n.restart_agent()
    n.run(30, cpu=None, memory=None)
    assert n.offer == 2400


def test_exclusive_cores_are_left_out_with_sidecars_and_overhead():
    pinned = pod(
        containers=[container(limits={"cpu": "2"})],
        initContainers=[container("proxy", limits={"cpu": "1"}, restartPolicy="Always")],
        overhead={"cpu": "250m"},
        status={"qosClass": "Guaranteed"},
    )
    n = FakeClockNode(pods=[pinned])
    n.run(1, cpu=4000, exclusive=750)
    assert n.offer == (8000 - 3250 - 750) * 60 // 100


@pytest.mark.parametrize(
    ("fields", "gone", "floor"),
    [
        ({}, set(), 3000),
        ({"status": {"phase": "Pending", "containerStatuses": []}}, set(), 0),
        ({"status": {"phase": "Pending", "containerStatuses": [], "startTime": "t"}}, set(), 3000),
        ({"restartPolicy": "Never", "initContainers": [RESTARTS_ALL]}, {"main"}, 3000),
        (
            {
                "restartPolicy": "Never",
                "initContainers": [RESTARTS_ALL],
                "status": {"containerStatuses": [exited()]},
            },
            set(),
            3000,
        ),
        ({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, set(), 0),
        ({"status": {"phase": "Succeeded"}}, set(), 0),
        ({"restartPolicy": "Never"}, {"main"}, 0),
        ({"restartPolicy": "OnFailure"}, {"main"}, 3000),
        ({"restartPolicy": "OnFailure", "status": {"containerStatuses": [exited()]}}, set(), 0),
        (
            {"restartPolicy": "OnFailure", "status": {"containerStatuses": [exited(code=1)]}},
            set(),
            3000,
        ),
        ({"restartPolicy": "Always", "status": {"containerStatuses": [exited()]}}, {"main"}, 3000),
    ],
)
def test_the_floor_counts_the_pods_that_kubelet_would_run(fields, gone, floor):
    n = FakeClockNode(pods=[batch_pod(millicores=3000, **fields)], configuration=NEVER_EVICT)
    n.run(1, cpu=8000, exited_containers=frozenset(gone))
    assert n.offer == floor


def test_a_bound_pod_holds_the_offer_up_only_if_kubelet_can_admit_it():
    n = FakeClockNode()
    n.run(1)
    bound = {"phase": "Pending", "containerStatuses": []}
    n.pods = [batch_pod("fits", 3000, status=bound), batch_pod("huge", 90_000, status=bound)]
    n.config = config(modeConfig={"pause": True})
    n.run(1)
    assert n.offer == 3000


def test_an_agent_that_can_write_no_limit_offers_nothing_beyond_the_floor():
    n = FakeClockNode(pods=[batch_pod()])
    offers = n.run(1, kernel=Kernel(is_writable=False)).node.offers
    assert (n.offer, offers[BATCH_MEMORY].value) == (1000, 0)
    assert "cannot write to cgroups" in offers[BATCH_MEMORY].reason


def test_the_floor_falls_at_once_inside_the_dead_band():
    n = FakeClockNode(pods=[batch_pod(f"p{i}", 100) for i in range(30)], configuration=NEVER_EVICT)
    n.run(2, cpu=8000)
    n.pods.pop()
    n.run(1, cpu=8000)
    assert n.offer == 2900


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(
        st.tuples(st.none() | st.integers(0, 9000), st.integers(0, 5), st.booleans()), max_size=12
    )
)
def test_the_offer_is_never_below_what_live_pods_request(steps):
    n = FakeClockNode()
    n.run(1)
    for cpu, count, restart in steps:
        n.pods = [batch_pod(f"p{i}", 900) for i in range(count)]
        if restart:
            n.restart_agent()
        n.run(7, cpu=cpu)
        assert n.offer >= 900 * count


def test_switching_off_evicts_only_batch_users_and_then_leaves_no_trace():
    n = FakeClockNode(pods=[batch_pod("user"), batch_pod("ls", 500, "LS"), pod("plain", "BE")])
    n.run(1)
    n.view = replace(n.view, labels={"pumice.io/managed": "true"})
    n.run(1)
    ((_, order),) = n.orders
    assert [victim.reference.name for victim in order.candidates] == ["user"]
    assert n.offer == 1500

    n.pods[0] = batch_pod("user", metadata={"deletionTimestamp": "now"})
    del n.pods[1]
    n.run(3)
    assert (n.offer, n.view.labels) == (0, {"pumice.io/managed": "true"})
    del n.pods[0]
    n.run(3, has_local_changes=True)
    assert (n.offer, n.view.labels) == (None, {"pumice.io/managed": "true"})
    n.run(1)
    assert (n.view.labels, n.view.stored.encode()) == ({}, None)


def test_another_owners_batch_resources_on_an_unlabelled_node_are_left_alone():
    n = FakeClockNode(node({}, extra={BATCH_CPU: "4000"}), [batch_pod()])
    n.run(30, has_local_changes=True)
    assert (n.offer, n.orders, n.view.labels) == (4000, [], {})


def test_with_eviction_excluded_switching_off_waits_for_the_pods():
    n = FakeClockNode(pods=[batch_pod()], options=Options(frozenset(Feature) - {Feature.EVICTION}))
    n.run(1)
    n.config = config(overSubscriptionConfig={"enable": False})
    n.run(30)
    assert (n.offer, n.orders) == (1000, [])


def test_a_forged_state_annotation_cannot_remove_kubelets_resources():
    view = node({}, {"pumice.io/state": '{"version": 1, "published": ["cpu", "memory"]}'})
    assert FakeClockNode(view).run(1).node.offers == {}


@pytest.mark.parametrize("fields", [{"level": "BE"}, {"metadata": {"deletionTimestamp": "now"}}])
def test_a_guaranteed_pod_holds_its_cores_whatever_its_level_and_until_it_is_gone(fields):
    limits, status = {"cpu": "6"}, {"qosClass": "Guaranteed"}
    n = FakeClockNode(pods=[pod(containers=[container(limits=limits)], status=status, **fields)])
    n.run(1, cpu=6000, exclusive=0)
    assert n.offer == 1200


def published_cpu(plan):
    statuses = (patch.body["status"] for patch in patches(plan.node) if patch.subresource)
    return [(each["capacity"][BATCH_CPU], each["allocatable"][BATCH_CPU]) for each in statuses]


def test_zero_is_published_once_and_a_rise_from_it_once():
    n = FakeClockNode(configuration=NEVER_EVICT, options=Options(ratio_percent=100))
    assert published_cpu(n.run(1, cpu=8000)) == [("0", "0")]
    assert not any(published_cpu(n.run(1, cpu=8000)) for _ in range(19))
    rises = [each for _ in range(10) for each in published_cpu(n.run(1, cpu=7125))]
    assert rises == [("500", "500")]


@pytest.mark.parametrize("field", ["capacity", "allocatable"])
@pytest.mark.parametrize("found", [0, 4799])
def test_an_offer_that_someone_changed_is_put_back_despite_the_dead_band(field, found):
    n = FakeClockNode()
    n.run(2)
    n.view = replace(n.view, **{field: {**n.view.capacity, BATCH_CPU: found}})
    assert published_cpu(n.run(1)) == [("4800", "4800")]


def test_batch_use_lowers_the_offer_as_online_use_does():
    n = FakeClockNode(pods=[pod(level="BE")])
    n.run(1, cpu=4000, pods={"p": {"cpu": 4000}})
    assert n.offer == 2400


def test_switching_off_and_on_writes_nothing_to_a_node_that_never_opted_in():
    n = FakeClockNode(node({}), [pod(level="BE")])
    for enable in (True, False, True):
        n.config = config(overSubscriptionConfig={"enable": enable})
        assert patches(n.run(1).node) == []
