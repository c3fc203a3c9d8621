"""The agent's /load, over the real policies. The node has 8 cores and 16 GiB."""

import json
from dataclasses import replace

import pytest
import urllib3

from agent.model.snapshot import Snapshot, Usage
from agent.serve.load import LoadMeter
from agent.serve.metrics import Metrics
from agent.serve.routes import Routes
from tests.unit.builders import GIB, TAINT, FakeClockNode, batch_pod, config, node

HIGH_CPU, HIGH_MEMORY = 8000 * 80 // 100, 16 * GIB * 60 // 100


class Metered(FakeClockNode):
    def __init__(self, **fields):
        super().__init__(**{"pods": [batch_pod("job")], **fields})
        self.meter = LoadMeter("n")

    def use(self, seconds, online=1000, batch=3000, online_gib=2, batch_gib=4, pod_memory=True):
        total = {"cpu": online + batch, "memory": (online_gib + batch_gib) * GIB}
        job = {"cpu": batch, **({"memory": batch_gib * GIB} if pod_memory else {})}
        for _ in range(seconds):
            self.measure(Usage(self.now, total, {"job": job}, has_pod_memory=pod_memory))
        return self.load()

    def measure(self, usage):
        snapshot = Snapshot(self.now, self.view, tuple(self.pods), usage)
        self.decide(snapshot)
        self.meter.observe(self.insight(snapshot))

    def load(self):
        return json.loads(self.meter.answer(self.now))


def test_online_use_and_room():
    assert Metered().use(5) == {
        "version": 1,
        "node": "n",
        "age_s": 1,
        "cpu": {"total": 4000, "online": 1000, "room": HIGH_CPU - 4000},
        "memory": {"total": 6 * GIB, "online": 2 * GIB, "room": HIGH_MEMORY - 6 * GIB},
    }


def test_a_spike_of_one_second_hardly_counts():
    metered = Metered()
    metered.use(40)
    assert metered.use(1, online=4000)["cpu"]["online"] == 1100
    assert metered.use(30)["cpu"]["online"] == 1000


def test_room_is_kept_for_an_earlier_peak():
    metered = Metered()
    metered.use(20, online_gib=5)
    memory = metered.use(60)["memory"]
    assert (memory["online"], memory["room"]) == (2 * GIB, HIGH_MEMORY - 9 * GIB)


def test_online_memory_holds_between_samples_but_not_for_ever():
    metered = Metered()
    metered.use(1)
    assert metered.use(9, pod_memory=False)["memory"]["online"] == 2 * GIB
    assert metered.use(40, pod_memory=False)["memory"]["online"] == 6 * GIB


def test_memory_that_cannot_be_evicted_is_online():
    metered = Metered(pods=[replace(batch_pod("job"), protected=True)])
    assert metered.use(3)["memory"]["online"] == 6 * GIB


@pytest.mark.parametrize(
    ("fields", "online_cpu"),
    [
        ({"configuration": config(modeConfig={"pause": True})}, 4000),
        ({"configuration": config(modeConfig={"dryRun": True})}, 4000),
        ({"view": node(labels={})}, 4000),
        ({"view": node(labels={"volcano.sh/colocation": "true"})}, 1000),
    ],
)
def test_batch_work_gives_way_only_where_it_does(fields, online_cpu):
    load = Metered(**fields).use(3)
    assert load["cpu"] == {"total": 4000, "online": online_cpu, "room": None}
    assert load["memory"] == {"total": 6 * GIB, "online": 6 * GIB, "room": None}


def test_a_tainted_node_has_no_room():
    load = Metered(view=node(taints=[TAINT])).use(3)
    assert load["cpu"]["room"] < 0 and load["memory"]["room"] < 0


def test_after_the_hold_the_room_is_what_the_cap_leaves():
    metered = Metered(view=node(annotations={"pumice.io/state": '{"pressure": ["memory"]}'}))
    load = metered.use(3, batch_gib=0, online_gib=6)
    assert load["memory"]["room"] == 16 * GIB * 17 // 100
    assert load["cpu"]["room"] == HIGH_CPU - 4000


def test_throttled_batch_work_is_not_evicted_for_filling_the_node():
    assert Metered().use(3, batch=6000)["cpu"]["room"] == HIGH_CPU - 7000
    throttling = config(cpuThrottlingConfig={"enable": True})
    assert Metered(configuration=throttling).use(3, batch=6000)["cpu"]["room"] == 0
    assert Metered(configuration=throttling).use(3, 7000, 100)["cpu"]["room"] == HIGH_CPU - 7000


def test_what_is_not_measured_is_null_or_old():
    metered = Metered()
    metered.use(3)
    metered.measure(Usage(metered.now, {"cpu": 4000}))
    for _ in range(99):
        metered.measure(None)
    load = metered.load()
    assert (load["age_s"], load["cpu"]["total"]) == (100, 4000)
    assert load["memory"] == {"total": None, "online": None, "room": None}


def test_the_route():
    metered = Metered()
    registry, load = Metrics("n").registry, lambda: metered.meter.answer(metered.now)
    thread, port = Routes(lambda: None, registry, lambda: None, load).listen("127.0.0.1", 0)
    thread.start()
    url = f"http://127.0.0.1:{port}/load"
    assert urllib3.request("GET", url, retries=False).status == 503
    expected = metered.use(1)
    assert urllib3.request("GET", url, retries=False).json() == expected
