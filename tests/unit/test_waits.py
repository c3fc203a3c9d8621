"""Measuring waits from the counters of threads, and the ledger's side of taken cores."""

from types import SimpleNamespace

import pytest

from agent.apply.cgroup_diff import reconcile
from agent.model.entry import Entry
from agent.model.plan import PodPlan, Setting
from agent.observe.waits import WaitMeter
from agent.store.ledger import Ledger
from cgroups import host, threads
from cgroups.knobs import Knob
from cgroups.model import Group
from cgroups.threads import Times
from tests.unit.builders import groups

MS = 10**6


class Counters:
    """Each pod's threads run and wait so many milliseconds a second."""

    def __init__(self, monkeypatch, pods, throttled_ms=0, others_ms=1000):
        self.now, self.reads, self.pods, self.meter = 0, 0, pods, WaitMeter("")
        self.others_throttled = {}
        rates = {thread: each for pod in pods.values() for thread, each in pod.items()}
        used_ms = {uid: sum(each[0] for each in pod.values()) for uid, pod in pods.items()}

        def times(thread):
            self.reads += 1
            return Times(*(each * MS * self.now for each in rates[thread]))

        monkeypatch.setattr(threads, "times", times)
        monkeypatch.setattr(
            threads,
            "beneath",
            lambda path, _: pods.get(path.removeprefix("/").removesuffix("/main"), ()),
        )
        busy_ms = sum(used_ms.values()) + others_ms
        monkeypatch.setattr(host, "busy_cpu_time_ns", lambda _: busy_ms * MS * self.now)
        files = SimpleNamespace(
            cpu_time_ns=lambda uid: used_ms[uid] * MS * self.now,
            throttled_ns=lambda _: {"main": throttled_ms * MS * self.now, **self.others_throttled},
        )
        layout = SimpleNamespace(mounts={"cpu": ""}, version=2)
        self.tree = SimpleNamespace(files=files, layout=layout)

    def rounds(self, count, first=()):
        for _ in range(count):
            self.now, self.reads = self.now + 5, 0
            self.meter.measure(self.now, self.tree, {uid: uid for uid in self.pods}, first)
            assert self.reads <= 320
        return {uid: round(each.percent) for uid, each in self.meter.waits.pods.items()}


@pytest.mark.parametrize(
    ("rates", "circumstances", "percent"),
    [
        ({1: (300, 100), 2: (100, 0)}, {}, 20),
        ({1: (100, 900), 2: (100, 900)}, {"throttled_ms": 1800}, 0),
        ({1: (100, 700)}, {"throttled_ms": 300}, 50),
        ({1: (100, 900)}, {"throttled_ms": 880}, 2),
        (dict.fromkeys(range(1, 5), (500, 500)), {"others_ms": 0}, 0),
    ],
    ids=["plain", "its quota", "its quota and others", "2 ms after each period", "its own threads"],
)
def test_only_the_wait_that_others_cause_counts(monkeypatch, rates, circumstances, percent):
    assert Counters(monkeypatch, {"web": rates}, **circumstances).rounds(2) == {"web": percent}


def test_microseconds_before_each_very_short_turn_are_no_long_wait(monkeypatch):
    turns = 500 / MS  # A second. The counters are multiplied by a million.
    assert Counters(monkeypatch, {"web": {1: (25, 5, turns)}}).rounds(2) == {"web": 1}
    assert Counters(monkeypatch, {"web": {1: (25, 100, turns)}}).rounds(2) == {"web": 20}


def test_a_container_that_ends_does_not_turn_anothers_quota_into_a_wait(monkeypatch):
    counters = Counters(monkeypatch, {"web": {1: (100, 900)}}, throttled_ms=900)
    counters.others_throttled = {"sidecar": 3000 * MS}
    counters.rounds(1)
    counters.others_throttled = {}
    assert counters.rounds(1) == {"web": 0}


def test_a_sidecars_quota_hides_no_wait_of_another_container(monkeypatch):
    counters = Counters(monkeypatch, {"web": {1: (300, 200)}})
    counters.others_throttled = {"sidecar": 0}
    counters.rounds(1)
    counters.others_throttled = {"sidecar": 2000 * MS}
    assert counters.rounds(1) == {"web": 40}


def test_the_busy_threads_among_thousands_are_found_and_then_no_others_are_read(monkeypatch):
    rates = dict.fromkeys(range(1, 5001), (0, 0)) | {77: (300, 100), 4321: (300, 300)}
    counters = Counters(monkeypatch, {"web": rates})
    assert counters.rounds(80) == {"web": 40} and counters.reads <= 24


def test_pods_take_turns_but_a_suspect_is_read_in_every_round(monkeypatch):
    pods = {f"p{n}": dict.fromkeys(range(n * 20, n * 20 + 20), (9, 1)) for n in range(1, 111)}
    counters = Counters(monkeypatch, pods)
    assert counters.rounds(36, first=["p7"]) == dict.fromkeys(pods, 10)
    assert counters.meter.waits.pods["p7"].since == counters.now - 5


def container_on(cpus):
    return groups(Group("main", "main", 100_000, {Knob.CPUS: cpus}))


def test_no_cpu_is_added_and_cores_that_became_exclusive_are_not_given_back():
    plan = PodPlan({("main", Knob.CPUS): Setting(0b11110, "", 0b11111)})
    (write,), entries = reconcile(container_on(0b01111), plan, {})
    assert write.value == 0b01110
    assert reconcile(container_on(0b00001), plan, {}) == ([], {})

    narrowed = container_on(write.value)
    assert [w.value for w in reconcile(narrowed, PodPlan({}), entries, 0b11111)[0]] == [0b01111]
    assert reconcile(narrowed, PodPlan({}), entries, 0b01110) == ([], {})


def test_taken_cores_and_yielding_threads_outlast_a_restart(tmp_path):
    entries = {"": {Knob.CPUS: Entry(-1, (2**191,)), Knob.QUOTA: Entry(-1, (1000,))}}
    ledger = Ledger(tmp_path, "boot")
    ledger.update_pods({"ab": entries})
    ledger.set_yielding(frozenset({"ab"}))
    again = Ledger(tmp_path, "boot")
    assert (again.pod_entries("ab"), again.yielding()) == (entries, {"ab"})
    again.update_pods({"ab": {}})
    assert Ledger(tmp_path, "boot").pods() == {}
