"""What the whole tick does, and what it says of itself."""

import json
from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from agent.model.statement import Result
from agent.policy import colocation
from agent.serve.load import LoadMeter
from agent.serve.status import report
from cgroups.knobs import Knob
from tests.unit.builders import BATCH_CPU, batch_pod, config, node, pod
from tests.unit.host_node import AGENTS_POD, HostNode

POD = "kubepods/besteffort/podab"
VALID = "globalConfig: {}"
PAUSED = "globalConfig: {modeConfig: {pause: true}}"
LEAVING = pod(AGENTS_POD, annotations={"pumice.io/cleanup": "true"})


@pytest.fixture
def host(kernel):
    kernel.make(POD, "kubepods/burstable")
    return HostNode(kernel, [batch_pod("ab", 7000)])


def test_an_agent_whose_ticks_fail_still_releases_the_throttle_as_it_exits(host, monkeypatch):
    host.config = config(cpuThrottlingConfig={"enable": True, "cpuThrottlingThreshold": 10})
    host.tick(3)
    assert host.value(POD, Knob.QUOTA) == 80_000
    monkeypatch.setattr(colocation, "plan", MagicMock(side_effect=KeyError))
    with pytest.raises(KeyError):
        host.tick()
    host.agent.exit(host.now)
    assert host.value(POD, Knob.QUOTA) == 700_000


@pytest.mark.parametrize(
    ("text", "changes", "mode"),
    [
        (VALID, {}, "active"),
        (VALID, {"pods": [LEAVING]}, "cleaning-up"),
        (PAUSED, {"pods": [LEAVING]}, "cleaning-up"),
        (PAUSED, {}, "paused"),
        ("{", {}, "observing"),
        (VALID, {"view": None}, "node-missing"),
    ],
)
def test_metrics_status_and_load_agree_on_whether_it_evicts(host, text, changes, mode):
    host.config, meter = text, LoadMeter("n")
    for _ in range(4):
        host.tick()
        meter.observe(host.insight)
        vars(host).update(changes)

    (series,) = (each for each in host.metrics.collect() if each.name == "pumice_mode")
    status = report.build(host.insight, {}, ())
    assert [each.labels["mode"] for each in series.samples if each.value] == [status.mode] == [mode]
    has_room = json.loads(meter.answer(4))["memory"]["room"] is not None
    assert ("Eviction" in status.features) == has_room == (mode == "active")


def test_the_last_good_configuration_goes_only_once_the_node_is_clean(host):
    host.config, host.pods = VALID, [LEAVING]

    def is_kept_after_a_tick(seen):
        host.view = seen
        host.tick()
        host.agent._last_config.flush()
        return (host.folder / "configuration.json").exists()

    clean = node()
    assert is_kept_after_a_tick(replace(clean, allocatable={**clean.allocatable, BATCH_CPU: 100}))
    assert not is_kept_after_a_tick(clean)


@pytest.mark.parametrize(("dry_run", "result"), [(False, Result.DONE), (True, Result.DRY_RUN)])
def test_a_write_is_one_record_with_its_subject_figures_and_reason(host, dry_run, result):
    host.config = config(modeConfig={"dryRun": dry_run})
    host.tick(3)
    (quota,) = (each for each in host.decisions if each.what.endswith("-> 700000"))
    assert (quota.target, quota.subject.path, quota.result) == ("cgroup", "default/ab", result)
    assert (quota.what, quota.why) == ("unlimited -> 700000", "its batch limit is 7000m")
    assert any(each.event and not each.is_rehearsed for each in host.decisions) != dry_run


def test_an_exit_releases_the_throttle_although_a_dry_run_has_just_been_asked_for(host):
    throttling = {"enable": True, "cpuThrottlingThreshold": 10}
    host.config = config(cpuThrottlingConfig=throttling)
    host.tick(3)
    host.config = config(cpuThrottlingConfig=throttling, modeConfig={"dryRun": True})
    host.agent.exit(host.now)
    assert host.value(POD, Knob.QUOTA) == 700_000


def test_a_new_configuration_is_told_of_even_if_the_tick_then_fails(host, monkeypatch):
    monkeypatch.setattr(colocation, "plan", MagicMock(side_effect=KeyError))
    with pytest.raises(KeyError):
        host.tick()
    assert "applied the configuration" in [each.what for each in host.decisions]


def test_an_agent_that_cleans_up_shows_no_offer_and_no_pause(host):
    host.view = node(annotations={"pumice.io/pause": "true"})
    host.tick(is_cleaning_up=True)
    assert host.insight.offers == {}
    assert not [each for each in host.decisions if "paused" in each.what]
