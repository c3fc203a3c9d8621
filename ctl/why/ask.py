"""Puts the answer together, from the API server and the agents."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from agent.model.names import LEVEL_ANNOTATION
from agent.model.story import Excerpt
from agent.serve.status.model import Report
from ctl.fleet import survey
from ctl.remote.agents import DEADLINE_S, Agents
from ctl.remote.cluster import RemoteError, found, listed
from ctl.why import conversion, pending, present, workload
from ctl.why.model import VERSION, Answer, Fact, Past
from ctl.why.workload import KINDS, Subject
from kube import logs
from kube.client import Api
from kube.conversion.model import Json
from kube.objects import Node, Object, Pod
from kube.requests import effective_request
from kube.text import excerpt


def about_name(
    api: Api, agents: Agents, kind: str | None, namespace: str, name: str, only: str | None
) -> Answer:
    """With no kind it is a pod's name, or else a workload's. Either may have run anywhere."""
    nodes = listed(api, "/api/v1/nodes", Node, {})
    if only and only not in (node.metadata.name for node in nodes):
        raise RemoteError(f"there is no node {only}")
    asked = [only] if only else [n.metadata.name for n in nodes if agents.belongs_on(n)]
    if kind not in (None, "pod"):
        return _about_workload(api, agents, Subject((kind,), namespace, name), nodes, asked)
    path = f"{namespace}/{name}"
    given = found(api, f"/api/v1/namespaces/{namespace}/pods/{name}", dict[str, Any])
    decisions, unreachable = _decisions(agents, asked, {"pod": path})
    if not (kind or given or decisions):
        other = _about_workload(api, agents, Subject((*KINDS,), namespace, name), nodes, asked)
        if other.exists or other.decisions:
            return other
    now = tuple(_pod_now(api, agents, given, nodes)) if given else ()
    return Answer(VERSION, f"pod {path}", given is not None, now, decisions, unreachable)


def _about_workload(
    api: Api, agents: Agents, subject: Subject, nodes: Sequence[Node], asked: Sequence[str]
) -> Answer:
    _, namespace, name = subject
    paths = {k: f"/apis/{KINDS[k].group}/namespaces/{namespace}/{k}s/{name}" for k in subject.kinds}
    kind = next((each for each, path in paths.items() if found(api, path, Object)), None)
    subject = subject._replace(kinds=(kind,)) if kind else subject
    kept, unreachable = _decisions(agents, asked, {"prefix": subject.prefix})
    decisions = tuple(e for e in kept if subject.has(e.pod) or subject.has(e.beneficiary))
    every = listed(api, f"/api/v1/namespaces/{namespace}/pods", Pod, {})
    pods = [pod for pod in every if subject.has(f"{namespace}/{pod.metadata.name}")]
    now = [*workload.of_pods(pods), *workload.of_evictions(subject, decisions)]
    waiting = (p for p in pods if not p.spec.node_name and p.status.phase == "Pending")
    if oldest := min(waiting, key=lambda p: p.metadata.creation_timestamp or "", default=None):
        now.append(Fact("pending", f"Its pod {oldest.metadata.name} has no node."))
        now += _waiting(agents, oldest, nodes)
    title = KINDS[subject.kinds[0]].name if len(subject.kinds) == 1 else "workload"
    return Answer(
        VERSION, f"{title} {namespace}/{name}", bool(kind), (*now,), decisions, unreachable
    )


def about_node(api: Api, agents: Agents, name: str) -> Answer:
    if (node := found(api, f"/api/v1/nodes/{name}", Node)) is None:
        raise RemoteError(f"there is no node {name}")
    decisions, unreachable = _decisions(agents, [name], {})
    report = unreachable.get(name) or agents.ask(name, "/status", Report)
    if isinstance(report, Report):
        now = tuple(present.of_node(report))
    elif states := survey.states(agents, [node], time.monotonic() + DEADLINE_S):
        now = tuple(
            Fact(c.kind, f"{c.message[0].upper()}{c.message[1:]}.") for c in states[0].concerns
        )
    else:
        now, unreachable = (Fact("mode", "It is not labelled for Pumice, and has no agent."),), {}
    return Answer(VERSION, f"node {name}", True, now, decisions, unreachable)


def _decisions(
    agents: Agents, nodes: Iterable[str], query: Mapping[str, str]
) -> tuple[tuple[Past, ...], dict[str, str]]:
    """Returns the kept decisions that a query selects, and why some nodes gave none."""
    until = time.monotonic() + 2 * DEADLINE_S
    answers = agents.ask_each(nodes, "/decisions", Excerpt, until, query)
    kept = (
        Past(logs.timestamp(e.time), node, *astuple(e)[2:])
        for node, answer in answers.items()
        if isinstance(answer, Excerpt)
        for e in answer.entries
    )
    failures = {node: answer for node, answer in answers.items() if isinstance(answer, str)}
    return tuple(sorted(kept, key=lambda each: each.time)), dict(sorted(failures.items()))


def _waiting(agents: Agents, pod: Pod, nodes: Sequence[Node]) -> Iterator[Fact]:
    yield pending.from_scheduler(pod)
    if any(effective_request(pod, name) for name in agents.batch_names.values()):
        states = survey.states(agents, nodes, time.monotonic() + DEADLINE_S)
        yield from pending.from_offers(pod, states, agents.batch_names)


def _pod_now(api: Api, agents: Agents, given: Json, nodes: Sequence[Node]) -> Iterator[Fact]:
    pod, batch_names = msgspec.convert(given, Pod), agents.batch_names
    own, node = pod.metadata, pod.spec.node_name
    phase = "terminating" if own.deletion_timestamp else pod.status.phase
    level = own.annotations.get(LEVEL_ANNOTATION)
    where = f"on node {node}" if node else "and has no node"
    yield Fact("phase", f"It is {phase} {where}." + (f" Its level is {level}." if level else ""))
    if message := given.get("status", {}).get("message"):
        yield Fact("phase", f"kubelet says: {excerpt(message)}")
    is_batch = any(effective_request(pod, name) for name in batch_names.values())
    if fact := conversion.converted(pod):
        yield fact
    elif not is_batch:
        yield conversion.not_converted(api, given, batch_names, agents.namespace)
    if not node:
        yield from _waiting(agents, pod, nodes)
    elif any(each.metadata.name == node and agents.belongs_on(each) for each in nodes):
        report = agents.ask(node, "/status", Report)
        if isinstance(report, Report):
            yield from present.of_pod(report, f"{own.namespace}/{own.name}")
    else:
        yield Fact("mode", "That node is not labelled for Pumice, and has no agent.")
