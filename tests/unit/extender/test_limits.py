"""What the extender refuses to decode, and the text that it hands to the scheduler."""

import json

import pytest

from extender import preemption, protocol
from extender.protocol import BadRequestError
from extender.sources.model import SourceError
from kube.sources.size_limit import SizeLimit
from tests.unit.extender.load_rig import Rig, pod


def body(pod=None, **fields):
    return json.dumps({"Pod": pod or {}, "NodeNames": ["n"], **fields}).encode()


@pytest.mark.parametrize(
    ("pod", "limit"),
    [
        ({"spec": {"initContainers": [{}] * 1001}}, "1000 containers"),
        ({"spec": {"containers": [{"restartPolicyRules": [[[[]]]] * 70_000}]}}, "JSON tokens"),
        ({"metadata": {"annotations": {"gas-allow": "a," * 140_000}}}, "256 KiB for annotations"),
        ({"metadata": {"uid": "u" * 254}}, "253 characters"),
    ],
)
def test_a_pod_over_a_limit_is_refused(pod, limit):
    with pytest.raises(BadRequestError, match=limit):
        protocol.read_request(body(pod))


def test_marks_inside_a_string_are_no_tokens():
    container = {"name": "main", "args": ['{["\\,' * 200_000]}
    request = protocol.read_request(body({"spec": {"containers": [container]}}))
    assert request.pod.spec.containers[0].name == "main"


def test_victims_and_binds_have_limits_too():
    with pytest.raises(BadRequestError, match="100000 nodes or victims"):
        preemption.read_proposal(body(NodeNameToMetaVictims={"n": {"Pods": [{}] * 100_001}}))
    with pytest.raises(BadRequestError, match="16 KiB for a bind"):
        protocol.read_bind(body(PodName="p" * 20_000))


def test_a_placement_keeps_no_more_rows_than_there_are_nodes():
    rig = Rig(n=10)
    rig.filter(pod(), [f"unknown{number}" for number in range(50_000)])
    assert len(rig.picture.flights._flights["p"].possible) == 1


def test_reasons_and_errors_are_short_and_no_format_strings():
    text, request = "'5%s' " + "x" * 5000, protocol.read_request(body())
    reply = json.loads(protocol.filter_reply(request, {"n": text}, error=text))
    error = json.loads(protocol.error_reply(text))["Error"]
    for sent in (reply["FailedNodes"]["n"], reply["Error"], error):
        assert sent.startswith("'5\N{FULLWIDTH PERCENT SIGN}s' x")
        assert len(sent) <= 1000


def test_answers_share_an_allowance_and_a_refused_one_gives_its_part_back():
    limit, first, second, third = SizeLimit(), bytearray(), bytearray(), bytearray()
    limit.append(first, b"{}" * 300_000)
    with pytest.raises(SourceError, match="400000 JSON objects"):
        limit.append(second, b"{}" * 300_000)
    limit.append(third, b"{}" * 100_000)
    assert (len(second), len(third)) == (0, 200_000)
