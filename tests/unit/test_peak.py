"""The `peak` policy, and its history."""

import json
import time

import pytest

from agent.policy.history import day
from agent.policy.offer import OfferState
from agent.policy.options import Options
from agent.policy.state import State
from agent.store.history import HistoryFile
from tests.unit.builders import (
    BATCH_MEMORY,
    GIB,
    FakeClockNode,
    batch_pod,
    config,
    container,
    pod,
)
from tests.unit.host_node import HostNode

PEAK = Options(policy="peak")
CALM, SPIKY = (1000,) * 12, (1000,) * 11 + (4000,)  # Hours.
CEILING = 6320  # 79% of 8 cores


def learnt(cpu=(1000,) * 288, memory=(2 * GIB,) * 288, **arguments):
    n = FakeClockNode(options=PEAK, **arguments)
    n.state = State(OfferState(day.restored({"cpu": cpu, "memory": memory})))
    return n


def service(name="web", cpu="2", **fields):
    return pod(name, "LS", containers=[container(requests={"cpu": cpu, "memory": "1Gi"})], **fields)


def test_the_offer_is_the_room_between_the_peak_and_the_watermark():
    n = learnt()
    plan = n.run(1, cpu=1000, memory=2 * GIB)
    assert n.offer == CEILING - 1000
    assert n.view.capacity[BATCH_MEMORY] == 16 * GIB * 59 // 100 - 2 * GIB
    assert "online use may peak at 1000m" in plan.node.offers["kubernetes.io/batch-cpu"].reason


def test_batch_use_does_not_lower_the_offer():
    n = learnt(pods=[batch_pod(millicores=4000)])
    n.run(120, cpu=5000, memory=5 * GIB, pods={"p": {"cpu": 4000, "memory": 3 * GIB}})
    assert n.offer == CEILING - 1000
    assert n.state.offer.online == {"cpu": 1000, "memory": 2 * GIB}


@pytest.mark.parametrize(
    ("history", "predicted"),
    [
        (CALM * 8 + SPIKY + CALM * 7 + SPIKY + CALM * 7, 4000),  # spikes that recur
        (CALM * 8 + (1000,) * 11 + (2200,) + CALM * 15, 1216),  # not one alone, but for its sigma
        ((1000, 2000) * 144, 3000),  # mean + 3 sigma
        ((1000,) * 285 + (5000, 1000, 1000), 5000),  # the last half hour
        (CALM + (1000,) * 5 + (5000,) + (1000,) * 270, 5000),  # due again within 90 minutes
        (CALM * 3 + (5000,) * 120 + CALM * 11, 1000),  # the day's load, at night
        ((9000,) * 288 + (1000,) * 288, 1000),  # over a day ago
    ],
)
def test_what_is_predicted(history, predicted):
    n = learnt(cpu=history)
    n.run(1, cpu=500)
    assert n.offer == CEILING - predicted


def test_it_starts_with_a_quarter_and_needs_two_hours_for_all():
    n = FakeClockNode(
        options=PEAK, configuration=config(overSubscriptionConfig={"sampleInterval": 1})
    )
    n.run(1, cpu=1000)
    assert n.offer == (CEILING - 1000) // 4
    n.run(3610, cpu=1000)
    assert n.offer == (CEILING - 1000) * 62 // 100
    n.run(3600, cpu=1000)
    assert n.offer == CEILING - 1000


def test_a_rise_lowers_the_offer_within_a_minute_but_one_second_of_it_hardly():
    n = learnt()
    n.run(10, cpu=1000)
    n.run(1, cpu=5000)
    n.run(59, cpu=1000)
    assert n.offer > 3500
    n.run(61, cpu=5000)
    assert CEILING - 5000 <= n.offer < CEILING - 4700


def test_a_new_online_pod_is_charged_its_request_which_fades_once_it_runs():
    n = learnt(pods=[service("old")])
    n.run(10, cpu=1000)
    assert n.offer == CEILING - 1000, "the history has measured the pod that was there"
    n.pods.append(service(status={"phase": "Pending", "containerStatuses": []}))
    plan = n.run(900, cpu=1000)
    assert n.offer == CEILING - 3000
    assert "plus 2000m for new online pods" in plan.node.offers["kubernetes.io/batch-cpu"].reason
    n.pods[1] = service()
    n.run(300, cpu=1000)
    assert n.offer == pytest.approx(CEILING - 2000, abs=250)
    n.run(400, cpu=1000)
    assert n.offer == CEILING - 1000


def test_without_a_history_every_online_pod_is_new():
    n = FakeClockNode(options=PEAK, pods=[service()])
    n.run(1, cpu=100)
    assert n.offer == (CEILING - 100 - 2000) // 4


def test_a_failed_reading_adds_nothing_to_the_history_and_keeps_the_offer():
    n = learnt()
    n.run(1, cpu=1000)
    before = n.state.offer.day.histories["cpu"]
    n.run(700, cpu=None)
    assert (n.offer, n.state.offer.day.histories["cpu"]) == (CEILING - 1000, before)


def test_the_configmap_overrides_the_flag_and_the_history_was_gathered_meanwhile():
    n = learnt(configuration=config(overSubscriptionConfig={"policy": "extend"}))
    n.run(400, cpu=3000)
    assert n.offer == 3000
    n.config = config()
    n.run(10, cpu=500)
    assert n.offer == CEILING - 3000


def spike(victim, **arguments):
    n = learnt(pods=[victim], **arguments)
    n.run(10, cpu=5000, pods={"p": {"cpu": 4000}})
    while not n.orders:
        n.run(1, cpu=8000, pods={"p": {"cpu": 4000}})
    assert n.view.tainted
    n.pods = []
    return n


def test_the_taint_goes_once_the_offer_holds_batch_work_back():
    n = spike(batch_pod(millicores=4000))
    plan = n.run(11, cpu=4000)  # Above the low watermark.
    assert not n.view.tainted
    assert n.offer < 2600
    assert plan.node.stored.pressure == ()


def test_the_taint_stays_while_the_lower_offer_is_not_published():
    n = spike(batch_pod(millicores=4000))
    stale = n.view
    for _ in range(60):
        n.run(1, cpu=4000)
        assert n.view.tainted
        n.view = stale


@pytest.mark.parametrize("event", ["restart", "edit"])
def test_the_taint_stays_while_a_victim_does_although_the_checks_count_anew(event):
    n = spike(victim := batch_pod(millicores=4000))
    n.pods = [victim]
    if event == "restart":
        n.restart_agent()
    else:
        n.config = config(evictingConfig={"evictingCPUHighWatermark": 81})
    for _ in range(90):
        n.run(1, cpu=8000, pods={"p": {"cpu": 4000}})
        assert n.view.tainted


def test_the_taint_waits_for_an_offer_that_has_seen_the_pressure():
    n = spike(
        batch_pod(millicores=4000),
        configuration=config(overSubscriptionConfig={"sampleInterval": 300}),
    )
    n.run(200, cpu=7000)
    assert n.view.tainted and n.state.offer.steady["cpu"].value == CEILING - 1000
    n.run(50, cpu=7000)
    assert not n.view.tainted and n.offer == 0


def test_the_history_outlasts_a_break_but_not_a_day_of_it():
    n = learnt()
    for break_s, offer in ((3600, CEILING - 1000), (90_000, (CEILING - 1000) // 4)):
        n.run(1, cpu=1000)
        n.config = config(overSubscriptionConfig={"enable": False})
        n.run(1, cpu=1000)
        n.config, n.now = config(), n.now + break_s
        n.run(1, cpu=1000)
        assert n.offer == offer


def test_the_taint_stays_for_a_be_pod_that_no_offer_holds_back():
    n = spike(pod(level="BE"))
    n.run(120, cpu=4000)
    assert n.view.tainted
    n.run(11, cpu=1000)
    assert not n.view.tainted


def test_be_pods_memory_is_read_for_each_sample_and_not_between(kernel):
    directory = "kubepods/besteffort/podab"
    kernel.make(directory)
    kernel.set_use("kubepods", charged_bytes=3 * GIB)
    for each in (directory, "kubepods/besteffort"):
        kernel.set_use(each, charged_bytes=GIB)
    host, reads = HostNode(kernel, [batch_pod("ab")]), 0
    for _ in range(31):
        host.tick()
        reads += bool(host.snapshot.usage and "memory" in host.snapshot.usage.summed)
    assert host.state.offer.online["memory"] == 2 * GIB
    assert reads == host.state.offer.sample_count == 3


def test_the_history_has_a_fixed_size_and_survives_a_restart_with_its_open_bucket(tmp_path):
    n = learnt()
    n.run(310, cpu=1000)
    n.run(200, cpu=4000)
    HistoryFile(tmp_path).close(n.state.offer)
    restarted = FakeClockNode(options=PEAK)
    restarted.state = State(HistoryFile(tmp_path).load())
    restarted.run(1, cpu=0)
    assert restarted.offer == CEILING - 4000
    assert len(json.loads((tmp_path / "history.json").read_text())["peaks"]["cpu"]) == 288


def test_a_history_keeps_its_hours_over_a_long_stop():
    peaks = CALM * 4 + (5000,) * 6 + CALM * 19 + (1000,) * 6
    assert day.restored({"cpu": peaks}).histories["cpu"].predicted < 3000
    assert day.restored({"cpu": peaks}, missed_s=3 * 3600).histories["cpu"].predicted == 5000


def test_a_bucket_that_ends_is_saved(tmp_path):
    n, file = FakeClockNode(), HistoryFile(tmp_path)
    n.run(301, cpu=700, memory=GIB)
    file.keep(n.state.offer)
    file.close(OfferState())
    saved = json.loads((tmp_path / "history.json").read_text())
    assert saved["peaks"] == {"cpu": [700], "memory": [GIB]}


def test_format_1_opens_whole_unless_it_is_over_a_day_old(tmp_path):
    def loaded(age_s):
        content = {"version": 1, "saved_at": time.time() - age_s, "peaks": {"cpu": [5, 7]}}
        (tmp_path / "history.json").write_text(json.dumps(content))
        return {r: each.peaks for r, each in HistoryFile(tmp_path).load().day.histories.items()}

    assert loaded(3600) == {"cpu": (5, 7)}
    assert loaded(90_000) == {}


@pytest.mark.parametrize(
    "text",
    ['{"version": 1, "sav', '{"version": 2}', '{"version":1,"saved_at":0,"peaks":{"cpu":[-1]}}'],
)
def test_a_damaged_history_is_set_aside_with_a_warning(tmp_path, caplog, text):
    (tmp_path / "history.json").write_text(text)
    assert HistoryFile(tmp_path).load() == OfferState()
    assert (tmp_path / "history.unreadable").read_text() == text
    assert "cannot read" in caplog.text
