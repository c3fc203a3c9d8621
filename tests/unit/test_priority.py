"""CPU priority, the levels, memory protection and disk weights, on a fake tree."""

import math
from pathlib import Path

import pytest

from agent.policy.options import Options
from cgroups.knobs import Knob
from cgroups.model import IDLE, UNLIMITED, kubelet_weight
from tests.unit.builders import BATCH_MEMORY, GIB, FakeClockNode, config, container, pod
from tests.unit.fake_cgroups import FakeCgroups
from tests.unit.host_node import HostNode

TIER = "kubelet/kubepods/burstable"
IDLING = {"cpuQosConfig": {"useCpuIdle": True}}
RATIOS = "volcano.sh/colocation-config"


def burstable(uid, level, requests, limits=None, status=None, **fields):
    containers = [container(f"c{uid}", requests, limits)]
    status = {"qosClass": "Burstable", **(status or {})}
    return pod(uid, level, containers=containers, status=status, **fields)


def on(kernel, *pods, **sections):
    kernel.make(*(f"{TIER}/pod{each.uid}/c{each.uid}" for each in pods))
    host = HostNode(kernel, pods)
    host.config = config(**sections)
    return host


@pytest.fixture
def v2(tmp_path, monkeypatch):
    kernel = FakeCgroups(tmp_path / "cgroup", 2)
    monkeypatch.setattr("cgroups.textfile.write_text", kernel.write_text)
    return kernel


def test_a_be_pod_is_idle_and_lends_its_tier_no_weight_but_no_tier_is_idle(kernel):
    host = on(
        kernel,
        burstable("a", "BE", {"cpu": "800m"}),
        burstable("b", None, {"cpu": "200m"}),
        **IDLING,
    )
    host.tick()
    assert host.value(f"{TIER}/poda", Knob.WEIGHT) == IDLE
    assert host.value(TIER, Knob.WEIGHT) == kubelet_weight(200, kernel.version)
    host.restart()
    host.options = Options(supported=frozenset())
    host.tick(2)
    restored = [host.value(each, Knob.WEIGHT) for each in (TIER, f"{TIER}/poda")]
    assert restored == [kubelet_weight(each, kernel.version) for each in (1000, 800)]
    assert host.ledger.is_empty


def test_idle_waits_for_kubelet_to_finish_the_pod_and_gives_way_to_a_resize(kernel):
    directory, lowest = f"{TIER}/poda", kubelet_weight(0, kernel.version)
    kernel.make(directory)
    host = HostNode(kernel, [burstable("a", "BE", {"cpu": "800m"})])
    host.config = config(**IDLING)
    host.tick()
    assert host.value(directory, Knob.WEIGHT) != IDLE
    kernel.make(f"{directory}/ca")
    host.tick()
    assert host.value(directory, Knob.WEIGHT) == IDLE
    actual = {"name": "ca", "resources": {"requests": {"cpu": "800m"}}}
    host.pods = [burstable("a", "BE", {"cpu": "400m"}, status={"containerStatuses": [actual]})]
    host.tick()
    assert host.value(directory, Knob.WEIGHT) == lowest


@pytest.mark.parametrize("kernel", [1], indirect=True)
def test_no_weight_is_written_while_its_creator_may_still_read_its_own_back(kernel):
    directory, limits = "kubepods/besteffort/poda", {"kubernetes.io/batch-cpu": "500"}
    fields = {"level": "BE", "containers": [container("ca", limits=limits)]}
    starting = {"name": "ca", "containerID": "containerd://ca", "state": {}}
    kernel.make(directory)
    host = HostNode(kernel, [pod("a", status={"containerStatuses": [starting]}, **fields)])
    host.tick()
    assert [host.value(directory, knob) for knob in (Knob.WEIGHT, Knob.QUOTA)] == [1024, 50_000]
    kernel.make(inner := f"{directory}/ca")
    host.tick()
    assert [host.value(inner, knob) for knob in (Knob.WEIGHT, Knob.QUOTA)] == [1024, 50_000]
    assert host.value(directory, Knob.WEIGHT) == 2
    host.pods = [pod("a", **fields)]
    host.tick()
    assert host.value(inner, Knob.WEIGHT) == 512


@pytest.mark.parametrize("directory", [TIER, f"{TIER}/poda"])
def test_on_v1_a_weight_that_kubelet_has_just_written_stays_until_it_has_read_it_back(
    kernel, directory
):
    host = on(kernel, burstable("a", "BE", {"cpu": "800m"}), burstable("b", None, {"cpu": "200m"}))
    host.tick(2)
    own, kubelets = host.value(directory, Knob.WEIGHT), kubelet_weight(900, kernel.version)
    assert host.agent.live.due_at(host.now) == math.inf

    host.set(directory, Knob.WEIGHT, kubelets)
    host.tick()
    if kernel.version == 1:
        assert host.value(directory, Knob.WEIGHT) == kubelets
        due_at = host.agent.live.due_at(host.now)
        assert host.now < due_at < host.now + 1
        host.agent.run(due_at, host.cluster_view())
    assert host.value(directory, Knob.WEIGHT) == own


def test_the_agents_own_write_of_a_weight_does_not_put_off_its_next(kernel):
    pods = [burstable("a", "BE", {"cpu": "800m"}), burstable("b", None, {"cpu": "200m"})]
    host = on(kernel, *pods)
    host.tick()
    host.pods = [pods[0], burstable("b", None, {"cpu": "400m"})]
    host.tick()
    assert host.value(TIER, Knob.WEIGHT) == kubelet_weight(400, kernel.version)


def test_a_kernel_without_cpu_idle_gets_the_lowest_weight(kernel):
    host = on(kernel, burstable("a", "BE", {"cpu": "800m"}), **IDLING)
    kernel.path("kubelet/kubepods", "cpu.idle").unlink()
    assert host.tick() == []
    assert host.value(f"{TIER}/poda", Knob.WEIGHT) == kubelet_weight(0, kernel.version)


def test_an_online_best_effort_pod_outweighs_the_be_pods_in_its_tier(kernel):
    directories = ["kubepods/besteffort/poda", "kubepods/besteffort/podb"]
    kernel.make(*(f"{each}/c1" for each in directories))
    status = {"qosClass": "BestEffort"}
    host = HostNode(kernel, [pod("a", status=status), pod("b", "BE", status=status)])
    host.tick()
    online, batch = (host.value(each, Knob.WEIGHT) for each in directories)
    assert batch == kubelet_weight(0, kernel.version) and online > 300 * batch
    host.pods.pop()
    host.tick()
    assert host.value(directories[0], Knob.WEIGHT) == kubelet_weight(0, kernel.version)


def test_a_dry_run_leaves_a_running_pod_its_rounded_quota(kernel):
    workload = burstable("a", "BE", {}, {"kubernetes.io/batch-cpu": "1200"})
    host = on(kernel, workload, cpuQosConfig={"batchCpuLimits": "whole-cpus"})
    host.tick()
    host.config = config(modeConfig={"dryRun": True})
    host.tick(2)
    assert [host.value(f"{TIER}/poda{each}", Knob.QUOTA) for each in ("", "/ca")] == [200_000] * 2


def test_openeuler_gets_the_levels_on_every_cgroup_of_a_pod(kernel):
    host = on(kernel, burstable("a", "BE", {}), burstable("b", "HLS", {}))
    paths = {
        (uid, name): kernel.path(f"{TIER}/pod{uid}/c{uid}", beside).with_name(name)
        for uid in "ab"
        for name, beside in (("cpu.qos_level", "cpu.idle"), ("memory.qos_level", "memory.stat"))
    }
    on_kubepods = (
        Path(str(path).replace(f"/burstable/pod{uid}/c{uid}", ""))
        for (uid, _), path in paths.items()
    )
    for path in (*paths.values(), *on_kubepods):
        path.write_text("0\n")
    host.tick()
    assert [int(path.read_text()) for path in paths.values()] == [-1, -1, 2, 0]


def test_more_weight_for_the_highest_levels_is_opt_in(kernel):
    host = on(kernel, burstable("a", "HLS", {"cpu": "2"}), burstable("b", "LS", {"cpu": "2"}))
    host.tick()
    untouched = host.value(f"{TIER}/podb", Knob.WEIGHT)
    assert host.value(f"{TIER}/poda", Knob.WEIGHT) == host.value(TIER, Knob.WEIGHT) == untouched
    host.config = config(cpuQosConfig={"highPriorityWeightPercent": 300})
    host.tick()
    weights = [host.value(each, Knob.WEIGHT) for each in (f"{TIER}/poda", TIER, f"{TIER}/podb")]
    assert weights == [*(kubelet_weight(m, kernel.version) for m in (6000, 8000)), untouched]


@pytest.mark.parametrize(
    ("cpu", "qos_class", "exclusive", "cause"),
    [
        ("2", "Guaranteed", None, "cpuManagerPolicy: static"),
        ("2", "Burstable", 0, "not Guaranteed"),
        ("1500m", "Guaranteed", 0, "whole number"),
        ("2", "Guaranteed", 0, None),
    ],
)
def test_an_lc_pod_without_exclusive_cores_is_told_why(cpu, qos_class, exclusive, cause):
    workload = burstable("a", "LC", {"cpu": cpu}, status={"qosClass": qos_class})
    notices = FakeClockNode(pods=[workload]).run(1, exclusive=exclusive).statements
    assert [cause in notice.message for notice in notices] == ([True] if cause else [])


def protection(host, directory):
    return [host.value(directory, knob) / GIB for knob in (Knob.MEMORY_LOW, Knob.MEMORY_MIN)]


def test_online_memory_is_protected_up_the_whole_chain_and_hls_the_most(v2):
    levels = {"a": "HLS", "b": "LS", "c": None, "d": "BE"}
    host = on(v2, *(burstable(uid, level, {"memory": "1Gi"}) for uid, level in levels.items()))
    v2.set_use(f"{TIER}/poda", charged_bytes=2 * GIB)
    host.tick()
    for uid, expected in zip(levels, ([1, 1], [1, 0], [1, 0], [0, 0]), strict=True):
        assert protection(host, f"{TIER}/pod{uid}") == expected
        assert protection(host, f"{TIER}/pod{uid}/c{uid}") == expected
    for ancestor in (TIER, "kubelet/kubepods", "kubelet"):
        assert protection(host, ancestor) == [3, 1]
    v2.set_use(f"{TIER}/poda", charged_bytes=GIB, inactive_bytes=GIB * 3 // 4)
    host.tick(5)
    assert protection(host, f"{TIER}/poda") == [1, 0.25], "idle cache is not pinned"
    host.agent.exit(host.now)
    assert protection(host, f"{TIER}/poda") == [1, 0.25]


def test_kubelets_own_higher_protection_is_never_lowered(v2):
    host = on(v2, burstable("a", "HLS", {"memory": "1Gi"}))
    v2.path(TIER, "memory.min").write_text(f"{4 * GIB}\n")
    host.tick()
    host.options = Options(supported=frozenset())
    host.tick()
    assert protection(host, TIER) == [0, 4]


@pytest.mark.parametrize(
    ("text", "high", "protected"),
    [
        ('{"memoryQos": {"highRatio": 50, "lowRatio": 50, "minRatio": 25}}', GIB, [0.5, 0.25]),
        ('{"memoryQos": {"lowRatio": 50}}', UNLIMITED, [0.5, 0]),
        ('{"memoryQos": {"highRatio": 0}}', UNLIMITED, [0, 0]),
        ("{}", UNLIMITED, [0, 0]),
    ],
)
def test_the_annotations_ratios_replace_the_defaults(v2, text, high, protected):
    requests, limits = {"memory": "4Gi", BATCH_MEMORY: "1Gi"}, {BATCH_MEMORY: "2Gi"}
    workload = burstable("a", "LS", requests, limits, annotations={RATIOS: text})
    host = on(v2, workload, memoryQosV2Config={"enable": True})
    assert host.tick() == []
    assert host.value(f"{TIER}/poda/ca", Knob.MEMORY_HIGH) == high
    assert protection(host, f"{TIER}/poda/ca") == protection(host, "kubelet") == protected


@pytest.mark.parametrize(
    "text", ["{", '{"memoryQos": {"lowRatio": 101}}', "[" * 4000, "x" * 9000], ids=len
)
def test_a_bad_annotation_is_reported_and_the_defaults_stay(v2, text):
    workload = burstable("a", "LS", {"memory": "1Gi"}, annotations={RATIOS: text})
    host = on(v2, workload, memoryQosV2Config={"enable": True})
    assert [notice.event for notice in host.tick()] == ["ColocationConfigParseFailed"]
    assert protection(host, f"{TIER}/poda") == [1, 0]


def test_a_tier_gets_the_low_io_weight_only_while_it_holds_nothing_but_be_pods(v2):
    host = on(v2, burstable("a", "BE", {}))
    host.tick()
    assert [host.value(each, Knob.IO_WEIGHT) for each in (TIER, f"{TIER}/poda")] == [1, 1]
    host.pods.append(burstable("b", None, {}))
    host.tick()
    assert [host.value(each, Knob.IO_WEIGHT) for each in (TIER, f"{TIER}/poda")] == [100, 1]
