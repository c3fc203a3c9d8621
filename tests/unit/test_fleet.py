"""What `pumice fleet` and `why` make of the agents' answers, and who gets which answer."""

import io
import json
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from rich.console import Console

from agent.model.summary import Requests, Share, Summary, Taint
from agent.serve.gate import Gate
from ctl.cli import main
from ctl.fleet import view
from ctl.fleet.survey import survey
from ctl.remote.agents import NOT_ASKED, Agents
from ctl.why import conversion
from kube.client import ApiError
from kube.names import DEFAULT_BATCH_NAMES
from tests.unit.builders import GIB, OPTED_IN, TAINT, container

CALM = Summary(
    version=1,
    node="",
    age_seconds=0.4,
    mode="active",
    policy="fill",
    config_valid=True,
    cpu=Share(96_000, 91_000, 30_000, True, 64_000, 61_500),
    memory=Share(768 * GIB, 600 * GIB, 300 * GIB, True, 350 * GIB, 320 * GIB),
    taint=None,
    recent_evictions=0,
    waiting={},
    cpus_taken=0,
    memory_short=False,
    namespaces={"reports": Requests(3, 61_500, 320 * GIB)},
)


class CannedApi:
    """Each node's agent gives a summary, some bytes or an error. An event makes it wait."""

    def __init__(self, answers=None, objects=None):
        self.answers, self.objects = answers or {}, objects or {}

    def get(self, path):
        if (found := self.objects.get(path.rpartition("/")[2])) is None:
            raise ApiError("HTTP 404", 404)
        return json.dumps(found).encode()

    def get_compressed(self, path, query):
        kind = "agents" if "volcano-system" in path else path.rpartition("/")[2]
        made = {
            "nodes": [{"metadata": {"name": n, "labels": OPTED_IN}} for n in self.answers],
            "agents": [
                {
                    "metadata": {"name": name},
                    "spec": {"nodeName": name, "containers": [{}]},
                    "status": {"conditions": [{"type": "Ready", "status": "True"}]},
                }
                for name in self.answers
            ],
        }
        if isinstance(items := (made | self.objects).get(kind, []), Exception):
            raise items
        return json.dumps({"items": items}).encode()

    def get_at_most(self, path, *_):
        name = urlsplit(f"//{path.split('/')[-3]}").hostname
        if isinstance(answer := self.answers[name], threading.Event):
            answer.wait()
            return b""
        if isinstance(answer, Exception):
            raise answer
        is_summary = isinstance(answer, Summary)
        return (
            msgspec.json.encode(replace(answer, node=answer.node or name)) if is_summary else answer
        )


def screen(api, most=view.NODES_SHOWN):
    console = Console(file=io.StringIO(), width=80)
    console.print(view.render(survey(api, "volcano-system"), 80, most), crop=False)
    return console.file.getvalue()


def test_the_gravest_trouble_comes_first():
    answers = {
        "a-calm": CALM,
        "b-empty": replace(CALM, memory=replace(CALM.memory, offered=0)),
        "c-evicting": replace(CALM, recent_evictions=2),
        "d-paused": replace(CALM, mode="paused"),
        "e-tainted": replace(CALM, taint=Taint(("memory",), 400)),
        "f-short": replace(CALM, memory_short=True),
        "g-waiting": replace(CALM, waiting={"batch": 2}),
        "h-config": replace(CALM, config_valid=False),
        "i-stuck": replace(CALM, age_seconds=60),
        "j-down": ApiError("HTTP 503: refused", 503),
    }
    fleet = survey(CannedApi(answers), "volcano-system")
    assert [node.name for node in fleet.nodes] == sorted(answers, reverse=True)
    totals = fleet.totals
    assert (totals.need_attention, totals.services_waiting, totals.cpu.taken) == (9, 2, 9 * 61_500)
    assert "  tainted for 6 min: memory pressure\n" in screen(CannedApi(answers))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b'{"version": 2}', "format 2"),
        (b"<html>", "cannot be read"),
        (b"[" * 10**5, "cannot be read"),
        (None, "is over"),
        (replace(CALM, node="other"), "the agent of node other"),
    ],
)
def test_a_node_without_a_usable_answer_is_marked_and_keeps_its_taint(answer, cause):
    state = {"pumice.io/state": '{"version":1,"pressure":["cpu"]}'}
    node = {"metadata": {"name": "n", "annotations": state}, "spec": {"taints": [TAINT]}}
    (found,) = survey(CannedApi({"n": answer}, {"nodes": [node]}), "volcano-system").nodes
    assert not found.reachable and cause in found.concerns[0].message
    assert found.taint.causes == ("cpu",)


def test_an_agent_that_hangs_does_not_hold_up_the_answer():
    hanging = threading.Event()
    agents = Agents(CannedApi({"a": hanging, "b": CALM}), "volcano-system")
    found = agents.ask_each("ab", "/summary", Summary, time.monotonic() + 1)
    hanging.set()
    assert found == {"a": NOT_ASKED, "b": replace(CALM, node="b")}


def test_a_large_fleet_fits_80_columns_with_whole_names_and_stays_text():
    names = [f"ip-10-0-{number}-17.eu-central-1.compute.internal" for number in range(300)]
    spaces = {f"{'team-' * 11}{n}": Requests(9999, 10**8, 10**14) for n in range(30)}
    answers = dict.fromkeys(names, replace(CALM, namespaces=spaces))
    answers[names[7]] = replace(CALM, mode="\x1b[2J[red]", recent_evictions=1)
    text = screen(CannedApi(answers, {"pods": ApiError("HTTP 403: forbidden", 403)}))
    lines = text.splitlines()
    assert max(map(len, lines)) <= 80 and len(lines) < 75 and "".join(lines).isprintable()
    assert lines[lines.index(names[7]) + 2] == "  1 eviction in the last hour"
    assert "and 280 more nodes, none of them" in text and "unknown: cannot list pods" in text


ALWAYS = {"pumice.io/batch": "always"}
RULE = {"name": "rule-ci.pods.pumice.io", "objectSelector": {"matchLabels": {"ci": "yes"}}}


@pytest.mark.parametrize(
    ("labels", "spec", "objects", "cause"),
    [
        (ALWAYS, {}, {"zzz-pumice-admission": None}, "the webhook is not installed"),
        ({}, {}, {}, "neither it nor its namespace has the label"),
        ({"pumice.io/batch": "never"}, {}, {}, "it has the label pumice.io/batch=never"),
        ({"pumice.io/batch": "yes"}, {}, {}, "not always, prefer or never"),
        ({"spark-role": "driver"}, {}, {"a": {"metadata": {"labels": ALWAYS}}}, "a Spark driver"),
        (ALWAYS, {"runtimeClassName": "kata"}, {}, "Kata sizes"),
        ({"ci": "yes"}, {}, {}, "before the rule ci applied, it fell outside"),
        (ALWAYS, {}, {"limitranges": ApiError("HTTP 403", 403)}, "The cause is unknown"),
    ],
)
def test_why_a_pod_was_not_converted(labels, spec, objects, cause):
    metadata = {"name": "p", "namespace": "a", "labels": labels}
    pod = {"metadata": metadata, "spec": {"containers": [container(limits={"cpu": "1"})], **spec}}
    api = CannedApi(objects={"zzz-pumice-admission": {"webhooks": [RULE]}} | objects)
    assert cause in conversion.not_converted(api, pod, DEFAULT_BATCH_NAMES, "pumice").message


@pytest.mark.parametrize("subject", ["job", "a/", "a/b/c", "a/../b", "a/b?x=1", "A/b", "node/"])
def test_a_subject_that_is_no_name_is_refused_before_any_request(subject):
    assert CliRunner().invoke(main, ["why", subject, "--kubeconfig=/absent"]).exit_code == 2


def test_strangers_cannot_flood_the_api_server_through_the_gate():
    class Reviews:
        count = 0

        def create(self, path, body):
            self.count += 1
            user = {"username": "system:serviceaccount:own:pumice-reader"}
            good = {"authenticated": True, "audiences": body["spec"]["audiences"], "user": user}
            return json.dumps({"status": good if body["spec"]["token"] == "good" else {}})

    gate = Gate(api := Reviews(), "own", "n")
    assert {gate.refusal(f"bad-{number}", "stranger")[0] for number in range(1000)} == {403, 429}
    assert api.count < 100 and gate.refusal("good", "api-server") is None
    assert {gate.refusal("bad", f"pod-{number}")[0] for number in range(1000)} == {403, 429}
    assert api.count < 300 and gate.refusal("good", "api-server") is None


def test_a_workstation_needs_nothing_that_only_linux_has():
    modules = "ctl.cli, ctl.why.ask, ctl.doctor.one_off, ctl.status.client, ctl.status.output"
    code = f"import sys; sys.modules.update(inotify_simple=None, pyroute2=None); import {modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
