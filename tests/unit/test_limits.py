import json

import pytest

from agent.model.snapshot import Kernel
from agent.policy.cgroup import limits
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED
from tests.unit.builders import (
    BATCH_CPU,
    BATCH_MEMORY,
    GIB,
    FakeClockNode,
    config,
    container,
    exited,
    group,
    groups,
    pod,
)

BURST = {"volcano.sh/enable-quota-burst": "true"}


def cpu(name, millicores, **fields):
    return container(name, limits={BATCH_CPU: str(millicores)}, **fields)


def planned(workload, knob, *members, version=1, has_burst=True):
    members = members or [group(), *map(group, sorted(workload.running_ids)), group("sandbox")]
    n = FakeClockNode(pods=[workload], configuration=config(cpuQosConfig={"enable": False}))
    kernel = Kernel(version, has_burst=has_burst)
    plan = n.run(1, cgroups={"p": groups(*members)}, kernel=kernel)
    return {path: s.value for (path, each), s in plan.cgroups["p"].settings.items() if each is knob}


def notices(workload, **snapshot_fields):
    plan = FakeClockNode(pods=[workload]).run(1, **snapshot_fields)
    return [n.message for n in plan.statements if n.event not in (None, "NetworkQoSUnavailable")]


@pytest.mark.parametrize(
    ("millicores", "shares", "weight", "quota_us"),
    [(200, 204, 20, 20000), (1, 2, 1, 1000), (5, 5, 1, 1000), (400_000, 262144, 10000, 40_000_000)],
)
def test_batch_cpu_becomes_weight_and_quota(millicores, shares, weight, quota_us):
    workload = pod(level="BE", containers=[cpu("a", millicores)])
    assert planned(workload, Knob.WEIGHT) == {"": shares, "a": shares}
    assert planned(workload, Knob.WEIGHT, version=2) == {"": weight, "a": weight}
    assert planned(workload, Knob.QUOTA) == {"": quota_us, "a": quota_us}


def test_quota_follows_the_groups_own_period():
    workload = pod(containers=[cpu("a", 500)])
    assert planned(workload, Knob.QUOTA, group("a", period_us=10_000)) == {"a": 5000}


def test_the_pod_gets_the_peak_of_init_containers_and_sidecars():
    inits = [cpu("side", 200, restartPolicy="Always"), cpu("init", 2000)]
    workload = pod(containers=[cpu("app", 500)], initContainers=inits, overhead={"cpu": "50m"})
    assert planned(workload, Knob.QUOTA) == {
        "": 225000,
        "side": 20000,
        "init": 200000,
        "app": 50000,
    }


@pytest.mark.parametrize("other", [cpu("b", 0), container("b")])
def test_an_unlimited_container_lifts_the_pods_limit(other):
    assert planned(pod(containers=[cpu("a", 1000), other]), Knob.QUOTA) == {"a": 100000}


def test_an_unlimited_init_container_lifts_it_only_while_it_runs():
    spec = {"containers": [cpu("a", 1000)], "initContainers": [container("init")]}
    assert "" not in planned(pod(**spec), Knob.QUOTA)
    done = {"initContainerStatuses": [exited("init")]}
    assert planned(pod(**spec, status=done), Knob.QUOTA)[""] == 100000


def test_a_memory_limit_alone_leaves_cpu_alone():
    workload = pod(level="LS", containers=[container(limits={"cpu": "4", BATCH_MEMORY: "1Gi"})])
    assert planned(workload, Knob.MEMORY_LIMIT) == {"": GIB, "main": GIB}
    assert planned(workload, Knob.WEIGHT) == planned(workload, Knob.QUOTA) == {}


def test_a_batch_limit_never_loosens_a_native_one():
    workload = pod(containers=[container(limits={"cpu": "1", BATCH_CPU: "4000"})])
    assert planned(workload, Knob.QUOTA) == {}


def test_a_resize_that_kubelet_has_not_applied_is_not_carried_out_for_it():
    actual = {
        "name": "main",
        "containerID": "x://main",
        "resources": {"limits": {"memory": "200Mi"}},
    }
    workload = pod(
        containers=[container(limits={"memory": "20Mi", BATCH_MEMORY: "300Mi", BATCH_CPU: "10"})],
        status={"containerStatuses": [actual]},
    )
    assert planned(workload, Knob.MEMORY_LIMIT, group(), group("main")) == {}


@pytest.mark.parametrize(("level", "shares"), [("LS", {}), ("BE", {"": 102, "main": 102})])
def test_a_batch_request_never_lowers_an_online_pods_weight(level, shares):
    workload = pod(level=level, containers=[container(requests={"cpu": "4", BATCH_CPU: "100"})])
    assert planned(workload, Knob.WEIGHT) == shares


def test_the_pod_leaves_room_for_the_quota_that_the_runtime_writes_first():
    workload = pod(containers=[container(limits={"cpu": "4", BATCH_CPU: "2000"})])
    assert planned(workload, Knob.QUOTA) == {"main": 200000}
    workload = pod(containers=[container(limits={"cpu": "4", BATCH_CPU: "2000"}), cpu("b", 100)])
    assert planned(workload, Knob.QUOTA) == {"": 400000, "main": 200000, "b": 10000}


@pytest.mark.parametrize("level", ["LC", "HLS"])
def test_the_highest_levels_get_no_batch_limits(level):
    assert planned(pod(level=level, containers=[cpu("a", 100)]), Knob.QUOTA) == {}


@pytest.mark.parametrize("level", ["LC", "HLS"])
def test_a_running_pod_cannot_shed_its_limits_by_a_higher_level(level):
    n = FakeClockNode(pods=[pod(level=level, containers=[cpu("a", 100)])])
    # First as an agent that has just started finds them, and then after systemd has reset them.
    for quota in (10_000, UNLIMITED):
        plan = n.run(1, cgroups={"p": groups(group(quota=quota), group("a", quota))})
        assert plan.cgroups["p"].settings["a", Knob.QUOTA].value == 10_000


def test_huge_quantities_are_bounded():
    workload = pod(containers=[container(limits={BATCH_CPU: "1e999999", BATCH_MEMORY: "9Ei"})])
    assert planned(workload, Knob.QUOTA)["main"] == 2**43 - 1
    assert planned(workload, Knob.MEMORY_LIMIT)["main"] == UNLIMITED


def test_cruns_inner_cgroup_is_limited_too():
    members = (group(), group("a"), group("a/container"))
    found = limits.of(pod(containers=[cpu("a", 300)]).limits, groups(*members), 2)
    assert found["a/container", Knob.QUOTA].value == 30000


@pytest.mark.parametrize(("text", "advice"), [("200m", 'write "200"'), ("8", 'write "1000"')])
def test_batch_cpu_in_the_wrong_unit_is_pointed_out(text, advice):
    workload = pod(level="BE", containers=[container(limits={BATCH_CPU: text})])
    assert planned(workload, Knob.QUOTA)["main"] == 1000
    (message,) = notices(workload)
    assert advice in message


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (None, {"a": 100000, "b": 20000, "": 120000}),
        ("1000000", {"a": 100000, "b": 20000, "": 120000}),
        ("50000", {"a": 50000, "b": 20000, "": 70000}),
        ("-5", {"a": 100000, "b": 20000, "": 120000}),
        ("9" * 5000, {"a": 100000, "b": 20000, "": 120000}),
    ],
    ids=lambda value: str(value)[:12],
)
def test_burst_never_exceeds_a_quota(time, expected):
    annotations = BURST | ({"volcano.sh/quota-burst-time": time} if time else {})
    members = (group(quota=120000), group("a", 100000), group("b", 20000), group("sandbox"))
    assert planned(pod(annotations=annotations), Knob.BURST, *members) == expected


def test_burst_counts_cruns_two_levels_once_and_skips_an_unlimited_pod():
    members = [group("a", 20000), group("a/container", 20000)]
    workload = pod(annotations=BURST)
    assert planned(workload, Knob.BURST, group(quota=90000), *members)[""] == 20000
    assert "" not in planned(workload, Knob.BURST, group(), *members)


def test_burst_follows_a_batch_quota_in_the_same_tick():
    workload = pod(annotations=BURST, containers=[cpu("a", 300)])
    assert planned(workload, Knob.BURST) == {"a": 30000, "": 30000}


@pytest.mark.parametrize(
    ("wanted", "conditions", "burst_us"),
    [
        ("500m", [], 0),
        ("2", [], 200000),
        ("4", [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}], 200000),
        ("500m", [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}], 200000),
        ("2", [{"type": "PodResizeInProgress", "status": "True"}], 0),
    ],
)
def test_burst_gives_way_to_a_resize(wanted, conditions, burst_us):
    actual = {"name": "main", "resources": {"limits": {"cpu": "2"}}}
    workload = pod(
        annotations=BURST,
        containers=[container(limits={"cpu": wanted})],
        status={"containerStatuses": [actual], "conditions": conditions},
    )
    assert planned(workload, Knob.BURST, group("main", 200000)) == {"main": burst_us}


def test_a_kernel_without_burst_loses_only_burst_and_says_so_once():
    workload = pod(level="LS", annotations=BURST, containers=[cpu("a", 300)])
    assert planned(workload, Knob.BURST, has_burst=False) == {}
    assert planned(workload, Knob.QUOTA, has_burst=False)["a"] == 30000
    (message,) = notices(workload, kernel=Kernel(has_burst=False))
    assert "Linux 5.14" in message


@pytest.mark.parametrize(
    "annotations",
    [
        {"volcano.sh/qos-level": "be"},
        {"volcano.sh/enable-quota-burst": "yes"},
        {"volcano.sh/quota-burst-time": "20ms"},
        {"volcano.sh/quota-burst-time": "٣" * 100_000},
    ],
)
def test_a_bad_annotation_is_named_in_one_short_notice(annotations):
    (message,) = notices(pod(annotations=annotations))
    assert message.startswith(next(iter(annotations))) and len(message) < 600


def test_an_init_container_with_the_largest_limit_sets_the_pods():
    workload = pod(containers=[cpu("app", 1000)], initContainers=[cpu("init", 4000)])
    assert planned(workload, Knob.QUOTA) == {"": 400000, "init": 400000, "app": 100000}


def test_the_sum_of_the_containers_weights_stays_in_the_kernels_range():
    workload = pod(level="BE", containers=[cpu("a", 60000), cpu("b", 60000)])
    assert planned(workload, Knob.WEIGHT, version=2) == {"": 10000, "a": 6000, "b": 6000}


def test_a_pod_that_is_not_ready_is_limited():
    workload = pod(
        level="BE",
        containers=[container(limits={BATCH_MEMORY: "1Gi"})],
        status={"conditions": [{"type": "Ready", "status": "False"}]},
    )
    assert planned(workload, Knob.MEMORY_LIMIT) == {"": GIB, "main": GIB}


@pytest.mark.parametrize(
    ("shared", "quota_us"), [("1500m", 150_000), ("9", 200_000), ("x", 200_000)]
)
def test_a_converted_pod_keeps_its_pod_level_limit(shared, quota_us):
    record = {"version": 1, "rule": "", "mode": "", "podResources": {"limits": {"cpu": shared}}}
    notes = {"pumice.io/converted": json.dumps(record)}
    workload = pod(level="BE", annotations=notes, containers=[cpu("a", 1000), cpu("b", 1000)])
    assert planned(workload, Knob.QUOTA) == {"": quota_us, "a": 100_000, "b": 100_000}


def test_batch_resources_without_a_level_get_an_event():
    (message,) = notices(pod(containers=[cpu("a", 500)]))
    assert "no level, so it runs as a service" in message
    assert notices(pod(level="BE", containers=[cpu("a", 500)])) == notices(pod()) == []
