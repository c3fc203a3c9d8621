import pytest

from netqos.model import Rates
from tests.unit.builders import FakeClockNode, config, node, pod

RATE = "volcano.sh/network-bandwidth-rate"


def at(address, name, level="BE", phase="Running", **fields):
    return pod(name, level, status={"podIPs": [{"ip": address}], "phase": phase}, **fields)


def plan(pods, rate="1000", **sections):
    view = node({"volcano.sh/colocation": "true"}, {} if rate is None else {RATE: rate})
    return FakeClockNode(view, pods, config(**sections)).run(1)


def test_rates_are_shares_of_the_annotation():
    shaping = plan([], networkQosConfig={"qosCheckInterval": 5_000_000}).shaping
    assert shaping.rates == Rates(800_000_000, 100_000_000, 400_000_000, 5_000_000)


def test_a_be_pod_is_found_by_its_address_only_if_it_surely_owns_it():
    pods = [
        at("10.0.0.1", "batch"),
        at("10.0.0.2", "online", None),
        at("10.0.0.2", "stale"),
        at("10.0.0.3", "done", phase="Succeeded"),
        at("10.0.0.4", "host", hostNetwork=True),
    ]
    result = plan(pods)
    found = {target.uid: target.addresses for target in result.shaping.targets}
    assert found == {"batch": ("10.0.0.1",), "stale": ()}
    assert [(n.subject.name, n.event) for n in result.statements] == [("host", "NetworkQoSSkipped")]


def test_the_links_speed_is_used_only_if_asked_for_and_not_annotated():
    asked = {"networkQosConfig": {"useLinkSpeed": True}}
    shaping = plan([], None, **asked).shaping
    assert shaping.per_link_mbps
    assert shaping.rates.times(1000) == plan([]).shaping.rates
    assert plan([], **asked).shaping == plan([]).shaping
    result = plan([at("10.0.0.1", "batch")], None)
    assert result.shaping is None
    assert "useLinkSpeed" in result.statements[0].message


@pytest.mark.parametrize("rate", ["", "0", "-1", "1G", "1e3", "9" * 5000], ids=lambda r: r[:5])
def test_a_bad_bandwidth_switches_shaping_off_with_a_reason(rate):
    result = plan([], rate)
    assert result.shaping is None
    assert RATE in result.statements[0].message


def test_a_new_bandwidth_annotation_is_followed_at_once():
    n = FakeClockNode(node(annotations={RATE: "1000"}))
    assert n.run(1).shaping.rates.high_bps == 400_000_000
    n.view = node(annotations={RATE: "10000"})
    assert n.run(1).shaping.rates.high_bps == 4_000_000_000
