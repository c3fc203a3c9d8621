"""Policies, rules, verbs and labels, with a source that is fed by hand."""

import asyncio
import json
import time
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.metrics import Metrics
from extender.sources.model import SourceError
from extender.telemetry import verdicts
from extender.telemetry.collector import Collector
from extender.telemetry.columns import Column
from extender.telemetry.custom_metrics import quantity
from extender.telemetry.labeller import Labeller
from extender.telemetry.ownership import ANNOTATION, NodeLabels, mend
from extender.telemetry.policy import LABEL_PREFIX, TasPolicy, policy_of
from extender.telemetry.status import status_of
from extender.telemetry.verbs import TelemetryVerbs
from extender.telemetry.writes import Writes
from kube.client import ApiError
from lab.telemetry import policy, rule
from tests.unit.extender.test_source_choice import facts

CASES = json.loads(Path(__file__).with_name("vectors.json").read_text())["cases"]
MAX_AGE_S = 300


def vectors(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    assert cases
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["id"])


def parsed(raw):
    return policy_of(msgspec.json.decode(json.dumps(raw), type=TasPolicy))


class Rig:
    """`values` has, by metric, a quantity for each node, or the source's error."""

    def __init__(self, *policies, nodes=None, **values):
        self.policies, self.values, self.refused = list(policies), values, []
        self.nodes = nodes or sorted({node for each in values.values() for node in each})
        self.collector = Collector(self, 1, lambda: facts(*self.nodes), lambda: None)
        self.verbs = TelemetryVerbs(lambda: self.verdicts, Metrics(), self.refused.append)
        self.sync()

    def read(self, metrics, roster):
        for name in metrics:
            if isinstance(found := self.values.get(name, {}), SourceError):
                raise found
            values = [(roster.rows[n], quantity(str(v)), time.time()) for n, v in found.items()]
            yield name, Column.of(roster, [values])

    def sync(self, later_s=0, reads=True):
        policies = verdicts.admitted(map(parsed, self.policies))
        self.collector.want({name for each in policies for name in each.metrics})
        if reads:
            self.collector.collect()
        oldest = time.time() + later_s - MAX_AGE_S
        self.verdicts = verdicts.judge(policies, self.collector.readout, oldest)

    def ask(self, verb, name="p", **fields):
        labels = {"telemetry-policy": name} if name else {}
        pod = {"metadata": {"uid": "u", "namespace": "default", "labels": labels}}
        body = json.dumps({"Pod": pod, **(fields or {"NodeNames": self.nodes})}).encode()
        return json.loads(asyncio.run(getattr(self.verbs, verb)(body)))

    def failed(self):
        return set(self.ask("filter")["FailedNodes"])

    def scores(self, **fields):
        return {each["Host"]: each["Score"] for each in self.ask("prioritize", **fields)}

    def labels(self, node):
        row = self.verdicts.roster.rows[node]
        found = [label for label, nodes in self.verdicts.labels.items() if nodes[row]]
        assert len(found) == len(dict(found))
        return dict(found)

    def status(self, name="p"):
        found = self.verdicts.by_policy[f"default/{name}"].policy
        return status_of(found, self.verdicts.metric_states)


def on_one_node(case):
    return {name: {"n": value} for name, value in case["input"]["node_metrics"].items()}


@vectors("tas_match")
def test_match_vectors(case):
    strategy = {k: v for k, v in case["input"].items() if v and k != "node_metrics"}
    rig = Rig(policy("p", dontschedule=strategy, deschedule=strategy), **on_one_node(case))
    expected = ({"n"}, {"p": "violating"}) if case["expected"]["matches"] else (set(), {})
    assert (rig.failed(), rig.labels("n")) == expected


@vectors("tas_rank")
def test_rank_vectors(case):
    rules = [rule("m", case["input"]["operator"]), rule("ignored")]
    scores = Rig(policy("p", scheduleonmetric=rules), m=case["input"]["metric_by_node"]).scores()
    found = {"scores": scores, "order": sorted(scores, key=scores.get, reverse=True)}
    assert {key: found[key] for key in case["expected"]} == case["expected"]


@vectors("tas_labeling")
def test_labeling_vectors(case):
    rig = Rig(policy("p", labeling=case["input"]["rules"]), **on_one_node(case))
    assert rig.labels("n") == case["expected"]["node_labels"]


@pytest.mark.parametrize(
    ("text", "target", "operator"),
    [
        ("1500m", 1, "GreaterThan"),
        ("1500m", 2, "LessThan"),
        ("2000m", 2, "Equals"),
        ("-1500m", -1, "LessThan"),
        ("-1500m", -2, "GreaterThan"),
        ("-1n", 0, "LessThan"),
        ("1Ki", 1024, "Equals"),
        ("1e3", 1000, "Equals"),
        (2**53 + 1, 2**53, "GreaterThan"),
        (f"{10**15}.001", 10**15, "GreaterThan"),
        (2**63 - 1, 2**63 - 1, "Equals"),
        (-(2**63), -(2**63), "Equals"),
        (1 - 2**63, 1 - 2**63, "Equals"),
        ("1e999", 2**63 - 1, "GreaterThan"),
        ("-1e30", -(2**63), "LessThan"),
    ],
)
def test_quantities_are_exact(text, target, operator):
    def holds(each):
        return Rig(policy("p", dontschedule=[rule("m", each, target)]), m={"n": text}).failed()

    assert list(filter(holds, ("LessThan", "Equals", "GreaterThan"))) == [operator]


@pytest.mark.parametrize("text", ["", "NaN", "Infinity", "1.2.3", "1Zi", "1e99999999", "9" * 5000])
def test_what_is_no_quantity(text):
    assert quantity(text) is None


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(-9000, 9000), min_size=2, max_size=60), st.booleans())
def test_scores_go_by_rank_among_the_candidates(thousandths, descending):
    values = {f"n{number}": value // 300 * 300 for number, value in enumerate(thousandths)}
    rules = [rule("m", "GreaterThan" if descending else "LessThan")]
    quantities = {name: f"{value}m" for name, value in values.items()}
    rig = Rig(policy("p", scheduleonmetric=rules), nodes=[*values, "bare"], m=quantities)
    del values["n0"]
    order = sorted({*values.values()}, reverse=descending)
    expected = {n: max(0, 10 - order.index(v)) for n, v in values.items()}
    assert rig.scores(NodeNames=[*values, "bare", 'un"known']) == expected


def test_equals_ranks_all_alike_and_no_strategy_passes_all():
    rig = Rig(policy("p", scheduleonmetric=[rule("m", "Equals", 1)]), m={"a": 1, "b": 2})
    assert (rig.scores(), rig.failed()) == ({"a": 10, "b": 10}, set())
    rig = Rig(policy("p", dontschedule={"logicalOperator": "allOf", "rules": []}), nodes=["a"])
    assert (rig.scores(), rig.failed()) == ({}, set())


def test_whole_nodes_come_back_and_a_full_refusal_ends_the_placement():
    rig = Rig(policy("p", dontschedule=[rule("m")]), m={"a": 1, "b": 0})
    a, b = ({"metadata": {"name": name}, "spec": {"x": 1}} for name in "ab")
    reply = rig.ask("filter", Nodes={"items": [a, b]})
    assert (reply["Nodes"]["items"], rig.refused) == ([b], [])
    assert reply["FailedNodes"] == {"a": "Node violates policy p"}
    assert (rig.ask("filter", NodeNames=["a"])["NodeNames"], rig.refused) == ([], ["u"])


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("", "the pod has no label telemetry-policy"),
        ("elsewhere", "the TASPolicy default/elsewhere does not exist"),
        ("big", "the TASPolicy default/big is not in force: dontschedule has more than the limit"),
        ("new", "the metrics of TASPolicy default/new are not read yet"),
    ],
)
def test_without_a_policy_all_nodes_pass_with_a_reason(name, verdict):
    rules = [rule("m")]
    rig = Rig(policy("elsewhere", "other", dontschedule=rules), m={"a": 1})
    rig.policies += [
        policy("big", dontschedule=rules * 65),
        policy("new", dontschedule=[rule("x")]),
    ]
    rig.sync(reads=False)
    reply = rig.ask("filter", name)
    assert reply["Error"].startswith(verdict)
    assert (reply["NodeNames"], rig.ask("prioritize", name), rig.status("new")) == (["a"], [], None)


@pytest.mark.parametrize(("answer", "phrase"), [({}, "no fresh"), (SourceError("x"), "cannot be")])
def test_values_outlast_a_bad_read_until_they_expire(answer, phrase):
    rig = Rig(policy("p", dontschedule=[rule("m")], deschedule=[rule("m")]), m={"b": 1})
    rig.values["m"], rig.nodes = answer, ["a", "b"]
    rig.sync(MAX_AGE_S - 10)
    assert (rig.failed(), rig.status().compliance) == ({"b"}, "Ok")
    rig.sync(MAX_AGE_S + 1)
    assert (rig.failed(), rig.labels("b"), rig.verdicts.undecided) == (set(), {}, set())
    assert phrase in rig.status().message


def test_labels_are_undecided_until_the_source_answers_or_they_would_have_expired():
    rules = [rule("m", "GreaterThan", 0, "k=v")]
    rig = Rig(policy("p", deschedule=rules, labeling=rules), nodes=["a"], m=SourceError("down"))
    assert rig.verdicts.undecided == {("p", "violating"), (f"{LABEL_PREFIX}p/k", "v")}
    rig.sync(MAX_AGE_S + 1)
    assert not rig.verdicts.undecided


def test_of_several_values_for_a_node_the_largest_counts():
    roster = Rig(nodes=["a", "b"]).verdicts.roster
    column = Column.of(roster, [[(1, 3.5, 1), (2, -1, 1)], [(1, 3.25, 1), (0, 9, 1)]])
    assert column.numbers.tolist() == [0, 3.5, -1]
    assert column.known.tolist() == [False, True, True]


def test_between_namesakes_the_older_wins_in_any_order():
    old = policy("p", "z", labeling=[rule("m", "GreaterThan", 1, "k=old")])
    new = policy("p", "a", labeling=[rule("m", "GreaterThan", 0, "k=new")])
    old["metadata"]["creationTimestamp"], new["metadata"]["creationTimestamp"] = "2020", "2021"
    for policies in ((old, new), (new, old)):
        rig = Rig(*policies, m={"a": 2, "b": 1})
        assert [list(rig.labels(node).values()) for node in "ab"] == [["old"], ["new"]]


@pytest.mark.parametrize("text", ["a/b=c", "k", "=v", "k=v=w", "k=v\n", "-k=v", "k" * 64 + "=v"])
def test_a_bad_label_is_reported_and_the_others_hold(text):
    rig = Rig(policy("p", labeling=[rule("m", "GreaterThan", 0, text, "ok=1")]), m={"a": 1})
    assert rig.labels("a") == {f"{LABEL_PREFIX}p/ok": "1"}
    assert rig.status().compliance == "Invalid"
    assert "is not a valid label" in rig.status().message


def test_a_name_that_is_no_label_still_filters():
    name, rules = "p" * 240, [rule("m", "GreaterThan", 0, "k=v")]
    rig = Rig(policy(name, dontschedule=rules, deschedule=rules, labeling=rules, x=[]), m={"a": 1})
    assert (rig.labels("a"), rig.ask("filter", name)["NodeNames"]) == ({}, [])
    for part in ("deschedule needs", "labeling needs", "the strategy 'x' is none of"):
        assert part in rig.status(name).message


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([rule("../secrets")], "the metricname '../secrets' is not"),
        ([rule("m", "Near")], "cannot be read"),
        ([rule("m", "Equals", 2**63)], "cannot be read"),
        ([rule("m", "Equals", 0, *(f"k{n}=v" for n in range(65)))], "limit of 64 labels"),
        ([rule("m", "Equals", 0, "k" * 2**17)], "limit of 128 KiB"),
    ],
)
def test_refusals(rules, cause):
    found = parsed(policy("p", labeling=rules))
    assert cause in found.refusal
    assert not found.metrics


def test_a_newcomer_over_the_clusters_limit_displaces_nobody():
    many = [policy(f"p{n}", dontschedule=[rule(f"m{n}-{m}") for m in range(64)]) for n in range(5)]
    found = verdicts.admitted(map(parsed, [*many, policy("q", dontschedule=[rule("m0-0")])]))
    assert [each.name for each in found if each.refusal] == ["p4"]
    assert "limit of 256 metrics" in found[4].refusal


def record(*keys):
    return json.dumps({"version": 1, "labels": list(keys)}, separators=(",", ":"))


V = "violating"


@pytest.mark.parametrize(
    ("labels", "recorded", "wanted", "changes", "recorded_after"),
    [
        ({}, None, {"p": V}, {"p": V}, record("p")),
        ({"p": V}, None, {"p": V}, {}, record("p")),
        (
            {"p": V, f"{LABEL_PREFIX}p/k": "v"},
            None,
            {},
            {"p": None, f"{LABEL_PREFIX}p/k": None},
            None,
        ),
        ({"gone": V, "theirs": V}, record("gone"), {}, {"gone": None}, None),
        ({"p": "taken"}, record("p"), {"p": V}, {}, None),
        ({"waits": V}, None, {}, {}, record("waits")),
        ({"theirs": V}, "{broken", {}, {}, None),
    ],
)
def test_only_our_labels_change(labels, recorded, wanted, changes, recorded_after):
    def patch_for(labels, recorded):
        node = NodeLabels("n", "7", labels, recorded)
        return mend(node, wanted, {("waits", V)}, {"p", "waits"})[0]

    annotations = {ANNOTATION: recorded_after}
    expected = {"resourceVersion": "7", "annotations": annotations, "labels": changes}
    assert patch_for(labels, recorded) == {"metadata": expected}
    after = {key: value for key, value in (labels | changes).items() if value is not None}
    assert patch_for(after, recorded_after) is None


def test_a_label_set_by_hand_under_no_policys_name_stays():
    by_hand = {"telemetry.aware.scheduling.manual/gas-disable-card0": "true"}
    assert mend(NodeLabels("n", "1", by_hand, None), {}, (), {"p"}) == (None, set())
    patch, _ = mend(NodeLabels("n", "1", by_hand, None), {}, (), {"manual"})
    assert patch["metadata"]["labels"] == dict.fromkeys(by_hand)


def test_nodes_that_cannot_be_written_do_not_hold_up_the_others():
    class Api:
        def merge_patch(self, path, _):
            if path.rpartition("/")[2] < "n07":
                raise ApiError("denied", 403)
            written.append(path)
            return b"{}"

    written, values = [], {f"n{number:02}": 1 for number in range(20)}
    rig = Rig(policy("p", deschedule=[rule("m")]), m=values)
    writes = Writes(Api(), "labels", lambda: True, Metrics().counter("writes", "", "a", "b"))
    labeller = Labeller(writes, lambda: None)
    for name in values:
        labeller.store(name, NodeLabels(name, "1", {}, None))
    for _ in range(3):
        writes.begin_step()
        assert labeller.step(rig.verdicts)
        assert writes.failures == 5
    assert len(written) == len(set(written)) == 13


def test_an_essential_pod_is_held_back_only_by_a_policy_that_it_names():
    rig = Rig(policy("p", dontschedule=[rule("m")]), m={"a": 1, "b": 0})
    critical = {"spec": {"priorityClassName": "system-node-critical"}}
    named = {**critical, "metadata": {"labels": {"telemetry-policy": "p"}}}
    victims = {name: {"Pods": [{"UID": name}], "NumPDBViolations": 1} for name in "ab"}
    for pod, nodes in ((critical, ["a", "b"]), (named, ["b"])):
        reply = rig.ask("filter", Pod=pod, NodeNames=["a", "b"])
        assert (reply["NodeNames"], reply["Error"]) == (nodes, "")
        reply = rig.ask("preempt", Pod=pod, NodeNameToMetaVictims=victims)
        assert reply["NodeNameToMetaVictims"] == {name: victims[name] for name in nodes}
