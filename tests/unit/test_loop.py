"""What the whole loop does, and what it says of itself."""

import json
from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from agent.daemon import tick
from agent.serve.load import LoadMeter
from agent.serve.status import report
from agent.store.last_config import LastConfig
from netqos.model import Status
from tests.unit.builders import BATCH_CPU, batch_pod, node, pod
from tests.unit.loop_rig import AGENTS_POD, rig, watched

POD = "kubepods/besteffort/podab"


def test_an_agent_whose_ticks_fail_still_releases_the_throttle_as_it_leaves(
    kernel, tmp_path, monkeypatch
):
    kernel.make(POD, "kubepods/burstable")
    throttling = {"cpuThrottlingConfig": {"enable": True, "cpuThrottlingThreshold": 10}}
    text = json.dumps({"globalConfig": throttling})
    agent, _, _ = rig(tmp_path, monkeypatch, text, batch_pod("ab", 7000))

    def quota_us():
        return int(kernel.path(POD, kernel.quota_file).read_text().split()[0])

    for now in range(3):
        agent.tick(now)
    assert quota_us() == 80_000
    monkeypatch.setattr(tick, "decide", MagicMock(side_effect=KeyError))
    with pytest.raises(KeyError):
        agent.tick(3)
    agent.leave(4)
    assert quota_us() == 700_000


VALID = "globalConfig: {}"
LEAVING = pod(AGENTS_POD, annotations={"pumice.io/cleanup": "true"})


@pytest.mark.parametrize(
    ("text", "changes", "mode"),
    [
        (VALID, {}, "active"),
        (VALID, {"pods": watched(LEAVING)}, "cleaning-up"),
        ("globalConfig: {modeConfig: {pause: true}}", {"pods": watched(LEAVING)}, "cleaning-up"),
        ("globalConfig: {modeConfig: {pause: true}}", {}, "paused"),
        ("{", {}, "observing"),
        (VALID, {"nodes": watched()}, "node-missing"),
    ],
)
def test_metrics_status_and_load_agree_on_whether_it_evicts(
    kernel, tmp_path, monkeypatch, text, changes, mode
):
    kernel.make(POD, "kubepods/burstable")
    agent, metrics, cluster = rig(tmp_path, monkeypatch, text, batch_pod("ab", 7000))
    meter = LoadMeter("n")
    for now in range(4):
        agent.tick(now)
        meter.observe(agent.insight)
        vars(cluster).update(changes)

    (series,) = (each for each in metrics.collect() if each.name == "pumice_mode")
    status = report.build(agent.insight, {}, Status(), ())
    assert [each.labels["mode"] for each in series.samples if each.value] == [status.mode] == [mode]
    has_room = json.loads(meter.answer(4))["memory"]["room"] is not None
    assert ("Eviction" in status.features) == has_room == (mode == "active")


def test_the_last_good_configuration_goes_only_once_the_node_is_clean(
    kernel, tmp_path, monkeypatch
):
    kernel.make("kubepods/besteffort", "kubepods/burstable")
    kept = LastConfig(tmp_path)
    monkeypatch.setattr(tick, "LastConfig", lambda _: kept)
    agent, _, cluster = rig(tmp_path, monkeypatch, VALID, LEAVING)

    def is_kept_after_a_tick(seen):
        cluster.nodes = watched(seen)
        agent.tick(0)
        kept.flush()
        return (tmp_path / "configuration.json").exists()

    clean = node()
    assert is_kept_after_a_tick(replace(clean, allocatable={**clean.allocatable, BATCH_CPU: 100}))
    assert not is_kept_after_a_tick(clean)
