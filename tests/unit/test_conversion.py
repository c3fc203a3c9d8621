"""Turning an ordinary pod into a BE pod on batch resources."""

import copy
import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube.conversion.model import LimitItem, Priority, Surroundings, UnsafeError, containers_of
from kube.conversion.pod import convert, restored
from kube.conversion.selection import BatchMode, Match, Rule, exemption, match_of
from kube.conversion.shape import checked
from kube.conversion.update import still_converted
from kube.objects import Pod
from kube.requests import effective_request
from tests.unit.builders import BATCH_CPU, BATCH_MEMORY, container, raw_pod

ALWAYS = Match("a test", BatchMode.ALWAYS)
OWN_NAMES = {"cpu": "example.com/cpu", "memory": "example.com/memory"}
SMALL = {"cpu": "250m", "memory": "64Mi"}
LABEL = "pumice.io/batch"
NO_DEFAULTS = {"cpu": 0, "memory": 0}


def manifest(*containers, **spec):
    return {"metadata": {"name": "p"}, "spec": {"containers": list(containers), **spec}}


def converted(pod, **around):
    around.setdefault("default_requests", NO_DEFAULTS)
    return convert(checked(pod)[0], ALWAYS, Surroundings(**around))


def resources(pod, **around):
    return [each["resources"] for each in containers_of(converted(pod, **around).pod)]


def batch_only(pod, section="requests", **around):
    return [
        tuple(each.get(section, {}).get(name) for name in (BATCH_CPU, BATCH_MEMORY))
        for each in resources(pod, **around)
    ]


def ranges(type="Container", **fields):
    return {"limit_ranges": [LimitItem(type, **fields)]}


def test_quantities_move_exactly_and_native_ones_become_zero():
    requests = {"cpu": "1.5", "memory": "1Gi", "ephemeral-storage": "1G"}
    pod = manifest(container(requests=requests, limits={"memory": "1500M", "example.com/gpu": "1"}))
    before, (after, warnings) = copy.deepcopy(pod), converted(pod)
    assert after["spec"]["containers"][0]["resources"] == {
        "requests": requests | {"cpu": "0", "memory": "0", BATCH_CPU: "1500", BATCH_MEMORY: "1Gi"},
        "limits": {"memory": "0", "example.com/gpu": "1", BATCH_MEMORY: "1500M"},
    }
    notes = after["metadata"]["annotations"]
    assert (notes["volcano.sh/qos-level"], warnings, pod) == ("BE", [], before)
    assert json.loads(notes["pumice.io/converted"]) == {
        "version": 1,
        "rule": "a test",
        "mode": "always",
        "isSpread": True,
        "written": {"main": [1500, 2**30, 0, 1_500_000_000]},
        "containers": {
            "main": {"requests": {"cpu": "1.5", "memory": "1Gi"}, "limits": {"memory": "1500M"}}
        },
    }


@pytest.mark.parametrize(
    ("cpu", "memory", "expected"),
    [
        ("0.0001", "1500m", ("1", "2")),
        ("1e1", "129e6", ("10000", "129e6")),
        ("100u", "1.5Gi", ("1", "1.5Gi")),
    ],
)
def test_only_a_fraction_of_a_millicore_or_of_a_byte_is_rounded_up(cpu, memory, expected):
    assert batch_only(manifest(container(requests={"cpu": cpu, "memory": memory}))) == [expected]


def test_a_limit_alone_is_the_request_but_a_request_of_zero_stays_zero():
    only_limits = {"name": "a", "resources": {"limits": SMALL}}
    zero = container("b", {"cpu": "0", "memory": "0"}, SMALL)
    assert batch_only(manifest(zero, initContainers=[only_limits])) == [("250", "64Mi"), ("0", "0")]


def test_a_sidecar_that_comes_later_is_converted_and_recorded_too():
    first = converted(manifest(container(limits=SMALL))).pod
    first["spec"]["containers"].insert(0, container("proxy", {"cpu": "10m"}))
    whole = manifest(container("proxy", {"cpu": "10m"}), container(limits=SMALL))
    assert converted(first).pod == converted(whole).pod


def test_what_another_webhook_works_out_from_the_zeros_does_not_count():
    first = converted(manifest(container(limits=SMALL))).pod
    first["spec"]["containers"][0]["resources"]["requests"] |= {"cpu": "1m", "memory": "1Mi"}
    assert batch_only(first) == [("250", "64Mi")]


def test_an_edit_of_a_converted_pod_stays():
    first = converted(manifest(container(limits=SMALL))).pod
    first["spec"]["containers"][0]["resources"]["limits"][BATCH_MEMORY] = "8Gi"
    assert batch_only(first, "limits") == [("250", "8Gi")]


def test_a_written_batch_quantity_loses_neither_itself_nor_a_native_limit():
    at_the_max = manifest(container(limits={BATCH_MEMORY: "4Gi"}))
    around = ranges(default={"memory": "64Mi"}, max={BATCH_MEMORY: "4Gi"})
    assert batch_only(at_the_max, "limits", **around) == [(None, "4Gi")]
    mixed = manifest(container(requests={BATCH_MEMORY: "256Mi"}, limits={"memory": "1Gi"}))
    assert batch_only(mixed, "limits") == [(None, "1Gi")]


def test_the_api_servers_spelling_is_no_reason_for_a_change():
    first = converted(manifest(container(requests={"cpu": "1"}))).pod
    first["spec"]["containers"][0]["resources"]["requests"][BATCH_CPU] = "1k"
    assert converted(first).pod == first


@pytest.mark.parametrize(
    "record", ["{", '{"version": 2}', '{"version":1,"rule":"","mode":"","overhead":{"cpu":"x"}}']
)
def test_an_annotation_that_is_no_record_is_replaced(record):
    pod = manifest(container(requests=SMALL))
    pod["metadata"]["annotations"] = {"pumice.io/converted": record}
    assert converted(pod).pod == converted(manifest(container(requests=SMALL))).pod


def test_a_limit_ranges_defaults_are_converted_but_yield_to_written_batch_resources():
    around = ranges(default=SMALL)
    written = container("b", limits={BATCH_MEMORY: "256Mi", "memory": "64Mi"})
    pod = manifest({"name": "a"}, written)
    assert batch_only(pod, "limits", **around) == [("250", "64Mi"), ("250", "256Mi")]
    assert {each["limits"]["memory"] for each in resources(pod, **around)} == {"0"}


def test_a_default_for_a_batch_resource_yields_to_a_written_native_one():
    pod = manifest(container("a", limits={"memory": "1Gi"}), {"name": "b"})
    found = batch_only(pod, "limits", **ranges(default={BATCH_MEMORY: "32Mi"}))
    assert found == [(None, "1Gi"), (None, "32Mi")]


def test_pod_level_resources_are_shared_out():
    whole = {"requests": {"cpu": "1", "memory": "100"}, "limits": {"memory": "200"}}
    pod = manifest(container("a", {"cpu": "100m"}, {"cpu": "300m"}), {"name": "b"}, resources=whole)
    assert batch_only(pod) == [("300", "100"), ("700", "0")]
    assert batch_only(pod, "limits") == [("300", "200"), (None, "200")]
    assert "resources" not in converted(pod).pod["spec"]
    assert all(each["limits"]["cpu"] == "0" for each in resources(pod))  # For a quota's sake.


def test_overhead_moves_unless_a_runtime_class_holds_it():
    pod = manifest(container(requests=SMALL), overhead=SMALL)
    assert converted(pod).pod["spec"]["overhead"] == {BATCH_CPU: "250", BATCH_MEMORY: "67108864"}
    pod["spec"]["runtimeClassName"] = "gvisor"
    after, (warning,) = converted(pod)
    assert after["spec"]["overhead"] == SMALL and "RuntimeClass" in warning


def reference(resource, **fields):
    return {"resourceFieldRef": {"resource": resource, **fields}}


def with_references():
    references = [
        reference("limits.cpu"),
        reference("requests.cpu", divisor="1m"),
        reference("limits.memory", divisor="1M"),
        reference("requests.memory", containerName="side", divisor="0"),
        reference("limits.memory", containerName="side"),
        reference("limits.ephemeral-storage"),
    ]
    env = [{"name": f"V{n}", "valueFrom": each} for n, each in enumerate(references)]
    env += [{"name": "TWICE", **each} for each in ({"valueFrom": references[0]}, {"value": "4"})]
    files = {"items": [{"path": "m", **reference("limits.memory", containerName="main")}]}
    volumes = [{"downwardAPI": files}, {"projected": {"sources": [{"downwardAPI": files}]}}]
    main = container(requests=SMALL, limits={"cpu": "1200m", "memory": "64Mi"}, env=env)
    return manifest(main, container("side", {"memory": "1Ki"}), volumes=volumes)


def test_references_to_resources_get_the_values_that_kubelet_would_have_given():
    after = converted(with_references()).pod
    values = [each.get("value") for each in after["spec"]["containers"][0]["env"]]
    assert values == ["2", "250", "68", "1024", None, None, None, "4"]
    keys = re.findall(r"metadata.annotations\['(.*?)'\]", json.dumps(after["spec"]["volumes"]))
    assert [after["metadata"]["annotations"][key] for key in keys] == ["67108864"] * 2
    assert "resourceFieldRef" not in json.dumps(after["spec"]["volumes"])


def test_under_names_of_ones_own_requests_equal_limits():
    pod = manifest(container(requests=SMALL, limits={"memory": "1Gi"}))
    after, warnings = converted(pod, batch_names=OWN_NAMES)
    own = {"example.com/cpu": "250", "example.com/memory": "1Gi"}
    assert after["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "0", "memory": "0", **own},
        "limits": {"memory": "0", **own},
    }
    assert len(warnings) == 2


@pytest.mark.parametrize(
    ("own", "expected"), [("", "batch"), ("usual", "batch"), ("chosen", "chosen")]
)
def test_the_priority_class_is_given_to_a_pod_that_chose_none(own, expected):
    pod = manifest(container(requests=SMALL), priorityClassName=own, priority=5)
    around = {"priority": Priority("batch", -100, "Never"), "default_priority_class": "usual"}
    spec = converted(pod, **around).pod["spec"]
    assert (spec["priorityClassName"], spec["priority"] < 0) == (expected, expected == "batch")


PLAIN = manifest(container(requests=SMALL))
LIMITED = manifest(container(limits=SMALL))


@pytest.mark.parametrize(
    ("pod", "around", "cause"),
    [
        (LIMITED, ranges(min={"cpu": "10m"}), "would refuse it .* a min of 10m for the cpu"),
        (LIMITED, ranges("Pod", min={"memory": "1Mi"}), "min of 1Mi for the memory of a pod"),
        (LIMITED, ranges(max_limit_request_ratio={"cpu": "4"}), "maxLimitRequestRatio of 4"),
        (LIMITED, ranges(max={"memory": "32Mi"}), "it breaks a LimitRange"),
        (LIMITED, ranges(max={BATCH_CPU: "100"}), "a max of 100 for the kubernetes.io/batch-cpu"),
        (PLAIN, {"has_tenant_policy": True}, '"main" has no memory limit, and the tenant policy'),
        (PLAIN, {"batch_names": OWN_NAMES}, "example.com/memory would turn its request into one"),
        (manifest(container(requests={"cpu": "-1"})), {}, "negative"),
        (manifest(container("a", {"cpu": "2"}, {"cpu": "1"})), {}, "more cpu than its limit"),
        (manifest(container(), os={"name": "windows"}), {}, "Linux"),
        (manifest(container(), nodeSelector={"kubernetes.io/os": "windows"}), {}, "Linux"),
        (manifest(container(), runtimeClassName="kata-qemu"), {}, "Kata sizes"),
        (manifest(container(), resources={"limits": {"hugepages-2Mi": "2Mi"}}), {}, "hugepages"),
        (
            manifest(container("a"), container("b"), resources={"limits": SMALL}),
            {"batch_names": OWN_NAMES},
            "share a pod-level cpu limit",
        ),
        (PLAIN | {"metadata": {"annotations": {"a": "x" * 262_100}}}, {}, "no room for a record"),
    ],
)
def test_what_cannot_be_converted_safely_names_its_cause(pod, around, cause):
    with pytest.raises(UnsafeError, match=cause):
        converted(pod, **around)


@st.composite
def pods(draw):
    def one(name):
        own = {"requests": {}, "limits": {}}
        for resource, unit in (("cpu", "m"), ("memory", "Mi")):
            request = draw(st.integers(0, 3000))
            if draw(st.booleans()):
                own["requests"][resource] = f"{request}{unit}"
                if draw(st.booleans()):
                    own["limits"][resource] = (
                        f"{request and request + draw(st.integers(0, 9))}{unit}"
                    )
        made = {"name": name, "resources": {key: each for key, each in own.items() if each}}
        return made | ({"restartPolicy": "Always"} if name == "side" else {})

    pod = with_references() if draw(st.booleans()) else manifest(one("main"), one("other"))
    pod["spec"]["initContainers"] = [one(n) for n in draw(st.sets(st.sampled_from(["init"])))]
    pod["spec"]["initContainers"] += [one("side")] * ("volumes" not in pod["spec"])
    if draw(st.booleans()):
        pod["spec"]["resources"] = {"requests": {"cpu": "20"}, "limits": {"cpu": "40"}}
        pod["spec"]["containers"].append({"name": "unlimited"})
    return checked(pod)[0]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(pods())
def test_a_conversion_keeps_the_totals_is_idempotent_and_can_be_taken_back(pod):
    around = Surroundings(priority=Priority("batch", -100, "Never"))
    once = convert(pod, ALWAYS, around).pod
    before, after = msgspec.convert(pod, Pod), msgspec.convert(once, Pod)
    for native, name in around.batch_names.items():
        totals = [effective_request(after, each) for each in (native, name)]
        assert totals == [0, effective_request(before, native) or around.default_requests[native]]
    assert convert(once, ALWAYS, around).pod == once
    assert msgspec.convert(still_converted(once, pod, around), Pod) == after
    back = restored(once, around)
    assert msgspec.convert(back, Pod) == before
    assert json.dumps(back).count("resourceFieldRef") == json.dumps(pod).count("resourceFieldRef")


OF_A_JOB = {"ownerReferences": [{"kind": "Job", "controller": True}]}
RULES = msgspec.convert(
    [{"name": "ci", "podSelector": {"matchLabels": {"ci": "yes"}}, "mode": "prefer"}], list[Rule]
)


@pytest.mark.parametrize(
    ("pod", "namespace", "expected"),
    [
        ({}, {}, None),
        ({}, {LABEL: "always"}, ("namespace label pumice.io/batch=always", "always")),
        ({LABEL: "prefer"}, {LABEL: "never"}, ("pod label pumice.io/batch=prefer", "prefer")),
        ({LABEL: "never"}, {LABEL: "always"}, None),
        ({"ci": "yes"}, {}, ("rule ci", "prefer")),
        ({"ci": "yes"}, {LABEL: "never"}, None),
    ],
)
def test_the_pods_label_counts_first_then_the_namespaces_then_the_rules(pod, namespace, expected):
    match = match_of(
        raw_pod(metadata={"labels": pod, **OF_A_JOB}, restartPolicy="Never"), namespace, RULES
    )
    assert (match and match[:2]) == expected


def test_a_label_with_another_value_is_named():
    with pytest.raises(UnsafeError, match='is "true", not always, prefer or never'):
        match_of(raw_pod(), {LABEL: "true"}, RULES)


@pytest.mark.parametrize(("percent", "low", "high"), [(0, 0, 0), (30, 270, 330), (100, 1000, 1000)])
def test_a_percentage_takes_about_that_share(percent, low, high):
    match = Match("", BatchMode.ALWAYS, percent)
    assert low <= sum(match.takes(f"default/pod-{n}") for n in range(1000)) <= high


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}}, "Daemon"),
        ({"annotations": {"kubernetes.io/config.mirror": "x"}}, "static"),
        ({"priorityClassName": "system-node-critical"}, "system-critical"),
        ({"priority": 2_000_000_000}, "system-critical"),
        ({"level": "LS"}, 'level "LS"'),
        ({"metadata": {"labels": {"spark-role": "driver"}}}, "Spark driver"),
        ({"metadata": {"labels": {"ray.io/node-type": "head"}}}, "Ray head"),
    ],
)
def test_some_pods_are_always_left_alone(fields, why):
    assert why in exemption(raw_pod(**fields))
    assert exemption(raw_pod(level="BE", metadata={"labels": {"spark-role": "executor"}})) is None


@pytest.mark.parametrize(
    ("metadata", "restart_policy", "why_not"),
    [
        ({}, "Never", "nothing would replace it"),
        (OF_A_JOB, "Always", "as a service's is"),
        (OF_A_JOB, "OnFailure", ""),
        ({"labels": {"ray.io/node-type": "worker"}}, "Always", ""),
        ({"labels": {LABEL: "always"}}, "Always", ""),
        ({"labels": {"ci": "yes"}}, "Always", ""),
    ],
)
def test_a_namespaces_label_takes_only_pods_that_end_and_are_replaced(
    metadata, restart_policy, why_not
):
    pod = raw_pod(metadata=metadata, restartPolicy=restart_policy)
    found = match_of(pod, {LABEL: "always"}, RULES).why_not
    assert why_not in found and bool(found) == bool(why_not)


def test_a_resource_that_is_not_requested_gets_the_default_request_within_its_limit():
    around = {"default_requests": {"cpu": 100, "memory": 200}}
    assert batch_only(manifest(container("a"), container("b")), **around)[0] == ("100", "200")
    small = container(requests={"cpu": "1", "memory": "0"}, limits={"memory": "50"})
    assert batch_only(manifest(small), **around) == [("1000", "50")]
    with pytest.raises(UnsafeError, match="it requests nothing"):
        converted(manifest(container()), batch_names=OWN_NAMES, **around)


@pytest.mark.parametrize(
    ("size", "limits", "expected"),
    [
        (None, SMALL, "67108864"),
        ("1Gi", SMALL, "67108864"),
        ("1Mi", SMALL, "1Mi"),
        (None, {}, None),
    ],
)
def test_a_memory_volume_is_no_larger_than_the_pods_limit(size, limits, expected):
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}}]
    pod = checked(manifest(container(requests=SMALL, limits=limits), volumes=volumes))[0]
    after = converted(pod).pod
    assert after["spec"]["volumes"][0]["emptyDir"].get("sizeLimit") == expected
    assert restored(after, Surroundings())["spec"]["volumes"] == pod["spec"]["volumes"]


def test_an_update_keeps_the_conversion_and_its_own_changes():
    stored = converted(PLAIN).pod
    wanted = copy.deepcopy(stored)
    wanted["spec"]["containers"][0]["image"] = "new"
    wanted["spec"]["containers"][0]["resources"]["requests"] |= {"cpu": "250m", "memory": "1Gi"}
    (main,) = still_converted(stored, wanted, Surroundings())["spec"]["containers"]
    requests = main["resources"]["requests"]
    assert (main["image"], requests["cpu"], requests["memory"]) == ("new", "0", "1Gi")


def test_probes_that_can_kill_get_time_to_be_answered_and_their_own_back():
    check = {"exec": {"command": ["true"]}}
    probes = {
        "livenessProbe": check,
        "startupProbe": check | {"timeoutSeconds": 3},
        "readinessProbe": check | {"timeoutSeconds": 2},
    }
    patient = container("other", SMALL, livenessProbe=check | {"timeoutSeconds": 90})
    pod = manifest(container(requests=SMALL, **probes), patient)
    after = converted(converted(pod).pod).pod
    main, other = after["spec"]["containers"]
    assert [main[name]["timeoutSeconds"] for name in probes] == [60, 60, 2]
    assert other["livenessProbe"]["timeoutSeconds"] == 90
    main, _ = restored(after, Surroundings())["spec"]["containers"]
    assert {name: main[name] for name in probes} == probes
