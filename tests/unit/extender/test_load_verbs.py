"""Filter and prioritize, with what is known of nodes, pods and placements."""

import asyncio
import json
import random
import time
from types import SimpleNamespace

import pytest

from extender.load import verbs
from extender.plugin_config import STRATEGIES
from extender.protocol import BadRequestError
from tests.unit.extender.load_rig import Rig, pod, stamp, steady

LOAD_STRATEGIES = [name for name in STRATEGIES if name != "Peaks"]  # That needs a power model.


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(verbs, "_LONGEST_WAIT_S", 0)
    # So that no flight is late only because the machine is slow.
    now = time.monotonic()
    monkeypatch.setattr(verbs, "time", SimpleNamespace(monotonic=lambda: now))


@pytest.mark.parametrize("strategy", LOAD_STRATEGIES)
def test_nodes_above_a_tolerance_are_dropped_with_a_reason_under_every_strategy(strategy):
    rig = Rig(strategy, calm=10, edge=80, hot=80.1)
    rig.add("full", 10, memory=95)
    assert rig.filter(pod()) == {
        "Nodes": None,
        "NodeNames": ["calm", "edge"],
        "FailedNodes": {
            "hot": "node(s) had CPU load above the tolerance of 80 percent",
            "full": "node(s) had memory load above the tolerance of 80 percent",
        },
        "Error": "",
    }


def test_without_the_node_cache_the_surviving_objects_come_back_whole():
    rig = Rig(calm=10, hot=90)
    items = [{"metadata": {"name": name}, "status": {"odd": [1, 2]}} for name in rig.names]
    body = json.dumps({"Pod": pod(), "Nodes": {"metadata": {}, "items": items}, "NodeNames": None})
    reply = json.loads(asyncio.run(rig.verbs.filter(body.encode())))
    assert (reply["Nodes"]["items"], reply["NodeNames"]) == (items[:1], None)
    assert len(json.loads(asyncio.run(rig.verbs.prioritize(body.encode())))) == 2


def test_no_nodes_are_no_error():
    rig = Rig(a=10)
    assert (rig.filter(pod(), [])["NodeNames"], rig.scores(pod(), [])) == ([], {})


def test_lower_cpu_wins_and_then_lower_memory():
    rig = Rig(busy=50)
    rig.add("calm", 20, memory=60)
    rig.add("calm-and-empty", 20, memory=30)
    assert rig.ranking(pod()) == ["calm-and-empty", "calm", "busy"]


@pytest.mark.parametrize("strategy", LOAD_STRATEGIES)
def test_a_node_without_fresh_metrics_passes_and_scores_lowest(strategy, caplog):
    rig = Rig(strategy, nearly_full=79, stale=99)
    rig.add("blind", None, None)
    rig.read("stale", 99, ago_s=301)
    names = [*rig.names, 'un"known']
    assert rig.filter(pod(), names)["NodeNames"] == names
    scores = rig.scores(pod(), names)
    assert scores.pop("nearly_full") > 0
    assert scores == {"stale": 0, "blind": 0, 'un"known': 0}
    assert rig.picture.coverage()["cpu"] == ["stale", "blind"]
    assert "no fresh cpu metrics" in caplog.text


def test_a_reading_expires_while_the_source_is_down():
    rig = Rig(hot=99)
    rig.picture.tick(time.time() + 299)
    assert rig.passing() == []
    rig.picture.tick(time.time() + 301)
    assert (rig.passing(), rig.picture.readings) == (["hot"], {})


def test_memory_is_still_judged_where_only_cpu_is_missing():
    rig = Rig()
    rig.add("n", None, memory=90)
    assert "memory" in rig.filter(pod())["FailedNodes"]["n"]


def test_a_bound_pod_counts_until_a_reading_shows_it():
    rig = Rig(n=75)
    rig.read("n", 75, ago_s=100)
    rig.bind(pod(), "n", ago_s=70)
    assert rig.passing() == []
    rig.read("n", 75, ago_s=20)
    assert rig.passing() == []
    rig.read("n", 75)
    assert rig.passing() == ["n"]


def test_after_a_restart_old_pods_are_not_new_but_a_slow_starter_is():
    rig = Rig(n=75)
    rig.bind(pod("old"), "n", ago_s=3600)
    assert rig.passing() == ["n"]
    rig.bind(pod(), "n", ago_s=200, containerStatuses=[{"name": "main", "state": {"waiting": {}}}])
    assert rig.passing() == []
    running = [{"name": "main", "state": {"running": {"startedAt": stamp(5)}}}]
    rig.bind(pod(), "n", ago_s=200, phase="Running", containerStatuses=running)
    assert rig.passing() == []
    rig.picture.store_pod("p", None)
    assert rig.passing() == ["n"]


@pytest.mark.parametrize("strategy", ["LeastLoaded", "LoadVariationRiskBalancing"])
def test_the_next_pod_does_not_follow_one_whose_binding_has_not_shown_yet(strategy):
    rig = Rig(strategy, a=20, b=25)
    rig.filter(pod("first"))
    assert rig.ranking(pod("first"))[0] == "a"
    assert rig.ranking(pod("second"))[0] == "b"
    rig.bind(pod("first"), "b")  # Other plugins outweighed the extender.
    assert rig.ranking(pod("second"))[0] == "a"


@pytest.mark.parametrize("strategy", LOAD_STRATEGIES)
@pytest.mark.parametrize("seed", range(3))
def test_no_herd_passes_the_tolerance_by_more_than_a_pod_however_late_binds_show(strategy, seed):
    dice = random.Random(seed)
    loads = {f"n{number}": dice.uniform(30, 78) for number in range(10)}
    rig, unseen = Rig(strategy, **loads), []
    for number in range(300):
        raw = pod(f"p{number}", cpu="500m")
        if passed := rig.filter(raw)["NodeNames"]:
            rig.scores(raw, passed)
            node = dice.choice(passed)  # Whatever the scores say.
            loads[node] += 5
            unseen.append((raw, node))
        while unseen and dice.random() < 0.3:
            rig.bind(*unseen.pop(dice.randrange(len(unseen))))
    assert 80 < min(loads.values()) <= max(loads.values()) <= 85


def test_a_filter_that_is_unsure_waits_for_the_watch_instead_of_refusing(monkeypatch):
    monkeypatch.setattr(verbs, "_LONGEST_WAIT_S", 60)
    rig = Rig(a=75, b=75)

    async def story():
        await rig.verbs.filter(rig.body(pod("first")))
        second = asyncio.create_task(rig.verbs.filter(rig.body(pod("second"))))
        await asyncio.sleep(0)
        assert not second.done()
        rig.bind(pod("first"), "a")
        return json.loads(await second)

    assert asyncio.run(story())["NodeNames"] == ["b"]


def test_a_placement_that_came_to_nothing_is_given_up():
    rig = Rig(n=75)
    rig.filter(pod(version="5"))
    assert "being bound" in rig.filter(pod("other"))["FailedNodes"]["n"]
    assert rig.filter(pod(version="5"))["NodeNames"] == ["n"], "a retry replaces the first try"

    def refused(version, message):
        condition = {"type": "PodScheduled", "status": "False", "message": message}
        return {**pod(version=version), "status": {"conditions": [condition]}}

    rig.see(refused("5", "before this try"))
    assert rig.passing() == []
    rig.filter(refused("5", "before this try"))
    rig.see(refused("6", "before this try"))
    assert rig.passing() == [], "only a label has changed"
    rig.see(refused("7", "anew"))
    assert rig.passing() == ["n"]

    rig.filter(pod())
    rig.picture.flights.expire(time.monotonic() + 6)
    assert rig.passing() == ["n"]


def test_a_long_queue_of_binds_is_not_given_up_while_it_moves():
    flights = (rig := Rig(n=0)).picture.flights
    for name in ("stuck", "a", "b", "c"):
        rig.filter(pod(name))
    now = verbs.time.monotonic()
    flights.land("a", now + 4)
    flights.expire(now + 8)
    assert len(flights) == 2
    flights.expire(now + 10)
    assert len(flights) == 0


def test_a_pod_that_is_slow_to_bind_keeps_others_off_its_best_nodes_alone():
    rig = Rig(a=10, b=15, c=15)
    rig.filter(big := pod("big", cpu="7500m"))
    rig.scores(big)
    assert rig.passing() == []
    assert rig.picture.flights.expire(verbs.time.monotonic() + 1.5)
    assert rig.passing() == ["b", "c"]
    rig.bind(big, "b")
    assert rig.passing() == ["a", "c"]


@pytest.mark.parametrize("load", [None, 70])
def test_a_burst_does_not_fall_on_the_one_bad_node_that_is_sure_to_pass(monkeypatch, load):
    monkeypatch.setattr(verbs, "_LONGEST_WAIT_S", 60)
    rig = Rig(a=75, b=75, c=75)
    rig.add("bad", load, load, size=(10**7, 10**15))

    async def story():
        await rig.verbs.filter(rig.body(pod("first")))
        second = asyncio.create_task(rig.verbs.filter(rig.body(pod("second"))))
        await asyncio.sleep(0)
        rig.bind(pod("first"), "a")
        return json.loads(await second)

    assert asyncio.run(story())["NodeNames"] == ["b", "c", "bad"]


def test_an_absurd_pod_leaves_no_error_behind():
    rig = Rig("TargetLoadPacking", n=10)
    giant = pod("giant")
    giant["spec"]["containers"][0]["resources"]["limits"] = {"cpu": "9e15"}
    rig.bind(pod(cpu="300m"), "n")
    rig.bind(
        giant,
        "n",
        phase="Running",
        containerStatuses=[{"state": {"running": {"startedAt": "0000-01-01T00:00:00Z"}}}],
    )
    for uid in ("giant", "p"):
        rig.picture.store_pod(uid, None)
    assert not rig.picture.table.placed.any()


def colocated(rig, name, total, online, room):
    fields = {"online_cpu": steady(online), "online_memory": steady(10)}
    rig.add(name, total, cpu_room=room, memory_room=40, **fields)


def test_batch_work_turns_batch_pods_away_but_no_online_pod():
    rig = Rig()
    colocated(rig, "full-of-batch", total=95, online=10, room=-15)
    colocated(rig, "serving", total=50, online=50, room=20)
    rig.bind(pod("job", cpu="8", level="BE"), "full-of-batch")
    assert rig.passing() == rig.ranking(pod()) == ["full-of-batch", "serving"]
    assert rig.passing(pod(level="BE")) == ["serving"]


def test_without_an_agent_a_new_batch_pod_counts_for_everyone():
    rig = Rig(n=75)
    rig.bind(pod(level="BE", **{"kubernetes.io/batch-cpu": "1000"}), "n")
    assert rig.passing() == []


@pytest.mark.parametrize("strategy", ["LeastLoaded", "TargetLoadPacking"])
def test_a_batch_pod_goes_where_it_is_least_likely_to_be_evicted(strategy):
    rig = Rig(strategy, no_agent=5)
    colocated(rig, "idle-but-spiky", total=10, online=10, room=12)
    colocated(rig, "steady", total=40, online=40, room=35)
    assert rig.ranking(pod(level="BE")) == ["steady", "idle-but-spiky", "no_agent"]
    rig.bind(pod("job", cpu="3", level="BE"), "steady")
    assert rig.ranking(pod(level="BE"))[0] == "idle-but-spiky"


def test_a_huge_virtual_node_overflows_nothing():
    rig = Rig(real=30)
    rig.add("virtual", 0, 0, size=(2**63 - 1, 2**63 - 1))
    rig.bind(pod("giant", cpu="1000000", memory="1Ei"), "virtual")
    assert rig.ranking(pod()) == ["virtual", "real"]
    assert rig.passing() == ["real", "virtual"]


def test_a_node_that_goes_leaves_nothing_to_the_next_in_its_row():
    rig = Rig(gone=90)
    rig.bind(pod(cpu="9"), "gone")
    row = rig.picture.table.row_of("gone")
    rig.picture.store_node("gone", None)
    rig.picture.store_pod("p", None)
    rig.names = []
    rig.add("next", 75)
    assert rig.picture.table.row_of("next") == row
    assert (rig.passing(), list(rig.scores(pod()))) == (["next"], ["next"])


def test_the_table_grows_without_losing_a_node():
    rig = Rig(**{f"n{number}": 70 + number % 20 for number in range(150)})
    assert rig.passing() == [f"n{number}" for number in range(150) if number % 20 <= 10]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "cannot read"),
        (b"[]", "Expected `object`"),
        (b'{"Pod": {"metadata": {"name": "\xff"}}, "NodeNames": []}', "cannot read"),
        (b'{"NodeNames": []}', "no Pod"),
        (b'{"Pod": {}}', "neither NodeNames nor Nodes"),
        (b'{"Pod": {}, "NodeNames": [1]}', r"\$.NodeNames\[0\]"),
        (b'{"Pod": {}, "Nodes": {"items": [{}]}}', "metadata"),
        (b'{"Pod": {"x": %s}}' % (b"[" * 10**5 + b"]" * 10**5), "nested too deeply"),
        (json.dumps({"Pod": {}, "NodeNames": ["n"] * 100_001}).encode(), "limit of 100000"),
        (json.dumps({"Pod": pod(cpu="lots"), "NodeNames": []}).encode(), "bad quantity"),
        (json.dumps({"Pod": pod(cpu="NaN"), "NodeNames": []}).encode(), "bad quantity"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_malformed_request_names_its_fault(body, cause):
    rig = Rig()
    for verb in (rig.verbs.filter, rig.verbs.prioritize):
        with pytest.raises(BadRequestError, match=cause):
            asyncio.run(verb(body))


def tied_to(*nodes, operator="In"):
    fields = ({"key": "metadata.name", "operator": operator, "values": [node]} for node in nodes)
    terms = {"nodeSelectorTerms": [{"matchFields": [each]} for each in fields]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    return {"spec": {"affinity": {"nodeAffinity": required}}}


@pytest.mark.parametrize(
    ("fields", "passing"),
    [
        ({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}, ["a", "b"]),
        ({"metadata": {"ownerReferences": [{"kind": "ReplicaSet"}]}}, []),
        ({"spec": {"priority": 2_000_000_000}}, ["a", "b"]),
        ({"spec": {"priority": 1_000_000_000}}, []),
        (tied_to("a"), ["a", "b"]),  # The scheduler offers only a.
        (tied_to("a", "b"), []),
        (tied_to("c", operator="NotIn"), []),
        ({"status": {"nominatedNodeName": "b"}}, ["b"]),
        ({"status": {"nominatedNodeName": "gone"}}, []),
    ],
)
def test_hot_nodes_take_only_essential_pods_and_those_nominated_there(fields, passing):
    reply = Rig(a=95, b=95).filter(fields)
    assert reply["NodeNames"] == passing
    assert reply["FailedNodes"].keys() == {"a", "b"} - set(passing)
