"""What the API writer does about answers that a real server rarely gives on demand."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from agent.apply.api_writer import ApiWriter
from agent.apply.audit import Audit
from agent.apply.evictor import Evictor
from agent.apply.token_bucket import TokenBucket
from agent.model.causes import OfferWithdrawn, ServiceNeedsMemory
from agent.model.node import Stored
from agent.model.plan import EvictionOrder, NodeGoal, Plan, Victim
from kube.client import ApiError
from kube.objects import Reference
from tests.unit.builders import FakeClockNode, node

DENIED = 'admission webhook "guard.example.com" denied the request: not now'
BUDGET = ApiError("budget", 429, causes=frozenset({"DisruptionBudget"}))


class ScriptedApi:
    def __init__(self, refusals=None, patch_error=None):
        self.refusals, self.patch_error = refusals or {}, patch_error
        self.evictions, self.events = [], []
        self.evicted = threading.Event()

    def merge_patch(self, path, body):
        raise self.patch_error

    def create(self, path, body):
        self.evictions.append(body)
        self.evicted.set()
        if error := self.refusals.get(body["metadata"]["name"]):
            raise error

    def evictor(self, allowance=None):
        return Evictor(self, Audit([self._hear]), allowance or TokenBucket(600))

    def _hear(self, decision):
        if decision.event == "Evicted":
            self.events.append(decision.subject.name)


def order(needed):
    victims = tuple(Victim(Reference("Pod", name, "ns", f"uid-{name}"), 7, 100) for name in "abc")
    return EvictionOrder(OfferWithdrawn(), victims, needed)


def submit(writer, goal, order):
    writer.submit(Plan(goal, evictions=(order,), may_evict=True), writes_node=True)


@pytest.mark.parametrize(
    ("refusal", "evicted"),
    [
        (None, ["a", "b"]),
        (BUDGET, ["b", "c"]),
        (ApiError("more than one PodDisruptionBudget", 500), ["b", "c"]),
        (ApiError(DENIED, 429), ["b", "c"]),
        (ApiError(DENIED, 429, retry_after_s=5), ["b", "c"]),
        (ApiError(DENIED, 404), ["b", "c"]),
        (ApiError(DENIED, 503), ["b", "c"]),
        (ApiError("not found", 404), ["b"]),
        (ApiError("Precondition failed: UID in precondition", 409), ["b"]),
    ],
)
def test_only_a_pod_that_goes_counts_as_freed(refusal, evicted):
    api = ScriptedApi({"a": refusal})
    api.evictor().carry_out(order(150), lambda: True)
    assert api.events == evicted
    options = {"gracePeriodSeconds": 7, "preconditions": {"uid": "uid-a"}}
    assert api.evictions[0]["deleteOptions"] == options


def test_a_victim_that_the_watch_still_shows_is_not_replaced_by_another():
    api = ScriptedApi()
    evictor = api.evictor()
    for _ in range(3):
        evictor.carry_out(order(100), lambda: True)
    assert len(api.evictions) == 1


def test_an_overloaded_server_is_not_asked_about_every_candidate():
    api = ScriptedApi({"a": ApiError("too many requests", 429, retry_after_s=3)})
    with pytest.raises(ApiError):
        api.evictor().carry_out(order(None), lambda: True)
    assert len(api.evictions) == 1


@pytest.mark.parametrize("status", [403, 500])
def test_a_node_that_cannot_be_tainted_does_not_hold_up_evictions(status):
    api = ScriptedApi(patch_error=ApiError("a webhook is down", status))
    nodes = SimpleNamespace(items=lambda: (), absorb=None)
    writer = ApiWriter(api, Audit(()), api.evictor(), nodes)
    writer.thread.start()
    submit(writer, replace(FakeClockNode().run(1).node, tainted=True), order(1))
    assert api.evicted.wait(30)


class StuckApi(ScriptedApi):
    """It answers neither a Node patch nor the eviction of pod `a` until the test is over."""

    def __init__(self):
        super().__init__()
        self.over, self.is_stuck, self.granted = (threading.Event() for _ in range(3))

    def merge_patch(self, path, body):
        self.is_stuck.set()
        self.over.wait()
        raise ApiError("no answer")

    def create(self, path, body):
        self.evictions.append(body["metadata"]["name"])
        if body["metadata"]["name"] == "a":
            self.is_stuck.set()
            self.over.wait()
            raise BUDGET
        self.granted.set()


@pytest.fixture
def stuck():
    api = StuckApi()
    yield api
    api.over.set()


@pytest.mark.parametrize("needs_patch", [True, False], ids=["a patch", "an ordinary eviction"])
def test_an_emergency_does_not_wait_for_an_answer_to_something_else(stuck, needs_patch):
    nodes = SimpleNamespace(items=lambda: (), absorb=None)
    writer = ApiWriter(stuck, Audit(()), stuck.evictor(), nodes)
    writer.thread.start()
    goal = NodeGoal(node(), False, Stored(), needs_patch, "reason", {})
    submit(writer, goal, order(1))
    assert stuck.is_stuck.wait(30)
    assert stuck.evictions == ([] if needs_patch else ["a"])
    submit(writer, goal, replace(order(101), is_emergency=True))
    assert stuck.granted.wait(30)
    assert stuck.evictions[-1] == "b"


def test_a_pod_whose_answer_is_pending_counts_as_going(stuck):
    evictor = stuck.evictor()
    for needed in (100, 100, 200):
        evictor.carry_out(replace(order(needed), is_emergency=True), lambda: True)
    assert sorted(stuck.evictions) == ["a", "b"]


def test_a_pod_whose_eviction_timed_out_has_its_next_turn_last(monkeypatch):
    api = ScriptedApi({"a": ApiError("timeout", 504)})
    clock = SimpleNamespace(monotonic=lambda: 10.0 * len(api.evictions))
    monkeypatch.setattr("agent.apply.evictor.time", clock)
    evictor = api.evictor()
    with pytest.raises(ApiError):
        evictor.carry_out(order(100), lambda: True)
    evictor.carry_out(order(100), lambda: True)
    assert api.events == ["b"]


class JobsApi(ScriptedApi):
    def __init__(self, refusals=None, patch_error=None):
        super().__init__(refusals, patch_error)
        self.steps = []

    def strategic_patch(self, path, body):
        self.steps.append("recount" if "finalizers" in body["metadata"] else "uncount")
        if self.patch_error:
            raise self.patch_error

    def create(self, path, body):
        self.steps.append("dry run" if "dryRun" in path else "evict")
        super().create(path, body)

    def delete(self, path, options):
        self.steps.append(f"delete {options['preconditions']['uid']}")


def of_a_job():
    victim = replace(order(1).candidates[0], spares_job=True)
    return replace(order(1), candidates=(victim,)), victim.reference


@pytest.mark.parametrize("patch_error", [None, ApiError("forbidden", 403)])
def test_a_jobs_pod_is_uncounted_first_and_not_counted_again_once_it_is_evicted(patch_error):
    (wanted, pod), api = of_a_job(), JobsApi(patch_error=patch_error)
    evictor = api.evictor()
    evictor.carry_out(wanted, lambda: True)
    evictor.recount(pod)
    assert api.steps == ["uncount", "evict"] and api.events == ["a"]


def test_a_jobs_pod_that_a_budget_keeps_is_not_uncounted_over_and_over():
    (wanted, pod), api = of_a_job(), JobsApi({"a": BUDGET})
    evictor = api.evictor()
    for _ in range(2):
        evictor.carry_out(wanted, lambda: True)
        evictor.recount(pod)
    assert api.steps[:4] == ["uncount", "evict", "recount", "dry run"]


def killed(wanted):
    victim = replace(wanted.candidates[0], is_killed=True)
    return replace(wanted, candidates=(victim,), needed=None)


def test_a_killed_pod_is_deleted_once_although_a_budget_has_just_refused_its_eviction():
    wanted, api = replace(of_a_job()[0], is_emergency=True), JobsApi({"a": BUDGET})
    evictor = api.evictor()
    for each in (wanted, killed(wanted), killed(wanted)):
        evictor.carry_out(each, lambda: True)
    assert api.steps == ["uncount", "evict", "uncount", "delete uid-a"] and api.events == ["a"]


def test_a_killed_pods_deletion_waits_for_no_slow_eviction_and_is_reported_once():
    wanted, api, answer = replace(of_a_job()[0], is_emergency=True), JobsApi(), threading.Event()
    api.create = lambda path, body: answer.wait(30)
    evictor, before = api.evictor(), set(threading.enumerate())
    for each in (wanted, killed(wanted)):
        evictor.carry_out(each, lambda: True)
    answer.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
    assert api.steps[-1] == "delete uid-a" and api.events == ["a"]


def test_an_eviction_is_policy_v1_and_needs_no_discovery():
    api = ScriptedApi()  # It has no way to answer a read.
    api.evictor().carry_out(order(1), lambda: True)
    assert [(each["apiVersion"], each["kind"]) for each in api.evictions] == [
        ("policy/v1", "Eviction")
    ]


def test_an_evictions_figures_reach_its_owner_but_no_other_pods_name_does():
    told, service = [], Reference("Pod", "db-0", "payments")
    cause = ServiceNeedsMemory(service, 300 * 2**20, 2**30, 2**29)
    needed = replace(order(100), cause=cause, resource="cpu")
    Evictor(ScriptedApi(), Audit([told.append]), TokenBucket(600)).carry_out(needed, lambda: True)
    _, evicted, details = told
    assert evicted.event_message == "Evict offline pod due to memory resource pressure"
    assert "pod payments/db-0 grows by 300Mi" in details.message
    assert details.event_message == (
        "It was evicted with 7 s of grace, to free 100m of cpu, because a pod grows by 300Mi a "
        "second: online pods may take 1024Mi more of what they request, and only 512Mi is free"
    )
