"""What holds for any pods, configuration, readings and annotations."""

from dataclasses import replace
from typing import NamedTuple

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent.config.sections import Config
from agent.model.snapshot import Kernel, Memory, Snapshot, Usage
from agent.policy.options import Options
from agent.policy.overrides import with_annotations
from agent.policy.state import State
from cgroups.knobs import Knob
from cgroups.model import MemoryUse
from tests.unit.builders import (
    BATCH_CPU,
    BATCH_MEMORY,
    GIB,
    OPTED_IN,
    FakeClockNode,
    config,
    container,
    group,
    groups,
    node,
    planned,
    pod,
)

RATE = "volcano.sh/network-bandwidth-rate"
CRITICAL = 2_000_000_000


class Spec(NamedTuple):
    """A pod as its owner wrote it, so that no check relies on the agent's reading of it."""

    level: str | None
    batch_millicores: int
    priority: int
    terminating: bool

    def build(self, uid):
        limits = {BATCH_CPU: str(self.batch_millicores)} if self.batch_millicores else {}
        return pod(
            uid,
            self.level,
            containers=[container(limits=limits)],
            priority=self.priority,
            metadata={"deletionTimestamp": "now"} if self.terminating else {},
        )


class Step(NamedTuple):
    pods: dict[str, Spec]  # A pod's level is an annotation, and can change between steps.
    labels: dict[str, str]
    reading: str
    millicores: int
    memory_gib: int
    restart: bool


def one_of(*values):
    return st.sampled_from(values)


specs = st.builds(
    Spec,
    one_of("BE", "BE", "BE", "LS", "LS", "HLS", "LC", "be", None),
    one_of(3000, 500, 0),
    one_of(0, 0, -5, CRITICAL),
    one_of(False, False, False, True),
)
steps = st.builds(
    Step,
    st.fixed_dictionaries({"a": specs}, optional={"b": specs, "c": specs}),
    one_of(OPTED_IN, OPTED_IN, OPTED_IN, OPTED_IN, {"volcano.sh/colocation": "true"}, {}),
    one_of("good", "good", "failed", "absent"),
    one_of(8000, 7000, 3000, 0),
    one_of(16, 12, 0),
    one_of(False, False, False, True),
)
configs = st.builds(
    config,
    evictingConfig=st.fixed_dictionaries(
        {
            "monitorInterval": st.just(1),
            "highUsageCountLimit": st.integers(1, 2),
            "evictingCPUHighWatermark": st.integers(30, 110),
            "taintHoldSeconds": one_of(0, 600),
        }
    ),
    overSubscriptionConfig=st.fixed_dictionaries(
        {"sampleInterval": one_of(1, 10), "overSubscriptionTypes": one_of("cpu,memory", "memory")}
    ),
    cpuThrottlingConfig=st.fixed_dictionaries({"enable": one_of(True, False)}),
    memoryQosConfig=st.fixed_dictionaries({"reservePercent": one_of(5, 25, 0)}),
    diskQosConfig=st.fixed_dictionaries({"readIops": one_of(100, 0)}),
)


def snapshot_of(step, n, version):
    batch = [uid for uid, spec in step.pods.items() if spec.level == "BE"]
    usage, memory = (None if step.reading == "absent" else Usage(n.now, {})), None
    if step.reading == "good":
        each = {"cpu": step.millicores // 8, "memory": step.memory_gib * GIB // 8}
        used = {"cpu": step.millicores, "memory": step.memory_gib * GIB}
        usage = Usage(n.now, used, dict.fromkeys(batch, each))
        use = MemoryUse(each["memory"], each["memory"], each["memory"] // 2)
        memory = Memory(16 * GIB - used["memory"], dict.fromkeys(batch, use))
    return Snapshot(
        n.now,
        n.view,
        tuple(spec.build(uid) for uid, spec in step.pods.items()),
        usage,
        memory,
        cgroups={uid: groups(group(), group("main"), uid=uid) for uid in step.pods},
        kernel=Kernel(version),
    )


def ticks(history, configuration, version):
    """Each step, with the plans of the three ticks that it lasts."""
    n = FakeClockNode(node(annotations={RATE: "1000"}), configuration=configuration)
    for step in history:
        n.view = replace(n.view, labels=step.labels)
        if step.restart:
            n.restart_agent()
        for _ in range(3):
            yield step, n.decide(snapshot_of(step, n, version))


def for_any_history(test):
    histories = given(st.lists(steps, min_size=2, max_size=5), configs, one_of(1, 2))
    return settings(derandomize=True, deadline=None, max_examples=80)(histories(test))


def promoted_while(reading):
    """A throttled and clamped pod becomes an online one."""
    batch, online = Spec("BE", 3000, 0, False), Spec("LS", 3000, 0, False)
    first = Step({"a": batch, "b": batch}, OPTED_IN, "good", 8000, 16, False)
    history = [first, first._replace(pods={"a": online, "b": batch}, reading=reading)]
    return history, config(cpuThrottlingConfig={"enable": True})


@example(*promoted_while("failed"), 1)
@example(*promoted_while("absent"), 2)
@for_any_history
def test_an_online_pod_is_never_evicted_throttled_clamped_or_shaped(history, configured, version):
    harmless = {Knob.CPU_LEVEL, Knob.WEIGHT, Knob.MEMORY_LOW, Knob.MEMORY_MIN}
    for step, plan in ticks(history, configured, version):
        online = {uid for uid, spec in step.pods.items() if spec.level != "BE"}
        critical = {uid for uid, spec in step.pods.items() if spec.priority == CRITICAL}
        victims = {each.reference.uid for order in plan.evictions for each in order.candidates}
        assert not victims & (online | critical)
        assert online.isdisjoint(each.uid for each in plan.reclaims)
        assert online.isdisjoint(
            each.uid for each in (plan.shaping.targets if plan.shaping else ())
        )
        for uid in online:
            own_limit = Knob.QUOTA, step.pods[uid].batch_millicores * 100
            for (_, knob), setting in plan.cgroups[uid].settings.items():
                assert knob in harmless or (knob, setting.value) == own_limit


def floor_of(step):
    return sum(spec.batch_millicores for spec in step.pods.values() if not spec.terminating)


@for_any_history
def test_what_live_pods_request_is_never_undercut_or_removed(history, configured, version):
    for step, plan in ticks(history, configured, version):
        offer = plan.node.offers.get(BATCH_CPU)
        published = offer.value if offer else plan.node.based_on.capacity.get(BATCH_CPU)
        if step.labels == OPTED_IN or BATCH_CPU in plan.node.based_on.capacity:
            assert (published or 0) >= floor_of(step)


@for_any_history
def test_a_failed_reading_evicts_nothing_ends_no_hold_early_and_raises_no_offer(
    history, configured, version
):
    for step, plan in ticks(history, configured, version):
        if step.reading == "good" or step.labels != OPTED_IN:
            continue
        before = plan.node.based_on
        assert not plan.evictions and not plan.reclaims
        assert plan.node.tainted or not before.tainted or not configured.evicting.taint_hold_s
        for name, floor in ((BATCH_CPU, floor_of(step)), (BATCH_MEMORY, 0)):
            if offer := plan.node.offers.get(name):
                assert offer.value <= max(before.capacity.get(name, 0), floor)


POD_KEYS = [
    f"volcano.sh/{name}"
    for name in ("qos-level", "enable-quota-burst", "quota-burst-time", "colocation-config")
]
NODE_KEYS = [
    RATE,
    "volcano.sh/oversubscription-types",
    "volcano.sh/evicting-cpu-high-watermark",
    "volcano.sh/oversubscription-evicting-memory-low-watermark",
]
# The last ones are as long as Kubernetes lets annotations be.
NONSENSE = ["-1", "1.5", "NaN", "1e999", "0x10", "٣", "x\ny", "\0", *(c * 2**18 for c in "90[")]


@pytest.mark.parametrize("key", POD_KEYS)
def test_nonsense_in_a_pods_annotation_is_named_briefly_and_changes_nothing(key):
    def plan(annotations):
        annotations = {"volcano.sh/enable-quota-burst": "true"} | annotations
        n = FakeClockNode(pods=[pod(annotations=annotations)])
        n.config = config(memoryQosV2Config={"enable": True})
        return n.run(1, cgroups={"p": groups(group(quota=5000), group("main", 5000))})

    unset = plan({key: "false"} if "enable" in key else {})
    for text in NONSENSE:
        found = plan({key: text})
        (notice,) = found.statements
        assert key in notice.message and notice.message.isprintable() and len(notice.message) < 600
        assert found.cgroups["p"].settings == unset.cgroups["p"].settings


@pytest.mark.parametrize("key", NODE_KEYS)
def test_nonsense_in_a_nodes_annotation_is_named_briefly_and_changes_nothing(key):
    for text in NONSENSE:
        view = node(annotations={key: text})
        configured, problems = with_annotations(Config(), view.annotations)
        plan, _ = planned(Snapshot(0, view, ()), configured, Options(), State())
        (message,) = [*problems, *(notice.message for notice in plan.statements)]
        assert key in message and message.isprintable() and len(message) < 600
        assert (configured, plan.shaping) == (Config(), None)


@pytest.mark.parametrize("text", [*NONSENSE, '{"published": 1}'], ids=lambda text: repr(text[:5]))
def test_nonsense_in_the_state_annotation_is_replaced(text):
    plan = FakeClockNode(node(annotations={"pumice.io/state": text})).run(1)
    assert plan.node.stored.published == (BATCH_CPU, BATCH_MEMORY)
