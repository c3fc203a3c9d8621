"""Whether a pod fits on batch resources, beside those that are bound, queued or promised."""

import random

import msgspec
import pytest

from admission.placement import PlacedPod, claim_of, host_of, unjudged_need
from admission.vacancies import PROMISE_S, Vacancies
from kube.objects import Node
from tests.unit.builders import BATCH_CPU, BATCH_MEMORY, container

NAMES = (BATCH_CPU, BATCH_MEMORY)


def host(name, millicores=1000, labels=None, pods=110, **spec):
    allocatable = {BATCH_CPU: str(millicores), "pods": str(pods), "example.com/gpu": "1"}
    node = {"metadata": {"name": name, "labels": labels or {}}, "spec": spec}
    return host_of(msgspec.convert(node | {"status": {"allocatable": allocatable}}, Node), NAMES)


def placed(millicores=500, more=None, **spec):
    requests = {BATCH_CPU: str(millicores), **(more or {})}
    spec = {"containers": [container(requests=requests)], **spec}
    return msgspec.convert({"metadata": {"namespace": "team"}, "spec": spec}, PlacedPod)


def claim(*arguments, ticket="", **spec):
    return claim_of(placed(*arguments, **spec), NAMES)._replace(ticket=ticket)


def room_of(*hosts):
    room = Vacancies()
    for each in hosts:
        room.set_host(f"uid of {each.name}", each)
    return room


def test_room_on_two_nodes_does_not_add_up():
    room = room_of(host("a"), host("b"))
    assert room.fits(claim(1000)) and not room.fits(claim(1001))


def test_a_promise_holds_room_until_it_lapses_or_its_pod_takes_over():
    room = room_of(host("a"))
    room.promise(claim(600, ticket="one"), 0)
    assert not room.fits(claim(600))
    room.set_claim("pod", claim(600, ticket="one"))
    assert room.fits(claim(400)) and room.taken_by("team")[BATCH_CPU] == 600
    room.promise(claim(400, ticket="two"), 1)
    room.lapse(PROMISE_S)
    assert not room.fits(claim(1))
    room.lapse(PROMISE_S + 1)
    assert room.fits(claim(400)) and not room.fits(claim(401))


def test_room_that_comes_free_goes_to_a_pod_that_already_waits():
    room = room_of(host("a"))
    room.set_claim("running", claim(1000, nodeName="a"))
    room.set_claim("waiting", claim(800))
    room.set_claim("hopeless", claim(5000))
    assert not room.fits(claim(1))
    room.set_claim("running", None)
    assert room.fits(claim(200)) and not room.fits(claim(201))


def test_no_room_appears_when_the_scheduler_chooses_another_node():
    room = room_of(host("a"), host("b"))
    for name in ("one", "two"):
        room.set_claim(name, claim(1000))
    for name, node in (("one", "b"), ("two", "a")):
        assert not room.fits(claim(1))
        room.set_claim(name, claim(1000, nodeName=node))
    assert not room.fits(claim(1))


def required(*expressions):
    terms = {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


TAINTED = {"taints": [{"key": "k", "value": "v", "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("node", "pod", "fits"),
    [
        (TAINTED, {}, False),
        (TAINTED, {"tolerations": [{"key": "k", "value": "other"}]}, False),
        (TAINTED, {"tolerations": [{"key": "k", "operator": "Exists"}]}, True),
        ({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}, {}, True),
        ({"unschedulable": True}, {}, False),
        ({"pods": 0}, {}, False),
        ({}, {"more": {"example.com/gpu": "2"}}, False),
        ({}, {"more": {BATCH_MEMORY: "1"}}, False),
        ({}, {"overhead": {"cpu": "1"}}, False),
        ({}, {"nodeName": "other"}, False),
        ({"labels": {"z": "1"}}, {"nodeSelector": {"z": "2"}}, False),
        ({"labels": {"z": "3"}}, required({"key": "z", "operator": "Gt", "values": ["2"]}), True),
        ({"labels": {"z": "3"}}, required({"key": "z", "operator": "DoesNotExist"}), False),
    ],
)
def test_a_pod_fits_only_where_the_scheduler_could_put_it(node, pod, fits):
    assert room_of(host("a", **node)).fits(claim(**pod)) is fits


def test_what_only_the_scheduler_can_judge_is_named():
    assert unjudged_need(placed(volumes=[{"emptyDir": {}}])) is None
    claimed = placed(volumes=[{"persistentVolumeClaim": {"claimName": "c"}}])
    assert unjudged_need(claimed) == "a PersistentVolumeClaim"


@pytest.mark.parametrize("seed", range(20))
def test_after_any_history_of_equal_pods_it_counts_as_arithmetic_does(seed):
    dice, room, sizes, pods = random.Random(seed), Vacancies(), {}, {}
    for _ in range(300):
        node, name = dice.choice("abc"), str(dice.randrange(12))
        if dice.random() < 0.2:
            sizes[node] = dice.choice([None, 0, 1, 3, 5])
            room.set_host(node, None if sizes[node] is None else host(node, 100 * sizes[node]))
        else:
            pods[name] = dice.choice([None, None, "", node])
            room.set_claim(name, None if pods[name] is None else claim(100, nodeName=pods[name]))
        places = list(pods.values())
        free = sum(max(0, (size or 0) - places.count(each)) for each, size in sizes.items())
        if dice.random() < 0.5:
            assert room.fits(claim(100)) is (free > places.count(""))
        assert room.taken_by("team").get("pods", 0) == len(places) - places.count(None)
