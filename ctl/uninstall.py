"""Has every agent of an installation clean its node, and waits for them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from agent.model.names import CLEANUP_ANNOTATION, DEFAULT_BATCH_NAMES, MANAGED_LABEL
from agent.model.node import NodeView
from agent.model.workload import users_of
from agent.observe.pod_list import list_pods
from kube.client import Api, ApiError
from kube.listing import read_list
from kube.objects import Node, Pod

_POLL_S = 1
# Agents need a moment, and so do pods that are about to end.
_PATIENCE_WITH_PODS_S = 5


@dataclass(frozen=True)
class UncleanNode:
    name: str
    has_agent: bool
    blocking_pods: list[str]


@dataclass(frozen=True, slots=True)
class _AgentPod:
    name: str
    node_name: str
    is_running: bool
    was_asked: bool

    @classmethod
    def of(cls, pod: Pod) -> Self:
        was_asked = pod.metadata.annotations.get(CLEANUP_ANNOTATION) == "true"
        return cls(pod.metadata.name, pod.spec.node_name, pod.status.phase == "Running", was_asked)


def uninstall(
    api: Api, namespace: str, selector: str, timeout_s: float, say: Callable[[str], None]
) -> list[UncleanNode]:
    """Returns the nodes that are not clean in the end. Raises ApiError."""
    started_at, reported = time.monotonic(), None
    while True:
        waited_s = time.monotonic() - started_at
        try:
            with_agent, newly_asked = _ask_agents(api, namespace, selector)
            nodes = _managed_nodes(api)
            # An agent that was only just asked may still be about to label its node.
            if not nodes and not newly_asked:
                return []
            if len(nodes) != reported:
                say(f"waiting for {len(nodes)} node(s) to be clean")
                reported = len(nodes)
            if nodes and waited_s >= min(_PATIENCE_WITH_PODS_S, timeout_s):
                blocking = {name: _blocking_pods(api, name, nodes[name]) for name in nodes}
                if waited_s >= timeout_s or all(staying for _, staying in blocking.values()):
                    return [UncleanNode(n, n in with_agent, blocking[n][0]) for n in blocking]
        except ApiError as error:
            if not error.may_pass or waited_s >= timeout_s:
                raise
            time.sleep(error.retry_after_s)
        time.sleep(_POLL_S)


def _managed_nodes(api: Api) -> dict[str, tuple[str, ...]]:
    """The batch resources of each node that is not clean yet, by its name."""

    def keep(node: Node) -> tuple[str, tuple[str, ...]]:
        return node.metadata.name, NodeView.of(node).batch_resources()

    nodes = read_list(api, "/api/v1/nodes", Node, {"labelSelector": MANAGED_LABEL}, keep)
    return dict(nodes.items) | {odd.identity.name: () for odd in nodes.unreadable}


def _ask_agents(api: Api, namespace: str, selector: str) -> tuple[set[str], int]:
    """The request is on the agents' pods, so it goes with them and leaves nothing on the Node."""
    path = f"/api/v1/namespaces/{namespace}/pods"
    agents = read_list(api, path, Pod, {"labelSelector": selector}, _AgentPod.of)
    unasked = [pod.name for pod in agents.items if not pod.was_asked]
    # Asking twice does no harm.
    for name in (*unasked, *(odd.identity.name for odd in agents.unreadable if odd.identity.name)):
        try:
            request = {"metadata": {"annotations": {CLEANUP_ANNOTATION: "true"}}}
            api.merge_patch(f"{path}/{name}", request)
        except ApiError as error:
            if error.status != 404:
                raise
    return {pod.node_name for pod in agents.items if pod.is_running}, len(unasked)


def _blocking_pods(api: Api, node_name: str, resources: tuple[str, ...]) -> tuple[list[str], bool]:
    """Also says whether one of them is not about to go."""
    if not resources:
        return [], False
    pods = list_pods(api, node_name, DEFAULT_BATCH_NAMES).items
    staying = (pod for pod in pods if not pod.terminating and not pod.finished)
    return users_of(resources, pods), bool(users_of(resources, staying))
