"""Pause, and what a live node does when it is switched to a dry run."""

import json
from dataclasses import replace

import pytest

from agent.config.document import ConfigError, parse
from agent.model.mode import Mode
from agent.model.snapshot import Memory, Snapshot
from agent.observe.configuration import Configuration
from agent.policy.decide import decide
from agent.policy.options import Options
from agent.policy.situation import Situation
from agent.policy.state import State
from agent.store.last_config import LastConfig
from cgroups.knobs import Knob
from cgroups.model import MemoryUse
from tests.unit.builders import (
    BATCH_CPU,
    GIB,
    OPTED_IN,
    TAINT,
    FakeClockNode,
    batch_pod,
    config,
    container,
    node,
    planned,
    pod,
)
from tests.unit.host_node import HostNode

THROTTLING = {"cpuThrottlingConfig": {"enable": True}}
PAUSED = config(modeConfig={"pause": True}, **THROTTLING)
POD, SERVICE = "kubepods/besteffort/podab", "kubepods/burstable/podcd"


def mode_of(configuration, annotations, dry_run=False):
    return Situation.of(Options(dry_run=dry_run), configuration, {}, annotations).mode


@pytest.mark.parametrize(
    ("value", "mode"),
    [("true", Mode.PAUSED), ("INC-42", Mode.PAUSED), ("", Mode.PAUSED), ("false", Mode.ACTIVE)],
)
def test_anything_but_false_pauses(value, mode):
    annotations = {"pumice.io/pause": value}
    assert mode_of(config(), annotations, False) is mode
    assert mode_of(PAUSED, annotations, False) is Mode.PAUSED
    assert mode_of(config(), annotations, True) is Mode.DRY_RUN


@pytest.mark.parametrize("how", ["pause", "dry run", "no label", "uninstall"])
def test_services_stay_protected_for_as_long_as_sold_memory_is_held(how):
    n = FakeClockNode(pods=[batch_pod()])
    n.run(2)
    labels = {"pumice.io/managed": "true"} if how == "no label" else n.view.labels
    settings = config(modeConfig={"pause": how == "pause", "dryRun": how == "dry run"})
    situation = Situation.of(n.options, settings, labels, {}, is_cleaning_up=how == "uninstall")
    short = Memory(0, {"p": MemoryUse(GIB, GIB, 0)})
    snapshot = Snapshot(2, replace(n.view, labels=labels), tuple(n.pods), memory=short)
    plans, state = decide(snapshot, situation, n.state)
    assert state.shortage.clamps and plans.live.may_evict
    assert plans.live.evictions[0].is_emergency


def test_a_pause_releases_everything_and_leaves_running_pods_alone():
    view = node(annotations={"volcano.sh/network-bandwidth-rate": "1000"})
    n = FakeClockNode(view, [batch_pod(millicores=1500)], config(**THROTTLING))
    short = Memory(0, {"p": MemoryUse(GIB, GIB // 2, GIB // 2)})
    plan = n.run(2, cpu=1000, short=short)
    assert n.view.tainted and n.state.throttle.caps and n.state.shortage.clamps and plan.reclaims

    n.config, n.orders = PAUSED, []
    plan = n.run(120, cpu=8000, memory=16 * GIB, short=Memory(4 * GIB))
    assert not (n.view.tainted or n.state.throttle.caps or n.state.shortage.clamps)
    assert not (n.orders or plan.reclaims or n.state.may_evict)
    assert n.offer == 1500
    assert plan.shaping.rates.low_bps == plan.shaping.rates.high_bps == 400_000_000


def test_a_pause_holds_back_the_evictions_for_a_removed_label():
    n = FakeClockNode(pods=[batch_pod()], configuration=PAUSED)
    n.run(2)
    n.view = node({}, {"pumice.io/state": n.view.stored.encode()}, extra={BATCH_CPU: "1000"})
    n.run(30)
    assert (n.orders, n.offer) == ([], 1000)
    n.config = config()
    assert n.run(1).evictions


def test_standing_down_leaves_volcanos_taint_and_offer_alone():
    view = node(taints=[TAINT], extra={BATCH_CPU: "4000"})
    goal = planned(Snapshot(0, view, ()), config(), Options(dry_run=True), State())[0].node
    assert (goal.tainted, goal.offers, goal.managed, goal.stored.encode()) == (
        True,
        {},
        False,
        None,
    )


def dry_tick(host):
    """Returns how many writes it made."""
    before, host.config = host.writes(), config(modeConfig={"dryRun": True})
    host.tick()
    return host.writes() - before


def job(level="BE"):
    return pod(
        "ab",
        level,
        containers=[container("c1", {"cpu": "1", BATCH_CPU: "7000"}, {BATCH_CPU: "7000"})],
    )


@pytest.fixture
def was_live(kernel):
    """A throttled BE pod and a bursting service, under a new agent."""
    kernel.make(f"{POD}/c1", f"{SERVICE}/c2")
    burst = {"volcano.sh/enable-quota-burst": "true"}
    service = pod("cd", "LS", burst, containers=[container("c2", limits={"cpu": "2"})])
    host = HostNode(kernel, [job(), service])
    host.view = node({**OPTED_IN, "pumice.io/managed": "true"})
    host.config = config(cpuThrottlingConfig={"enable": True, "cpuThrottlingThreshold": 10})
    host.tick()
    for directory in (SERVICE, f"{SERVICE}/c2"):
        host.set(directory, Knob.QUOTA, 200_000)
    host.tick(3)
    assert (host.value(POD, Knob.QUOTA), host.value(SERVICE, Knob.BURST)) == (80_000, 200_000)
    assert host.value(POD, Knob.WEIGHT) <= 2
    host.restart()
    return host


def test_standing_down_leaves_only_what_holds_batch_pods_down(was_live):
    host = was_live
    assert dry_tick(host)
    assert [dry_tick(host) for _ in range(2)] == [0, 0]
    assert (host.value(POD, Knob.QUOTA), host.value(SERVICE, Knob.BURST)) == (700_000, 0)
    assert host.value(POD, Knob.WEIGHT) <= 2
    assert host.ledger.pods().keys() == {"ab"}

    host.pods[0] = job("LS")
    dry_tick(host)
    assert host.value(POD, Knob.WEIGHT) > 2


def test_a_node_that_opts_out_in_a_dry_run_is_let_go_once_its_batch_pods_have_gone(
    kernel, was_live
):
    host = was_live
    host.view = node({"pumice.io/managed": "true"})
    dry_tick(host), dry_tick(host)
    assert host.goal.managed and host.value(POD, Knob.QUOTA) == 700_000
    kernel.remove(POD)
    del host.pods[0]
    dry_tick(host), dry_tick(host)
    assert not host.goal.managed


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("modeConfig: {dry-run: true}", "may hold only dryRun and pause"),
        ("modeConfig: {paused: true}", "may hold only dryRun and pause"),
        ("dryRun: true", "belongs in modeConfig"),
        ("modeConfigs: {pause: true}", "belongs in modeConfig"),
        ("dry_run: true", "unknown switch"),
        ("schedules: {timeZone: UTC}", "belongs in schedule"),
        ("schedule: null, start: 22:00", "belongs in schedule"),
        ("schedule: null", "schedule is empty"),
    ],
)
def test_a_typo_that_would_leave_a_node_live_is_refused(entry, cause):
    with pytest.raises(ConfigError, match=cause):
        parse(f"globalConfig: {{}}\nnodesConfig: [{{selector: {{}}, {entry}}}]")


@pytest.mark.parametrize("key", ["dryRun", "pause"])
def test_a_lost_configmap_and_a_restart_do_not_make_a_node_live(tmp_path, key):
    saved = LastConfig(tmp_path)
    saved.keep(json.dumps({"globalConfig": {"modeConfig": {key: True}}}))
    saved.flush()
    configuration = Configuration(LastConfig(tmp_path))
    for minute in range(2):
        assert mode_of(configuration.current(None, {}, minute * 60), {}) is not Mode.ACTIVE
    assert configuration.error == "the ConfigMap was deleted"
