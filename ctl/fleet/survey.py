"""Gathers the fleet's state: three lists, and one question to each agent. It writes nothing."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from agent.model import names
from agent.model.node import Stored, is_our_taint
from agent.model.summary import Requests, Share, Summary, Taint
from ctl.fleet import concerns
from ctl.fleet.model import VERSION, Fleet, NodeState, PendingPod, Sum, Totals
from ctl.remote.agents import DEADLINE_S, Agents
from ctl.remote.cluster import RemoteError, listed
from kube import logs
from kube.client import Api
from kube.objects import Node, Pod
from kube.requests import effective_request

_UNPLACED = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}


def survey(api: Api, namespace: str, selector: str = "", within_s: float = DEADLINE_S) -> Fleet:
    until = time.monotonic() + within_s
    with ThreadPoolExecutor(2) as pool:
        listing = pool.submit(listed, api, "/api/v1/nodes", Node, {"labelSelector": selector})
        unplaced = pool.submit(listed, api, "/api/v1/pods", Pod, _UNPLACED)
        agents, every = Agents(api, namespace), listing.result()
        nodes = states(agents, every, until)
        try:
            pending, error = _pending(unplaced.result(), agents.batch_names), None
        except RemoteError as failure:
            pending, error = None, failure.message
    totals = _totals(nodes, len(every) - len(nodes))
    return Fleet(VERSION, logs.timestamp(time.time()), totals, nodes, pending, error)


def states(agents: Agents, nodes: Sequence[Node], until: float) -> tuple[NodeState, ...]:
    """Of those nodes that have an agent or ought to."""
    wanted = {n.metadata.name: n for n in nodes if agents.belongs_on(n) or _taint_of(n)}
    answers = agents.ask_each(wanted, "/summary", Summary, until)
    found = (_state(node, answers[name]) for name, node in wanted.items())
    return tuple(sorted(found, key=concerns.urgency))


def _is_batch(pod: Pod, batch_names: Mapping[str, str]) -> bool:
    has_level = pod.metadata.annotations.get(names.LEVEL_ANNOTATION) == names.Level.BE.value
    return has_level or any(effective_request(pod, name) for name in batch_names.values())


def _state(node: Node, answer: Summary | str) -> NodeState:
    name = node.metadata.name
    if isinstance(answer, Summary) and answer.node != name:
        answer = f"the agent of node {answer.node} answers at its address"
    agent = answer if isinstance(answer, Summary) else None
    taint = agent.taint if agent else _taint_of(node)
    return NodeState(name, agent is not None, concerns.of(answer, taint), taint, agent)


def _taint_of(node: Node) -> Taint | None:
    if not any(map(is_our_taint, node.spec.taints)):
        return None
    stored = Stored.decode(node.metadata.annotations.get(names.STATE_ANNOTATION))
    return Taint(stored.pressure, None)


def _pending(pods: Sequence[Pod], batch_names: Mapping[str, str]) -> tuple[PendingPod, ...]:
    found = (
        PendingPod(
            pod.metadata.namespace,
            pod.metadata.name,
            effective_request(pod, batch_names[names.CPU]),
            effective_request(pod, batch_names[names.MEMORY]),
            pod.metadata.creation_timestamp,
        )
        for pod in pods
        if _is_batch(pod, batch_names) and not pod.metadata.deletion_timestamp
    )
    return tuple(sorted(found, key=lambda each: (each.created or "", each.namespace, each.name)))


def _totals(nodes: Sequence[NodeState], not_labelled: int) -> Totals:
    agents = [node.agent for node in nodes if node.agent]
    namespaces = defaultdict[str, Requests](Requests)
    for agent in agents:
        for name, requests in agent.namespaces.items():
            namespaces[name].add(requests)
    modes = Counter(map(concerns.mode_of, nodes))
    return Totals(
        nodes=len(nodes),
        need_attention=sum(bool(node.concerns) for node in nodes),
        modes=dict(modes.most_common()),
        not_labelled=not_labelled,
        tainted=sum(node.taint is not None for node in nodes),
        recent_evictions=sum(agent.recent_evictions for agent in agents),
        services_waiting=sum(sum((agent.waiting or {}).values()) for agent in agents),
        cpu=_sum([agent.cpu for agent in agents]),
        memory=_sum([agent.memory for agent in agents]),
        namespaces=dict(sorted(namespaces.items(), key=lambda item: (-item[1].cpu, item[0]))),
    )


def _sum(shares: Sequence[Share]) -> Sum:
    measured = [share for share in shares if share.used is not None]
    return Sum(
        sum(share.allocatable for share in measured),
        sum(share.used or 0 for share in measured),
        sum(share.online or 0 for share in measured),
        sum(share.offered for share in shares),
        sum(share.taken for share in shares),
    )
