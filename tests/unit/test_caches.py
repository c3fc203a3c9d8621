"""An agent that keeps its caches leaves the same files as one that starts cold for every tick."""

import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from msgspec import structs

from agent.policy.cgroup.planner import Planned
from agent.policy.options import Options
from cgroups.files import SETTING_FILES
from cgroups.knobs import Knob
from tests.unit.builders import BATCH_CPU, GIB, OPTED_IN, config, container, node, pod
from tests.unit.fake_cgroups import FakeCgroups
from tests.unit.host_node import HostNode

TIERS = {"aa": "BestEffort", "bb": "BestEffort", "cc": "Burstable", "dd": "Burstable"}
ANNOTATIONS = (
    {},
    {"volcano.sh/enable-quota-burst": "true"},
    {"volcano.sh/colocation-config": '{"memoryQos": {"highRatio": 50, "lowRatio": 50}}'},
)
CONFIGS = (
    {},
    {"cpuQosConfig": {"enable": False}, "memoryQosV2Config": {"enable": True}},
    {"cpuQosConfig": {"useCpuIdle": True, "highPriorityWeightPercent": 300}},
    {"memoryQosConfig": {"enable": False}, "diskQosConfig": {"weight": 9}},
    {"modeConfig": {"pause": True}},
    {"modeConfig": {"dryRun": True}},
)
uids = st.sampled_from(sorted(TIERS))
levels = st.sampled_from(["BE", "BE", "LS", "HLS", None])
steps = st.one_of(
    st.tuples(
        st.just("put"), uids, levels, st.sampled_from([0, 500, 3000]), st.sampled_from(ANNOTATIONS)
    ),
    st.tuples(st.just("remove"), uids),
    st.tuples(
        st.just("reset"), uids, st.sampled_from([(Knob.WEIGHT, 77), (Knob.MEMORY_LIMIT, GIB)])
    ),
    st.tuples(st.just("fill"), uids, st.sampled_from([1, 15.5, 15.9])),
    st.tuples(st.just("configure"), st.sampled_from(CONFIGS)),
    st.tuples(
        st.just("renode"), st.sampled_from([OPTED_IN, {}]), st.sampled_from([(1, 34), (1, 36)])
    ),
)


def directory(uid):
    return f"kubepods/{TIERS[uid].lower()}/pod{uid}"


class World:
    def __init__(self, folder, version, policy):
        self.kernel, self.pods = FakeCgroups(Path(folder, "cgroup"), version), {}
        self.kernel.make("kubepods/besteffort", "kubepods/burstable")
        self.host = HostNode(self.kernel)
        self.host.options = Options(policy=policy)

    def put(self, uid, level, millicores, annotations):
        self.kernel.make(f"{directory(uid)}/c{uid}")
        requests = {"cpu": "700m", "memory": "1Gi"} if TIERS[uid] == "Burstable" else {}
        limits = {BATCH_CPU: str(millicores)} if millicores else {}
        containers = [container(f"c{uid}", requests | limits, limits)]
        status = {"qosClass": TIERS[uid]}
        self.pods[uid] = pod(uid, level, annotations, containers=containers, status=status)

    def remove(self, uid):
        if self.pods.pop(uid, None):
            self.kernel.remove(directory(uid))

    def reset(self, uid, setting):
        if uid in self.pods:
            self.kernel.set_use(directory(uid))
            self.host.set(directory(uid), *setting)

    def fill(self, uid, gibibytes):
        for each in ("kubepods", directory(uid)) if uid in self.pods else ():
            self.kernel.set_use(each, charged_bytes=int(gibibytes * GIB))

    def configure(self, sections):
        self.host.config = config(**sections)

    def renode(self, labels, release):
        self.host.view = replace(node(labels), kubelet_release=release)

    def files_after(self, step, is_cold):
        host = self.host
        with patch("cgroups.textfile.write_text", self.kernel.write_text):
            getattr(self, step[0])(*step[1:])
            host.pods = list(self.pods.values())
            for _ in range(3):
                if is_cold:
                    state = structs.replace(host.agent.state, planned=Planned())
                    host.restart()
                    host.agent.state = state
                # Long enough for the readings that are only taken every few seconds.
                host.now += 5
                host.tick()
                host.agent.live.finish()
        paths = (path for path in self.kernel.base.rglob("*") if path.name in SETTING_FILES)
        return {path.relative_to(self.kernel.base): path.read_text() for path in paths}


@pytest.mark.parametrize("policy", ["extend", "fill"])
@settings(
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
@given(st.sampled_from([1, 2]), st.lists(steps, min_size=6, max_size=12))
@example(1, [("configure", CONFIGS[2]), ("configure", {})])
def test_no_history_makes_a_cache_lie(policy, version, history):
    start = [("put", "aa", "BE", 500, {}), ("put", "cc", "HLS", 0, {})]
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        cached, cold = World(one, version, policy), World(other, version, policy)
        try:
            for step in start + history:
                assert cached.files_after(step, is_cold=False) == cold.files_after(
                    step, is_cold=True
                )
        finally:
            cached.host.close()
            cold.host.close()
